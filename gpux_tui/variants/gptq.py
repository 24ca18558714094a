"""GPTQ (Frantar et al., 2022), which rounds each weight so as to make up for earlier errors.

What a layer's output loses depends on which of its inputs are large and which move together. That
is the second moment of its inputs, which is measured on real ones.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from onnx import ModelProto, NodeProto

from gpux_tui.base.files import cache_key
from gpux_tui.model.tensors import Source
from gpux_tui.variants.layers import (
    has_transposed_weight,
    weight_of,
    weights_by_name,
    why_no_layers,
)
from gpux_tui.variants.probing import probe_values

# ONNX Runtime's quantizer turns the largest weight of each channel into one of these.
MAX_7_BIT_LEVEL = 64
MAX_8_BIT_LEVEL = 127
_MAX_LEVEL = 15  # This is the highest level of a 4-bit weight.
_RANGE_SHARES = (1.0, 0.94, 0.88, 0.82, 0.76)  # A block's range is tried at each of these.
_MIN_SCALE = 2.0**-24  # This is the smallest number that float16 holds.
_MAX_SCALE = np.finfo(np.float16).max

# A short text spans too few directions, so this share of the median moment is added to each one.
_DAMPING = 0.2
_MIN_DAMPING = 1e-4  # This is a share of the mean moment.
_ROUNDING_MARGIN = 1e-4  # This keeps the moments positive definite despite float32's rounding.

_ROWS_AT_ONCE = 32  # These take over the errors of all earlier rows in one matrix product.
_COLUMNS_AT_ONCE = 4096
# This many are in memory at once. More take another pass over the inputs.
_MAX_MOMENT_ELEMENTS = 2**28


class QuantizedWeight(NamedTuple):
    """A weight as MatMulNBits takes it, except that the scales may be float16."""

    packed: np.ndarray
    scales: np.ndarray
    zero_points: np.ndarray | None = None  # A symmetric weight has none.

    def save(self, file: Path) -> None:
        arrays = [array for array in self if array is not None]
        np.savez(file, *arrays)

    @classmethod
    def load(cls, file: Path) -> Self:
        with np.load(file) as arrays:
            return cls(*arrays.values())


def second_moments(
    proto: ModelProto, source: Source, widths: dict[str, int], inputs: Sequence[Path]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the second moments of each value. `widths` gives its last axis."""
    waiting = list(widths)
    while waiting:
        elements = np.cumsum([widths[name] ** 2 for name in waiting])
        count = max(int(np.searchsorted(elements, _MAX_MOMENT_ELEMENTS)), 1)
        names = waiting[:count]
        waiting = waiting[count:]

        moments = {name: np.zeros((widths[name], widths[name]), np.float32) for name in names}
        for values in probe_values(proto, source, names, inputs):
            for name, value in zip(names, values, strict=True):
                rows = np.nan_to_num(value.reshape(-1, widths[name]), posinf=0, neginf=0)
                moments[name] += rows.T @ rows
        for name in names:
            yield name, moments.pop(name)


def layer_moments(
    proto: ModelProto, source: Source, layers: Sequence[NodeProto], inputs: Sequence[Path]
) -> Iterator[tuple[NodeProto, np.ndarray]]:
    """Yield each layer with the second moments of its input."""
    if not layers:
        raise ValueError(why_no_layers(proto.graph, "float32 layer to calibrate"))
    weights = weights_by_name(proto.graph)
    layers_by_input: dict[str, list[NodeProto]] = defaultdict(list)
    widths = {}
    for node in layers:
        rows, columns = weight_of(node, weights).dims
        layers_by_input[node.input[0]].append(node)
        widths[node.input[0]] = columns if has_transposed_weight(node) else rows
    for done, (name, moments) in enumerate(second_moments(proto, source, widths, inputs)):
        print(f"rounding, {done / len(widths):.0%} done", flush=True)
        for node in layers_by_input[name]:
            yield node, moments


def gptq_file(folder: Path, layer: NodeProto) -> Path:
    return folder / f"{cache_key(layer.name)}.npz"


