"""More heads for the tiny detector, so that it has every layout. Each is named as its library's."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
import tiny_detector
from onnx import TensorProto, helper
from tiny_detector import CLASSES, MAX_OBJECTS, STRIDE

FLOAT = TensorProto.FLOAT
INT64 = TensorProto.INT64


def _rows(graph, value):
    return graph.add("Transpose", value, perm=[0, 2, 1])


def _slice(graph, value, start, end, axis):
    return graph.add("Slice", value, *(graph.integers([bound]) for bound in (start, end, axis)))


def _join(graph, *values):
    return graph.add("Concat", *values, axis=-1)


def _as_shares(graph, boxes):
    height_and_width = graph.add("Cast", graph.add("Shape", "images", start=2), to=FLOAT)
    sides = graph.add("Gather", height_and_width, graph.integers([1, 0, 1, 0]))
    return graph.add("Div", boxes, sides)


class Objects:
    """What NMS leaves of a whole batch. Each value has a row for each object, the best first."""

    def __init__(self, graph, decoded):
        graph.scope = "nms"
        corners = _rows(graph, decoded.corners)
        limits = graph.integers([MAX_OBJECTS]), graph.constant([0.5]), graph.constant([0.1])
        chosen = graph.add("NonMaxSuppression", corners, decoded.scores, *limits)
        scores = graph.add("GatherND", decoded.scores, chosen)
        _, order = graph.add("TopK", scores, graph.add("Shape", scores), count=2)
        chosen = graph.add("Gather", chosen, order)
        cells = graph.add("Gather", chosen, graph.integers([0, 2]), axis=1)
        self.images = graph.add("Cast", _slice(graph, chosen, 0, 1, 1), to=FLOAT)
        self.classes = graph.add("Cast", _slice(graph, chosen, 1, 2, 1), to=FLOAT)
        self.scores = graph.add(
            "Unsqueeze", graph.add("Gather", scores, order), graph.integers([1])
        )
        self.corners = graph.add("GatherND", corners, cells)
        centres = graph.add("GatherND", _rows(graph, decoded.centres_and_sizes), cells)
        self.shares = _as_shares(graph, centres)
        self.class_scores = graph.add("GatherND", _rows(graph, decoded.scores), cells)
        self.count = graph.add("Shape", scores)


def _padded(graph, rows):
    """Return a batch of one table, which rows of zeros fill."""
    rows = graph.add("Pad", rows, graph.integers([0, 0, MAX_OBJECTS, 0]))
    return graph.add("Unsqueeze", _slice(graph, rows, 0, MAX_OBJECTS, 0), graph.integers([0]))


def _table(graph, width, *columns):
    return _padded(graph, _join(graph, *columns)), FLOAT, [1, MAX_OBJECTS, width]


def _column(graph, column, dtype=FLOAT):
    value = graph.add("Cast", graph.reshape(_padded(graph, column), 1, -1), to=dtype)
    return value, dtype, [1, MAX_OBJECTS]


def _logits(graph, scores):
    return graph.add("Log", graph.add("Clip", scores, graph.constant(1e-6)))


def yolox(graph, decoded, batch, cells, strides=(8, 16, 32)):
    """Each grid takes some of the tiny detector's cells. It needs a fixed size."""
    side = round(cells**0.5)
    grids = []
    for stride in strides:
        y, x = np.indices((side * STRIDE // stride,) * 2).reshape(2, -1)
        grids.append(np.stack([x, y, np.full(len(x), stride)], axis=1))
    x, y, steps = np.concatenate(grids).T
    [(table, *_)] = tiny_detector.HEADS["yolov5"](graph, decoded, batch, cells).values()
    table = graph.add("Gather", table, graph.integers((y * side + x) * steps // STRIDE), axis=1)
    boxes = graph.add("Div", _slice(graph, table, 0, 4, 2), graph.constant(steps[:, None]))
    offsets = graph.add("Sub", _slice(graph, boxes, 0, 2, 2), graph.constant(np.stack([x, y], 1)))
    sizes = _logits(graph, _slice(graph, boxes, 2, 4, 2))
    table = _join(graph, offsets, sizes, _slice(graph, table, 4, 99, 2))
    return {"output": (table, FLOAT, [batch, len(x), 5 + len(CLASSES)])}


def end2end(graph, decoded, batch, cells):
    found = Objects(graph, decoded)
    return {"output0": _table(graph, 6, found.corners, found.scores, found.classes)}


def yolov7(graph, decoded, batch, cells):
    found = Objects(graph, decoded)
    rows = _join(graph, found.images, found.corners, found.classes, found.scores)
    return {"output": (rows, FLOAT, ["objects", 7])}


def rtdetr(graph, decoded, batch, cells):
    found = Objects(graph, decoded)
    return {"output0": _table(graph, 6, found.shares, found.scores, found.classes)}


def rtdetr_scores(graph, decoded, batch, cells):
    found = Objects(graph, decoded)
    return {"output0": _table(graph, 4 + len(CLASSES), found.shares, found.class_scores)}


def detr(graph, decoded, batch, cells, has_no_object=True):
    found = Objects(graph, decoded)
    scores = _padded(graph, found.class_scores)
    one = graph.constant(1)
    if has_no_object:
        rest = graph.add("Sub", one, graph.add("ReduceMax", scores, axes=[2]))
        logits = _logits(graph, _join(graph, scores, rest))
    else:
        against = _logits(graph, graph.add("Sub", one, scores))
        logits = graph.add("Sub", _logits(graph, scores), against)
    width = len(CLASSES) + int(has_no_object)
    return {
        "logits": (logits, FLOAT, [1, MAX_OBJECTS, width]),
        "pred_boxes": _table(graph, 4, found.shares),
    }


def torchvision(graph, decoded, batch, cells):
    """Its outputs have no batch axis, and by default only numbers for names."""
    found = Objects(graph, decoded)
    labels = graph.add("Cast", graph.reshape(found.classes, -1), to=INT64)
    return {
        "2734": (found.corners, FLOAT, ["objects", 4]),
        "2710": (labels, INT64, ["objects"]),
        "2711": (graph.reshape(found.scores, -1), FLOAT, ["objects"]),
    }


def mmdeploy(graph, decoded, batch, cells):
    found = Objects(graph, decoded)
    dets = _table(graph, 5, found.corners, found.scores)
    return {"dets": dets, "labels": _column(graph, found.classes, INT64)}


def dfine(graph, decoded, batch, cells):
    found = Objects(graph, decoded)
    sides = graph.add("Cast", _join(graph, "orig_target_sizes", "orig_target_sizes"), to=FLOAT)
    corners = graph.add("Mul", _as_shares(graph, found.corners), sides)
    return {
        "labels": _column(graph, found.classes, INT64),
        "boxes": _table(graph, 4, corners),
        "scores": _column(graph, found.scores),
    }


def tensorflow(graph, decoded, batch, cells):
    """Its classes count from 1, and the rows past its count are not empty."""
    found = Objects(graph, decoded)
    shares = _as_shares(graph, found.corners)
    y_first = graph.add("Gather", shares, graph.integers([1, 0, 3, 2]), axis=1)
    classes = graph.add("Add", found.classes, graph.constant(1))

    def twice(rows):
        return graph.add("Concat", rows, rows, axis=0)

    return {
        "detection_anchor_indices": _column(graph, classes),
        "raw_detection_boxes": _table(graph, 4, shares),
        "detection_boxes": _table(graph, 4, twice(y_first)),
        "detection_classes": _column(graph, twice(classes)),
        "detection_scores": _column(graph, twice(found.scores)),
        "num_detections": (graph.add("Cast", found.count, to=FLOAT), FLOAT, [1]),
    }


# Each head comes with its layout.
HEADS = {
    "yolov5": (tiny_detector.HEADS["yolov5"], "yolov5"),
    "yolov7": (yolov7, "yolov7"),
    "yolov8": (tiny_detector.HEADS["yolov8"], "yolov8"),
    "yolox": (yolox, "yolox"),
    "yolox_p6": (partial(yolox, strides=(8, 16, 32, 64)), "yolox"),
    "end2end": (end2end, "end2end"),
    "rtdetr": (rtdetr, "rtdetr"),
    "rtdetr_scores": (rtdetr_scores, "rtdetr_scores"),
    "detr": (detr, "detr"),
    "detr_sigmoid": (partial(detr, has_no_object=False), "detr_sigmoid"),
    "torchvision": (torchvision, "separate"),
    "mmdeploy": (mmdeploy, "separate"),
    "dfine": (dfine, "separate"),
    "tensorflow": (tensorflow, "tensorflow"),
}


def write_detector(head, metadata=None, path="model.onnx", **options):
    """The options are those of `tiny_detector.detector`."""
    if head == "yolox_p6":
        options.setdefault("size", 192)
    model = tiny_detector.detector(HEADS[head][0], **options)
    if head == "dfine":
        model.graph.input.append(helper.make_tensor_value_info("orig_target_sizes", INT64, [1, 2]))
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return Path(path)


def ultralytics_metadata(**changes):
    """A value of None leaves its key out."""
    values = {
        "author": "Ultralytics",
        "stride": 32,
        "task": "detect",
        "head": "Detect",
        "imgsz": [160, 160],
        "names": dict(enumerate(CLASSES)),
        "end2end": False,
    }
    return {key: str(value) for key, value in (values | changes).items() if value is not None}
