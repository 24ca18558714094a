"""The non-maximum suppression that a detector does inside its graph."""

from typing import NamedTuple

from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.roles import constant_input

NMS = "NonMaxSuppression"
_IOU_THRESHOLD_INPUT = 3
_SCORE_THRESHOLD_INPUT = 4


class OwnNms(NamedTuple):
    """A threshold is None where the graph does not show it."""

    iou_threshold: float | None
    score_threshold: float | None


def _threshold(node: Node, position: int) -> float | None:
    values = constant_input(node, position)
    return None if values is None else round(float(values[0]), 3)


def own_nms(model: Model) -> OwnNms | None:
    """Describe the last NMS, since a detector of two stages also has one for its proposals."""
    if NMS not in model.ops:
        return None
    *_, node = (node for node in model.declared_graph.walk() if node.op_type == NMS)
    return OwnNms(_threshold(node, _IOU_THRESHOLD_INPUT), _threshold(node, _SCORE_THRESHOLD_INPUT))
