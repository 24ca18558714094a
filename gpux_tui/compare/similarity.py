"""Cosine similarity, row by row, in a form that an offset or an outlying channel cannot raise."""

import math
from typing import NamedTuple

import numpy as np

from gpux_tui.compare.scales import LONG_ROW, Scales

_NOISE_LEVEL = 0.05  # A row below this share of the scale, or of the strongest row, is all noise.
# An outlier is over 4 times what 85% of its row stays within, which is 5.8 standard deviations.
_OUTLIER_FACTOR = 4
_BULK_SHARE = 0.85
_WORST_ROW_SLACK = 10  # One row may have this many times its item's mean loss.
_COLLAPSED = 0.5  # A similarity of the whole output counts only below this.
_MIN_SMALL_VALUE = 1e-4
_MIN_ROW_DIFFERENCE = 10  # This is in units of the resolution.
_MAX_MAGNITUDE = 1e50  # Values are clipped to this, or their squares could overflow.
_MAX_EMBEDDING_LENGTH = 8192
_VALUES_AT_ONCE = 2**20


class _RowLayout(NamedTuple):
    """How a tensor divides into the rows that are compared."""

    items: int  # The batch has this many items.
    rows_per_item: int
    row_length: int
    # It is true if each row is a feature map, such as one channel of an image.
    are_maps: bool = False


class _RowKind(NamedTuple):
    are_probabilities: bool
    are_maps: bool
    may_be_embeddings: bool  # Only the direction of an embedding matters.


def _row_layout(shape: tuple[int, ...]) -> _RowLayout:
    while len(shape) > 2 and shape[-1] == 1:
        shape = shape[:-1]
    if len(shape) == 1:
        return _RowLayout(1, 1, shape[0])
    if len(shape) > 3:
        return _RowLayout(shape[0], shape[1], math.prod(shape[2:]), are_maps=True)
    return _RowLayout(shape[0], math.prod(shape[1:-1]), shape[-1])


def _row_kind(layout: _RowLayout, scales: Scales, are_scores: bool) -> _RowKind:
    has_units = are_scores or layout.are_maps or scales.are_probabilities or scales.are_mixed
    has_embedding_length = LONG_ROW <= layout.row_length <= _MAX_EMBEDDING_LENGTH
    may_be_embeddings = has_embedding_length and not has_units
    return _RowKind(scales.are_probabilities, layout.are_maps, may_be_embeddings)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...i,...i->...", first, second))


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    zeros = np.zeros_like(numerator)
    return np.asarray(np.divide(numerator, denominator, out=zeros, where=denominator > 0))


