"""Which rows are compared, and real targets that are explained."""

import numpy as np
import pytest
from runnable_models import F32, configure, node, opened, port, save, scaler
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.causes.changes import Change
from gpux_tui.causes.explaining import failure_of, find_causes
from gpux_tui.causes.questions import reference_for, row_question
from gpux_tui.causes.steps import Stage, Step, steps_of
from gpux_tui.providers.targets import CPU_TARGET

CHANGES = [Change("threads", name, CPU_TARGET) for name in ("spin=false", "threads=1")]


def race_of(*rows):
    return Result(id="1", created="", project="p", model="m", targets=list(rows))


def row(target, speedup=None, batch=1, **fields):
    verdict = "baseline" if speedup == 1 else None
    median_ms = 1 / speedup if speedup else None
    figures = {"speedup": speedup, "verdict": verdict, "median_ms": median_ms}
    status = "ok" if speedup else "failed"
    return RaceRow(target=target, dims={"batch": batch}, status=status, **figures, **fields)


def test_a_row_is_compared_with_the_baseline_of_its_shape():
    rows = [row("cuda"), row("cpu:threads=1", 1), row("openvino", 3), row("cpu", 2)]
    rows += [row("openvino", 1, batch=8), row("cpu", 1, batch=9)]
    references = [reference_for(race_of(*rows), each) for each in rows]
    baseline = "cpu:threads=1"
    assert references == [baseline, "openvino", baseline, baseline, "cpu", None]


def test_a_rows_question_has_its_shape_and_trusts_only_what_was_typed():
    ports = [[port(name, F32, ["batch", 4])] for name in "xy"]
    project = opened(save("m.onnx", [node("Neg", ["x"], ["y"])], *ports))
    rows = [row("cpu", 1, batch=5), row("torch", 2, batch=5)]
    options = BenchOptions(targets=["cpu"], dims={"batch": [1, 5]})
    question = row_question(project, race_of(*rows), rows[1], options, Job())
    assert question.inputs.feeds["x"].shape == (5, 4)
    assert (question.reference.target.trusted, question.target.target.trusted) == (True, False)


def test_a_target_that_fails_on_the_way_joins_two_changes():
    stages = [Stage(CPU_TARGET, each) for each in (row("a", 1), row("b"), row("c", 0.5))]
    (step,) = steps_of(stages, CHANGES, "latency")
    assert (step.name, step.delta_ms) == ("spin=false with threads=1", 1)


def test_a_failure_names_the_change_that_brought_it():
    rows = row("a", 1), row("b", 2), row("c", error="It broke.")
    error = failure_of([Stage(CPU_TARGET, each) for each in rows], CHANGES)
    assert str(error) == "It broke. It runs as b, and fails with threads=1."


@pytest.mark.parametrize(
    ("whole", "parts", "expected"),
    [
        (("tie", 1), [("tie", 0.5), ("slower", 0.5)], []),
        (("tie", 0), [("faster", -3), ("slower", 3)], ["spin=false", "threads=1"]),
        (("slower", 4), [("tie", 1), ("slower", 3)], ["threads=1"]),
        (("slower", 4), [("tie", 3.5), ("tie", 0.5)], ["spin=false"]),
    ],
)
def test_only_differences_that_the_race_found_have_causes(whole, parts, expected):
    stage = Stage(CPU_TARGET, row("a", 1))

    def step(changes, verdict, delta_ms):
        return Step(stage, stage, changes, 10, 10 + delta_ms, verdict)

    steps = [step([change], *part) for change, part in zip(CHANGES, parts, strict=True)]
    found = find_causes(None, step(CHANGES, *whole), steps, [], Job())
    assert [cause.name for cause in found] == expected


def test_three_targets_are_refused():
    done = gpux("why", scaler("m.onnx"), "-t", "cpu", "-t", "cpu", "--against", "cpu")
    assert (done.status, "one reference" in done.err) == (2, True)


def plant_work():
    """The second file has other names, and a hundred times the work."""
    ports = [[port(name, F32, [64, 256])] for name in "xy"]
    names = ["x", *(f"t{index}" for index in range(60))]
    chain = [node("Sin", [name], [f"t{index}"]) for index, name in enumerate(names[:-1])]
    save("slow.onnx", [*chain, node("Mul", [names[-1], "k"], ["y"])], *ports, k=np.float32(2))
    model = save("m.onnx", [node("Mul", ["x", "w"], ["y"], "scale")], *ports, w=np.float32(2))
    return configure(model, benchmark={"runs": 12, "warmup": 1})


@pytest.mark.slow
def test_planted_nodes_are_the_first_cause_and_the_error_is_still_traced():
    found = gpux("why", plant_work(), "-t", "cpu:model=slow.onnx", "--json").json
    first = found["causes"][0]
    assert (first["kind"], first["name"], first["method"]) == ("extra", "Sin", "kernels")
    assert "Sin ×60" in first["message"]
    assert (found["parity"]["status"], found["divergence"]["node"]) == ("differ", "scale")


@pytest.mark.full
def test_planted_nodes_are_found_inside_a_compiled_partition(environment):
    environment("openvino")
    targets = ("-t", "openvino", "-t", "openvino:model=slow.onnx")
    first = gpux("why", plant_work(), *targets, "--json").json["causes"][0]
    assert (first["kind"], first["name"], first["method"]) == ("extra", "Sin", "pieces")
