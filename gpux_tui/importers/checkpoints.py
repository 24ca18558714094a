"""From a checkpoint of transformers or timm to a project."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpux_tui.base.advice import Advice, CommandLineHint
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import CONFIG, Checkpoint
from gpux_tui.checkpoints.input_kinds import has_two_towers, other_input_kind
from gpux_tui.checkpoints.sentence_support import unsupported_inputs
from gpux_tui.importers.conversion import Conversion, ConvertRequest
from gpux_tui.importers.encoders import export_encoder, require_encoder
from gpux_tui.importers.formats import format_of
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.language_models import export_language_model, require_decoder
from gpux_tui.importers.project_files import (
    ENCODER,
    PROGRAM,
    WEIGHTS_FILE,
    new_project,
    require_vacant,
    set_config_key,
)
from gpux_tui.importers.speech import export_speech_model, require_speech_model, unsupported_ctc
from gpux_tui.importers.tensor_models import export_tensor_model, require_tensor_model
from gpux_tui.model.signature.decoders import unsupported
from gpux_tui.tasks.catalogue import task_entry

# Without this file, timm would take any pickle in the folder.
_TIMM_WEIGHTS = "model.safetensors"


class _Importer(NamedTuple):
    require_supported: Callable[[Checkpoint, str, bool], None]
    export: Callable[[ConvertRequest, Path, Path, str, Job], Conversion]


def _exported_task(checkpoint: Checkpoint, request: ConvertRequest) -> str | None:
    """Return the task of the project, or None if the model is exported as plain tensors."""
    if request.keep_head:
        return None
    if checkpoint.sentence_model.task or task_entry(checkpoint.task).generates:
        return checkpoint.task
    if task_entry(checkpoint.task).takes_audio:
        return checkpoint.task if checkpoint.is_whisper or not unsupported_ctc(checkpoint) else None
    if other_input_kind(checkpoint.config, checkpoint.processor):
        return None
    if has_two_towers(checkpoint.config) and not task_entry(checkpoint.task).has_head:
        return None
    return checkpoint.task


def _importer_for(task: str | None) -> _Importer:
    if task is None:
        return _Importer(require_tensor_model, export_tensor_model)
    if task_entry(task).generates:
        return _Importer(require_decoder, export_language_model)
    if task_entry(task).takes_audio:
        return _Importer(require_speech_model, export_speech_model)
    return _Importer(require_encoder, export_encoder)


def _require_plain_checkpoint(checkpoint: Checkpoint, name: str, files: list[str]) -> None:
    """Refuse anything but an intact checkpoint with unquantized safetensors."""
    config = checkpoint.config
    if problems := checkpoint.problems():
        raise GpuxError(" ".join(problems), f"Restore it from the place that {name} came from.")
    if not config:
        # A model of sentence-transformers that has no network is refused by its modules' names.
        reasons = list(unsupported_inputs(checkpoint.sentence_model))
        if reasons:
            raise GpuxError(f"{name} cannot be converted. {' '.join(reasons)}")
    if "adapter_config.json" in files:
        raise GpuxError(
            f"{name} has an adapter, which is not applied.",
            "Merge it with PEFT's merge_and_unload, and save the result.",
        )
    if not any(file.endswith(".safetensors") and "/" not in file for file in files):
        saver = "save_for_hf(safe_serialization=True)" if checkpoint.timm else "save_pretrained"
        raise GpuxError(
            f"{name} has neither an ONNX file nor safetensors weights.",
            f"Other weight formats can run code as they load. Save it with {saver}.",
        )
    if checkpoint.timm and _TIMM_WEIGHTS not in files:
        raise GpuxError(
            f"{name} has no {_TIMM_WEIGHTS}.", "Give its safetensors weights that name."
        )
    if "model_type" not in config and not checkpoint.timm:
        raise GpuxError(
            f"{name} is not a checkpoint of transformers or timm: it has no {CONFIG} with a "
            "model_type or an architecture.",
            "Export it with its own library, or see: gpux convert --help",
        )
    if "quantization_config" in config:
        raise GpuxError(
            f"{name} is quantized.", "Look for an ONNX export of it, or a plain checkpoint."
        )


def require_exportable(
    checkpoint: Checkpoint, name: str, files: list[str], request: ConvertRequest
) -> None:
    """Refuse a checkpoint by its settings and file names, before any weights are fetched."""
    _require_plain_checkpoint(checkpoint, name, files)
    if description := checkpoint.other_generator:
        in_lower_case = description[0].lower() + description[1:]
        raise unsupported(f"{name} is {in_lower_case}, which")
    if request.keep_head and not checkpoint.has_pretraining_head:
        raise GpuxError(f"{name} has no head for pretraining.", "Leave out --keep-head.")
    importer = _importer_for(_exported_task(checkpoint, request))
    importer.require_supported(checkpoint, name, request.keep_program)


def export_project(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    checkpoint = Checkpoint(request.source, Job())
    task = _exported_task(checkpoint, request)
    conversion = _importer_for(task).export(request, python, draft, name, job)
    if failed := conversion.failed_check:
        # A project that --keep wrote gives no answers until its user accepts them.
        reason = (
            f"It failed the check of its conversion: it {failed.problem(conversion.framework)}."
        )
        set_config_key(draft, ["postprocessing", "unsupported"], [reason])
    conversion.task = task
    if request.keep_program:
        conversion.program = request.output / PROGRAM
    for weights in (WEIGHTS_FILE, f"{ENCODER}.data"):
        if (draft / weights).exists():
            conversion.external_data = request.output / weights
    return conversion


def _require_whole_model(source: Path) -> None:
    folder = source.absolute()
    parent_modules = Checkpoint(folder.parent, Job()).sentence_model.modules
    if any(module.folder == folder.name for module in parent_modules):
        raise GpuxError(
            f"{source} is one module of the sentence-transformers model in the folder above it.",
            "Convert that folder.",
        )


def convert_checkpoint(request: ConvertRequest, job: Job) -> Conversion:
    source = request.source
    folder = request.output.absolute()
    if request.shapes or request.dims:
        remedy = Advice(CommandLineHint("Leave out --shape and --dim."))
        raise GpuxError("A checkpoint defines its own shapes.", remedy)
    if folder.suffix == ".onnx":
        raise GpuxError(
            "A checkpoint becomes a project, with its tokenizer and labels, not one file.",
            f"Name a folder: -o {request.output.with_suffix('')}",
        )
    _require_whole_model(source)
    checkpoint = Checkpoint(source, Job())
    files = [file.name for file in source.iterdir()]
    require_exportable(checkpoint, str(source), files, request)
    require_vacant(folder)
    python = choose_python(request.python, request.install, format_of(checkpoint), job)
    with new_project(folder) as draft:
        return export_project(request, python, draft, folder.name, job)
