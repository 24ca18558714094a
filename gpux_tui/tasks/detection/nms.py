"""Non-maximum suppression: of boxes that overlap much, only the best is kept."""

import numpy as np

from gpux_tui.tasks.detection.boxes import Boxes, ious

# Boxes are compared a block at a time, so that NumPy does the work in bounded memory.
_BLOCK = 256


def _overlaps(first: Boxes, second: Boxes, iou_threshold: float, any_class: bool) -> np.ndarray:
    overlaps = ious(first.corners, second.corners) > iou_threshold
    if not any_class:
        overlaps &= first.classes[:, np.newaxis] == second.classes
    return overlaps


def suppress(boxes: Boxes, iou_threshold: float, max_count: int, any_class: bool) -> Boxes:
    """Return the boxes that no better one overlaps. They must come with the best first."""
    kept: list[int] = []
    for start in range(0, len(boxes), _BLOCK):
        block = boxes.select(slice(start, start + _BLOCK))
        earlier = boxes.select(np.array(kept, np.intp))
        is_suppressed = np.asarray(_overlaps(earlier, block, iou_threshold, any_class).any(axis=0))
        for index, overlapped in enumerate(_overlaps(block, block, iou_threshold, any_class)):
            if not is_suppressed[index]:
                kept.append(start + index)
                is_suppressed |= overlapped
        if len(kept) >= max_count:
            break
    return boxes.select(np.array(kept[:max_count], np.intp))
