"""classify: one of several classes for each item, or any number of them."""

from collections.abc import Sequence
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing, shorten
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.label_sets import SEPARATOR, label_sets
from gpux_tui.datasets.labels import Classes, class_labels
from gpux_tui.inputs.items import Item, row_size
from gpux_tui.model.signature.classifiers import last_operator, own_classes
from gpux_tui.model.types import Port
from gpux_tui.tasks.arithmetic import TINY, plain_float, sigmoid, softmax
from gpux_tui.tasks.metrics.accuracy import Accuracy
from gpux_tui.tasks.metrics.f1 import MacroF1, MultiLabelF1
from gpux_tui.tasks.metrics.marks import Mark, Marks, RowMarks, overlap
from gpux_tui.tasks.metrics.metric import Metric
from gpux_tui.tasks.standard import StandardTask
from gpux_tui.tasks.task import Part, require_finite
from gpux_tui.workers.session import Outputs

_GIVE_LOGITS = ("Gemm", "MatMul", "Add", "Conv", "LogSoftmax")
_MAX_SUM_ERROR = 0.02  # Quantized probabilities add up to 1 only roughly.
_MIN_PROBABILITY = -1e-6  # Rounding can take one just below 0.
_LABEL_THRESHOLD = 0.5
# Of classes that are scored one by one, any within this of the highest may come out on top.
_NEAR_TIE = 0.1
_MAX_LISTED = 4

ClassSet = frozenset[int]


class Classification(NamedTuple):
    chosen: int
    scores: np.ndarray  # There is one for each class.
    # A multi-label model gives each class whose score reaches the threshold.
    labels: ClassSet | None = None

    @property
    def classes(self) -> ClassSet:
        return frozenset([self.chosen]) if self.labels is None else self.labels


def _are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= _MIN_PROBABILITY and abs(scores.sum() - 1) < _MAX_SUM_ERROR)


_ACCURACY = Accuracy[Classification](attrgetter("chosen"))
_MACRO_F1 = MacroF1[Classification](attrgetter("classes"))
_F1 = MultiLabelF1[Classification](attrgetter("classes"))


