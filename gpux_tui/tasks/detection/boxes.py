"""Scored boxes as arrays, and their geometry. A box is x1, y1, x2, y2."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpux_tui.inputs.resizing import ImageFit, Size
from gpux_tui.tasks.arithmetic import TINY


@dataclass(frozen=True, eq=False)
class Boxes:
    """Each array has an entry for each box."""

    corners: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.corners[chosen], self.scores[chosen], self.classes[chosen])

    def best_first(self) -> Self:
        return self.select(np.argsort(-self.scores, kind="stable"))

    def in_original(self, fit: ImageFit) -> Self:
        """Move boxes from the pixels of the model's input to those of the original image."""
        corner = np.array([fit.left, fit.top] * 2)
        scale = np.array([fit.original.width / fit.width, fit.original.height / fit.height] * 2)
        return replace(self, corners=((self.corners - corner) * scale).astype(np.float32))

    def clipped(self, size: Size) -> Self:
        """Cut the boxes at the image's edges, and drop those of which nothing is left."""
        corners = self.corners.clip(0, np.array([*size, *size], self.corners.dtype))
        return replace(self, corners=corners).select(areas(corners) > 0)


@dataclass(frozen=True, eq=False)
class Detections:
    """What a detector finds in one image, with the best box first."""

    # These go on below the threshold, so that near ties and mAP can be told.
    candidates: Boxes
    score_threshold: float
    image_size: Size

    @property
    def found(self) -> Boxes:
        return self.candidates.select(self.candidates.scores >= self.score_threshold)


def from_centres(boxes: np.ndarray) -> np.ndarray:
    """Return the corners of boxes that are given by their centre, width and height."""
    half_sizes = boxes[:, 2:4] / 2
    return np.concatenate([boxes[:, :2] - half_sizes, boxes[:, :2] + half_sizes], axis=1)


def areas(corners: np.ndarray) -> np.ndarray:
    sizes = np.maximum(corners[:, 2:] - corners[:, :2], 0)
    return np.asarray(sizes[:, 0] * sizes[:, 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the area that each of the first boxes shares with each of the second."""
    left, top, right, bottom = first.T[:, :, np.newaxis]
    widths = np.minimum(right, second[:, 2]) - np.maximum(left, second[:, 0])
    heights = np.minimum(bottom, second[:, 3]) - np.maximum(top, second[:, 1])
    return np.asarray(np.maximum(widths, 0) * np.maximum(heights, 0))


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each of the first boxes with each of the second."""
    shared = intersections(first, second)
    unions = areas(first)[:, np.newaxis] + areas(second) - shared
    return np.asarray(shared / np.maximum(unions, TINY))
