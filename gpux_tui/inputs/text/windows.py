"""A text as words with their offsets, in overlapping windows that each fit the model."""

import bisect
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.inputs.text.tokenizing import Encoder, Tokens
from gpux_tui.project.project import Project

_USUAL_MAX_TOKENS = 512  # This is for a model that sets no length.
_MAX_ID = 2**32
_OVERLAP_SHARE = 0.25
_LONG_CHARACTERS = 2**15
# Offsets take about 200 bytes for each character, so long texts are tokenized one at a time.
_LONG_TEXT_LOCK = threading.Lock()


class Word(NamedTuple):
    start: int
    end: int
    first_token: int  # This is an index into the tokens of the word's window.


class TextWindow(NamedTuple):
    """The tokens of one run. Each word of a text is in the `words` of exactly one window."""

    text: str  # This is the whole text.
    tokens: Tokens
    words: list[Word]


def _window_starts(word_starts: Sequence[int], token_count: int, capacity: int) -> list[int]:
    """Return the first token of each window. It begins a word, unless that word is very long."""
    step = max(capacity - int(capacity * _OVERLAP_SHARE), 1)
    starts = [0]
    while starts[-1] + capacity < token_count:
        latest = starts[-1] + step
        word_start = word_starts[bisect.bisect_right(word_starts, latest) - 1]
        is_far_enough = word_start > starts[-1] + step // 2
        starts.append(word_start if is_far_enough else latest)
    return starts


class WindowMaker:
    """A word is a token with the pieces that continue it, as in transformers' pipeline.

    The pipeline also joins two words by mistake: across a tab or a line break, and where a
    normalizer changes the length of the second one's first token. It splits a word whose first
    character takes several tokens. This does neither.
    """

    def __init__(self, project: Project) -> None:
        if project.config.preprocessing.chat_template:
            cause = "A text in a chat template has no offsets."
            raise InputError(cause, "Remove preprocessing.chat_template.")
        self._encoder = Encoder(project)
        self._tokenizer = self._encoder.tokenizer()
        model = self._tokenizer.model
        self._subword_prefix = getattr(model, "continuing_subword_prefix", None)
        unknown_token = getattr(model, "unk_token", None) or "<unk>"
        self._unknown_id = self._tokenizer.token_to_id(unknown_token)

    def _continues_word(self, text: str, token_id: int, start: int) -> bool:
        if token_id == self._unknown_id:
            return False
        if self._subword_prefix:
            return bool(self._tokenizer.id_to_token(token_id).startswith(self._subword_prefix))
        # The offsets of a word's first token may or may not include the space before it.
        return start > 0 and not any(map(str.isspace, text[start - 1 : start + 1]))

    def _words(self, text: str, ids: Sequence[int], offsets: Sequence[Any]) -> list[Word]:
        """Return the words of the whole text. Their first tokens count from the text's first."""
        shift = len(self._encoder.prompt)
        words: list[Word] = []
        for index, (token_id, (start, end)) in enumerate(zip(ids, offsets, strict=True)):
            start = max(start - shift, 0)
            end -= shift
            shares_character = bool(words) and start < words[-1].end
            if shares_character or (words and self._continues_word(text, token_id, start)):
                words[-1] = Word(words[-1].start, end, words[-1].first_token)
            else:
                words.append(Word(start, end, index))
        return words

    def _text_tokens(self, encoding: Any) -> slice:
        """Return where the text's own tokens are, between the special tokens and the prompt's."""
        prompt_end = len(self._encoder.prompt)
        is_special = encoding.special_tokens_mask
        own = []
        for index, (_, end) in enumerate(encoding.offsets):
            is_prompt = prompt_end > 0 and end <= prompt_end
            if not (is_special[index] or is_prompt):
                own.append(index)
        return slice(own[0], own[-1] + 1) if own else slice(0, 0)

    def _split(self, text: str, encoding: Any) -> list[TextWindow]:
        own = self._text_tokens(encoding)
        ids = encoding.ids
        types = encoding.type_ids
        words = self._words(text, ids[own], encoding.offsets[own])
        token_count = own.stop - own.start
        added_count = len(ids) - token_count
        max_tokens = self._encoder.max_length or _USUAL_MAX_TOKENS
        capacity = max_tokens - added_count
        if capacity < 1:
            cause = f"A length of {max_tokens} tokens leaves no room for the text."
            raise InputError(cause, "Raise preprocessing.max_length.")

        word_starts = [word.first_token for word in words]
        starts = _window_starts(word_starts, token_count, capacity)
        windows = []
        first_word = 0
        for number, start in enumerate(starts):
            end = min(start + capacity, token_count)
            end_word = len(words)
            if number + 1 < len(starts):
                # The next window takes over in the middle of the overlap, so each word has context.
                end_word = bisect.bisect_left(word_starts, (starts[number + 1] + end) // 2)
            kept = slice(own.start + start, own.start + end)
            window_ids = ids[: own.start] + ids[kept] + ids[own.stop :]
            window_types = types[: own.start] + types[kept] + types[own.stop :]
            window_words = [
                Word(word.start, word.end, own.start + word.first_token - start)
                for word in words[first_word:end_word]
            ]
            tokens = Tokens(window_ids, window_types, whole_length=len(window_ids))
            windows.append(TextWindow(text, tokens, window_words))
            first_word = end_word
        return windows

    def windows(self, text: str) -> list[TextWindow]:
        if len(text) > limits.WINDOWED_CHARACTERS:
            limit = limits.WINDOWED_CHARACTERS
            cause = f"The text has {len(text):,} characters, over the limit of {limit:,}."
            raise InputError(cause, "Split it into several texts.")
        if len(text) < _LONG_CHARACTERS:
            return self._split(text, self._encoder.with_offsets(text))
        with _LONG_TEXT_LOCK:
            return self._split(text, self._encoder.with_offsets(text))

    def from_ids(self, ids: list[int]) -> TextWindow:
        """Return a window for tokens whose text is not known, with the text that they spell."""
        if any(not 0 <= token_id < _MAX_ID for token_id in ids):
            raise InputError("A token id is not in the tokenizer's vocabulary.", "Give a text.")
        decode = self._tokenizer.decode
        tokens_by_word: list[list[int]] = []
        for index, token_id in enumerate(ids):
            is_special = not decode([token_id]).strip()
            if is_special:
                continue
            follows_word = bool(tokens_by_word) and tokens_by_word[-1][-1] == index - 1
            if follows_word and " " not in decode(ids[index - 1 : index + 1]).strip():
                tokens_by_word[-1].append(index)
            else:
                tokens_by_word.append([index])
        spellings = []
        words = []
        start = 0
        for indices in tokens_by_word:
            spelling = decode([ids[index] for index in indices]).strip()
            spellings.append(spelling)
            words.append(Word(start, start + len(spelling), indices[0]))
            start += len(spelling) + 1
        return TextWindow(" ".join(spellings), Tokens(ids, [0] * len(ids), len(ids)), words)
