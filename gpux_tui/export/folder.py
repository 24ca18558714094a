"""A project that stands alone: the finished model, and a config that needs nothing else."""

import shutil
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import CHAT_TEMPLATE, TOKENIZER, Checkpoint
from gpux_tui.checkpoints.sentence_model import MODULE_CONFIG, MODULE_WEIGHTS
from gpux_tui.config.checks import check_config
from gpux_tui.config.edits import set_dotted_keys, set_target
from gpux_tui.config.templates import fill_ports
from gpux_tui.export.task_files import copy_task
from gpux_tui.importers.project_files import copy_settings
from gpux_tui.inputs.row_items import typed_rows
from gpux_tui.inputs.text.feeds import takes_tokens
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer, tokenizer_folder
from gpux_tui.model.reading import Model
from gpux_tui.project.location import CONFIG_NAMES, EXPORTED_KEY, Location
from gpux_tui.project.project import Project, config_text, open_location
from gpux_tui.project.speech_files import speech_files, vocabulary_name
from gpux_tui.project.trust import is_trusted
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.probe import probe_environment
from gpux_tui.providers.targets import AUTO, CPU_TARGET, VARIANT_STEPS, PartKeys, Target
from gpux_tui.providers.translation import precision_of
from gpux_tui.serve.inference.held_files import with_usable_input
from gpux_tui.session.planning import finished_model, settled
from gpux_tui.session.resolve import resolve
from gpux_tui.session.saturation import safe_anywhere
from gpux_tui.tasks.layers import load_layer
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.environments import Environment, default_environment, list_environments

# These keys name files that stay behind, or make the variant that is now the model itself.
_REMOVED_KEYS = (
    "evaluation",
    "tuning.inputs",
    "benchmark.data",
    "benchmark.targets",
    "runtime.calibration",
    "runtime.fixed_dims",
)
# This holds values by the dotted names of their keys in gpux.yml. None removes a key.
_Edits = dict[str, object]


@dataclass(frozen=True)
class PackedProject:
    project: Project
    original_target: Target  # It has a provider in place of auto.
    # In these, signed weights that can saturate were replaced. None stands for a whole model.
    unsigned_parts: list[str | None]


def _portable_target(target: Target, is_auto: bool) -> Target:
    """Return a target with the same settings, for a model that already is its variant."""
    portable = replace(target, env=None, model=None, variant=None, keep=None, block=None, data=None)
    portable = replace(portable, encoder=PartKeys(), decoder=PartKeys())
    precision = precision_of(PROVIDERS[target.provider], target.precision)
    if precision.variant:
        return replace(portable, precision=None, options={**precision.options, **target.options})
    # A variant is made for one provider, so only a model without one stays on auto.
    if is_auto and not target.has_step(*VARIANT_STEPS):
        return replace(portable, provider=AUTO)
    return portable


def _copy_model(model: Model, part: str | None, folder: Path, job: Job) -> _Edits:
    suffix = ".ort" if model.path.suffix.lower() == ".ort" else ".onnx"
    name = f"{part or 'model'}{suffix}"
    if part and model.sidecars:  # The external data of two parts may have the same name.
        name = f"{part}/{name}"
    path = folder / name
    destinations = [path]
    # External data keeps its name, since the model's file refers to it by that.
    for sidecar in model.sidecars:
        destinations.append(path.parent / sidecar.path.relative_to(model.path.parent))
    for file, destination in zip(model.files, destinations, strict=True):
        job.say(f"Copying {file.name}")
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, destination)
    key = "model.decoder" if part == "decoder" else "model.source"
    return {key: f"./{name}"}


def _copy_tokenizer(project: Project, folder: Path) -> _Edits:
    tokenizer = hold_tokenizer(project) if takes_tokens(project) else None
    if tokenizer is None or not tokenizer.source:
        return {"preprocessing.tokenizer": None}
    if tokenizer.error:
        raise GpuxError(tokenizer.error.cause, tokenizer.error.remedy)
    (folder / TOKENIZER).write_text(tokenizer.content, encoding="utf-8")
    return {"preprocessing.tokenizer": f"./{TOKENIZER}"}


def _copy_settings_files(project: Project, folder: Path, job: Job) -> _Edits:
    if project.config.preprocessing.chat_template:
        copy_settings(Checkpoint(tokenizer_folder(project), job), folder)
    for name, file in task_of(project).settings_files().items():
        if file.is_file():
            shutil.copyfile(file, folder / name)
    if project.config.generation.chat_template and (folder / CHAT_TEMPLATE).is_file():
        return {"generation.chat_template": f"./{CHAT_TEMPLATE}"}
    return {}


