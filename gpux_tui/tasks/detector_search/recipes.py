"""The ways to prepare an image for a detector, and which of them is usual."""

from dataclasses import dataclass
from typing import Any

from gpux_tui.config.schema import PreprocessingSection
from gpux_tui.model.signature.images import ImageInput
from gpux_tui.model.signature.own_nms import NMS
from gpux_tui.model.signature.sizing import recorded_image_size
from gpux_tui.project.project import Project

Keys = dict[str, Any]  # These are keys of `preprocessing`, such as custom.channel_order.

_USUAL_SIZE = 640
_SIZES = (160, 224, 320, 416, 512, 640, 800, 1024, 1280)
_LONGEST_TO_SHORTEST = 1333 / 800
_SCALES = {"0 to 1": "unit", "0 to 255": "none", "ImageNet": "imagenet", "-1 to 1": "symmetric"}
_EDGE_KEYS = {"shortest_edge", "longest_edge", "cover", "contain"}
# A choice is not tried if the config has any of its keys.
_KEYS_OF_CHOICE = {
    "colour_order": {"channel_order"},
    "scale": {"normalize", "mean", "std", "rescale"},
    "padding": {"letterbox", "letterbox_align", "crop", "pad", *_EDGE_KEYS},
    "size": {"resize", "crop", "pad", *_EDGE_KEYS},
}
_STRETCHED_LAYOUTS = ("rtdetr", "rtdetr_scores", "detr_sigmoid", "separate", "tensorflow")


@dataclass(frozen=True)
class Recipe:
    """A choice is None where the model or the config leaves nothing to choose."""

    colour_order: str | None = None
    scale: str | None = None
    padding: str | None = None
    size: int | None = None

    def keys(self, written: PreprocessingSection) -> Keys:
        keys: Keys = {}
        if self.padding == "none":
            keys["letterbox"] = False
        elif self.padding == "same shape" and self.size:
            keys["custom.shortest_edge"] = self.size
            keys["custom.longest_edge"] = round(self.size * _LONGEST_TO_SHORTEST)
        else:
            keys |= self._fitting_keys()
        # Libraries that letterbox or stretch mostly resize with OpenCV.
        uses_opencv = written.letterbox or self.padding in ("centred", "top left", "stretched")
        if uses_opencv and "resample" not in written.model_fields_set:
            keys["resample"] = "opencv_linear"
        if self.scale:
            keys["normalize"] = _SCALES[self.scale]
        if self.colour_order:
            keys["custom.channel_order"] = self.colour_order.lower()
        return keys

    def _fitting_keys(self) -> Keys:
        keys: Keys = {}
        if self.size:
            keys["resize"] = [self.size, self.size]
        if self.padding:
            keys["letterbox"] = self.padding != "stretched"
        if self.padding == "top left":
            keys["custom.letterbox_align"] = "top_left"
        return keys

    def applied_to(self, project: Project) -> Project:
        written = project.config.preprocessing
        keys: Keys = {}
        custom: Keys = {}
        for name, value in self.keys(written).items():
            section = custom if name.startswith("custom.") else keys
            section[name.removeprefix("custom.")] = value
        keys["custom"] = written.custom.model_copy(update=custom)
        return project.with_keys("preprocessing", keys)


def _resizes_by_itself(project: Project, image: ImageInput) -> bool:
    """The exports of torchvision take one image, and those of TensorFlow take bytes."""
    takes_plain_image = not image.has_batch_axis or image.port.type.dtype == "uint8"
    return image.size_dims is not None and takes_plain_image and NMS in project.model.ops


def _usual_size(project: Project) -> int:
    return max(recorded_image_size(project.model) or [_USUAL_SIZE])


def open_choices(project: Project, image: ImageInput, longest_side: int) -> dict[str, list[Any]]:
    """Return the options of each choice that is to be tried. `longest_side` is that of the data."""
    written = project.config.preprocessing
    written_keys = written.model_fields_set | written.custom.model_fields_set
    is_open = {name: written_keys.isdisjoint(keys) for name, keys in _KEYS_OF_CHOICE.items()}
    options: dict[str, list[Any]] = {}
    if image.mode == "RGB":
        options["colour_order"] = ["RGB", "BGR"]
    if "float" in image.port.type.dtype:
        options["scale"] = [name for name in _SCALES if name != "ImageNet" or image.mode == "RGB"]
    options["padding"] = ["centred", "top left", "stretched"]
    if image.size_dims and is_open["size"]:
        options["padding"].append("same shape")
        if _resizes_by_itself(project, image):
            options["padding"].append("none")
        usual = _usual_size(project)
        others = [size for size in _SIZES if size != usual and size <= max(usual, longest_side)]
        options["size"] = [usual, *others]
    return {name: values for name, values in options.items() if is_open[name]}


def usual_recipe(project: Project, image: ImageInput, layout: str, scale: str | None) -> Recipe:
    """Return what the layout's own library does. It is kept unless the labels speak against it."""
    size = _usual_size(project)
    # YOLOX with its decoding in the graph has the layout of YOLOv5, and only its scale shows it.
    if layout == "yolox" or (layout == "yolov5" and scale == "0 to 255"):
        return Recipe("BGR", "0 to 255", "top left", size)
    if _resizes_by_itself(project, image):
        return Recipe("RGB", "0 to 1", "none", size)
    if layout == "detr":
        return Recipe("RGB", "ImageNet", "same shape" if image.size_dims else "stretched", size)
    return Recipe("RGB", "0 to 1", "stretched" if layout in _STRETCHED_LAYOUTS else "centred", size)
