"""Key-value caches that stay on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...cache import Cache
from ...spec import Decoder, SessionSpec
from .installation import runtime

_MASK_STEP = 64  # tokens between two changes of its shape


class GrowingCache(Cache):
    """Each run's outputs are the next one's inputs."""

    def __init__(
        self, decoder: Decoder, spec: SessionSpec, binding: Any, run: Callable[[Any], Any]
    ) -> None:
        super().__init__(decoder, run)
        if decoder.min_capacity and not decoder.in_place:
            raise ValueError(
                "The model has a windowed cache, which this provider cannot keep. Use cpu, or "
                "export the checkpoint with gpux convert."
            )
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

    def _step(self, tokens: Sequence[int]) -> np.ndarray:
        for present in self.decoder.presents.values():
            self._binding.bind_output(present, *self._place)
        self._advance(self._feeds(tokens))
        logits, *values = self._binding.get_outputs()
        self._values, self._past = dict(zip(self.decoder.presents, values, strict=True)), {}
        self._length = len(self.tokens) + len(tokens)
        for name, value in self._values.items():
            self._binding.bind_ortvalue_input(name, value)
        return np.asarray(logits.numpy())


class FixedCache(GrowingCache):
    """One buffer is both input and output, so that no run copies the tokens before it."""

    _capacity = _held_at = 0
    _held: dict[str, np.ndarray] = {}

    def _cut(self, length: int, capacity: int) -> None:
        if capacity <= self._capacity:
            return  # the mask says how much of the buffer counts
        capacity = max(capacity, self.decoder.min_capacity)
        old = self._fetch() if length else {}
        for name, buffer in self._blank(capacity).items():
            if length:
                buffer[self._first(name, length)] = old[name][self._first(name, length)]
            value = runtime().OrtValue.ortvalue_from_numpy(buffer, *self._place)
            self._binding.bind_ortvalue_input(name, value)
            self._binding.bind_ortvalue_output(self.decoder.presents[name], value)
            self._values[name] = value
        self._capacity = capacity

    def _step(self, tokens: Sequence[int]) -> np.ndarray:
        if self._held and len(tokens) == 1 and self._held_at == len(self.tokens):
            return self._step_in_place(tokens[0])
        feeds, self._held = self._feeds(tokens), {}
        self._advance(feeds)
        logits = np.asarray(self._binding.get_outputs_as_ortvaluevector()[0].numpy())
        if len(tokens) == 1 and self.decoder.pads_mask and self._place[0] == "cpu":
            self._hold(feeds | {self.decoder.logits: np.empty_like(logits)})
        return logits

    def _hold(self, tensors: dict[str, np.ndarray]) -> None:
        """Bind tensors that the next tokens only write to.

        While no shape changes, ONNX Runtime also reuses its plan of the run's memory.
        """
        self._held, self._held_at, mask = tensors, len(self.tokens) + 1, str(self.decoder.mask)
        room = min(_MASK_STEP, self._capacity - self._held_at)
        tensors[mask] = np.pad(tensors[mask], [(0, 0), (0, room)])
        for name, tensor in tensors.items():
            is_output = name == self.decoder.logits
            bind = self._binding.bind_output if is_output else self._binding.bind_input
            bind(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)

    def _step_in_place(self, token: int) -> np.ndarray:
        decoder, held, place = self.decoder, self._held, self._held_at
        mask = held[str(decoder.mask)]
        held[decoder.ids][0, 0], mask[0, place] = token, 1
        if decoder.positions:
            held[decoder.positions][0, 0] = place
        self._run(self._binding)
        self._held_at = place + 1 if place + 1 < mask.shape[1] else -1
        return held[decoder.logits]
