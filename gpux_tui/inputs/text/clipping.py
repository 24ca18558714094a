"""Only as much of a long text is tokenized as its truncation can need."""

from collections.abc import Callable

from gpux_tui.base.errors import InputError

_MIN_CLIPPED_CHARACTERS = 2**15  # A text up to this long is always tokenized whole.
_MAX_CHARACTERS = 2**20
# The first part that is tried allows the smaller number, and the limit allows the larger one.
_TYPICAL_CHARACTERS_PER_TOKEN = 8
_MAX_CHARACTERS_PER_TOKEN = 16
_MAX_GROWTH = 32
_MARGIN_TOKENS = 256  # A cut through a word changes only the last few tokens.


def clip(text: str, max_tokens: int | None, keeps_end: bool, count: Callable[[str], int]) -> str:
    """Return a part of the text that gives the same tokens once they are truncated.

    `count` returns the number of tokens in a text.
    """
    if len(text) <= _MIN_CLIPPED_CHARACTERS:
        return text
    if not max_tokens:
        if len(text) > _MAX_CHARACTERS:
            cause = f"{_over_limit(text, _MAX_CHARACTERS)}, and the model sets no length."
            raise InputError(cause, "Shorten it, or set preprocessing.max_length.")
        return text
    needed_tokens = max_tokens + _MARGIN_TOKENS
    size = max(_MIN_CLIPPED_CHARACTERS, _TYPICAL_CHARACTERS_PER_TOKEN * needed_tokens)
    limit = max(_MAX_CHARACTERS, _MAX_CHARACTERS_PER_TOKEN * needed_tokens)
    while size < len(text) and size <= limit:
        part = text[-size:] if keeps_end else text[:size]
        token_count = count(part)
        if token_count >= needed_tokens:
            return part
        # A part with hardly any tokens, such as one endless word, is not worth doubling.
        is_sparse = token_count * _MAX_GROWTH < needed_tokens
        if is_sparse and size < limit:
            size = min(size * _MAX_GROWTH, limit)
        else:
            size *= 2
    if len(text) > limit:
        cause = f"{_over_limit(text, limit)}, and has too few tokens to be truncated."
        raise InputError(cause, "Shorten it.")
    return text


def _over_limit(text: str, limit: int) -> str:
    return f"The text has {len(text):,} characters, over the limit of {limit:,}"
