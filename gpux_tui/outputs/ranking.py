"""The likeliest labels in the raw outputs of a run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpux_tui.config.schema import OutputSection

LabelRanking = list[tuple[str, float]]
_MAX_ROWS = 16


def _rank(scores: np.ndarray, labels: Sequence[str], count: int) -> LabelRanking:
    scores = scores.astype(np.float64)
    are_logits = scores.min() < 0 or scores.max() > 1
    if are_logits:
        powers = np.exp(scores - scores.max())
        scores = powers / powers.sum()
    return [(labels[index], float(scores[index])) for index in np.argsort(-scores)[:count]]


def top_k(
    outputs: Mapping[str, Any], sections: Mapping[str, OutputSection], count: int = 5
) -> dict[str, list[LabelRanking]]:
    """For each output that has labels, return the likeliest ones in each of its first rows."""
    rankings = {}
    for name, section in sections.items():
        tensor = outputs.get(name)
        labels = section.labels
        if not labels or not isinstance(tensor, np.ndarray):
            continue
        if tensor.dtype.kind in "iu":
            # An output of integers holds the chosen classes themselves.
            chosen = tensor.reshape(-1)[:_MAX_ROWS]
            rankings[name] = [
                [(labels[index], 1.0)] for index in chosen if 0 <= index < len(labels)
            ]
            continue
        has_scores = tensor.dtype.kind == "f" and tensor.shape[-1:] == (len(labels),)
        if has_scores and np.isfinite(tensor).all():
            rows = tensor.reshape(-1, len(labels))[:_MAX_ROWS]
            rankings[name] = [_rank(row, labels, count) for row in rows]
    return rankings
