"""What every task offers. Callers ask a task to do something, and never which task it is."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape, listing, shorten
from gpux_tui.batching.policy import Run
from gpux_tui.compare.scores import MetricInfo
from gpux_tui.datasets.boxes.image_sets import Id
from gpux_tui.datasets.dataset import DataRequest, Dataset, Row
from gpux_tui.datasets.modalities import Modality, usual_columns
from gpux_tui.datasets.spans import Span
from gpux_tui.engine.spec import WhisperTokens
from gpux_tui.generation.passages import example_sentences
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example, Item, items_in, typed_items
from gpux_tui.inputs.text.tokenizing import Text, with_prompt
from gpux_tui.inputs.unsupported import refusal
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.tasks.metrics.agreement import Agreement, RowAgreement
from gpux_tui.tasks.metrics.marks import RowMarks
from gpux_tui.tasks.metrics.metric import Label, Metric, Prediction
from gpux_tui.tasks.shown_boxes import NumberedBox, ShownBox
from gpux_tui.tasks.thresholds import Thresholds, with_thresholds
from gpux_tui.tasks.transcript import SpeechOptions, Transcript
from gpux_tui.workers.session import Outputs

# An example with the outputs of its run. They have a batch axis of 1.
Part = tuple[Example, Outputs]


class FoundSettings(NamedTuple):
    """Keys for a config, which were found by trying them on its data."""

    keys: dict[str, Any]  # Each is named like postprocessing.layout.
    sentences: list[str]  # These say how clearly each choice won.
    details: dict[str, Any]  # This says the same for JSON.


class TaskError(GpuxError):
    """The model's outputs do not fit its task, whatever the item."""


class NotFinite(GpuxError):
    """The prediction for one item has NaN or infinite values."""

    CAUSE = "The model's answer has NaN or infinite values"


