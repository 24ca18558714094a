"""Key-value caches that stay on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...cache import Cache
from ...spec import Decoder, SessionSpec
from .installation import runtime


class GrowingCache(Cache):
    """Each run's outputs are the next one's inputs."""

    def __init__(
        self, decoder: Decoder, spec: SessionSpec, binding: Any, run: Callable[[Any], Any]
    ) -> None:
        super().__init__(decoder, run)
        self._binding, self._place = binding, (spec.device_memory, spec.device)
        self._values: dict[str, Any] = {}  # on the device
        self._length = 0  # of those
        binding.bind_output(decoder.logits)  # which makes it the first

    def _fetch(self) -> dict[str, np.ndarray]:
        tensors = self._binding.copy_outputs_to_cpu()[1:]
        return dict(zip(self.decoder.presents, tensors, strict=True))

    def _cut(self, length: int, capacity: int) -> None:
        if length == self._length > 0:
            return
        self._past = self._fetch() if length else self._blank(0)
        super()._cut(length, capacity)
        for name, tensor in self._past.items():
            self._binding.bind_cpu_input(name, tensor)
        self._length = length

    def _advance(self, feeds: dict[str, np.ndarray]) -> None:
        for name, tensor in feeds.items():
            self._binding.bind_cpu_input(name, tensor)
        self._binding.bind_output(self.decoder.logits)  # or the last run's shape would be expected
        self._run(self._binding)

    def _step(self, feeds: dict[str, np.ndarray]) -> np.ndarray:
        for present in self.decoder.presents.values():
            self._binding.bind_output(present, *self._place)
        self._advance(feeds)
        logits, *values = self._binding.get_outputs()
        self._values, self._past = dict(zip(self.decoder.presents, values, strict=True)), {}
        self._length = len(self.tokens) + feeds[self.decoder.ids].size
        for name, value in self._values.items():
            self._binding.bind_ortvalue_input(name, value)
        return np.asarray(logits.numpy())


class FixedCache(GrowingCache):
    """One buffer is both input and output, so that no run copies the tokens before it."""

    _capacity = 0

    def _cut(self, length: int, capacity: int) -> None:
        if capacity <= self._capacity:
            return  # the mask says how much of the buffer counts
        old = self._fetch() if length else {}
        for name, buffer in self._blank(capacity).items():
            if length:
                buffer[self._first(name, length)] = old[name][self._first(name, length)]
            value = runtime().OrtValue.ortvalue_from_numpy(buffer, *self._place)
            self._binding.bind_ortvalue_input(name, value)
            self._binding.bind_ortvalue_output(self.decoder.presents[name], value)
            self._values[name] = value
        self._capacity = capacity

    def _step(self, feeds: dict[str, np.ndarray]) -> np.ndarray:
        self._advance(feeds)
        return np.asarray(self._binding.get_outputs_as_ortvaluevector()[0].numpy())
