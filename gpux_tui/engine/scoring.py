"""What a language model expects after each token of a text, in a few numbers for each.

A whole distribution is as large as the vocabulary. So the reference picks its likeliest tokens and
a sample of the others, and every target gives its probabilities of those.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .cache import Cache

_MAX_PICKS = 64  # This many of the likeliest tokens are picked, and as many of the others.
DECODED = 4  # This many last tokens are run one by one, since generating uses other kernels.
_BLOCK_ROWS = 16  # This many rows of logits are summarized at a time.


def score(cache: Cache, tokens: list[int], picks: np.ndarray | None) -> dict[str, np.ndarray]:
    """Summarize the model's prediction of each token but the first.

    Without `picks`, they are chosen from this model's own predictions. Each array in the result
    has one row for each predicted token, and every probability is given as its logarithm:

    - `picks`: the picked tokens, of which the first half are the likeliest.
    - `picked`: the probability of each pick.
    - `rest`: the probability of all tokens outside that first half.
    - `actual`: the probability of the token that the text really has.
    - `best` and `best_share`: the likeliest token, and its probability.
    """
    cache.rewind(0, len(tokens))
    random = np.random.default_rng(0)
    summaries = []
    start = 0
    for logits in _logit_blocks(cache, tokens[:-1]):
        end = start + len(logits)
        next_tokens = tokens[start + 1 : end + 1]
        block_picks = None if picks is None else picks[start:end]
        with np.errstate(all="ignore"):
            summaries.append(_summarize(logits, next_tokens, block_picks, random))
        start = end
    return {name: np.concatenate([block[name] for block in summaries]) for name in summaries[0]}


def _logit_blocks(cache: Cache, tokens: Sequence[int]) -> Iterator[np.ndarray]:
    """Run the model on the tokens, and yield its logits a few rows at a time."""
    prefill_length = max(len(tokens) - DECODED, 1) if cache.decoder.has_all_logits else 1
    chunks = [tokens[:prefill_length]]
    chunks.extend([token] for token in tokens[prefill_length:])
    for chunk in chunks:
        for logits in cache.read(chunk):
            for row in range(0, len(logits), _BLOCK_ROWS):
                yield logits[row : row + _BLOCK_ROWS]


def _summarize(
    logits: np.ndarray,
    next_tokens: list[int],
    picks: np.ndarray | None,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    rows = np.arange(len(logits))
    best = logits.argmax(axis=1)
    # This is a log-softmax. The largest logit is subtracted first, so that exp cannot overflow.
    shifted = logits.astype(np.float32) - logits[rows, best, np.newaxis]
    weights = np.exp(shifted)
    log_total = np.log(weights.sum(axis=1))
    if picks is None:
        picks = np.stack([_pick_tokens(row, random) for row in weights])
    likeliest = picks[:, : picks.shape[1] // 2]
    np.put_along_axis(weights, likeliest, 0, axis=1)  # Only the weights of the rest remain.
    return {
        "picks": picks.astype(np.int32),
        "picked": np.take_along_axis(shifted, picks, axis=1) - log_total[:, np.newaxis],
        "rest": np.log(weights.sum(axis=1)) - log_total,
        "actual": shifted[rows, next_tokens] - log_total,
        "best": best,
        "best_share": -log_total,
    }


def _pick_tokens(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the likeliest tokens at one position, followed by a sample of as many others.

    The sample is systematic: it has one draw in each equal share of the others' total weight.
    """
    count = min(_MAX_PICKS, len(weights) // 2)
    likeliest = np.argpartition(weights, -count)[-count:]
    other_weights = weights.astype(np.float64)
    other_weights[likeliest] = 0
    cumulative = other_weights.cumsum()
    draws = (np.arange(count) + random.random()) / count * cumulative[-1]
    sampled = np.searchsorted(cumulative, draws).clip(max=len(weights) - 1)
    return np.concatenate([likeliest, sampled])
