"""The Run pane's words for the settings that advice names."""

from gpux_tui.base.advice import Setting
from gpux_tui.ui.advice import in_keys, setting

RUN_PANE_WORDS = {
    Setting.DATA: setting("Evaluate form", "ctrl+e"),
    Setting.COLUMN: setting("columns", "ctrl+e"),
    Setting.LABEL: setting("labels", "ctrl+e"),
    Setting.LIMIT: setting("number of rows", "ctrl+e"),
    Setting.METRIC: setting("metric", "ctrl+e"),
    Setting.INPUT: "the Input field",
    Setting.PAIR: "the Second text field",
}


def in_run_keys(text: str) -> str:
    return in_keys(text, RUN_PANE_WORDS)
