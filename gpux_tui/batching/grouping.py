"""Which items share a run. Batching and padding are used only after a trial of each."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np

from gpux_tui.batching.policy import Batching, Likeness, likeness
from gpux_tui.datasets.dataset import spread
from gpux_tui.inputs.items import Encoded
from gpux_tui.inputs.text.tokenizing import Tokens

Trial = Callable[[Sequence[Encoded]], bool | None]  # None where it showed nothing
_BATCH_VALUES = 2**20
_MOST_ROWS = 256
_MOST_PADDING = 0.05  # of the shortest text in a batch
_TRIAL_ITEMS = 4
_WORTH_A_TRIAL = 12  # items; fewer are quicker one at a time


def size_of(item: Encoded) -> int:
    return len(item.ids) if isinstance(item, Tokens) else sum(map(np.size, item.values()))


def shape_of(item: Encoded) -> int | Likeness | None:
    """Equal for items that can be joined as they are. None for one that cannot be."""
    if isinstance(item, Tokens):
        return len(item.ids)
    rows, sizes = likeness(item)
    return sizes if rows == 1 else None


def _content(item: Encoded) -> object:
    values = [item.ids] if isinstance(item, Tokens) else item.values()
    return tuple(np.asarray(value).tobytes() for value in values)


class Grouper:
    def __init__(
        self, trial: Trial, tokens: int, streams: int = 1, rows: int | None = None
    ) -> None:
        """Without `rows`, a batch is as large as `tokens` or its items' size allows."""
        self._trial, self._tokens, self._streams, self._rows = trial, tokens, streams, rows
        self._most_rows = _MOST_ROWS
        self.batches: bool | None = False if rows == 1 else None  # until a trial tells
        self.pads: bool | None = self.batches

    @classmethod
    def within(cls, batching: Batching) -> Self:
        """For a server, which has had its trial."""
        grouper = cls(lambda _: None, batching.tokens.most if batching.tokens else 0)
        grouper.batches, grouper.pads = batching.most_rows > 1, bool(batching.padding)
        grouper._most_rows = batching.most_rows
        return grouper

    def _try(self, items: Sequence[Encoded], alike: Sequence[Sequence[int]]) -> None:
        lengths = [items[group[0]] for group in alike if isinstance(items[group[0]], Tokens)]
        if self.pads is None and len(lengths) > 1:
            middle = [lengths[1 + at] for at in spread(len(lengths) - 2, _TRIAL_ITEMS - 2)]
            self.pads = self._trial([lengths[0], *middle, lengths[-1]])
            self.batches = self.pads or self.batches
        if self.batches is None:
            # Copies of one item would hide that a model mixes its rows.
            commonest = max(alike, key=len)
            some = (items[commonest[at]] for at in spread(len(commonest), 4 * _TRIAL_ITEMS))
            unlike = list({_content(item): item for item in some}.values())[:_TRIAL_ITEMS]
            self.batches = self._trial(unlike) if len(unlike) > 1 else None

    def _room(self, item: Encoded) -> int:
        budget = self._tokens if isinstance(item, Tokens) else _BATCH_VALUES
        return self._rows or min(budget // max(size_of(item), 1), self._most_rows)

    def _fits(self, first: Encoded, item: Encoded) -> bool:
        if self.pads and isinstance(first, Tokens) and isinstance(item, Tokens):
            return len(item.ids) <= len(first.ids) * (1 + _MOST_PADDING)
        return shape_of(first) == shape_of(item)

    def group(self, items: Sequence[Encoded]) -> Iterator[list[int]]:
        """The places of each batch's items."""
        by_shape: dict[object, list[int]] = {}
        for place in sorted(range(len(items)), key=lambda place: size_of(items[place])):
            by_shape.setdefault(shape_of(items[place]), []).append(place)
        yield from ([place] for place in by_shape.pop(None, ()))
        if by_shape and len(items) >= _WORTH_A_TRIAL:
            self._try(items, list(by_shape.values()))
        batch: list[int] = []
        share = math.ceil(len(items) / self._streams)  # so that every stream has work
        for place in itertools.chain(*by_shape.values()):
            if batch:
                first, item = items[batch[0]], items[place]
                has_room = self.batches and len(batch) < min(self._room(item), share)
                if not (has_room and self._fits(first, item)):
                    yield batch
                    batch = []
            batch.append(place)
        if batch:
            yield batch