class Task(ABC, Generic[Prediction, Label]):
    """The whole path from an item to a prediction, and what makes a prediction right.

    Making one is cheap and cannot fail. Predictions and labels are plain values of any size.
    """

    # Every prediction has these keys in JSON.
    fields: tuple[str, ...] = ()
    # A server shows this text in its example request.
    example_item: Text = "Why is the sky blue?"
    # This is whether `ranking` gives classes, so that a user may ask for the top ones.
    ranks_classes = False
    # This is whether `boxes` gives the whole prediction, so that it can be drawn on its image.
    finds_boxes = False
    # This is whether `transcript` gives the whole prediction, so that it can become subtitles.
    transcribes = False
    # This is whether `marks` gives classes, so that results can be shown by class.
    has_classes = False
    # This is whether a server's threads should sleep between runs, to leave it the cores.
    shares_cores = True
    # Steps that may take long never run on a server's event loop.
    has_slow_steps = False
    # This is whether the task's steps are the user's own functions.
    runs_user_code = False
    # The examples of such a task have all the rows of a model that takes a fixed number.
    fills_fixed_batch = False
    # Such a task chooses each run by the one before it, so only `answer` gives its predictions.
    runs_items_alone = False
    # This is the variant to look at first, where the task has a better one than int8.
    usual_variant: str | None = None
    # This is whether plain static int8 tends to cost more than a few rows can reliably show.
    needs_corrected_int8 = False
    # This is whether its models tend to give a few tokens values that spoil plain dynamic int8.
    needs_row_scales = False
    # A search takes this many seconds by default, where the config's default is too short.
    usual_tuning_budget: float | None = None
    # A server waits this many seconds by default, where the config's default is too short.
    usual_request_timeout: float | None = None
    # The task's `workload` has these sizes, unless the user sets others.
    usual_workload_sizes: Mapping[str, int] = {}

    def __init__(self, project: Project) -> None:
        self.project = project
        self.entry = project.task_entry
        self.settings = project.config.postprocessing
        self._by_prompt: dict[str, Self] = {}

    def with_prompt(self, name: str | None) -> Self:
        """Return the task that puts the named prompt before each text, the same one each time."""
        if name is None:
            return self
        if name not in self._by_prompt:
            self._by_prompt[name] = type(self)(with_prompt(self.project, name))
        return self._by_prompt[name]

    def at_size(self, size: int | None) -> Self:
        """Return the task for a target of this `size`."""
        project = self.project.at_size(size)
        if project is self.project:
            return self
        task = copy.copy(self)
        task.project = project
        return task

    def with_thresholds(self, given: Thresholds) -> Self:
        """Return the task with these in place of the config's, or raise if it has no such keys."""
        project = with_thresholds(self.project, given)
        return self if project is self.project else type(self)(project)

    def with_speech(self, options: SpeechOptions) -> Self:
        """Return the task with these options, or raise if it cannot follow one of them."""
        if options != SpeechOptions():
            cause = f"{self.project.name} is not a speech model."
            raise InputError(cause, "Leave out the language, the prompt and the timestamps.")
        return self

    def require_predictions(self) -> None:
        """Raise an error if the task cannot give one prediction for each item."""
        return

    def missing_settings(self) -> tuple[str, str] | None:
        """Return a cause and a remedy if the config lacks settings that `init` can add."""
        return None

    def find_settings(self, job: Job) -> FoundSettings:
        """Find the missing settings by trying them on the config's data."""
        raise NotImplementedError

    def start(self, job: Job) -> None:
        """Load what the task needs, so that a fault shows before a server takes requests."""
        return

    def close(self) -> None:
        """End any process of the task. It may still be used, and then starts another."""
        return

    # From an item to a prediction

    def typed_items(self, typed: str, job: Job) -> Sequence[Item]:
        return typed_items(self.project, typed, job)

    def given_items(self, given: Any) -> Sequence[Item]:
        """Return the items in a value from Python."""
        return items_in(self.project, given)

    @abstractmethod
    def preprocess(self, item: Item, job: Job) -> list[Example]:
        """Return what the model is run on for one item. A long text may need several runs."""

    def preprocess_all(self, items: Sequence[Item], job: Job) -> list[list[Example]]:
        """Preprocess several texts. A task overrides this if it is quicker for many at once."""
        return [self.preprocess(item, job) for item in items]

    def condense(self, example: Example, outputs: Outputs) -> Outputs:
        """Return what `postprocess` needs of a run, to be kept until the item's other runs end."""
        return outputs

    @abstractmethod
    def postprocess(self, parts: Sequence[Part]) -> Prediction:
        """Make an item's prediction from its examples and their condensed outputs."""

    def require_supported(self) -> None:
        """Raise an error if a step of the original's postprocessing is missing."""
        if self.settings.unsupported:
            raise TaskError(*refusal(self.project, "postprocessing", self.settings.unsupported))

    def predict(self, parts: Sequence[Part]) -> Prediction:
        """Condense and postprocess the outputs of all of one item's runs."""
        self.require_supported()
        # A NaN is reported as an error, so NumPy need not warn of it.
        with np.errstate(all="ignore"):
            condensed = [(example, self.condense(example, outputs)) for example, outputs in parts]
            return self.postprocess(condensed)

    def answer(self, item: Item, run: Run, job: Job) -> Prediction:
        """Return an item's prediction, from runs that it shares with no other item."""
        examples = self.preprocess(item, job)
        return self.predict([(example, run(example.feeds)) for example in examples])

    def decoder_tokens(self) -> WhisperTokens:
        """Return what steers the decoder of a model that has parts."""
        raise NotImplementedError

    # Showing a prediction

    @abstractmethod
    def as_json(self, prediction: Prediction, top: int = 0) -> dict[str, Any]: ...

    def as_cells(self, prediction: Prediction, top: int = 0) -> dict[str, Any]:
        """Return the prediction as the cells of a table. Every row must get the same columns."""
        return self.as_json(prediction, top)

    def as_array(self, prediction: Prediction) -> np.ndarray:
        cause = f"The predictions of {self.entry.name} are not arrays of numbers."
        raise GpuxError(cause, "Write them to a .jsonl or .csv file.")

    @abstractmethod
    def summary(self, prediction: Prediction) -> str:
        """Describe a prediction in a few words."""

    def contrast(self, actual: Prediction, expected: Prediction) -> str:
        """Describe a prediction that is shown beside the reference's."""
        return self.summary(actual)

    def ranking(self, prediction: Prediction, count: int) -> list[tuple[str, float]]:
        """Return the likeliest classes with their probabilities."""
        return []

    def spans(self, prediction: Prediction) -> list[Span]:
        """Return the parts of the item's text that the prediction marks, in their order."""
        return []

    def transcript(self, prediction: Prediction) -> Transcript | None:
        """Return the words in the item's audio, with their times."""
        return None

    def boxes(self, prediction: Prediction) -> list[ShownBox]:
        """Return the parts of the item's image that the prediction marks, the best first."""
        return []

    def compared_boxes(self, actual: Prediction, expected: Prediction) -> list[NumberedBox]:
        """Return a prediction's boxes, and those of the reference's that it lacks."""
        return []

    def labelled_boxes(self, label: Label, prediction: Prediction) -> list[ShownBox]:
        """Return the boxes in a label. `prediction` is for the same item."""
        return []

    # Judging predictions

    def for_evaluation(self) -> Self:
        """Return the task whose predictions hold all that its metrics need, at any cost in time."""
        return self

    @cached_property
    def columns(self) -> Mapping[str, Modality]:
        """Return what each column of the task's data holds."""
        return usual_columns(self.project)

    @property
    def metrics(self) -> Sequence[Metric[Prediction, Label]]:
        """Return the metrics that suit this model. The first is the usual one."""
        return ()

    def usual_metric(
        self, item: Item | None, labels: Sequence[Label | None]
    ) -> Metric[Prediction, Label] | None:
        """Return the default metric for data that has these labels, and items like this one."""
        return self.metrics[0] if self.metrics else None

    def named_metric(self, name: str | None) -> Metric[Prediction, Label] | None:
        """Return the metric of this name, or else the one that the config names, if any."""
        name = name or self.project.config.evaluation.metric
        if name is None:
            return None
        by_name = {metric.info.name: metric for metric in self.metrics}
        if name not in by_name:
            raise unknown_metric(name, list(by_name))
        return by_name[name]

    def metric_info(self, name: str | None = None) -> MetricInfo | None:
        """Describe the metric that is likely to apply, before any data is read."""
        name = name or self.project.config.evaluation.metric
        infos = [metric.info for metric in self.metrics]
        return next((info for info in infos if name in (None, info.name)), None)

    def open_data(self, request: DataRequest, job: Job, whole: bool = False) -> Dataset:
        return Dataset(self.project, self.columns, request, job, whole)

    def read_labels(
        self, dataset: Dataset, rows: Sequence[Row], first: Prediction, job: Job
    ) -> Sequence[Label | None]:
        """Return each row's label, or None where it has none.

        They are read together, since one cell alone may be a name or a number. `first` is one of
        the model's predictions, which shows how many classes there are.
        """
        return [None] * len(rows)

    def as_label(self, prediction: Prediction) -> Label | None:
        """Return a label that the reference's prediction can stand for, in data that has none."""
        return None

    def category_ids(self, dataset: Dataset, job: Job) -> dict[int, Id]:
        """Return the data's id for each of the model's classes that the data has."""
        return {}

    def label_text(self, label: Label) -> str:
        return str(label)

    def is_same_size(self, actual: Prediction, expected: Prediction) -> bool:
        """Return False if two predictions cannot be compared, as vectors of two lengths cannot."""
        return True

    def scale(self, expected: Iterable[Prediction]) -> Any:
        """Return what `agrees` must know of all of the reference's predictions."""
        return None

    @abstractmethod
    def agrees(self, actual: Prediction, expected: Prediction, scale: Any) -> bool: ...

    def agreement(self, actual: Prediction, expected: Prediction, scale: Any) -> float:
        """Return the share of a prediction that agrees. One of many parts may agree in most."""
        return float(self.agrees(actual, expected, scale))

    def start_agreement(self, scale: Any) -> Agreement[Prediction]:
        """Return what compares a target's predictions on all of the data, in the rows' order."""
        return RowAgreement(partial(self.agreement, scale=scale))

    def describe_agreement(self, share: float) -> str:
        """Say why a row does not agree in full, though `agrees` finds no fault with it."""
        return f"{share:.0%} the same"

    def marks(
        self, actual: Prediction, expected: Prediction, label: Label | None, scale: Any
    ) -> RowMarks:
        """Return the classes in a row, or other kinds of answer of which none may be lost."""
        return RowMarks()

    def agrees_alone(self, actual: Prediction, expected: Prediction) -> bool:
        """Return whether two predictions agree, where there is no data to give a scale."""
        if not self.is_same_size(actual, expected):
            return False
        return self.agrees(actual, expected, self.scale([expected]))

    def in_same_order(self, actual: Outputs, expected: Outputs) -> tuple[Outputs, Outputs] | None:
        """Return tensors to compare in place of one row's outputs, if only their order differs."""
        return None

    def divergence(self, actual: Prediction, expected: Prediction) -> float | None:
        """Return the KL divergence from the reference, or None if there are no probabilities."""
        return None

    # Measuring, calibrating and serving

    def workload(self, sizes: Mapping[str, int], job: Job, quick: bool = False) -> Inputs | None:
        """Return the task's own work to time, or None if single runs of the model are timed."""
        return None

    def seconds_of(self, example: Example) -> float | None:
        """Return the length of an example's audio without its padding, if that is known."""
        return None

    def calibration_feeds(self, data: str | None) -> list[Feeds] | None:
        """Return the task's own inputs for calibration, or None if the data's rows are used."""
        return None

    def ranking_feeds(self) -> list[Feeds] | None:
        """Return the task's own inputs for ranking layers by their error, if it has any."""
        return None

    def example_texts(self) -> list[str]:
        return example_sentences()

    def request_data(self) -> list[str]:
        """Return the config's data whose rows are like a server's requests, the best first."""
        config = self.project.config
        return [name for name in (config.benchmark.data, config.evaluation.data) if name]

    def request_input(self) -> str | None:
        """Return the config's input file, if it is like a server's request."""
        return self.project.config.benchmark.input

    def settings_files(self) -> dict[str, Path]:
        """Return the files that the task reads as it runs, by the name of each in an export."""
        return {}

    def route(self) -> str:
        return self.entry.route

    # For subclasses

    def _find_output(self, *likely_words: str) -> Port:
        """Return the output that the config names, or else the likeliest one by its name."""
        ports = self.project.model.outputs
        if self.settings.output:
            return next(port for port in ports if port.name == self.settings.output)
        floats = [port for port in ports if "float" in port.type.dtype] or ports
        for word in likely_words:
            for port in floats:
                if word in port.name.lower():
                    return port
        return floats[0]

    def _misfit(self, port: Port, value: Any, wanted: str) -> TaskError:
        shape = format_shape(value.shape) if isinstance(value, np.ndarray) else port.type.name
        return TaskError(
            f'The output "{port.name}" is {shape}, and {self.entry.name} needs {wanted}.',
            "Name another output in postprocessing.output, or correct the task.",
        )


AnyTask = Task[Any, Any]


def unknown_metric(name: str, known: Sequence[str]) -> InputError:
    cause = f'This model has no metric "{shorten(name)}".'
    return InputError(cause, f"Choose from: {listing(known)}." if known else "Leave it out.")


def require_finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise NotFinite(f"{NotFinite.CAUSE}.")
    return values
