"""The user's text, with the spans that a prediction marks in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from gpux_tui.base.text import plural, printable, printable_lines, shorten
from gpux_tui.datasets.spans import Span
from gpux_tui.ui.tones import label_colour, tone

_MAX_CHARACTERS = 2000
_MAX_LABEL_WIDTH = 24


@dataclass(frozen=True, order=True)
class _MarkedSpan:
    span: Span
    is_extra: bool = False  # The reference does not have it.
    is_missing: bool = False  # Only the reference has it.

    @property
    def differs(self) -> bool:
        return self.is_extra or self.is_missing


def _overlap(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end


def _mark_spans(actual: Sequence[Span], expected: Sequence[Span]) -> list[_MarkedSpan]:
    """Return the spans to draw, in the order of the text.

    A missing span is left out where an extra one overlaps it, since that shows the difference.
    """
    extra = set(actual) - set(expected)
    missing = set(expected) - set(actual)
    marked = [_MarkedSpan(span, is_extra=span in extra) for span in actual]
    for span in missing:
        if not any(_overlap(span, other) for other in extra):
            marked.append(_MarkedSpan(span, is_missing=True))
    return sorted(marked)


def _draw_span(words: str, marked: _MarkedSpan) -> Text:
    """Draw `words[LABEL]`. The bracket has no space in or before it, so it is never split."""
    label = shorten(printable(marked.span.label), _MAX_LABEL_WIDTH)
    colour = label_colour(marked.span.label)
    difference = f"bold reverse {tone('warning')}"
    if marked.is_missing:
        return Text.assemble((words, "underline"), (f"[missing:{label}]", difference))
    drawn = Text.assemble((words, f"underline {colour}"))
    if marked.is_extra:
        return drawn.append(f"[≠{label}]", difference)
    return drawn.append(f"[{label}]", f"bold {colour}")


def _cut_note(character_count: int, hidden: Sequence[_MarkedSpan]) -> Text:
    note = f"… Cut, with {plural(character_count, 'more character')}"
    span_count = sum(1 for marked in hidden if not marked.is_missing)
    if span_count:
        note += f" and {plural(span_count, 'span')}"
    drawn = Text(f"{note}.", "dim")
    difference_count = sum(1 for marked in hidden if marked.differs)
    if not difference_count:
        return drawn
    warning = f" ≠ That part has {plural(difference_count, 'difference')}."
    return Text.assemble(drawn, (warning, tone("warning")))


def text_with_spans(text: str, spans: Sequence[Span], reference: Sequence[Span] | None) -> Text:
    """Draw each span in its label's colour, and mark those that differ from the reference's.

    A long text is cut, with a note of what is left out.
    """
    marked_spans = _mark_spans(spans, spans if reference is None else reference)
    shown_text = text[:_MAX_CHARACTERS]
    shown_spans = [each for each in marked_spans if each.span.start < _MAX_CHARACTERS]
    drawn = Text()
    position = 0
    for marked in shown_spans:
        # Where spans overlap, the words that they share are drawn once.
        start = max(marked.span.start, position)
        end = max(marked.span.end, start)
        drawn.append(printable_lines(shown_text[position:start]))
        drawn.append_text(_draw_span(printable_lines(shown_text[start:end]), marked))
        position = end
    drawn.append(printable_lines(shown_text[position:]))
    if len(text) > len(shown_text):
        hidden_spans = marked_spans[len(shown_spans) :]
        drawn.append("\n")
        drawn.append_text(_cut_note(len(text) - len(shown_text), hidden_spans))
    return drawn
