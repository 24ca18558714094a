"""The lines around the panes: tabs, activity and keys."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from rich.style import Style
from rich.text import Text
from textual.app import App
from textual.binding import Binding

from gpux_tui.base.text import printable
from gpux_tui.ui.background import BackgroundJob
from gpux_tui.ui.tones import tone

PANES = ("hardware", "model", "config", "bench", "run", "serve", "tune")
_BAR_CELLS = 16


def safe(text: object, style: str = "") -> Text:
    """Outside text, with neither markup nor control characters."""
    return Text(printable(text), style)


def toned(text: object, level: str) -> Text:
    return safe(text, tone(level))


def _clickable(text: Text, **meta: str) -> Text:
    text.stylize(Style(meta=meta))
    return text


def tab_line(current: str) -> Text:
    tabs = []
    for number, name in enumerate(PANES, 1):
        label = f"[{name.title()}]" if name == current else f" {name.title()} "
        style = f"bold {tone('primary')}" if name == current else ""
        tabs.append(
            _clickable(
                Text.assemble(" ", (str(number), "dim"), (label, style)), action=f"pane({name!r})"
            )
        )
    return Text().join(tabs).append("  f2 ◂ ▸ f3", "dim")


def activity_line(task: BackgroundJob) -> Text:
    text, fraction = task.progress
    line = Text.assemble(" ", (task.label, "bold"), f" {time.monotonic() - task.started:.0f} s ")
    if fraction is not None:
        full = round(fraction * _BAR_CELLS)
        line.append("━" * full, tone("primary")).append("┈" * (_BAR_CELLS - full) + " ", "dim")
    return line.append_text(safe(text))


def settings_line(**settings: str) -> Text:
    """Those that have a value."""
    named = (Text.assemble((f" {k} ", "dim"), safe(text)) for k, text in settings.items() if text)
    return Text("  ").join(named)


def hint_line(text: str) -> Text:
    line = Text(f" {text}")
    line.highlight_regex(r"\bF\d\b|ctrl\+\w|\b[6s]\b", f"bold {tone('accent')}")
    return line


def key_line(
    app: App[Any], local: Sequence[Binding], general: Iterable[Binding], width: int
) -> Text:
    """The pane's keys, as many as fit before the general ones. F1 lists the rest."""

    def hint(binding: Binding) -> Text:
        key = (app.get_key_display(binding), f"bold {tone('accent')}")
        return _clickable(
            Text.assemble(" ", key, f" {binding.description} "), key=binding.key.split(",")[0]
        )

    right, left = Text().join(map(hint, general)), Text()
    for each in map(hint, local):
        if left.cell_len + each.cell_len + right.cell_len > width:
            break
        left.append_text(each)
    return Text.assemble(left, " " * (width - left.cell_len - right.cell_len), right)
