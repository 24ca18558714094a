"""The decode loop, and the choice of each token."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any

import numpy as np

from .backends import Backend
from .cache import Cache
from .workload import Feeds, SliceTimer, Workload, time_slice


class BrokenLogits(Exception):
    """The logits have NaN or infinite values, so no token can be chosen."""


def _ngram_continuations(text: list[int], size: int) -> list[int]:
    """Return the tokens that would repeat an n-gram of this size, if they came next."""
    if not 0 < size <= len(text):
        return []
    ngrams = np.lib.stride_tricks.sliding_window_view(text, size)
    ending = text[len(text) - size + 1 :]
    starts_with_ending = (ngrams[:, :-1] == ending).all(axis=1)
    return list(ngrams[starts_with_ending, -1].tolist())


def _top_k_tokens(logits: np.ndarray, top_k: int) -> np.ndarray:
    """Return the likeliest tokens, in the order of their ids."""
    if 0 < top_k < len(logits):
        return np.sort(np.argpartition(logits, -top_k)[-top_k:])
    return np.arange(len(logits))


def _top_p_indices(weights: np.ndarray, top_p: float) -> np.ndarray:
    """Return the indices of the largest weights that together reach a share of the total."""
    total = weights.sum()
    # All the tokens below this weight together could not fill what top-p leaves out, so they
    # need not be sorted. The likeliest token has a weight of 1, and always stays.
    min_weight = min((1 - top_p) * total / len(weights), 1)
    heavy = np.flatnonzero(weights >= min_weight)
    order = heavy[np.argsort(-weights[heavy], kind="stable")]
    count = np.searchsorted(weights[order].cumsum(), top_p * total) + 1
    return np.asarray(order[:count])


@dataclass(frozen=True)
class Generation:
    """The workload of a language model: one prompt, and the tokens that follow it."""

    prompt: list[int]
    new_tokens: int
    end_tokens: list[int] = field(default_factory=list)
    temperature: float = 0.0  # 0 takes the likeliest token.
    top_p: float = 1.0
    top_k: int = 0  # 0 sets no limit.
    seed: int = 0
    capacity: int = 0  # The cache gets room for this many tokens, if a later request needs more.
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0  # 0 lets any run of tokens repeat.
    bad_words: list[list[int]] = field(default_factory=list)  # These runs of tokens may not occur.
    # Each is a token, and the first position at which it may come.
    delayed_tokens: list[tuple[int, int]] = field(default_factory=list)

    def _banned_tokens(self, text: list[int]) -> list[int]:
        """Return the tokens that may not follow the text."""
        banned = [token for token, position in self.delayed_tokens if len(text) < position]
        for *start, last in self.bad_words:
            if not start or text[-len(start) :] == start:
                banned.append(last)
        return banned + _ngram_continuations(text, self.no_repeat_ngram_size)

    def penalize(self, logits: np.ndarray, text: list[int]) -> np.ndarray:
        """Apply the penalty and the bans to the next token's logits, as transformers does."""
        banned = [token for token in self._banned_tokens(text) if token < len(logits)]
        penalty = self.repetition_penalty
        if penalty == 1 and not banned:
            return logits
        logits = logits.astype(np.float32)  # This makes a copy, since the cache owns the logits.
        seen = np.array(text)
        seen = seen[seen < len(logits)]
        seen_logits = logits[seen]
        logits[seen] = np.where(seen_logits < 0, seen_logits * penalty, seen_logits / penalty)
        logits[banned] = -np.inf
        return logits

    def choose(self, logits: np.ndarray, position: int) -> int:
        """Choose the token at a position.

        The random draw depends only on the seed and the position, so a generation can be resumed.
        """
        likeliest = int(logits.argmax())
        if not np.isfinite(logits[likeliest]):
            raise BrokenLogits
        if not self.temperature:
            return likeliest

        tokens = _top_k_tokens(logits, self.top_k)
        # A weight is a probability divided by that of the likeliest token.
        with np.errstate(over="ignore"):
            shifted = logits[tokens].astype(np.float64) - logits[likeliest]
            weights = np.exp(shifted / self.temperature)
        if self.top_p < 1:
            kept = _top_p_indices(weights, self.top_p)
            tokens = tokens[kept]
            weights = weights[kept]
        if self.min_p:
            weights = np.where(weights >= self.min_p, weights, 0)

        cumulative = weights.cumsum()
        draw = np.random.default_rng([self.seed, position]).random() * cumulative[-1]
        return int(tokens[np.searchsorted(cumulative, draw, side="right")])

    def steps(self, cache: Cache) -> Iterator[int | None]:
        """Yield after each run of the model: a new token, or None for a part of the prompt."""
        end = len(self.prompt) + self.new_tokens
        cache.rewind(cache.shared_with(self.prompt), max(end, self.capacity))
        unread = self.prompt[len(cache.tokens) :]
        for position in range(len(self.prompt), end):
            for logits in cache.read(unread):
                if len(cache.tokens) < position:
                    yield None
                else:
                    next_logits = self.penalize(logits[-1], cache.tokens)
                    token = self.choose(next_logits, position)
            yield token
            if token in self.end_tokens:
                return
            unread = [token]

    def with_feeds(self, convert: Callable[[Feeds], Feeds]) -> Workload:
        return self

    def stage(self, backend: Backend) -> SliceTimer:
        """Return a timer of whole generations, which also gives the time of each token."""
        cache = backend.open_cache()
        # For each generation, this has the clock at its start and after each token.
        clock_readings: list[list[int]] = []

        def generate() -> None:
            cache.tokens.clear()
            readings = [perf_counter_ns()]
            for token in self.steps(cache):
                if token is not None:
                    readings.append(perf_counter_ns())
            clock_readings.append(readings)

        def time_generations(**bounds: Any) -> dict[str, Any]:
            clock_readings.clear()
            result = time_slice([generate], **bounds)
            timed_count = len(result["samples_ns"])  # A lead-in run is not among them.
            return result | {"tokens_ns": np.diff(clock_readings[-timed_count:])}

        return time_generations
