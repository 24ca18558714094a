"""The judge behind each command, on models whose outputs are hard to judge."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from runnable_models import F32, configure, node, opened, port, save
from support import gpux

from gpux_tui.base.jobs import Job
from gpux_tui.bench.history import find_result
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.guard import ModelGuard
from gpux_tui.providers.targets import parse_target
from gpux_tui.session.plans import Plan
from gpux_tui.tune.screener import Screener
from gpux_tui.tune.tuning_data import TuningData

BRIEFLY = ("--runs", 2, "--warmup", 0)


def race(project, rival, *more):
    found = gpux("bench", project, "-t", "cpu", "-t", rival, *BRIEFLY, *more, "--json").json
    return found, found["targets"][1]["parity"]


@pytest.mark.parametrize("case", ["masked_logits", "one_number_cosine", "scores_beside_boxes"])
@pytest.mark.slow
def test_a_wrong_model_differs(reported, case):
    model = reported(case)
    _, parity = race("." if Path("gpux.yml").exists() else model, "cpu:model=wrong.onnx")
    assert parity["status"] == "differ"


@pytest.mark.slow
def test_masked_logits_do_not_let_int8_through(reported):
    _, parity = race(reported("masked_logits"), "cpu:variant=int8")
    assert parity["status"] == "differ"
    assert 0.9 < parity["cosine"] < 0.99999


@pytest.mark.slow
def test_the_same_infinity_is_a_right_answer_everywhere(reported):
    model = reported("minus_infinity_mask")
    found, parity = race(model, "cpu:threads=1")
    assert (parity["status"], parity["inf_count"]) == ("match", 2)
    assert "not-finite" not in [notice["code"] for notice in found["warnings"]]
    assert "NaN/Inf" not in gpux("bench", model, "-t", "cpu:threads=1", *BRIEFLY).out
    folder = configure(model)
    assert [gpux(command, folder).status for command in ("record", "build")] == [0, 0]


@pytest.mark.slow
def test_an_empty_output_names_no_winner_and_asks_for_an_input(reported):
    model, targets = reported("nothing_detected"), ("-t", "cpu", "-t", "cpu:model=wrong.onnx")
    done = gpux("bench", model, *targets, "--runs", 18, "--warmup", 1)
    result = find_result("last")
    assert (result.targets[1].verdict, result.winner) == ("faster", None)
    assert "unchecked" in done.out
    assert "No winner: no value was compared" in done.out
    assert "found is empty. Give a real input with --input." in done.err
    assert race(model, "cpu:model=wrong.onnx", "-i", "loud.npy")[1]["status"] == "differ"
    assert "nothing was compared" in gpux("why", model, *targets, "--budget", 0.05).out
    assert "found is empty" in gpux("record", configure(model)).err


def screener_of(project, samples):
    tuning_data = TuningData(samples[0], [each.feeds for each in samples], is_real=False)
    return Screener(project, tuning_data, "latency", 1, ModelGuard(), Job())


@pytest.mark.slow
def test_tune_takes_no_variant_on_trust_when_nothing_is_compared(reported):
    project = opened(reported("nothing_detected"))
    sample = make_inputs(project, {})
    with closing(screener_of(project, [sample])) as screener:
        found = screener.screen(parse_target("cpu:variant=int8"), Job()).candidate
    assert found.status == "rejected"
    assert "cannot be judged, since found is empty" in found.reason


@pytest.mark.slow
def test_tune_rejects_a_model_that_gives_every_input_much_the_same_answer():
    random = np.random.default_rng(0)
    shared, weights = random.normal(size=64).astype("f4"), random.normal(size=(64, 64)).astype("f4")

    def embedder(path, gain):
        nodes = [node("MatMul", ["x", "w"], ["own"]), node("Add", ["own", "shared"], ["embedding"])]
        ports = ([port(name, F32, [1, 64])] for name in ("x", "embedding"))
        return save(path, nodes, *ports, w=gain * weights, shared=50 * shared)

    embedder("deaf.onnx", 0)
    project = opened(configure(embedder("m.onnx", 1), tolerance={"min_cosine": 0.98}))
    samples = [make_inputs(project, {}, seed=seed) for seed in range(3)]
    verdicts = []
    for seen in (samples[:1], samples):
        with closing(screener_of(project, seen)) as screener:
            verdicts.append(
                screener.screen(parse_target("cpu:model=deaf.onnx"), Job()).candidate.status
            )
    assert verdicts == ["accepted", "rejected"]


def test_labels_in_the_config_make_an_output_class_scores():
    def scores(path, first, second):
        bias = np.float32([first, second, *np.linspace(-9, 3, 198)])
        nodes = [node("Mul", ["x", "zero"], ["none"]), node("Add", ["none", "bias"], ["y"])]
        ports = ([port(name, F32, [1, 200])] for name in "xy")
        return save(path, nodes, *ports, zero=np.float32(0), bias=bias)

    model, tolerance = scores("m.onnx", 5, 4), {"min_cosine": 0.99}
    scores("swapped.onnx", 4, 5)
    unlabelled = configure(model, tolerance=tolerance)
    assert race(unlabelled, "cpu:model=swapped.onnx")[1]["status"] == "match"
    labels = {"y": {"labels": [f"class-{n}" for n in range(200)]}}
    labelled = configure(model, tolerance=tolerance, outputs=labels)
    assert "a different top class" in race(labelled, "cpu:model=swapped.onnx")[1]["reason"]


@pytest.mark.slow
def test_tf32_is_right_only_from_a_target_that_computes_in_it(reported, monkeypatch):
    model, rounding = reported("tensor_float_32"), "cpu:model=tf32.onnx"
    assert race(model, rounding)[1]["status"] == "differ"
    # No card is at hand, so the model that rounds as one does stands in for it.
    as_a_card = property(lambda plan: "tf32" if plan.target.model else None)
    monkeypatch.setattr(Plan, "arithmetic", as_a_card)
    parity = race(model, rounding)[1]
    assert (parity["status"], parity["arithmetic"]) == ("match", "tf32")
    assert "✓ in TF32" in gpux("bench", model, "-t", rounding, *BRIEFLY).out
    folder = configure(model, runtime={"gpu": {"backend": "cpu", "model": "tf32.onnx"}})
    assert [gpux(command, folder).status for command in ("record", "build")] == [0, 0]


@pytest.mark.full
def test_a_probability_near_zero_matches_on_openvino(reported, environment):
    environment("openvino")
    parity = race(reported("saturated_sigmoid"), "openvino")[1]
    assert (parity["status"], parity["compared"]) == ("match", True)
    assert parity["max_abs_error"] > 0


@pytest.mark.full
def test_minilm_in_int8_passes_a_cosine_of_097_and_not_the_default_tolerance(minilm):
    model = minilm / "onnx/model.onnx"
    assert race(model, "cpu:variant=int8")[1]["status"] == "differ"
    Path("gpux.yml").write_text(
        f"name: minilm\nmodel:\n  source: {model}\ntolerance:\n  min_cosine: 0.97\n"
    )
    assert race(".", "cpu:variant=int8")[1]["status"] == "match"
