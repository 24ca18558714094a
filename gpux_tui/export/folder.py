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
from gpux_tui.importers.project_files import copy_settings
from gpux_tui.inputs.text.feeds import takes_tokens
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer, tokenizer_folder
from gpux_tui.model.reading import Model
from gpux_tui.project.location import CONFIG_NAMES, EXPORTED_KEY, Location
from gpux_tui.project.project import Project, config_text, open_location
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.probe import probe_environment
from gpux_tui.providers.targets import AUTO, CPU_TARGET, Target
from gpux_tui.providers.translation import precision_of
from gpux_tui.serve.inference.held_files import with_usable_input
from gpux_tui.session.plans import finished_model, settled
from gpux_tui.session.resolve import resolve
from gpux_tui.session.saturation import safe_anywhere
from gpux_tui.tasks.layers import load_layer
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.environments import default_environment, list_environments

# They name files that stay behind, or make the variant that is now the model itself.
_LEFT_BEHIND = (
    *("evaluation", "tuning.inputs", "benchmark.data", "benchmark.targets"),
    *("runtime.calibration", "runtime.fixed_dims"),
)


@dataclass(frozen=True)
class Packed:
    project: Project
    target: Target  # of the original, with a provider in place of auto
    unsigned: bool  # whether weights that can saturate were replaced

    def edited(self, settings: dict[str, object]) -> "Packed":
        """Writes these keys into its config."""
        location = self.project.location
        return replace(self, project=_write_config(location, config_text(location), settings))


def _portable(target: Target, is_auto: bool) -> Target:
    """The same settings, for a model that already is the target's variant."""
    way = precision_of(PROVIDERS[target.provider], target.precision)
    plain = replace(target, env=None, model=None, variant=None, keep=None, block=None, data=None)
    if way.variant:
        return replace(plain, precision=None, options={**way.options, **target.options})
    # A variant is made for one provider.
    return replace(plain, provider=AUTO) if is_auto and not target.variant else plain


def _copy_model(model: Model, folder: Path, job: Job) -> str:
    """External data keeps its name, which the model's file holds."""
    name = "model.ort" if model.path.suffix.lower() == ".ort" else "model.onnx"
    places = [Path(name), *(each.path.relative_to(model.path.parent) for each in model.sidecars)]
    for file, place in zip(model.files, places, strict=True):
        job.say(f"Copying {file.name}")
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / place)
    return name


def _copy_text_files(project: Project, folder: Path, job: Job) -> dict[str, str]:
    """Gives the keys that name them."""
    keys = {}
    if takes_tokens(project) and (held := hold_tokenizer(project)).source:
        if held.error:
            raise GpuxError(held.error.cause, held.error.remedy)
        (folder / TOKENIZER).write_text(held.content, encoding="utf-8")
        keys["preprocessing.tokenizer"] = f"./{TOKENIZER}"
    if project.config.preprocessing.chat_template:
        copy_settings(Checkpoint(tokenizer_folder(project), job), folder)
    for name, file in task_of(project).settings_files().items():
        if file.is_file():
            shutil.copyfile(file, folder / name)
    if project.config.generation.chat_template and (folder / CHAT_TEMPLATE).is_file():
        keys["generation.chat_template"] = f"./{CHAT_TEMPLATE}"
    return keys


def _copy_layers(project: Project, folder: Path) -> dict[str, object]:
    """Return the key that names them."""
    names = []
    for number, written in enumerate(project.config.postprocessing.layers, 1):
        load_layer(project.path(written))  # which says what is wrong with one
        name = f"layer_{number}"
        (folder / name).mkdir()
        for file in (MODULE_CONFIG, MODULE_WEIGHTS):
            shutil.copyfile(project.path(written) / file, folder / name / file)
        names.append(f"./{name}")
    return {"postprocessing.layers": names} if names else {}


def _copy_input(project: Project, folder: Path, job: Job) -> str | None:
    """The server warms up on it."""
    if not (written := with_usable_input(project, job).config.benchmark.input):
        return None
    name = f"example{Path(written).suffix}"
    shutil.copyfile(project.path(written), folder / name)
    return f"./{name}"


def _write_config(location: Location, text: str, settings: dict[str, object]) -> Project:
    """Write the config with these keys set, and open it."""
    text = set_dotted_keys(text, settings)
    if (checked := check_config(text, location.folder)).errors and checked.model:
        text = fill_ports(checked)  # a variant or another file may have other shapes
    location.config_path.write_text(text, encoding="utf-8")
    return open_location(location, Job())


def pack(project: Project, folder: Path, job: Job, for_triton: bool = False) -> Packed:
    """The provider need not be ready here, since the export may be for a machine that has it.

    Triton cannot replace weights that saturate where it runs, as gpux does, so it gets none.
    """
    resolved = resolve(project, target := settled(project.target, job), job)
    resolved.require_onnx("An export")
    named = (each for each in list_environments() if each.name == target.env)
    tuned_in = next(named, default_environment())
    finished = finished_model(project, resolved, tuned_in.host.hardware().cpu, job)
    model = finished
    if for_triton:  # where every provider but TensorRT may give way to the processor
        model = safe_anywhere(
            finished, target if target.provider == "tensorrt" else CPU_TARGET, job
        )
    elif any(state.saturating_weights for state in probe_environment(tuned_in, job).states):
        model = safe_anywhere(finished, target, job)
    settings: dict[str, object] = {
        "model.source": f"./{_copy_model(model, folder, job)}",
        "preprocessing.tokenizer": None,
        "benchmark.input": _copy_input(project, folder, job),
        EXPORTED_KEY: str(date.today()),
        **dict.fromkeys(_LEFT_BEHIND),
        **_copy_text_files(project, folder, job),
        **_copy_layers(project, folder),
    }
    if target.has_step("fixed"):
        settings["benchmark.dims"] = None
    portable = _portable(target, project.target.provider == AUTO)
    text = set_target(config_text(project.location), portable, {})
    export = _write_config(Location(folder / CONFIG_NAMES[0]), text, settings)
    return Packed(export, target, unsigned=model is not finished)
