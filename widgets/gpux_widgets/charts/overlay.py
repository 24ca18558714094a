"""Writing over part of a line of text."""

from rich.text import Text


def overlay(line: Text, column: int, text: Text) -> Text:
    """Return a copy of the line with the text written over it, from the given column on."""
    end = column + len(text)
    padded = line.copy()
    padded.pad_right(max(end - len(line), 0))
    return Text.assemble(padded[:column], text, padded[end:])
