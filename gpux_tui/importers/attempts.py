"""Exporting a checkpoint with the preferred exporter, and with the other one if that is wrong.

For an encoder, they are torch.export and then tracing. For a language model, they are
onnxruntime-genai's builder and then PyTorch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.importers.case_checks import CheckModel
from gpux_tui.importers.conversion import Conversion, ConvertRequest
from gpux_tui.importers.export_process import ExportProcess
from gpux_tui.importers.formats import TRANSFORMERS, SourceFormat
from gpux_tui.importers.project_files import MODEL, PROGRAM


@dataclass(frozen=True)
class ExportAttempt:
    conversion: Conversion
    folder: Path  # It holds the samples, with the answers of the model's library.
    model_folder: Path  # It holds the model, and the files that were written beside it.
    fallback_reason: str | None  # It says why the preferred exporter was not used.


def export_with_fallback(
    request: ConvertRequest,
    python: Path,
    scratch: Path,
    fields: Mapping[str, object],
    check_model: CheckModel,
    job: Job,
    source_format: SourceFormat = TRANSFORMERS,
) -> ExportAttempt:
    """Return the first export that passes its checks, or the first of all if none does."""

    def attempt(folder: Path, fallback_reason: str | None) -> ExportAttempt:
        model_folder = folder / "files"
        model_folder.mkdir(parents=True)
        program = str(model_folder / PROGRAM) if request.keep_program else None
        process = ExportProcess(request, source_format, python, folder, model_folder / MODEL)
        result = process.run(
            {**fields, "program": program, "fallback_reason": fallback_reason}, job
        )
        conversion = process.check_onnx(result, job, check_model)
        return ExportAttempt(conversion, folder, model_folder, result["fallback_reason"])

    first = attempt(scratch / "first", fallback_reason=None)
    failed = first.conversion.failed_check
    if failed is None or first.fallback_reason:
        return first
    job.say("The export failed its check, so the other exporter is tried")
    try:
        second = attempt(scratch / "second", f"its model {failed.problem('transformers')}")
    except GpuxError as error:
        job.check()
        job.warn(f"The first export failed its check, so another was tried. {error.cause}")
        return first
    return first if second.conversion.failed_check else second
