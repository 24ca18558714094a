"""One request's items on their way to predictions, a window at a time."""

from collections.abc import Sequence
from typing import Any

from gpux_tui.base.errors import RunError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.inputs.items import Item, Upload, text_size
from gpux_tui.inputs.rows import RowItem
from gpux_tui.inputs.text.tokenizing import Cuts
from gpux_tui.predict.window import Batch, PendingItem, Window
from gpux_tui.tasks.task import AnyTask, NotFinite
from gpux_tui.workers.session import Outputs

_MAX_WINDOW_ITEMS = 512
_MAX_WINDOW_CHARACTERS = 2**18
_CHARACTERS_PER_UPLOAD = _MAX_WINDOW_CHARACTERS // 8  # An image's tensor is large.
_MAX_SHORT_CHARACTERS = 2048


class ItemList:
    """The items of one request, and their predictions so far.

    Only one window of them is preprocessed at a time, so that a long list takes little memory.
    """

    def __init__(self, task: AnyTask, items: Sequence[Item], policy: BatchPolicy, job: Job) -> None:
        self._task = task
        self._items = items
        self._policy = policy
        self._job = job
        self._window = Window(task)
        self._pending: list[PendingItem] = []
        self._cuts = Cuts()
        self.predictions: list[Any] = []
        self.example_count = 0
        self.token_count = 0

    def __len__(self) -> int:
        return len(self._items)

    @property
    def has_more(self) -> bool:
        """Return whether there are items after the present window."""
        return len(self.predictions) + len(self._pending) < len(self._items)

    @property
    def has_slow_steps(self) -> bool:
        return self._task.has_slow_steps

    @property
    def is_short(self) -> bool:
        """Return whether it is one short text, which is tokenized in microseconds."""
        # A tokenizer that is not held may have to be downloaded.
        if self._task.project.tokenizer is None:
            return False
        return len(self) == 1 and 0 < text_size(self._items[0]) < _MAX_SHORT_CHARACTERS

    def _next_items(self) -> list[Item]:
        start = len(self.predictions)
        items = []
        characters = 0
        for item in self._items[start : start + _MAX_WINDOW_ITEMS]:
            items.append(item)
            may_be_large = isinstance(item, Upload | RowItem)
            characters += _CHARACTERS_PER_UPLOAD if may_be_large else text_size(item)
            if characters >= _MAX_WINDOW_CHARACTERS:
                break
        return items

    def open_window(self) -> list[Batch]:
        """Preprocess the next items and return their batches. Call it off the event loop."""
        for examples in self._task.preprocess_all(self._next_items(), self._job):
            item = PendingItem()
            self._pending.append(item)
            self._window.add(item, examples)
            self._cuts.add_all(example.tokens for example in examples)
            self.example_count += len(examples)
            for example in examples:
                if example.tokens:
                    self.token_count += len(example.tokens.ids)
        if not self.has_more:
            self._cuts.report(self._task.project, self._job)
        return self._window.batches(self._policy)

    def finish(self, batch: Batch, outputs: Outputs) -> None:
        self._window.finish(batch, batch.split(outputs))

    def close_window(self) -> None:
        """Keep the window's predictions, or raise the error of the first item that has none."""
        for item in self._pending:
            if isinstance(item.error, NotFinite):
                which = f" for the item at index {len(self.predictions)}" if len(self) > 1 else ""
                raise RunError(f"{NotFinite.CAUSE}{which}.")
            if item.error:
                raise item.error
            self.predictions.append(item.prediction)
        self._pending = []
        self._window = Window(self._task)
