"""Where user state lives: under GPUX_HOME when that is set, else in the platform's folders."""

import os
from pathlib import Path

import platformdirs

_APPLICATION = "gpux-tui"


def _own_home() -> Path | None:
    home = os.environ.get("GPUX_HOME")
    return Path(home).expanduser().absolute() if home else None


def data_path(*parts: str) -> Path:
    """A path for what cannot be made again: environments, history and projects."""
    root = _own_home() or platformdirs.user_data_path(_APPLICATION, appauthor=False)
    return root.joinpath(*parts)


def cache_path(*parts: str) -> Path:
    """A path for what can be deleted at the cost of making it again."""
    home = _own_home()
    root = home / "cache" if home else platformdirs.user_cache_path(_APPLICATION, appauthor=False)
    return root.joinpath(*parts)
