"""Which requests can run as one, and giving each its part of the outputs."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from gpux_tui.base.errors import RunError
from gpux_tui.data.casting import Feeds
from gpux_tui.workers.session import Outputs

Likeness = tuple[tuple[str, tuple[int, ...]], ...]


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
            raise RunError(f'the output "{name}" has no row for each request')
    bounds = itertools.pairwise([0, *itertools.accumulate(rows)])
    return [{name: value[start:end] for name, value in outputs.items()} for start, end in bounds]
