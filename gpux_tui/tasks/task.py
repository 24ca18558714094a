"""What every task offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.datasets.labels import score_labels
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.text.tokenizing import with_prompt
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.tasks.metrics import SPEARMAN, Metric
from gpux_tui.workers.session import Outputs

Answer = dict[str, np.ndarray]  # of one item
Answers = dict[str, np.ndarray]  # the same, stacked
NOT_FINITE = "The model's answer has NaN or infinite values"


class TaskError(GpuxError):
    """The model's outputs do not fit its task, whatever the item."""


class Task(ABC):
    metric: Metric = SPEARMAN
    fields: tuple[str, ...]  # that every prediction has
    advice_on_one_text = ""  # for a task that mostly takes pairs

    def __init__(self, project: Project) -> None:
        self.project = project
        self.settings = project.config.postprocessing
        self._by_prompt: dict[str, Self] = {}

    def with_prompt(self, name: str | None) -> Self:
        """Return the task that puts the named prompt before each text, the same one each time."""
        if name is None:
            return self
        if name not in self._by_prompt:
            self._by_prompt[name] = type(self)(with_prompt(self.project, name))
        return self._by_prompt[name]

    def parts(self, item: Item) -> list[Item]:
        """What the model is run on, for one item."""
        return [item]

    @abstractmethod
    def read(self, outputs: Outputs, feeds: Feeds, rows: int) -> Answers:
        """From the outputs of one run, an answer for each of its rows."""

    def answers(self, outputs: Outputs, feeds: Feeds, rows: int) -> Answers:
        """The same, with no warning of NaN, which is for the caller to report."""
        if self.settings.unsupported:
            raise TaskError(*refusal(self.project, "postprocessing", self.settings.unsupported))
        with np.errstate(all="ignore"):
            return self.read(outputs, feeds, rows)

    def combine(self, parts: Sequence[Answer]) -> Answer:
        return parts[0]

    @abstractmethod
    def prediction(self, answer: Answer, top: int = 0) -> dict[str, Any]:
        """An answer as JSON has it."""

    @abstractmethod
    def vector(self, answer: Answer) -> np.ndarray:
        """An answer as a .npy file has it."""

    @abstractmethod
    def summary(self, answer: Answer) -> str:
        """An answer in a few words."""

    def contrast(self, answer: Answer, expected: Answer) -> str:
        """The same, beside the reference's."""
        return self.summary(answer)

    def ranking(self, answer: Answer, count: int) -> list[tuple[str, float]]:
        """The likeliest classes, where there are classes."""
        return []

    def labels(
        self, dataset: Dataset, rows: Sequence[Row], expected: Answers, job: Job
    ) -> np.ndarray:
        """A number for each row, which the metric compares with `measured`. NaN is no label."""
        return score_labels(dataset, rows)

    def label_text(self, label: float) -> str:
        return f"{label:g}"

    def measured(self, answers: Answers) -> np.ndarray:
        return answers["score"]

    @abstractmethod
    def agrees(self, answers: Answers, expected: Answers) -> np.ndarray:
        """For each row, whether the answer is the reference's."""

    def divergence(self, answers: Answers, expected: Answers) -> float | None:
        """The mean KL divergence from the reference, where answers are probabilities."""
        return None

    def _output(self, *likely: str) -> Port:
        """The config's, else the first that is named like one of `likely`, else the first."""
        ports = self.project.model.outputs
        if self.settings.output:
            return next(port for port in ports if port.name == self.settings.output)
        floats = [port for port in ports if "float" in port.type.dtype] or ports
        return next((p for word in likely for p in floats if word in p.name.lower()), floats[0])

    def _misfit(self, port: Port, value: Any, wanted: str) -> TaskError:
        shape = format_shape(value.shape) if isinstance(value, np.ndarray) else port.type.name
        return TaskError(
            f'The output "{port.name}" is {shape}, and {self.project.config.task} needs {wanted}.',
            "Name another output in postprocessing.output, or correct the task.",
        )


def plain_float(value: np.ndarray) -> float:
    """By way of its text, so that a float32 0.1 does not become 0.10000000149."""
    return float(str(value))


def sigmoid(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


def softmax(values: np.ndarray) -> np.ndarray:
    powers = np.exp(values - values.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def is_finite(answers: Answers) -> bool:
    return all(np.isfinite(values).all() for values in answers.values())


def stack(answers: Sequence[Answer]) -> Answers:
    return {name: np.stack([answer[name] for answer in answers]) for name in answers[0]}


def answer_at(answers: Answers, row: int) -> Answer:
    return {name: values[row] for name, values in answers.items()}
