"""From the checkpoint of a classifier, an embedder or a cross-encoder to a project."""

import json
from dataclasses import replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import Checkpoint
from gpux_tui.config.processors import image_settings
from gpux_tui.importers.answer_check import check_answers
from gpux_tui.importers.conversion import (
    Conversion,
    ConvertRequest,
    check_shrunken_copy,
    is_large,
    run_exporter,
)
from gpux_tui.importers.formats import TRANSFORMERS
from gpux_tui.importers.project_files import MODEL, PROGRAM, write_project

_LOOK_ELSEWHERE = "Run it with its own library, or export it yourself as a .pt2 program."


def require_encoder(checkpoint: Checkpoint, name: str) -> None:
    """Refuse a model that has a step which a project cannot follow."""
    modules = checkpoint.sentence_model
    reasons = [*modules.unsupported_inputs(), *modules.unsupported_outputs()]
    config = checkpoint.config
    has_towers = "text_config" in config and "vision_config" in config
    if has_towers and checkpoint.task == "embed":
        reasons.append("It has a text model and an image model, and a project holds only one.")
    if reasons:
        raise GpuxError(f"{name} cannot be converted. {' '.join(reasons)}", _LOOK_ELSEWHERE)


def _export(
    request: ConvertRequest, python: Path, scratch: Path, traces: bool, job: Job
) -> Conversion:
    """Write the project's files into scratch/files, whether or not the network passes its check."""
    checkpoint = Checkpoint(request.source, Job())
    modules = checkpoint.sentence_model
    files = scratch / "files"
    files.mkdir(parents=True)
    options = {
        "traces": traces,
        "takes_images": bool(checkpoint.processor) and "Text" not in checkpoint.architecture,
        "has_modules": bool(modules.modules),
        "prompts": list(modules.preprocessing().get("prompts", ())),
        "has_text_pooler": checkpoint.has_text_pooler,
        "pads": checkpoint.pads_to_max_length,
        "activation": checkpoint.activation,
        "positions": checkpoint.positions if checkpoint.has_position_table else None,
    }
    order = {
        "task": checkpoint.task,
        "max_length": checkpoint.max_length,
        "program": str(files / PROGRAM) if request.keep_program else None,
        "encoder": options,
    }
    data = f"{MODEL}.data" if request.external_data or is_large(request.source) else None
    kept = replace(request, keep=True)
    conversion = run_exporter(kept, TRANSFORMERS, python, scratch, files / MODEL, data, order, job)
    shrunken = scratch / "shrunken"
    if shrunken.exists():
        cases = json.loads((shrunken / "cases.json").read_bytes())
        conversion.checks += check_shrunken_copy(shrunken / MODEL, cases, job)
    return conversion


def _export_either_way(
    request: ConvertRequest, python: Path, scratch: Path, job: Job
) -> tuple[Conversion, Path]:
    """Return the first export that passes, else the first, with the folder that holds it."""
    first = scratch / "first"
    conversion = _export(request, python, first, False, job)
    if not conversion.failed_check or (first / "traced").exists():
        return conversion, first
    job.say("The export failed its check, so the model is traced instead")
    second = scratch / "second"
    try:
        traced = _export(request, python, second, True, job)
    except RunError:
        return conversion, first
    return (conversion, first) if traced.failed_check else (traced, second)


def export_encoder(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    with staging(draft) as scratch:
        conversion, folder = _export_either_way(request, python, scratch, job)
        if (failed := conversion.failed_check) and not request.keep:
            advice = "Both of PyTorch's exporters were tried. Try a newer transformers and torch."
            raise failed.error("ONNX model", conversion.framework, advice)
        for file in (folder / "files").iterdir():
            file.rename(draft / file.name)
        checkpoint = Checkpoint(request.source, Job())
        project = write_project(checkpoint, draft, name, job)
        check = check_answers(project, folder, job)
    if check.status != "match" and not request.keep:
        causes = []
        if checkpoint.processor:
            kind = checkpoint.config["model_type"]
            causes = image_settings(checkpoint.processor, kind).get("unsupported", [])
        raise check.error("project", conversion.framework, " ".join([*causes, _LOOK_ELSEWHERE]))
    conversion.checks.append(check)
    return conversion
