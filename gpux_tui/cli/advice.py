"""The command line's words for the settings that the core's advice names."""

import shlex
from collections.abc import Collection
from functools import partial

from gpux_tui.base.advice import (
    Assignment,
    Command,
    CommandLineHint,
    Reference,
    Setting,
    general_wording,
    worded,
)


def flag_of(setting: Setting) -> str:
    return "--" + setting.name.lower().replace("_", "-")


def _as_flag(flags: Collection[str] | None, reference: Reference) -> str:
    if isinstance(reference, Command | CommandLineHint):
        return reference.value
    flag = flag_of(reference.setting if isinstance(reference, Assignment) else reference)
    if flags is not None and flag not in flags:
        return general_wording(reference)
    if isinstance(reference, Assignment):
        return f"{flag} {shlex.quote(reference.value)}"
    return flag


def in_flags(text: str, flags: Collection[str] | None = None) -> str:
    """Word settings as flags. If a command's `flags` lack one, its key in gpux.yml is named."""
    return worded(text, partial(_as_flag, flags))
