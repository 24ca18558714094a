"""The exam of a language model: its next-token distributions on one text, beside the reference's.

Generated texts cannot be compared, since they drift apart after one changed token.
"""

import copy
import math
import random
import time
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from gpux_tui.accuracy.evaluator import Evaluator, Limits, LoadedTarget
from gpux_tui.base.errors import RunError
from gpux_tui.base.files import cache_key
from gpux_tui.base.jobs import Job
from gpux_tui.compare.scores import PERPLEXITY, Interval, Scores
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.generation.passages import read_passages
from gpux_tui.project.project import Project
from gpux_tui.tasks.metrics import mean_interval, share_interval, token_divergence
from gpux_tui.tasks.task import Answers

_USUAL_KL = 0.05
_FEWEST = 12  # passages, whatever time they take


def _joined(parts: Sequence[Answers]) -> Answers:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _perplexity(mean_log: float) -> float:
    return math.exp(min(-mean_log, 700))


class TokenEvaluator(Evaluator):
    """Its rows are passages, and it counts their tokens."""

    unit = "passage"

    def __init__(
        self,
        project: Project,
        job: Job,
        request: DataRequest | None = None,
        limits: Limits | None = None,
        keeps_answers: bool = False,
        seconds: float | None = None,
        without: Sequence[list[int]] = (),
    ) -> None:
        """`without` are passages to leave out."""
        super().__init__(project, limits, keeps_answers)
        text = read_passages(project, request or DataRequest(), job)
        self.name, self.path, self.given = text.name, text.path, text.given
        self.passages = [each for each in text.tokens if each not in without] or text.tokens
        if seconds is not None:
            random.Random(0).shuffle(self.passages)
        self.has_usual_limits = self.limits == Limits()
        self.limits = Limits(max_kl=_USUAL_KL) if self.has_usual_limits else self.limits
        self.is_cautious = False  # whether the whole interval of the KL must be within the limit
        self._seconds, self._expected = seconds, list[Answers]()
        self._timeout = project.config.runtime.timeout
        self._learn_on_cpu(project, job)

    @property
    def size(self) -> int:
        return len(self.passages)

    @property
    def metric(self) -> str:
        return PERPLEXITY

    @property
    def count(self) -> int:
        return sum(len(passage) - 1 for passage in self.passages)

    @property
    def expected(self) -> Answers:
        """With a row for each token."""
        return _joined(self._expected)

    def key(self) -> str:
        return cache_key(self.passages)

    def agrees(self, answers: Answers) -> np.ndarray:
        best = np.concatenate([each["best"] for each in self._expected])
        return np.asarray(answers["best"] == best)

    def reference_interval(self) -> Interval | None:
        if not self.reference:
            return None
        low, high = mean_interval([each["actual"] for each in self._expected])
        return _perplexity(high), _perplexity(low)

    def _scores(self, loaded: LoadedTarget, title: str, job: Job) -> Iterator[Answers]:
        loaded.plan.require_decoder()
        for place in range(self.size):
            job.say(f"{title}: passage {place + 1} of {self.size}", place / self.size)
            picks = self._expected[place]["picks"] if self.reference else None
            timeout = loaded.plan.first_run_timeout(self._timeout)
            yield loaded.session.score(self.passages[place], picks, timeout, job)

    def _learn(self, loaded: LoadedTarget, job: Job) -> None:
        target, began, expected = loaded.plan.target, time.monotonic(), []
        for scores in self._scores(loaded, f"The reference, {target}", job):
            if not np.isfinite(scores["best_share"]).all():
                raise RunError(f"The logits of {target} have NaN or infinite values.")
            expected.append(scores)
            if len(expected) >= _FEWEST and time.monotonic() - began > (self._seconds or math.inf):
                break
        self.row_seconds = (time.monotonic() - began) / len(expected)
        self.passages, self._expected = self.passages[: len(expected)], expected
        self.reference = str(target)
        self.record(target, self._grade_of(expected), self.expected)

    def part(self, places: Sequence[int]) -> Self:
        part = copy.copy(self)
        part.passages = [self.passages[place] for place in places]
        part._expected = [self._expected[place] for place in places]
        part.grades = {str(self.reference): part._grade_of(part._expected)}
        return part

    def _grade_of(self, answers: list[Answers]) -> Scores:
        """Tokens of one passage are alike, so intervals go by passages."""
        pairs = list(zip(answers, self._expected, strict=True))
        kl = [token_divergence(*pair) for pair in pairs]
        agrees = np.concatenate([ours["best"] == theirs["best"] for ours, theirs in pairs])
        gains = [ours["actual"] - theirs["actual"] for ours, theirs in pairs]
        right = float(np.concatenate([theirs["actual"] for _, theirs in pairs]).mean(dtype=float))
        gain, is_reference = float(np.concatenate(gains).mean()), answers is self._expected
        low, high = mean_interval(kl)
        least, most = (_perplexity(right) - _perplexity(right + x) for x in mean_interval(gains))
        grade = Scores(
            metric=PERPLEXITY,
            count=len(agrees),
            value=_perplexity(right + gain),
            drop=_perplexity(right) - _perplexity(right + gain),
            drop_interval=(least, most),
            agreement=float(agrees.mean()),
            agreement_interval=(1, 1) if is_reference else share_interval(agrees),
            kl=float(np.concatenate(kl).mean()),
            kl_interval=(max(low, 0), high),
            kl_p99=float(np.percentile(np.concatenate(kl), 99)),
            passes=True,
        )
        return grade if is_reference else self.judged(grade)

    def judged(self, grade: Scores) -> Scores:
        grade, most = super().judged(grade), self.limits.max_kl or math.inf
        if self.is_cautious and grade.passes and (span := grade.kl_interval) and span[1] > most:
            grade.passes = False
            grade.reason = (
                f"its KL of {grade.kl:.2g} may be up to {span[1]:.3g} on other text, "
                f"over the limit of {most:g}"
            )
        return grade

    def _sit(self, loaded: LoadedTarget, job: Job) -> tuple[Scores, Answers | None]:
        answers = list(self._scores(loaded, f"Judging {loaded.plan.target}", job))
        if not all(np.isfinite(each["best_share"]).all() for each in answers):
            why = "its logits have NaN or infinite values"
            return Scores(metric=PERPLEXITY, count=self.count, passes=False, reason=why), None
        return self._grade_of(answers), _joined(answers)
