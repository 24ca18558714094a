"""From a checkpoint of transformers to a project."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import building
from gpux_tui.base.jobs import Job
from gpux_tui.config.checkpoint import CONFIG, Checkpoint
from gpux_tui.config.edits import set_key
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.importers.conversion import (
    Conversion,
    ConvertRequest,
)
from gpux_tui.importers.encoders import export_encoder, require_encoder
from gpux_tui.importers.formats import SENTENCE_TRANSFORMERS, TRANSFORMERS, SourceFormat
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.language_models import export_decoder, require_decoder
from gpux_tui.importers.project_files import MODEL, PROGRAM
from gpux_tui.model.signature.decoders import unsupported
from gpux_tui.project.location import CONFIG_NAMES

_NO_WEIGHTS = "Other weight formats can run code as they load. Save it with save_pretrained."


def require_exportable(
    checkpoint: Checkpoint, name: str, files: list[str], keep_program: bool
) -> None:
    """Needs only the settings, so that no weights are fetched in vain."""
    config = checkpoint.config
    if problems := checkpoint.problems():
        raise GpuxError(" ".join(problems), f"Restore it from the place that {name} came from.")
    if not config and (reasons := list(checkpoint.sentence_model.unsupported_inputs())):
        raise GpuxError(f"{name} cannot be converted. {' '.join(reasons)}")
    if "adapter_config.json" in files:
        remedy = "Merge it with PEFT's merge_and_unload, and save the result."
        raise GpuxError(f"{name} has an adapter, which is not applied.", remedy)
    if not any(file.endswith(".safetensors") and "/" not in file for file in files):
        raise GpuxError(f"{name} has neither an ONNX file nor safetensors weights.", _NO_WEIGHTS)
    if "model_type" not in config:
        cause = f"{name} is not a transformers checkpoint: it has no {CONFIG} with a model_type."
        raise GpuxError(cause, "Export it with its own library, or see: gpux convert --help")
    if "quantization_config" in config:
        raise GpuxError(
            f"{name} is quantized.", "Look for an ONNX export of it, or a plain checkpoint."
        )
    if kind := checkpoint.other_generator:
        raise unsupported(f"{name} is {kind[0].lower()}{kind[1:]}, which")
    if checkpoint.task == "generate":
        require_decoder(checkpoint, name, keep_program)
    else:
        require_encoder(checkpoint, name)
    if checkpoint.task is None:
        raise GpuxError(
            f"{name} is a {checkpoint.architecture or config['model_type']}, which cannot be "
            "exported. Text and image classifiers, embedders, cross-encoders and language models "
            "can be exported.",
            "Look for an ONNX export of it.",
        )


def require_vacant(folder: Path) -> None:
    """An empty folder may be replaced by a project."""
    remedy = "Name a new folder with --output."
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise GpuxError(f"{folder} already contains other files.", remedy)
    if folder.exists() and folder.samefile(Path.cwd()):
        raise GpuxError("The current folder cannot be replaced.", remedy)


@contextmanager
def new_project(folder: Path) -> Iterator[Path]:
    """A draft that takes the place of a vacant folder, whole or not at all."""
    with building(folder) as draft:
        yield draft
        if folder.exists():
            folder.rmdir()


def format_of(checkpoint: Checkpoint) -> SourceFormat:
    """A model of sentence-transformers is checked against that library."""
    return SENTENCE_TRANSFORMERS if checkpoint.sentence_model.modules else TRANSFORMERS


def _record_failure(config: Path, problem: str) -> None:
    """A project that --keep wrote gives no answers until its user accepts them."""
    reason = f"It failed the check of its conversion: it {problem}."
    save_text(config, set_key(read_text(config), ["postprocessing", "unsupported"], [reason]))


def export_project(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    task = Checkpoint(request.source, Job()).task
    export = export_decoder if task == "generate" else export_encoder
    conversion = export(request, python, draft, name, job)
    if failed := conversion.failed_check:
        _record_failure(draft / CONFIG_NAMES[0], failed.problem(conversion.framework))
    conversion.task = task
    if request.keep_program:
        conversion.program = request.output / PROGRAM
    if (draft / f"{MODEL}.data").exists():
        conversion.external_data = request.output / f"{MODEL}.data"
    return conversion


def convert_checkpoint(request: ConvertRequest, job: Job) -> Conversion:
    source, folder = request.source, request.output.absolute()
    if request.shapes or request.dims:
        raise GpuxError("A checkpoint defines its own shapes.", "Leave out --shape and --dim.")
    if folder.suffix == ".onnx":
        cause = "A checkpoint becomes a project, with its tokenizer and labels, not one file."
        raise GpuxError(cause, f"Name a folder: -o {request.output.with_suffix('')}")
    above = Checkpoint(source.absolute().parent, Job()).sentence_model.modules
    if any(module.folder == source.absolute().name for module in above):
        cause = f"{source} is one module of the sentence-transformers model in the folder above it."
        raise GpuxError(cause, "Convert that folder.")
    files = [file.name for file in source.iterdir()]
    checkpoint = Checkpoint(source, Job())
    require_exportable(checkpoint, str(source), files, request.keep_program)
    require_vacant(folder)
    python = choose_python(request.python, request.install, format_of(checkpoint), job)
    with new_project(folder) as draft:
        return export_project(request, python, draft, folder.name, job)
