"""Writing a candidate into a config, with all else that it needs there."""

from typing import Any

from gpux_tui.accuracy.limits import Limits
from gpux_tui.config.edits import set_dotted_keys, set_target
from gpux_tui.project.criteria import Criteria, changed_meanwhile, criteria_of, edited_criteria
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import NEEDS_INPUTS, Target, parse_target
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.result import Candidate, TuneResult
from gpux_tui.tune.tuning_data import TuningData

_SHARES = ("max_drop", "min_agreement")
# For each limit on data, the figure of a grade that it bounds.
_FIGURES = {
    "evaluation.max_drop": "loss",
    "evaluation.min_agreement": "agreement",
    "evaluation.max_kl": "kl",
}


def _evaluation(project: Project, tuning_data: TuningData) -> dict[str, Any]:
    """The data, and the limits that it was judged by."""
    assert tuning_data.evaluator is not None
    section = project.config.evaluation.model_dump() | vars(tuning_data.evaluator.limits)
    for name in _SHARES:
        section[name] = section[name] if section[name] is None else f"{100 * section[name]:.10g}%"
    return {f"evaluation.{name}": None if value == {} else value for name, value in section.items()}


def needed_settings(
    project: Project, options: TuneOptions, tuning_data: TuningData, target: Target
) -> dict[str, Any]:
    """Keys besides those of the target. None removes one."""
    config, settings = project.config, dict[str, Any]()
    if tuning_data.evaluator and options.sets_evaluation:
        settings |= _evaluation(project, tuning_data)
    if options.min_cosine is not None and (target.variant or target.precision):
        # The whole tolerance that it was judged by: an older rtol would fail it again.
        for name, bound in config.tolerance.model_dump().items():
            settings[f"tolerance.{name}"] = bound
    if target.has_step(*NEEDS_INPUTS) and not target.data:
        settings["runtime.calibration"] = config.runtime.calibration
    if options.goal == "throughput" and config.serving.max_workers > 1:
        settings["serving.max_workers"] = 1
    if target.has_step("fixed"):
        settings["runtime.fixed_dims"] = tuning_data.timed.dims
    return settings


def known_criteria(opened: Project, searched: Project, tuning_data: TuningData) -> list[Criteria]:
    """Those of the config when the search began, and those that the search applied."""
    applied = criteria_of(searched.config)
    if tuning_data.evaluator:
        limits = vars(tuning_data.evaluator.limits)
        applied |= {f"evaluation.{name}": bound for name, bound in limits.items()}
    return [criteria_of(opened.config), applied]


def _missed_limit(candidate: Candidate, key: str, bound: Any) -> str | None:
    """Say why a candidate fails a new limit. Raise if its figures cannot tell."""
    section, _, name = key.partition(".")
    grades = [grade for grade in (candidate.grade, candidate.confirmation) if grade]
    if grades and section == "tolerance":
        return None  # the data decides
    if key == "tolerance.min_cosine" and bound is not None and candidate.cosine is not None:
        if candidate.cosine < bound:
            return f"its cosine is {candidate.cosine:.6f}, under the limit of {bound}"
        return None
    figure = _FIGURES.get(key)
    if figure and bound is not None and grades and getattr(grades[0], figure) is not None:
        limits = Limits(**{name: bound})
        return next((reason for grade in grades for reason in limits.missed_by(grade)), None)
    raise changed_meanwhile({key: bound})


def _without(settings: dict[str, Any], edited: Criteria) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in edited}


def write_candidate(text: str, candidate: Candidate) -> str:
    """Save a candidate, unless it fails a limit that was edited since the search began.

    model.source stays as it is, so that the next search starts from the original too.
    """
    edited = edited_criteria(text, candidate.criteria)
    for key, bound in edited.items():
        if reason := _missed_limit(candidate, key, bound):
            raise changed_meanwhile({key: bound}, f"now fails: {reason}")
    text = set_target(text, parse_target(candidate.target), {})
    return set_dotted_keys(text, _without(candidate.settings, edited))


def write_result(text: str, result: TuneResult) -> str:
    """Where the present config stays, only the data and its limits are written."""
    if not result.keeps_present:
        return write_candidate(text, result.best)
    kept = {key: value for key, value in result.settings.items() if key.startswith("evaluation.")}
    return set_dotted_keys(text, _without(kept, edited_criteria(text, result.best.criteria)))
