"""One session of a server, which gets a new worker without waiting for a request."""

import contextlib
import threading

from gpux_tui.base.errors import Cancelled, RunError, RunTimeout, WorkerDied, explain
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.casting import Feeds
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.session.build_store import use_build
from gpux_tui.session.plans import Plan
from gpux_tui.session.runner import Runner
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.session import Outputs, Session

_POLL_SECONDS = 0.1
# The pause between tries to start a worker doubles from the first of these to the second.
_MIN_RETRY_SECONDS = 0.5
_MAX_RETRY_SECONDS = 10.0


def _prepare(project: Project, plan: Plan, job: Job) -> Plan:
    plan = plan.with_shape_range(project, project.config.serving.batch_size, job)
    # A worker's threads wake for every operator, and would each time take a core from the server.
    shares_cores = plan.target.provider == "cpu" and task_of(project).shares_cores
    return use_build(project, plan.with_spec(shares_cores=shares_cores), job)


class Replica(Runner):
    def __init__(self, project: Project, job: Job, target: Target, strict: bool) -> None:
        self._job = Job(on_warning=job.warn)
        self._restoring = threading.Lock()
        self._warm = True
        self._good_feeds: Feeds | None = None  # These are the first inputs that it answered.
        self.failure: str | None = None  # This says why the last try to start a worker failed.
        super().__init__(project, job, target, strict, _prepare, hold=True)

    @property
    def ready(self) -> bool:
        """Return whether a run would start at once."""
        return self.usable and self._warm

    def close(self) -> None:
        self._job.cancel()
        super().close()

    def keep_alive(self) -> None:
        """Start a thread that replaces the worker whenever it stops."""
        threading.Thread(target=self._watch_worker, daemon=True, name="gpux-replica").start()

    def _watch_worker(self) -> None:
        pause = _POLL_SECONDS
        while not self._job.stop_event.wait(pause):
            with contextlib.suppress(WorkerDied):
                self._restore()
            if self.failure:
                pause = min(max(2 * pause, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)
            else:
                pause = _POLL_SECONDS

    def _restore(self) -> None:
        """Start and warm up a new worker, unless the replica is ready."""
        with self._restoring:
            if self.ready:
                return
            self._warm = False
            try:
                self.revive(self._job)
                self._run_good_feeds(self._job)
            except Cancelled:
                raise WorkerDied("The server is stopping.", "Try again.") from None
            except Exception as error:  # Whatever it is, the next try may work.
                self.session.close()
                failure = explain(error)
                if failure != self.failure:
                    self._job.warn(f"A worker stopped, and no new one can start. {failure}")
                self.failure = failure
                raise WorkerDied(failure) from error
            self.failure = None
            self._warm = True
            self._job.warn("A worker stopped, and a new one has taken its place.")

    def _run_good_feeds(self, job: Job) -> None:
        if self._good_feeds is not None:
            super().run(self._good_feeds, job)

    def _require_ready(self) -> None:
        if self.ready:
            return
        if failure := self.failure:
            raise WorkerDied(failure)
        self._restore()

    def _require_working_session(self, error: RunError, job: Job) -> None:
        """End a session that now fails on any input, as one does after a device's fault."""
        try:
            self._run_good_feeds(job)
        except RunError:
            self.session.close()
            cause = f"The session has stopped working. {error.cause}"
            raise WorkerDied(cause, "A new worker is starting; try again.") from error

    def generator(self, job: Job) -> Session:
        self._require_ready()
        return super().generator(job)

    def run_within(self, seconds: float, feeds: Feeds) -> Outputs:
        config = self.project.config
        if self.plan.provider.compiles:
            # Such a run is stopped only by killing its worker, so it always gets the whole time.
            seconds = config.serving.timeout
        return self.run(feeds, Job(), min(config.runtime.timeout, seconds))[0]

    def run(self, feeds: Feeds, job: Job, timeout: float | None = None) -> tuple[Outputs, float]:
        self._require_ready()
        try:
            answer = super().run(feeds, job, timeout)
        except (RunTimeout, WorkerDied):
            raise
        except RunError as error:
            self._require_working_session(error, job)
            raise
        if self._good_feeds is None:
            self._good_feeds = feeds
        return answer
