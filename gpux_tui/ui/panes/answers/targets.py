"""The targets that the Run pane shows side by side, and their loaded models."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.base.jobs import Job
from gpux_tui.project.project import Project
from gpux_tui.session.resolve import typed_target
from gpux_tui.session.runner import Runner
from gpux_tui.ui.state import Opening

_CONFIG_TARGET = ""  # The config's own target has no name until it has loaded.


class _RunnerCache:
    """Loads each target once. It may be closed while another thread is loading one."""

    def __init__(self) -> None:
        self._runners: dict[str, Runner] = {}
        self._loading = threading.Lock()
        self._is_closed = False

    def open(self, project: Project, name: str, job: Job) -> Runner:
        with self._loading:
            if name not in self._runners:
                target = typed_target(project, name)
                self._runners[name] = Runner(project, job, target, strict=True, hold=True)
            runner = self._runners[name]
        if self._is_closed:
            runner.close()
        return runner

    def close(self) -> None:
        self._is_closed = True
        for runner in list(self._runners.values()):
            runner.close()


@dataclass(frozen=True)
class ProjectTargets:
    """A project and the targets that were chosen when a job began. There is at least one."""

    project: Project
    names: Sequence[str]
    _opening: Opening
    _cache: _RunnerCache

    def runner(self, name: str, job: Job) -> Runner:
        if name == _CONFIG_TARGET:
            return self._opening.runner(self.project, job)
        return self._cache.open(self.project, name, job)


class ChosenTargets:
    """The user's choice of targets, which stay loaded until `unload` is called."""

    def __init__(self) -> None:
        self.names: list[str] = []  # With none, the config's target is used.
        self._cache = _RunnerCache()

    def for_project(self, project: Project, opening: Opening) -> ProjectTargets:
        return ProjectTargets(project, self.names or [_CONFIG_TARGET], opening, self._cache)

    def unload(self) -> None:
        self._cache.close()
        self._cache = _RunnerCache()
