"""Key-value caches that stay on the device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...cache import Cache
from ...spec import Decoder, SessionSpec
from .installation import runtime

_MASK_PADDING = 64  # The padded mask keeps its shape for this many tokens.


class GrowingCache(Cache):
    """A cache in which the outputs of each run are bound as the inputs of the next."""

    def __init__(
        self, decoder: Decoder, spec: SessionSpec, binding: Any, run: Callable[[Any], Any]
    ) -> None:
        super().__init__(decoder, run)
        if decoder.min_capacity and not decoder.in_place:
            raise ValueError(
                "The model has a windowed cache, which this provider cannot keep. Use cpu, or "
                "export the checkpoint with gpux convert."
            )
        self._binding = binding
        self._device_type = spec.device_memory
        self._device_id = spec.device
        self._device_values: dict[str, Any] = {}
        self._attended_values: dict[str, Any] = {}  # The binding does not keep their memory alive.
        self._device_length = 0  # The values on the device have this many positions.
        binding.bind_output(decoder.logits)  # This makes the logits the first output.

    def attend_to(self, encoded: dict[str, np.ndarray]) -> None:
        super().attend_to(encoded)
        for name, tensor in self._attended.items():
            value = runtime().OrtValue.ortvalue_from_numpy(
                tensor, self._device_type, self._device_id
            )
            self._attend(name, value)

    def _attend(self, name: str, value: Any) -> None:
        self._binding.bind_ortvalue_input(name, value)
        self._attended_values[name] = value

    def _copy_from_device(self) -> dict[str, np.ndarray]:
        _logits, *tensors = self._binding.copy_outputs_to_cpu()
        return dict(zip(self.decoder.presents, tensors, strict=False))

    def _truncate(self, length: int, capacity: int) -> None:
        if length == 0:
            self._past = self._zeros(0)
        elif length == self._device_length:
            return
        else:
            self._past = self._copy_from_device()
        super()._truncate(length, capacity)
        for name, tensor in self._past.items():
            self._binding.bind_cpu_input(name, tensor)
        self._device_length = length

    def _bind_and_run(self, feeds: dict[str, np.ndarray]) -> None:
        for name, tensor in feeds.items():
            self._binding.bind_cpu_input(name, tensor)
        # Bind the logits again, or ONNX Runtime would expect the shape of the last run.
        self._binding.bind_output(self.decoder.logits)
        self._run(self._binding)

    def _step(self, tokens: Sequence[int]) -> np.ndarray:
        decoder = self.decoder
        for output in (*decoder.presents.values(), *decoder.from_first_run.values()):
            self._binding.bind_output(output, self._device_type, self._device_id)
        self._bind_and_run(self._feeds(tokens))
        logits, *values = self._binding.get_outputs()
        self._past = {}
        self._device_values = dict(zip(decoder.presents, values, strict=False))
        if not self.tokens:
            later_values = values[len(decoder.presents) :]
            for name, value in zip(decoder.from_first_run, later_values, strict=True):
                self._attend(name, value)
        self._device_length = len(self.tokens) + len(tokens)
        for name, value in self._device_values.items():
            self._binding.bind_ortvalue_input(name, value)
        return np.asarray(logits.numpy())


class FixedCache(GrowingCache):
    """A cache whose buffers are both input and output, so that no run copies earlier tokens.

    On CPU, the other inputs and the logits also stay bound from one decoded token to the next.
    While no shape changes, ONNX Runtime reuses its plan of the run's memory too.
    """

    def __init__(
        self, decoder: Decoder, spec: SessionSpec, binding: Any, run: Callable[[Any], Any]
    ) -> None:
        super().__init__(decoder, spec, binding, run)
        self._capacity = 0
        self._decode_tensors: dict[str, np.ndarray] = {}
        self._decode_position: int | None = None  # Those tensors suit a token at this position.

    def _truncate(self, length: int, capacity: int) -> None:
        if capacity <= self._capacity:
            return  # The mask says how much of the buffer counts.
        capacity = max(capacity, self.decoder.min_capacity)
        old_buffers = self._copy_from_device() if length else {}
        for name, buffer in self._zeros(capacity).items():
            if length:
                prefix = self._prefix_index(name, length)
                buffer[prefix] = old_buffers[name][prefix]
            value = runtime().OrtValue.ortvalue_from_numpy(
                buffer, self._device_type, self._device_id
            )
            self._binding.bind_ortvalue_input(name, value)
            self._binding.bind_ortvalue_output(self.decoder.presents[name], value)
            self._device_values[name] = value
        self._capacity = capacity

    def _step(self, tokens: Sequence[int]) -> np.ndarray:
        is_decoding = len(tokens) == 1
        if is_decoding and self._decode_position == len(self.tokens):
            return self._decode_in_place(tokens[0])
        self._decode_tensors = {}
        self._decode_position = None
        feeds = self._feeds(tokens)
        self._bind_and_run(feeds)
        outputs = self._binding.get_outputs_as_ortvaluevector()
        logits = np.asarray(outputs[0].numpy())
        if is_decoding and self.decoder.pads_mask and self._device_type == "cpu":
            self._bind_decode_tensors(feeds | {self.decoder.logits: np.empty_like(logits)})
        return logits

    def _bind_decode_tensors(self, tensors: dict[str, np.ndarray]) -> None:
        """Bind these tensors by address, so that the next tokens only have to write to them."""
        next_position = len(self.tokens) + 1
        padding = min(_MASK_PADDING, self._capacity - next_position)
        mask_name = str(self.decoder.mask)
        tensors[mask_name] = np.pad(tensors[mask_name], [(0, 0), (0, padding)])
        for name, tensor in tensors.items():
            is_output = name == self.decoder.logits
            bind = self._binding.bind_output if is_output else self._binding.bind_input
            bind(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)
        self._decode_tensors = tensors
        self._decode_position = next_position

    def _decode_in_place(self, token: int) -> np.ndarray:
        decoder = self.decoder
        tensors = self._decode_tensors
        position = len(self.tokens)
        mask = tensors[str(decoder.mask)]
        mask[0, position] = 1
        tensors[decoder.ids][0, 0] = token
        if decoder.positions:
            tensors[decoder.positions][0, 0] = position
        self._run(self._binding)
        mask_is_full = position + 1 >= mask.shape[1]
        self._decode_position = None if mask_is_full else position + 1
        return tensors[decoder.logits]
