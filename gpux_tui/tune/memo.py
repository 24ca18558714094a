"""What earlier searches measured on the same model, data and machine."""

import contextlib
import time
from importlib.metadata import version

from pydantic import BaseModel, ValidationError

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.base.files import cache_key, write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.records import to_json
from gpux_tui.compare.scores import Scores
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import Target
from gpux_tui.tune.result import Candidate
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.variants.samples import Samples, values_key
from gpux_tui.variants.store import RECIPES_VERSION
from gpux_tui.workers.hosts import LOCAL, Host

_VALID_SECONDS = 7 * 24 * 3600  # so that a busy hour does not count against a candidate for ever
_SECTIONS = {"task", "outputs", "preprocessing", "postprocessing"}


class Screening(BaseModel):
    """A screened candidate, and how long its parts took."""

    candidate: Candidate
    load_seconds: float = 0
    turn_seconds: float = 0  # of a race
    evaluation_seconds: float = 0


def _regraded(grade: Scores | None, evaluator: Evaluator | None) -> Scores | None:
    """Under today's limits. None if it was cut short, and those would have let it go on."""
    if grade is None or evaluator is None or grade.agreement is None:
        return None
    is_known = grade.count == evaluator.count or evaluator.limits.rule_out(grade, evaluator.count)
    return evaluator.judged(grade) if is_known else None


class Memo:
    """The limits on data are no part of the key, since a grade can be held to others."""

    def __init__(
        self,
        project: Project,
        tuning_data: TuningData,
        goal: str,
        machine: Machine,
        host: Host = LOCAL,
    ) -> None:
        self._tuning_data, hardware = tuning_data, host.hardware()
        evaluators = [
            evaluator for evaluator in (tuning_data.evaluator, tuning_data.held_out) if evaluator
        ]
        # How many rows of data are timed depends on the budget, and hardly changes a speed-up.
        feeds = [] if evaluators else [tuning_data.timed.feeds, *tuning_data.judged]
        key = cache_key(
            project.model.content_hash(),
            project.config.model_dump(
                include=_SECTIONS | {"tolerance"} if not evaluators else _SECTIONS
            ),
            [evaluator.key() for evaluator in evaluators],
            values_key(feeds),
            Samples(project, Target("cpu", data=tuning_data.calibration_data)).key(),
            tuning_data.timed.dims if tuning_data.timed.generation else tuning_data.timed.chosen,
            [goal, RECIPES_VERSION, version("gpux-tui")],
            [
                (state.name, state.env, state.runtime)
                for state in machine.states
                if PROVIDERS[state.name].runs_onnx and state.host == host.name
            ],
            [hardware.cpu, [(gpu.name, gpu.driver) for gpu in hardware.gpus]],
        )
        self._folder = cache_path("searches", key)

    def keep(self, look: Screening) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / f"{cache_key(look.candidate.target)}.json", to_json(look))

    def recall(self, target: Target) -> Screening | None:
        path, look = self._folder / f"{cache_key(str(target))}.json", None
        with contextlib.suppress(OSError, ValidationError):
            if time.time() - path.stat().st_mtime < _VALID_SECONDS:
                look = Screening.model_validate_json(path.read_bytes())
        if look is None:
            return None
        found = look.candidate
        if self._tuning_data.evaluator:
            if (grade := _regraded(found.grade, self._tuning_data.evaluator)) is None:
                return None
            found.grade, found.reason = grade, grade.reason
            found.status = "accepted" if grade.passes else "rejected"
            found.confirmation = _regraded(found.confirmation, self._tuning_data.held_out)
        found.reused = True
        return look
