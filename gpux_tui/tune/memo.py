"""What earlier searches measured on the same project, data and machine."""

import time
from pathlib import Path

from pydantic import ValidationError

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.base.files import cache_key, write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.records import to_json
from gpux_tui.compare.scores import Scores
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import Target
from gpux_tui.tasks.fingerprint import project_fingerprint, values_key
from gpux_tui.tune.result import Screening
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.variants.samples import Samples
from gpux_tui.variants.store import RECIPES_VERSION
from gpux_tui.workers.hosts import LOCAL, Host

# A busy hour must not count against a candidate for ever.
_MAX_AGE_SECONDS = 7 * 24 * 3600


def _judged_again(scores: Scores | None, evaluator: Evaluator | None) -> Scores | None:
    """Hold earlier scores to today's limits. Return None if they cannot settle those."""
    if scores is None or evaluator is None or scores.agreement is None:
        return None
    scores = evaluator.judge(scores)
    was_stopped_early = scores.count + scores.calibrated < evaluator.count
    if was_stopped_early and not evaluator.limits.rule_out(scores, evaluator.count):
        return None
    return scores


def _data_key(project: Project, data: TuningData) -> str:
    calibration = Samples(project, Target("cpu", data=data.calibration_data)).key()
    evaluators = [evaluator for evaluator in (data.evaluator, data.held_out) if evaluator]
    if evaluators:
        # Which rows are timed depends on the budget, and hardly changes a speed-up.
        judged_on = [evaluator.key() for evaluator in evaluators]
    else:
        judged_on = [values_key([data.timed.feeds, *data.judged])]
    return cache_key(calibration, judged_on, data.timed.chosen, values_key(data.timed.sequence))


def _machine_key(machine: Machine, host: Host) -> str:
    states = [
        state
        for state in machine.states
        if PROVIDERS[state.name].runs_onnx and state.host == host.name
    ]
    environments = {state.env for state in states}
    hardware = host.hardware()
    return cache_key(
        [(state.name, state.env, state.runtime) for state in states],
        [report.fingerprint for report in machine.reports if report.env in environments],
        hardware.cpu,
        [(gpu.name, gpu.driver) for gpu in hardware.gpus],
    )


class Memo:
    """Stores screenings under a key of the project, the data, the goal and the machine.

    The limits on data are no part of the key, since scores can be held to other limits.
    """

    def __init__(
        self, project: Project, data: TuningData, goal: str, machine: Machine, host: Host = LOCAL
    ) -> None:
        self._data = data
        key = cache_key(
            project_fingerprint(project),
            _data_key(project, data),
            _machine_key(machine, host),
            goal,
            RECIPES_VERSION,
        )
        self._folder = cache_path("searches", key)

    def _path(self, target: str) -> Path:
        return self._folder / f"{cache_key(target)}.json"

    def keep(self, screening: Screening) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(screening.candidate.target), to_json(screening))

    def _read(self, target: Target) -> Screening | None:
        path = self._path(str(target))
        try:
            if time.time() - path.stat().st_mtime >= _MAX_AGE_SECONDS:
                return None
            return Screening.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            return None

    def recall(self, target: Target) -> Screening | None:
        """Return an earlier screening of the target, with its verdict under today's limits."""
        screening = self._read(target)
        if screening is None:
            return None
        candidate = screening.candidate
        if self._data.evaluator:
            scores = _judged_again(candidate.grade, self._data.evaluator)
            if scores is None:
                return None
            candidate.grade = scores
            candidate.reason = scores.reason
            candidate.status = "accepted" if scores.passes else "rejected"
            candidate.confirmation = _judged_again(candidate.confirmation, self._data.held_out)
        candidate.reused = True
        return screening
