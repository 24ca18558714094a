"""Boxes as the fronts draw and write them, whichever task found them."""

from dataclasses import dataclass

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

    @property
    def colour(self) -> str:
        return _CLASS_COLOURS[self.class_index % len(_CLASS_COLOURS)]
