"""What a search is asked for, laid over the project's config."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.config.schema import EvaluationSection, Tolerance
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.environments import host_name

GOALS = ("latency", "throughput", "size")


@dataclass(frozen=True)
class TuneOptions:
    dims: Mapping[str, int] = field(default_factory=dict)
    min_cosine: float | None = None
    inputs: str | None = None
    calibration: str | None = None
    budget: float | None = None
    goal: str = "latency"
    fixed: bool = False
    request: DataRequest = field(default_factory=DataRequest)
    limits: Limits = field(default_factory=Limits)
    env: str | None = None  # the only one to search, which may be another machine's

    @property
    def compares_tensors(self) -> bool:
        """A cosine or inputs that are asked for now outrank the config's data."""
        return bool(self.inputs) or self.min_cosine is not None

    @property
    def sets_evaluation(self) -> bool:
        return self.request != DataRequest() or self.limits != Limits()

    @property
    def timed_by(self) -> str:
        return "throughput" if self.goal == "throughput" else "latency"

    def check(self) -> None:
        if self.goal not in GOALS:
            raise GpuxError(f'Unknown goal "{self.goal}".', "Choose latency, throughput or size.")
        if self.compares_tensors and self.sets_evaluation:
            raise InputError(
                "Candidates are judged either on data or by comparing output tensors, not both.",
                "If you give data or its limits, leave out the minimum cosine similarity and the "
                "inputs.",
            )


def _evaluation(project: Project, options: TuneOptions, job: Job) -> EvaluationSection:
    stored, request = project.config.evaluation, options.request
    limits = options.limits.as_dict()
    if project.task_entry.has_built_in_data and not (request.data or stored.data):
        return stored.model_copy(update={"limit": request.limit or stored.limit, **limits})
    dataset = task_of(project).open_data(request, job)
    usable = {
        role: names
        for role, names in stored.columns.items()
        if not request.data or {*names.split(",")} <= {*dataset.names}
    }
    changes: dict[str, Any] = {
        "data": path_from(project.folder, dataset.path) if request.data else stored.data,
        "columns": {**usable, **request.columns},
        "labels": dataset.label_classes,
        "labels_are": dataset.labels_are,
        "limit": dataset.limit,
    }
    return stored.model_copy(update=changes | limits)


def searched_env(project: Project, options: TuneOptions) -> str | None:
    """A config that runs on another machine is tuned there."""
    own = project.target.env
    return options.env or (own if host_name(own) else None)


def budget_of(project: Project, options: TuneOptions) -> float:
    stored = project.config.tuning
    if options.budget:
        return options.budget
    if "budget" in stored.model_fields_set:
        return stored.budget
    return task_of(project).usual_tuning_budget or stored.budget


def apply_options(project: Project, options: TuneOptions, job: Job) -> Project:
    """The project as it will be once the winner is saved, but for the target."""
    options.check()
    changes: dict[str, Any] = {}
    if options.min_cosine is not None:
        changes["tolerance"] = Tolerance(min_cosine=options.min_cosine)
    if options.calibration:
        folder = path_from(project.folder, project.find_file(options.calibration))
        changes["runtime"] = project.config.runtime.model_copy(update={"calibration": folder})
    if options.sets_evaluation:
        changes["evaluation"] = _evaluation(project, options, job)
    return replace(project, config=project.config.model_copy(update=changes))
