"""The figure of accuracy that a search's table and chart show, which is the one with a limit."""

from collections.abc import Callable
from dataclasses import dataclass

from gpux_tui.base.text import UNKNOWN
from gpux_tui.compare.scores import Scores
from gpux_tui.tune.result import Candidate, Standings

# A logarithmic axis has no place for an error of 0, which is shown as this.
_MIN_SHOWN_ERROR = 1e-9


@dataclass(frozen=True)
class AccuracyMeasure:
    name: str
    value_of: Callable[[Candidate], float | None]
    format: Callable[[float], str]
    limit: float | None
    lower_is_better: bool = False
    is_logarithmic: bool = False

    def text_of(self, candidate: Candidate) -> str:
        value = self.value_of(candidate)
        return UNKNOWN if value is None else self.format(value)


def _above_zero(error: float | None) -> float | None:
    return None if error is None else max(error, _MIN_SHOWN_ERROR)


def _cosine_distance(cosine: float | None) -> float | None:
    return None if cosine is None else _above_zero(1 - cosine)


def _metric_value(candidate: Candidate) -> float | None:
    return candidate.grade.value if candidate.grade else None


def _agreement(candidate: Candidate) -> float | None:
    return candidate.grade.agreement if candidate.grade else None


def _kl(candidate: Candidate) -> float | None:
    return candidate.grade.kl if candidate.grade else None


def _measure_on_data(original: Scores, limits: dict[str, float]) -> AccuracyMeasure:
    metric = original.metric_info
    if metric and original.value is not None and "max_drop" in limits:
        return AccuracyMeasure(
            metric.name,
            _metric_value,
            metric.format,
            limit=metric.worst_allowed(original.value, limits["max_drop"]),
            lower_is_better=not metric.higher_is_better,
        )
    if "min_agreement" in limits:
        return AccuracyMeasure("agreement", _agreement, "{:.1%}".format, limits["min_agreement"])
    max_kl = _above_zero(limits.get("max_kl"))
    if original.kl_p99 is not None:
        # These are divergences for each token, which are large enough for a linear axis.
        return AccuracyMeasure("KL", _kl, "{:.2g}".format, max_kl, lower_is_better=True)
    return AccuracyMeasure(
        "KL",
        lambda candidate: _above_zero(_kl(candidate)),
        "{:.0e}".format,
        max_kl,
        lower_is_better=True,
        is_logarithmic=True,
    )


def original_scores(standings: Standings) -> Scores | None:
    """Return the original's scores, or None if the search compares tensors."""
    return standings.candidates[0].grade if standings.candidates else None


def accuracy_measure(standings: Standings) -> AccuracyMeasure:
    if original := original_scores(standings):
        return _measure_on_data(original, standings.limits)
    return AccuracyMeasure(
        "1 − cosine",
        lambda candidate: _cosine_distance(candidate.cosine),
        "{:.0e}".format,
        limit=_cosine_distance(standings.limits.get("min_cosine")),
        lower_is_better=True,
        is_logarithmic=True,
    )
