"""classify: one of several classes for each item."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.config.schema import OutputSection
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.labels import Classes, class_labels
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.signature.classifiers import last_operator, own_classes
from gpux_tui.project.project import Project
from gpux_tui.tasks.metrics import ACCURACY
from gpux_tui.tasks.task import Answer, Answers, Task, plain_float, sigmoid, softmax
from gpux_tui.workers.session import Outputs

_GIVE_LOGITS = ("Gemm", "MatMul", "Add", "Conv", "LogSoftmax")
_TINY = 1e-12


class Classify(Task):
    metric = ACCURACY
    fields = ("label", "score")

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._port = self._output("prob", "logit", "score", "class")
        self._own = own_classes(project.model)
        sections = project.config.outputs
        in_order = (sections.get(self._port.name), *sections.values())
        self._names = next((each.labels for each in in_order if each and each.labels), None)
        self._operator = last_operator(project.model, self._port)
        # scikit-learn gives its choice too, which for an SVM need not have the highest score.
        has_choice = self._own and not self.settings.output
        ports = project.model.outputs if has_choice else [self._port]
        self._choice = next((port for port in ports if "float" not in port.type.dtype), None)
        self._is_multi = (self.settings.activation or self._operator.lower()) == "sigmoid"

    def _name(self, place: int) -> str:
        names = self._names or self._own
        return str(names[place] if place < len(names) else place)

    def _scores(self, value: Any, rows: int) -> np.ndarray:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = np.array([[row[key] for key in self._own or sorted(row)] for row in value])
        sizes = value.shape[1:] if isinstance(value, np.ndarray) else (0, 0)
        if sum(size != 1 for size in sizes) > 1 or value.size % rows or not value.size:
            raise self._misfit(self._port, value, "one row of class scores for each item")
        scores, activation = value.reshape(rows, -1).astype(np.float64), self.settings.activation
        if scores.shape[1] == 1:  # the score of the second of two classes
            is_share = activation == "none" or (not activation and self._operator == "Sigmoid")
            return np.hstack([1 - (share := scores if is_share else sigmoid(scores)), share])
        if activation or self._operator in ("Softmax", "Sigmoid"):
            return {"softmax": softmax, "sigmoid": sigmoid}.get(str(activation), np.asarray)(scores)
        are_shares = (scores >= -1e-6).all(1) & (np.abs(scores.sum(1) - 1) < 0.02)
        are_shares &= self._operator not in _GIVE_LOGITS
        return np.where(are_shares[:, None], scores, softmax(scores))

    def read(self, outputs: Outputs, feeds: Feeds, rows: int) -> Answers:
        if self._choice is None:
            scores = self._scores(outputs[self._port.name], rows)
            return {"class": scores.argmax(1), "scores": scores.astype(np.float32)}
        value, count = outputs[self._choice.name], len(self._own or self._names or ())
        places = {name: place for place, name in enumerate(self._own or range(count))}
        chosen = np.array([places.get(each, -1) for each in np.ravel(value).tolist()])
        if len(chosen) != rows or (chosen < 0).any():
            raise self._misfit(self._choice, value, "one of the output's labels for each item")
        is_alone = self._choice is self._port
        scores = np.empty((0, 0)) if is_alone else self._scores(outputs[self._port.name], rows)
        if scores.shape[1] != count:  # none, or one for each pair of classes
            scores = chosen[:, None] == np.arange(count)
        return {"class": chosen, "scores": scores.astype(np.float32)}

    def ranking(self, answer: Answer, count: int) -> list[tuple[str, float]]:
        scores, chosen = answer["scores"], int(answer["class"])
        others = [p for p in np.argsort(-scores)[:count] if p != chosen] if count > 1 else []
        return [(self._name(p), plain_float(scores[p])) for p in [chosen, *others][:count]]

    def prediction(self, answer: Answer, top: int = 0) -> dict[str, Any]:
        ranked = [{"label": n, "score": s} for n, s in self.ranking(answer, max(top, 1))]
        return ranked[0] | ({"top": ranked} if top else {})

    def vector(self, answer: Answer) -> np.ndarray:
        return answer["scores"]

    def summary(self, answer: Answer) -> str:
        name, share = self.ranking(answer, 1)[0]
        return f"{shorten(name, 40)} {share:.1%}"

    def labels(
        self, dataset: Dataset, rows: Sequence[Row], expected: Answers, job: Job
    ) -> np.ndarray:
        places = range(expected["scores"].shape[1])
        numbers = [each for each in self._own if isinstance(each, int)] or places
        return class_labels(dataset, rows, Classes(list(map(self._name, places)), numbers), job)

    def label_text(self, label: float) -> str:
        return self._name(int(label))

    def measured(self, answers: Answers) -> np.ndarray:
        return answers["class"]

    def agrees(self, answers: Answers, expected: Answers) -> np.ndarray:
        return np.asarray(answers["class"] == expected["class"])

    def divergence(self, answers: Answers, expected: Answers) -> float | None:
        ours, theirs = (each["scores"].astype(np.float64) for each in (answers, expected))
        if self._is_multi and not np.allclose(theirs.sum(1), 1):  # each class is a yes or a no
            ours, theirs = np.hstack([ours, 1 - ours]), np.hstack([theirs, 1 - theirs])
        elif theirs.min() < -1e-6 or not np.allclose(theirs.sum(1), 1, atol=0.02):
            return None
        logs = np.log(np.maximum(theirs, _TINY)) - np.log(np.maximum(ours, _TINY))
        return float((theirs * logs).sum(1).mean())


def _ranking(scores: np.ndarray, labels: Sequence[str], count: int) -> list[tuple[str, float]]:
    scores = scores.astype(np.float64)
    if scores.min() < 0 or scores.max() > 1:  # logits
        scores = softmax(scores)
    return [(labels[index], float(scores[index])) for index in np.argsort(-scores)[:count]]


def top_k(
    outputs: Mapping[str, Any], sections: Mapping[str, OutputSection], count: int = 5
) -> dict[str, list[list[tuple[str, float]]]]:
    """For each output with labels, the likeliest ones in each of its first rows."""
    ranked = {}
    for name, section in sections.items():
        tensor, labels = outputs.get(name), section.labels
        if not labels or not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "iuf":
            continue
        if tensor.dtype.kind != "f":  # it holds the chosen classes themselves
            chosen = [index for index in tensor.reshape(-1)[:16] if 0 <= index < len(labels)]
            ranked[name] = [[(labels[index], 1.0)] for index in chosen]
        elif tensor.shape[-1:] == (len(labels),) and np.isfinite(tensor).all():
            ranked[name] = [
                _ranking(row, labels, count) for row in tensor.reshape(-1, len(labels))[:16]
            ]
    return ranked
