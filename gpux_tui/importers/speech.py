"""From the checkpoint of a speech model, which is Whisper or has a CTC head, to a project."""

import json
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.audio_settings import (
    translates,
    unsupported_audio,
    unsupported_vocabulary,
)
from gpux_tui.checkpoints.checkpoint import GENERATION_CONFIG, Checkpoint
from gpux_tui.config.speech_inference import TRANSLATES
from gpux_tui.importers.conversion import Conversion, ConvertRequest
from gpux_tui.importers.encoders import accept_network, encoder_options, export_network
from gpux_tui.importers.export_process import ExportProcess, is_large
from gpux_tui.importers.formats import TRANSFORMERS
from gpux_tui.importers.project_files import ENCODER, write_project
from gpux_tui.importers.transcript_checks import check_ctc, check_whisper

_USE_TRANSFORMERS = "Run it with transformers."


def unsupported_ctc(checkpoint: Checkpoint) -> list[str]:
    """Return the reasons for which a model with a CTC head can be only one of plain tensors."""
    return unsupported_audio(checkpoint) or unsupported_vocabulary(checkpoint)


def require_speech_model(checkpoint: Checkpoint, name: str, keep_program: bool) -> None:
    if not checkpoint.is_whisper:
        return
    if keep_program:
        raise GpuxError(
            "Whisper cannot be kept as a .pt2 program, since it has two parts.",
            "Leave out --keep-pt2.",
        )
    reasons = unsupported_audio(checkpoint)
    if translates(checkpoint):
        reasons.append(TRANSLATES)
    if checkpoint.config.get("activation_function", "gelu") != "gelu":
        reasons.append("Its activation_function is not gelu, which alone is supported.")
    if reasons:
        raise GpuxError(f"{name} cannot be converted. {' '.join(reasons)}", _USE_TRANSFORMERS)


def _adopt_language(source: Checkpoint, draft: Path, language: str | None) -> None:
    """Write a language's code in place of its name, which only transformers can look up."""
    if language:
        settings = source.read(GENERATION_CONFIG) | {"language": language}
        (draft / GENERATION_CONFIG).write_text(json.dumps(settings, indent=2), "utf-8")


def _export_whisper(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    checkpoint = Checkpoint(request.source, Job())
    fields = {"exporter": "whisper"}
    if request.external_data or is_large(request.source):
        fields["data"] = f"{ENCODER}.data"
    with staging(draft) as scratch:
        process = ExportProcess(request, TRANSFORMERS, python, scratch, draft / ENCODER)
        result = process.run(fields, job)
        _adopt_language(checkpoint, draft, result["language"])
        project = write_project(checkpoint, draft, name, job, ENCODER)
        conversion = process.report(result, check_whisper(project, scratch, job))
    conversion.size_bytes = project.model.size_bytes
    return conversion


def _export_ctc(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    checkpoint = Checkpoint(request.source, Job())
    with staging(draft) as scratch:
        attempt = export_network(request, python, scratch, encoder_options(checkpoint), job)
        accept_network(attempt, request, draft)
        project = write_project(checkpoint, draft, name, job)
        attempt.conversion.checks += check_ctc(project, attempt.folder, job)
    return attempt.conversion


def export_speech_model(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model's parts, its settings and its config."""
    is_whisper = Checkpoint(request.source, Job()).is_whisper
    export = _export_whisper if is_whisper else _export_ctc
    conversion = export(request, python, draft, name, job)
    failed = conversion.failed_check
    if failed and not request.keep:
        raise failed.as_error("project", conversion.framework, _USE_TRANSFORMERS)
    return conversion
