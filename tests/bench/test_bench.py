"""Races between real workers, and what is kept of them."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from runnable_models import configure, lookup, opened, scaler, workers
from support import GPUX, gpux, wait_until

from gpux_tui.base.errors import Cancelled, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.bench import race
from gpux_tui.bench.benchmark import BenchOptions, benchmark, default_competitors
from gpux_tui.bench.export import exporter
from gpux_tui.bench.history import find_result, store
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.session.plans import Plan
from gpux_tui.workers.failures import OutOfMemory
from gpux_tui.workers.hosts import LOCAL

ONE_ROUND = ("--runs", 2, "--warmup", 1)
TWO_TARGETS = BenchOptions(["cpu", "cpu:threads=1"], runs=4, warmup=1)


@pytest.fixture
def model():
    return scaler("double.onnx")


@pytest.mark.slow
def test_the_fastest_right_answer_wins_and_a_faster_wrong_one_does_not():
    slow = scaler("slow.onnx", trips=3000)
    scaler("wrong.onnx", 3)
    scaler("right.onnx", trips=100)
    targets = ("-t", "cpu", "-t", "cpu:model=wrong.onnx", "-t", "cpu:model=right.onnx")
    done = gpux("bench", slow, *targets, "--runs", 18, "--warmup", 1, "--json", "-o", "all.json")
    assert done.status == 0
    assert (done.json["format_version"], done.json["winner"]) == (1, "cpu:model=right.onnx")
    rows = done.json["targets"]
    assert [row["verdict"] for row in rows] == ["baseline", "faster", "faster"]
    assert [row["parity"]["status"] for row in rows] == ["reference", "differ", "match"]
    assert rows[1]["parity"]["max_rel_error"] == pytest.approx(0.5)
    assert len({row["model_hash"] for row in rows}) == 3
    for row in rows:
        assert (row["status"], row["error"], row["dims"]) == ("ok", None, {"batch": 1})
        assert (row["provider"], row["node_share"], row["runs"]) == ("CPUExecutionProvider", 1, 18)
        assert (row["median_ms"] > 0, row["p95_ms"], row["p99_ms"]) == (True, None, None)
        assert row["peak_memory_bytes"] > 2**20

    stored = find_result("last")
    assert stored == find_result("all.json")
    assert [len(row.samples_ms()) for row in stored.targets] == [18] * 3
    assert [len(process.warmup_ns) for process in stored.targets[0].processes] == [1] * 3
    shown = gpux("history", "--show", "last").out
    assert "Winner: cpu:model=right.onnx" in shown
    assert "differ: y is off by" in shown
    assert not workers()


def test_one_cell_of_a_sweep_fails_alone(awkward):
    sizes = f"batch=1,8,{10**12}"
    done = gpux(
        "bench", awkward["baked_in_batch"], "-t", "cpu", "--dim", sizes, *ONE_ROUND, "--json"
    )
    works, baked, huge = done.json["targets"]
    assert (done.status, works["status"], done.json["winner"]) == (1, "ok", None)
    assert (baked["status"], baked["error_node"], baked["median_ms"]) == ("failed", "flatten", None)
    assert '"traced_shape" = [1, 8]' in baked["error"]
    assert (huge["target"], huge["dims"]) == ("cpu", {"batch": 10**12})
    assert "over the limit" in huge["error"]


def test_streams_and_io_binding_and_a_target_that_cannot_run(model):
    targets = ("-t", "cpu@nowhere", "-t", "cpu:streams=3", "-t", "cpu:io=DEVICE")
    done = gpux("bench", model, *targets, "--dim", "batch=5", *ONE_ROUND, "--goal", "throughput")
    missing, streams, bound = find_result("last").targets
    assert done.status == 1
    assert "error: cpu@nowhere" in done.err
    assert (missing.status, missing.provider) == ("failed", None)
    assert (streams.verdict, streams.runs, bound.runs) == ("baseline", 6, 2)
    assert bound.items_per_s == pytest.approx(5 * bound.throughput)
    assert "2 runs, with the tensors kept on the device" in done.out
    assert "cpu:io=DEVICE has too few samples" in done.err


def test_the_config_gives_the_targets_sizes_and_budget(model, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    section = {"targets": ["cpu:threads=1"], "dims": {"batch": 3}, "budget": 0.1}
    done = gpux("bench", configure(model, benchmark=section))
    (row,) = find_result("last").targets
    assert (row.target, row.dims, row.options["threads"]) == ("cpu:threads=1", {"batch": 3}, 1)
    assert {bool(process.warmup_ns and process.slices) for process in row.processes} == {True}
    assert "Warm-up, by run" in done.out


def test_a_real_input_is_the_one_that_runs():
    done = gpux("bench", lookup("m.onnx"), "-t", "cpu", "-i", "[5, 100]", *ONE_ROUND, "--json")
    (row,) = done.json["targets"]
    assert (row["dims"], row["error_node"]) == ({"batch": 2}, "find")
    assert done.json["conditions"]["inputs"] == "real"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("-o", "result.xls"), ".json, .csv or .md"),
        (("--goal", "speed"), "latency, throughput, cpu or memory"),
        (("--dim", "bach=2"), 'Did you mean "batch"'),
        (("--dim", f"batch={10**12}"), "over the limit"),
        (("-t", "cpuu"), 'Did you mean "cpu"'),
    ],
)
def test_a_mistake_is_refused_before_anything_is_measured(model, arguments, words):
    done = gpux("bench", model, *arguments)
    assert (done.status, done.out) == (1, "")
    assert words in done.err


def test_a_worker_killed_in_mid_run_fails_its_row_only(model, monkeypatch):
    monkeypatch.setattr(race, "_UPDATE_SECONDS", -1)
    updates, killed = [], []

    def kill_one(text, _):
        if text == "Measuring" and not killed:
            killed.append(workers()[0])
            killed[0].kill()

    result = benchmark(opened(model), TWO_TARGETS, Job(kill_one), updates.append)
    failed, fine = sorted(result.targets, key=lambda row: row.status)
    assert "killed" in failed.error
    assert (failed.median_ms, fine.status, fine.runs, fine.verdict) == (None, "ok", 4, "baseline")
    streamed = [max(len(row.slices) for row in update.targets) for update in updates]
    assert set(streamed) == {0, 1, 2, 3, 4}


def test_cancelling_leaves_no_worker(model):
    job = Job(lambda text, _: text == "Measuring" and job.cancel())
    with pytest.raises(Cancelled):
        benchmark(opened(model), TWO_TARGETS, job)
    assert not workers()


def test_killing_the_command_leaves_no_worker_and_no_history(model, home):
    command = [*GPUX, "bench", model, "-t", "cpu", "-t", "cpu", "--budget", "60"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(workers(process.pid)) == 2)
            both = workers(process.pid)
        finally:
            process.kill()

    def is_gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, both)))
    assert not list(home.glob("history/*"))


def test_targets_that_do_not_fit_together_are_measured_one_at_a_time(model, monkeypatch):
    load = Plan.load

    def load_on_a_small_device(plan, job, channel=None):
        if workers():
            raise OutOfMemory("Out of memory.")
        return load(plan, job, channel)

    monkeypatch.setattr(Plan, "load", load_on_a_small_device)
    result = benchmark(opened(model), TWO_TARGETS, Job())
    assert [(row.status, row.runs) for row in result.targets] == [("ok", 4), ("ok", 4)]
    assert "one-at-a-time" in [notice.code for notice in result.warnings]


@pytest.fixture
def cpu_fails(monkeypatch):
    """The first load, which is the reference's, is refused."""
    load, refusals = Plan.load, [RunError("It has no kernel for CPU.")]

    def refuse_once(plan, job, channel=None):
        if refusals:
            raise refusals.pop()
        return load(plan, job, channel)

    monkeypatch.setattr(Plan, "load", refuse_once)


