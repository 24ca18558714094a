"""From tokens to text, as they arrive."""

from collections.abc import Callable, Sequence

Decode = Callable[[list[int]], str]
# A tokenizer needs this many earlier tokens to know whether the next word has a space before it.
_CONTEXT_TOKENS = 4
_MAX_CHARACTER_BYTES = 4  # Each byte may be a token of its own.
_REPLACEMENT = "\ufffd"  # A character that is not whole decodes to this.


def _context_tokens(decode: Decode, tokens: Sequence[int]) -> list[int]:
    """Return the last few tokens, from the start of a character.

    Some tokenizers replace a whole run of byte tokens if it begins inside a character.
    """
    counts = range(_CONTEXT_TOKENS, _CONTEXT_TOKENS + _MAX_CHARACTER_BYTES)
    endings = [list(tokens[-count:]) for count in counts]
    return min(endings, key=lambda ending: decode(ending).count(_REPLACEMENT))


class TextStream:
    """Decodes tokens one by one, up to the first stop string.

    It holds back a character that is not yet whole, and what may be the start of a stop string.
    """

    def __init__(
        self, decode: Decode, stops: Sequence[str] = (), before: Sequence[int] = ()
    ) -> None:
        """`before` holds the tokens that the text continues."""
        self._decode = decode
        self._stops = stops
        self._held = ""
        self.length = 0  # This is in characters, and includes those that are held back.
        self.stopped = False
        self._begin_after(_context_tokens(decode, before))

    def _begin_after(self, context: list[int]) -> None:
        self._context = context
        self._context_text = self._decode(context)
        self._pending: list[int] = []
        self._used_characters = 0  # This much of the pending tokens' text has been passed on.

    def _pending_text(self) -> str:
        whole = self._decode([*self._context, *self._pending])
        if whole.startswith(self._context_text):
            return whole[len(self._context_text) :]
        # A stray byte has spoiled the character before it.
        return self._decode(self._pending)

    def _first_stop(self, text: str) -> int | None:
        offsets = [text.find(stop) for stop in self._stops if stop in text]
        return min(offsets, default=None)

    def _start_of_possible_stop(self, text: str) -> int:
        """Return where the longest ending that may grow into a stop string begins."""
        for offset in range(len(text)):
            if any(stop.startswith(text[offset:]) for stop in self._stops):
                return offset
        return len(text)

    def _release(self, new_text: str) -> str:
        """Add new text to what is held back, and return the part that is before any stop string."""
        self.length += len(new_text)
        text = self._held + new_text
        stop_offset = self._first_stop(text)
        if stop_offset is not None:
            self._held = ""
            self.stopped = True
            return text[:stop_offset]
        end = self._start_of_possible_stop(text)
        self._held = text[end:]
        return text[:end]

    def add(self, token: int) -> str:
        """Add a token, and return the text that is now certain."""
        self._pending.append(token)
        text = self._pending_text()
        new_text = text.rstrip(_REPLACEMENT)[self._used_characters :]
        self._used_characters += len(new_text)
        if new_text and not text.endswith(_REPLACEMENT):
            self._begin_after(self._pending)
        return self._release(new_text)

    def end(self) -> str:
        """Return whatever was held back."""
        if self.stopped:
            return ""
        released = self._release(self._pending_text()[self._used_characters :])
        return released + self._held
