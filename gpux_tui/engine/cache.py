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
        shared = next((place for place, (ours, theirs) in pairs if ours != theirs), shortest)
        if self._is_long(len(self.tokens)) or self._is_long(len(prompt)):
            # The kept tokens and all that follow them must be read with the long factors.
            return shared if self._is_long(shared) else 0
        return shared

    def _is_long(self, length: int) -> bool:
        return self.decoder.rope_switch is not None and length > self.decoder.rope_switch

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
        if self._is_long(len(self.tokens) + len(tokens)) and not self._is_long(len(self.tokens)):
            done = int(self.decoder.rope_switch or 0) + 1 - len(self.tokens)
            yield self._read_again(tokens[:done])
        while done < len(tokens):
            most = self.decoder.most_later if self.tokens else self.decoder.most_first
            some = tokens[done : done + most]
            done += len(some)
            yield self._add(some)

    def _add(self, tokens: Sequence[int]) -> np.ndarray:
        logits = self._step(tokens)
        self.tokens += tokens
        return logits.reshape(-1, logits.shape[-1])

    def _read_again(self, new: Sequence[int]) -> np.ndarray:
        """Read the whole text in one run, since only a run that ends past the switch is long."""
        whole = [*self.tokens, *new]
        self.rewind(0, len(whole))
        return self._add(whole)[-len(new) :]
