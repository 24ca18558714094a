"""Cosine similarity, row by row, in a form that an offset or a loud channel cannot raise."""

import math
from typing import NamedTuple

import numpy as np

from gpux_tui.compare.scales import Scales

LONG_ROW = 8  # the direction of fewer values says too little
_QUIET = 0.05  # of the scale, or of the strongest row: such a row is all noise
_LOUD, _BULK = 4, 0.85  # times what that share of a row stays within: 5.8 standard deviations
_WORST_ROW_SLACK = 10
_LOST = 0.5  # a figure of the whole output counts only below this
_FAINTEST = 1e-4
_LONGEST_EMBEDDING = 8192
_VALUES_AT_ONCE = 2**20


def _layout(shape: tuple[int, ...]) -> tuple[tuple[int, int, int], bool]:
    """Items of the batch, rows of an item and values of a row; and whether rows are maps."""
    while len(shape) > 2 and shape[-1] == 1:
        shape = shape[:-1]
    if len(shape) == 1:
        return (1, 1, shape[0]), False
    if len(shape) > 3:
        return (shape[0], shape[1], math.prod(shape[2:])), True
    return (shape[0], math.prod(shape[1:-1]), shape[-1]), False


def _dot(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...i,...i->...", ours, theirs))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))


def _cosine(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return _ratio(_dot(ours, theirs), np.sqrt(_dot(ours, ours) * _dot(theirs, theirs)))


def _closeness(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Equals the cosine for rows of one length, and is lower when their lengths differ."""
    error, lengths = ours - theirs, _dot(ours, ours) + _dot(theirs, theirs)
    return np.asarray(1 - _ratio(_dot(error, error), lengths))


def _centred(rows: np.ndarray, live: np.ndarray) -> np.ndarray:
    mean = rows.sum(-1, where=live, keepdims=True) / np.maximum(live.sum(-1, keepdims=True), 1)
    return np.where(live, rows - mean, 0)


def _quantile(rows: np.ndarray, counted: np.ndarray, share: float) -> np.ndarray:
    ordered = np.sort(np.where(counted, rows, np.inf))
    place = (share * (counted.sum(-1, keepdims=True) - 1)).astype(int)
    found = np.take_along_axis(ordered, place, -1)
    return np.where(np.isfinite(found), found, 0)


def _evened(ours: np.ndarray, theirs: np.ndarray, live: np.ndarray) -> np.ndarray:
    """The cosine around each row's mean, with its loud values turned down."""
    active = live & (theirs != 0)
    ours, theirs = (rows - _quantile(rows, live, 0.5) for rows in (ours, theirs))
    deviation = np.abs(theirs)
    cap = _LOUD * _quantile(deviation, active & (deviation > 0), _BULK)
    weight = np.divide(
        cap, deviation, out=np.ones_like(theirs), where=(deviation > cap) & (cap > 0)
    )
    return _cosine(_centred(ours * weight, live), _centred(theirs * weight, live))


class _Rows(NamedTuple):
    are_probabilities: bool
    are_maps: bool
    may_be_embeddings: bool  # of which only the direction matters


def _by_row(ours: np.ndarray, theirs: np.ndarray, live: np.ndarray, kind: _Rows) -> np.ndarray:
    """For each row: its figure as it stands, its figure around its mean, and both strengths."""
    our_shape, their_shape = _centred(ours, live), _centred(theirs, live)
    energy, variation = _dot(theirs, theirs), _dot(their_shape, their_shape)
    plain = _closeness(ours, theirs)
    if kind.may_be_embeddings:  # unless the row is mostly an offset, as a forecast is
        plain = np.where(variation > energy / 2, _cosine(ours, theirs), plain)
    if theirs.shape[-1] < LONG_ROW:
        shaped = plain if kind.are_probabilities else _closeness(our_shape, their_shape)
    elif kind.are_probabilities or kind.are_maps:
        shaped = _cosine(our_shape, their_shape)
    else:
        shaped = _evened(ours, theirs, live)
    return np.array([plain, shaped, np.maximum(energy, _dot(ours, ours)), variation])


def _across_rows(ours: np.ndarray, theirs: np.ndarray, live: np.ndarray, grain: float) -> float:
    """The cosine of what differs from row to row. Rows that all get one answer score 0."""
    ours, theirs = (_centred(rows.T, live.T).reshape(-1) for rows in (ours, theirs))
    varies = theirs.size >= 2 * LONG_ROW and np.abs(theirs).max() > 10 * grain
    return float(_cosine(ours, theirs)) if varies else 1.0


def _of_small_values(actual: np.ndarray, expected: np.ndarray, scales: Scales) -> float:
    """All values that have a scale of their own, as one row. Scores that are all lost give 0."""
    is_small = scales.live & (scales.each < scales.largest) & np.isfinite(actual)
    ours, theirs = np.clip(actual[is_small], -1e50, 1e50), expected[is_small]
    return float(_closeness(ours, theirs)) if np.abs(theirs).max(initial=0) > _FAINTEST else 1.0


def similarity(
    actual: np.ndarray, expected: np.ndarray, scales: Scales, grain: float, are_scores: bool
) -> float | None:
    """The lowest figure of any item in the batch. None where rows are single values.

    `grain` is the share of a value below which a difference is rounding.
    """
    (items, count, length), are_maps = _layout(expected.shape)
    if length == 1:
        return None
    live = (scales.live & np.isfinite(actual)).reshape(-1, length)
    scale = np.where(scales.each > 0, scales.each, 1).reshape(-1, length)
    ours, theirs = (np.where(live, t.reshape(-1, length), 0) / scale for t in (actual, expected))
    np.clip(ours, -1e50, 1e50, out=ours)  # or their squares could overflow
    has_units = are_scores or are_maps or scales.are_probabilities or scales.are_mixed
    is_vector = LONG_ROW <= length <= _LONGEST_EMBEDDING
    kind = _Rows(scales.are_probabilities, are_maps, is_vector and not has_units)
    step = max(1, _VALUES_AT_ONCE // length)
    parts = (slice(start, start + step) for start in range(0, len(theirs), step))
    plain, shaped, energy, variation = np.hstack(
        [_by_row(ours[p], theirs[p], live[p], kind) for p in parts]
    )
    is_heard = energy > _QUIET**2
    # A few values that are close together are a near tie, while many are a signal on an offset.
    strongest = min(variation.max(), 1) if length >= LONG_ROW else 1
    has_shape = variation > max(_QUIET**2 * strongest, grain**2 * length)
    rows = np.where(is_heard, np.minimum(plain, np.where(has_shape, shaped, 1)), 1)
    # The tokens of a sentence vary more than their mean does, but none may be far out.
    heard = is_heard.reshape(items, count).sum(-1)
    loss = (1 - rows).reshape(items, count)
    worst = 1 - max(_ratio(loss.sum(-1), heard).max(), loss.max() / _WORST_ROW_SLACK)
    whole = min(_across_rows(ours, theirs, live, grain), _of_small_values(actual, expected, scales))
    return float(np.clip(min(worst, whole) if whole < _LOST else worst, -1, 1))
