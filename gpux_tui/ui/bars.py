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
_PROGRESS_BAR_WIDTH = 16
_KEY_IN_HINT = r"\bF\d\b|ctrl\+\w|\b[6s]\b"


def safe(text: object, style: str = "") -> Text:
    """Make outside text safe to show: markup is not read, and control characters are spelled."""
    return Text(printable(text), style)


def toned(text: object, level: str) -> Text:
    """Make safe text in the colour of a level, such as "warning"."""
    return safe(text, tone(level))


def _clickable(text: Text, **meta: str) -> Text:
    text.stylize(Style(meta=meta))
    return text


def tab_line(current_pane: str) -> Text:
    line = Text()
    for number, name in enumerate(PANES, 1):
        tab = Text.assemble(" ", (str(number), "dim"))
        if name == current_pane:
            tab.append(f"[{name.title()}]", f"bold {tone('primary')}")
        else:
            tab.append(f" {name.title()} ")
        line.append_text(_clickable(tab, action=f"pane({name!r})"))
    return line.append("  f2 ◂ ▸ f3", "dim")


def activity_line(job: BackgroundJob) -> Text:
    text, fraction = job.progress
    elapsed = time.monotonic() - job.started
    line = Text.assemble(" ", (job.label, "bold"), f" {elapsed:.0f} s ")
    if fraction is not None:
        filled = round(fraction * _PROGRESS_BAR_WIDTH)
        line.append("━" * filled, tone("primary"))
        line.append("┈" * (_PROGRESS_BAR_WIDTH - filled) + " ", "dim")
    return line.append_text(safe(text))


def settings_line(**settings: str) -> Text:
    """Show each setting that has a value, after its name."""
    entries = [
        Text.assemble((f" {name} ", "dim"), safe(value))
        for name, value in settings.items()
        if value
    ]
    return Text("  ").join(entries)


def hint_line(text: str) -> Text:
    """Show a hint, with the keys that it names highlighted."""
    line = Text(f" {text}")
    line.highlight_regex(_KEY_IN_HINT, f"bold {tone('accent')}")
    return line


def message_line(message: Text, width: int) -> Text:
    """Show a message. One that is too long is cut, and names the key that shows the rest."""
    if message.cell_len <= width:
        return message
    ending = Text.assemble("…", hint_line("F9 more"))
    return Text.assemble(message[: max(width - len(ending), 0)], ending)


def _key_hint(app: App[Any], binding: Binding) -> Text:
    key = Text(app.get_key_display(binding), f"bold {tone('accent')}")
    hint = Text.assemble(" ", key, f" {binding.description} ")
    return _clickable(hint, key=binding.key.split(",")[0])


def key_line(
    app: App[Any], pane_keys: Sequence[Binding], global_keys: Iterable[Binding], width: int
) -> Text:
    """Show the global keys on the right, and as many of the pane's as fit. F1 lists the rest."""
    right = Text().join(_key_hint(app, binding) for binding in global_keys)
    left = Text()
    for binding in pane_keys:
        hint = _key_hint(app, binding)
        if left.cell_len + hint.cell_len + right.cell_len > width:
            break
        left.append_text(hint)
    gap = " " * (width - left.cell_len - right.cell_len)
    return Text.assemble(left, gap, right)
