"""Timed text as SubRip (.srt) and WebVTT (.vtt), in cues that are short enough to read."""

import html
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len

from gpux_tui.base.text import printable

LINE_CELLS = 42  # This is usual for subtitles. A Chinese character takes two cells.
_MAX_CUE_MS = 7000
_MIN_CUE_MS = 1000  # A shorter cue stays on screen into the pause that follows it.
_SENTENCE_ENDS = (".", "?", "!", "。", "？", "！")
_CLAUSE_ENDS = (*_SENTENCE_ENDS, ",", ";", ":", "、", "，")
_TITLE = re.compile(r" [A-Z][a-z]{0,2}\.")  # The stop of "Mr." ends nothing.
# A break moves by this share of the text to follow the end of a sentence, or of a clause.
_SENTENCE_PULL = 0.35
_CLAUSE_PULL = 0.22
# SubRip has no escapes. An invisible word joiner keeps players from seeing a tag or a time.
_SUBRIP_SYNTAX = re.compile(r"[<{\\]|--(?=>)")
_WORD_JOINER = "\u2060"

TimedText = tuple[float, float, str]  # It has a start and an end, in seconds.


class Cue(NamedTuple):
    start_ms: int
    end_ms: int
    lines: Sequence[str]


def _words(text: str) -> list[str]:
    """Return words with the space before each. A word that fills a line comes letter by letter."""
    words: list[str] = []
    for word in map(printable, text.split()):
        if cell_len(word) <= LINE_CELLS:
            words.append(" " + word)
            continue
        words.append(" ")
        for letter in word:
            stays_with_last = words[-1] == " " or letter in _CLAUSE_ENDS or cell_len(letter) == 0
            if stays_with_last and cell_len(words[-1]) < LINE_CELLS:
                words[-1] += letter
            else:
                words.append(letter)
    return words


def _text_of(words: Sequence[str]) -> str:
    return "".join(words).strip()


def _width(words: Sequence[str]) -> int:
    return cell_len(_text_of(words))


def _pull_of(word: str) -> float:
    if not word.endswith(_CLAUSE_ENDS) or _TITLE.fullmatch(word):
        return 0
    return _SENTENCE_PULL if word.endswith(_SENTENCE_ENDS) else _CLAUSE_PULL


def _break_near(words: Sequence[str], wanted_share: float) -> int:
    """Return the number of words that come before the best break."""
    width = max(_width(words), 1)
    distances = []
    cells = 0
    for word in words[:-1]:
        cells += cell_len(word)
        distances.append(abs(cells / width - wanted_share) - _pull_of(word))
    return 1 + distances.index(min(distances))


def _lines(words: Sequence[str]) -> list[str] | None:
    """Return one line or two even ones, or None if the words need more."""
    if _width(words) <= LINE_CELLS or len(words) == 1:
        return [_text_of(words)]
    pairs = [[_text_of(words[:count]), _text_of(words[count:])] for count in range(1, len(words))]
    evenest = min(pairs, key=lambda pair: max(map(cell_len, pair)))
    return evenest if max(map(cell_len, evenest)) <= LINE_CELLS else None


def _split(start_ms: int, end_ms: int, words: Sequence[str]) -> Iterator[Cue]:
    """Words have no times of their own, so each part gets its share by its length."""
    width = _width(words)
    count = math.ceil(width / (2 * LINE_CELLS))
    if width > LINE_CELLS:
        count = max(count, math.ceil((end_ms - start_ms) / _MAX_CUE_MS))
    if (count <= 1 or len(words) == 1) and (lines := _lines(words)):
        yield Cue(start_ms, end_ms, lines)
        return
    count = max(count, 2)
    first_count = _break_near(words, (count // 2) / count)
    share = _width(words[:first_count]) / max(width, 1)
    middle_ms = start_ms + round(share * (end_ms - start_ms))
    yield from _split(start_ms, middle_ms, words[:first_count])
    yield from _split(middle_ms, end_ms, words[first_count:])


def cues_of(texts: Iterable[TimedText], seconds: float) -> list[Cue]:
    """Return cues that follow each other and each take some time, for a recording this long."""
    parts: list[Cue] = []
    for start, end, text in texts:
        if words := _words(text):
            parts += _split(round(1000 * start), round(1000 * end), words)
    recording_end = Cue(round(1000 * seconds), 0, [])
    cues = []
    end_ms = 0
    for part, following in pairwise([*parts, recording_end]):
        start_ms = max(part.start_ms, end_ms)
        wanted_end_ms = max(part.end_ms, start_ms + _MIN_CUE_MS)
        end_ms = max(min(wanted_end_ms, following.start_ms), start_ms + 1)
        cues.append(Cue(start_ms, end_ms, part.lines))
    return cues


def _time(milliseconds: int, decimal_mark: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{fraction:03}"


def _timing(cue: Cue, decimal_mark: str) -> str:
    return f"{_time(cue.start_ms, decimal_mark)} --> {_time(cue.end_ms, decimal_mark)}"


def as_srt(cues: Iterable[Cue]) -> str:
    blocks = []
    for number, cue in enumerate(cues, 1):
        text = _SUBRIP_SYNTAX.sub(rf"\g<0>{_WORD_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{_timing(cue, ',')}\n{text}\n\n")
    return "".join(blocks)


def as_vtt(cues: Iterable[Cue]) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in cues:
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(f"{_timing(cue, '.')}\n{text}\n\n")
    return "".join(blocks)
