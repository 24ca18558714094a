"""The options of a race as the Bench pane shows them, and as its form reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpux_tui.bench.benchmark import BenchOptions, times_task_workload
from gpux_tui.bench.goals import goal_named
from gpux_tui.datasets.dataset import DataRequest, names_data
from gpux_tui.model.shapes.dimensions import canonical_dims, free_dims, parse_dims
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of
from gpux_tui.ui.dialogs import Field, Form, read_number


def _usual_sizes(project: Project | None, options: BenchOptions) -> Mapping[str, int]:
    """Return the sizes that a race would use if nobody set any."""
    if project is None:
        return {}
    if times_task_workload(project, options):
        return task_of(project).usual_workload_sizes
    usual = project.dims()
    return {name: usual[name] for name in free_dims(project.model.inputs)}


def _dims_text(project: Project | None, options: BenchOptions) -> str:
    """Write the sizes of the next race as the user would type them, such as "batch=1,8"."""
    if project is None:
        return ""
    usual = {name: [size] for name, size in _usual_sizes(project, options).items()}
    sweeps: dict[str, Sequence[int]] = {**usual, **project.config.benchmark.dims, **options.dims}
    words = []
    for name, sizes in sweeps.items():
        listed = ",".join(str(size) for size in sizes)
        words.append(f"{name}={listed}")
    return " ".join(words)


def inputs_text(project: Project | None, options: BenchOptions) -> str:
    """Say what the next race is timed on: a sample of data, a real input, or sizes."""
    data = options.sample.data
    if project and not (data or options.input or options.dims):
        data = project.config.benchmark.data
    if data:
        return f"a sample of {data}"
    if options.input:
        return f"input {options.input}"
    if project and project.model.parts and not project.config.benchmark.input:
        return "generated audio, with a usual number of tokens"
    return _dims_text(project, options) or "fixed"


class SetupForm(Form):
    """Asks for the dimensions, a real input or data, the budget and the goal."""

    def __init__(self, project: Project | None, options: BenchOptions) -> None:
        self._shown_dims = _dims_text(project, options)
        given = options.input or options.sample.data or ""
        budget = str(options.budget or "")
        super().__init__(
            "Shapes and inputs",
            Field(
                "Dimensions, such as batch=1,8,32 for a sweep, or x=1x4 for a whole shape",
                self._shown_dims,
            ),
            Field("A real input (a file, JSON or text), or data to sample", given, "generated"),
            Field("Seconds for each target and shape", budget, "from gpux.yml, or 3"),
            Field(
                "Goal: latency, throughput, cpu or memory",
                options.goal or "",
                "from gpux.yml, or latency",
            ),
        )

    def _chosen_sizes(
        self, project: Project | None, options: BenchOptions, text: str
    ) -> dict[str, Sequence[int]]:
        usual = _usual_sizes(project, options)
        typed = options.dims if text == self._shown_dims else parse_dims(text.split())
        chosen: dict[str, Sequence[int]] = {}
        for name, sizes in typed.items():
            # A guessed size that was left as it stood is still a guess.
            is_guess = name not in options.dims and list(sizes) == [usual.get(name)]
            if not is_guess:
                chosen[name] = sizes
        return chosen

    def read_options(
        self, project: Project | None, options: BenchOptions, values: list[str]
    ) -> BenchOptions:
        """Return the options with the form's values, or raise an error if one is not valid."""
        dims_text, given, budget_text, goal = values
        sizes = self._chosen_sizes(project, options, dims_text)
        options = replace(options, budget=read_number(budget_text, "The measuring time"), runs=None)
        options = replace(options, goal=goal_named(goal).name if goal else None)
        if project and names_data(project, given):
            sample = DataRequest(given.removeprefix("@"))
            options = replace(options, dims={}, input=None, sample=sample)
        else:
            options = replace(options, dims=sizes, input=given or None, sample=DataRequest())
        if project and not times_task_workload(project, options):
            first_sizes = {name: swept[0] for name, swept in sizes.items()}
            canonical_dims(project.model.inputs, first_sizes)  # This refuses an unknown name.
        return options
