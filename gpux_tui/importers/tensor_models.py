"""From a checkpoint whose head has no task here to a project that takes and gives tensors."""

import shutil
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape
from gpux_tui.checkpoints.checkpoint import CONFIG, Checkpoint
from gpux_tui.importers.answer_check import check_preprocessing
from gpux_tui.importers.attempts import ExportAttempt
from gpux_tui.importers.conversion import Conversion, ConvertRequest
from gpux_tui.importers.encoders import accept_network, encoder_options, export_network
from gpux_tui.importers.project_files import MODEL, PROCESSOR_FILE, set_config_key, write_project
from gpux_tui.importers.speech import unsupported_ctc
from gpux_tui.project.project import Project
from gpux_tui.tasks.catalogue import task_of_architecture

_TASK_COMMAND = f"gpux init {MODEL} --task ./task.py"
_ONLY_ITS_PROCESSOR = "Only its own tokenizer or processor makes its inputs."
# A benchmark has good sizes of its own for these dimensions.
_COMMON_DIMENSIONS = ("batch", "image_batch", "audio_batch", "sequence")


def require_tensor_model(checkpoint: Checkpoint, name: str, _keep_program: bool) -> None:
    if not checkpoint.architecture:
        raise GpuxError(
            f"The {CONFIG} of {name} has no architectures, so its head is not known.",
            'Name its class there, like "architectures": ["BertForQuestionAnswering"].',
        )


def _export_most_dynamic(
    checkpoint: Checkpoint, request: ConvertRequest, python: Path, scratch: Path, job: Job
) -> ExportAttempt:
    """Return the export with the most dynamic axes that is right, or the first if none is."""
    options = encoder_options(checkpoint)
    first = export_network(request, python, scratch / "all", options, job)
    failed = first.conversion.failed_check
    if failed is None:
        return first
    has_lengths = any(name != "batch" for name in first.conversion.checks[0].dims)
    for dynamic in ("batch", "none") if has_lengths else ("none",):
        job.say("The export failed its check, so more of its sizes are fixed")
        options["dynamic"] = dynamic
        attempt = export_network(request, python, scratch / dynamic, options, job)
        if attempt.conversion.failed_check is None:
            inputs = attempt.conversion.inputs.items()
            shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in inputs)
            problem = failed.problem(first.conversion.framework)
            job.warn(f"It takes only {shapes}, since a more dynamic export {problem}.")
            return attempt
    return first


def _copy_processor_files(source: Path, draft: Path) -> None:
    for file in source.iterdir():
        if PROCESSOR_FILE.fullmatch(file.name) and not (draft / file.name).exists():
            shutil.copyfile(file, draft / file.name)


def _settle_preprocessing(project: Project, attempt: ExportAttempt, draft: Path, job: Job) -> None:
    """Keep the inferred preprocessing only if it makes the library's tensors.

    Otherwise a raw text or picture is refused, and the model still runs on tensors.
    """
    check = check_preprocessing(project, attempt.folder, job)
    if check and check.status == "match":
        attempt.conversion.checks.append(check)
    elif check or project.config.preprocessing.model_fields_set:
        set_config_key(draft, ["preprocessing"], {"unsupported": [_ONLY_ITS_PROCESSOR]})


def _set_benchmark_sizes(conversion: Conversion, draft: Path) -> None:
    """Time the model at sizes that it is known to take."""
    sizes = conversion.checks[0].dims
    dims = {name: size for name, size in sizes.items() if name not in _COMMON_DIMENSIONS}
    if dims:
        set_config_key(draft, ["benchmark", "dims"], dims)


def _why_no_task(checkpoint: Checkpoint) -> str:
    if task_of_architecture(checkpoint.architecture, label_count=0).takes_audio:
        return " ".join(unsupported_ctc(checkpoint)).rstrip(".")
    return f"There is no task here for a {checkpoint.architecture}"


def export_tensor_model(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its processor's files and its config."""
    checkpoint = Checkpoint(request.source, Job(), as_tensors=True)
    with staging(draft) as scratch:
        attempt = _export_most_dynamic(checkpoint, request, python, scratch, job)
        accept_network(attempt, request, draft)
        _copy_processor_files(request.source, draft)
        project = write_project(checkpoint, draft, name, job.without_warnings())
        _settle_preprocessing(project, attempt, draft, job)
    _set_benchmark_sizes(attempt.conversion, draft)
    job.warn(
        f"{_why_no_task(checkpoint)}, so the project takes and gives plain tensors. To add its "
        f"preprocessing, postprocessing and metric, run this in the project's folder: "
        f"{_TASK_COMMAND}"
    )
    return attempt.conversion
