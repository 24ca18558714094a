"""`convert`: from PyTorch, TensorFlow, Keras, transformers or timm to ONNX or ExecuTorch."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.importers.checkpoints import convert_checkpoint
from gpux_tui.importers.conversion import Conversion, ConvertRequest
from gpux_tui.importers.export_process import ExportProcess, is_large, warn_of_unvaried_sizes
from gpux_tui.importers.formats import (
    PT2,
    PT2_FOR_EXECUTORCH,
    TRANSFORMERS,
    SourceFormat,
    detect_format,
)
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.lowering import lower, require_lowerable
from gpux_tui.importers.shape_options import read_dims, read_shapes
from gpux_tui.project.protection import config_files, protect


@dataclass(frozen=True)
class _Outputs:
    """The files that a conversion writes."""

    model: Path
    weights: Path | None
    program_copy: Path | None


def _require_applicable_options(request: ConvertRequest) -> None:
    """Refuse an option that does not apply to the kind of file that is to be written."""
    other_options: dict[str, object]
    if request.is_for_executorch:
        other_kind = "an ONNX file"
        other_options = {
            "--opset": request.opset,
            "--external-data": request.external_data,
            "--keep-pt2": request.keep_program,
        }
    else:
        other_kind = "a .pte file"
        other_options = {
            "--backend": request.backend,
            "--int8": request.int8,
            "--fixed": request.fixed,
        }
    for flag, value in other_options.items():
        if value:
            raise GpuxError(
                f"{flag} applies only when writing {other_kind}.",
                "Leave it out, or name such a file with -o.",
            )


def _plan_outputs(request: ConvertRequest, source_format: SourceFormat) -> _Outputs:
    model = request.output
    weights = None
    if not request.is_for_executorch and (request.external_data or is_large(request.source)):
        weights = model.parent / f"{model.name}.data"
    program_copy = None
    if request.keep_program:
        if source_format is not PT2:
            raise GpuxError(
                "--keep-pt2 takes a .pt2 program or a checkpoint, and this is "
                f"{source_format.title}.",
                "Leave it out.",
            )
        program = model.with_suffix(".pt2")
        is_source = program.exists() and program.samefile(request.source)
        if not is_source:
            program_copy = program
    return _Outputs(model, weights, program_copy)


def _require_writable(request: ConvertRequest, outputs: _Outputs) -> None:
    reads = [(request.source, "the source"), *config_files(outputs.model.parent)]
    if request.python:
        reads.append((Path(request.python).expanduser(), "the Python that converts"))
    protect(outputs.model, reads=reads, is_model=True)
    for path in (outputs.model, outputs.weights, outputs.program_copy):
        if path is None:
            continue
        real_path = Path(os.path.realpath(path))
        if not real_path.exists():
            continue
        if not real_path.is_file():
            raise GpuxError(f"{path} is not a regular file.", "Choose another output path with -o.")
        if not request.force:
            raise GpuxError(f"{path} exists.", "To replace it, add --force.")


def _write_onnx(process: ExportProcess, fields: Mapping[str, object], job: Job) -> Conversion:
    result = process.run({"exporter": "onnx", **fields}, job)
    conversion = process.check_onnx(result, job)
    failed = conversion.failed_check
    if failed and not process.request.keep:
        if failed is not conversion.checks[0]:
            remedy = (
                "The export is correct only at its first size; use fixed sizes, or a .pt2 program."
            )
        elif failed.status == "differ":
            remedy = (
                "Check that the model was saved in evaluation mode and draws no random numbers."
            )
        else:
            remedy = "Try another --opset."
        raise failed.as_error("ONNX model", conversion.framework, remedy)
    warn_of_unvaried_sizes(result["cases"], job)
    return conversion


def _publish(request: ConvertRequest, outputs: _Outputs, draft: Path, scratch: Path) -> None:
    """Move the draft and its weights to their final paths."""
    # A file may have appeared at one of those paths during the export.
    _require_writable(request, outputs)
    if outputs.program_copy:
        draft_program = scratch / outputs.program_copy.name
        shutil.copyfile(request.source, draft_program)
        draft_program.replace(outputs.program_copy)
    if outputs.weights:
        # An old graph must never meet the new weights.
        outputs.model.unlink(missing_ok=True)
        draft.with_name(outputs.weights.name).replace(outputs.weights)
    draft.replace(outputs.model)


def _convert_file(request: ConvertRequest, source_format: SourceFormat, job: Job) -> Conversion:
    fields: dict[str, object] = {
        "shapes": read_shapes(request.shapes),
        "dims": read_dims(request.dims),
    }
    outputs = _plan_outputs(request, source_format)
    if outputs.weights:
        fields["data"] = outputs.weights.name
    _require_writable(request, outputs)
    python = choose_python(request.python, request.install, source_format, job)
    job.warn(
        f"{request.source.absolute().name} is {source_format.title}, which can run code as it "
        "loads. Convert only files that you trust."
    )
    with staging(outputs.model.absolute()) as scratch:
        draft = scratch / "draft" / outputs.model.name
        draft.parent.mkdir()
        process = ExportProcess(request, source_format, python, scratch, draft)
        if request.is_for_executorch:
            conversion = lower(process, fields, job)
        else:
            conversion = _write_onnx(process, fields, job)
        if outputs.weights and not draft.with_name(outputs.weights.name).exists():
            # No tensor was big enough to be moved out of the model.
            outputs = replace(outputs, weights=None)
        _publish(request, outputs, draft, scratch)
    conversion.external_data = outputs.weights
    if request.keep_program:
        conversion.program = outputs.model.with_suffix(".pt2")
    return conversion


def convert_model(request: ConvertRequest, job: Job) -> Conversion:
    """Export the model and check it, and only then write it to the output path."""
    source_format = detect_format(request.source)
    _require_applicable_options(request)
    if request.keep_head and source_format is not TRANSFORMERS:
        cause = f"--keep-head takes a checkpoint, and this is {source_format.title}."
        raise GpuxError(cause, "Leave it out.")
    if request.is_for_executorch:
        require_lowerable(request, source_format)
        return _convert_file(request, PT2_FOR_EXECUTORCH, job)
    if source_format is TRANSFORMERS:
        return convert_checkpoint(request, job)
    return _convert_file(request, source_format, job)
