"""A model repository for Triton's ONNX Runtime backend."""

import json
from collections.abc import Iterator
from pathlib import Path

from gpux_tui.checkpoints.checkpoint import TOKENIZER
from gpux_tui.export.checking import TrialRun
from gpux_tui.export.task_files import copy_for_clients
from gpux_tui.export.text_proto import to_text_proto
from gpux_tui.export.triton_config import TritonConfig
from gpux_tui.project.project import Project
from gpux_tui.project.speech_files import speech_files, vocabulary_name
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.opening import task_of

_MODEL_VERSION = "1"
_TASK_FOLDER = "task"


def _left_to_clients(project: Project, has_tokenizer: bool) -> Iterator[str]:
    """Yield a note for each thing that gpux serve does, and Triton does not."""
    config = project.config
    if has_tokenizer:
        yield f"Triton takes token ids, so clients must tokenize, with the model's {TOKENIZER}."
    if steps := config.preprocessing.model_dump(exclude_unset=True, exclude={"tokenizer"}):
        yield f"Triton takes tensors, so clients must do the preprocessing: {json.dumps(steps)}."
    if project.task_entry.generates:
        yield (
            "Triton runs one step of the model. Clients must run the generation loop and manage "
            "its cache."
        )
    elif project.task_code:
        yield (
            f"Triton does not run {project.task_code.file.name}. Clients must do what it does, "
            f"and find it in the model's folder, under {_TASK_FOLDER}."
        )
    elif speech_files(config, project.folder):
        yield (
            "Triton has no route for the task. Clients must send windows of mono audio at "
            f"{config.preprocessing.audio.sample_rate:,} Hz, and read the words from the logits "
            f"with the model's {vocabulary_name(config)}."
        )
    elif config.task:
        steps = config.postprocessing.model_dump(exclude_unset=True)
        details = f": {json.dumps(steps)}" if steps else ""
        yield (
            "Triton has no route for the task. Clients get the raw outputs, and must postprocess "
            f"them{details}."
        )
    if task_of(project).finds_boxes:
        yield (
            "Clients must also turn each photo upright, apply NMS unless the model needs none, "
            "and move the boxes back to the photo's own pixels."
        )
    yield "The access token, the request size limit and the test cases work only with gpux serve."


def _move_model(project: Project, folder: Path) -> None:
    for file in project.model.files:
        destination = folder / file.relative_to(project.folder)
        destination.parent.mkdir(parents=True, exist_ok=True)
        file.rename(destination)


def write_repository(
    project: Project, target: Target, trial: TrialRun, repository: Path, name: str
) -> list[str]:
    """Move the project's model and tokenizer into a repository, and write Triton's config there.

    Return notes on what does not carry over.
    """
    folder = repository / name
    config = TritonConfig(project, target, trial)
    config_text = to_text_proto(config.build(name))

    tokenizer = project.folder / TOKENIZER
    has_tokenizer = tokenizer.is_file()
    # Clients must resize images to the size at which the export was judged.
    client_notes = list(_left_to_clients(project.at_size(target.size), has_tokenizer))

    copy_for_clients(project, folder / _TASK_FOLDER)
    _move_model(project, folder / _MODEL_VERSION)
    if has_tokenizer:
        tokenizer.rename(folder / TOKENIZER)
    for file_name, file in speech_files(project.config, project.folder).items():
        if file.is_file():
            file.rename(folder / file_name)
    (folder / "config.pbtxt").write_text(config_text, encoding="utf-8")
    for file_name, labels in config.label_files.items():
        lines = "".join(f"{label}\n" for label in labels)
        (folder / file_name).write_text(lines, encoding="utf-8", newline="\n")
    return [*client_notes, *config.notes]
