"""Only as much of a long text is tokenized as its truncation can need."""

from collections.abc import Callable

from gpux_tui.base.errors import InputError

_ALWAYS_WHOLE = 2**15  # characters
_MOST_CHARACTERS = 2**20
_CHARACTERS_PER_TOKEN = 16
_MARGIN = 256  # tokens; a cut through a word changes only the last few


def clip(text: str, max_tokens: int | None, keeps_end: bool, count: Callable[[str], int]) -> str:
    """Return a part of the text that gives the same tokens once they are truncated."""
    if len(text) <= _ALWAYS_WHOLE:
        return text
    limit = _MOST_CHARACTERS
    if max_tokens:
        wanted = max_tokens + _MARGIN
        size = max(_ALWAYS_WHOLE, 8 * wanted)
        limit = max(limit, _CHARACTERS_PER_TOKEN * wanted)
        while size < len(text) and size <= limit:
            part = text[-size:] if keeps_end else text[:size]
            if count(part) >= wanted:
                return part
            size *= 2
    if len(text) <= limit:
        return text
    why = "has too few tokens to be truncated" if max_tokens else "the model sets no length"
    raise InputError(
        f"The text has {len(text):,} characters, over the limit of {limit:,}, and {why}.",
        "Shorten it." if max_tokens else "Shorten it, or set preprocessing.max_length.",
    )
