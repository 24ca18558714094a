"""The command line's words for the settings that the core's advice names."""

import shlex

from gpux_tui.base.advice import Assignment, Command, CommandLineHint, Reference, Setting, worded


def flag_of(setting: Setting) -> str:
    return "--" + setting.name.lower().replace("_", "-")


def _as_flag(reference: Reference) -> str:
    if isinstance(reference, Command | CommandLineHint):
        return reference.value
    if isinstance(reference, Assignment):
        return f"{flag_of(reference.setting)} {shlex.quote(reference.value)}"
    return flag_of(reference)


def in_flags(text: str) -> str:
    return worded(text, _as_flag)
