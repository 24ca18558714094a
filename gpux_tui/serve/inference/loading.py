"""Loading a server's replicas, and warming each one up."""

from collections.abc import Sequence
from dataclasses import replace

from gpux_tui.base.errors import InputError, RunError, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.workloads import Inputs, make_inputs
from gpux_tui.model.shapes.dimensions import Dims
from gpux_tui.serve.inference.replica import Replica
from gpux_tui.session.resolve import chosen_target
from gpux_tui.session.working_inputs import run_inputs
from gpux_tui.tasks.task import AnyTask


class ReplicaLoader:
    """Loads the replicas of one predictor. Use it once.

    A model that fails on generated inputs is served with a warning, unless `must_run` is set.
    """

    def __init__(self, task: AnyTask, job: Job, must_run: bool) -> None:
        self._task = task
        self._project = task.project
        self._job = job
        self._must_run = must_run
        self._working_inputs: Inputs | None = None  # These ran in an earlier warm-up.
        self.is_warm = True

    @property
    def dims(self) -> Dims:
        """Return the sizes of the warm-up that the config or a real input set."""
        return self._working_inputs.chosen if self._working_inputs else {}

    def load(self, provider: str | None, workers: int | None) -> list[Replica]:
        """Return the replicas for every device. If one fails to load, close them all."""
        replicas: list[Replica] = []
        try:
            self._load_into(replicas, provider, workers)
        except BaseException:
            for replica in replicas:
                replica.close()
            raise
        return replicas

    def _load_into(
        self, replicas: list[Replica], provider: str | None, workers: int | None
    ) -> None:
        serving = self._project.config.serving
        target = chosen_target(self._project, provider)
        if self._task.shares_cores:
            target = target.served()
        devices: Sequence[str | None] = serving.devices
        for device in devices or [None]:
            for _ in range(workers or serving.max_workers):
                if device is not None:
                    target = replace(target, device=device)
                # Only the first replica may fall back, and the others follow it to its provider.
                strict = bool(provider or replicas)
                replica = Replica(self._project, self._job, target, strict)
                replicas.append(replica)
                self._warm_up(replica)
                target = replica.plan.target
            if target.device is None:
                # It fell back to the CPU, so the other devices have no use.
                break

    def _skip_warm_up(self, reason: str) -> None:
        self.is_warm = False
        self._job.warn("Serving without a warm-up. " + reason)

    def _warm_up(self, replica: Replica) -> None:
        workload = self._task.workload({}, self._job.without_warnings(), quick=True)
        try:
            inputs = workload or self._working_inputs or make_inputs(self._project, {})
        except InputError as error:
            self._skip_warm_up(f"{error.cause} Set benchmark.input to a real input.")
            return
        try:
            if workload:
                workload.try_on(replica, self._job)
            else:
                self._working_inputs = run_inputs(replica, inputs, self._job)[0]
        except RunError as error:
            is_real_input = not workload and not inputs.generated
            if self._must_run or is_real_input or isinstance(error, WorkerDied):
                raise
            self._skip_warm_up(str(error))
