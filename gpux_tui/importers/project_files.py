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


def write_project(checkpoint: Checkpoint, draft: Path, name: str, job: Job) -> Project:
    """Put the checkpoint's settings and a gpux.yml beside the model in `draft`."""
    for file in filter(None, (*SETTINGS_FILES, checkpoint.pooling_file)):
        if (checkpoint.folder / file).is_file():
            (draft / file).parent.mkdir(exist_ok=True)
            shutil.copyfile(checkpoint.folder / file, draft / file)
    config = draft / CONFIG_NAMES[0]
    save_text(config, new_config(read_model(draft / MODEL), draft, name, job))
    return open_location(Location(config), job)
