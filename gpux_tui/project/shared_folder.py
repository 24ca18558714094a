"""Projects that share a folder, and where each keeps its test cases and builds.

The folder's main project uses `gpux-cases` and `.gpux` themselves. It is that of gpux.yml, or the
only one there. Any other uses a subfolder of each, named after its config.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.paths import path_in
from gpux_tui.config.document import Document
from gpux_tui.config.file_checks import NO_SOURCE, check_file
from gpux_tui.config.schema import Config
from gpux_tui.config.storage import read_text
from gpux_tui.config.templates import default_name
from gpux_tui.project.location import config_in
from gpux_tui.project.project import Project

CASES = "gpux-cases"
STATE = ".gpux"
BUILDS = "builds"


def configs_in(folder: Path) -> Iterator[tuple[Path, Config | None]]:
    """Each config in a folder, with as much of it as can be read."""
    for path in sorted(folder.glob("[!.]*.[yY]*[mM][lL]")):
        config = None
        with suppress(GpuxError, OSError):
            config = check_file(Document(read_text(path)))
        if config and config.model.source != NO_SOURCE:
            yield path, config
        elif "gpux" in path.name:
            yield path, None


def builds_in(folder: Path) -> list[Path]:
    """The folders of builds of all the projects in a folder."""
    return [*folder.glob(f"{STATE}/{BUILDS}"), *folder.glob(f"{STATE}/*/{BUILDS}")]


def _bare_name(model: Path) -> str:
    return f"{model.stem}.gpux.yml"


def _names(folder: Path, config: Path | None, model: Path | None) -> list[str]:
    """A config takes over what was stored for its model while that had none."""
    names = [config.name] if config else []
    if model and model.parent == folder and not (folder / _bare_name(model)).exists():
        names.append(_bare_name(model))
    return names


@dataclass(frozen=True)
class OtherProject:
    """Another config in the folder, or a model that has none."""

    names: list[str]
    title: str
    model: Path | None
    is_bare: bool = False


class ProjectFolders:
    """One project's part of its folder. What it stores is marked with `name`."""

    def __init__(self, project: Project) -> None:
        self.project, self.folder = project, project.folder
        self._default = config_in(self.folder)
        self._config = None if project.location.is_bare else project.location.config_path
        if self._config and self._default and _is_same(self._config, self._default):
            self._config = self._default
        model = project.model.path
        self.names = _names(self.folder, self._config, model) or [_bare_name(model)]
        self.name = self.names[0]

    @cached_property
    def neighbours(self) -> list[OtherProject]:
        found, taken = [], {self.project.model.path}
        for path, config in configs_in(self.folder):
            if not (self._config and _is_same(path, self._config)):
                model = path_in(self.folder, config.model.source) if config else None
                title = config.name if config else ""
                found.append(OtherProject(_names(self.folder, path, model), title, model))
        taken.update(each.model for each in found if each.model)
        for model in sorted(set(self.folder.glob("[!.]*.onnx")) - taken):
            found.append(
                OtherProject([_bare_name(model)], default_name(model), model, is_bare=True)
            )
        return found

    @property
    def takes_strays(self) -> bool:
        """Whether files that no project can claim are its to report."""
        return self._default is None or self.is_main

    @property
    def is_main(self) -> bool:
        if self._default:
            return self._config == self._default
        return all(each.is_bare and self._config for each in self.neighbours)

    def is_neighbours(self, name: str | None) -> bool:
        """Whether what is marked with a name belongs to another project that is still here."""
        return name not in self.names and any(name in each.names for each in self.neighbours)

    def place(self, store: str) -> Path:
        """Where it writes, in CASES or STATE."""
        return self.folder / store if self.is_main else self.folder / store / self.name

    def subfolders(self, store: str) -> list[Path]:
        """Those that are its alone. It reads them even if it has since become the main project."""
        return [self.folder / store / name for name in self.names]


def _is_same(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first.name.lower() == second.name.lower() and first.samefile(second)
    return False
