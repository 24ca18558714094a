"""What a generation needs of a loaded model."""

from typing import Protocol

from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import Planned
from gpux_tui.workers.session import Session


class Generator(Protocol):
    """A loaded model that can generate, such as a `Runner`."""

    @property
    def plan(self) -> Planned: ...

    @property
    def session(self) -> Session: ...

    @property
    def step_timeout(self) -> float | None: ...

    def generator(self, job: Job) -> Session: ...
