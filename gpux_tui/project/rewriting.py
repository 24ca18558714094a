"""Changing a project's config from a command."""

from collections.abc import Callable

from gpux_tui.config.checks import check_config
from gpux_tui.config.storage import save_text
from gpux_tui.config.templates import apply_fix, fill_ports
from gpux_tui.project.location import Location
from gpux_tui.project.project import Project, config_text
from gpux_tui.project.protection import protect_config

_MOST_FIXES = 200


def rewrite_config(project: Project, change: Callable[[str], str]) -> None:
    protect_config(project)
    save_text(project.location.config_path, change(config_text(project.location)))


def repair_config(location: Location, fixes: bool, fills: bool) -> bool:
    """Whether the file changed. Each fix is found afresh, since it goes by offsets in the text."""
    text = before = config_text(location)
    for _ in range(_MOST_FIXES * fixes):
        checked = check_config(text, location.folder)
        fixed = (apply_fix(checked, each) for each in checked.diagnostics if each.fix)
        if (text := next((new for new in fixed if new != checked.text), text)) == checked.text:
            break
    text = fill_ports(check_config(text, location.folder)) if fills else text
    if text != before:
        save_text(location.config_path, text)
    return text != before
