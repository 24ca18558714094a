"""From the PROJECT that a user types to files."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError, MissingFile
from gpux_tui.base.files import building, digest, near_file, require_file, write_atomically
from gpux_tui.base.home import data_path
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import suggest
from gpux_tui.config.document import Document
from gpux_tui.config.storage import read_text

CONFIG_NAMES = ("gpux.yml", "gpux.yaml")
FIRST_SAMPLE = "digits"
EXPORTED_KEY = "metadata.exported"
_EARLIER_SAMPLE_CONFIGS = (
    "6aaa378ddba0b8b5bcf8a05106e716461d73e1ffebb94a18ee1c535e7a53d0d8",
    "18b9ab06226a9a53bef15f02ed5833c6d151b1d95311f568ecc004325ecf7b30",
    "020f5c3d5744876ddd6e1b8a6b49230420584f65a348fea074dc3af51d036b82",
)


@dataclass(frozen=True)
class Location:
    config_path: Path  # for a bare model, where its config would be saved
    bare_model: Path | None = None

    @property
    def folder(self) -> Path:
        return self.config_path.parent

    @property
    def is_sample(self) -> bool:
        return self.folder.parent == data_path("samples")

    @property
    def is_bare(self) -> bool:
        return self.bare_model is not None and not self.config_path.exists()


def shipped_samples() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "sample_models"
    return installed if installed.is_dir() else package.parent / "sample_models"


def sample_names() -> list[str]:
    return sorted(config.parent.name for config in shipped_samples().glob("*/gpux.yml"))


def _sample(name: str) -> Location:
    """The user's own copy of a sample. One that they never edited follows a new release."""
    folder, shipped = data_path("samples", name), shipped_samples() / name
    config = folder / CONFIG_NAMES[0]
    if not folder.is_dir():
        with building(folder) as draft:
            for file in shipped.iterdir():
                shutil.copyfile(file, draft / file.name)
    elif config.is_file() and digest(config) in _EARLIER_SAMPLE_CONFIGS:
        lacking = [file for file in shipped.iterdir() if not (folder / file.name).exists()]
        for file in (*lacking, shipped / config.name):
            write_atomically(folder / file.name, file.read_bytes())
    return Location(config)


def config_in(folder: Path, name: str | None = None) -> Path | None:
    paths = (folder / each for each in ([name] if name else CONFIG_NAMES))
    return next((path for path in paths if path.is_file()), None)


def peek(config: Path, *path: str) -> str | None:
    """One value of a config that may have mistakes elsewhere."""
    try:
        key, value = Document(read_text(config)).find(path)
    except (GpuxError, OSError):
        return None
    return value.text if key and key.text == path[-1] else None


def model_location(model: Path) -> Location:
    """A model, with the config beside it if that one names it."""
    require_file(model)
    shared = config_in(model.parent)
    source = shared and peek(shared, "model", "source")
    if shared and not (source and path_in(model.parent, source) == model):
        return Location(model.with_name(f"{model.stem}.gpux.yml"), model)
    return Location(shared or model.with_name(CONFIG_NAMES[0]), model)


def known_projects(config_name: str | None = None) -> Iterator[tuple[str, Path]]:
    """The name and config of each project here, one folder down, or pulled."""
    here = Path.cwd()
    below = [*sorted(here.glob("*/")), *sorted(data_path("models").glob("*/"))]
    for folder in (here, *(each for each in below if not each.name.startswith("."))):
        try:
            config = config_in(folder, config_name)
        except OSError:  # someone else's folder
            continue
        # An export has the name of its original, and must not be taken for it.
        if config and (folder == here or not peek(config, *EXPORTED_KEY.split("."))):
            yield peek(config, "name") or folder.name, config
            if repository := peek(config, "metadata", "repository"):
                yield repository, config


def _folder_location(folder: Path, config_name: str | None) -> Location:
    if config := config_in(folder, config_name):
        return Location(config)
    models = [] if config_name else list(folder.glob("*.onnx")) or list(folder.glob("*.ort"))
    if len(models) == 1:
        return model_location(models[0])
    raise MissingFile(
        f"There is no {config_name or CONFIG_NAMES[0]} in {folder}.",
        "Name a model or a sample, or write a config with: gpux init MODEL",
    )


def locate(project: str | None, config_name: str | None = None) -> Location:
    """A folder, a config, a model, or the name of a project here, a pulled model or a sample."""
    if config_name == CONFIG_NAMES[0]:
        config_name = None
    path = path_in(Path.cwd(), project or ".")
    if path.is_file():
        return Location(path) if path.suffix.lower() in (".yml", ".yaml") else model_location(path)
    if project is None or (path.is_dir() and config_in(path, config_name)):
        return _folder_location(path, config_name)
    known: dict[str, Path] = {}
    for name, config in known_projects(config_name):
        if name.lower() == project.lower():
            return Location(config)
        known[name] = config
    if path.is_dir():
        return _folder_location(path, config_name)
    if project in sample_names() and not config_name:
        return _sample(project)
    if path.suffix.lower() in (".onnx", ".yml", ".yaml"):
        raise MissingFile(f"There is no file {project}.", near_file(path) or "Check the path.")
    if config_name:
        require_file(Path(config_name))
    raise MissingFile(
        f'There is no project "{project}".', suggest(project, [*known, *sample_names()])
    )


def locate_or_sample(project: str | None) -> Location:
    return locate(project if project or config_in(Path.cwd()) else FIRST_SAMPLE)
