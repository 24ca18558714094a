"""Rounding a convolution's weights by GPTQ, and moving the mean error into its bias."""

from typing import NamedTuple

import numpy as np

from gpux_tui.variants.concats import ChannelMap
from gpux_tui.variants.gptq import damp, error_feedback, round_rows
from gpux_tui.variants.patches import PatchMoments

_DAMPING = 0.05  # Images give many more samples than a text does, so they need less.


class Filters(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


def _round_group(filters: np.ndarray, covariance: np.ndarray, max_level: int) -> np.ndarray:
    """Round each row to multiples of its own step, which is set by its largest weight."""
    peaks = np.abs(filters).max(axis=1)
    steps = np.where(peaks > 0, peaks / max_level, 1)
    exact = (filters.T / steps).astype(np.float32)
    # The quantizer finds each step again from the largest weight, so that one must not move.
    is_peak = np.abs(filters.T) == peaks
    nearest = np.rint(exact)
    lowest = np.where(is_peak, nearest, -max_level)
    highest = np.where(is_peak, nearest, max_level)

    def round_row(row: int, target: np.ndarray) -> np.ndarray:
        return np.asarray(np.minimum(np.maximum(np.rint(target), lowest[row]), highest[row]))

    damped, diagonal = damp(covariance, _DAMPING)
    order = np.argsort(-diagonal, kind="stable")
    levels = round_rows(exact, order, error_feedback(damped, order), round_row)
    return np.asarray((levels * steps).T)


def round_filters(
    original: Filters, moments: PatchMoments, max_level: int, channel_map: ChannelMap | None = None
) -> Filters:
    """Return weights that `max_level` steps to each side hold exactly, and a bias to suit them.

    With `channel_map`, they are for the apparent values of a Concat that copies bytes.
    """
    means = moments.means
    groups, width = means.shape
    filters = original.weight.astype(np.float64).reshape(groups, -1, width)
    gains = np.ones(width)
    offsets = np.zeros(width)
    if channel_map:
        gains, offsets = (np.repeat(part, width // len(part)) for part in channel_map)

    rounded = np.empty_like(filters)
    for group in range(groups):
        covariance = moments.covariance(group)
        covariance /= gains
        covariance /= gains[:, None]
        rounded[group] = _round_group(filters[group] * gains, covariance, max_level)
    apparent_means = (means - offsets) / gains
    mean_errors = filters @ means[..., None] - rounded @ apparent_means[..., None]
    bias = original.bias + mean_errors.ravel()
    dtype = original.weight.dtype
    return Filters(rounded.reshape(original.weight.shape).astype(dtype), bias.astype(dtype))
