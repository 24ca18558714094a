"""The evaluator of a language model, which compares next-token distributions on one text.

Generated texts cannot be compared, since they drift apart after one changed token.
"""

import copy
import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from gpux_tui.accuracy.evaluator import (
    ALL_CALIBRATED,
    Answers,
    Disagreement,
    Evaluator,
    EvaluatorOptions,
    LoadedTarget,
    Terms,
    disagreeing_rows,
)
from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import RunError
from gpux_tui.base.files import cache_key
from gpux_tui.base.jobs import Job
from gpux_tui.compare.scores import PERPLEXITY, Interval, MetricInfo, Scores
from gpux_tui.generation.divergence import TokenScores, token_divergence
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.generation.passages import calibration_passages, read_passages
from gpux_tui.generation.workload import prompt_inputs
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.session.plans import Plan
from gpux_tui.tasks.metrics.intervals import mean_interval, share_interval
from gpux_tui.tasks.task import AnyTask, unknown_metric

_USUAL_LIMITS = Limits(max_kl=0.05)
_REFERENCE_SHARE = 0.05  # The reference's distributions may take this share of a search's budget.
_MIN_PASSAGES = 12  # This many are used, whatever time they take.
_MIN_PASSAGES_TO_SPLIT = 4
_MAX_DISAGREEMENTS = 100
_CONTEXT_CHARACTERS = 48  # This much of the text before a changed token is shown.
_MAX_EXPONENT = 700


def _joined(passages: Sequence[TokenScores]) -> TokenScores:
    return {name: np.concatenate([scores[name] for scores in passages]) for name in passages[0]}


def _perplexity(mean_log_probability: float) -> float:
    return math.exp(min(-mean_log_probability, _MAX_EXPONENT))


def _is_finite(scores: TokenScores) -> bool:
    return bool(np.isfinite(scores["best_share"]).all())


