"""The line that names a model's parts, and marks the one that is shown."""

from collections.abc import Mapping
from dataclasses import dataclass

from rich.style import Style
from rich.text import Text
from textual import events
from textual.message import Message

from gpux_tui.ui.bars import safe
from gpux_tui.ui.tones import tone
from gpux_widgets.lines import Line


class PartBar(Line):
    DEFAULT_CSS = "PartBar { dock: top; display: none; }"

    @dataclass
    class Chosen(Message):
        part: str

    def show_parts(self, notes: Mapping[str, str], current: str | None) -> None:
        """Show each part with its note. A model that is one graph has no parts, and no line."""
        self.display = bool(notes)
        line = Text(" ")
        for name, note in notes.items():
            if name == current:
                tab = safe(f"[{name} {note}]", f"bold {tone('primary')}")
            else:
                tab = safe(f" {name} {note} ")
            tab.stylize(Style(meta={"part": name}))
            line.append_text(tab).append(" ")
        line.append(" < > ", f"bold {tone('accent')}").append("switch", "dim")
        self.show(line)

    async def on_click(self, event: events.Click) -> None:
        if part := event.style.meta.get("part"):
            self.post_message(self.Chosen(part))
