"""Saving the screen. Textual's own command needs a Downloads folder, and hides why it fails."""

import os
from pathlib import Path

from textual.app import App

from gpux_tui.base.files import write_atomically


def _unused_path() -> Path:
    number = 1
    while os.path.lexists(f"gpux-screenshot-{number}.svg"):
        number += 1
    return Path(f"gpux-screenshot-{number}.svg").absolute()


def save_screenshot(app: App[None]) -> Path:
    """Write the screen to a new SVG file in the current folder, and return its path."""
    path = _unused_path()
    write_atomically(path, app.export_screenshot().encode())
    return path
