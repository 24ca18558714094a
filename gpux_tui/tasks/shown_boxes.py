"""Boxes as the fronts draw and write them, whichever task found them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

# These are bright, to stand out on any photo. Yellow is left out, since it marks differences.
_CLASS_COLOURS = (
    "#ff7b72",
    "#56e08a",
    "#6cb6ff",
    "#f78be8",
    "#4fe3e0",
    "#ffab70",
    "#bfa3ff",
    "#d0d7de",
)


@dataclass(frozen=True, slots=True)
class ShownBox:
    label: str
    class_index: int
    score: float | None  # A labelled box has none.
    corners: tuple[float, ...]  # These are x1, y1, x2 and y2, in the upright original's pixels.


def class_colours(boxes: Iterable[ShownBox]) -> dict[int, str]:
    """Give each class its usual colour, or the next free one if a class before it has that."""
    colours: dict[int, str] = {}
    for class_index in sorted({box.class_index for box in boxes}):
        usual = class_index % len(_CLASS_COLOURS)
        in_turn = _CLASS_COLOURS[usual:] + _CLASS_COLOURS[:usual]
        taken = set(colours.values())
        colours[class_index] = next((each for each in in_turn if each not in taken), in_turn[0])
    return colours


class BoxChange(Enum):
    """How a box of a target stands to the reference's boxes."""

    SAME = auto()
    EXTRA = auto()
    MISSING = auto()
    # These are near ties, such as a box whose score only crossed the threshold.
    TIED_EXTRA = auto()
    TIED_MISSING = auto()


@dataclass(frozen=True, slots=True)
class NumberedBox:
    number: int  # A box that the reference has too has the same number in both.
    box: ShownBox
    change: BoxChange = BoxChange.SAME

    @property
    def differs(self) -> bool:
        return self.change in (BoxChange.EXTRA, BoxChange.MISSING)


def numbered(boxes: Iterable[ShownBox]) -> list[NumberedBox]:
    return [NumberedBox(number, box) for number, box in enumerate(boxes, 1)]
