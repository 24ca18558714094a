"""The words of a transcript as WER counts them, and those in which two transcripts differ."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

# Chinese, Japanese, Thai, Lao, Burmese, Khmer and Tibetan have no spaces, so letters are counted.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_PUNCTUATION_AND_SYMBOLS = ("P", "S")


class MarkedWord(NamedTuple):
    text: str  # It has the space that comes before it.
    kind: str  # It is "same", "changed", "added", or "lost" for a word of the other text.
    instead_of: str = ""  # A changed word takes the place of this one.


@cache
def _english_normalizer() -> Any:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


def _without_case_and_punctuation(text: str) -> str:
    """An apostrophe goes with no trace, so that "it's" stays one word."""
    folded = unicodedata.normalize("NFKC", text).lower().replace("'", "")
    return "".join(
        " " if unicodedata.category(letter).startswith(_PUNCTUATION_AND_SYMBOLS) else letter
        for letter in folded
    )


def normal_words(text: str, normalizer: str) -> list[str]:
    """`normalizer` is english, basic or none."""
    if normalizer != "none":
        text = text.replace("’", "'")
    if normalizer == "english":
        text = _english_normalizer()(text)
    elif normalizer == "basic":
        text = _without_case_and_punctuation(text)
    return _WORD.findall(text)


def _numbered(*texts: Sequence[str]) -> list[list[int]]:
    """Give each distinct word a number. The library would compare words by their hashes."""
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(word, len(numbers)) for word in words] for words in texts]


def edit_distance(actual: Sequence[str], expected: Sequence[str]) -> int:
    from rapidfuzz.distance import Levenshtein

    first, second = _numbered(actual, expected)
    return Levenshtein.distance(first, second)


def _written_words(text: str) -> list[str]:
    return re.findall(f"\\s*(?:{_WORD.pattern})", " " + text.strip())


def marked_words(actual: str, expected: str) -> list[MarkedWord]:
    """Return the words of `actual` with the lost ones among them. Case and punctuation are free."""
    from rapidfuzz.distance import Levenshtein

    words = _written_words(actual)
    others = _written_words(expected)
    bare_words = [_without_case_and_punctuation(word).strip() for word in words]
    bare_others = [_without_case_and_punctuation(word).strip() for word in others]
    old, new = _numbered(bare_others, bare_words)
    kinds = {"equal": "same", "replace": "changed", "insert": "added"}
    marked = []
    for edit in Levenshtein.opcodes(old, new):
        if edit.tag == "delete":
            marked += [MarkedWord(word, "lost") for word in others[edit.src_start : edit.src_end]]
            continue
        kind = kinds[edit.tag]
        for offset, word in enumerate(words[edit.dest_start : edit.dest_end]):
            instead_of = others[edit.src_start + offset] if kind == "changed" else ""
            marked.append(MarkedWord(word, kind, instead_of))
    return marked


def changed_phrases(actual: str, expected: str) -> list[tuple[str, str]]:
    """Return each run of words that differ, as `expected` has it and as `actual` has it."""
    phrases = []
    words = marked_words(actual, expected)
    for is_same, run in itertools.groupby(words, lambda word: word.kind == "same"):
        if is_same:
            continue
        changed = list(run)
        old = "".join(word.text if word.kind == "lost" else word.instead_of for word in changed)
        new = "".join(word.text for word in changed if word.kind != "lost")
        phrases.append((old.strip(), new.strip()))
    return phrases
