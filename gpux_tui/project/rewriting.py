"""Changing a project's config from a command."""

from collections.abc import Callable
from pathlib import Path

from gpux_tui.config.checks import check_config
from gpux_tui.config.storage import save_text
from gpux_tui.config.templates import apply_fix, fill_ports
from gpux_tui.project.location import Location
from gpux_tui.project.project import Project, config_text
from gpux_tui.project.protection import protect_config

_MAX_FIXES = 200


def rewrite_config(project: Project, change: Callable[[str], str]) -> None:
    protect_config(project)
    save_text(project.location.config_path, change(config_text(project.location)))


def _apply_first_fix(text: str, folder: Path) -> str:
    """Return the text after the first quick fix that changes it, or as it is if none does."""
    checked = check_config(text, folder)
    for problem in checked.diagnostics:
        if problem.fix:
            fixed = apply_fix(checked, problem)
            if fixed != text:
                return fixed
    return text


def _apply_all_fixes(text: str, folder: Path) -> str:
    # A fix goes by offsets in the text, so the text is checked afresh after each one.
    for _ in range(_MAX_FIXES):
        fixed = _apply_first_fix(text, folder)
        if fixed == text:
            break
        text = fixed
    return text


def repair_config(location: Location, *, applies_fixes: bool, fills_ports: bool) -> bool:
    """Repair a config and save it. Return whether it has changed."""
    original = config_text(location)
    text = original
    if applies_fixes:
        text = _apply_all_fixes(text, location.folder)
    if fills_ports:
        text = fill_ports(check_config(text, location.folder))
    if text == original:
        return False
    save_text(location.config_path, text)
    return True
