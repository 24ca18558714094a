"""Finding out what the mask of an attention does, by computing it for random inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpux_tui.model.graph import Value
from gpux_tui.model.shapes.folding import READ_SHAPE_ONLY
from gpux_tui.variants.computing import compute
from gpux_tui.variants.matching import require

HIDDEN_SCORE = -1000.0  # A token with this score or a lower one gets no weight.

# These cannot compare the positions of two tokens. An operator that can may be making a sliding
# window, which hides nothing in a short input and so would go unnoticed.
_POSITION_BLIND = ("Add", "And", "Cast", "Expand", "Identity", "Mul", "Not", "Or", "Sub", "Where")


@dataclass(frozen=True)
class Mask:
    value: Value  # For each pair of tokens it has either a boolean, or else 0 or a very low score.
    is_inverted: bool = False  # If this is set, true stands for a hidden token.
    is_padding: bool = False  # A padding mask is an input of the model, with 1 for each real token.


class _RecordingValues(dict[Value, np.ndarray]):
    """The known values for `compute`, with a record of those that it reads."""

    def __init__(self, values: dict[Value, np.ndarray]) -> None:
        super().__init__(values)
        self.read: set[Value] = set()

    def __getitem__(self, value: Value) -> np.ndarray:
        self.read.add(value)
        return super().__getitem__(value)


def _random_bits(inputs: Sequence[Value]) -> dict[Value, np.ndarray]:
    """Fill each integer or boolean input with random zeros and ones."""
    random = np.random.default_rng(0)
    return {
        value: random.integers(2, size=value.type.sizes).astype(value.dtype)
        for value in inputs
        if value.dtype.startswith(("int", "uint", "bool"))
    }


def _is_square(value: Value | None, length: int) -> bool:
    """Tell whether a value has an element for each pair of tokens."""
    if value is None or value.type.sizes is None:
        return False
    return value.type.sizes[-2:] == (length, length)


def _may_compare_positions(value: Value, length: int) -> bool:
    node = value.producer
    if not _is_square(value, length) or node is None or node.op_type in READ_SHAPE_ONLY:
        return False
    if node.op_type in ("Reshape", "Slice", "Unsqueeze"):
        return not _is_square(node.inputs[0], length)
    return node.op_type not in _POSITION_BLIND


def _visible_pairs(mask: np.ndarray, is_inverted: bool) -> np.ndarray:
    """Return true for each pair of tokens that a mask lets through."""
    if mask.dtype == bool:
        return ~mask if is_inverted else mask
    require(np.all((mask == 0) | (mask <= HIDDEN_SCORE)))
    return np.asarray(mask == 0)


def _is_padding_input(value: Value, content: np.ndarray, visible: np.ndarray) -> bool:
    """Tell whether the visible tokens are exactly those that a model input marks with 1."""
    batch, _, length, _ = visible.shape
    if "mask" not in value.name or value.shape != (batch, length):
        return False
    return bool(np.all(visible == content.astype(bool)[:, None, None]))


def read_mask(
    value: Value,
    is_inverted: bool,
    scores_shape: tuple[int, ...],
    batch: int,
    inputs: Sequence[Value],
) -> Mask | None:
    """Describe a mask, or return None if it never hides a token.

    Raise LookupError if it does anything other than hide the same tokens from every head.
    """
    length = scores_shape[-1]
    known = _RecordingValues(_random_bits(inputs))
    mask = compute(value, known)
    visible = _visible_pairs(mask, is_inverted)
    visible = np.broadcast_to(visible, scores_shape).reshape(batch, -1, length, length)
    inputs_read = [model_input for model_input in inputs if model_input in known.read]

    if not any(_may_compare_positions(step, length) for step in known):
        if not inputs_read and visible.all():
            return None
        if len(inputs_read) == 1:
            (only_input,) = inputs_read
            if _is_padding_input(only_input, known[only_input], visible):
                return Mask(only_input, is_padding=True)

    has_head_axis = mask.ndim >= 3 and mask.shape[-3] != 1
    require(len(scores_shape) == 4 and not has_head_axis)
    return Mask(value, is_inverted)
