"""Class scores are kept on disk, and give the figures that they would in memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from judging_in_process import OTHER, evaluate, evaluator_of
from small_models import project_with, write_model
from task_models import sentiment, write_rows

from gpux_tui.base import value_store
from gpux_tui.base.errors import GpuxError
from gpux_tui.tasks.arithmetic import softmax

ROWS = 300
CLASSES = 5000


@pytest.mark.slow
def test_scores_stay_out_of_memory_and_the_figures_are_exact(monkeypatch):
    monkeypatch.setattr(value_store, "MAX_MEMORY_BYTES", 2**16)
    random = np.random.default_rng(0)
    weights = random.normal(size=(3, CLASSES)).astype("f4")
    noisy = weights + random.normal(0, 0.2, weights.shape).astype("f4")
    write_model(f"(float[N,3] x) => (float[N,{CLASSES}] y) {{ y = MatMul(x, w) }}", w=weights)
    features = random.integers(-9, 10, (ROWS, 3)) / 4
    write_rows(features, header="a,b,c")
    project = project_with("task: classify")

    tracemalloc.start()
    try:
        evaluator = evaluator_of(project, "data.csv")
        grade = evaluate(evaluator, lambda feeds: {"y": feeds["x"] @ noisy})
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 4 * ROWS * CLASSES  # That is half of the two targets' scores.

    expected = softmax(features @ weights)
    actual = softmax(features @ noisy)
    assert grade.kl == pytest.approx((expected * np.log(expected / actual)).sum(1).mean(), 1e-4)
    assert grade.agreement == np.mean(expected.argmax(1) == actual.argmax(1)) < 1
    last = evaluator.prediction_at(299, evaluator.answers[OTHER])
    np.testing.assert_allclose(last.scores, actual[299], rtol=1e-4)
    of_part = evaluate(evaluator.part([5, 250]), lambda feeds: {"y": feeds["x"] @ noisy})
    divergences = (expected * np.log(expected / actual)).sum(1)
    assert of_part.kl == pytest.approx(divergences[[5, 250]].mean(), 1e-4)


def test_a_target_is_not_blamed_for_a_file_that_has_changed():
    Path("texts").mkdir()
    Path("texts/a.txt").write_text("good")
    evaluator = evaluator_of(sentiment(), "texts")
    Path("texts/a.txt").write_text("very bad")
    with pytest.raises(GpuxError, match=r"a\.txt changed while"):
        evaluate(evaluator, lambda feeds: {"logits": np.float32([[1, 0]])})
