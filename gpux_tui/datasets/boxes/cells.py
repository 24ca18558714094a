"""The column `objects` of a table, as the hub's data sets have it in Parquet or JSONL."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.datasets.boxes.image_sets import BoxSource, Id, Remark, WrittenBoxes

CATEGORY_KEYS = ("category", "categories", "category_id", "label")
_EXAMPLE = 'Write it like {"bbox": [[x, y, width, height]], "category": ["cat"]}, in pixels.'
_MIN_BOXES_TO_TELL = 10


def _as_lists(cell: Any) -> dict[str, Any]:
    """A cell has a list for each key, or is a list with an object for each box."""
    if not isinstance(cell, list):
        return dict(cell)
    keys = cell[0] if cell else ("bbox", "category")
    return {key: [each[key] for each in cell] for key in keys}


@dataclass(frozen=True, eq=False)
class CellBoxes(BoxSource):
    rank: int
    categories: Sequence[Id]
    numbers: np.ndarray
    is_crowd: np.ndarray
    are_corners: bool = False

    def read(self, remark: Remark) -> WrittenBoxes:
        corners = self.numbers.copy()
        if self.are_corners:
            remark("are read as x1, y1, x2, y2, since no box looks like x, y, width, height")
        else:
            corners[:, 2:] += corners[:, :2]
        return WrittenBoxes(self.categories, corners, self.is_crowd, None)


def _cell_boxes(cell: Any, rank: int, place: str) -> CellBoxes:
    problem = InputError(f"{place}: its objects cannot be read.", _EXAMPLE)
    try:
        lists = _as_lists(cell)
        categories = next(list(lists[key]) for key in CATEGORY_KEYS if key in lists)
        numbers = np.array(lists["bbox"], np.float64).reshape(len(categories), 4)
        is_crowd = np.array(lists.get("iscrowd", [0] * len(categories)), bool).reshape(len(numbers))
    except (KeyError, StopIteration, TypeError, ValueError, OverflowError):
        raise problem from None
    are_ids = all(isinstance(category, int | str) for category in categories)
    if not are_ids or not np.isfinite(numbers).all() or (numbers[:, 2:] < 0).any():
        raise problem
    return CellBoxes(rank, categories, numbers, is_crowd)


@dataclass(frozen=True)
class ObjectsCell:
    cell: Any
    rank: int


def read_cells(cells: Sequence[tuple[ObjectsCell, str]]) -> list[CellBoxes]:
    """Read cells, each with its row's place. Only all of them show the form of their boxes."""
    sources = [_cell_boxes(each.cell, each.rank, place) for each, place in cells]
    numbers = np.concatenate([np.empty((0, 4)), *(source.numbers for source in sources)])
    if len(numbers) and numbers.max() <= 1:
        raise InputError("The boxes of the objects are shares of their images.", _EXAMPLE)
    # Some data sets have corners. Among many sizes, one would be less than its x or y.
    if len(numbers) >= _MIN_BOXES_TO_TELL and (numbers[:, 2:] >= numbers[:, :2]).all():
        return [replace(source, are_corners=True) for source in sources]
    return sources
