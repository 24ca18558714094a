"""The folder of an imported project, and the files that make a model a project."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import building
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import SETTINGS_FILES, Checkpoint
from gpux_tui.config.edits import set_key
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.config.templates import new_config
from gpux_tui.model.reading import read_model
from gpux_tui.project.location import CONFIG_NAMES, Location
from gpux_tui.project.project import Project, open_location

MODEL = "model.onnx"
ENCODER = "encoder.onnx"
WEIGHTS_FILE = "model.onnx.data"
PROGRAM = "model.pt2"
PROJECT_CONFIG = CONFIG_NAMES[0]
# This matches the files, besides the settings, that a tokenizer or a processor is made from.
PROCESSOR_FILE = re.compile(
    r"vocab\.(txt|json)|merges\.txt|tokenizer\.json|[\w.]+\.model|video_preprocessor_config\.json"
)
USE_NEW_FOLDER = Advice("Set ", Setting.OUTPUT, " to a new folder.")


def require_vacant(folder: Path) -> None:
    """Refuse a folder that a project cannot replace. It may be missing or empty."""
    if not folder.exists():
        return
    if not folder.is_dir() or any(folder.iterdir()):
        raise GpuxError(f"{folder} already contains other files.", USE_NEW_FOLDER)
    if folder.samefile(Path.cwd()):
        raise GpuxError("The current folder cannot be replaced.", USE_NEW_FOLDER)


@contextmanager
def new_project(folder: Path) -> Iterator[Path]:
    """Yield a draft folder, which replaces the vacant `folder` if the block succeeds."""
    with building(folder) as draft:
        yield draft
        if folder.exists():
            folder.rmdir()


def copy_settings(checkpoint: Checkpoint, folder: Path) -> None:
    """Copy the checkpoint's settings files and further files, except those that `folder` has."""
    for name in (*SETTINGS_FILES, *checkpoint.further_files):
        source = checkpoint.folder / name
        destination = folder / name
        if source.is_file() and not destination.exists():
            destination.parent.mkdir(exist_ok=True)
            shutil.copyfile(source, destination)


def open_draft(draft: Path, job: Job) -> Project:
    return open_location(Location(draft / PROJECT_CONFIG), job)


def write_project(
    checkpoint: Checkpoint, draft: Path, name: str, job: Job, model: str = MODEL
) -> Project:
    """Put the checkpoint's settings and a gpux.yml beside the model in `draft`."""
    copy_settings(checkpoint, draft)
    settings = Checkpoint(draft, Job(), is_original=True, as_tensors=checkpoint.as_tensors)
    config = new_config(read_model(draft / model), draft, name, job, settings, is_checked=True)
    save_text(draft / PROJECT_CONFIG, config)
    return open_draft(draft, job)


def set_config_key(draft: Path, keys: list[str], value: object) -> None:
    """Set one value in the draft's gpux.yml. `keys` is the path to it."""
    config = draft / PROJECT_CONFIG
    save_text(config, set_key(read_text(config), keys, value))
