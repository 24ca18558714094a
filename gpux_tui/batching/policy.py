"""Which requests can run as one, and giving each its part of the outputs."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpux_tui.base.errors import RunError
from gpux_tui.batching.padding import Padding
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import join
from gpux_tui.providers.targets import Target
from gpux_tui.workers.session import Outputs

Likeness = tuple[tuple[str, tuple[int, ...]], ...]


class TokenBudget(NamedTuple):
    most: int  # in one run, with the padding
    padding: int  # the most that one request may add to a batch


def token_budget(target: Target, most: int | None = None) -> TokenBudget:
    """On CPU, a larger batch no longer fits the caches."""
    usual = TokenBudget(384, 6) if target.provider == "cpu" else TokenBudget(4096, 128)
    return usual._replace(most=most or usual.most)


def likeness(feeds: Feeds, defaults: Collection[str] = ()) -> tuple[int, Likeness]:
    """A request's rows, 0 if it has no first axis throughout, and its other sizes.

    One that gives any of the `defaults`, the model's optional inputs, has no rows either.
    """
    shapes = {name: getattr(value, "shape", ()) for name, value in feeds.items()}
    firsts = {shape[0] if shape else 0 for shape in shapes.values()}
    rows = firsts.pop() if len(firsts) == 1 and not any(name in defaults for name in feeds) else 0
    return rows, tuple(sorted((name, shape[1:]) for name, shape in shapes.items()))


def split(outputs: Outputs, rows: Sequence[int]) -> list[Outputs]:
    for name, value in outputs.items():
        is_rows = isinstance(value, list) or np.ndim(value) > 0
        if not is_rows or len(value) != sum(rows):
            raise RunError(f'the output "{name}" does not have one row per request')
    bounds = itertools.pairwise([0, *itertools.accumulate(rows)])
    return [{name: value[start:end] for name, value in outputs.items()} for start, end in bounds]


class Size(NamedTuple):
    """Of a request. Those of one kind can be joined, and one of no kind runs alone."""

    rows: int
    length: int = 0  # in tokens; 0 if it is no text
    kind: Likeness | None = None


@dataclass(frozen=True)
class Batching:
    """What a server may join."""

    most_rows: int = 1
    tokens: TokenBudget | None = None  # for a model of text
    padding: Padding | None = None
    defaults: Collection[str] = ()

    def size_of(self, feeds: Feeds) -> Size:
        rows, kind = likeness(feeds, self.defaults)
        if not 0 < rows < self.most_rows:
            return Size(rows)
        length = max(shape[0] if shape else 0 for _, shape in kind) if self.tokens else 0
        return Size(rows, length, () if self.padding and self.padding.suits(feeds) else kind)

    def choose(self, waiting: Sequence[Size]) -> list[int]:
        """The places of the next batch: the first, and those nearest to it in length.

        A request joins if the padding that it adds costs less than its share of another run.
        """
        rows, longest, kind = first = waiting[0]
        alike = (n for n in range(1, len(waiting)) if kind is not None and waiting[n].kind == kind)
        chosen = [0]
        for place in sorted(alike, key=lambda n: abs(waiting[n].length - first.length)):
            more, length, _ = waiting[place]
            tokens = (rows + more) * max(longest, length)
            padding = tokens - rows * longest - more * length
            fits = not self.tokens or (
                tokens <= self.tokens.most and padding <= self.tokens.padding
            )
            if fits and rows + more <= self.most_rows:
                chosen.append(place)
                rows, longest = rows + more, max(longest, length)
        return chosen

    def run_together(
        self,
        run: Callable[[Feeds], Outputs],
        requests: Sequence[Feeds],
        sizes: Sequence[Size],
        crops: bool = True,
    ) -> list[Outputs]:
        rows, lengths = [size.rows for size in sizes], [size.length for size in sizes]
        if not self.padding or len(set(lengths)) == 1:
            return split(run(join(requests)), rows)
        parts = split(run(self.padding.join(requests, max(lengths))), rows)
        return list(map(self.padding.crop, parts, lengths)) if crops else parts
