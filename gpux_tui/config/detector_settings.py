"""The settings that a detector's own metadata gives."""

from typing import Any

from gpux_tui.model.reading import Model
from gpux_tui.model.signature.images import image_input
from gpux_tui.model.signature.ultralytics import UltralyticsExport

Keys = dict[str, Any]
_REPOSITORY_IOU_THRESHOLD = 0.45


def ultralytics_preprocessing(export: UltralyticsExport, model: Model) -> Keys:
    """Return the steps of its predictor, which reads and resizes with OpenCV."""
    keys: Keys = {}
    image = image_input(model.inputs)
    is_dynamic = image is not None and image.fixed_size is None
    if is_dynamic:
        keys["resize"] = [export.width, export.height]
    is_stretched = str(export.layout).startswith("rtdetr")
    keys["letterbox"] = not is_stretched
    keys |= {"resample": "opencv_linear", "alpha": "drop", "normalize": "unit"}
    # The YOLOv5 repository pads an ONNX model's input to the full size even so.
    if is_dynamic and export.task and export.stride and not is_stretched:
        keys["custom"] = {"letterbox_stride": export.stride}
    return keys


def ultralytics_postprocessing(export: UltralyticsExport) -> Keys:
    keys: Keys = {"layout": export.layout}
    if export.task is None and export.layout != "yolov5":
        keys["iou_threshold"] = _REPOSITORY_IOU_THRESHOLD
    if export.labels:
        keys["labels"] = export.labels
    return keys
