"""Loading a target into a session, and recovering if a build or a cache of it does not load."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import GpuxError, ModelError, RunError
from gpux_tui.base.files import Stamp, Stamps, stamp, stamps
from gpux_tui.base.jobs import Job
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.session.build_store import use_build
from gpux_tui.session.damaged_caches import discard_after_load
from gpux_tui.session.planning import make_plan
from gpux_tui.session.plans import Plan
from gpux_tui.session.private_copy import PrivateCopy, private_copy
from gpux_tui.workers.session import Session

Prepare = Callable[[Project, Plan, Job], Plan]  # It adjusts a plan, for example to use a build.
Load = Callable[[Plan, Job], Session]


def _was_written_in_place(before: Stamp | None, now: Stamp | None) -> bool:
    if before is None or now is None:
        return False
    old_size, old_modified, _, old_inode = before
    size, modified, _, inode = now
    return inode == old_inode and (size != old_size or modified != old_modified)


@dataclass
class SessionFiles:
    """The files that a session is loaded from."""

    paths: list[Path]  # These stand for the plan's files, in the same order.
    versions: Stamps
    mapped: Stamps  # The session goes on reading this external data, and others may write to it.
    copy: PrivateCopy | None = None

    @property
    def overwritten(self) -> Path | None:
        """A mapped file that was written to, if there is one.

        Deleting a mapped file, or renaming another over it, does the session no harm.
        """
        for file, before in self.mapped.items():
            if _was_written_in_place(before, stamp(file)):
                return file
        return None


@dataclass(frozen=True)
class Opened:
    """A session, with the plan and the files that it was loaded from."""

    plan: Plan
    session: Session
    files: SessionFiles


class Loader:
    """Opens sessions, all of them of the model as it was when the first was opened.

    With `hold`, a model that has external data is loaded from a private copy.
    """

    def __init__(self, project: Project, prepare: Prepare, load: Load, hold: bool) -> None:
        self._project = project
        self._prepare = prepare
        self._load = load
        self._hold = hold
        self.guard = ModelGuard()  # It notices changes to the user's own files.

    def open(self, target: Target, job: Job, repair: bool = True) -> Opened:
        """Plan and load a target. With `repair`, a cache that does not load is made again, once."""
        self.guard.check()
        base_plan = make_plan(self._project, target, job, guard=self.guard)
        plan = self._prepare(self._project, base_plan, job)
        try:
            opened = self._start_or_skip_build(base_plan, plan, job)
        except (ModelError, RunError) as error:
            if not repair or not discard_after_load(plan, error):
                raise
            job.warn(f"The cached files for {target} do not load, so they are being rebuilt.")
            return self.open(target, job, repair=False)
        try:
            self.guard.check()
        except BaseException:
            opened.session.close()
            raise
        return opened

    def reopen(self, plan: Plan, files: SessionFiles, job: Job) -> Opened:
        """Open another session from the same files, or from a new plan if they do not load."""
        if stamps(files.versions) == files.versions:
            try:
                return self._start(plan, files, job)
            except RunError:
                # A new plan would read the user's files, so they must be as they were.
                if stamps(self.guard.stamps) != self.guard.stamps:
                    raise
        return self.open(plan.target, job)

    def _uses_stored_build(self, base_plan: Plan, plan: Plan, job: Job) -> bool:
        """Return whether the plan loads a stored build, not the model or a build's draft."""
        if plan.files == base_plan.files:
            return False
        return plan.files == use_build(self._project, base_plan, job).files

    def _start_or_skip_build(self, base_plan: Plan, plan: Plan, job: Job) -> Opened:
        """Start a session. If a stored build does not load, start it from the model itself."""
        try:
            return self._start(plan, self._files_for(plan, job), job)
        except (ModelError, RunError) as error:
            if not self._uses_stored_build(base_plan, plan, job):
                raise
            cause = error.cause
        originals = {piece.part: piece for piece in base_plan.pieces}

        def without_build(piece: Plan) -> Plan:
            original = originals[piece.part]
            return piece.with_files(original.files, optimize=original.spec.optimize)

        plan = plan.with_each_piece(without_build)
        opened = self._start(plan, self._files_for(plan, job), job)
        job.warn(f"The build does not load, so it is not used. {cause} Rebuild it with: gpux build")
        return opened

    def _start(self, plan: Plan, files: SessionFiles, job: Job) -> Opened:
        session = self._load(plan.with_files(files.paths), job)
        return Opened(plan, session, files)

    def _files_for(self, plan: Plan, job: Job) -> SessionFiles:
        """Return the plan's files, or a private copy of them if one is wanted and can be made."""
        versions = stamps(plan.files)
        data_files = [file for piece in plan.pieces for file in piece.files[1:]]
        # An EPContext node names a file of its own, which a copy would lack.
        if self._hold and data_files and "EPContext" not in plan.model.ops:
            try:
                copy = private_copy([piece.files for piece in plan.pieces], job)
            except GpuxError as error:
                job.warn(
                    f"The model will stop working if its weights are overwritten. {error.cause}"
                )
            else:
                return SessionFiles(copy.files, stamps(copy.files), mapped={}, copy=copy)
        return SessionFiles(
            plan.files, versions, mapped={file: versions[file] for file in data_files}
        )
