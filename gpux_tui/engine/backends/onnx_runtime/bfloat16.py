"""NumPy has no bfloat16, so outside a session such tensors are held as float32."""

import ctypes
from typing import Any

import numpy as np

from .installation import runtime

TYPE = "tensor(bfloat16)"
_ONNX_TYPE = 16  # TensorProto.BFLOAT16
_NAN_BITS = 0x7FC0
_ITEM_BYTES = 2


def to_value(tensor: Any) -> Any:
    """Round a tensor to bfloat16, and return it as an OrtValue."""
    floats = np.array(tensor, dtype=np.float32, order="C")
    flat = floats.reshape(-1)
    # A bfloat16 is the upper half of a float32. This rounds to the nearest, with ties to even.
    bits = flat.view(np.uint32)
    lowest_kept_bit = (bits >> 16) & 1
    rounded = (bits + 0x7FFF + lowest_kept_bit) >> 16
    halves = np.where(np.isnan(flat), _NAN_BITS, rounded).astype(np.uint16).reshape(floats.shape)
    return runtime().OrtValue.ortvalue_from_numpy_with_onnx_type(halves, _ONNX_TYPE)


def from_value(value: Any) -> np.ndarray:
    """Return a bfloat16 OrtValue as a float32 array."""
    shape = value.shape()
    content = ctypes.string_at(value.data_ptr(), _ITEM_BYTES * int(np.prod(shape)))
    bits = np.frombuffer(content, np.uint16).astype(np.uint32) << 16
    return bits.view(np.float32).reshape(shape)
