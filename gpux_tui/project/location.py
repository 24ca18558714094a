"""Finding the files of the PROJECT that a user types."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError, MissingFile
from gpux_tui.base.files import building, digest, near_file, require_file, write_atomically
from gpux_tui.base.home import data_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import suggest
from gpux_tui.checkpoints.checkpoint import Checkpoint, settings_folder
from gpux_tui.checkpoints.part_names import onnx_names, pair_of, plainest_pair
from gpux_tui.config.document import Document
from gpux_tui.config.storage import read_text

CONFIG_NAMES = ("gpux.yml", "gpux.yaml")
FIRST_SAMPLE = "digits"
EXPORTED_KEY = "metadata.exported"
_CONFIG_SUFFIXES = (".yml", ".yaml")
# These are the digests of the samples' configs as earlier releases shipped them.
_EARLIER_SAMPLE_CONFIGS = (
    "6aaa378ddba0b8b5bcf8a05106e716461d73e1ffebb94a18ee1c535e7a53d0d8",
    "18b9ab06226a9a53bef15f02ed5833c6d151b1d95311f568ecc004325ecf7b30",
    "020f5c3d5744876ddd6e1b8a6b49230420584f65a348fea074dc3af51d036b82",
)


@dataclass(frozen=True)
class Location:
    config_path: Path  # For a bare model, this is where its config would be saved.
    bare_model: Path | None = None

    @property
    def folder(self) -> Path:
        return self.config_path.parent

    @property
    def is_sample(self) -> bool:
        return self.folder.parent == data_path("samples")

    @property
    def is_bare(self) -> bool:
        """A bare model is one that has no config yet."""
        return self.bare_model is not None and not self.config_path.exists()


def shipped_samples() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "sample_models"
    return installed if installed.is_dir() else package.parent / "sample_models"


def sample_names() -> list[str]:
    return sorted(config.parent.name for config in shipped_samples().glob("*/gpux.yml"))


def _install_sample(name: str) -> Location:
    """Return the user's copy of a sample. A copy that they never edited follows a new release."""
    folder = data_path("samples", name)
    shipped = shipped_samples() / name
    config = folder / CONFIG_NAMES[0]
    if not folder.is_dir():
        with building(folder) as draft:
            for file in filter(Path.is_file, shipped.rglob("*")):
                copy = draft / file.relative_to(shipped)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
    elif config.is_file() and digest(config) in _EARLIER_SAMPLE_CONFIGS:
        for file in shipped.iterdir():
            if not (folder / file.name).exists():
                write_atomically(folder / file.name, file.read_bytes())
        write_atomically(config, (shipped / config.name).read_bytes())
    return Location(config)


def config_in(folder: Path, name: str | None = None) -> Path | None:
    """Return the config of that name in a folder, or by default its gpux.yml or gpux.yaml."""
    candidates = (name,) if name else CONFIG_NAMES
    for candidate in candidates:
        if (folder / candidate).is_file():
            return folder / candidate
    return None


def peek(config: Path, *path: str) -> str | None:
    """Return one value of a config that may have mistakes elsewhere."""
    try:
        key, value = Document(read_text(config)).find(path)
    except (GpuxError, OSError):
        return None
    return value.text if key and key.text == path[-1] else None


def config_name_for(model: Path) -> str:
    """Return the name of a model's config in a folder whose gpux.yml is another model's."""
    return f"{model.stem}.gpux.yml"


def model_location(model: Path) -> Location:
    """Locate a model, with the config beside it if that config names it."""
    require_file(model)
    config = config_in(model.parent)
    if config is None:
        return Location(model.with_name(CONFIG_NAMES[0]), model)
    source = peek(config, "model", "source")
    if source and path_in(model.parent, source) == model:
        return Location(config, model)
    return Location(model.with_name(config_name_for(model)), model)


def known_projects(config_name: str | None = None) -> Iterator[tuple[str, Path]]:
    """Yield the name and the config of each project that is here, one folder down, or pulled."""
    here = Path.cwd()
    subfolders = sorted(here.glob("*/")) + sorted(data_path("models").glob("*/"))
    visible = [folder for folder in subfolders if not folder.name.startswith(".")]
    for folder in (here, *visible):
        try:
            config = config_in(folder, config_name)
        except OSError:  # The folder is someone else's.
            continue
        if config is None:
            continue
        if folder != here and peek(config, *EXPORTED_KEY.split(".")):
            continue  # An export has the name of its original, and must not be taken for it.
        yield peek(config, "name") or folder.name, config
        if repository := peek(config, "metadata", "repository"):
            yield repository, config


def _is_whisper(model: Path) -> bool:
    folder = settings_folder(model.absolute())
    return folder is not None and Checkpoint(folder, Job()).is_whisper


def _whisper_encoder(folder: Path) -> Path | None:
    """Return the encoder of an export of Whisper, which a hub repository keeps in onnx/."""
    for models_folder in (folder, folder / "onnx"):
        pair = plainest_pair(onnx_names(models_folder))
        if pair and _is_whisper(models_folder / pair.encoder):
            return models_folder / pair.encoder
    return None


def main_file(path: Path) -> Path:
    """Return the encoder for Whisper's folder or its decoder, and otherwise the path itself."""
    if path.is_dir():
        return _whisper_encoder(path) or path
    pair = pair_of(path.name, onnx_names(path.parent))
    if pair and _is_whisper(path):
        return path.with_name(pair.encoder)
    return path


def _folder_location(folder: Path, config_name: str | None) -> Location:
    if config := config_in(folder, config_name):
        return Location(config)
    if not config_name:
        models = list(folder.glob("*.onnx")) or list(folder.glob("*.ort"))
        if len(models) == 1:
            return model_location(models[0])
        if encoder := _whisper_encoder(folder):
            return model_location(encoder)
    raise MissingFile(
        f"There is no {config_name or CONFIG_NAMES[0]} in {folder}.",
        "Name a model or a sample, or write a config with: gpux init MODEL",
    )


def locate(project: str | None, config_name: str | None = None) -> Location:
    """Find a project by the path of its folder, config or model, or else by its name.

    A name may be that of a project here, of a pulled model or of a sample.
    """
    if config_name == CONFIG_NAMES[0]:
        config_name = None
    path = path_in(Path.cwd(), project or ".")
    suffix = path.suffix.lower()
    if path.is_file():
        return Location(path) if suffix in _CONFIG_SUFFIXES else model_location(path)
    if project is None or (path.is_dir() and config_in(path, config_name)):
        return _folder_location(path, config_name)
    known_names = []
    for name, config in known_projects(config_name):
        if name.lower() == project.lower():
            return Location(config)
        known_names.append(name)
    if path.is_dir():
        return _folder_location(path, config_name)
    if project in sample_names() and not config_name:
        return _install_sample(project)
    if suffix == ".onnx" or suffix in _CONFIG_SUFFIXES:
        raise MissingFile(f"There is no file {project}.", near_file(path) or "Check the path.")
    if config_name:
        require_file(Path(config_name))
    remedy = suggest(project, known_names + sample_names())
    raise MissingFile(f'There is no project "{project}".', remedy)


def locate_or_sample(project: str | None) -> Location:
    """Find a project, or the first sample if none is named and there is none here."""
    if not project and not config_in(Path.cwd()):
        return locate(FIRST_SAMPLE)
    return locate(project)
