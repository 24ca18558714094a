"""What an export of Ultralytics, or of the YOLOv5 repository, says of itself in its metadata."""

import ast
import warnings
from dataclasses import dataclass
from typing import Any

from gpux_tui.base import limits
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.box_outputs import find_box_outputs
from gpux_tui.model.signature.own_nms import NMS
from gpux_tui.model.signature.roles import before_casts
from gpux_tui.model.signature.sizing import recorded_image_size

_USUAL_SIDE = 640
_MAX_STRIDE = 1024


@dataclass(frozen=True)
class UltralyticsExport:
    task: str | None  # The YOLOv5 repository and its forks name none.
    layout: str | None  # This is None unless the outputs are those of a plain detector.
    labels: list[str]  # This is empty if the names cannot be read.
    height: int
    width: int
    stride: int | None


def _literal(model: Model, key: str) -> Any:
    """Return the value of a Python literal in the metadata, or None if it is anything else."""
    text = model.metadata.get(key, "")
    if len(text) > limits.METADATA_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, OverflowError, MemoryError, RecursionError):
        return None


def _class_names(model: Model) -> list[str]:
    """The names are a list, or a map from each class's number."""
    names = _literal(model, "names")
    if isinstance(names, dict):
        names = [names.get(index, names.get(str(index))) for index in range(len(names))]
    if not isinstance(names, list | tuple):
        return []
    labels = []
    for name in names:
        if isinstance(name, int) and name.bit_length() < 64:
            name = str(name)
        if not isinstance(name, str):
            return []
        labels.append(name.encode(errors="replace").decode())
    return labels


def _fits(model: Model, layout: str, class_count: int | None) -> bool:
    """Return whether exactly one output fits. A YOLOv9 with two heads has two that do."""
    matches = [find_box_outputs(layout, [port]) for port in model.outputs]
    counts = [found.class_count for found in matches if found]
    return len(counts) == 1 and (class_count is None or counts[0] in (None, class_count))


def _rtdetr_layout(model: Model, class_count: int | None) -> str | None:
    """Older versions give a score for each class, and newer ones a score and a class."""
    fitting = [name for name in ("rtdetr", "rtdetr_scores") if _fits(model, name, class_count)]
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    # With two classes both have six columns, but they are joined from two tensors or from three.
    output = before_casts(model.declared_graph.values.get(model.outputs[0].name))
    if output is None or output.producer is None or output.producer.op_type != "Concat":
        return None
    return {2: "rtdetr_scores", 3: "rtdetr"}.get(len(output.producer.inputs))


def _package_layout(model: Model, class_count: int | None) -> str | None:
    # Older versions record neither the head nor whether it is end to end, but the graph shows both.
    operators = model.ops
    head = model.metadata.get("head")
    samples_queries = "GridSample" in operators and "TopK" in operators
    if head == "RTDETRDecoder" or (head is None and samples_queries):
        return _rtdetr_layout(model, class_count)
    is_end_to_end = _literal(model, "end2end") is True or NMS in operators or "TopK" in operators
    if is_end_to_end and _fits(model, "end2end", None):
        return "end2end"
    return "yolov8" if _fits(model, "yolov8", class_count) else None


def _repository_layout(model: Model, class_count: int) -> str | None:
    """Only the shapes tell a detector from a model that also gives masks or landmarks."""
    for layout in ("yolov5", "yolov8"):
        found = find_box_outputs(layout, model.outputs)
        if found and found.class_count == class_count and _fits(model, layout, class_count):
            return layout
    return None


def read_ultralytics(model: Model) -> UltralyticsExport | None:
    """Return None if the metadata is not that of such an export."""
    if not {"stride", "names"} <= model.metadata.keys():
        return None
    labels = _class_names(model)
    task = model.metadata.get("task")
    layout = None
    if task == "detect":
        layout = _package_layout(model, len(labels) or None)
    elif task is None and labels:
        layout = _repository_layout(model, len(labels))
    height, width = recorded_image_size(model) or (_USUAL_SIDE, _USUAL_SIDE)
    stride = _literal(model, "stride")
    if type(stride) is not int or not 0 < stride <= _MAX_STRIDE:
        stride = None
    return UltralyticsExport(task, layout, labels, height, width, stride)
