"""From the settings of an image processor of transformers to `preprocessing`."""

from collections.abc import Mapping
from typing import Any

from gpux_tui.base.text import listing, shorten
from gpux_tui.config.values import RESAMPLINGS

ProcessorSettings = dict[str, Any]
NO_IMAGE_SETTINGS = (
    "There are no image settings, so pixels are scaled to 0–1 and not normalized. "
    "Set preprocessing.resize and preprocessing.normalize to what the model was trained with."
)
# Mean and standard deviation, on a scale of 0 to 1.
NORMALIZATIONS: dict[str, tuple[list[float], list[float]]] = {
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "clip": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
    "symmetric": ([0.5], [0.5]),
    "unit": ([0.0], [1.0]),
    "none": ([0.0], [1 / 255]),
}
_IMAGENET = dict(zip(("image_mean", "image_std"), NORMALIZATIONS["imagenet"], strict=True))
_CLIP = dict(zip(("image_mean", "image_std"), NORMALIZATIONS["clip"], strict=True))
_BICUBIC = {"resample": 3}
_CROPS = {"by_edge": True, "do_center_crop": True, "crop_size": 224}
_USUAL = {"resample": 2, "size": 224, "image_mean": 0.5, "image_std": 0.5, "do_normalize": True}
# A file may leave out whatever its class has as a default. With `by_edge`, a size that is one
# number is the shorter side, and without it both.
_DEFAULTS: dict[str, ProcessorSettings] = {
    "beit": _BICUBIC | {"crop_size": 224},
    "bit": _BICUBIC | _CROPS | _CLIP,
    "blip": _BICUBIC | _CLIP | {"size": 384},
    "chineseclip": _BICUBIC | _CROPS | _CLIP,
    "clip": _BICUBIC | _CROPS | _CLIP,
    "convnext": _BICUBIC | {"by_edge": True, "size": 384, "crop_pct": 0.875},
    "deit": _BICUBIC | {"size": 256, "do_center_crop": True, "crop_size": 224},
    "detr": _IMAGENET | {"by_edge": True, "size": 800, "max_size": 1333},
    "dinov3vit": _IMAGENET,
    "efficientnet": _BICUBIC | {"size": 346, "crop_size": 289, "include_top": True},
    "levit": _BICUBIC | _CROPS | _IMAGENET,
    "mobilenetv1": _CROPS | {"size": 256},
    "mobilenetv2": _CROPS | {"size": 256},
    "mobilevit": _BICUBIC | _CROPS | {"crop_size": 256, "do_flip_channel_order": True},
    "poolformer": _BICUBIC | _CROPS | _IMAGENET | {"crop_pct": 0.9},
    "pvt": _BICUBIC | _IMAGENET,
    "segformer": _IMAGENET | {"size": 512},
    "siglip": _BICUBIC | {"by_edge": True, "size": [224, 224]},
    "vit": {},
}
_PROCESSOR_OF_MODEL = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "convnext"),
    **dict.fromkeys(("dinov2", "focalnet", "hiera"), "bit"),
    **dict.fromkeys(("dinat", "swiftformer", "swin", "swinv2", "vitmsn"), "vit"),
    "mobilevitv2": "mobilevit",
}
_HONOURED = ("resize", "center_crop", "rescale", "normalize", "convert_rgb", "flip_channel_order")
_PADS_AFTER_NORMALIZING = ("blip", "chineseclip", "clip", "detr", "siglip", "vit")
# Other known processors ignore these settings.
_READ_ONLY_BY = {
    "crop_pct": ("convnext", "poolformer"),
    "rescale_offset": ("efficientnet",),
    "include_top": ("efficientnet",),
}
_FOR_TRAINING = ("reduce_labels", "convert_annotations")
_STRETCHED_FROM = 384  # ConvNeXT crops only smaller images


def _kind(written: Mapping[str, Any], model_type: str) -> str:
    named = written.get("image_processor_type") or written.get("feature_extractor_type")
    name = str(named or model_type).lower().replace("_", "")
    name = name.partition("imageprocessor")[0].partition("featureextractor")[0]
    return _PROCESSOR_OF_MODEL.get(name, name)


def _sides(size: Any, by_edge: bool = False) -> ProcessorSettings:
    if isinstance(size, dict):
        return {name: value for name, value in size.items() if value is not None}
    if isinstance(size, list):
        return {"height": size[0], "width": size[1]}
    return {"shortest_edge": size} if by_edge else {"height": size, "width": size}


