"""From tokens to text, as they arrive."""

from collections.abc import Callable, Sequence

_CONTEXT = 4  # tokens, by which a tokenizer knows whether the next word has a space before it
_LONGEST_CHARACTER = 4  # in bytes, each of which may be a token
_PARTIAL = "\ufffd"


def _context(decode: Callable[[list[int]], str], before: Sequence[int]) -> list[int]:
    """The last tokens, from the start of a character.

    Some tokenizers replace a whole run of byte tokens if it begins inside one.
    """
    endings = (list(before[-count:]) for count in range(_CONTEXT, _CONTEXT + _LONGEST_CHARACTER))
    return min(endings, key=lambda tokens: decode(tokens).count(_PARTIAL))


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
        self._begin_after(_context(decode, before))
        self._held = ""
        self.length = 0  # in characters, with those that are held back
        self.stopped = False

    def _begin_after(self, tokens: list[int]) -> None:
        self._old = tokens
        self._old_text = self._decode(tokens)
        self._new: list[int] = []
        self._taken = 0  # characters of the new tokens' text

    def _new_text(self) -> str:
        whole = self._decode([*self._old, *self._new])
        if whole.startswith(self._old_text):
            return whole[len(self._old_text) :]
        return self._decode(self._new)  # a stray byte has spoiled the character before it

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
        self._new.append(token)
        whole = self._new_text()
        new = whole.rstrip(_PARTIAL)[self._taken :]
        self._taken += len(new)
        if new and not whole.endswith(_PARTIAL):
            self._begin_after(self._new)
        return self._release(new)

    def end(self) -> str:
        """Whatever was held back."""
        if self.stopped:
            return ""
        return self._release(self._new_text()[self._taken :]) + self._held
