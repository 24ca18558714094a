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
    """No token can be chosen from them."""


@dataclass(frozen=True)
class Generation:
    """The workload of a language model: one prompt, and the tokens that follow it."""

    prompt: list[int]
    new_tokens: int
    end_tokens: list[int] = field(default_factory=list)
    temperature: float = 0.0  # 0 takes the likeliest token
    top_p: float = 1.0
    top_k: int = 0  # 0 sets no limit
    seed: int = 0
    capacity: int = 0  # of the cache, in tokens, if it will need more than this generation does
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0  # 0 lets any run of tokens repeat
    bad_words: list[list[int]] = field(default_factory=list)  # runs of tokens that may not occur
    # Each is a token, and the first position at which it may come.
    delayed_tokens: list[tuple[int, int]] = field(default_factory=list)

    def _banned(self, text: list[int]) -> Iterator[int]:
        """The tokens that may not follow the text."""
        yield from (token for token, position in self.delayed_tokens if len(text) < position)
        for *start, last in self.bad_words:
            if not start or text[-len(start) :] == start:
                yield last
        if 0 < self.no_repeat_ngram_size <= len(text):
            ngrams = np.lib.stride_tricks.sliding_window_view(text, self.no_repeat_ngram_size)
            ending = text[len(text) - self.no_repeat_ngram_size + 1 :]
            yield from ngrams[(ngrams[:, :-1] == ending).all(axis=1), -1].tolist()

    def penalize(self, logits: np.ndarray, text: list[int]) -> np.ndarray:
        """Apply the penalty and the bans to the next token's logits, as transformers does."""
        banned = [token for token in self._banned(text) if token < len(logits)]
        if self.repetition_penalty == 1 and not banned:
            return logits
        logits = logits.astype(np.float32)  # a copy, since the cache owns them
        seen = np.array(text)
        seen = seen[seen < len(logits)]
        old = logits[seen]
        logits[seen] = np.where(
            old < 0, old * self.repetition_penalty, old / self.repetition_penalty
        )
        logits[banned] = -np.inf
        return logits

    def choose(self, logits: np.ndarray, position: int) -> int:
        """The draw depends on the seed and the position only, so a generation can be resumed."""
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise BrokenLogits
        if not self.temperature:
            return best
        tokens = np.arange(len(logits))
        if 0 < self.top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self.top_k)[-self.top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self.temperature)
        if self.top_p < 1:
            total = weights.sum()
            # All the tokens below this weight together could not fill what top-p leaves out.
            heavy = np.flatnonzero(weights >= min((1 - self.top_p) * total / len(weights), 1))
            order = heavy[np.argsort(-weights[heavy], kind="stable")]
            order = order[: np.searchsorted(weights[order].cumsum(), self.top_p * total) + 1]
            tokens, weights = tokens[order], weights[order]
        if self.min_p:
            weights = np.where(weights >= self.min_p, weights, 0)  # the likeliest has a weight of 1
        sums = weights.cumsum()
        draw = np.random.default_rng([self.seed, position]).random() * sums[-1]
        return int(tokens[np.searchsorted(sums, draw, side="right")])

    def steps(self, cache: Cache) -> Iterator[int | None]:
        """One item for each run of the model: a new token, or None for a part of the prompt."""
        end = len(self.prompt) + self.new_tokens
        cache.rewind(cache.shared_with(self.prompt), max(end, self.capacity))
        unread = self.prompt[len(cache.tokens) :]
        for position in range(len(self.prompt), end):
            for logits in cache.read(unread):
                if len(cache.tokens) < position:
                    yield None
                else:
                    token = self.choose(self.penalize(logits[-1], cache.tokens), position)
            yield token
            if token in self.end_tokens:
                return
            unread = [token]

    def with_feeds(self, convert: Callable[[Feeds], Feeds]) -> Workload:
        return self

    def stage(self, backend: Backend) -> SliceTimer:
        """Each run of the timer also gives the time that each of its tokens took."""
        cache, runs = backend.open_cache(), list[list[int]]()

        def run() -> None:
            cache.tokens.clear()
            ticks = [perf_counter_ns()]
            ticks += [perf_counter_ns() for token in self.steps(cache) if token is not None]
            runs.append(ticks)

        def timed(**bounds: Any) -> dict[str, Any]:
            runs.clear()
            result = time_slice([run], **bounds)
            return result | {"tokens_ns": np.diff(runs[-len(result["samples_ns"]) :])}

        return timed