def test_the_baseline_is_the_reference_where_cpu_cannot_run_the_model(model, cpu_fails):
    result = benchmark(opened(model), TWO_TARGETS, Job())
    assert result.targets[0].error == "It has no kernel for CPU."
    assert result.targets[1].parity.status == "reference"
    assert "no-reference" in [notice.code for notice in result.warnings]


@pytest.mark.slow
def test_another_model_does_not_stand_in_for_a_reference_that_fails(model, cpu_fails):
    scaler("wrong.onnx", 3)
    scaler("slow.onnx", 3, trips=3000)
    options = BenchOptions(["cpu:model=wrong.onnx", "cpu:model=slow.onnx"], runs=12, warmup=1)
    result = benchmark(opened(model), options, Job())
    assert [row.parity.summary.split(".")[0] for row in result.targets] == ["unchecked"] * 2
    assert result.winner is None
    assert "runs the original model" in " ".join(notice.message for notice in result.warnings)


@pytest.mark.parametrize(
    ("backend", "listed", "raced"),
    [
        ("auto", [], ["cpu", "cpu:variant=fp16"]),
        ("cpu", ["cpu:threads=1"], ["cpu:threads=1", "cpu:variant=fp16"]),
        ("cpu", ["cpu:threads=1,variant=fp16"], ["cpu:threads=1,variant=fp16"]),
        ("cuda", [], ["cpu"]),
    ],
)
def test_a_tuned_config_joins_the_default_race_where_it_can_run(model, backend, listed, raced):
    gpu = {"backend": backend, "variant": "fp16"}
    project = opened(configure(model, runtime={"gpu": gpu}, benchmark={"targets": listed}))
    assert [each.label for each in default_competitors(project, False, Job())] == raced


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("input.json", "an input of this command"),
        ("model.json", "the model itself"),
        ("rival.json", "the model of cpu:model="),
        ("stored.json", "a run in the history"),
    ],
)
def test_an_export_never_replaces_a_file_that_is_read(model, home, output, words):
    store(made_up("20260101-000001-aaaa"), Job())
    Path("input.json").write_text("[[1, 2, 3, 4]]")
    Path("model.json").symlink_to(model)
    Path("rival.json").symlink_to(scaler("rival.onnx"))
    Path("stored.json").symlink_to(home / "history/20260101-000001-aaaa.json")
    before = Path(output).read_bytes()
    done = gpux("bench", model, "-t", "cpu:model=rival.onnx", "-i", "input.json", "-o", output)
    assert (done.status, done.out, words in done.err) == (1, "", True)
    assert Path(output).read_bytes() == before


