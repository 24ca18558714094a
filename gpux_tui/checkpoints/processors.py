"""Translating the settings of an image processor of transformers into `preprocessing`."""

from collections.abc import Mapping
from typing import Any

from gpux_tui.base.text import listing, shorten

ProcessorSettings = dict[str, Any]
NO_IMAGE_SETTINGS = (
    "There are no image settings, so pixels are scaled to 0–1 and not normalized. "
    "Set preprocessing.resize and preprocessing.normalize to what the model was trained with."
)
# Each is a mean and a standard deviation, on a scale of 0 to 1.
NORMALIZATIONS: dict[str, tuple[list[float], list[float]]] = {
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "clip": ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
    "symmetric": ([0.5], [0.5]),
    "unit": ([0.0], [1.0]),
    "none": ([0.0], [1 / 255]),
}
# A settings file names one of Pillow's filters by its index here.
_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def _mean_and_std(normalization: str) -> ProcessorSettings:
    mean, std = NORMALIZATIONS[normalization]
    return {"image_mean": mean, "image_std": std}


_IMAGENET = _mean_and_std("imagenet")
_CLIP = _mean_and_std("clip")
_BICUBIC = {"resample": "bicubic"}
_CROPS = {"by_edge": True, "do_center_crop": True, "crop_size": 224}
_DETR = _IMAGENET | {"by_edge": True, "size": 800, "max_size": 1333, "do_pad": True}
_COMMON_DEFAULTS = {
    "resample": "bilinear",
    "size": 224,
    "image_mean": 0.5,
    "image_std": 0.5,
    "do_normalize": True,
}
# A file may leave out whatever its class has as a default. A size that is one number is the
# shorter side with `by_edge`, and both sides without it.
_DEFAULTS: dict[str, ProcessorSettings] = {
    "beit": _BICUBIC | {"crop_size": 224},
    "bit": _BICUBIC | _CROPS | _CLIP,
    "blip": _BICUBIC | _CLIP | {"size": 384},
    "chineseclip": _BICUBIC | _CROPS | _CLIP,
    "clip": _BICUBIC | _CROPS | _CLIP,
    "convnext": _BICUBIC | {"by_edge": True, "size": 384, "crop_pct": 0.875},
    "deit": _BICUBIC | {"size": 256, "do_center_crop": True, "crop_size": 224},
    "detr": _DETR,
    "dinov3vit": _IMAGENET,
    "efficientnet": _BICUBIC | {"size": 346, "crop_size": 289, "include_top": True},
    "levit": _BICUBIC | _CROPS | _IMAGENET,
    "mobilenetv1": _CROPS | {"size": 256},
    "mobilenetv2": _CROPS | {"size": 256},
    "mobilevit": _BICUBIC | _CROPS | {"crop_size": 256, "do_flip_channel_order": True},
    "poolformer": _BICUBIC | _CROPS | _IMAGENET | {"crop_pct": 0.9},
    "pvt": _BICUBIC | _IMAGENET,
    "rtdetr": _IMAGENET | {"by_edge": True, "size": [640, 640], "do_normalize": False},
    "segformer": _IMAGENET | {"size": 512},
    "siglip": _BICUBIC | {"by_edge": True, "size": [224, 224]},
    "vit": {},
    "yolos": _DETR,
}
_PROCESSOR_OF_MODEL = {
    "conditionaldetr": "detr",
    "convnextv2": "convnext",
    "cvt": "convnext",
    "dab-detr": "detr",
    "deformabledetr": "detr",
    "deimv2": "rtdetr",
    "dfine": "rtdetr",
    "dinat": "vit",
    "dinov2": "bit",
    "focalnet": "bit",
    "hiera": "bit",
    "lwdetr": "detr",
    "mobilevitv2": "mobilevit",
    "regnet": "convnext",
    "resnet": "convnext",
    "rtdetrv2": "rtdetr",
    "swiftformer": "vit",
    "swin": "vit",
    "swinv2": "vit",
    "table-transformer": "detr",
    "vitmsn": "vit",
}
# These steps are honoured, or matter only in training.
_KNOWN_STEPS = (
    "do_center_crop",
    "do_convert_annotations",
    "do_convert_rgb",
    "do_flip_channel_order",
    "do_normalize",
    "do_pad",
    "do_reduce_labels",
    "do_rescale",
    "do_resize",
)
_KNOWN_SIDES = ("width", "height", "shortest_edge", "longest_edge")
_PADS_AFTER_NORMALIZING = (
    "blip",
    "chineseclip",
    "clip",
    "detr",
    "rtdetr",
    "siglip",
    "vit",
    "yolos",
)
# Each of these settings is read by the processors given here, and the other known ones ignore it.
_READ_ONLY_BY = {
    "crop_pct": ("convnext", "poolformer"),
    "rescale_offset": ("efficientnet",),
    "include_top": ("efficientnet",),
}
_CONVNEXT_STRETCHES_FROM = 384  # ConvNeXT crops only the images that are smaller than this.
_LEVIT_ENLARGEMENT = 256 / 224
_YOLOS_PATCH = 16


