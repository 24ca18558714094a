"""A decoder's key-value cache, and the runs that add tokens to it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .spec import Decoder


class Cache:
    """A cache whose tensors are NumPy arrays, passed in and out at each run.

    A backend that can keep them on its device overrides `_truncate` and `_step`.
    """

    def __init__(self, decoder: Decoder, run: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self.decoder = decoder
        self.tokens: list[int] = []
        self._run = run
        self._past = self._zeros(0)
        self._attended: dict[str, Any] = {}

    def attend_to(self, encoded: dict[str, np.ndarray]) -> None:
        """Give every later run these inputs, which come from an encoder."""
        self._attended = self._zeros(0, self.decoder.from_first_run) | encoded

    def shared_with(self, prompt: Sequence[int]) -> int:
        """Return how many of the prompt's first tokens are cached, and so need no run.

        The last token is never counted, since it must be run to give its logits.
        """
        shared = 0
        for cached_token, prompt_token in zip(self.tokens, prompt[:-1], strict=False):
            if cached_token != prompt_token:
                break
            shared += 1
        either_is_long = self._is_long(len(self.tokens)) or self._is_long(len(prompt))
        if either_is_long and not self._is_long(shared):
            # The kept tokens and all that follow them must be read with the long rotary factors.
            return 0
        return shared

    def rewind(self, length: int, capacity: int) -> None:
        """Keep the first `length` tokens, with room for `capacity`. Call this before `read`."""
        del self.tokens[length:]
        self._truncate(length, capacity)

    def read(self, tokens: Sequence[int]) -> Iterator[np.ndarray]:
        """Add tokens to the cache in as many runs as it takes, and yield the logits of each run.

        The logits have a row for each token of the run, or only for its last one. The next run
        may overwrite them.
        """
        start = 0
        cached = len(self.tokens)
        rope_switch = self.decoder.rope_switch
        if rope_switch is not None and cached <= rope_switch < cached + len(tokens):
            start = rope_switch + 1 - cached
            yield self._read_from_start(tokens[:start])
        while start < len(tokens):
            decoder = self.decoder
            max_tokens = decoder.max_later_tokens if self.tokens else decoder.max_first_tokens
            chunk = tokens[start : start + max_tokens]
            start += len(chunk)
            yield self._append(chunk)

    def _is_long(self, length: int) -> bool:
        """Return whether a text of this length uses the model's long rotary factors."""
        return self.decoder.rope_switch is not None and length > self.decoder.rope_switch

    def _read_from_start(self, new_tokens: Sequence[int]) -> np.ndarray:
        """Read the whole text in one run, and return the logits of the new tokens.

        Only a run that ends past the switch uses the long rotary factors.
        """
        text = [*self.tokens, *new_tokens]
        self.rewind(0, len(text))
        logits = self._append(text)
        return logits[-len(new_tokens) :]

    def _append(self, tokens: Sequence[int]) -> np.ndarray:
        logits = self._step(tokens)
        self.tokens += tokens
        return logits.reshape(-1, logits.shape[-1])

    def _step(self, tokens: Sequence[int]) -> np.ndarray:
        """Run the model once on these tokens, keep its keys and values, and return its logits."""
        outputs = self._run(self._feeds(tokens) | self._past | self._attended)
        if not self.tokens:
            for name, output in self.decoder.from_first_run.items():
                self._attended[name] = outputs[output]
        self._past = {name: outputs[present] for name, present in self.decoder.presents.items()}
        return np.asarray(outputs[self.decoder.logits])

    def _truncate(self, length: int, capacity: int) -> None:
        """Drop the keys and values after the first `length` positions."""
        self._past = {
            name: np.ascontiguousarray(tensor[self._prefix_index(name, length)])
            for name, tensor in self._past.items()
        }

    def _feeds(self, tokens: Sequence[int]) -> dict[str, np.ndarray]:
        """Return the inputs of a run on these tokens, apart from the cache itself."""
        decoder = self.decoder
        dtypes = decoder.dtypes
        start = len(self.tokens)
        end = start + len(tokens)
        feeds = {decoder.ids: np.array([tokens], dtypes[decoder.ids])}
        if decoder.mask:
            feeds[decoder.mask] = np.ones((1, end), dtypes[decoder.mask])
        if decoder.positions:
            positions = np.arange(start, end, dtype=dtypes[decoder.positions])
            feeds[decoder.positions] = positions[np.newaxis]
        if decoder.switch:
            feeds[decoder.switch] = np.array([start > 0])
        return feeds

    def _zeros(self, length: int, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """Return the cache's tensors, or the named ones, with `length` positions of zeros."""
        tensors = {}
        for name in self.decoder.presents if names is None else names:
            shape = [length if size < 0 else size for size in self.decoder.shapes[name]]
            tensors[name] = np.zeros(shape, self.decoder.dtypes[name])
        return tensors

    def _prefix_index(self, name: str, length: int) -> tuple[slice, ...]:
        """Return the index that selects the first `length` positions of one tensor."""
        template = self.decoder.shapes[name]
        return tuple(slice(length) if size < 0 else slice(None) for size in template)
