"""From tokens to text, as they arrive."""

from collections.abc import Callable, Sequence

_CONTEXT = 4  # tokens, by which a tokenizer knows whether the next word has a space before it
_PARTIAL = "\ufffd"


class TextStream:
    """It holds back a character that is not yet whole, and what may be the start of a stop text."""

    def __init__(
        self,
        decode: Callable[[list[int]], str],
        stops: Sequence[str] = (),
        before: Sequence[int] = (),
    ) -> None:
        """`before` are the tokens that the text continues."""
        self._decode, self._stops = decode, stops
        self._window = list(before[-_CONTEXT:])
        self._old, self._taken = len(self._window), len(decode(self._window))
        self._held = ""
        self.length = 0  # in characters, with those that are held back
        self.stopped = False

    def _release(self, text: str) -> str:
        self.length, text = self.length + len(text), self._held + text
        if places := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self._held, self.stopped = "", True
            return text[: min(places)]
        starts = (n for n in range(len(text)) if any(s.startswith(text[n:]) for s in self._stops))
        start = next(starts, len(text))
        self._held = text[start:]
        return text[:start]

    def add(self, token: int) -> str:
        """The text that is now certain."""
        self._window.append(token)
        whole = self._decode(self._window)
        new = whole.rstrip(_PARTIAL)[self._taken :]
        self._taken += len(new)
        if new and not whole.endswith(_PARTIAL):
            del self._window[: self._old]
            self._old, self._taken = len(self._window), len(self._decode(self._window))
        return self._release(new)

    def end(self) -> str:
        """Whatever was held back."""
        if self.stopped:
            return ""
        return self._release(self._decode(self._window)[self._taken :]) + self._held