class Classify(StandardTask[Classification, ClassSet]):
    fields = ("label", "score")
    example_item = "What a lovely day."
    ranks_classes = True
    has_classes = True

    @cached_property
    def _port(self) -> Port:
        return self._find_output("prob", "logit", "score", "class")

    @cached_property
    def _last_operator(self) -> str:
        return last_operator(self.project.model, self._port)

    @cached_property
    def _is_multi_label(self) -> bool:
        """Return whether each class is a yes or a no of its own. One value is two classes."""
        has_one_value = row_size(self._port) == 1
        activation = self.settings.activation
        if activation in (None, "none"):
            activation = self._last_operator.lower()
        return activation == "sigmoid" and not has_one_value and not self._choice_port

    @cached_property
    def metrics(self) -> Sequence[Metric[Classification, ClassSet]]:
        if self._is_multi_label:
            return _F1, _MACRO_F1, _ACCURACY
        return _ACCURACY, _MACRO_F1

    def usual_metric(
        self, item: Item | None, labels: Sequence[ClassSet | None]
    ) -> Metric[Classification, ClassSet]:
        # Sigmoids also serve models that choose one class, and only the labels tell them apart.
        if all(label is None or len(label) == 1 for label in labels):
            return _ACCURACY
        return _F1

    @cached_property
    def _graph_classes(self) -> Sequence[int | str]:
        """Return the classes that the graph itself lists, as scikit-learn's do."""
        return own_classes(self.project.model)

    @cached_property
    def _class_names(self) -> Sequence[int | str]:
        sections = self.project.config.outputs
        for section in (sections.get(self._port.name), *sections.values()):
            if section and section.labels:
                return section.labels
        return self._graph_classes

    @cached_property
    def _choice_port(self) -> Port | None:
        """Return the output that holds the chosen class itself, if there is one.

        scikit-learn gives it beside the scores, and an SVM's need not have the highest score.
        """
        ports: Sequence[Port] = [self._port]
        if self._graph_classes and not self.settings.output:
            ports = self.project.model.outputs
        return next((port for port in ports if "float" not in port.type.dtype), None)

    @cached_property
    def _index_of_choice(self) -> dict[int | str, int]:
        choices = self._graph_classes or range(len(self._class_names))
        return {choice: index for index, choice in enumerate(choices)}

    def _name(self, index: int) -> str:
        return str(self._class_names[index] if index < len(self._class_names) else index)

    def _raw_scores(self, value: Any) -> np.ndarray:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            # ZipMap gives a dictionary for each row.
            value = np.array(
                [[row[key] for key in self._graph_classes or sorted(row)] for row in value]
            )
        is_row = isinstance(value, np.ndarray) and value.size and np.squeeze(value).ndim <= 1
        if not is_row:
            raise self._misfit(self._port, value, "one row of class scores for each item")
        return np.asarray(value.reshape(-1).astype(np.float64))

    def _activated(self, scores: np.ndarray) -> np.ndarray:
        activation = self.settings.activation
        if len(scores) == 1:
            # A single value is the score of the second of two classes.
            is_probability = activation == "none" or (
                activation is None and self._last_operator == "Sigmoid"
            )
            second = scores if is_probability else sigmoid(scores)
            return np.concatenate([1 - second, second])
        if activation == "softmax":
            return softmax(scores)
        if activation == "sigmoid":
            return sigmoid(scores)
        if activation == "none" or self._last_operator in ("Softmax", "Sigmoid"):
            return scores
        if self._last_operator not in _GIVE_LOGITS and _are_probabilities(scores):
            return scores
        return softmax(scores)

    def _scores(self, outputs: Outputs) -> np.ndarray:
        return self._activated(self._raw_scores(outputs[self._port.name]))

    def _with_own_choice(self, port: Port, outputs: Outputs) -> Classification:
        choices = np.ravel(outputs[port.name]).tolist()
        if len(choices) != 1 or choices[0] not in self._index_of_choice:
            raise self._misfit(port, outputs[port.name], "one of the output's labels for each item")
        chosen = self._index_of_choice[choices[0]]
        class_count = len(self._graph_classes or self._class_names)
        scores = None if port is self._port else self._scores(outputs)
        # An SVM may give a margin for each pair of classes, which is no score of a class.
        if scores is None or len(scores) != class_count:
            scores = np.arange(class_count) == chosen
        return Classification(chosen, require_finite(scores.astype(np.float32)))

    def postprocess(self, parts: Sequence[Part]) -> Classification:
        [(_, outputs)] = parts
        if self._choice_port:
            return self._with_own_choice(self._choice_port, outputs)
        raw_scores = self._raw_scores(outputs[self._port.name])
        scores = self._activated(raw_scores)
        labels = None
        if self._is_multi_label and len(raw_scores) > 1:
            labels = frozenset(np.flatnonzero(scores >= _LABEL_THRESHOLD).tolist())
        chosen = int(scores.argmax())
        return Classification(chosen, require_finite(scores.astype(np.float32)), labels)

    def _label_names(self, prediction: Classification) -> list[str]:
        """Return the names of a prediction's classes, the likeliest first."""
        indices = sorted(prediction.classes, key=lambda index: (-prediction.scores[index], index))
        return [self._name(index) for index in indices]

    def ranking(self, prediction: Classification, count: int) -> list[tuple[str, float]]:
        indices = [prediction.chosen]
        if count > 1:
            by_score = np.argsort(-prediction.scores)[:count].tolist()
            indices += [index for index in by_score if index != prediction.chosen]
        return [
            (self._name(index), plain_float(prediction.scores[index])) for index in indices[:count]
        ]

    def as_json(self, prediction: Classification, top: int = 0) -> dict[str, Any]:
        ranking = self.ranking(prediction, max(top, 1))
        classes = [{"label": label, "score": score} for label, score in ranking]
        result: dict[str, Any] = dict(classes[0])
        if prediction.labels is not None:
            result["labels"] = self._label_names(prediction)
        if top:
            result["top"] = classes
        return result

    def as_cells(self, prediction: Classification, top: int = 0) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        for rank, (label, score) in enumerate(self.ranking(prediction, max(top, 1)), 1):
            suffix = "" if rank == 1 else f"_{rank}"
            cells[f"label{suffix}"] = label
            cells[f"score{suffix}"] = score
        if prediction.labels is not None:
            cells["labels"] = SEPARATOR.join(self._label_names(prediction))
        return cells

    def as_array(self, prediction: Classification) -> np.ndarray:
        return prediction.scores

    def summary(self, prediction: Classification) -> str:
        if prediction.labels is not None:
            names = [shorten(name, 40) for name in self._label_names(prediction)]
            return listing(names, _MAX_LISTED) or "no class"
        [(label, score)] = self.ranking(prediction, 1)
        return f"{shorten(label, 40)} {score:.1%}"

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Classification, job: Job
    ) -> list[ClassSet | None]:
        indices = range(len(first.scores))
        names = [self._name(index) for index in indices]
        numbers = [number for number in self._graph_classes if isinstance(number, int)]
        classes = Classes(names, numbers or indices)
        if first.labels is not None:
            return label_sets(dataset, rows, classes, job)
        as_set = cache(lambda index: frozenset([index]))
        found = class_labels(dataset, rows, classes, job)
        return [None if index is None else as_set(index) for index in found]

    def label_text(self, label: ClassSet) -> str:
        return ", ".join(self._name(index) for index in sorted(label)) or "no class"

    def is_same_size(self, actual: Classification, expected: Classification) -> bool:
        return len(actual.scores) == len(expected.scores)

    def agrees(self, actual: Classification, expected: Classification, scale: None) -> bool:
        return self.agreement(actual, expected, scale) == 1

    def agreement(self, actual: Classification, expected: Classification, scale: None) -> float:
        if expected.labels is None:
            return float(actual.chosen == expected.chosen)
        # The top class is an answer too, and the only one where no class reaches the threshold.
        if expected.scores[actual.chosen] < expected.scores[expected.chosen] - _NEAR_TIE:
            return 0.0
        return overlap(actual.classes, expected.classes)

    def _marks(self, classes: ClassSet) -> Marks:
        return frozenset(Mark(self._name(index), index) for index in classes)

    def marks(
        self, actual: Classification, expected: Classification, label: ClassSet | None, scale: None
    ) -> RowMarks:
        labelled = None if label is None else self._marks(label)
        return RowMarks(self._marks(actual.classes), self._marks(expected.classes), labelled)

    def divergence(self, actual: Classification, expected: Classification) -> float | None:
        p = expected.scores.astype(np.float64)
        q = actual.scores.astype(np.float64)
        if expected.labels is not None:
            # Each class is then a yes or a no of its own.
            p = np.concatenate([p, 1 - p])
            q = np.concatenate([q, 1 - q])
        elif not _are_probabilities(p):
            return None
        log_ratios = np.log(np.maximum(p, TINY)) - np.log(np.maximum(q, TINY))
        return float((p * log_ratios).sum())
