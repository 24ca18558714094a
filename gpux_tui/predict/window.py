"""Items on their way from examples to predictions, for a file's rows and a server's alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.batching.policy import BatchPolicy, RequestSize
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example
from gpux_tui.tasks.task import AnyTask, NotFinite, TaskError
from gpux_tui.workers.session import Outputs


@dataclass(slots=True, eq=False)
class PendingItem:
    """It ends with either a prediction or an error."""

    examples: Sequence[Example] = ()
    outputs: dict[int, Outputs] = field(default_factory=dict)  # These are by the example's index.
    prediction: Any = None
    error: GpuxError | None = None


@dataclass(slots=True, eq=False)
class _Run:
    """The inputs of one run, with each item that waits for it and the index of its example."""

    feeds: Feeds
    waiting: list[tuple[PendingItem, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    policy: BatchPolicy
    runs: Sequence[_Run]
    sizes: Sequence[RequestSize]

    def __len__(self) -> int:
        return len(self.runs)

    def feeds(self) -> Feeds:
        return self.policy.join([run.feeds for run in self.runs], self.sizes)

    def split(self, outputs: Outputs) -> list[Outputs]:
        return self.policy.split(outputs, self.sizes)

    def halves(self) -> list["Batch"]:
        middle = len(self) // 2
        return [
            Batch(self.policy, self.runs[:middle], self.sizes[:middle]),
            Batch(self.policy, self.runs[middle:], self.sizes[middle:]),
        ]


def _has_missing_value(item: PendingItem) -> bool:
    for example in item.examples:
        for value in example.feeds.values():
            if np.asarray(value).dtype.kind == "f" and np.isnan(value).any():
                return True
    return False


class Window:
    """Some items whose examples are batched together. A text that is repeated is run once.

    An item is postprocessed as soon as its last run ends, so large outputs are not kept.
    """

    def __init__(self, task: AnyTask) -> None:
        task.require_supported()
        self._task = task
        self._runs: dict[object, _Run] = {}

    def add(self, item: PendingItem, examples: Sequence[Example]) -> None:
        item.examples = examples
        for index, example in enumerate(examples):
            key: object = id(example)
            if tokens := example.tokens:
                key = tuple(tokens.ids), tuple(tokens.types)
            if key not in self._runs:
                self._runs[key] = _Run(example.feeds)
            self._runs[key].waiting.append((item, index))

    @property
    def requests(self) -> list[Feeds]:
        return [run.feeds for run in self._runs.values()]

    def clear(self) -> None:
        self._runs.clear()

    def batches(self, policy: BatchPolicy) -> list[Batch]:
        runs = list(self._runs.values())
        sizes = [policy.size_of(run.feeds) for run in runs]
        return [
            Batch(policy, [runs[index] for index in indices], [sizes[index] for index in indices])
            for indices in policy.all_batches(sizes)
        ]

    def _receive(self, item: PendingItem, index: int, outputs: Outputs) -> None:
        item.outputs[index] = self._task.condense(item.examples[index], outputs)
        if len(item.outputs) == len(item.examples):
            parts = [(example, item.outputs[at]) for at, example in enumerate(item.examples)]
            item.outputs = {}
            item.prediction = self._task.postprocess(parts)

    def finish(self, batch: Batch, outputs: Sequence[Outputs]) -> None:
        """Take the outputs of each run in a batch. Raise an error if they do not fit the task."""
        # A NaN is reported as an error, so NumPy need not warn of it.
        with np.errstate(all="ignore"):
            for run, of_run in zip(batch.runs, outputs, strict=True):
                for item, index in run.waiting:
                    try:
                        self._receive(item, index, of_run)
                    except TaskError:
                        raise
                    except NotFinite:
                        because = ", and the row has a missing value"
                        ending = because if _has_missing_value(item) else ""
                        item.error = NotFinite(f"{NotFinite.CAUSE}{ending}.")
                    except GpuxError as error:
                        item.error = error.with_traceback(None)

    def fail(self, batch: Batch, error: GpuxError) -> None:
        for run in batch.runs:
            for item, _ in run.waiting:
                item.error = error
