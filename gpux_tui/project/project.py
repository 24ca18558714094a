"""An open project: a valid config and its model."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gpux_tui.base.errors import GpuxError, MissingFile
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_in
from gpux_tui.base.text import plural
from gpux_tui.config.checks import Checked, check_config, unreadable
from gpux_tui.config.resolve import configured_dims, configured_target
from gpux_tui.config.schema import Config
from gpux_tui.config.storage import read_text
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

    source: Path | str | None  # None where there was none
    content: str = field(default="", repr=False)
    error: GpuxError | None = None  # why it did not load


@dataclass(frozen=True)
class Project:
    location: Location
    config: Config
    model: Model
    tokenizer: HeldTokenizer | None = None  # if not held, it is read when a text needs it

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
    def generates(self) -> bool:
        return self.task_entry.generates

    @property
    def is_export(self) -> bool:
        return EXPORTED_KEY.removeprefix("metadata.") in self.config.metadata

    def path(self, written: str) -> Path:
        return path_in(self.folder, written)

    def find_file(self, typed: str) -> Path:
        """A file named on the command line: from the current folder, else from the project's."""
        here = path_in(Path.cwd(), typed)
        exists = os.path.exists  # unlike Path's, it takes any text, such as a long sentence
        return here if exists(here) or not exists(self.path(typed)) else self.path(typed)

    def chosen_dims(self, given: Mapping[str, int] | None = None) -> Dims:
        """The sizes that the user set: those given here, else the config's."""
        inputs = self.model.inputs
        configured = configured_dims(self.config, self.model) | self.config.runtime.fixed_dims
        others = self.task_entry.workload_sizes
        own = {name: size for name, size in (given or {}).items() if name not in others}
        return canonical_dims(inputs, configured) | canonical_dims(inputs, own)

    def dims(self, given: Mapping[str, int] | None = None) -> Dims:
        """A size for every dynamic dimension: the user's, the model's own, or a usual one."""
        sizes = stated_dims(self.model) | self.chosen_dims(given)
        return resolve_dims(self.model.inputs, sizes, self.config.runtime.batch_size)


def config_text(location: Location, read: Callable[[Path], Model] = read_model) -> str:
    """The config as it is on disk; for a bare model, the one that `init` would write."""
    if location.is_bare and location.bare_model:
        return new_config(read(location.bare_model), location.folder)
    return read_text(location.config_path)


def as_project(location: Location, checked: Checked, job: Job, tolerate: bool = False) -> Project:
    """With `tolerate`, errors are passed over where there is a model to look at."""
    if checked.config and checked.model and (tolerate or not checked.errors):
        for problem in () if location.is_bare else checked.diagnostics:
            if problem.severity == "error" or problem.code == "unknown-key":
                job.warn(problem.format(location.config_path))
        return Project(location, checked.config, checked.model)
    first, *others = checked.errors
    place = "" if location.is_bare else f"{location.config_path}:{first.line}:{first.column}: "
    more = f" (gpux validate lists {plural(len(others), 'more error')}.)" if others else ""
    raise GpuxError(place + first.cause, first.remedy + more)


def check_location(location: Location, probe: Callable[[], Machine] | None = None) -> Checked:
    """With `probe`, the config is checked against this machine's providers too."""
    read = cache(read_model)
    try:
        text = config_text(location, read)
    except GpuxError as error:
        if location.is_bare or isinstance(error, MissingFile):
            raise
        return unreadable(error)
    checked = check_config(text, location.folder, read=read)
    if probe and checked.config:  # a file that cannot be read needs no probe
        return check_config(text, location.folder, probe(), read)
    return checked


def open_location(location: Location, job: Job, tolerate: bool = False) -> Project:
    return as_project(location, check_location(location), job, tolerate)


def open_project(
    name: str | None, job: Job, config_name: str | None = None, tolerate: bool = False
) -> Project:
    return open_location(locate(name, config_name), job, tolerate)
