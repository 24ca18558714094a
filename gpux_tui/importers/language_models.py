"""From the checkpoint of a language model to a project."""

import json
from contextlib import suppress
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import Checkpoint
from gpux_tui.importers.conversion import (
    Conversion,
    ConvertRequest,
    run_exporter,
)
from gpux_tui.importers.formats import TRANSFORMERS
from gpux_tui.importers.project_files import MODEL, write_project
from gpux_tui.project.project import Project
from gpux_tui.tasks.generate import LanguageModel


def require_decoder(checkpoint: Checkpoint, name: str, keep_program: bool) -> None:
    """Refuse a language model by its settings alone, before any weights are fetched."""
    if keep_program:
        cause = (
            "A language model cannot be kept as a .pt2 program, which would have no key-value "
            "cache."
        )
        raise GpuxError(cause, "Leave out --keep-pt2.")


def _warn_of_other_prompt(project: Project, scratch: Path, job: Job) -> None:
    sample, model = json.loads((scratch / "samples.json").read_bytes()), LanguageModel(project, job)
    messages = sample["messages"]
    with suppress(GpuxError):
        ours = (
            model.chat_prompt(messages)
            if model.chats
            else model.text_prompt(messages[0]["content"])
        )
        if ours == sample["prompt"]:
            return
    job.warn("The project's prompts are not those that transformers makes, so answers may differ.")


def export_decoder(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    checkpoint = Checkpoint(request.source, Job())
    order = {"task": checkpoint.task, "max_length": checkpoint.max_length}
    with staging(draft) as scratch:
        conversion = run_exporter(
            request, TRANSFORMERS, python, scratch, draft / MODEL, f"{MODEL}.data", order, job
        )
        _warn_of_other_prompt(write_project(checkpoint, draft, name, job), scratch, job)
    return conversion