def _processor_kind(written: Mapping[str, Any], model_type: str) -> str:
    """Return the processor's class without its suffix, such as "convnext"."""
    class_name = written.get("image_processor_type") or written.get("feature_extractor_type")
    name = str(class_name or model_type).lower().replace("_", "")
    for suffix in ("imageprocessor", "featureextractor"):
        name = name.partition(suffix)[0]
    return _PROCESSOR_OF_MODEL.get(name, name)


def _without_nones(settings: Mapping[str, Any]) -> ProcessorSettings:
    return {name: value for name, value in settings.items() if value is not None}


def _with_defaults(kind: str, written: Mapping[str, Any]) -> ProcessorSettings:
    """Return the settings that a processor of this kind would work with."""
    stated = _without_nones(written)
    settings = _COMMON_DEFAULTS | _DEFAULTS.get(kind, {}) | stated
    if kind not in _DEFAULTS:
        settings["by_edge"] = bool(settings.get("do_center_crop") or settings.get("crop_pct"))
        return settings
    if "default_to_square" in stated and kind != "convnext":
        settings["by_edge"] = not stated["default_to_square"]
    for name, readers in _READ_ONLY_BY.items():
        if kind not in readers:
            settings.pop(name, None)
    return settings


def _sides(size: Any, by_edge: bool = False) -> ProcessorSettings:
    """Return a size as a map of sides, whether it is written as a map, a list or a number."""
    if isinstance(size, dict):
        return _without_nones(size)
    if isinstance(size, list):
        return {"height": size[0], "width": size[1]}
    if by_edge:
        return {"shortest_edge": size}
    return {"height": size, "width": size}


def _width_and_height(sides: ProcessorSettings) -> list[Any]:
    return [sides["width"], sides["height"]]


def _stated_size(settings: ProcessorSettings) -> ProcessorSettings:
    size = _sides(settings["size"], settings.get("by_edge", False))
    if not settings.get("do_resize", True):
        return {}
    if isinstance(settings["size"], int) and "shortest_edge" in size and "max_size" in settings:
        size["longest_edge"] = settings["max_size"]
    return size


def _poolformer_size(size: ProcessorSettings, crop_share: float) -> ProcessorSettings:
    enlarged = {name: int(side / crop_share) for name, side in size.items()}
    lengths = set(enlarged.values())
    if len(lengths) == 1:
        return {"shortest_edge": lengths.pop()}
    return enlarged


