"""What a language model expects after each token of a text, in a few numbers for each.

A whole distribution is as large as the vocabulary. So the reference picks its likeliest tokens and
a sample of the others, and every target gives its probabilities of those.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .cache import Cache

_PICKS = 64  # of each of the two kinds
DECODED = 4  # the last tokens are run one by one, since generating uses other kernels
_ROWS = 16  # that are worked on together


def _pick(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of one position. The sample follows the weights, with one draw in each equal part of them."""
    count = min(_PICKS, len(weights) // 2)
    likeliest = np.argpartition(weights, -count)[-count:]
    sums = weights.astype(np.float64)
    sums[likeliest] = 0
    sums = sums.cumsum()
    draws = (np.arange(count) + random.random()) / count * sums[-1]
    return np.concatenate([likeliest, np.searchsorted(sums, draws).clip(max=len(weights) - 1)])


def _logits(cache: Cache, tokens: Sequence[int]) -> Iterator[np.ndarray]:
    together = max(len(tokens) - DECODED, 1) if cache.decoder.has_all_logits else 1
    for part in (tokens[:together], *([token] for token in tokens[together:])):
        for logits in cache.read(part):
            yield from (logits[row : row + _ROWS] for row in range(0, len(logits), _ROWS))


def score(cache: Cache, tokens: list[int], picks: np.ndarray | None) -> dict[str, np.ndarray]:
    """A row for each token but the first. Every probability is given as its logarithm.

    `picked` is that of the picks, of which the first half are the likeliest; `rest` that of all
    but those; `actual` that of the text's own token; and `best_share` that of the token `best`.
    """
    cache.rewind(0, len(tokens))
    random, done, parts = np.random.default_rng(0), 0, []
    for logits in _logits(cache, tokens[:-1]):
        rows, end = np.arange(len(logits)), done + len(logits)
        with np.errstate(all="ignore"):
            best = logits.argmax(1)
            shifted = logits.astype(np.float32) - logits[rows, best, None]
            weights = np.exp(shifted)
            total = np.log(weights.sum(1))
            own = (_pick(row, random) for row in weights)
            chosen = np.stack([*own]) if picks is None else picks[done:end]
            np.put_along_axis(weights, chosen[:, : chosen.shape[1] // 2], 0, 1)
            parts.append(
                {
                    "picks": chosen.astype(np.int32),
                    "picked": np.take_along_axis(shifted, chosen, 1) - total[:, None],
                    "rest": np.log(weights.sum(1)) - total,
                    "actual": shifted[rows, tokens[done + 1 : end + 1]] - total,
                    "best": best,
                    "best_share": -total,
                }
            )
        done = end
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
