"""score: one number for each item, as from a cross-encoder or a regressor."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.labels import score_labels
from gpux_tui.inputs.items import Example, Item
from gpux_tui.inputs.text.feeds import takes_text
from gpux_tui.model.signature.classifiers import last_operator
from gpux_tui.model.types import Port
from gpux_tui.tasks.arithmetic import plain_float, sigmoid
from gpux_tui.tasks.metrics.errors import MeanAbsoluteError, RootMeanSquaredError
from gpux_tui.tasks.metrics.marks import Mark, RowMarks
from gpux_tui.tasks.metrics.metric import Metric
from gpux_tui.tasks.metrics.score_scale import ScoreScale
from gpux_tui.tasks.metrics.spearman import Spearman
from gpux_tui.tasks.pooling import Pooler
from gpux_tui.tasks.standard import StandardTask
from gpux_tui.tasks.task import Part, require_finite

_USUAL_RANGE_OF_LOGITS = 10
_NEEDS_PAIRS = Advice(
    "Each text is scored alone. A cross-encoder needs pairs: ",
    Setting.PAIR,
    ", or a text_pair column.",
)


class Scoring(NamedTuple):
    score: float
    logit: float  # This is the score before any activation.
    relevance: float  # This is the score on a scale of 0 to 1.


_SPEARMAN = Spearman[Scoring](attrgetter("score"))
_RMSE = RootMeanSquaredError[Scoring](attrgetter("score"))
_MAE = MeanAbsoluteError[Scoring](attrgetter("score"))


class Score(StandardTask[Scoring, float]):
    fields = ("score",)
    example_item = ("Why is the sky blue?", "Air scatters blue light most.")

    @cached_property
    def _port(self) -> Port:
        return self._find_output("score", "logit")

    @cached_property
    def _pooler(self) -> Pooler:
        return Pooler(self.project)

    @cached_property
    def _gives_probabilities(self) -> bool:
        return last_operator(self.project.model, self._port) in ("Sigmoid", "Softmax")

    def require_predictions(self) -> None:
        self._pooler.load_layers()

    def preprocess_all(self, items: Sequence[Item], job: Job) -> list[list[Example]]:
        if any(isinstance(item, str) for item in items):
            job.warn(_NEEDS_PAIRS)
        return super().preprocess_all(items, job)

    def _values(self, part: Part) -> np.ndarray:
        """Return one value, or two for a reranker whose second class is "relevant"."""
        example, outputs = part
        value = outputs[self._port.name]
        if self.settings.layers and isinstance(value, np.ndarray):
            value = self._pooler.vector(value, example.feeds)
        count = 1
        wanted = "one value (or two, with activation: softmax) for each item"
        if self.settings.activation == "softmax":
            count = 2
            wanted = "two values for each item"
        if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.size != count:
            raise self._misfit(self._port, value, wanted)
        return value.reshape(count)

    def postprocess(self, parts: Sequence[Part]) -> Scoring:
        values = self._values(parts[0])
        dtype = np.result_type(values.dtype, np.float32)
        values = require_finite(values.astype(np.float64))
        logit = values[1] - values[0] if len(values) == 2 else values[0]
        raw = plain_float(logit.astype(dtype))
        if self.settings.activation in ("softmax", "sigmoid"):
            score = plain_float(sigmoid(logit).astype(dtype))
            return Scoring(score, raw, relevance=score)
        relevance = raw if self._gives_probabilities else float(sigmoid(logit))
        return Scoring(raw, raw, relevance)

    def as_json(self, prediction: Scoring, top: int = 0) -> dict[str, Any]:
        return {"score": prediction.score}

    def as_array(self, prediction: Scoring) -> np.ndarray:
        return np.array(prediction.score)

    def summary(self, prediction: Scoring) -> str:
        return f"score {prediction.score:.5g}"

    @property
    def metrics(self) -> Sequence[Metric[Scoring, float]]:
        if takes_text(self.project):
            return _SPEARMAN, _RMSE, _MAE
        return _RMSE, _MAE, _SPEARMAN

    def usual_metric(
        self, item: Item | None, labels: Sequence[float | None]
    ) -> Metric[Scoring, float]:
        # A cross-encoder's scores serve to rank, and are seldom in the unit of its labels.
        return _SPEARMAN if isinstance(item, tuple) else _RMSE

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Scoring, job: Job
    ) -> list[float | None]:
        return score_labels(dataset, rows)

    def label_text(self, label: float) -> str:
        return f"{label:g}"

    def scale(self, expected: Iterable[Scoring]) -> ScoreScale:
        scores = np.array([prediction.score for prediction in expected])
        if self._gives_probabilities or self.settings.activation in ("softmax", "sigmoid"):
            return ScoreScale.of_bounded(scores, usual_range=1)
        if takes_text(self.project):
            return ScoreScale.of_bounded(scores, usual_range=_USUAL_RANGE_OF_LOGITS)
        return ScoreScale.of_unbounded(scores)

    def agrees(self, actual: Scoring, expected: Scoring, scale: ScoreScale) -> bool:
        return abs(actual.score - expected.score) <= scale.tolerance(expected.score)

    def marks(
        self, actual: Scoring, expected: Scoring, label: float | None, scale: ScoreScale
    ) -> RowMarks:
        """The extremes are a regressor's rare classes, and the first to be clipped."""
        extreme = scale.extreme_of(expected.score)
        if extreme is None:
            return RowMarks()
        marks = frozenset([Mark(extreme)])
        is_closer = label is not None and abs(actual.score - label) <= abs(expected.score - label)
        if is_closer or self.agrees(actual, expected, scale):
            return RowMarks(marks, marks)
        return RowMarks(expected=marks)
