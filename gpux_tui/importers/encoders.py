"""From a checkpoint that answers in one run of its network, such as a classifier, to a project."""

from pathlib import Path

from gpux_tui.base.advice import Advice, CommandLineHint
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint
from gpux_tui.checkpoints.input_kinds import has_two_towers
from gpux_tui.checkpoints.sentence_support import unsupported_inputs, unsupported_outputs
from gpux_tui.config.inference import image_keys
from gpux_tui.importers.answer_check import check_answers
from gpux_tui.importers.attempts import ExportAttempt, export_with_fallback
from gpux_tui.importers.case_checks import check_onnx
from gpux_tui.importers.conversion import Conversion, ConvertRequest
from gpux_tui.importers.export_process import is_large
from gpux_tui.importers.exporters.request import EncoderOptions
from gpux_tui.importers.formats import format_of
from gpux_tui.importers.project_files import WEIGHTS_FILE, write_project
from gpux_tui.tasks.catalogue import task_entry

_USE_ITS_LIBRARY = "Run it with its own library, or export it yourself as a .pt2 program."


def require_encoder(checkpoint: Checkpoint, name: str, _keep_program: bool) -> None:
    """Refuse a model that has a step which a project cannot follow. Any can be kept as a .pt2."""
    sentence_model = checkpoint.sentence_model
    reasons = [*unsupported_inputs(sentence_model), *unsupported_outputs(sentence_model)]
    if has_two_towers(checkpoint.config) and not task_entry(checkpoint.task).has_head:
        reasons.append("It has a text model and an image model, and a project holds only one.")
    if checkpoint.timm:
        reasons += _unsupported_image_steps(checkpoint)
    if reasons:
        raise GpuxError(f"{name} cannot be converted. {' '.join(reasons)}", _USE_ITS_LIBRARY)


def encoder_options(checkpoint: Checkpoint) -> EncoderOptions:
    sentence_model = checkpoint.sentence_model
    return EncoderOptions(
        task=task_entry(checkpoint.task).name,
        dynamic="all",
        # A text tower, such as CLIPTextModel, can have its whole model's image processor beside it.
        takes_images=bool(checkpoint.processor) and "Text" not in checkpoint.architecture,
        has_modules=bool(sentence_model.modules),
        has_text_pooler=checkpoint.has_text_pooler,
        pads_to_max_length=checkpoint.pads_to_max_length,
        max_length=checkpoint.max_length,
        max_positions=checkpoint.positions if checkpoint.has_position_table else None,
        prompts=list(sentence_model.preprocessing().get("prompts", ())),
        activation=checkpoint.activation,
    )


def _unsupported_image_steps(checkpoint: Checkpoint) -> list[str]:
    """Return a sentence for each step of the image processor that a project does not take."""
    if not checkpoint.processor and not checkpoint.timm:
        return []
    return list(image_keys(checkpoint).get("unsupported", []))


def export_network(
    request: ConvertRequest, python: Path, scratch: Path, options: EncoderOptions, job: Job
) -> ExportAttempt:
    fields: dict[str, object] = {"exporter": "encoder", "options": options}
    if request.external_data or is_large(request.source):
        fields["data"] = WEIGHTS_FILE
    source_format = format_of(Checkpoint(request.source, Job()))
    return export_with_fallback(request, python, scratch, fields, check_onnx, job, source_format)


def accept_network(attempt: ExportAttempt, request: ConvertRequest, draft: Path) -> None:
    """Move the exported files into `draft`, or refuse a network that failed its check."""
    failed = attempt.conversion.failed_check
    if failed and not request.keep:
        remedy = "Both of PyTorch's exporters were tried. Try a newer torch, and a newer library."
        raise failed.as_error("ONNX model", attempt.conversion.framework, remedy)
    for file in attempt.model_folder.iterdir():
        file.rename(draft / file.name)


def _explain_embedder(checkpoint: Checkpoint, job: Job) -> None:
    """Say why a checkpoint that has a head became an embedder."""
    if checkpoint.has_pretraining_head and not checkpoint.sentence_model.task:
        job.warn(
            Advice(
                f"The head of this {checkpoint.architecture} is left out, so it is an embedder.",
                CommandLineHint(" To export the head as plain tensors, add --keep-head."),
            )
        )
    if checkpoint.timm and checkpoint.timm.has_projection:
        job.warn(
            "This is the image tower of a CLIP, so its last layer gives an embedding. If it gives "
            "classes, list them as label_names in its config.json."
        )


def export_encoder(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    checkpoint = Checkpoint(request.source, Job())
    with staging(draft) as scratch:
        attempt = export_network(request, python, scratch, encoder_options(checkpoint), job)
        accept_network(attempt, request, draft)
        project = write_project(checkpoint, draft, name, job)
        answer_check = check_answers(project, attempt.folder, job)
    conversion = attempt.conversion
    if answer_check.status != "match" and not request.keep:
        remedy = " ".join([*_unsupported_image_steps(checkpoint), _USE_ITS_LIBRARY])
        raise answer_check.as_error("project", conversion.framework, remedy)
    conversion.checks.append(answer_check)
    _explain_embedder(checkpoint, job)
    return conversion
