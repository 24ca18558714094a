"""The user's data with the reference's answers, on which targets are scored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from gpux_tui.accuracy.classes import ClassResult
from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import ModelError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import Run
from gpux_tui.compare.scores import Interval, MetricInfo, Scores
from gpux_tui.datasets.dataset import DataRequest, spread
from gpux_tui.inputs.items import Item
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.predict.step_times import STEP_ITEMS
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.planning import make_plan
from gpux_tui.session.plans import Plan
from gpux_tui.tasks.task import AnyTask
from gpux_tui.variants.samples import is_calibrated
from gpux_tui.workers.session import Session

ALL_CALIBRATED = "all of the data calibrated it, so it needs other data to be judged on"


class LoadedTarget(NamedTuple):
    plan: Plan
    session: Session
    run: Run


@dataclass(frozen=True)
class EvaluatorOptions:
    request: DataRequest = field(default_factory=DataRequest)
    limits: Limits = field(default_factory=Limits)  # The config gives any that are not set.
    keeps_answers: bool = False
    # With the budget of a search, the rows are shuffled, and only as many are used as the
    # reference answers in a small share of these seconds.
    search_budget: float | None = None
    # This is the target that made the file which a target names with `model=`, if it is known.
    made_by: Target | None = None


class Answers(NamedTuple):
    """What one target answered."""

    agrees: np.ndarray  # For each thing that is counted, this says whether it is the reference's.
    details: Any  # Only the evaluator that made these can read them.
    classes: Sequence[ClassResult] = ()


class Disagreement(BaseModel):
    """A row on which a target and the reference disagree, in words."""

    row: int  # It counts from 0 among the rows that were evaluated.
    line: int | None
    input: str
    label: str | None
    reference: str
    answers: dict[str, str]  # These are by the name of each target that changed the answer.


class Terms(NamedTuple):
    """What an evaluator's reports call things."""

    row: str = "row"  # The data consists of these.
    counted: str = "row"  # Scores count these.
    agreement: str = "agrees"
    kl: str = "KL"
    input: str = "input"
    label: str = "label"
    # This describes the disagreements, if they are a selection and not all of them.
    selection: str | None = None


