"""The limits that a target's scores must keep."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Self

from gpux_tui.accuracy.damage import allowed_changes, changed_count, spoiled_classes, unseen_changes
from gpux_tui.compare.scores import DistinctRows, Interval, MetricInfo, Scores, format_points
from gpux_tui.config.schema import EvaluationSection

_SLACK = 1e-9  # A drop of 1 row in 100 is within 1%, whatever rounding says.
_MIN_COUNT_TO_BE_SURE = 30
_HOPELESS_CHANGES = 2  # The first rows rule a target out with this many times the allowed changes.


def _crosses(interval: Interval | None, limit: float | None) -> bool:
    return interval is not None and limit is not None and interval[0] < limit < interval[1]


def _change_words(metric: MetricInfo | None) -> tuple[str, str]:
    """Return the noun and the verb for a change of the metric for the worse."""
    if metric is None or metric.higher_is_better:
        return "drop", "drops"
    return "rise", "rises"


@dataclass(frozen=True)
class Limits:
    max_drop: float | None = None
    min_agreement: float | None = None
    max_kl: float | None = None

    def as_dict(self) -> dict[str, float]:
        """Return the limits that are set, by their keys in gpux.yml."""
        return {name: limit for name, limit in asdict(self).items() if limit is not None}

    def over(self, section: EvaluationSection) -> Self:
        """Return these limits, with the config's for any that are not set."""
        stored = type(self)(section.max_drop, section.min_agreement, section.max_kl)
        return replace(stored, **self.as_dict())

    def _describe_drop(self, max_drop: float, metric: MetricInfo | None) -> str:
        change, _ = _change_words(metric)
        percent = 100 * max_drop
        if metric and metric.drop_is_relative:
            return f"a {change} in {metric.name} of at most {percent:g}%"
        points = "point" if percent == 1 else "points"
        return f"a {change} of at most {percent:g} {points}"

    def describe(self, metric: MetricInfo | None) -> str:
        parts = []
        if self.max_drop is not None:
            parts.append(self._describe_drop(self.max_drop, metric))
        if self.min_agreement is not None:
            parts.append(f"agreement of at least {100 * self.min_agreement:g}%")
        if self.max_kl is not None:
            parts.append(f"KL of at most {self.max_kl:g}")
        return " and ".join(parts)

    def _missed_figures(
        self, scores: Scores, loss: float | None, agreement: float | None
    ) -> Iterator[str]:
        loss = loss or 0
        if self.max_drop is not None and loss > self.max_drop + _SLACK:
            _, changes = _change_words(scores.metric_info)
            start = f"its {scores.metric} {changes} by {format_points(loss)}"
            if scores.drop_is_relative:
                yield f"{start}%, over the limit of {100 * self.max_drop:g}%"
            else:
                yield f"{start} points, over the limit of {100 * self.max_drop:g}"
        agreement = agreement or 0
        if self.min_agreement is not None and agreement < self.min_agreement - _SLACK:
            yield (
                f"it agrees on {agreement:.1%} of the {scores.unit}s, under the limit of "
                f"{100 * self.min_agreement:g}%"
            )

    def _is_far_outside(self, distinct: DistinctRows) -> bool:
        """Many copies of an easy row must not outweigh the others, but a few decide nothing."""
        if self.max_drop is not None and (distinct.loss or 0) > 2 * self.max_drop + _SLACK:
            return True
        changed = 1 - (distinct.agreement or 0)
        return self.min_agreement is not None and changed > 2 * (1 - self.min_agreement) + _SLACK

    def _missed_limits(self, scores: Scores) -> list[str]:
        reasons = list(self._missed_figures(scores, scores.loss, scores.agreement))
        distinct = scores.distinct
        if distinct and not reasons and self._is_far_outside(distinct):
            for reason in self._missed_figures(scores, distinct.loss, distinct.agreement):
                reasons.append(f"with copies of a row counted once, {reason}")
        kl = scores.kl or 0
        if self.max_kl is not None and kl > self.max_kl + _SLACK:
            reasons.append(f"its KL is {kl:.2g}, over the limit of {self.max_kl:g}")
        return reasons

    def _spoiled_classes(self, scores: Scores) -> list[str]:
        allowed_loss = self.max_drop or 0
        if self.min_agreement is not None:
            allowed_loss = max(allowed_loss, 1 - self.min_agreement)
        return list(spoiled_classes(scores, allowed_loss))

    def _unseen_changes(self, scores: Scores) -> list[str]:
        # A minimum agreement says itself how many answers may change.
        if self.max_drop is None or self.min_agreement is not None:
            return []
        reasons = list(changed_count(scores, self.max_drop))
        return reasons or list(unseen_changes(scores, self.max_drop))

    def _shows_damage(self, scores: Scores) -> bool:
        return bool(self._spoiled_classes(scores) or self._unseen_changes(scores))

    def missed_by(self, scores: Scores) -> list[str]:
        reasons = self._missed_limits(scores) or self._unseen_changes(scores)
        return reasons + self._spoiled_classes(scores)

    def _may_be_lucky(self, scores: Scores, margin: float = 1) -> bool:
        """Return whether an error rate proves nothing, and the changes point to a larger rise."""
        if self.max_drop is None or self.min_agreement is not None or scores.edit_rate is None:
            return False
        is_proven = scores.sure and scores.passes
        allowed = margin * allowed_changes(scores, self.max_drop)
        return not is_proven and scores.edit_rate > allowed + _SLACK

    def rule_out(self, scores: Scores, total_count: int) -> bool:
        """Return whether the scores on some rows are too low for the rest to make up for."""
        if self._shows_damage(scores) or self._may_be_lucky(scores, _HOPELESS_CHANGES):
            return True
        loss = scores.loss_interval
        if loss and self.max_drop is not None and loss[0] > self.max_drop:
            return True
        agreement = scores.agreement_interval
        if agreement and self.min_agreement is not None and agreement[1] < self.min_agreement:
            return True
        lowest_possible_kl = (scores.kl or 0) * scores.count / total_count
        return self.max_kl is not None and lowest_possible_kl > self.max_kl

    def _are_settled_by(self, scores: Scores) -> bool:
        if scores.distinct_count < _MIN_COUNT_TO_BE_SURE:
            return False
        if self._shows_damage(scores):
            return True
        # No number of rows could prove a limit that allows nothing, so such a limit is left out.
        if self.max_drop and _crosses(scores.loss_interval, self.max_drop):
            return False
        if self.max_kl and _crosses(scores.kl_interval, self.max_kl):
            return False
        return self.min_agreement == 1 or not _crosses(
            scores.agreement_interval, self.min_agreement
        )

    def judge(self, scores: Scores) -> Scores:
        """Return the scores with a verdict under these limits."""
        reason = ", and ".join(self.missed_by(scores)) or None
        verdict = {"reason": reason, "passes": not reason, "sure": self._are_settled_by(scores)}
        return scores.model_copy(update=verdict)

    def judge_candidate(self, scores: Scores) -> Scores:
        """Judge one of many candidates, among which a search would find any that passes by luck."""
        scores = self.judge(scores)
        if not (scores.passes and self._may_be_lucky(scores)):
            return scores
        allowed = allowed_changes(scores, self.max_drop or 0)
        reason = (
            f"its {scores.metric} against the original is {scores.edit_rate:.1%}, and with "
            f"over {allowed:.1%} so few rows cannot show that it keeps the limit"
        )
        return scores.model_copy(update={"passes": False, "reason": reason})
