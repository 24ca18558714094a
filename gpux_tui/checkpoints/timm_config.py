"""What the config.json of a timm model says about its head and its images."""

import math
import re
from typing import Any

from gpux_tui.base.text import shorten
from gpux_tui.checkpoints.processors import NORMALIZATIONS, ProcessorSettings
from gpux_tui.checkpoints.settings_files import MAX_UNNAMED_CLASSES, as_dict

# These are timm's defaults for what a config leaves out.
_DEFAULTS = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": NORMALIZATIONS["imagenet"][0],
    "std": NORMALIZATIONS["imagenet"][1],
}
_DEFAULT_CLASS_COUNT = 1000
_IMAGE_CHANNELS = (1, 3)
# timm stores the image tower of a CLIP as a classifier, whose "classes" are the embedding.
_CONTRASTIVE_NAME = re.compile("clip|pe_core")
_PROJECTION_SIZES = (384, 512, 640, 768, 1024, 1152, 1280)


def is_timm_config(config: dict[str, Any]) -> bool:
    """Return whether timm wrote it, or the class of transformers that wraps a timm model."""
    is_timms_type = config.get("model_type") in (None, "timm_wrapper")
    return is_timms_type and isinstance(config.get("architecture"), str)


class TimmConfig:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        # An old config has all its settings at the top level.
        self._pretrained = as_dict(config.get("pretrained_cfg", config))
        self._arguments = as_dict(config.get("model_args"))

    @property
    def _output_count(self) -> int:
        if self._config.get("architectures") == ["TimmWrapperModel"]:
            return 0  # It was saved without its head.
        for section in (self._arguments, self._config, self._pretrained):
            count = section.get("num_classes")
            if isinstance(count, int):
                return count
        return _DEFAULT_CLASS_COUNT

    @property
    def _label_names(self) -> dict[str, Any]:
        """These are the names that the config gives, by the number of the class."""
        names = self._config.get("label_names")
        names = names or self._pretrained.get("label_names") or self._pretrained.get("labels")
        if isinstance(names, list):
            return {str(index): name for index, name in enumerate(names)}
        return as_dict(names)

    @property
    def has_projection(self) -> bool:
        """This is true if the last layer gives an embedding, and not the logits of classes."""
        name = f"{self._config['architecture']}.{self._pretrained.get('tag')}"
        if self._label_names or not _CONTRASTIVE_NAME.search(name):
            return False
        return self._output_count in _PROJECTION_SIZES

    @property
    def class_count(self) -> int:
        return 0 if self.has_projection else self._output_count

    @property
    def labels(self) -> list[str]:
        """A class that has no name goes by its number."""
        names = self._label_names
        if not names:
            return []
        count = min(self.class_count, MAX_UNNAMED_CLASSES)
        return [str(names.get(str(index), index)) for index in range(count)]

    def _setting(self, name: str) -> Any:
        return self._pretrained.get(name) or _DEFAULTS[name]

    def _input_size(self) -> tuple[int, int, int]:
        """Return the channels, the height and the width. The model's arguments come first."""
        channels, height, width = self._setting("input_size")
        arguments = self._arguments
        takes_any_size = (
            arguments.get("dynamic_img_size")
            or arguments.get("use_naflex")
            or arguments.get("strict_img_size") is False
        )
        size = arguments.get("img_size")
        if size and self._pretrained.get("fixed_input_size") and not takes_any_size:
            height, width = size if isinstance(size, list) else (size, size)
        return arguments.get("in_chans") or channels, height, width

    def _resize_keys(self, width: int, height: int) -> ProcessorSettings:
        """Return the keys for the resize that comes before the crop."""
        size = [math.floor(side / self._setting("crop_pct")) for side in (width, height)]
        mode = self._setting("crop_mode")
        if mode == "squash":
            return {"resize": size}
        if mode == "border":
            fill = [round(255 * value) for value in self._setting("mean")]
            return {"contain": size, "crop_fill": fill}
        if size[0] == size[1]:
            return {"shortest_edge": size[0]}
        return {"cover": size}

    def _unsupported(self, channels: int) -> str | None:
        if channels not in _IMAGE_CHANNELS:
            return f"It takes {shorten(str(channels))} channels, and a picture has 1 or 3."
        for name in ("mean", "std"):
            count = len(self._setting(name))
            if count not in (1, channels):
                return f"Its {name} has {count} values, but the number of channels is {channels}."
        return None

    def image_settings(self) -> ProcessorSettings:
        """Return the keys of `preprocessing` for the transform that timm evaluates with."""
        channels, height, width = self._input_size()
        if reason := self._unsupported(channels):
            return {"unsupported": [reason]}
        custom = self._resize_keys(width, height) | {
            "crop": [width, height],
            "crop_rounding": "nearest",
            "mean": list(self._setting("mean")),
            "std": list(self._setting("std")),
        }
        keys = {"resample": self._setting("interpolation"), "alpha": "drop"}
        if "resize" in custom:
            keys["resize"] = custom.pop("resize")
        return keys | {"custom": custom}
