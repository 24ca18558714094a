"""The workbench's words for the settings and commands that the core's advice names."""

from collections.abc import Mapping

from gpux_tui.base.advice import (
    Advice,
    Assignment,
    Command,
    CommandLineHint,
    Reference,
    Setting,
    general_wording,
    worded,
)

SettingWords = Mapping[Setting, str]

_COMMAND_WORDS = {
    Command.LIST_PROVIDERS: "the Hardware pane",
    Command.PROBE_PROVIDERS: "r in the Hardware pane",
}


def setting(name: str, key: str) -> str:
    """Name a setting with the key that opens it, as in "the dimensions (d)"."""
    return f"the {name} ({key})"


def _without_colons_before_commands(text: str) -> Advice:
    """A colon introduces a command for a shell. The name of a pane is part of its sentence."""
    parts = list(Advice(text).parts)
    for index, part in enumerate(parts[:-1]):
        is_before_command = isinstance(parts[index + 1], Command)
        if is_before_command and isinstance(part, str) and part.endswith(": "):
            parts[index] = part.removesuffix(": ") + " "
    return Advice(*parts)


def in_keys(text: str, pane_words: SettingWords) -> str:
    """Word a message for the screen. A setting that the pane lacks keeps its general wording."""

    def wording(reference: Reference) -> str:
        if isinstance(reference, CommandLineHint):
            return ""
        if isinstance(reference, Command):
            return _COMMAND_WORDS[reference]
        if isinstance(reference, Assignment):
            return f"{wording(reference.setting)} as {reference.value}"
        if reference is Setting.TRUST:
            return "a yes when you are asked"
        return pane_words.get(reference, general_wording(reference))

    return worded(_without_colons_before_commands(text), wording)
