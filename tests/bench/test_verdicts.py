"""Verdicts, warnings and comparisons, on seeded slices with a workstation's kinds of noise."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from race_rows import result_of, row_of, steady

from gpux_tui.base.percentiles import percentile
from gpux_tui.bench import charts
from gpux_tui.bench.comparison import compare
from gpux_tui.bench.report import column_names, conclusion, row_details, verdict_text
from gpux_tui.bench.results import DeviceUse, RaceRow
from gpux_tui.bench.rounds import Pace
from gpux_tui.bench.statistics import compare_rows, judge_rows, summarise_row
from gpux_tui.bench.warnings import warn_of_machine, warn_of_row
from gpux_tui.cli.advice import in_flags
from gpux_tui.compare.parity import Parity
from gpux_tui.session.placement import cpu_ops_text
from gpux_tui.workers.hosts import LOCAL


def noisy_pair(seed, slowdown, turns=30, rounds=5):
    """The machine's speed wanders for both; each process, slice and run has luck of its own."""
    random = np.random.default_rng(seed)
    machine = np.exp(random.normal(0, 0.05, (rounds, turns, 1)).cumsum(axis=1))

    def times(scale):
        luck = random.normal(0, 0.01, (rounds, 1, 1)) + random.normal(0, 0.06, (rounds, turns, 1))
        stalls = 1 + 5 * (random.random((rounds, turns, 7)) < 0.03)
        return scale * machine * stalls * np.exp(luck + random.normal(0, 0.05, (rounds, turns, 7)))

    return row_of("a", times(1)), row_of("b", times(slowdown))


def test_the_same_thing_twice_is_a_tie():
    verdicts = [compare_rows(*noisy_pair(seed, 1)).verdict for seed in range(20)]
    assert verdicts.count("tie") >= 19


def test_a_difference_of_15_percent_is_found_and_its_interval_holds_it():
    found = [compare_rows(*noisy_pair(seed, 1.15)) for seed in range(20)]
    assert {each.verdict for each in found} == {"slower"}
    assert sum(each.interval[0] < 1 / 1.15 < each.interval[1] for each in found) >= 17


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(0.3, 3))
def test_swapping_the_rows_inverts_the_speedup(seed, slowdown):
    a, b = noisy_pair(seed, slowdown, turns=5)
    forth, back = compare_rows(a, b), compare_rows(b, a)
    assert forth.speedup * back.speedup == pytest.approx(1)
    assert forth.interval[0] <= forth.speedup <= forth.interval[1]


def test_a_certain_but_trifling_difference_is_a_tie():
    assert compare_rows(steady("a", 1, 40), steady("b", 1.008, 40)).verdict == "tie"
    assert compare_rows(steady("a", 1, 40), steady("b", 1.012, 40)).verdict == "slower"


def test_a_round_that_disagrees_makes_a_tie():
    fickle = row_of("b", [np.full((20, 3), 0.5), np.full((20, 3), 0.5), np.full((1, 3), 1.1)])
    assert compare_rows(steady("a", 1, turns=20), fickle).verdict == "tie"


@pytest.mark.parametrize(("rounds", "turns"), [(1, 30), (2, 2)])
def test_too_little_gives_a_speedup_but_no_verdict(rounds, turns):
    rows = [steady("a", 2, rounds, turns), steady("b", 1, rounds, turns)]
    assert judge_rows(rows, "latency") is None
    assert (rows[1].verdict, verdict_text(rows[1])) == (None, "2.00× too few samples")
    assert conclusion(result_of(*rows)) == "No winner: there were too few samples."


def test_a_slow_target_with_few_turns_is_still_judged():
    found = compare_rows(steady("a", 1, turns=40), steady("b", 50, turns=2))
    assert (found.verdict, found.speedup) == ("slower", pytest.approx(0.02))


def test_throughput_counts_overlapping_streams():
    one, two = steady("a", 1), steady("b", 1.5)
    for piece in two.slices:
        piece.elapsed_ns //= 3
    assert compare_rows(one, two, "latency").verdict == "slower"
    assert compare_rows(one, two, "throughput").speedup == pytest.approx(2)


@pytest.mark.parametrize(
    ("times", "winner"),
    [
        ([("a", 2), ("b", 1)], "b"),
        ([("a", 1), ("b", 2)], "a"),
        ([("a", 1)], None),
        ([("a", 3), ("b", 1), ("c", 1.01)], None),
        ([("a", 3), ("b", 1), ("b", 1)], "b"),
        ([("a", 3), ("cpu:io=device", 1), ("CPU: io=DEVICE", 1.001)], "cpu:io=device"),
        ([("a", 3), ("wrong", 1), ("c", 2)], "c"),
    ],
)
def test_the_winner_is_clearly_the_fastest_of_those_that_are_right(times, winner):
    rows = [
        steady(name, time, parity=Parity(status="differ" if name == "wrong" else "match"))
        for name, time in times
    ]
    assert judge_rows(rows, "latency") == winner