class Evaluator(ABC):
    """Its reference is the original model on default CPU, or else the first target it is given."""

    terms: ClassVar[Terms] = Terms()
    # The limit that applies by default is named in `rule`, beside the minimum agreement.
    main_limit: ClassVar[Setting] = Setting.MAX_DROP
    name: str  # Messages call the data this.
    path: Path
    available: int  # The data has this many rows, of which `size` are used.

    def __init__(self, task: AnyTask, options: EvaluatorOptions) -> None:
        self.task = task
        self.limits = options.limits.over(task.project.config.evaluation)
        self.has_usual_limits = False
        self.reference: str | None = None
        self.row_seconds = 0.0  # The reference takes this long for one row.
        self.skipped = 0  # This counts the rows that the reference could not answer.
        self.cut = 0  # This counts the texts that were too long.
        self.scores: dict[str, Scores] = {}
        self.answers: dict[str, Answers] = {}
        self._keeps_answers = options.keeps_answers
        self._made_by = options.made_by

    @property
    @abstractmethod
    def size(self) -> int:
        """Return the number of rows that are used."""

    @property
    def count(self) -> int:
        """Return the number of rows or tokens that a complete evaluation scores."""
        return self.size

    @property
    def labelled_count(self) -> int:
        return self.count

    @property
    def distinct_count(self) -> int:
        return self.count

    @property
    @abstractmethod
    def metric(self) -> MetricInfo | None:
        """Return the metric, or None if the data has no labels that can give it."""

    @abstractmethod
    def key(self) -> str:
        """Return a cache key that changes with the rows and their labels."""

    @abstractmethod
    def reference_interval(self) -> Interval | None: ...

    @abstractmethod
    def timed_inputs(self, job: Job, sizes: Mapping[str, int], seconds: float | None) -> Inputs:
        """Return typical work to time, of which one turn takes about `seconds` at most."""

    @abstractmethod
    def split(self, calibration_data: str | None) -> tuple[Self, Self | None]:
        """Return one part to search on, and one to hold out if there are enough rows."""

    @abstractmethod
    def disagreements(self, answers: Mapping[str, Answers]) -> list[Disagreement]:
        """Describe where any of these targets gives another answer than the reference."""

    @abstractmethod
    def notes(self) -> list[str]:
        """Return what a user should know about the data."""

    def warnings(self) -> list[str]:
        """Return what casts doubt on the data."""
        return []

    def item_at(self, row: int) -> Item | None:
        """Return a row's item, or None if what is counted has no item and prediction of its own."""
        return None

    def some_items(self) -> list[Item]:
        items = map(self.item_at, spread(self.size, STEP_ITEMS))
        return [item for item in items if item is not None]

    def label_at(self, row: int) -> Any:
        return None

    def prediction_at(self, row: int, answers: Answers) -> Any:
        return None

    def seconds_to_evaluate(self, speedup: float | None, median_ms: float | None) -> float:
        """Estimate how long a target of this speed takes for all the rows."""
        return self.size * self.row_seconds

    @abstractmethod
    def _learn_reference(self, loaded: LoadedTarget, job: Job) -> None: ...

    @abstractmethod
    def _score(self, loaded: LoadedTarget, job: Job) -> tuple[Scores, Answers | None]: ...

    def _calibrated_as(self, plan: Plan) -> Target | None:
        """Return the target whose calibration is in this one's model, if there is any.

        A variant does better on the data that calibrated it, so that data is no evidence.
        """
        target = plan.target
        if target.stand_ins and self._made_by:
            target = self._made_by
        # The target may say "auto", and what a precision needs depends on the provider.
        target = replace(target, provider=plan.state.name)
        return target if is_calibrated(target) else None

    def _learn_reference_on_cpu(self, job: Job) -> None:
        project = self.task.project
        try:
            plan = make_plan(project, CPU_TARGET, job)
            session = plan.load(job)
        except (RunError, ModelError):
            return
        timeout = project.config.runtime.timeout
        with session:
            loaded = LoadedTarget(plan, session, lambda feeds: session.run(feeds, timeout, job)[0])
            self._learn_reference(loaded, job)

    @property
    def rule(self) -> str:
        """Return the words that complete "To pass, a target needs"."""
        rule = f"{self.limits.describe(self.metric)}."
        if not self.has_usual_limits:
            return rule
        return Advice(
            f"{rule} These are the default limits; change them with ",
            self.main_limit,
            " and ",
            Setting.MIN_AGREEMENT,
            ".",
        )

    def judge(self, scores: Scores) -> Scores:
        return self.limits.judge(scores)

    def failure(self, reason: str | None) -> Scores:
        """Return the scores of a target that could not be evaluated."""
        unit = self.terms.counted
        return Scores(
            metric_info=self.metric, count=self.count, unit=unit, passes=False, reason=reason
        )

    def record(self, target: Target, scores: Scores, answers: Answers | None = None) -> None:
        self.scores[str(target)] = scores
        if self._keeps_answers and answers:
            self.answers[str(target)] = answers

    def evaluate(self, loaded: LoadedTarget, job: Job) -> Scores:
        """Evaluate the target, replacing any earlier scores."""
        if self.reference:
            self.record(loaded.plan.target, *self._score(loaded, job))
        else:
            self._learn_reference(loaded, job)
        return self.scores[str(loaded.plan.target)]


def disagreeing_rows(answers: Mapping[str, Answers]) -> Sequence[int]:
    if not answers:
        return []
    all_agree = np.all([of_target.agrees for of_target in answers.values()], axis=0)
    return list(np.flatnonzero(~all_agree).tolist())
