"""Every action, read from the bindings. The palette, the help and the docs all list these."""

import itertools
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from rich.text import Text
from textual.binding import Binding

from gpux_tui.ui.panes.bench import BenchPane
from gpux_tui.ui.panes.config import ConfigPane
from gpux_tui.ui.panes.hardware import HardwarePane
from gpux_tui.ui.panes.model import ModelPane
from gpux_tui.ui.panes.run import RunPane
from gpux_tui.ui.panes.serve import ServePane
from gpux_tui.ui.panes.tune import TunePane
from gpux_tui.ui.tones import tone

ANYWHERE = "anywhere"
MOVING = (
    "Tab moves between the parts of a pane, and the arrows, Page Up, Page Down, Home and End "
    "within one. Enter or a second click opens a row. In the editor, ctrl+space lists completions, "
    "Tab takes one, ctrl+z and ctrl+y undo and redo, and Escape leaves it."
)
_PANE_TYPES = {
    "hardware": HardwarePane,
    "model": ModelPane,
    "config": ConfigPane,
    "bench": BenchPane,
    "run": RunPane,
    "serve": ServePane,
    "tune": TunePane,
}
_KEYS_WIDTH = 21
_MEANING_WIDTH = 50


@dataclass(frozen=True)
class Action:
    scope: str  # This is the name of the pane in which the action works, or ANYWHERE.
    binding: Binding

    @property
    def keys(self) -> str:
        return self.binding.key.replace(",", ", ")

    @property
    def meaning(self) -> str:
        return self.binding.tooltip or self.binding.description

    @property
    def title(self) -> str:
        if self.scope == ANYWHERE:
            return self.binding.description
        return f"{self.scope.title()}: {self.binding.description}"


def all_actions(app_type: type) -> Iterator[Action]:
    """Yield the actions that the app and the panes declare, without those that they inherit."""
    owners = {ANYWHERE: app_type, **_PANE_TYPES}
    for scope, owner in owners.items():
        for binding in vars(owner).get("BINDINGS", ()):
            if isinstance(binding, Binding):
                yield Action(scope, binding)


def help_lines(app_type: type, current_pane: str) -> list[Text | str]:
    """List every key under the name of its pane, with the current pane first."""
    actions = sorted(all_actions(app_type), key=lambda action: action.scope != current_pane)
    lines: list[Text | str] = []
    for scope, group in itertools.groupby(actions, lambda action: action.scope):
        lines.append(Text(scope.title(), f"bold {tone('primary')}"))
        for action in group:
            keys = f"  {action.keys}".ljust(_KEYS_WIDTH)
            meaning_lines = textwrap.wrap(action.meaning, _MEANING_WIDTH)
            meaning = ("\n" + " " * _KEYS_WIDTH).join(meaning_lines)
            lines.append(Text.assemble((keys, "bold"), meaning))
    return [*lines, "", MOVING]
