"""classify: one of several classes for each item."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.labels import Classes, class_labels
from gpux_tui.model.signature.classifiers import last_operator, own_classes
from gpux_tui.model.types import Port
from gpux_tui.tasks.arithmetic import TINY, plain_float, sigmoid, softmax
from gpux_tui.tasks.metrics.accuracy import Accuracy
from gpux_tui.tasks.standard import StandardTask
from gpux_tui.tasks.task import Part, require_finite
from gpux_tui.workers.session import Outputs

_GIVE_LOGITS = ("Gemm", "MatMul", "Add", "Conv", "LogSoftmax")
_MAX_SUM_ERROR = 0.02  # Quantized probabilities add up to 1 only roughly.
_MIN_PROBABILITY = -1e-6  # Rounding can take one just below 0.


class Classification(NamedTuple):
    chosen: int
    scores: np.ndarray  # There is one for each class.


def _are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= _MIN_PROBABILITY and abs(scores.sum() - 1) < _MAX_SUM_ERROR)


class Classify(StandardTask[Classification, int]):
    metrics = (Accuracy[Classification](lambda prediction: prediction.chosen),)
    fields = ("label", "score")
    example_item = "What a lovely day."
    ranks_classes = True

    @cached_property
    def _port(self) -> Port:
        return self._find_output("prob", "logit", "score", "class")

    @cached_property
    def _last_operator(self) -> str:
        return last_operator(self.project.model, self._port)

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
        scores = self._scores(outputs)
        return Classification(int(scores.argmax()), require_finite(scores.astype(np.float32)))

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
        return classes[0] | {"top": classes} if top else classes[0]

    def as_cells(self, prediction: Classification, top: int = 0) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        for rank, (label, score) in enumerate(self.ranking(prediction, max(top, 1)), 1):
            suffix = "" if rank == 1 else f"_{rank}"
            cells[f"label{suffix}"] = label
            cells[f"score{suffix}"] = score
        return cells

    def as_array(self, prediction: Classification) -> np.ndarray:
        return prediction.scores

    def summary(self, prediction: Classification) -> str:
        [(label, score)] = self.ranking(prediction, 1)
        return f"{shorten(label, 40)} {score:.1%}"

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Classification, job: Job
    ) -> list[int | None]:
        indices = range(len(first.scores))
        names = [self._name(index) for index in indices]
        numbers = [number for number in self._graph_classes if isinstance(number, int)]
        return class_labels(dataset, rows, Classes(names, numbers or indices), job)

    def label_text(self, label: int) -> str:
        return self._name(label)

    def is_same_size(self, actual: Classification, expected: Classification) -> bool:
        return len(actual.scores) == len(expected.scores)

    def agrees(self, actual: Classification, expected: Classification, scale: float) -> bool:
        return actual.chosen == expected.chosen

    def divergence(self, actual: Classification, expected: Classification) -> float | None:
        p = expected.scores.astype(np.float64)
        q = actual.scores.astype(np.float64)
        is_multi_label = (self.settings.activation or self._last_operator.lower()) == "sigmoid"
        if is_multi_label and abs(p.sum() - 1) > 1e-5:
            # Each class is then a yes or a no of its own.
            p = np.concatenate([p, 1 - p])
            q = np.concatenate([q, 1 - q])
        elif not _are_probabilities(p):
            return None
        log_ratios = np.log(np.maximum(p, TINY)) - np.log(np.maximum(q, TINY))
        return float((p * log_ratios).sum())