class TokenEvaluator(Evaluator):
    """Its rows are passages, and it counts their tokens."""

    terms = Terms(
        row="passage",
        counted="token",
        agreement="same token",
        kl="mean KL",
        input="text",
        label="true token",
        selection="The changed next tokens with the largest divergence",
    )
    main_limit = Setting.MAX_KL

    def __init__(self, task: AnyTask, options: EvaluatorOptions, job: Job) -> None:
        super().__init__(task, options)
        project = task.project
        if options.request.metric not in (None, PERPLEXITY.name):
            raise unknown_metric(str(options.request.metric), [PERPLEXITY.name])
        text = read_passages(project, options.request, job)
        self.name = text.name
        self.path = text.path
        self.available = text.available
        # A copy of a passage is no more evidence.
        self.passages = list({tuple(tokens): tokens for tokens in text.tokens}.values())
        self._reference_seconds = math.inf
        if options.search_budget is not None:
            self._reference_seconds = _REFERENCE_SHARE * options.search_budget
            # GPTQ does better on the passages that calibrate it, so a search must not judge those.
            seen = calibration_passages(project, project.config.evaluation.data)
            self.passages = [
                tokens for tokens in self.passages if tokens not in seen
            ] or self.passages
            random.Random(0).shuffle(self.passages)
        self.has_usual_limits = self.limits == Limits()
        if self.has_usual_limits:
            self.limits = _USUAL_LIMITS
        self._bounds_whole_interval = False
        self._expected: list[TokenScores] = []
        self._learn_reference_on_cpu(job)

    @property
    def size(self) -> int:
        return len(self.passages)

    @property
    def count(self) -> int:
        return sum(len(passage) - 1 for passage in self.passages)

    @property
    def metric(self) -> MetricInfo:
        return PERPLEXITY

    def key(self) -> str:
        return cache_key(self.passages)

    def reference_interval(self) -> Interval | None:
        if not self.reference:
            return None
        low, high = mean_interval([scores["actual"] for scores in self._expected])
        return _perplexity(high), _perplexity(low)

    def _run_passages(self, loaded: LoadedTarget, title: str, job: Job) -> Iterator[TokenScores]:
        loaded.plan.require_decoder()
        timeout = loaded.plan.first_run_timeout(self.task.project.config.runtime.timeout)
        for index, passage in enumerate(self.passages):
            job.say(f"{title}: passage {index + 1} of {self.size}", index / self.size)
            picks = self._expected[index]["picks"] if self.reference else None
            yield loaded.session.score(passage, picks, timeout, job)

    def _learn_reference(self, loaded: LoadedTarget, job: Job) -> None:
        target = loaded.plan.target
        began = time.monotonic()
        expected = []
        for scores in self._run_passages(loaded, f"The reference, {target}", job):
            if not _is_finite(scores):
                raise RunError(f"The logits of {target} have NaN or infinite values.")
            expected.append(scores)
            is_late = time.monotonic() - began > self._reference_seconds
            if is_late and len(expected) >= _MIN_PASSAGES:
                break
        self.row_seconds = (time.monotonic() - began) / len(expected)
        self.passages = self.passages[: len(expected)]
        self._expected = expected
        self.reference = str(target)
        self.record(target, self._reference_scores(), self._answers_of(expected))

    def _answers_of(self, passages: Sequence[TokenScores]) -> Answers:
        scores = _joined(passages)
        expected_best = np.concatenate([expected["best"] for expected in self._expected])
        return Answers(scores["best"] == expected_best, scores)

    def _scores_of(self, passages: Sequence[TokenScores]) -> Scores:
        """The tokens of one passage are alike, so the intervals go by passages."""
        pairs = list(zip(passages, self._expected, strict=True))
        divergences = [token_divergence(actual, expected) for actual, expected in pairs]
        agrees = np.concatenate([actual["best"] == expected["best"] for actual, expected in pairs])
        # These are the changes in the log-probability of each true token.
        gains = [actual["actual"] - expected["actual"] for actual, expected in pairs]
        expected_logs = np.concatenate([expected["actual"] for expected in self._expected])
        expected_mean = float(expected_logs.mean(dtype=float))

        def drop(gain: float) -> float:
            return _perplexity(expected_mean) - _perplexity(expected_mean + gain)

        mean_gain = float(np.concatenate(gains).mean())
        low_gain, high_gain = mean_interval(gains)
        low_kl, high_kl = mean_interval(divergences)
        return Scores(
            metric_info=PERPLEXITY,
            count=len(agrees),
            unit=self.terms.counted,
            value=_perplexity(expected_mean + mean_gain),
            drop=drop(mean_gain),
            drop_interval=(drop(low_gain), drop(high_gain)),
            agreement=float(agrees.mean()),
            agreement_interval=share_interval(agrees),
            kl=float(np.concatenate(divergences).mean()),
            kl_interval=(max(low_kl, 0), high_kl),
            kl_p99=float(np.percentile(np.concatenate(divergences), 99)),
            passes=True,
        )

    def _reference_scores(self) -> Scores:
        scores = self._scores_of(self._expected)
        scores.agreement_interval = (1, 1)
        return scores

    def judge(self, scores: Scores) -> Scores:
        scores = super().judge(scores)
        max_kl = self.limits.max_kl
        if not (self._bounds_whole_interval and scores.passes and scores.kl_interval and max_kl):
            return scores
        highest_kl = scores.kl_interval[1]
        if highest_kl > max_kl:
            scores.passes = False
            scores.reason = (
                f"its KL of {scores.kl:.2g} may be up to {highest_kl:.3g} on other text, "
                f"over the limit of {max_kl:g}"
            )
        return scores

    def _score(self, loaded: LoadedTarget, job: Job) -> tuple[Scores, Answers | None]:
        passages = list(self._run_passages(loaded, f"Judging {loaded.plan.target}", job))
        if not all(map(_is_finite, passages)):
            return self.failure("its logits have NaN or infinite values"), None
        judged = self._passages_to_judge(loaded.plan)
        if not judged:
            return self.failure(ALL_CALIBRATED), None
        scores = self._part(judged)._scores_of([passages[index] for index in judged])
        scores.calibrated = self.count - scores.count
        return self.judge(scores), self._answers_of(passages)

    def _passages_to_judge(self, plan: Plan) -> Sequence[int]:
        calibrated = self._calibrated_as(plan)
        if calibrated is None:
            return range(self.size)
        project = self.task.project
        seen = calibration_passages(project, calibrated.data or project.config.evaluation.data)
        return [index for index, tokens in enumerate(self.passages) if tokens not in seen]

    def _part(self, indices: Sequence[int]) -> Self:
        part = copy.copy(self)
        part.passages = [self.passages[index] for index in indices]
        part._expected = [self._expected[index] for index in indices]
        part.scores = {str(self.reference): part._reference_scores()}
        return part

    def split(self, calibration_data: str | None) -> tuple[Self, Self | None]:
        searched = self._part(range(self.size))
        held_out = None
        if self.size >= _MIN_PASSAGES_TO_SPLIT:
            searched = self._part(range(0, self.size, 2))
            held_out = self._part(range(1, self.size, 2))
        # Otherwise the search would end on whichever candidate was lucky with this text.
        searched._bounds_whole_interval = True
        return searched, held_out

    def timed_inputs(self, job: Job, sizes: Mapping[str, int], seconds: float | None) -> Inputs:
        return prompt_inputs(LanguageModel(self.task.project, job), sizes, quick=True)

    def disagreements(self, answers: Mapping[str, Answers]) -> list[Disagreement]:
        """Return only those with the largest divergence, the largest first."""
        changed = disagreeing_rows(answers)
        if not changed:
            return []
        model = LanguageModel(self.task.project, Job())
        expected = _joined(self._expected)
        divergences = [token_divergence(other.details, expected) for other in answers.values()]
        largest = np.max(divergences, axis=0)
        passage_starts = np.cumsum([0, *(len(passage) - 1 for passage in self.passages)])

        def quote(token: int) -> str:
            return f'"{model.decode([token], special_tokens=True)}"'

        def choice(scores: TokenScores, index: int) -> str:
            return f"{quote(int(scores['best'][index]))} {np.exp(scores['best_share'][index]):.0%}"

        def disagreement(index: int) -> Disagreement:
            passage = int(np.searchsorted(passage_starts, index, side="right")) - 1
            *before, true_token = self.passages[passage][: index - passage_starts[passage] + 2]
            text_before = " ".join(model.decode(before).split())
            return Disagreement(
                row=index,
                line=None,
                input="…" + text_before[-_CONTEXT_CHARACTERS:],
                label=quote(true_token),
                reference=choice(expected, index),
                answers={
                    name: choice(other.details, index)
                    for name, other in answers.items()
                    if not other.agrees[index]
                },
            )

        by_divergence = sorted(changed, key=lambda index: -largest[index])
        return [disagreement(index) for index in by_divergence[:_MAX_DISAGREEMENTS]]

    def notes(self) -> list[str]:
        if self.size >= self.available:
            return []
        used = f"This used {self.size:,} of about {self.available:,} passages."
        return [Advice(f"{used} Raise ", Setting.LIMIT, " to use more.")]
