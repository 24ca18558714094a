"""What the controller tells every pane."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gpux_tui.base.jobs import Job
from gpux_tui.project.location import Location

if TYPE_CHECKING:  # This module is on screen before the core is imported.
    from gpux_tui.model.reading import Model
    from gpux_tui.project.project import Project
    from gpux_tui.project.watcher import Snapshot
    from gpux_tui.providers.machine import Machine
    from gpux_tui.session.runner import Runner


@dataclass(frozen=True)
class Reload:
    """A change on disk, and what it did to the model."""

    change: str
    effect: str = ""
    level: str = ""
    time: str = field(default_factory=lambda: time.strftime("%H:%M:%S"))


@dataclass(frozen=True)
class Opening:
    """A project that the user opened. Its functions may be called from any thread."""

    location: Location
    read_model: Callable[[Path], Model]
    runner: Callable[[Project, Job], Runner]  # Returns the model that the workbench keeps loaded.


@dataclass(frozen=True)
class State:
    opening: Opening
    machine: Machine | None = None
    snapshot: Snapshot | None = None  # The files as they are now.
    project: Project | None = None  # The last project that was read without an error.
    problem: str | None = None  # Why the files as they are now cannot be used.
    reloads: tuple[Reload, ...] = ()  # The newest is first.
