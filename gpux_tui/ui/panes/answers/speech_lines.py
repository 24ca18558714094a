"""The lines that show a recording's waveform, with each target's transcript in a column."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from gpux_tui.base.text import format_duration, plural, printable
from gpux_tui.inputs.resizing import Size
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.panes.answers.attempt_lines import reply_heading
from gpux_tui.ui.panes.answers.attempts import Attempt, Reply
from gpux_tui.ui.panes.answers.columns import TextBlock, in_rows, share_width, wrapped
from gpux_tui.ui.panes.answers.recordings import Passage, Sound
from gpux_tui.ui.panes.answers.wording import in_run_keys
from gpux_tui.ui.tones import tone
from gpux_widgets.palette import colour_of
from gpux_widgets.waveform import axis_line, waveform_lines

_MIN_COLUMN_WIDTH = 34
_MAX_COLUMN_WIDTH = 100
_LINES_PER_WAVEFORM_LINE = 4
_MAX_WAVEFORM_LINES = 6
_MAX_PASSAGES = 400  # These hold about two hours of speech.
_MINUTE_SECONDS = 60
_SIGNS = {"changed": "≠", "added": "+", "lost": "−"}


def _sound_lines(sound: Sound, room: Size) -> Iterator[Text]:
    height = min(max(room.height // _LINES_PER_WAVEFORM_LINE, 1), _MAX_WAVEFORM_LINES)
    yield from waveform_lines(sound.envelope, room.width, height, tone("primary"))
    is_short = sound.seconds < _MINUTE_SECONDS
    yield axis_line(sound.seconds, room.width, "{:.1f} s".format if is_short else format_duration)


def _passage_text(passage: Passage, shows_time: bool) -> Text:
    text = Text()
    if shows_time:
        text.append(format_duration(passage.start) + " ", "dim")
    for index, word in enumerate(passage.words):
        bare = word.text.lstrip()
        if index > 0 and bare != word.text:
            text.append(" ")
        if word.kind == "same":
            text.append(printable(bare))
            continue
        emphasis = "strike" if word.kind == "lost" else "bold reverse"
        text.append(_SIGNS[word.kind] + printable(bare), f"{emphasis} {tone('warning')}")
    return text


def _difference_counts(reply: Reply) -> list[str]:
    """Count the words of each kind of difference, which also explains the signs."""
    counts = Counter(word.kind for passage in reply.passages for word in passage.words)
    return [f"{sign}{counts[kind]:,} {kind}" for kind, sign in _SIGNS.items() if counts[kind]]


def _heading_lines(reply: Reply, colour: str, width: int) -> list[Text]:
    lines = [reply_heading(replace(reply, note=""), colour, width)]
    facts = "  ".join(filter(None, [reply.note, *_difference_counts(reply)]))
    if facts and not reply.failed:
        lines += wrapped(safe(facts, "dim"), width)
    return lines


def _body_text(reply: Reply, index: int) -> Text:
    if index >= max(len(reply.passages), 1):
        return Text()
    if reply.failed:
        return toned(in_run_keys(reply.note), "error")
    passage = reply.passages[index]
    if not passage.words:
        return Text("(no speech)", "dim")
    return _passage_text(passage, shows_time=len(reply.passages) > 1)


def _columns(replies: Sequence[tuple[int, Reply]], width: int) -> Iterator[Text]:
    """Each passage starts on one line in every column, however long the earlier ones were."""
    count = len(replies)
    headings = [_heading_lines(reply, colour_of(style), width) for style, reply in replies]
    yield from in_rows([TextBlock(lines, width) for lines in headings], count)
    passage_count = max(1, *(len(reply.passages) for _, reply in replies))
    for index in range(min(passage_count, _MAX_PASSAGES)):
        texts = [_body_text(reply, index) for _, reply in replies]
        yield from in_rows([TextBlock(wrapped(text, width), width) for text in texts], count)
    if passage_count > _MAX_PASSAGES:
        hidden = plural(passage_count - _MAX_PASSAGES, "more passage")
        yield Text(f"… Cut, with {hidden}. gpux predict gives them all.", "dim")


def speech_lines(attempt: Attempt, room: Size) -> Iterator[Text | str]:
    if attempt.sound:
        yield from _sound_lines(attempt.sound, room)
    replies = list(enumerate(attempt.replies))
    per_row, width = share_width(room.width, len(replies), _MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH)
    for start in range(0, len(replies), per_row):
        if start > 0:
            yield ""
        yield from _columns(replies[start : start + per_row], width)
    if attempt.label:
        yield ""
        yield Text.assemble(("Label  ", "bold"), safe(attempt.label, "dim"))