def _geometry(kind: str, settings: ProcessorSettings, ignored: list[str]) -> ProcessorSettings:
    """Return the keys that resize and crop, and add what cannot be honoured to `ignored`."""
    size = _stated_size(settings)
    crop = _sides(settings["crop_size"]) if settings.get("do_center_crop") else None
    edge = size.get("shortest_edge")
    crop_share = settings.get("crop_pct")
    if kind == "poolformer" and "longest_edge" in size:
        ignored.append("size.longest_edge")
    if kind == "convnext" and edge and crop and max(crop.values()) > edge:
        ignored.append("a crop_size larger than size")

    if kind == "convnext" and edge and edge >= _CONVNEXT_STRETCHES_FROM:
        size = _sides(edge)
    elif kind == "levit" and edge:
        size = {"shortest_edge": int(_LEVIT_ENLARGEMENT * edge)}
    elif kind == "poolformer" and size:
        size = _poolformer_size(size, settings["crop_pct"])
    elif crop_share and edge:
        size = {"shortest_edge": int(edge / crop_share)}
        crop = crop or _sides(edge)

    ignored.extend(f"size.{name}" for name in size if name not in _KNOWN_SIDES)
    return {
        "resize": _width_and_height(size) if "width" in size else None,
        "shortest_edge": size.get("shortest_edge"),
        "longest_edge": size.get("longest_edge"),
        "edge_multiple": _YOLOS_PATCH if kind == "yolos" and edge else None,
        "crop": None if crop is None else _width_and_height(crop),
    }


def _per_channel(written: Any) -> list[float]:
    if isinstance(written, list):
        return [float(value) for value in written]
    return [float(written)]


def _scaling(kind: str, settings: ProcessorSettings) -> ProcessorSettings:
    """Return the keys that change the values of the pixels."""
    if settings["do_normalize"] and kind != "mobilevit":
        mean = _per_channel(settings["image_mean"])
        std = _per_channel(settings["image_std"])
    else:
        mean, std = NORMALIZATIONS["unit"]
    factor = 1
    if settings.get("do_rescale", True):
        factor = settings.get("rescale_factor", 1 / 255)
        if settings.get("rescale_offset"):
            mean = [value + 1 for value in mean]
    if settings.get("include_top"):  # EfficientNet divides a second time.
        divisors = _per_channel(settings["image_std"])
        std = [divisor * std[index % len(std)] for index, divisor in enumerate(divisors)]
    has_default_scale = abs(255 * factor - 1) < 1e-6 and max(mean) <= 1
    return {
        "rescale": None if has_default_scale else factor,
        "mean": list(mean),
        "std": list(std),
        "channel_order": "bgr" if settings.get("do_flip_channel_order") else None,
    }


def _padding(kind: str, settings: ProcessorSettings, ignored: list[str]) -> ProcessorSettings:
    """Return the key that pads, or add the step to `ignored` if it cannot be honoured."""
    if not settings.get("do_pad"):
        return {}
    if kind in _DEFAULTS and not settings.get("pad_size"):
        # The image is then padded to the largest in its batch, which alone is itself.
        return {}
    if kind not in _PADS_AFTER_NORMALIZING:
        ignored.append("do_pad")
        return {}
    return {"pad": _width_and_height(_sides(settings["pad_size"]))}


def _unknown_steps(settings: ProcessorSettings) -> list[str]:
    steps = [name for name in settings if name.startswith("do_") and name not in _KNOWN_STEPS]
    steps += ["size_divisor", "keep_aspect_ratio"]
    return [name for name in steps if settings.get(name)]


def _filter_name(resample: object) -> str:
    if isinstance(resample, int):
        return _PILLOW_FILTERS[resample]
    return str(resample).lower()


def image_settings(written: Mapping[str, Any], model_type: str) -> ProcessorSettings:
    """Return the keys of `preprocessing` for the content of a preprocessor_config.json.

    Whatever cannot be honoured is described under the key "unsupported".
    """
    kind = _processor_kind(written, model_type)
    settings = _with_defaults(kind, written)
    ignored = _unknown_steps(settings)
    custom = _geometry(kind, settings, ignored)
    custom |= _scaling(kind, settings)
    custom |= _padding(kind, settings, ignored)

    unsupported = []
    if kind and kind not in _DEFAULTS:
        unsupported.append(f'The steps of the image processor "{shorten(kind)}" are not known.')
    if ignored:
        unsupported.append(f"These image settings are not supported: {listing(ignored)}.")

    resize = custom.pop("resize")
    resample = _filter_name(settings["resample"])
    keys = {
        "resize": resize,
        "resample": None if resample == "bilinear" else resample,
        "alpha": "drop" if kind else None,
        "custom": _without_nones(custom),
        "unsupported": unsupported or None,
    }
    return _without_nones(keys)
