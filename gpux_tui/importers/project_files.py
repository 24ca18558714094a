"""The files that make an exported model a project."""

import shutil
from pathlib import Path

from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import SETTINGS_FILES, Checkpoint
from gpux_tui.config.storage import save_text
from gpux_tui.config.templates import new_config
from gpux_tui.model.reading import read_model
from gpux_tui.project.location import CONFIG_NAMES, Location
from gpux_tui.project.project import Project, open_location

MODEL = "model.onnx"
PROGRAM = "model.pt2"


def copy_settings(checkpoint: Checkpoint, folder: Path) -> None:
    """Copy those of its settings files and modules that `folder` lacks."""
    for name in (*SETTINGS_FILES, *checkpoint.sentence_model.files):
        if (checkpoint.folder / name).is_file() and not (folder / name).exists():
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(checkpoint.folder / name, folder / name)


def write_project(checkpoint: Checkpoint, draft: Path, name: str, job: Job) -> Project:
    """Put the checkpoint's settings and a gpux.yml beside the model in `draft`."""
    copy_settings(checkpoint, draft)
    copy = Checkpoint(draft, Job(), is_original=True)
    config = draft / CONFIG_NAMES[0]
    save_text(
        config, new_config(read_model(draft / MODEL), draft, name, job, copy, is_checked=True)
    )
    return open_location(Location(config), job)
