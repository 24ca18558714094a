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

_LOOK_SECONDS = 0.1
_RETRY_SECONDS = (0.5, 10.0)  # the first pause, which doubles, and the longest


def _prepare(project: Project, plan: Plan, job: Job) -> Plan:
    ranged = plan.with_shape_range(project, project.config.serving.batch_size, job)
    # Its threads wake for every operator, and would each time take the core from a request.
    shares_cores = plan.target.provider == "cpu" and task_of(project).shares_cores
    return use_build(project, ranged.with_spec(shares_cores=shares_cores), job)


class Replica(Runner):
    def __init__(self, project: Project, job: Job, target: Target, strict: bool) -> None:
        self._job = Job(on_warning=job.warn)
        self._restoring = threading.Lock()
        self._warm = True
        self._good_feeds: Feeds | None = None  # the first that it answered
        self.failure: str | None = None  # why the last try to start a worker failed
        super().__init__(project, job, target, strict, _prepare, hold=True)

    @property
    def ready(self) -> bool:
        """Whether a run would start at once."""
        return self.usable and self._warm

    def close(self) -> None:
        self._job.cancel()
        super().close()

    def keep_alive(self) -> None:
        threading.Thread(target=self._keep_alive, daemon=True, name="gpux-replica").start()

    def _keep_alive(self) -> None:
        pause = _LOOK_SECONDS
        shortest, longest = _RETRY_SECONDS
        while not self._job.stop_event.wait(pause):
            with contextlib.suppress(WorkerDied):
                self._restore()
            pause = min(max(2 * pause, shortest), longest) if self.failure else _LOOK_SECONDS

    def _restore(self) -> None:
        with self._restoring:
            if self.ready:
                return
            self._warm = False
            try:
                self.revive(self._job)
                self._run_good_feeds(self._job)
            except Cancelled:
                raise WorkerDied("The server is stopping.", "Try again.") from None
            except Exception as error:  # whatever it is, the next try may work
                self.session.close()
                if (failure := explain(error)) != self.failure:
                    self._job.warn(f"A worker stopped, and no new one can start. {failure}")
                self.failure = failure
                raise WorkerDied(failure) from error
            self.failure, self._warm = None, True
            self._job.warn("A worker stopped, and a new one has taken its place.")

    def _run_good_feeds(self, job: Job) -> None:
        if self._good_feeds is not None:
            super().run(self._good_feeds, job)

    def _require_ready(self) -> None:
        if not self.ready:
            if failure := self.failure:
                raise WorkerDied(failure)
            self._restore()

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
        """A session that has come to fail on any input, as after a device's fault, is ended."""
        self._require_ready()
        try:
            answer = super().run(feeds, job, timeout)
        except (RunTimeout, WorkerDied):
            raise
        except RunError as error:
            try:
                self._run_good_feeds(job)
            except RunError:
                self.session.close()
                cause = f"The session has stopped working. {error.cause}"
                raise WorkerDied(cause, "A new worker is starting; try again.") from error
            raise
        if self._good_feeds is None:
            self._good_feeds = feeds
        return answer
