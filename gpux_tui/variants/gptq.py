"""GPTQ (Frantar et al., 2022): each weight is rounded so as to make up for the errors before it.

What a layer's output loses depends on which of its inputs are large and which move together. That
is the second moment of its inputs, measured on real ones.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from gpux_tui.model.tensors import Source
from gpux_tui.variants.calibrating import observe

_LEVELS = 15
_DAMPING = 0.2  # of a usual input's moment, since a short text fits too few directions
_SHRINKS = (1.0, 0.94, 0.88, 0.82, 0.76)  # of a block's range
_ROWS = 32  # whose errors are passed on together
_COLUMNS = 4096  # that are rounded together
_MOST_MOMENTS = 2**28  # values in memory at once; more take another pass over the inputs
_LEAST_SCALE = 2.0**-24  # that float16 holds


class Rounded(NamedTuple):
    """As MatMulNBits takes them, but for the type of the scales."""

    packed: np.ndarray
    scales: np.ndarray
    zero_points: np.ndarray


def second_moments(
    proto: ModelProto, source: Source, widths: dict[str, int], inputs: Sequence[Path]
) -> Iterator[tuple[str, np.ndarray]]:
    """For each value in `widths`, which gives the size of its last axis."""
    waiting = list(widths)
    while waiting:
        sizes = np.cumsum([widths[name] ** 2 for name in waiting])
        count = max(int(np.searchsorted(sizes, _MOST_MOMENTS)), 1)
        names, waiting = waiting[:count], waiting[count:]
        sums = {name: np.zeros((widths[name],) * 2, np.float32) for name in names}
        for values in observe(proto, source, names, inputs):
            for name, value in zip(names, values, strict=True):
                rows = np.nan_to_num(value.reshape(-1, widths[name]), posinf=0, neginf=0)
                sums[name] += rows.T @ rows
        yield from ((name, sums.pop(name)) for name in names)


def _grids(blocks: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scale and zero point of each block that lose least, of a few narrower ranges."""
    low, high = np.minimum(blocks.min(1), 0), np.maximum(blocks.max(1), 0)
    least, best = np.full_like(low, np.inf), (np.ones_like(low), np.zeros_like(low))
    for shrink in _SHRINKS:
        scales = (shrink * (high - low) / _LEVELS).clip(_LEAST_SCALE, np.finfo(np.float16).max)
        scales = scales.astype(np.float16).astype(np.float32)
        points = np.rint(_LEVELS / 2 - (low + high) / 2 / scales).clip(0, _LEVELS)
        steps = blocks / scales[:, None]
        steps -= np.rint(steps).clip(-points[:, None], _LEVELS - points[:, None])
        loss = (importance[:, None] @ np.square(steps, out=steps))[:, 0] * scales**2
        best = np.where(loss < least, scales, best[0]), np.where(loss < least, points, best[1])
        least = np.minimum(loss, least)
    return best


def _pack(levels: np.ndarray) -> np.ndarray:
    """Two to a byte along the last axis, the first in the low bits."""
    even = np.pad(levels.astype(np.uint8), [(0, 0), (0, levels.shape[1] % 2)])
    return np.asarray(even[:, ::2] | even[:, 1::2] << 4)


def _round_columns(
    weight: np.ndarray, importance: np.ndarray, order: np.ndarray, carry: np.ndarray, block: int
) -> Rounded:
    padding = -len(weight) % block
    blocks = np.pad(weight, [(0, padding), (0, 0)]).reshape(-1, block, weight.shape[1])
    scales, points = _grids(blocks, np.pad(importance, (0, padding)).reshape(-1, block))
    levels = np.repeat(points, block, axis=0)
    weight, errors = weight[order], np.zeros_like(weight, order="C")
    for start in range(0, len(weight), _ROWS):
        rows = slice(start, start + _ROWS)
        wanted = weight[rows] + carry[rows, :start] @ errors[:start]
        for row, value in enumerate(wanted, start):
            scale, point = scales[order[row] // block], points[order[row] // block]
            value += carry[row, start:row] @ errors[start:row]
            level = np.minimum(np.maximum(np.rint(value / scale) + point, 0), _LEVELS)
            levels[order[row]], errors[row] = level, weight[row] - (level - point) * scale
    packed = _pack(levels.T).reshape(weight.shape[1], -1, block // 2)
    return Rounded(packed, scales.T.astype(np.float16), _pack(points.T))


def round_weight(weight: np.ndarray, moments: np.ndarray, block: int) -> Rounded:
    """`weight` has a row for each input. Those of the largest inputs are rounded first."""
    damped = moments.astype(np.float64)
    diagonal = damped.diagonal().copy()
    diagonal += max(_DAMPING * np.median(diagonal), 1e-4 * diagonal.mean()) or 1
    np.fill_diagonal(damped, diagonal + 1e-4 * damped.diagonal())  # against float32's rounding
    order = np.argsort(-diagonal, kind="stable")
    # Factored from the last row up, so that a row's target depends only on earlier rows' errors.
    factor = np.linalg.cholesky(damped[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
    carry = np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)
    importance = (diagonal / diagonal.max()).astype(np.float32)
    parts = [
        _round_columns(weight[:, start : start + _COLUMNS], importance, order, carry, block)
        for start in range(0, weight.shape[1], _COLUMNS)
    ]
    return Rounded(*map(np.concatenate, zip(*parts, strict=True)))
