"""Which of a detector's outputs hold what in each layout, judged by their names and shapes.

The same rules serve for the shapes that a model declares, and for those that a run gives.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gpux_tui.base.text import format_shape, listing, shorten
from gpux_tui.model.types import Port, Shape

# TensorFlow also gives what it had before NMS, and DETR's relatives what their encoder proposed.
_SIDE_OUTPUT = re.compile("raw_|anchor|multiclass|^(enc|init|intermediate)_|mask|keypoint")
_COUNT_NAME = re.compile("num|count|valid")


@dataclass(frozen=True)
class BoxOutputs:
    """The names of the outputs that a layout reads. One table may hold everything."""

    boxes: str
    scores: str | None = None
    classes: str | None = None
    count: str | None = None
    class_count: int | None = None  # This is None where the shapes do not show it.


class _OutputForm(NamedTuple):
    needs: str
    # This takes an output that may hold the boxes, and the model's other outputs.
    match: Callable[[Port, Sequence[Port]], BoxOutputs | None]


def _shape(port: Port) -> Shape:
    return port.type.shape or ()


def _may_be(size: int | str | None, wanted: int | str | None) -> bool:
    return not isinstance(size, int) or not isinstance(wanted, int) or size == wanted


def _is_float(port: Port) -> bool:
    return "float" in port.type.dtype


def _score_table(port: Port, _: Sequence[Port], axis: int, leading: int) -> BoxOutputs | None:
    """Match a table that has some leading values on an axis, and then a score for each class."""
    if len(_shape(port)) != 3:
        return None
    size = _shape(port)[axis]
    if not isinstance(size, int):
        return BoxOutputs(port.name)
    return BoxOutputs(port.name, class_count=size - leading) if size > leading else None


def _rows(port: Port, _: Sequence[Port], ranks: Sequence[int], width: int) -> BoxOutputs | None:
    shape = _shape(port)
    if len(shape) in ranks and _may_be(shape[-1], width):
        return BoxOutputs(port.name)
    return None


def _queries(port: Port, others: Sequence[Port], spare_classes: int) -> BoxOutputs | None:
    shape = _shape(port)
    if len(shape) != 3 or not _may_be(shape[2], 4):
        return None
    for logits in sorted(others, key=lambda other: "logits" not in other.name):
        sizes = _shape(logits)
        if not _is_float(logits) or len(sizes) != 3 or not _may_be(sizes[1], shape[1]):
            continue
        if not isinstance(sizes[2], int):
            return BoxOutputs(port.name, logits.name)
        if sizes[2] > spare_classes:
            return BoxOutputs(port.name, logits.name, class_count=sizes[2] - spare_classes)
    return None


def _has_value_for_each(port: Port, boxes: Port) -> bool:
    wanted = _shape(boxes)[:-1]
    shape = _shape(port)
    if shape[len(wanted) :] not in ((), (1,)) or len(shape) < len(wanted):
        return False
    return all(map(_may_be, shape, wanted))


def _named(ports: Sequence[Port], pattern: str | re.Pattern[str]) -> list[Port]:
    return [port for port in ports if re.search(pattern, port.name.lower())]


def _separate(port: Port, others: Sequence[Port]) -> BoxOutputs | None:
    """Match boxes beside their classes. The scores are a third output, or the boxes' 5th value."""
    shape = _shape(port)
    if len(shape) not in (2, 3) or not (_may_be(shape[-1], 4) or shape[-1] == 5):
        return None
    counts = _named(others, _COUNT_NAME)
    columns = [one for one in others if one not in counts and _has_value_for_each(one, port)]
    floats = [one for one in columns if _is_float(one)]
    scores = _named(floats, "score|conf")
    classes = _named([one for one in columns if one not in scores], "label|class")
    classes += [one for one in columns if "int" in one.type.dtype]
    if not classes:
        return None
    scores += [one for one in floats if one is not classes[0]]
    if shape[-1] == 5:
        scores = []
    elif not scores and shape[-1] == 4:
        return None
    return BoxOutputs(
        port.name,
        scores[0].name if scores else None,
        classes[0].name,
        counts[0].name if counts else None,
    )


_YOLOV5 = _OutputForm("[batch, boxes, 5 + classes]", partial(_score_table, axis=2, leading=5))
_SIX_COLUMNS = _OutputForm("[batch, boxes, 6]", partial(_rows, ranks=(2, 3), width=6))
_SEPARATE = _OutputForm("an output each for boxes, scores and classes", _separate)
_QUERIES = "boxes as [batch, queries, 4], and logits as [batch, queries, classes]"
_FORMS = {
    "yolov5": _YOLOV5,
    "yolov7": _OutputForm("[boxes, 7]", partial(_rows, ranks=(2,), width=7)),
    "yolov8": _OutputForm("[batch, 4 + classes, boxes]", partial(_score_table, axis=1, leading=4)),
    "yolox": _YOLOV5,
    "end2end": _SIX_COLUMNS,
    "rtdetr": _SIX_COLUMNS,
    "rtdetr_scores": _OutputForm(
        "[batch, queries, 4 + classes]", partial(_score_table, axis=2, leading=4)
    ),
    "detr": _OutputForm(_QUERIES, partial(_queries, spare_classes=1)),
    "detr_sigmoid": _OutputForm(_QUERIES, partial(_queries, spare_classes=0)),
    "separate": _SEPARATE,
    "tensorflow": _SEPARATE,
}


def _unlikeliness(port: Port) -> tuple[bool, int]:
    """Order the outputs that may hold boxes: by their names, and then by their ranks."""
    return not re.search("box|dets", port.name.lower()), -len(_shape(port))


def find_box_outputs(
    layout: str, ports: Sequence[Port], boxes_name: str | None = None
) -> BoxOutputs | None:
    """Return what a layout reads of these outputs, or None if they do not fit it."""
    tensors = [port for port in ports if not port.type.container]
    usable = [port for port in tensors if not _SIDE_OUTPUT.search(port.name.lower())] or tensors
    if boxes_name:
        candidates = [port for port in tensors if port.name == boxes_name]
    else:
        candidates = sorted(filter(_is_float, usable), key=_unlikeliness)
    for port in candidates:
        others = [other for other in usable if other is not port]
        if found := _FORMS[layout].match(port, others):
            return found
    return None


def describe_outputs(ports: Sequence[Port]) -> str:
    return listing([f"{shorten(port.name)} {format_shape(port.type.shape)}" for port in ports])


def describe_misfit(layout: str, ports: Sequence[Port], boxes_name: str | None = None) -> str:
    needs = _FORMS[layout].needs
    if boxes_name:
        needs += f', with the boxes in "{shorten(boxes_name)}"'
    return f"The layout {layout} needs {needs}, but the model gives {describe_outputs(ports)}."
