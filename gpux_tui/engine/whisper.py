"""Whisper's rules for choosing a token, and the decoding of one window of audio."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .cache import Cache
from .generation import BrokenLogits, Generation
from .spec import DETECT_LANGUAGE, WhisperTokens

# People repeat a word a few times too, so a loop has many copies and many tokens.
_MIN_COPIES_IN_LOOP = 4
_MIN_TOKENS_IN_LOOP = 32


def loop_start(tokens: list[int]) -> int | None:
    """If the tokens end in a loop, return the index at which its second copy starts."""
    for period in range(1, len(tokens) // _MIN_COPIES_IN_LOOP + 1):
        length = max(period * _MIN_COPIES_IN_LOOP, _MIN_TOKENS_IN_LOOP)
        if length > len(tokens):
            return None
        if (
            tokens[-1] == tokens[-1 - period]
            and tokens[-length:-period] == tokens[period - length :]
        ):
            return len(tokens) - length + period
    return None


def _log_sum_exp(logits: np.ndarray) -> float:
    largest = logits.max()
    if not np.isfinite(largest):
        return float(largest)
    return float(largest + np.log(np.exp(logits - largest).sum()))


@dataclass(frozen=True, kw_only=True)
class _WhisperGeneration(Generation):
    special: WhisperTokens
    forced: list[int]  # If there are any, they are taken in place of the likeliest tokens.
    log_probs: list[float] = field(default_factory=list)

    def penalize(self, logits: np.ndarray, text: list[int]) -> np.ndarray:
        logits = logits.astype(np.float32)  # This makes a copy, since the cache owns the logits.
        if self.forced:
            return logits
        special = self.special
        new_tokens = text[len(self.prompt) :]
        logits[special.suppressed] = -np.inf
        if not new_tokens:
            logits[special.suppressed_first] = -np.inf
        if special.no_timestamps not in self.prompt:
            self._order_timestamps(logits, new_tokens)
        return logits

    def _order_timestamps(self, logits: np.ndarray, new_tokens: list[int]) -> None:
        """Allow only segments that each lie between two timestamps, in the order of time."""
        special = self.special
        zero = special.first_timestamp
        logits[special.no_timestamps] = -np.inf
        if not new_tokens:
            logits[:zero] = -np.inf
            logits[zero + special.latest_first_timestamp + 1 :] = -np.inf
            return
        timestamps = [token for token in new_tokens if token >= zero]
        is_after_timestamp = new_tokens[-1] >= zero
        has_just_closed = is_after_timestamp and len(new_tokens) > 1 and new_tokens[-2] < zero
        if has_just_closed:
            # The next segment may open where this one closed.
            logits[: special.end] = -np.inf
            logits[zero : timestamps[-1]] = -np.inf
        elif is_after_timestamp:
            logits[zero:] = -np.inf
        else:
            logits[zero : timestamps[-1] + 1] = -np.inf
        # A time's probability is spread over its neighbours, so they count together.
        if _log_sum_exp(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf

    def choose(self, logits: np.ndarray, position: int) -> int:
        token = super().choose(logits, position)
        if self.forced:
            token = self.forced[position - len(self.prompt)]
        self.log_probs.append(float(logits[token]) - _log_sum_exp(logits))
        return token


def _first_logits(cache: Cache, special: WhisperTokens) -> np.ndarray:
    """Return the logits after the start token alone, which tell the language and any silence."""
    cache.rewind(0, special.max_length)
    [logits] = cache.read([special.start])
    first = np.array(logits[-1], np.float32)
    if not np.isfinite(first.max()):
        raise BrokenLogits
    return first


def decode_window(
    cache: Cache, special: WhisperTokens, prompt: list[int], forced: list[int]
) -> dict[str, Any]:
    """Decode greedily from a cache that has the encoder's outputs. A loop is cut to one copy."""
    first_logits = _first_logits(cache, special)
    no_speech = np.exp(first_logits[special.no_speech] - _log_sum_exp(first_logits))
    if DETECT_LANGUAGE in prompt:
        language = special.languages[int(first_logits[special.languages].argmax())]
        prompt = [language if token == DETECT_LANGUAGE else token for token in prompt]
    generation = _WhisperGeneration(
        prompt,
        new_tokens=len(forced) or special.max_length - len(prompt),
        end_tokens=[] if forced else [special.end],
        special=special,
        forced=forced,
    )
    tokens: list[int] = []
    words: list[int] = []  # These are the tokens that are no timestamps.
    word_indices: list[int] = []
    for token in generation.steps(cache):
        if token is None:
            continue
        tokens.append(token)
        if forced or token >= special.first_timestamp:
            continue
        words.append(token)
        word_indices.append(len(tokens) - 1)
        if (start := loop_start(words)) is not None:
            del tokens[word_indices[start] :]
            break
    log_probs = [0.0] * len(prompt) + generation.log_probs[: len(tokens)]
    return {
        "tokens": np.array([prompt + tokens], np.int64),
        "log_probs": np.array([log_probs], np.float32),
        "no_speech": np.array([no_speech], np.float32),
    }
