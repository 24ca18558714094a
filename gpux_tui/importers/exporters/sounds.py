"""The sounds on which a converted model of audio is checked, and that model in transformers."""

import inspect
import wave
from pathlib import Path
from typing import Any

import numpy as np

from .input_makers import Sounds
from .originals import Original
from .pretrained import load_network
from .request import ExportRequest
from .samples import RawItem, RawSample
from .source_model import Arrays

_SECONDS = (2.71, 9.3)
_SYLLABLES_PER_SECOND = 4
_HARMONICS = 24
_FULL_SCALE = 2**15  # A file has 16 bits, which every reader turns into the same floats.
_ROW_COUNTS = (2, 1, 3, 1)  # There is one for each variant of a maker's inputs.


def _babble(seconds: float, rate: int) -> np.ndarray:
    """Return something like a voice: a gliding pitch in syllables, over a little noise."""
    random = np.random.default_rng(0)
    times = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(5 * times)) / rate
    syllables = (times * _SYLLABLES_PER_SECOND).astype(int)
    voice = np.zeros_like(times)
    for harmonic in range(1, _HARMONICS + 1):
        strengths = random.random(syllables[-1] + 1) ** 3
        voice += strengths[syllables] * np.sin(harmonic * phase) / harmonic**0.5
    voice *= np.sin(np.pi * _SYLLABLES_PER_SECOND * times) ** 2
    # The offset shows whether the mean is taken away.
    return np.asarray(0.5 * voice / np.abs(voice).max() + random.normal(0.02, 0.01, len(times)))


def _write_sound(path: Path, samples: np.ndarray, rate: int) -> None:
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes((samples * _FULL_SCALE).astype(np.int16).tobytes())


def _read_sound(path: str) -> np.ndarray:
    with wave.open(path) as file:
        frames = file.readframes(file.getnframes())
    return np.frombuffer(frames, np.int16).astype(np.float32) / _FULL_SCALE


class SoundOriginal(Original):
    """A model that takes one sound, through its feature extractor."""

    def __init__(self, request: ExportRequest, class_name: str, keeps_mask: bool = False) -> None:
        """A speech model needs no mask, since its project never pads a waveform."""
        super().__init__(request)
        self._keeps_mask = keeps_mask
        self.network, self.missing_weights = load_network(request.source, class_name)
        self._maker = Sounds(request, self.network.config)
        extractor = self._maker.extractor
        window_seconds = getattr(extractor, "chunk_length", None) or max(_SECONDS)
        self._items = []
        for number, seconds in enumerate(_SECONDS):
            path = request.folder / f"sound{number}.wav"
            samples = _babble(min(seconds, window_seconds), extractor.sampling_rate)
            _write_sound(path, samples, extractor.sampling_rate)
            self._items.append({"audio": str(path)})

    def _network_inputs(self, features: Any) -> Arrays:
        names = [self.network.main_input_name]
        if self._keeps_mask:
            names = list(inspect.signature(self.network.forward).parameters)
        return {name: np.asarray(features[name]) for name in names if name in features}

    def single_items(self) -> list[RawItem]:
        return self._items

    def feeds(self, sample: RawSample) -> Arrays:
        extractor = self._maker.extractor
        samples = _read_sound(sample.item["audio"])
        features = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")
        return self._network_inputs(features)

    def batches(self) -> list[Arrays]:
        made = [self._maker.make(count, variant) for variant, count in enumerate(_ROW_COUNTS)]
        return [self._network_inputs(features) for features in made]