def made_up(name, milliseconds=1.0, project="demo", target="cpu", **fields):
    medians = [milliseconds] * 3
    row = RaceRow(target=target, status="ok", median_ms=milliseconds, process_medians_ms=medians)
    rows = [row.model_copy(update=fields)]
    return Result(id=name, created="", project=project, model="m.onnx", targets=rows)


@pytest.fixture
def three_runs():
    store(made_up("20260101-000001-aaaa"), Job())
    store(made_up("20260101-000002-bbbb", 1.03, project="other"), Job())
    store(made_up("20260101-000003-cccc", 1.5), Job())


def test_history_lists_the_newest_first_and_passes_over_a_damaged_file(three_runs, home):
    damaged = home / "history/20260101-000004-dddd.json"
    damaged.write_text('{"format_version": 1, "id"')
    (home / "history/20260101-000005-eeee.json").write_text('{"format_version": 2}')
    done = gpux("history", "--json")
    assert [run["id"][-4:] for run in done.json["runs"]] == ["cccc", "bbbb", "aaaa"]
    assert "dddd.json is damaged" in done.err
    assert "from a newer gpux-tui" in done.err
    assert damaged.exists()
    listed = gpux("history", "demo").out
    assert "cpu 1.5 ms" in listed
    assert "bbbb" not in listed


def test_an_empty_history_says_what_to_do():
    assert "gpux bench" in gpux("history").out


def test_a_result_that_cannot_be_stored_is_only_a_warning(home):
    (home / "history").write_text("in the way")
    store(made_up("x"), Job(on_warning=(warnings := []).append))
    assert "was not stored" in warnings[0]


def test_compare_is_a_gate_only_when_asked_and_beyond_noise(three_runs):
    done = gpux("compare", "aaaa", "last")
    assert (done.status, "+50.0% ±5% slower" in done.out) == (0, True)
    assert gpux("compare", "aaaa", "last~1", "--fail-slower", 1).status == 0
    assert gpux("compare", "aaaa", "last", "--fail-slower", 60).status == 0
    gate = gpux("compare", "aaaa", "last", "--fail-slower", 5, "--json")
    assert (gate.status, gate.json["targets"][0]["change_percent"]) == (1, pytest.approx(50))
    assert "fits 3 stored results" in gpux("compare", "2026", "last").err
    assert "There is no result" in gpux("compare", "last~9", "last").err


def test_a_gate_with_nothing_to_compare_fails(three_runs):
    exporter(Path("b.json"))(made_up("b", target="cuda", dims={"batch": 2}))
    done = gpux("compare", "last", "b.json", "--fail-slower", 5)
    assert (done.status, "no row in common" in done.err) == (1, True)


def test_names_stay_text_in_a_spreadsheet_and_in_markdown():
    result = made_up("x", project="=1+1", target="cpu:model=a|<b>.onnx", error="@no\x1b[2J\nway")
    for name in ("r.csv", "r.md", "r.json"):
        exporter(Path(name))(result)
    (record,) = csv.DictReader(Path("r.csv").read_text(encoding="utf-8").splitlines())
    assert (record["project"], record["median_ms"]) == ("'=1+1", "1.0")
    assert record["error"] == r"'@no\x1b[2J\nway"
    assert r"| cpu:model=a\|\<b\>.onnx | 1 ms |" in Path("r.md").read_text(encoding="utf-8")
    assert json.loads(Path("r.json").read_bytes())["project"] == "=1+1"


def test_a_child_of_ours_that_is_not_racing_counts_as_load():
    """The workbench's own server is one."""
    script = "import time\nwhile time.process_time() < 1: pass\nprint(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        child.stdout.readline()
        as_a_worker = LOCAL.busy_seconds([child.pid])
        assert LOCAL.busy_seconds([]) - as_a_worker > 0.8
        child.kill()


@pytest.mark.slow
def test_a_rate_is_measured_with_the_servers_settings(model):
    def spinning(*flags):
        rows = gpux("bench", model, *flags, "--runs", 2, "--json").json["targets"]
        return [row["options"].get("session.intra_op.allow_spinning") for row in rows]

    assert spinning("-t", "cpu", "-t", "cpu:streams=2") == [None, "0"]
    assert spinning("-t", "cpu", "-t", "cpu:spin=true", "--goal", "throughput") == ["0", "1"]


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_a_race_has_what_the_config_runs_or_says_why_not(model, backend):
    scaler("other.onnx")
    folder = configure(model, runtime={"gpu": {"backend": backend, "model": "other.onnx"}})
    done = gpux("bench", folder, *ONE_ROUND, "--json")
    is_raced = f"{backend}:model=other.onnx" in [row["target"] for row in done.json["targets"]]
    is_warned = f"gpux.yml runs {backend}:model=other.onnx, which is not in" in done.err
    assert (done.status, is_raced, is_warned) == (0, backend == "cpu", backend == "cuda")
