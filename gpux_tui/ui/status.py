"""The top line: the project's name, the state of its model and config, and the last reload."""

from rich.text import Text

from gpux_tui.base.text import shorten
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.state import State
from gpux_tui.ui.tones import tone

_BRAND = " gpux  "
_GAPS_WIDTH = 5  # The spaces after the name, between the two sides, and at the right edge.
_MIN_NAME_WIDTH = 4


def _project_name(state: State) -> str:
    if state.project:
        return f"{state.project.name} {state.project.config.version}"
    location = state.opening.location
    return (location.bare_model or location.folder).name


def _watcher_status(state: State) -> Text:
    if state.problem:
        return toned("using the old config" if state.project else "nothing loaded", "warning")
    if state.snapshot and state.snapshot.changed and state.reloads:
        return safe(f"reloaded {state.reloads[0].time}", "dim")
    return safe("watching", "dim")


def status_line(
    state: State, model_status: tuple[str, str], file_status: tuple[str, str], width: int
) -> Text:
    """Draw the line. Each status is a text and its level, such as "warning"."""
    model_text, model_level = model_status
    file_text, file_level = file_status
    file_name = shorten(state.opening.location.config_path.name, 20 if width > 100 else 10)
    statuses = []
    if model_text:
        statuses.append(toned(model_text, model_level))
    statuses.append(toned(f"{file_name} {file_text}", file_level))
    middle = Text("  ").join(statuses)
    right = _watcher_status(state)

    # The name is shortened first, since the statuses are what changes.
    name_width = width - len(_BRAND) - middle.cell_len - right.cell_len - _GAPS_WIDTH
    name = shorten(_project_name(state), max(name_width, _MIN_NAME_WIDTH))
    left = Text.assemble((_BRAND, f"bold {tone('primary')}"), safe(name, "bold"), "  ", middle)
    gap = " " * max(width - left.cell_len - right.cell_len - 1, 1)
    return Text.assemble(left, gap, right)
