"""A model's files change while it is being measured."""

import os
from pathlib import Path

import onnx
import pytest
from runnable_models import configure, layers, opened, scaler, workers
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, benchmark
from gpux_tui.bench.history import find_result
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.guard import ModelChanged
from gpux_tui.profile.profiler import profile
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.plans import Plan
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.search import search


def doing(act, at, count=1):
    """A job that acts when its progress has started with `at` so many times."""
    seen = []

    def watch(text, _):
        if text.startswith(at):
            seen.append(text)
            if len(seen) == count:
                act()

    return Job(watch)


def with_external_weights():
    model = onnx.load(layers("m.onnx"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return opened("m.onnx")


def overwrite_weights():
    with Path("m.data").open("r+b") as file:
        file.write(bytes(16))


def test_a_model_replaced_between_rounds_is_not_mixed_in(monkeypatch):
    model = scaler("m.onnx")
    old_hash = opened(model).model.content_hash()
    load, loads = Plan.load, []

    def replace_before_the_second_round(plan, job, channel=None):
        loads.append(plan)
        if len(loads) == 4:  # after the reference and both targets
            scaler("m.onnx", trips=3000)
        return load(plan, job, channel)

    monkeypatch.setattr(Plan, "load", replace_before_the_second_round)
    done = gpux("bench", model, "-t", "cpu", "-t", "cpu:threads=1", "--runs", 6, "--warmup", 1)
    result = find_result("last")
    assert (done.status, result.winner, result.conditions["model_hash"]) == (1, None, old_hash)
    assert f"Incomplete, so no winner. {model} changed" in done.out
    assert len(result.targets) == 2
    for row in result.targets:
        assert (row.status, row.incomplete, row.verdict) == ("failed", True, None)
        assert (row.runs, len(row.processes), row.model_hash) == (2, 1, old_hash)
    assert "A is incomplete" in gpux("compare", "last", "last", "--fail-slower", 5).err
    assert not workers()


@pytest.mark.parametrize(
    ("target", "change", "words"),
    [
        ("cpu", overwrite_weights, "m.data changed"),
        ("cpu", lambda: os.truncate("m.data", 0), "m.data changed"),
        ("cpu", Path("m.onnx").unlink, "m.onnx was removed"),
        ("cpu:model=rival.onnx", lambda: scaler("rival.onnx", 3), "rival.onnx changed"),
        ("cpu:model=rival.onnx,variant=fixed", lambda: scaler("rival.onnx", 3), "rival.onnx chan"),
    ],
)
@pytest.mark.slow
def test_every_file_that_a_race_loads_is_held_to(target, change, words):
    scaler("rival.onnx")
    request = BenchOptions([target], runs=4, warmup=1)
    result = benchmark(with_external_weights(), request, doing(change, "Measuring", 2))
    (row,) = result.targets
    assert (row.runs, row.incomplete, words in result.stopped) == (2, True, True)


@pytest.mark.slow
def test_a_sweep_keeps_the_times_of_its_finished_shapes_but_not_their_winners():
    scaler("slow.onnx", trips=3000)
    request = BenchOptions(["cpu", "cpu:model=slow.onnx"], {"batch": [1, 2, 3]}, runs=6, warmup=1)
    job = doing(lambda: scaler("m.onnx", 3), "Running the reference", 2)
    result = benchmark(opened(scaler("m.onnx")), request, job)
    assert [(row.status, row.runs) for row in result.targets] == [("ok", 6)] * 2 + [
        ("failed", 0)
    ] * 2
    assert (result.targets[1].verdict, result.winners) == ("slower", {"batch=1": None})
    assert result.targets[2].parity is None


def test_a_file_written_again_with_the_same_content_has_not_changed():
    job = doing(lambda: scaler("m.onnx"), "Measuring")
    result = benchmark(opened(scaler("m.onnx")), BenchOptions(["cpu"], runs=4, warmup=1), job)
    assert (result.stopped, result.targets[0].runs) == (None, 4)


def test_a_model_replaced_since_it_was_opened_is_refused():
    project = opened(scaler("m.onnx"))
    scaler("m.onnx", 3)
    with pytest.raises(ModelChanged):
        benchmark(project, BenchOptions(["cpu"], runs=2), Job())


def test_a_profile_of_a_changed_model_is_refused():
    project = with_external_weights()
    with pytest.raises(ModelChanged, match=r"m\.data changed"):
        profile(project, CPU_TARGET, make_inputs(project, {}), doing(overwrite_weights, "Loading"))


def test_tune_names_no_best_if_the_model_changes_in_its_final_race():
    project = opened(configure(scaler("m.onnx"), runtime={"gpu": {"threads": 1}}))

    def change(standings):
        if any(each.status == "finalist" for each in standings.candidates):
            scaler("m.onnx", 3)

    with pytest.raises(ModelChanged):
        search(project, TuneOptions(budget=1), Job(), change)
