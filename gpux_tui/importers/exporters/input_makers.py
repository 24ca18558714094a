"""Inputs for a network that takes something other than one text or one picture.

Each maker gives the tensors of one kind of input. `variant` counts from 0 to 3, and chooses among
lengths or sizes. The network is exported on variant 0, so that one has padding if any has.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np

from .originals import load_image_processor
from .pretrained import SAFE_OPTIONS, save_tokenizer
from .request import ExportRequest
from .samples import SENTENCES, long_text, write_pictures
from .source_model import Arrays
from .thresholds import encoder_check_length

_CHOICE_COUNTS = (4, 2, 5, 2)
_SECONDS = (2.0, 0.7, 1.33, 6.1)
_POINT_COUNTS = (3, 1, 2, 4)
_MAX_BOX_CORNER = 500  # Boxes lie on a page of 1000 by 1000.


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


def _as_arrays(tensors: Any) -> Arrays:
    return {name: value.numpy() for name, value in tensors.items() if hasattr(value, "numpy")}


class InputMaker(ABC):
    def __init__(self, request: ExportRequest, config: Any) -> None:
        self.config = config

    @abstractmethod
    def make(self, count: int, variant: int) -> Arrays:
        """Return a batch of `count` rows. It may hold tensors that the network does not take."""


class Texts(InputMaker):
    def __init__(self, request: ExportRequest, config: Any) -> None:
        from transformers import AutoTokenizer

        super().__init__(request, config)
        tokenizer = AutoTokenizer.from_pretrained(request.source, **SAFE_OPTIONS)
        save_tokenizer(tokenizer, request.tokenizer_file)
        text_config = config.get_text_config()
        limits = [request.options["max_length"]]
        limits.append(getattr(text_config, "max_position_embeddings", None))
        max_length = min(filter(None, limits), default=None)
        self._length = encoder_check_length(text_config, max_length)
        self._names = tokenizer.model_input_names
        # This takes plain texts even where the tokenizer itself asks for words and their boxes.
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.enable_truncation(self._length)
        self._tokenizer.enable_padding(pad_id=tokenizer.pad_token_id or 0)

    def make(self, count: int, variant: int) -> Arrays:
        choices = (SENTENCES, ["Yes."], SENTENCES[1:2], [long_text(self._length)])[variant]
        texts = [choices[row % len(choices)] for row in range(count)]
        rows = self._tokenizer.encode_batch(texts)
        lists = {
            "input_ids": [row.ids for row in rows],
            "attention_mask": [row.attention_mask for row in rows],
            "token_type_ids": [row.type_ids for row in rows],
        }
        return {name: np.array(lists[name], np.int64) for name in lists if name in self._names}


class Choices(Texts):
    """Each row is several texts, of which the model chooses one."""

    def make(self, count: int, variant: int) -> Arrays:
        choices = _CHOICE_COUNTS[variant]
        texts = super().make(count * choices, variant)
        return {name: array.reshape(count, choices, -1) for name, array in texts.items()}


class BoxedTexts(Texts):
    """Each token has its box on a page."""

    def make(self, count: int, variant: int) -> Arrays:
        texts = super().make(count, variant)
        shape = (2, *texts["input_ids"].shape, 2)
        corners, sizes = _random().integers(0, _MAX_BOX_CORNER, shape, np.int64)
        return texts | {"bbox": np.concatenate([corners, corners + sizes], axis=-1)}


class Pictures(InputMaker):
    def __init__(self, request: ExportRequest, config: Any) -> None:
        super().__init__(request, config)
        self._processor = load_image_processor(request.source)
        self._files = [item["image"] for item in write_pictures(request.folder)]

    def make(self, count: int, variant: int) -> Arrays:
        from PIL import Image, ImageChops

        with Image.open(self._files[variant % len(self._files)]) as file:
            picture = file.convert("RGB")
        pictures = [ImageChops.offset(picture, 50 * row) for row in range(count)]
        return _as_arrays(self._processor(pictures, return_tensors="pt"))


class PointedPictures(Pictures):
    """Each picture has points on one object, which is to be segmented."""

    def make(self, count: int, variant: int) -> Arrays:
        pictures = super().make(count, variant)
        side = min(pictures["pixel_values"].shape[-2:])
        shape = (count, 1, _POINT_COUNTS[variant])
        points = _random().uniform(0, side, (*shape, 2)).astype(np.float32)
        labels = _random().integers(0, 2, shape, np.int64)
        return pictures | {"input_points": points, "input_labels": labels}


class Videos(InputMaker):
    def make(self, count: int, variant: int) -> Arrays:
        config = getattr(self.config, "vision_config", self.config)
        frames = getattr(self.config, "num_frames", None) or config.frames_per_clip
        side = getattr(config, "image_size", None) or config.crop_size
        shape = (count, frames, getattr(config, "num_channels", 3), side, side)
        pixels = _random().standard_normal(shape, np.float32)
        return {"pixel_values": pixels, "pixel_values_videos": pixels}


class Sounds(InputMaker):
    def __init__(self, request: ExportRequest, config: Any) -> None:
        from transformers import AutoFeatureExtractor

        super().__init__(request, config)
        self.extractor = AutoFeatureExtractor.from_pretrained(request.source, **SAFE_OPTIONS)

    def _extract(self, lengths: list[int], **options: Any) -> Arrays:
        rate = self.extractor.sampling_rate
        waves = []
        for row, length in enumerate(lengths):
            seconds = np.arange(length) / rate
            rising_tone = np.sin(2 * np.pi * (200 + 90 * row + 150 * seconds) * seconds)
            waves.append((0.3 * rising_tone + _random().normal(0, 0.05, length)).astype(np.float32))
        features = self.extractor(waves, sampling_rate=rate, return_tensors="pt", **options)
        return _as_arrays(features)

    def make(self, count: int, variant: int) -> Arrays:
        length = int(_SECONDS[variant] * self.extractor.sampling_rate)
        features = self._extract([length] * count)
        if "attention_mask" not in features or not features["attention_mask"].all():
            return features
        # The extractor left no padding, so the mask would go untested.
        return self._extract([length - row * length // 5 for row in range(count)], padding=True)


class Series(InputMaker):
    def make(self, count: int, variant: int) -> Arrays:
        shape = [count, self.config.context_length]
        if hasattr(self.config, "num_input_channels"):
            shape.append(self.config.num_input_channels)
        values = _random().standard_normal(shape, np.float32).cumsum(axis=1)
        return {"past_values": values, "freq": np.zeros(count, np.int64)}


def choose_makers(
    architecture: str, parameters: Collection[str], config: dict[str, Any]
) -> list[type[InputMaker]]:
    """Return a maker for each kind of input that the network's `forward` takes."""
    makers: list[type[InputMaker]] = []
    if architecture.endswith("ForMultipleChoice"):
        makers.append(Choices)
    elif "bbox" in parameters:
        makers.append(BoxedTexts)
    elif "input_ids" in parameters:
        makers.append(Texts)

    if "input_points" in parameters:
        makers.append(PointedPictures)
    elif "num_frames" in config or "frames_per_clip" in config:
        makers.append(Videos)
    elif "pixel_values" in parameters:
        makers.append(Pictures)

    if "input_values" in parameters or "input_features" in parameters:
        makers.append(Sounds)
    if "past_values" in parameters:
        makers.append(Series)
    return makers
