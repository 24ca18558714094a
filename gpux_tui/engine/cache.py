"""A decoder's key-value cache, and the runs that add tokens to it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .spec import Decoder


class Cache:
    """It passes through the host at each run. A backend that can do better has a subclass."""

    def __init__(self, decoder: Decoder, run: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self.decoder, self._run = decoder, run
        self.tokens: list[int] = []
        self._past = self._blank(0)

    def _blank(self, length: int) -> dict[str, np.ndarray]:
        return {
            name: np.zeros(
                [length if size < 0 else size for size in shape], self.decoder.dtypes[name]
            )
            for name, shape in self.decoder.shapes.items()
        }

    def _first(self, name: str, length: int) -> tuple[slice, ...]:
        """The index of the first positions of one tensor."""
        return tuple(slice(length if size < 0 else None) for size in self.decoder.shapes[name])

    def _cut(self, length: int, capacity: int) -> None:
        self._past = {
            name: np.ascontiguousarray(tensor[self._first(name, length)])
            for name, tensor in self._past.items()
        }

    def _step(self, tokens: Sequence[int]) -> np.ndarray:
        outputs = self._run(self._feeds(tokens) | self._past)
        self._past = {name: outputs[present] for name, present in self.decoder.presents.items()}
        return np.asarray(outputs[self.decoder.logits])

    def shared_with(self, prompt: Sequence[int]) -> int:
        """How many of its first tokens need no run. The last always does, to give its logits."""
        pairs = enumerate(zip(self.tokens, prompt[:-1], strict=False))
        shortest = min(len(self.tokens), len(prompt) - 1)
        return next((place for place, (ours, theirs) in pairs if ours != theirs), shortest)

    def rewind(self, length: int, capacity: int) -> None:
        """Keep only the first tokens, with room for `capacity` in all. Call it before `read`."""
        del self.tokens[length:]
        self._cut(length, capacity)

    def _feeds(self, tokens: Sequence[int]) -> dict[str, np.ndarray]:
        decoder, start = self.decoder, len(self.tokens)
        dtypes, end = decoder.dtypes, start + len(tokens)
        feeds = {decoder.ids: np.array([tokens], dtypes[decoder.ids])}
        if decoder.mask:
            feeds[decoder.mask] = np.ones((1, end), dtypes[decoder.mask])
        if decoder.positions:
            feeds[decoder.positions] = np.arange(start, end, dtype=dtypes[decoder.positions])[None]
        if decoder.switch:
            feeds[decoder.switch] = np.array([start > 0])
        return feeds

    def read(self, tokens: Sequence[int]) -> Iterator[np.ndarray]:
        """The logits of each run, with a row for each of its tokens, or for its last one only.

        The next run may overwrite them.
        """
        done = 0
        while done < len(tokens):
            most = self.decoder.most_later if self.tokens else self.decoder.most_first
            some = tokens[done : done + most]
            logits = self._step(some)
            self.tokens += some
            done += len(some)
            yield logits.reshape(-1, logits.shape[-1])
