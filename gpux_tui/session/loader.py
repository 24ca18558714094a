"""From a target to a session, past any stored form of the model that does not load."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError, ModelError, RunError
from gpux_tui.base.files import Stamps, stamp, stamps
from gpux_tui.base.jobs import Job
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.session.build_store import use_build
from gpux_tui.session.damaged_caches import discard_after_load
from gpux_tui.session.plans import Plan, make_plan
from gpux_tui.session.private_copy import PrivateCopy, private_copy
from gpux_tui.workers.session import Session

Prepare = Callable[[Project, Plan, Job], Plan]
Load = Callable[[Plan, Job], Session]


@dataclass
class Files:
    """What a session is loaded from."""

    versions: Stamps  # the model's own file first
    mapped: Stamps  # external data that the session goes on reading, and that is not ours alone
    copy: PrivateCopy | None = None

    @property
    def overwritten(self) -> Path | None:
        """Deleting a mapped file, or renaming another over it, does the session no harm."""
        for file, before in self.mapped.items():
            now = stamp(file)
            if before and now and now[-1] == before[-1] and now[:2] != before[:2]:
                return file
        return None


@dataclass(frozen=True)
class Opened:
    plan: Plan
    session: Session
    files: Files


class Loader:
    """Every session that it gives is of the model as it was at the first."""

    def __init__(self, project: Project, prepare: Prepare, load: Load, hold: bool) -> None:
        self._project, self._prepare, self._load, self._hold = project, prepare, load, hold
        self.guard = ModelGuard()  # of the user's own files

    def open(self, target: Target, job: Job, repair: bool = True) -> Opened:
        self.guard.check()
        plain = make_plan(self._project, target, job, guard=self.guard)
        plan = self._prepare(self._project, plain, job)
        try:
            opened = self._start_past_build(plain, plan, job)
        except (ModelError, RunError) as error:
            if not (repair and discard_after_load(plan, error)):
                raise
            job.warn(f"The cached files for {target} do not load, so they are being rebuilt.")
            return self.open(target, job, repair=False)
        try:
            self.guard.check()
        except BaseException:
            opened.session.close()
            raise
        return opened

    def reopen(self, plan: Plan, files: Files, job: Job) -> Opened:
        """From the same files if they are still there, else from a new plan."""
        if stamps(files.versions) == files.versions:
            try:
                return self._start(plan, files, job)
            except RunError:
                if stamps(self.guard.stamps) != self.guard.stamps:
                    raise
        return self.open(plan.target, job)

    def _start_past_build(self, plain: Plan, plan: Plan, job: Job) -> Opened:
        try:
            return self._start(plan, self._files(plan, job), job)
        except (ModelError, RunError) as error:
            if plan.spec.model == plain.spec.model:
                raise
            if plan.spec.model != use_build(self._project, plain, job).spec.model:
                raise  # it is the draft that `build` is checking
            why = error.cause
        plan = plan.with_files(plain.files, optimize=plain.spec.optimize)
        opened = self._start(plan, self._files(plan, job), job)
        job.warn(f"The build does not load, so it is not used. {why} Rebuild it with: gpux build")
        return opened

    def _start(self, plan: Plan, files: Files, job: Job) -> Opened:
        return Opened(plan, self._load(plan.with_files(list(files.versions)), job), files)

    def _files(self, plan: Plan, job: Job) -> Files:
        versions = stamps(plan.files)
        # An EPContext node names a file of its own, which a copy would lack.
        if self._hold and plan.spec.data_files and "EPContext" not in plan.model.ops:
            try:
                copy = private_copy(plan.files, job)
            except GpuxError as error:
                job.warn(
                    f"The model will stop working if its weights are overwritten. {error.cause}"
                )
            else:
                return Files(stamps(copy.files), {}, copy)
        return Files(versions, {file: versions[file] for file in plan.files[1:]})
