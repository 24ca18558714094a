"""Writing a candidate into a config, with all else that it needs there."""

from typing import Any

from gpux_tui.config.edits import set_dotted_keys, set_target
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import NEEDS_INPUTS, Target, parse_target
from gpux_tui.tune.evidence import Evidence
from gpux_tui.tune.options import TuneOptions
from gpux_tui.tune.result import Candidate, TuneResult

_SHARES = ("max_drop", "min_agreement")


def _evaluation(project: Project, evidence: Evidence) -> dict[str, Any]:
    """The data, and the limits that it was judged by."""
    assert evidence.exam is not None
    section = project.config.evaluation.model_dump() | vars(evidence.exam.limits)
    for name in _SHARES:
        section[name] = section[name] if section[name] is None else f"{100 * section[name]:.10g}%"
    return {f"evaluation.{name}": None if value == {} else value for name, value in section.items()}


def needed_settings(
    project: Project, options: TuneOptions, evidence: Evidence, target: Target
) -> dict[str, Any]:
    """Keys besides those of the target. None removes one."""
    config, settings = project.config, dict[str, Any]()
    if evidence.exam and options.sets_evaluation:
        settings |= _evaluation(project, evidence)
    if options.min_cosine is not None and (target.variant or target.precision):
        # The whole tolerance that it was judged by: an older rtol would fail it again.
        for name, bound in config.tolerance.model_dump().items():
            settings[f"tolerance.{name}"] = bound
    if target.has_step(*NEEDS_INPUTS) and not target.data:
        settings["runtime.calibration"] = config.runtime.calibration
    if options.goal == "throughput" and config.serving.max_workers > 1:
        settings["serving.max_workers"] = 1
    if target.has_step("fixed"):
        settings["runtime.fixed_dims"] = evidence.timed.dims
    return settings


def write_candidate(text: str, candidate: Candidate) -> str:
    """model.source stays as it is, so that the next search starts from the original too."""
    return set_dotted_keys(set_target(text, parse_target(candidate.target), {}), candidate.settings)


def write_result(text: str, result: TuneResult) -> str:
    """Where the present config stays, only the data and its limits are written."""
    if not result.keeps_present:
        return write_candidate(text, result.best)
    kept = {key: value for key, value in result.settings.items() if key.startswith("evaluation.")}
    return set_dotted_keys(text, kept)
