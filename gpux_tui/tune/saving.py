"""Writing a candidate into a config, with all else that it needs there."""

from dataclasses import asdict
from typing import Any

from gpux_tui.accuracy.limits import Limits
from gpux_tui.config.edits import set_dotted_keys, set_target
from gpux_tui.project.criteria import Criteria, changed_meanwhile, criteria_of, edited_criteria
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import NEEDS_INPUTS, Target, parse_target
from gpux_tui.tune.forms import has_variant_or_precision
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.result import Candidate, TuneResult
from gpux_tui.tune.tuning_data import TuningData

# These limits are written as percentages.
_PERCENT_LIMITS = ("max_drop", "min_agreement")
# For each limit on data, this names the attribute of `Scores` that it bounds.
_BOUNDED_FIGURES = {
    "evaluation.max_drop": "loss",
    "evaluation.min_agreement": "agreement",
    "evaluation.max_kl": "kl",
}


def _dotted(section: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{section}.{name}": value for name, value in values.items()}


def _evaluation_settings(project: Project, limits: Limits) -> dict[str, Any]:
    """Return the keys that name the data, and the limits that it was judged by."""
    section = project.config.evaluation.model_dump() | asdict(limits)
    for name, value in section.items():
        if value == {}:
            section[name] = None
        elif name in _PERCENT_LIMITS and value is not None:
            section[name] = f"{100 * value:.10g}%"
    return _dotted("evaluation", section)


def needed_settings(
    project: Project, options: TuneOptions, data: TuningData, target: Target
) -> dict[str, Any]:
    """Return the keys that a target needs in gpux.yml besides its own. None removes a key."""
    config = project.config
    settings: dict[str, Any] = {}
    if data.evaluator and options.sets_evaluation:
        settings |= _evaluation_settings(project, data.evaluator.limits)
    if options.min_cosine is not None and has_variant_or_precision(target):
        # The whole tolerance is written, since an older rtol would fail the target again.
        settings |= _dotted("tolerance", config.tolerance.model_dump())
    if target.has_step(*NEEDS_INPUTS) and not target.data:
        settings["runtime.calibration"] = config.runtime.calibration
    if options.goal == "throughput" and config.serving.max_workers > 1:
        settings["serving.max_workers"] = 1
    if target.has_step("fixed"):
        settings["runtime.fixed_dims"] = data.timed.dims
    return settings


def known_criteria(opened: Project, searched: Project, data: TuningData) -> list[Criteria]:
    """Return the config's criteria when the search began, and those that the search applied."""
    applied = criteria_of(searched.config)
    if data.evaluator:
        applied |= _dotted("evaluation", asdict(data.evaluator.limits))
    return [criteria_of(opened.config), applied]


def _can_judge(candidate: Candidate, key: str, value: Any) -> bool:
    """Return whether the candidate's figures show if it meets a criterion's new value."""
    if value is None:
        return False
    if key == "tolerance.min_cosine":
        return candidate.cosine is not None
    if key in _BOUNDED_FIGURES and candidate.all_scores:
        return getattr(candidate.all_scores[0], _BOUNDED_FIGURES[key]) is not None
    return False


def _why_it_fails(candidate: Candidate, key: str, limit: Any) -> str | None:
    if key == "tolerance.min_cosine":
        if candidate.cosine < limit:
            return f"its cosine is {candidate.cosine:.6f}, under the limit of {limit}"
        return None
    limits = Limits(**{key.removeprefix("evaluation."): limit})
    for scores in candidate.all_scores:
        for reason in limits.missed_by(scores):
            return reason
    return None


def _require_passing(candidate: Candidate, edited: Criteria) -> None:
    """Raise an error unless the candidate is known to meet each edited criterion."""
    for key, value in edited.items():
        if candidate.all_scores and key.startswith("tolerance."):
            # It was judged on data, where the tolerance does not decide.
            continue
        if not _can_judge(candidate, key, value):
            raise changed_meanwhile({key: value})
        if reason := _why_it_fails(candidate, key, value):
            raise changed_meanwhile({key: value}, f"now fails: {reason}")


def _without(settings: dict[str, Any], edited: Criteria) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in edited}


def write_candidate(text: str, candidate: Candidate) -> str:
    """Write a candidate into a config's text, unless it fails a limit that was edited meanwhile.

    model.source stays as it is, so that the next search starts from the original too.
    """
    edited = edited_criteria(text, candidate.criteria)
    _require_passing(candidate, edited)
    text = set_target(text, parse_target(candidate.target), {})
    return set_dotted_keys(text, _without(candidate.settings, edited))


def write_result(text: str, result: TuneResult) -> str:
    """Write the winner, or only the data and its limits if the config's target stays."""
    if not result.keeps_present:
        return write_candidate(text, result.best)
    settings = {
        key: value for key, value in result.settings.items() if key.startswith("evaluation.")
    }
    edited = edited_criteria(text, result.best.criteria)
    return set_dotted_keys(text, _without(settings, edited))
