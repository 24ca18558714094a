"""What the mask of an attention does, found by computing it for random inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpux_tui.model.graph import Value
from gpux_tui.model.shapes.folding import READ_SHAPE_ONLY
from gpux_tui.variants.computing import compute

HIDDEN = -1000.0  # a score at or below it gets no weight
# These cannot compare two tokens' places, as a sliding window does that short inputs never leave.
_SPREADING = ("Add", "And", "Cast", "Expand", "Identity", "Mul", "Not", "Or", "Sub", "Where")


@dataclass(frozen=True)
class Mask:
    value: Value  # 0 or a very low score for each pair of tokens, or true and false
    hides: bool = False  # whether true stands for a hidden token
    is_padding: bool = False  # whether it is an input of the model, with 1 for each real token


def _only_spreads(value: Value, length: int) -> bool:
    def is_square(each: Value | None) -> bool:
        return bool(each and (each.type.sizes or ())[-2:] == (length, length))

    node = value.producer
    if not is_square(value) or node is None or node.op_type in READ_SHAPE_ONLY:
        return True
    if node.op_type in ("Reshape", "Slice", "Unsqueeze"):
        return is_square(node.inputs[0])
    return node.op_type in _SPREADING


class _Inputs(dict[Value, np.ndarray]):
    """Notes which of the values in it are read."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        random = np.random.default_rng(0)
        whole = (each for each in inputs if each.dtype.startswith(("int", "uint", "bool")))
        super().__init__(
            (each, random.integers(2, size=each.type.sizes).astype(each.dtype)) for each in whole
        )
        self.read: set[Value] = set()

    def __getitem__(self, value: Value) -> np.ndarray:
        self.read.add(value)
        return super().__getitem__(value)


def read_mask(
    value: Value, hides: bool, scores: tuple[int, ...], batch: int, inputs: Sequence[Value]
) -> Mask | None:
    """None if it never hides a token. Raises LookupError if it does anything else but hide some."""
    known, length = _Inputs(inputs), scores[-1]
    found = compute(value, known)
    if found.dtype != bool and not np.all((found == 0) | (found <= HIDDEN)):
        raise LookupError
    shown = (found != hides) if found.dtype == bool else found == 0
    shown = np.broadcast_to(shown, scores).reshape(batch, -1, length, length)
    read = [each for each in inputs if each in known.read]
    if all(_only_spreads(each, length) for each in known):
        if not read and shown.all():
            return None
        is_mask = len(read) == 1 and "mask" in read[0].name and read[0].shape == (batch, length)
        if is_mask and np.all(shown == known[read[0]].astype(bool)[:, None, None]):
            return Mask(read[0], is_padding=True)
    if len(scores) != 4 or math.prod(found.shape[-3:-2]) != 1:  # a mask for each head
        raise LookupError
    return Mask(value, hides)
