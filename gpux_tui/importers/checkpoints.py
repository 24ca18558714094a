"""From a checkpoint of transformers to a project."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import building, staging
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import listing
from gpux_tui.config.checkpoint import CONFIG, Checkpoint
from gpux_tui.data.sources import from_file, from_values
from gpux_tui.importers.conversion import (
    Conversion,
    ConvertRequest,
    is_large,
    read_case,
    run_exporter,
)
from gpux_tui.importers.formats import TRANSFORMERS
from gpux_tui.importers.frameworks import choose_python
from gpux_tui.importers.language_models import export_decoder, require_decoder
from gpux_tui.importers.project_files import MODEL, PROGRAM, write_project
from gpux_tui.model.decoders import unsupported
from gpux_tui.project.project import Project

_NO_WEIGHTS = "Other weight formats can run code as they load. Save it with save_pretrained."
_SAME_PIXELS = 0.008  # of their spread: Pillow and torchvision round a resize differently


def require_exportable(
    checkpoint: Checkpoint, name: str, files: list[str], keep_program: bool
) -> None:
    """Needs only the settings, so that no weights are fetched in vain."""
    config = checkpoint.config
    if not any(file.endswith(".safetensors") for file in files):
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


def _warn_of_other_inputs(project: Project, scratch: Path, job: Job) -> None:
    """Make the exporter's inputs again from its texts and pictures, as the project will."""
    differing = set()
    for number, given in enumerate(json.loads((scratch / "samples.json").read_bytes())):
        theirs = read_case(scratch / f"case{number}.npz")[0]
        if picture := given.get("image"):
            ours = from_file(project, Path(picture))
            theirs = {name: tensor[:1] for name, tensor in theirs.items()}
        else:  # the longest text may have been cut shorter for the check
            ours, length = from_values(project, given), theirs["input_ids"].shape[1]
            ours, theirs = ({n: t[:, : length - 1] for n, t in x.items()} for x in (ours, theirs))
        for name, tensor in theirs.items():
            same_shape = name in ours and ours[name].shape == tensor.shape
            allowed = _SAME_PIXELS * tensor.std() if picture else 0
            if not same_shape or np.abs(ours[name] - tensor).mean() > allowed:
                differing.add(name)
    if differing:
        job.warn(
            f"The project's preprocessing does not give the {listing(sorted(differing))} that "
            "transformers gives, so answers may differ. Check preprocessing in gpux.yml."
        )


def _export_encoder(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    checkpoint = Checkpoint(request.source, Job())
    is_split = request.external_data or is_large(request.source)
    data = f"{MODEL}.data" if is_split else None
    order = {"task": checkpoint.task, "max_length": checkpoint.max_length}
    order["program"] = str(draft / PROGRAM) if request.keep_program else None
    with staging(draft) as scratch:
        conversion = run_exporter(
            request, TRANSFORMERS, python, scratch, draft / MODEL, data, order, job
        )
        _warn_of_other_inputs(write_project(checkpoint, draft, name, job), scratch, job)
    return conversion


def export_project(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    task = Checkpoint(request.source, Job()).task
    export = export_decoder if task == "generate" else _export_encoder
    conversion = export(request, python, draft, name, job)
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
    files = [file.name for file in source.iterdir()]
    require_exportable(Checkpoint(source, job), str(source), files, request.keep_program)
    require_vacant(folder)
    python = choose_python(request.python, request.install, TRANSFORMERS, job)
    with new_project(folder) as draft:
        return export_project(request, python, draft, folder.name, job)