def test_the_first_row_that_works_is_the_baseline():
    rows = [RaceRow(target="a", status="failed"), steady("b", 4), steady("c", 2)]
    judge_rows(rows, "latency")
    assert list(map(verdict_text, rows)) == ["failed", "baseline", "2.00× faster"]


@given(st.integers(1, 10**6))
def test_the_runs_asked_for_are_shared_out_among_the_rounds(runs):
    shares = Pace(1, runs).runs_by_round()
    assert sum(shares) == runs
    assert min(shares) >= 1


def codes(row):
    result = result_of(row)
    judge_rows([row], "latency")
    warn_of_row(result, row)
    return [notice.code for notice in result.warnings]


def test_each_kind_of_trouble_has_its_warning():
    assert codes(steady("a", 1, turns=20)) == []
    assert codes(row_of("a", [np.full((8, 3), time) for time in (1, 1.2, 1.5)])) == ["drift"]
    assert codes(row_of("a", np.tile([1, 1, 1, 1, 9], (3, 10, 1)))) == ["outliers"]
    assert codes(steady("a", 1, device=DeviceUse(name="G", throttled_by=["heat"]))) == ["throttled"]
    restless = steady("a", 1)
    for process in restless.processes:
        process.settled = False
    assert codes(restless) == ["unsettled"]
    load = SimpleNamespace(host=LOCAL, other_cores=10**4, throttled=True)
    warn_of_machine(result := result_of(), load)
    assert [notice.code for notice in result.warnings] == ["busy", "throttled"]


def test_a_noisy_cost_is_called_a_saving():
    row = steady("a", 1, goal="cpu", verdict="tie", interval=(0.8, 1.3))
    warn_of_row(result := result_of(row), row)
    assert "its saving is between 0.80× and 1.30×" in result.warnings[0].message


def test_a_warning_names_flags_only_on_the_command_line():
    row = steady("a", 1)
    result = result_of(row)
    warn_of_row(result, row)
    (warning,) = result.snapshot().warnings
    assert in_flags(warning.message).endswith("Raise --budget or --runs.")
    assert "Raise the time budget or benchmark.runs in gpux.yml." in result.model_dump_json()


def test_a_generation_has_its_own_figures_before_it_has_any_samples():
    result = result_of(RaceRow(target="cpu", dims={"prompt_tokens": 8, "new_tokens": 4}))
    assert column_names(result)[:3] == ["TTFT", "prompt/s", "tokens/s"]
    main_chart, _ = charts.distribution_charts(result, charts.styled(result.targets), None)
    assert main_chart.title == "Time between tokens"
    single_runs = result_of(RaceRow(target="cpu", dims={"new_tokens": 4}))
    assert column_names(single_runs)[:3] == ["p50", "p95", "p99"]


def test_shape_operators_on_cpu_are_set_apart():
    assert cpu_ops_text(["Shape", "Erf", "Erf"]) == [
        "Left on CPU: Erf ×2",
        "Shape operators on CPU, usually harmless: Shape ×1",
    ]


FAILED = RaceRow(target="cpu", status="failed")


@pytest.mark.parametrize(
    ("before", "after", "verdict", "fails"),
    [
        (steady("cpu", 1), steady("cpu", 1.04), "tie", False),
        (steady("cpu", 1), steady("cpu", 1.08), "slower", False),
        (steady("cpu", 1), steady("cpu", 1.2), "slower", True),
        (steady("cpu", 1), steady("cpu", 0.5), "faster", False),
        (steady("cpu", 1), steady("cpu", 0.5, parity=Parity(status="differ")), "faster", True),
        (steady("cpu", 1), row_of("cpu", [[[1]], [[1.2]], [[1.6]]]), "tie", False),
        (steady("cpu", 1), FAILED, "failed", True),
        (FAILED, steady("cpu", 1), "fixed", False),
        (FAILED, FAILED, "still failing", False),
    ],
)
def test_separate_runs_are_compared_beyond_their_noise(before, after, verdict, fails):
    (change,) = compare(result_of(before), result_of(after)).targets
    assert (change.verdict, change.fails(10)) == (verdict, fails)


def streamed(overlaps):
    """The same latency in each round, with so many runs at a time."""
    row = steady("cpu", 1)
    for process, overlap in zip(row.processes, overlaps, strict=True):
        for piece in process.slices:
            piece.elapsed_ns = int(piece.elapsed_ns / overlap)
    summarise_row(row, 1)
    return row


@pytest.mark.parametrize(
    ("goals", "asked", "fails"),
    [
        (("throughput", "throughput"), None, True),
        (("throughput", "latency"), None, True),
        (("latency", "latency"), None, False),
        (("latency", "latency"), "throughput", True),
        (("throughput", "throughput"), "latency", False),
    ],
)
def test_lost_throughput_fails_the_gate_when_it_is_the_goal(goals, asked, fails):
    before = result_of(streamed([4, 4, 4]), goal=goals[0])
    found = compare(before, result_of(streamed([2, 2, 2]), goal=goals[1]), asked)
    (change,) = found.targets
    assert (change.fails(10), change.change_percent) == (fails, pytest.approx(100 * fails))
    assert change.figures(found.goal) == (("4k/s", "2k/s") if fails else ("1 ms", "1 ms"))