def _cosine(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    norms = np.sqrt(_dot(actual, actual) * _dot(expected, expected))
    return _divide_or_zero(_dot(actual, expected), norms)


def _closeness(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the cosine for rows with the same norm, and less where their norms differ."""
    error = actual - expected
    energy = _dot(actual, actual) + _dot(expected, expected)
    return np.asarray(1 - _divide_or_zero(_dot(error, error), energy))


def _centred(rows: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Subtract from each row the mean of its live values, and set the other values to zero."""
    live_counts = np.maximum(live.sum(-1, keepdims=True), 1)
    means = rows.sum(-1, where=live, keepdims=True) / live_counts
    return np.where(live, rows - means, 0)


def _quantile(rows: np.ndarray, counted: np.ndarray, share: float) -> np.ndarray:
    """Return a quantile of the counted values in each row, or 0 for a row with none."""
    ordered = np.sort(np.where(counted, rows, np.inf))
    index = (share * (counted.sum(-1, keepdims=True) - 1)).astype(int)
    quantiles = np.take_along_axis(ordered, index, -1)
    return np.where(np.isfinite(quantiles), quantiles, 0)


def _robust_cosine(actual: np.ndarray, expected: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Return the cosine around each row's mean, after scaling down its outliers."""
    is_active = live & (expected != 0)
    actual = actual - _quantile(actual, live, 0.5)
    expected = expected - _quantile(expected, live, 0.5)
    deviation = np.abs(expected)
    limit = _OUTLIER_FACTOR * _quantile(deviation, is_active & (deviation > 0), _BULK_SHARE)
    is_outlier = (deviation > limit) & (limit > 0)
    weights = np.divide(limit, deviation, out=np.ones_like(expected), where=is_outlier)
    return _cosine(_centred(actual * weights, live), _centred(expected * weights, live))


def _measure_rows(
    actual: np.ndarray, expected: np.ndarray, live: np.ndarray, kind: _RowKind
) -> np.ndarray:
    """Return four figures for each row, stacked along the first axis.

    They are its similarity as it stands, its similarity around its mean, its energy (the sum of
    its squares), and its variation (the energy of the expected row around its mean).
    """
    actual_centred = _centred(actual, live)
    expected_centred = _centred(expected, live)
    expected_energy = _dot(expected, expected)
    variation = _dot(expected_centred, expected_centred)

    plain = _closeness(actual, expected)
    if kind.may_be_embeddings:
        # A row that is mostly an offset, as a forecast is, is no embedding.
        is_embedding = variation > expected_energy / 2
        plain = np.where(is_embedding, _cosine(actual, expected), plain)

    is_short = expected.shape[-1] < LONG_ROW
    if is_short and kind.are_probabilities:
        centred = plain
    elif is_short:
        centred = _closeness(actual_centred, expected_centred)
    elif kind.are_probabilities or kind.are_maps:
        centred = _cosine(actual_centred, expected_centred)
    else:
        centred = _robust_cosine(actual, expected, live)

    energy = np.maximum(expected_energy, _dot(actual, actual))
    return np.array([plain, centred, energy, variation])


def _row_similarities(
    actual: np.ndarray, expected: np.ndarray, live: np.ndarray, kind: _RowKind, resolution: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the similarity of each row, and whether the row is more than noise."""
    row_count, row_length = expected.shape
    rows_at_once = max(1, _VALUES_AT_ONCE // row_length)
    figures = []
    for start in range(0, row_count, rows_at_once):
        rows = slice(start, start + rows_at_once)
        figures.append(_measure_rows(actual[rows], expected[rows], live[rows], kind))
    plain, centred, energy, variation = np.hstack(figures)

    # A few values that are close together are a near tie, while many are a signal on an offset.
    strongest = min(variation.max(), 1) if row_length >= LONG_ROW else 1
    varies = variation > max(_NOISE_LEVEL**2 * strongest, resolution**2 * row_length)
    similarities = np.minimum(plain, np.where(varies, centred, 1))
    has_signal = energy > _NOISE_LEVEL**2
    return np.where(has_signal, similarities, 1), has_signal


def _worst_item(similarities: np.ndarray, has_signal: np.ndarray, layout: _RowLayout) -> float:
    """Return the lowest mean similarity of any item's rows, or less if one row is far out.

    The tokens of a sentence vary more than their mean does, so a single row has some slack.
    """
    shape = (layout.items, layout.rows_per_item)
    losses = (1 - similarities).reshape(shape)
    mean_losses = _divide_or_zero(losses.sum(-1), has_signal.reshape(shape).sum(-1))
    return float(1 - max(mean_losses.max(), losses.max() / _WORST_ROW_SLACK))


def _across_rows(
    actual: np.ndarray, expected: np.ndarray, live: np.ndarray, resolution: float
) -> float:
    """Return the cosine of what differs from row to row. Rows that all get one answer score 0."""
    actual = _centred(actual.T, live.T).reshape(-1)
    expected = _centred(expected.T, live.T).reshape(-1)
    if expected.size >= 2 * LONG_ROW and np.abs(expected).max() > _MIN_ROW_DIFFERENCE * resolution:
        return float(_cosine(actual, expected))
    return 1.0


def _among_small_values(actual: np.ndarray, expected: np.ndarray, scales: Scales) -> float:
    """Compare all values with a scale of their own as one row. Scores that are all lost give 0."""
    is_small = scales.live & (scales.per_value < scales.largest) & np.isfinite(actual)
    actual = np.clip(actual[is_small], -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    expected = expected[is_small]
    if np.abs(expected).max(initial=0) > _MIN_SMALL_VALUE:
        return float(_closeness(actual, expected))
    return 1.0


def similarity(
    actual: np.ndarray, expected: np.ndarray, scales: Scales, resolution: float, are_scores: bool
) -> float | None:
    """Return the lowest similarity of any item in the batch, or None if rows are single values.

    `resolution` is the share of a value below which a difference is rounding.
    """
    layout = _row_layout(expected.shape)
    if layout.row_length == 1:
        return None
    as_rows = (-1, layout.row_length)
    live = (scales.live & np.isfinite(actual)).reshape(as_rows)
    divisors = np.where(scales.per_value > 0, scales.per_value, 1).reshape(as_rows)
    actual_rows = np.where(live, actual.reshape(as_rows), 0) / divisors
    expected_rows = np.where(live, expected.reshape(as_rows), 0) / divisors
    np.clip(actual_rows, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=actual_rows)

    kind = _row_kind(layout, scales, are_scores)
    similarities, has_signal = _row_similarities(actual_rows, expected_rows, live, kind, resolution)
    lowest = _worst_item(similarities, has_signal, layout)

    of_whole_output = min(
        _across_rows(actual_rows, expected_rows, live, resolution),
        _among_small_values(actual, expected, scales),
    )
    if of_whole_output < _COLLAPSED:
        lowest = min(lowest, of_whole_output)
    return float(np.clip(lowest, -1, 1))
