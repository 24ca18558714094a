"""The command that repeats some work, whether a command or a pane started it."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import data_path
from gpux_tui.base.paths import exists, path_from
from gpux_tui.base.text import escape_bytes
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.project.location import config_in, locate
from gpux_tui.project.project import Project
from gpux_tui.reports.report import Block, Paragraph, ShellCommand

# These two words stand for an input that was typed, and is not in a file.
_HIDDEN_INPUT = ("--input", "INPUT")
_INPUT_FLAG, _INPUT = _HIDDEN_INPUT
# A flag is left out if its value is None or False, and is repeated for each item of a list.
Flags = Mapping[str, object]


class Invocation(BaseModel):
    words: list[str]
    # Relative paths start in this folder.
    folder: str = Field(default_factory=lambda: escape_bytes(str(Path.cwd())))
    typed_input: str | None = Field(default=None, exclude=True)  # It is never stored.

    @property
    def has_input(self) -> bool:
        return _INPUT_FLAG in self.words

    def blocks(self, include_private: bool = False) -> list[Block]:
        """Return the command, and what a reader must know to run it."""
        words = list(self.words)
        notes = []
        if _HIDDEN_INPUT in itertools.pairwise(words):
            if include_private and self.typed_input is not None:
                words[words.index(_INPUT_FLAG) + 1] = self.typed_input
            else:
                notes.append(f"{_INPUT} stands for the input that was typed, which is left out.")
        if include_private:
            notes.append(f"Run it in {self.folder}.")
        blocks: list[Block] = [ShellCommand(words)]
        if notes:
            blocks.append(Paragraph(" ".join(notes), is_aside=True))
        return blocks


def path_word(path: Path) -> str:
    """Name a file from the current folder, so that the command also works in a colleague's copy."""
    folder = Path.cwd()
    shared = next((part for part in (folder, *folder.parents) if path.is_relative_to(part)), None)
    if shared in Path.home().parents:
        return path.as_posix()  # A relative path could lead through a user's name.
    word = path_from(folder, path)
    if word.startswith(("./-", "./~", "./@")):
        return word
    return word.removeprefix("./")


def _stored_name(project: Project) -> str | None:
    """Return the name of a sample or a pulled model, if that name finds this very project."""
    if not project.folder.is_relative_to(data_path()):
        return None
    for name in (project.config.metadata.get("repository"), project.folder.name, project.name):
        with suppress(GpuxError):
            if name and locate(str(name)).config_path == project.location.config_path:
                return str(name)
    return None


def project_word(project: Project) -> str:
    location = project.location
    if location.is_bare and location.bare_model:
        return path_word(location.bare_model)
    if name := _stored_name(project):
        return name
    is_usual_config = config_in(location.folder) == location.config_path
    return path_word(location.folder if is_usual_config else location.config_path)


def _value_word(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def flag_words(flags: Flags) -> list[str]:
    words = []
    for flag, value in flags.items():
        if value is True:
            words.append(flag)
        elif isinstance(value, list):
            for item in value:
                words += [flag, _value_word(item)]
        elif value is not None and value is not False:
            words += [flag, _value_word(value)]
    return words


def assignments(values: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]


def data_flags(request: DataRequest) -> Flags:
    return {
        "--data": request.data,
        "--column": assignments(request.columns),
        "--label": assignments(request.labels),
        "--labels-are": request.labels_are,
        "--limit": request.limit,
        "--metric": request.metric,
    }


def limit_flags(limits: Mapping[str, float]) -> Flags:
    """The drop is written as a percentage, since the command refuses a bare 1 as a mistake."""
    max_drop = limits.get("max_drop")
    return {
        "--max-drop": None if max_drop is None else f"{100 * max_drop:.12g}%",
        "--min-agreement": limits.get("min_agreement"),
        "--max-kl": limits.get("max_kl"),
    }


def invocation_of(command: str, project: Project, flags: Flags) -> Invocation:
    typed_input = None
    given = flags.get(_INPUT_FLAG)
    if isinstance(given, str) and not exists(project.find_file(given.strip().removeprefix("@"))):
        typed_input = given
        flags = {**flags, _INPUT_FLAG: _INPUT}
    words = ["gpux", command, project_word(project), *flag_words(flags)]
    return Invocation(words=[escape_bytes(word) for word in words], typed_input=typed_input)
