"""Where user state lives: under GPUX_HOME when that is set, else in the platform's folders."""

import os
from pathlib import Path

import platformdirs

_APPLICATION = "gpux-tui"


def _custom_home() -> Path | None:
    home = os.environ.get("GPUX_HOME")
    if not home:
        return None
    return Path(home).expanduser().absolute()


def data_path(*parts: str) -> Path:
    """Return a path for what cannot be made again: environments, history and projects."""
    root = _custom_home() or platformdirs.user_data_path(_APPLICATION, appauthor=False)
    return root.joinpath(*parts)


def cache_path(*parts: str) -> Path:
    """Return a path for what can be deleted at the cost of making it again."""
    home = _custom_home()
    if home:
        return home.joinpath("cache", *parts)
    return platformdirs.user_cache_path(_APPLICATION, appauthor=False).joinpath(*parts)