def _name_vocabulary(project: Project) -> _Edits:
    """Name the copy of a speech model's vocabulary, which is among the settings files."""
    if not speech_files(project.config, project.folder):
        return {}
    task_of(project).require_predictions()  # It says what is wrong with the files, if anything.
    return {"transcription.tokenizer": f"./{vocabulary_name(project.config)}"}


def _copy_layers(project: Project, folder: Path) -> _Edits:
    names = []
    for number, layer in enumerate(project.config.postprocessing.layers, 1):
        source = project.path(layer)
        # Loading raises an error that says what is wrong with a layer, which copying would not.
        load_layer(source)
        name = f"layer_{number}"
        (folder / name).mkdir()
        for file in (MODULE_CONFIG, MODULE_WEIGHTS):
            shutil.copyfile(source / file, folder / name / file)
        names.append(f"./{name}")
    return {"postprocessing.layers": names} if names else {}


def _names_other_files(project: Project, file: Path) -> bool:
    """Return whether an input is a row that names files, which would stay behind."""
    if project.task_code is None or file.suffix.lower() != ".json":
        return False
    return any(row.files() for row in typed_rows(project, f"@{file}", Job()))


def _copy_input(project: Project, folder: Path, job: Job) -> _Edits:
    """Copy benchmark.input, on which the server warms up."""
    source = with_usable_input(project, job).config.benchmark.input
    if not source or _names_other_files(project, project.path(source)):
        return {"benchmark.input": None}
    name = f"example{Path(source).suffix}"
    shutil.copyfile(project.path(source), folder / name)
    return {"benchmark.input": f"./{name}"}


def _write_config(location: Location, text: str, edits: _Edits) -> Project:
    """Write the config with these edits, and open its project."""
    text = set_dotted_keys(text, edits)
    checked = check_config(text, location.folder)
    if checked.errors and checked.model:
        # A variant or another file may have other shapes than those in the config.
        text = fill_ports(checked)
    location.config_path.write_text(text, encoding="utf-8")
    return open_location(location, Job())


def remove_devices(export: Project) -> None:
    """Remove the keys that choose devices from an export's gpux.yml."""
    edits: _Edits = {"serving.devices": None, "runtime.gpu.device": None}
    _write_config(export.location, config_text(export.location), edits)


def _environment_of(target: Target) -> Environment:
    for environment in list_environments():
        if environment.name == target.env:
            return environment
    return default_environment()


def _without_saturation(
    model: Model, target: Target, environment: Environment, for_triton: bool, job: Job
) -> Model:
    """Replace weights that can saturate, if they do so here or the export is for Triton.

    gpux replaces them on a machine where they saturate, but Triton cannot.
    """
    if for_triton:
        # In Triton, every provider but TensorRT may give way to the CPU.
        return safe_anywhere(model, target if target.provider == "tensorrt" else CPU_TARGET, job)
    states = probe_environment(environment, job).states
    if any(state.saturating_weights for state in states):
        return safe_anywhere(model, target, job)
    return model


def pack(project: Project, folder: Path, job: Job, for_triton: bool = False) -> PackedProject:
    """Copy the project into a folder, with its finished model.

    Its provider need not be ready here, since the export may be for a machine that has it.
    """
    target = settled(project.target, job)
    resolved = resolve(project, target, job)
    resolved.require_onnx("An export")
    environment = _environment_of(target)
    cpu = environment.host.hardware().cpu

    edits = _name_vocabulary(project)
    unsigned_parts = []
    for piece in resolved.parts.values() or [resolved]:
        finished = finished_model(project, piece, cpu, job)
        model = _without_saturation(finished, piece.target, environment, for_triton, job)
        if model is not finished:
            unsigned_parts.append(piece.part)
        edits |= _copy_model(model, piece.part, folder, job)
    edits |= _copy_tokenizer(project, folder)
    edits |= _copy_input(project, folder, job)
    edits[EXPORTED_KEY] = str(date.today())
    edits |= dict.fromkeys(_REMOVED_KEYS)
    edits |= _copy_settings_files(project, folder, job)
    edits |= _copy_layers(project, folder)
    edits |= copy_task(project, folder)
    if target.has_step("fixed"):
        edits["benchmark.dims"] = None

    portable = _portable_target(target, is_auto=project.target.provider == AUTO)
    text = set_target(config_text(project.location), portable, {})
    export = _write_config(Location(folder / CONFIG_NAMES[0]), text, edits)
    # Its code is the original's, to which the user has consented.
    export = replace(export, trusted=is_trusted(project))
    return PackedProject(export, target, unsigned_parts)
