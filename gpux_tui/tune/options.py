"""What a search is asked for, which takes precedence over the project's config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpux_tui.accuracy.limits import Limits
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.bench.goals import GOALS
from gpux_tui.config.schema import EvaluationSection, Tolerance
from gpux_tui.datasets.dataset import DataRequest, Dataset
from gpux_tui.project.project import Project
from gpux_tui.reports.invocation import Flags, assignments, data_flags, limit_flags
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.environments import host_name

_MIN_BUDGET = 1  # The pane takes fewer seconds than this, but the command does not.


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
    env: str | None = None  # Only this environment is searched. It may be another machine's.
    sizes: Sequence[int] = ()  # These sizes of image are tried besides the config's own.

    @property
    def compares_tensors(self) -> bool:
        """Return whether a cosine or inputs are asked for, which outrank the config's data."""
        return bool(self.inputs) or self.min_cosine is not None

    @property
    def sets_evaluation(self) -> bool:
        return self.request != DataRequest() or self.limits != Limits()

    @property
    def timed_by(self) -> str:
        """Return the goal of the search's races. A search for size also times latency."""
        return self.goal if self.goal in GOALS else "latency"

    def as_flags(self) -> Flags:
        return {
            **data_flags(self.request),
            **limit_flags(self.limits.as_dict()),
            "--dim": assignments(self.dims),
            "--min-cosine": self.min_cosine,
            "--inputs": self.inputs,
            "--calibration": self.calibration,
            "--budget": self.budget and max(self.budget, _MIN_BUDGET),
            "--goal": self.goal,
            "--fixed": self.fixed,
            "--size": [str(size) for size in self.sizes],
            "--env": self.env,
        }

    def check(self) -> None:
        if self.goal not in (*GOALS, "size"):
            remedy = "Choose latency, throughput, cpu, memory or size."
            raise GpuxError(f'Unknown goal "{self.goal}".', remedy)
        if self.compares_tensors and self.sets_evaluation:
            raise InputError(
                "Candidates are judged either on data or by comparing output tensors, not both.",
                "If you give data or its limits, leave out the minimum cosine similarity and the "
                "inputs.",
            )


def _usable_columns(stored: Mapping[str, str], dataset: Dataset) -> dict[str, str]:
    """Return those of the config's columns that other data also has."""
    usable = {}
    for role, names in stored.items():
        if all(name in dataset.names for name in names.split(",")):
            usable[role] = names
    return usable


def _evaluation_section(project: Project, options: TuneOptions, job: Job) -> EvaluationSection:
    stored = project.config.evaluation
    request = options.request
    changes: dict[str, Any] = options.limits.as_dict()
    changes["metric"] = request.metric or stored.metric
    if project.task_entry.has_built_in_data and not (request.data or stored.data):
        changes["limit"] = request.limit or stored.limit
        return stored.model_copy(update=changes)
    dataset = task_of(project).open_data(request, job)
    columns = stored.columns
    if request.data:
        changes["data"] = path_from(project.folder, dataset.path)
        columns = _usable_columns(columns, dataset)
    changes["columns"] = {**columns, **request.columns}
    changes["labels"] = dataset.label_classes
    changes["labels_are"] = dataset.labels_are
    changes["limit"] = dataset.limit
    return stored.model_copy(update=changes)


def searched_env(project: Project, options: TuneOptions) -> str | None:
    """Return the one environment to search, or None for all those on this machine."""
    if options.env:
        return options.env
    # A config that runs on another machine is tuned there.
    configured = project.target.env
    return configured if host_name(configured) else None


def budget_of(project: Project, options: TuneOptions) -> float:
    """Return the seconds that are asked for, else the config's, else the task's usual ones."""
    if options.budget:
        return options.budget
    stored = project.config.tuning
    if "budget" in stored.model_fields_set:
        return stored.budget
    return task_of(project).usual_tuning_budget or stored.budget


def searched_sizes(project: Project, options: TuneOptions) -> list[int]:
    """Return the other sizes of image to try, the largest first."""
    asked = set(options.sizes or project.config.tuning.sizes)
    sizes = [size for size in sorted(asked, reverse=True) if project.at_size(size) is not project]
    has_data = options.request.data or project.config.evaluation.data
    if sizes and (options.compares_tensors or not has_data):
        remedy = Advice("Name it with ", Setting.DATA, ".")
        raise InputError("Only data can show whether another size keeps the answers.", remedy)
    return sizes


def apply_options(project: Project, options: TuneOptions, job: Job) -> Project:
    """Return the project as it will be once the winner is saved, except for its target."""
    options.check()
    changes: dict[str, Any] = {}
    if options.min_cosine is not None:
        changes["tolerance"] = Tolerance(min_cosine=options.min_cosine)
    if options.calibration:
        folder = path_from(project.folder, project.find_file(options.calibration))
        changes["runtime"] = project.config.runtime.model_copy(update={"calibration": folder})
    if options.sets_evaluation:
        changes["evaluation"] = _evaluation_section(project, options, job)
    return replace(project, config=project.config.model_copy(update=changes))