def _choose_scales(blocks: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and zero point that lose the least for each block, of a few ranges.

    `blocks` is [blocks, block size, columns], and `importance` is [blocks, block size].
    """
    low = np.minimum(blocks.min(axis=1), 0)
    high = np.maximum(blocks.max(axis=1), 0)
    min_loss = np.full_like(low, np.inf)
    best_scales = np.ones_like(low)
    best_zero_points = np.zeros_like(low)
    for share in _RANGE_SHARES:
        scales = (share * (high - low) / _MAX_LEVEL).clip(_MIN_SCALE, _MAX_SCALE)
        # The scales are rounded as they will be stored.
        scales = scales.astype(np.float16).astype(np.float32)
        middle = (low + high) / 2
        zero_points = np.rint(_MAX_LEVEL / 2 - middle / scales).clip(0, _MAX_LEVEL)

        # The errors are in units of the scale, and are computed in place to save memory.
        errors = blocks / scales[:, None]
        errors -= np.rint(errors).clip(-zero_points[:, None], _MAX_LEVEL - zero_points[:, None])
        np.square(errors, out=errors)
        loss = (importance[:, None] @ errors)[:, 0] * scales**2

        is_better = loss < min_loss
        best_scales = np.where(is_better, scales, best_scales)
        best_zero_points = np.where(is_better, zero_points, best_zero_points)
        min_loss = np.minimum(loss, min_loss)
    return best_scales, best_zero_points


def _pack(levels: np.ndarray) -> np.ndarray:
    """Pack each row at two levels to a byte, with the first in the low bits."""
    padding = levels.shape[1] % 2
    padded = np.pad(levels.astype(np.uint8), [(0, 0), (0, padding)])
    return np.asarray(padded[:, ::2] | (padded[:, 1::2] << 4))


def round_rows(
    weight: np.ndarray,
    order: np.ndarray,
    feedback: np.ndarray,
    round_row: Callable[[int, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Round the rows in this order. The i-th takes over `feedback[i, j]` of the j-th's error.

    `round_row` gets a row's index and the values that it should have, and returns those it can.
    """
    rounded = np.empty_like(weight, order="C")
    ordered = weight[order]
    errors = np.zeros_like(weight, order="C")
    for start in range(0, len(weight), _ROWS_AT_ONCE):
        group = slice(start, start + _ROWS_AT_ONCE)
        targets = ordered[group] + feedback[group, :start] @ errors[:start]
        for index, target in enumerate(targets, start):
            target += feedback[index, start:index] @ errors[start:index]
            row = order[index]
            rounded[row] = round_row(row, target)
            errors[index] = ordered[index] - rounded[row]
    return rounded


def _round_columns(
    weight: np.ndarray,
    importance: np.ndarray,
    order: np.ndarray,
    feedback: np.ndarray,
    block_size: int,
) -> QuantizedWeight:
    rows, columns = weight.shape
    padding = -rows % block_size
    blocks = np.pad(weight, [(0, padding), (0, 0)]).reshape(-1, block_size, columns)
    block_importance = np.pad(importance, (0, padding)).reshape(-1, block_size)
    scales, zero_points = _choose_scales(blocks, block_importance)

    # Levels start at the zero points, so that the padding stands for zero.
    levels = np.repeat(zero_points, block_size, axis=0)

    def round_row(row: int, target: np.ndarray) -> np.ndarray:
        scale = scales[row // block_size]
        zero_point = zero_points[row // block_size]
        level = np.rint(target / scale) + zero_point
        levels[row] = np.minimum(np.maximum(level, 0), _MAX_LEVEL)
        return np.asarray((levels[row] - zero_point) * scale)

    round_rows(weight, order, feedback, round_row)
    packed = _pack(levels.T).reshape(columns, -1, block_size // 2)
    return QuantizedWeight(packed, scales.T.astype(np.float16), _pack(zero_points.T))


def error_feedback(moments: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return how much of each earlier row's rounding error a row must make up for."""
    # Factoring from the last row up makes a row's target depend only on earlier rows' errors.
    backwards = order[::-1]
    factor = np.linalg.cholesky(moments[np.ix_(backwards, backwards)])[::-1, ::-1]
    return np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)


def damp(moments: np.ndarray, share_of_median: float) -> tuple[np.ndarray, np.ndarray]:
    """Return moments that are safe to factor, and how much each input then counts."""
    damped = moments.astype(np.float64)
    measured = damped.diagonal().copy()
    damping = max(share_of_median * np.median(measured), _MIN_DAMPING * measured.mean())
    diagonal = measured + (damping or 1)
    np.fill_diagonal(damped, diagonal + _ROUNDING_MARGIN * measured)
    return damped, diagonal


def round_weight(weight: np.ndarray, moments: np.ndarray, block_size: int) -> QuantizedWeight:
    """Round a weight with a row for each input to 4 bits, starting with the largest inputs."""
    damped, diagonal = damp(moments, _DAMPING)
    order = np.argsort(-diagonal, kind="stable")
    feedback = error_feedback(damped, order)
    importance = (diagonal / diagonal.max()).astype(np.float32)
    parts = []
    for start in range(0, weight.shape[1], _COLUMNS_AT_ONCE):
        columns = weight[:, start : start + _COLUMNS_AT_ONCE]
        parts.append(_round_columns(columns, importance, order, feedback, block_size))
    packed, scales, zero_points = zip(*parts, strict=True)
    return QuantizedWeight(
        np.concatenate(packed), np.concatenate(scales), np.concatenate(zero_points)
    )


def round_to_channel_scales(
    weight: np.ndarray, moments: np.ndarray, max_level: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the signed levels of a weight with a row for each input, and each column's scale."""
    damped, diagonal = damp(moments, _DAMPING)
    order = np.argsort(-diagonal, kind="stable")
    magnitudes = np.abs(weight)
    scales = magnitudes.max(axis=0) / max_level
    scales[scales == 0] = 1
    peak_rows = magnitudes.argmax(axis=0)

    def round_row(row: int, target: np.ndarray) -> np.ndarray:
        levels = np.rint(target / scales).clip(-max_level, max_level)
        # A quantizer finds the scale from the largest weight, so that one must stay as it is.
        return np.asarray(np.where(peak_rows == row, weight[row], levels * scales))

    rounded = round_rows(weight, order, error_feedback(damped, order), round_row)
    return np.rint(rounded / scales).astype(np.int8), scales
