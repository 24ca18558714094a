"""The user's data with the reference's answers, on which targets are graded."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpux_tui.base.errors import ModelError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.compare.scores import PERPLEXITY, Interval, Scores, format_points
from gpux_tui.predict.answering import Run
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.plans import Plan, make_plan
from gpux_tui.tasks.task import Answers
from gpux_tui.workers.session import Session

_SLACK = 1e-9  # a drop of 1 row in 100 is within 1%, whatever rounding says
_FEW_ROWS = 30  # below it, no interval is trusted


@dataclass(frozen=True)
class Limits:
    max_drop: float | None = None
    min_agreement: float | None = None
    max_kl: float | None = None

    def describe(self, metric: str | None) -> str:
        parts, drop = [], self.max_drop
        if drop is not None and metric == PERPLEXITY:
            parts.append(f"a rise in perplexity of at most {100 * drop:g}%")
        elif drop is not None:
            parts.append(f"a drop of at most {100 * drop:g} point{'s' * (100 * drop != 1)}")
        if self.min_agreement is not None:
            parts.append(f"agreement of at least {100 * self.min_agreement:g}%")
        if self.max_kl is not None:
            parts.append(f"KL of at most {self.max_kl:g}")
        return " and ".join(parts)

    def missed_by(self, grade: Scores) -> Iterator[str]:
        if self.max_drop is not None and (loss := grade.loss or 0) > self.max_drop + _SLACK:
            verb, unit, end = ("rises", "%", "%") if grade.is_of_text else ("drops", " points", "")
            yield (
                f"its {grade.metric} {verb} by {format_points(loss)}{unit}, "
                f"over the limit of {100 * self.max_drop:g}{end}"
            )
        if (agreement := grade.agreement or 0) < (least := self.min_agreement or 0) - _SLACK:
            share = f"{agreement:.1%} of the {grade.unit}s"
            yield f"it agrees on {share}, under the limit of {100 * least:g}%"
        if self.max_kl is not None and (kl := grade.kl or 0) > self.max_kl + _SLACK:
            yield f"its KL is {kl:.2g}, over the limit of {self.max_kl:g}"

    def rule_out(self, grade: Scores, rows: int) -> bool:
        """Whether a grade on some of `rows` rows is too low for the others to make up for."""
        drop, agreement = grade.loss_interval, grade.agreement_interval
        return bool(
            (drop and self.max_drop is not None and drop[0] > self.max_drop)
            or (agreement and agreement[1] < (self.min_agreement or 0))
            or (self.max_kl is not None and (grade.kl or 0) * grade.count / rows > self.max_kl)
        )

    def applied_to(self, grade: Scores) -> Scores:
        reason = " and ".join(self.missed_by(grade)) or None
        verdict = {"reason": reason, "passes": not reason, "sure": self._are_settled_by(grade)}
        return grade.model_copy(update=verdict)

    def _are_settled_by(self, grade: Scores) -> bool:
        """No number of rows could prove a limit that allows nothing, so those are not asked."""
        drop, agreement = self.max_drop, self.min_agreement
        crossed = (
            _crosses(grade.loss_interval, drop or None),
            _crosses(grade.kl_interval, self.max_kl or None),
            _crosses(grade.agreement_interval, None if agreement == 1 else agreement),
        )
        return grade.count >= _FEW_ROWS and not any(crossed)


def _crosses(interval: Interval | None, limit: float | None) -> bool:
    return interval is not None and limit is not None and interval[0] < limit < interval[1]


class LoadedTarget(NamedTuple):
    """A target that is loaded, to be judged."""

    plan: Plan
    session: Session
    run: Run


class Evaluator(ABC):
    """Its reference is the original model on default CPU, else the first target to be graded."""

    name: str  # of the data, for messages
    path: Path
    given: int  # how many rows the data has
    unit = "row"

    def __init__(self, project: Project, limits: Limits | None, keeps_answers: bool) -> None:
        """Whatever `limits` leaves unset comes from the config."""
        given = {n: bound for n, bound in vars(limits or Limits()).items() if bound is not None}
        stored = project.config.evaluation.model_dump(include=set(vars(Limits())))
        self.limits, self.has_usual_limits = Limits(**stored | given), False
        self.reference: str | None = None
        self.row_seconds = 0.0  # that the reference takes for one
        self.skipped = self.cut = 0
        self.grades: dict[str, Scores] = {}
        self.answers: dict[str, Answers] | None = {} if keeps_answers else None

    @property
    @abstractmethod
    def size(self) -> int:
        """How many rows it has."""

    @property
    @abstractmethod
    def metric(self) -> str | None: ...

    @property
    def count(self) -> int:
        """That of a whole grade."""
        return self.size

    @abstractmethod
    def key(self) -> str:
        """Changes with its rows."""

    @abstractmethod
    def agrees(self, answers: Answers) -> np.ndarray:
        """For each thing that it counts, whether the answer is the reference's."""

    @abstractmethod
    def reference_interval(self) -> Interval | None:
        """Of the reference's metric."""

    @abstractmethod
    def _learn(self, loaded: LoadedTarget, job: Job) -> None:
        """Make this target the reference."""

    @abstractmethod
    def _sit(self, loaded: LoadedTarget, job: Job) -> tuple[Scores, Answers | None]: ...

    def _learn_on_cpu(self, project: Project, job: Job) -> None:
        try:
            session = (plan := make_plan(project, CPU_TARGET, job)).load(job)
        except (RunError, ModelError):
            return
        with session:
            timeout = project.config.runtime.timeout
            self._learn(LoadedTarget(plan, session, lambda f: session.run(f, timeout, job)[0]), job)

    @property
    def rule(self) -> str:
        """Completes "To pass, a target needs"."""
        flags = "--max-kl" if self.metric == PERPLEXITY else "--max-drop"
        default = f" These are the default limits; change them with {flags} and --min-agreement."
        return f"{self.limits.describe(self.metric)}.{default * self.has_usual_limits}"

    def judged(self, grade: Scores) -> Scores:
        return self.limits.applied_to(grade)

    def record(self, target: Target, grade: Scores, answers: Answers | None = None) -> None:
        self.grades[str(target)] = grade
        if self.answers is not None and answers:
            self.answers[str(target)] = answers

    def evaluate(self, loaded: LoadedTarget, job: Job) -> Scores:
        """Even if this target has a grade already."""
        if self.reference:
            self.record(loaded.plan.target, *self._sit(loaded, job))
        else:
            self._learn(loaded, job)
        return self.grades[str(loaded.plan.target)]
