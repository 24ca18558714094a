"""An open project: a valid config and its model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from gpux_tui.base.errors import GpuxError, MissingFile
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import exists, path_in, without_part
from gpux_tui.base.text import plural
from gpux_tui.config.checks import Checked, check_config, unreadable
from gpux_tui.config.image_size import config_at_size
from gpux_tui.config.resolve import configured_dims, configured_target
from gpux_tui.config.schema import Config, ModelSection, PartSection, PreprocessingSection
from gpux_tui.config.storage import read_text
from gpux_tui.config.task_code import TaskCode
from gpux_tui.config.templates import new_config
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.shapes.dimensions import Dims, canonical_dims, resolve_dims
from gpux_tui.model.signature.sizing import stated_dims
from gpux_tui.project.location import EXPORTED_KEY, Location, locate
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.catalogue import TaskEntry, task_entry


@dataclass(frozen=True)
class HeldTokenizer:
    """A tokenizer as it was when it was read, whatever has become of its file."""

    source: Path | str | None  # It is None if the project had no tokenizer.
    content: str = field(default="", repr=False)
    error: GpuxError | None = None  # This says why it did not load.


@dataclass(frozen=True)
class Project:
    location: Location
    config: Config
    model: Model
    tokenizer: HeldTokenizer | None = None  # If none is held, it is read when a text needs it.
    task_code: TaskCode | None = None  # This is set if the task is the user's own file.
    trusted: bool = False  # The user has just consented to it. Earlier consent is looked up.

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def folder(self) -> Path:
        return self.location.folder

    @property
    def target(self) -> Target:
        return configured_target(self.config.runtime.gpu)

    @property
    def task_entry(self) -> TaskEntry:
        return task_entry(self.config.task)

    @property
    def is_export(self) -> bool:
        return EXPORTED_KEY.removeprefix("metadata.") in self.config.metadata

    def at_size(self, size: int | None) -> "Project":
        """Return the project as a target of this `size` runs it, or itself if nothing changes."""
        if size is None:
            return self
        config = config_at_size(self.config, self.model, self.dims(), size)
        return self if config is self.config else replace(self, config=config)

    def part(self, name: str) -> "Project":
        """Return one part as a project by itself, which has no task and takes tensors."""
        config = self.config
        gpu = config.runtime.gpu
        own_keys = getattr(gpu, name).model_dump(exclude_none=True)
        gpu = gpu.model_copy(
            update={"encoder": PartSection(), "decoder": PartSection(), **own_keys}
        )
        changes: dict[str, Any] = {
            "task": None,
            "model": ModelSection(source=config.model.source),
            "outputs": {},
            "runtime": config.runtime.model_copy(update={"gpu": gpu}),
        }
        if name == "decoder":
            # What the config says of inputs is about the encoder's.
            changes["model"] = ModelSection(source=str(config.model.decoder))
            changes["inputs"] = {}
            changes["preprocessing"] = PreprocessingSection()
            changes["benchmark"] = config.benchmark.model_copy(
                update={"dims": {}, "input": None, "data": None}
            )
        return replace(self, config=config.model_copy(update=changes), model=self.model.parts[name])

    def with_keys(self, section: str, keys: Mapping[str, Any]) -> Self:
        """Return the project with other values for some keys of a section. They are unchecked."""
        changed = getattr(self.config, section).model_copy(update=keys)
        return replace(self, config=self.config.model_copy(update={section: changed}))

    def path(self, written: str) -> Path:
        return path_in(self.folder, written)

    def find_file(self, typed: str) -> Path:
        """Find a file that the user named, in the current folder or else in the project's."""
        in_current_folder = path_in(Path.cwd(), typed)
        if exists(without_part(in_current_folder)):
            return in_current_folder
        in_project = self.path(typed)
        return in_project if exists(without_part(in_project)) else in_current_folder

    def chosen_dims(self, given: Mapping[str, int] | None = None) -> Dims:
        """Return the sizes that the user set. Those given here override the config's."""
        inputs = self.model.inputs
        configured = configured_dims(self.config, self.model) | self.config.runtime.fixed_dims
        given_dims = dict(given or {})
        for name in self.task_entry.workload_sizes:
            given_dims.pop(name, None)
        return canonical_dims(inputs, configured) | canonical_dims(inputs, given_dims)

    def dims(self, given: Mapping[str, int] | None = None) -> Dims:
        """Return a size for every dynamic dimension: the user's, the model's, or a usual one."""
        sizes = stated_dims(self.model) | self.chosen_dims(given)
        return resolve_dims(self.model.inputs, sizes, self.config.runtime.batch_size)

    def sized_model(self, given: Mapping[str, int]) -> Model:
        """Return the model with a size for every dimension. Those given may be a part's own."""
        if self.model.parts:
            return self.model.with_dims(self.dims() | dict(given))
        return self.model.with_dims(self.dims(given))


def config_text(location: Location, read: Callable[[Path], Model] = read_model) -> str:
    """Return the config on disk or, for a bare model, the one that `init` would write."""
    if location.is_bare and location.bare_model:
        return new_config(read(location.bare_model), location.folder)
    return read_text(location.config_path)


def as_project(location: Location, checked: Checked, job: Job, tolerate: bool = False) -> Project:
    """Make a project from a checked config, or raise its first error.

    With `tolerate`, errors are only warnings, provided that there is a model to look at.
    """
    if checked.config is None or checked.model is None:
        raise _first_error(location, checked)
    if checked.errors and not tolerate:
        raise _first_error(location, checked)
    if not location.is_bare:
        for problem in checked.diagnostics:
            if problem.severity == "error" or problem.code == "unknown-key":
                job.warn(problem.format(location.config_path))
    return Project(location, checked.config, checked.model, task_code=checked.task_code)


def _first_error(location: Location, checked: Checked) -> GpuxError:
    first, *others = checked.errors
    cause = first.cause
    if not location.is_bare:
        cause = f"{location.config_path}:{first.line}:{first.column}: " + cause
    remedy = first.remedy
    if others:
        remedy += f" (gpux validate lists {plural(len(others), 'more error')}.)"
    return GpuxError(cause, remedy)


def check_location(location: Location, probe: Callable[[], Machine] | None = None) -> Checked:
    """Check a project's config. With `probe`, check it against this machine's providers too."""
    read = cache(read_model)
    try:
        text = config_text(location, read)
    except GpuxError as error:
        if location.is_bare or isinstance(error, MissingFile):
            raise
        return unreadable(error)
    checked = check_config(text, location.folder, read=read)
    if probe and checked.config:  # A file that cannot be read needs no probe.
        return check_config(text, location.folder, probe(), read)
    return checked


def open_location(location: Location, job: Job, tolerate: bool = False) -> Project:
    return as_project(location, check_location(location), job, tolerate)


def open_project(
    name: str | None, job: Job, config_name: str | None = None, tolerate: bool = False
) -> Project:
    return open_location(locate(name, config_name), job, tolerate)
