"""The colour and the mark of each series, by its style number.

The colours read on dark and on light. Each has a mark, so that colour never stands alone. The
marks stand for series and nothing else.
"""

from rich.text import Text

_COLOURS = ("#2f8fe0", "#e07b1a", "#1fa876", "#c968b8", "#b39b00", "#e0524d", "#8a7de8", "#17a2b8")
_MARKS = "●▲■◆▼○△□"
PLAIN_STYLE = 0
GOOD_STYLE = 2
BAD_STYLE = 5


def colour_of(style: int) -> str:
    return _COLOURS[style % len(_COLOURS)]


def mark_of(style: int) -> Text:
    return Text(_MARKS[style % len(_MARKS)], colour_of(style))
