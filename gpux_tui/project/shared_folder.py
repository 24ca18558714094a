"""Projects that share a folder, and where each keeps its test cases and builds.

The folder's main project uses `gpux-cases` and `.gpux` themselves. It is the project of gpux.yml,
or the only one there. Any other project uses a subfolder of each, named after its config.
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
from gpux_tui.project.location import config_in, config_name_for
from gpux_tui.project.project import Project

CASES = "gpux-cases"
STATE = ".gpux"
BUILDS = "builds"
_YAML_FILES = "[!.]*.[yY]*[mM][lL]"  # This matches .yml and .yaml in any letter case.


def configs_in(folder: Path) -> Iterator[tuple[Path, Config | None]]:
    """Yield the path of each config in a folder, with as much of the config as can be read."""
    for path in sorted(folder.glob(_YAML_FILES)):
        config = None
        with suppress(GpuxError, OSError):
            config = check_file(Document(read_text(path)))
        if config and config.model.source != NO_SOURCE:
            yield path, config
        elif "gpux" in path.name:
            yield path, None


def builds_in(folder: Path) -> list[Path]:
    """Return the folders that hold the builds of all the projects in a folder."""
    return [*folder.glob(f"{STATE}/{BUILDS}"), *folder.glob(f"{STATE}/*/{BUILDS}")]


def _storage_names(folder: Path, config: Path | None, model: Path | None) -> list[str]:
    """Return the names under which a project's files may be stored, with the current one first."""
    names = [config.name] if config else []
    # A config takes over what was stored for its model while that model had no config.
    if model and model.parent == folder and not (folder / config_name_for(model)).exists():
        names.append(config_name_for(model))
    return names


@dataclass(frozen=True)
class OtherProject:
    """Another config in the folder, or a model that has none."""

    names: list[str]
    title: str
    model: Path | None
    is_bare: bool = False
    decoder: Path | None = None


class ProjectFolders:
    """One project's part of its folder. What the project stores is marked with `name`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.folder = project.folder
        self._main_config = config_in(self.folder)
        self._config = None if project.location.is_bare else project.location.config_path
        if self._main_config and self._is_own_config(self._main_config):
            self._config = self._main_config  # The user may have typed it in another letter case.
        model = project.model.path
        self.names = _storage_names(self.folder, self._config, model) or [config_name_for(model)]
        self.name = self.names[0]

    def _is_own_config(self, path: Path) -> bool:
        if self._config is None or path.name.lower() != self._config.name.lower():
            return False
        try:
            return path.samefile(self._config)
        except OSError:
            return False

    @cached_property
    def neighbours(self) -> list[OtherProject]:
        """These are the other projects in the folder."""
        neighbours = []
        models_with_config = {piece.path for piece in self.project.model.pieces}
        for path, config in configs_in(self.folder):
            if self._is_own_config(path):
                continue
            model = None
            decoder = None
            title = ""
            if config:
                model = path_in(self.folder, config.model.source)
                title = config.name
                models_with_config.add(model)
            if config and config.model.decoder:
                decoder = path_in(self.folder, config.model.decoder)
                models_with_config.add(decoder)
            names = _storage_names(self.folder, path, model)
            neighbours.append(OtherProject(names, title, model, decoder=decoder))
        bare_models = set(self.folder.glob("[!.]*.onnx")) - models_with_config
        for model in sorted(bare_models):
            names = [config_name_for(model)]
            neighbours.append(OtherProject(names, default_name(model), model, is_bare=True))
        return neighbours

    @property
    def owns_unclaimed_files(self) -> bool:
        """This is true if the project reports the files that no project can claim."""
        return self._main_config is None or self.is_main

    @property
    def is_main(self) -> bool:
        if self._main_config:
            return self._config == self._main_config
        if self._config is None:
            return not self.neighbours
        return all(neighbour.is_bare for neighbour in self.neighbours)

    def is_neighbours(self, name: str | None) -> bool:
        """Return whether what is marked with a name belongs to another project that is here."""
        if name in self.names:
            return False
        return any(name in neighbour.names for neighbour in self.neighbours)

    def folder_for(self, store: str) -> Path:
        """Return the folder that the project writes to in a store, which is CASES or STATE."""
        if self.is_main:
            return self.folder / store
        return self.folder / store / self.name

    def subfolders(self, store: str) -> list[Path]:
        """Return the project's own folders in a store. It reads them even once it is the main."""
        return [self.folder / store / name for name in self.names]
