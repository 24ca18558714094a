"""Reading a project from disk, and again each time that it changes."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.files import Stamps, stamps
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_in
from gpux_tui.config.checks import Checked, check_config, unreadable
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.schema import Config
from gpux_tui.config.task_code import TaskCode
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.changes import changes
from gpux_tui.project.location import Location
from gpux_tui.project.project import Project, as_project, config_text
from gpux_tui.project.speech_files import speech_files
from gpux_tui.tasks.catalogue import is_task_file

_MODELS_KEPT = 4  # These are the parts of the saved config's model, and of the one being typed.


@dataclass(frozen=True)
class Snapshot:
    location: Location
    checked: Checked
    changed: Sequence[Path]  # This is empty in the first snapshot.
    error: GpuxError | None = None  # This says why there is no text to check.

    def project(self, job: Job) -> Project:
        """Return the project, or raise if the files cannot be used as they are."""
        if self.error:
            raise self.error
        return as_project(self.location, self.checked, job)


class _CachedModel(NamedTuple):
    model: Model
    stamps: Stamps


def task_files(location: Location, config: Config | None, code: TaskCode | None) -> list[Path]:
    """Return the files of the user's own task. A file that it may write itself is left out."""
    task = config.task if config else None
    if task is None or not is_task_file(task):
        return []
    files = [path_in(location.folder, task)]
    if code:
        files += [*code.sources, *code.listed]
    return files


def _named_files(location: Location, config: Config | None, model: Model | None) -> list[Path]:
    files = [location.config_path]
    if location.bare_model:
        files.append(location.bare_model)
    if model:
        files.extend(model.files)
    if config:
        originals = (config.model.source, config.model.decoder)
        stand_ins = configured_target(config.runtime.gpu).stand_ins
        files += [path_in(location.folder, name) for name in (*originals, *stand_ins) if name]
        files += speech_files(config, location.folder).values()
    return files


class Watcher:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._seen = stamps(_named_files(location, None, None))
        self._models: dict[Path, _CachedModel] = {}  # The most recently used one is last.
        self._models_lock = threading.Lock()

    def read_model(self, path: Path) -> Model:
        """Return a model, which is the same object for as long as its files have not changed."""
        with self._models_lock:
            cached = self._models.pop(path, None)
            if cached is None or stamps(cached.stamps) != cached.stamps:
                model = read_model(path)
                model_stamps = stamps(model.files) | {model.path: model.source.version}
                cached = _CachedModel(model, model_stamps)
            self._models[path] = cached
            if len(self._models) > _MODELS_KEPT:
                oldest = next(iter(self._models))
                del self._models[oldest]
            return cached.model

    def read(self, changed: Sequence[Path] = ()) -> Snapshot:
        # The stamps are taken before reading, so that no later change is missed.
        self._seen = stamps(self._seen)
        try:
            text = config_text(self.location, self.read_model)
        except (GpuxError, OSError) as error:
            problem = error if isinstance(error, GpuxError) else GpuxError(explain(error))
            return Snapshot(self.location, unreadable(problem), changed, problem)
        checked = check_config(text, self.location.folder, read=self.read_model)
        self._watch_named_files(checked)
        return Snapshot(self.location, checked, changed)

    def _watch_named_files(self, checked: Checked) -> None:
        """Watch the files that the config names now. One that was watched keeps its old stamp."""
        watched = stamps(_named_files(self.location, checked.config, checked.model))
        watched |= stamps(task_files(self.location, checked.config, checked.task_code))
        if checked.model:
            for piece in checked.model.pieces:
                watched[piece.path] = piece.source.version
        for file, stamp in self._seen.items():
            # While the config cannot be read, the files that it named before are still watched.
            if file in watched or checked.config is None:
                watched[file] = stamp
        self._seen = watched

    def follow(self, more: Stamps) -> None:
        """Watch other files too, until the next snapshot."""
        self._seen = more | self._seen

    def snapshots(self, stop: threading.Event) -> Iterator[Snapshot]:
        """Yield a snapshot for each change since the last `read`."""
        for changed in changes(lambda: self._seen, self.location.config_path, stop):
            yield self.read(changed)