def _geometry(kind: str, given: ProcessorSettings, ignored: list[str]) -> ProcessorSettings:
    size = _sides(given["size"], given.get("by_edge", False))
    if isinstance(given["size"], int) and "shortest_edge" in size and "max_size" in given:
        size["longest_edge"] = given["max_size"]
    if not given.get("do_resize", True):
        size = {}
    crop = _sides(given["crop_size"]) if given.get("do_center_crop") else None
    edge, share = size.get("shortest_edge"), given.get("crop_pct")
    if kind == "poolformer" and "longest_edge" in size:
        ignored.append("size.longest_edge")
    if kind == "convnext" and edge and crop and max(crop.values()) > edge:
        ignored.append("a crop_size larger than size")
    if kind == "convnext" and edge and edge >= _STRETCHED_FROM:
        size = _sides(edge)
    elif kind == "levit" and edge:
        size = {"shortest_edge": int(256 / 224 * edge)}
    elif kind == "poolformer" and size:
        size = {name: int(side / given["crop_pct"]) for name, side in size.items()}
        size = {"shortest_edge": size.popitem()[1]} if len({*size.values()}) == 1 else size
    elif share and edge:
        size, crop = {"shortest_edge": int(edge / share)}, crop or _sides(edge)
    known = {"width", "height", "shortest_edge", "longest_edge"}
    ignored += [f"size.{name}" for name in size if name not in known]
    return {
        "resize": [size["width"], size["height"]] if "width" in size else None,
        "shortest_edge": size.get("shortest_edge"),
        "longest_edge": size.get("longest_edge"),
        "crop": crop and [crop["width"], crop["height"]],
    }


def _scaling(kind: str, given: ProcessorSettings) -> ProcessorSettings:
    def channels(name: str) -> list[float]:
        return list(map(float, given[name] if isinstance(given[name], list) else [given[name]]))

    rescales = given.get("do_rescale", True)
    factor = given.get("rescale_factor", 1 / 255) if rescales else 1
    mean, std = [0.0], [1.0]
    if given["do_normalize"] and kind != "mobilevit":
        mean, std = channels("image_mean"), channels("image_std")
    if rescales and given.get("rescale_offset"):
        mean = [each + 1 for each in mean]
    if given.get("include_top"):  # EfficientNet divides a second time
        std = [each * std[place % len(std)] for place, each in enumerate(channels("image_std"))]
    is_usual = abs(255 * factor - 1) < 1e-6 and max(mean) <= 1
    order = "bgr" if given.get("do_flip_channel_order") else None
    return {
        "rescale": None if is_usual else factor,
        "mean": mean,
        "std": std,
        "channel_order": order,
    }


def _padding(kind: str, given: ProcessorSettings, ignored: list[str]) -> ProcessorSettings:
    """Without a size, an image is padded to the largest in its batch, which alone is itself."""
    if not given.get("do_pad"):
        return {}
    if kind in _DEFAULTS and not given.get("pad_size"):
        return {}
    if kind not in _PADS_AFTER_NORMALIZING:
        ignored.append("do_pad")
        return {}
    size = _sides(given["pad_size"])
    return {"pad": [size["width"], size["height"]]}


def image_settings(written: Mapping[str, Any], model_type: str) -> ProcessorSettings:
    """`written` is a preprocessor_config.json. What cannot be honoured is in "unsupported"."""
    kind = _kind(written, model_type)
    stated = {name: value for name, value in written.items() if value is not None}
    given = _USUAL | _DEFAULTS.get(kind, {}) | stated
    unsupported = []
    if kind not in _DEFAULTS:
        given["by_edge"] = bool(given.get("do_center_crop") or given.get("crop_pct"))
        if kind:
            unsupported.append(f'The steps of the image processor "{shorten(kind)}" are not known.')
    elif "default_to_square" in stated and kind != "convnext":
        given["by_edge"] = not stated["default_to_square"]
    for name, readers in _READ_ONLY_BY.items():
        if kind in _DEFAULTS and kind not in readers:
            given.pop(name, None)
    steps = [name.removeprefix("do_") for name in given if name.startswith("do_") and given[name]]
    ignored = [f"do_{step}" for step in steps if step not in (*_HONOURED, *_FOR_TRAINING, "pad")]
    ignored += [name for name in ("size_divisor", "keep_aspect_ratio") if given.get(name)]
    custom = _geometry(kind, given, ignored) | _scaling(kind, given)
    custom |= _padding(kind, given, ignored)
    if ignored:
        unsupported.append(f"These image settings are not supported: {listing(ignored)}.")
    resample = given["resample"]
    settings = {
        "resize": custom.pop("resize"),
        "resample": RESAMPLINGS[resample] if isinstance(resample, int) else str(resample).lower(),
        "alpha": "drop" if kind else None,
        "custom": {name: value for name, value in custom.items() if value is not None},
        "unsupported": unsupported or None,
    }
    return {name: value for name, value in settings.items() if value not in (None, "bilinear")}
