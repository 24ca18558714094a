"""Which requests share a run, and how they are joined and split again.

A request is the inputs of one run: an example of `predict`, or what a client sent to a server.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpux_tui.base.errors import RunError
from gpux_tui.batching.padding import Padding
from gpux_tui.inputs.casting import Feeds
from gpux_tui.providers.targets import Target
from gpux_tui.workers.session import Outputs

Run = Callable[[Feeds], Outputs]
# This holds the name of each input, with its sizes after the first.
RowShapes = tuple[tuple[str, tuple[int, ...]], ...]
_PADDED: RowShapes = ()  # Requests that can be padded all count as having these shapes.


class TokenBudget(NamedTuple):
    max_tokens: int  # One run may have this many, with its padding.
    max_padding: int  # One request may add this many tokens of padding to a batch.


def token_budget(target: Target, max_tokens: int | None = None) -> TokenBudget:
    if target.provider == "cpu":
        # A larger batch no longer fits the processor's caches.
        return TokenBudget(max_tokens or 384, 6)
    return TokenBudget(max_tokens or 4096, 128)


def row_count(feeds: Feeds) -> int:
    """Return the size of the first axis, or 0 if the inputs do not all have the same one."""
    sizes = {len(value) if getattr(value, "ndim", 0) else 0 for value in feeds.values()}
    return sizes.pop() if len(sizes) == 1 else 0


def row_shapes(feeds: Feeds) -> RowShapes:
    return tuple(sorted((name, getattr(value, "shape", ())[1:]) for name, value in feeds.items()))


def value_count(feeds: Feeds) -> int:
    return sum(np.size(value) for value in feeds.values())


def split_rows(outputs: Outputs, rows: Sequence[int]) -> list[Outputs]:
    """Cut a batch's outputs into those of its requests, which have these numbers of rows."""
    for name, value in outputs.items():
        has_rows = isinstance(value, list) or np.ndim(value) > 0
        if not has_rows or len(value) != sum(rows):
            raise RunError(f'the output "{name}" does not have one row per request')
    parts = []
    start = 0
    for count in rows:
        end = start + count
        parts.append({name: value[start:end] for name, value in outputs.items()})
        start = end
    return parts


class RequestSize(NamedTuple):
    rows: int
    length: int = 0  # This is in tokens, and 0 for what is no text.
    # Requests can be joined if these are equal. A request that has None runs alone.
    shapes: RowShapes | None = None
    values: int = 0

    def with_request(self, other: Self) -> "RequestSize":
        """Return the size of this batch once another request has joined it."""
        length = max(self.length, other.length)
        return RequestSize(self.rows + other.rows, length, self.shapes, self.values + other.values)


@dataclass(frozen=True)
class BatchPolicy:
    """The limits of a batch. By default, every request runs alone."""

    max_rows: int = 1
    tokens: TokenBudget | None = None  # Only a model of text has one.
    padding: Padding | None = None
    max_values: int | None = None
    # A request that replaces the default of one of these inputs runs alone.
    optional_inputs: Collection[str] = ()

    def size_of(self, feeds: Feeds) -> RequestSize:
        if any(name in self.optional_inputs for name in feeds):
            return RequestSize(0)
        rows = row_count(feeds)
        if not 0 < rows < self.max_rows:
            return RequestSize(rows)
        shapes = row_shapes(feeds)
        length = 0
        if self.tokens:
            length = max(shape[0] if shape else 0 for _, shape in shapes)
        if self.padding and self.padding.suits(feeds):
            shapes = _PADDED
        values = value_count(feeds) if self.max_values else 0
        return RequestSize(rows, length, shapes, values)

    def _may_join(self, batch: RequestSize, request: RequestSize) -> bool:
        if batch.shapes is None or request.shapes != batch.shapes:
            return False
        joined = batch.with_request(request)
        if joined.rows > self.max_rows:
            return False
        if self.max_values and joined.values > self.max_values:
            return False
        if not self.tokens:
            return True
        tokens = joined.rows * joined.length
        added_padding = tokens - batch.rows * batch.length - request.rows * request.length
        return tokens <= self.tokens.max_tokens and added_padding <= self.tokens.max_padding

    def next_batch(self, waiting: Sequence[RequestSize]) -> list[int]:
        """Return the indices of the first request, and of those nearest to it in length."""
        first = waiting[0]
        others = sorted(range(1, len(waiting)), key=lambda i: abs(waiting[i].length - first.length))
        chosen = [0]
        batch = first
        for index in others:
            if self._may_join(batch, waiting[index]):
                chosen.append(index)
                batch = batch.with_request(waiting[index])
        return chosen

    def all_batches(self, sizes: Sequence[RequestSize]) -> list[list[int]]:
        """Divide requests that are all at hand into batches, and return the indices of each."""
        order = sorted(range(len(sizes)), key=lambda i: (sizes[i].length, sizes[i].shapes or ()))
        batches: list[list[int]] = []
        batch = RequestSize(0)
        for index in order:
            if self._may_join(batch, sizes[index]):
                batches[-1].append(index)
                batch = batch.with_request(sizes[index])
            else:
                batches.append([index])
                batch = sizes[index]
        return batches

    def _padding_for(self, sizes: Sequence[RequestSize]) -> Padding | None:
        lengths = {size.length for size in sizes}
        return self.padding if len(lengths) > 1 else None

    def join(self, requests: Sequence[Feeds], sizes: Sequence[RequestSize]) -> Feeds:
        if len(requests) == 1:
            return requests[0]
        if padding := self._padding_for(sizes):
            return padding.join(requests, max(size.length for size in sizes))
        return {name: np.concatenate([feeds[name] for feeds in requests]) for name in requests[0]}

    def split(self, outputs: Outputs, sizes: Sequence[RequestSize]) -> list[Outputs]:
        """Return the outputs that each request of a batch would have got alone."""
        if len(sizes) == 1:
            return [outputs]
        parts = split_rows(outputs, [size.rows for size in sizes])
        if padding := self._padding_for(sizes):
            return [
                padding.crop(part, size.length) for part, size in zip(parts, sizes, strict=True)
            ]
        return parts

    def run_together(
        self, run: Run, requests: Sequence[Feeds], sizes: Sequence[RequestSize]
    ) -> list[Outputs]:
        return self.split(run(self.join(requests, sizes)), sizes)
