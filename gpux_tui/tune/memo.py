"""What earlier searches measured on the same model, data and machine."""

import contextlib
import time
from importlib.metadata import version

from pydantic import BaseModel, ValidationError

from gpux_tui.base.files import cache_key, write_atomically
from gpux_tui.base.home import cache_path
from gpux_tui.base.records import to_json
from gpux_tui.data.grades import Grade
from gpux_tui.project.project import Project
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.targets import Target
from gpux_tui.running.exam import Exam
from gpux_tui.tune.evidence import Evidence
from gpux_tui.tune.result import Candidate
from gpux_tui.variants.samples import Samples, values_key
from gpux_tui.variants.store import RECIPES_VERSION
from gpux_tui.workers.hosts import LOCAL, Host

_VALID_SECONDS = 7 * 24 * 3600  # so that a busy hour does not count against a candidate for ever
_SECTIONS = {"task", "outputs", "preprocessing", "postprocessing"}


class Look(BaseModel):
    """A screened candidate, and how long its parts took."""

    candidate: Candidate
    load_seconds: float = 0
    turn_seconds: float = 0  # of a race
    exam_seconds: float = 0


def _regraded(grade: Grade | None, exam: Exam | None) -> Grade | None:
    """Under today's limits. None if it was cut short, and those would have let it go on."""
    if grade is None or exam is None or grade.agreement is None:
        return None
    is_known = grade.count == exam.count or exam.limits.rule_out(grade, exam.count)
    return exam.judged(grade) if is_known else None


class Memo:
    """The limits on data are no part of the key, since a grade can be held to others."""

    def __init__(
        self, project: Project, evidence: Evidence, goal: str, machine: Machine, host: Host = LOCAL
    ) -> None:
        self._evidence, hardware = evidence, host.hardware()
        exams = [exam for exam in (evidence.exam, evidence.held_out) if exam]
        # How many rows of data are timed depends on the budget, and hardly changes a speed-up.
        feeds = [] if exams else [evidence.timed.feeds, *evidence.judged]
        key = cache_key(
            project.model.content_hash(),
            project.config.model_dump(
                include=_SECTIONS | {"tolerance"} if not exams else _SECTIONS
            ),
            [exam.key() for exam in exams],
            values_key(feeds),
            Samples(project, Target("cpu", data=evidence.calibration_data)).key(),
            evidence.timed.dims if evidence.timed.generation else evidence.timed.chosen,
            [goal, RECIPES_VERSION, version("gpux-tui")],
            [
                (state.name, state.env, state.runtime)
                for state in machine.states
                if PROVIDERS[state.name].runs_onnx and state.host == host.name
            ],
            [hardware.cpu, [(gpu.name, gpu.driver) for gpu in hardware.gpus]],
        )
        self._folder = cache_path("searches", key)

    def keep(self, look: Look) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / f"{cache_key(look.candidate.target)}.json", to_json(look))

    def recall(self, target: Target) -> Look | None:
        path, look = self._folder / f"{cache_key(str(target))}.json", None
        with contextlib.suppress(OSError, ValidationError):
            if time.time() - path.stat().st_mtime < _VALID_SECONDS:
                look = Look.model_validate_json(path.read_bytes())
        if look is None:
            return None
        found = look.candidate
        if self._evidence.exam:
            if (grade := _regraded(found.grade, self._evidence.exam)) is None:
                return None
            found.grade, found.reason = grade, grade.reason
            found.status = "accepted" if grade.passes else "rejected"
            found.confirmation = _regraded(found.confirmation, self._evidence.held_out)
        found.reused = True
        return look