def test_the_noise_in_throughput_is_its_own_spread():
    before, after = result_of(streamed([4, 4, 4])), result_of(streamed([2, 4, 5]))
    (change,) = compare(before, after, "throughput").targets
    assert (change.change_percent > 20, change.verdict) == (True, "tie")


def test_spellings_of_a_target_are_the_same_target():
    before = result_of(steady("cpu", 1), steady("cpu:io=DEVICE,threads=1", 2))
    after = result_of(steady("cpu", 1), steady("cpu:threads=1, io=device", 2))
    found = compare(before, after)
    assert (len(found.targets), found.unmatched, found.conditions) == (2, [], {})
    assert "kept on the device" in row_details(before.targets[1])[0]
    assert "on the device" not in row_details(steady("cpu:model=io=device.onnx", 1))[0]


@pytest.mark.parametrize("runs", [2, 19, 20, 99, 100])
def test_a_percentile_needs_enough_runs_whether_measured_or_stored(runs):
    times = np.arange(1.0, runs + 1)
    expected = pytest.approx([percentile(times, 95), percentile(times, 99)])
    measured = row_of("cpu", [[times]])
    released = {"p95_ms": np.percentile(times, 95), "p99_ms": np.percentile(times, 99)}
    stored = RaceRow.model_validate(measured.model_dump() | released)
    assert [measured.p95_ms, measured.p99_ms] == expected
    assert [stored.p95_ms, stored.p99_ms] == list(released.values())
    assert ("p99" not in row_details(stored)[1]) == (runs < 100)


def test_a_stopped_sweep_keeps_only_the_winners_of_its_finished_shapes():
    finished = [steady(name, time, dims={"n": 1}) for name, time in (("a", 2), ("b", 1))]
    running = [steady(r.target, r.median_ms, dims={"n": 2}, status="running") for r in finished]
    result = result_of(*finished, *running)
    result.winners["n=1"] = judge_rows(finished, "latency")
    judge_rows(running, "latency")
    result.stop("The run was cancelled.")
    assert [result.is_winner(row) for row in result.targets] == [False, True, False, False]
    assert [(row.verdict, row.median_ms) for row in running] == [(None, 2), (None, 1)]
    assert conclusion(result) == "Incomplete. The run was cancelled. Winners: b at n=1."


def test_a_comparison_names_the_conditions_that_changed():
    before = result_of(steady("cpu", 1, runtime="1.20"), steady("gone", 1), name="A", system="x")
    after = result_of(steady("cpu", 1, runtime="1.30", model_hash="other"), system="y")
    found = compare(before, after)
    assert found.conditions == {
        "system": ("x", "y"),
        "cpu: runtime": ("1.20", "1.30"),
        "cpu: model_hash": (None, "other"),
    }
    assert found.unmatched == ["gone is only in A"]


def test_runs_of_different_targets_are_paired_by_shape():
    found = compare(result_of(steady("cpu", 2)), result_of(steady("cuda", 1)))
    assert found.targets[0].change_percent == pytest.approx(-50)
    assert found.conditions == {"cuda: target": ("cpu", "cuda")}


def test_a_sweep_is_drawn_in_order_without_its_failed_cells():
    rows = [steady("cpu", size / 2, dims={"seq": 4, "batch": size}) for size in (8, 2)]
    failed = RaceRow(target="cpu", status="failed", dims={"seq": 4, "batch": 64})
    latency, _ = charts.sweep_charts(result_of(*rows, failed))
    assert latency.title == "Latency by batch"
    assert [(series.x, series.y) for series in latency.series] == [([2, 8], [1, 4])]
    assert charts.sweep_charts(result_of(rows[0])) == []


def test_charts_show_the_samples_and_go_logarithmic_for_distant_targets():
    near, far = (charts.styled([steady("a", 1), steady("b", time)]) for time in (2, 100))
    assert [charts.latency_chart(rows).x_log for rows in (near, far)] == [False, True]
    assert charts.warmup_chart(near).series[1].y == [9, 2, 2, 2]
    assert charts.timeline_chart(near).series[1].y == [2] * 12
    assert charts.streams_chart(near).series[1].x == [pytest.approx(500)]


@pytest.mark.parametrize(
    ("speedup", "interval", "verdict", "text"),
    [
        (1.16, (1.1, 1.4), "faster", "1.16× faster"),
        (1.01, (0.95, 1.06), "tie", "1.01× tie"),
        (1.39, (0.6, 2.2), "tie", "1.39× too noisy"),
        (0.9, (0.7, 0.95), "slower", "0.90× slower"),
    ],
)
def test_only_a_narrow_interval_is_called_a_tie(speedup, interval, verdict, text):
    row = RaceRow(target="cpu", status="ok", speedup=speedup, interval=interval, verdict=verdict)
    assert verdict_text(row) == text
