"""One request's items on their way to answers, a few batches at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpux_tui.base.errors import RunError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.grouping import Grouper
from gpux_tui.batching.policy import Batching
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item, Upload, encode_items, feeds_of, text_size
from gpux_tui.inputs.text.tokenizing import Cuts, Tokens
from gpux_tui.tasks.task import NOT_FINITE, Answer, Answers, Task, answer_at, is_finite

_WINDOW_TEXTS = 512  # that are sorted by length together
_WINDOW_CHARACTERS = 2**18
_SHORT_TEXT = 2048
_OTHER_SIZE = _WINDOW_CHARACTERS // 8  # of an image, whose tensor is large


@dataclass(frozen=True)
class Batch:
    places: list[int]
    feeds: Feeds


class ItemList:
    """Items are encoded a window at a time, so that a long list takes little memory."""

    def __init__(self, task: Task, items: Sequence[Item], batching: Batching, job: Job) -> None:
        self._task, self._items, self._batching, self._job = task, items, batching, job
        self._answers: dict[int, Answer] = {}
        self._cuts, self._encoded = Cuts(), 0
        self.tokens = 0

    def __len__(self) -> int:
        return len(self._items)

    @property
    def has_more(self) -> bool:
        return self._encoded < len(self._items)

    @property
    def is_short(self) -> bool:
        """One short text, which is tokenized in microseconds."""
        is_held = self._task.project.tokenizer is not None  # else it may have to be downloaded
        return is_held and len(self) == 1 and 0 < text_size(self._items[0]) < _SHORT_TEXT

    def _window(self) -> Iterator[Item]:
        characters = 0
        for item in self._items[self._encoded : self._encoded + _WINDOW_TEXTS]:
            yield item
            characters += _OTHER_SIZE if isinstance(item, Upload) else text_size(item)
            if characters >= _WINDOW_CHARACTERS:
                return

    def next_batches(self) -> list[Batch]:
        """This decodes and tokenizes, so call it off the event loop."""
        project, start, window = self._task.project, self._encoded, list(self._window())
        encoded = encode_items(project, window, self._job)
        self._encoded += len(window)
        for each in encoded:
            if isinstance(each, Tokens):
                self._cuts.add(each)
                self.tokens += len(each.ids)
        if not self.has_more:
            self._cuts.report(project, self._job)
        groups = Grouper.within(self._batching).group(encoded) if len(window) > 1 else [[0]]
        return [
            Batch(
                [start + n for n in group],
                feeds_of(project, [encoded[n] for n in group], self._job),
            )
            for group in groups
        ]

    def take(self, batch: Batch, answers: Answers) -> None:
        for row, place in enumerate(batch.places):
            self._answers[place] = answer = answer_at(answers, row)
            if not is_finite(answer):
                raise RunError(
                    f"{NOT_FINITE}{f' for the item at index {place}' * (len(self) > 1)}."
                )

    @property
    def answers(self) -> list[Answer]:
        return [self._answers[place] for place in range(len(self._items))]
