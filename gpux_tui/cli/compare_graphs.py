"""gpux compare, for two graphs"""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpux_tui.base.text import plural
from gpux_tui.cli.terminal import print_json, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.model.shapes.dimensions import Dims
    from gpux_tui.profile.graph_comparison import GraphComparison
    from gpux_tui.profile.graph_tables import TextTable
    from gpux_tui.reports.saving import ReportFile

_MAX_ROWS = 30


@dataclass(frozen=True)
class GraphOptions:
    targets: list[str]
    optimized: bool
    times: bool | None  # It is None if the user left it open.
    dims: list[str]
    input_source: str | None
    shows_all: bool
    part: str | None = None

    @property
    def are_given(self) -> bool:
        return self != GraphOptions([], False, None, [], None, False)


def names_model(argument: str) -> bool:
    """Tell whether an argument is a model or a project, and so no stored run."""
    path = Path(argument)
    if path.suffix.lower() in (".onnx", ".ort", ".yml", ".yaml"):
        return True
    return any(path.glob("*.onnx")) or any(path.glob("gpux.y*ml"))


def names_project(argument: str) -> bool:
    from gpux_tui.project.location import known_projects, sample_names

    names = [*sample_names(), *(name for name, _ in known_projects())]
    return argument.lower() in map(str.lower, names)


def _show_table(text: TextTable, shows_all: bool) -> None:
    from gpux_tui.cli.tables import table

    if not text.rows:
        return
    rows = text.rows if shows_all else text.rows[:_MAX_ROWS]
    show("", table(text.headers, rows, wrap=("scope", "node", "difference")))
    if len(rows) < len(text.rows):
        show(f"Use --all to see {plural(len(text.rows) - len(rows), 'more row')}.")


def _show_structure(comparison: GraphComparison, shows_all: bool) -> None:
    from gpux_tui.profile import graph_tables

    diff = comparison.diff
    show(*graph_tables.side_lines(comparison), diff.verdict)
    show(*map(str, diff.model_details), *diff.notes)
    _show_table(graph_tables.operator_table(comparison), shows_all)
    _show_table(graph_tables.difference_table(comparison, grouped=not shows_all), shows_all)


def _race_command(comparison: GraphComparison) -> str:
    from gpux_tui.providers.targets import parse_target, with_settings

    a, b = comparison.sources
    target_b = parse_target(b.target)
    if b.model is not a.model and not target_b.stand_ins:
        is_file = Path(b.name).is_file() and b.project is None
        key = f"{a.part}.model" if a.part else "model"
        target_b = with_settings(target_b, {key: b.name if is_file else b.model.path.as_posix()})
    return shlex.join(["gpux", "bench", a.name, "-t", a.target, "-t", str(target_b)])


def _show_scopes(comparison: GraphComparison, shows_all: bool) -> None:
    from gpux_tui.profile import graph_tables

    if len(comparison.scopes) > 1:
        _show_table(graph_tables.scope_table(comparison), shows_all)
    if comparison.has_times:
        show("", graph_tables.time_sentence(comparison))
    show(*comparison.timing_notes)
    names_a, names_b = ({port.name for port in model.inputs} for model in comparison.models)
    if all(comparison.profiles) and names_a == names_b:
        show(f"To race them and check that their answers match, run: {_race_command(comparison)}")


def _as_json(comparisons: list[GraphComparison]) -> dict[str, Any]:
    if len(comparisons) == 1:
        return comparisons[0].to_json()
    return {
        "same": all(comparison.diff.is_same for comparison in comparisons),
        "parts": {comparison.part: comparison.to_json() for comparison in comparisons},
    }


def _with_times(comparison: GraphComparison, dims: Dims, options: GraphOptions) -> GraphComparison:
    from gpux_tui.profile.graph_comparison import with_times

    if options.times is False:
        return comparison
    with terminal_job() as job:
        return with_times(comparison, dims, job, options.input_source, bool(options.times))


def compare_models(
    before: str, after: str | None, options: GraphOptions, file: ReportFile | None, as_json: bool
) -> None:
    from gpux_tui.model.shapes.dimensions import parse_single_dims
    from gpux_tui.profile.graph_comparison import compare_sources
    from gpux_tui.profile.graph_report import check_file, write_comparison
    from gpux_tui.profile.graph_sources import find_source, graph_pairs, on_targets

    dims = parse_single_dims(options.dims)
    with terminal_job() as job:
        first = find_source(before, job)
        second = find_source(after, job) if after else None
        sources = on_targets(first, second, options.targets, options.optimized)
        if file:
            check_file(file, sources, options.input_source)
        pairs = graph_pairs(*sources, options.part, needs_one=file is not None)
        comparisons = [compare_sources(*pair, dims, job) for pair in pairs]
    try:
        for index, comparison in enumerate(comparisons):
            if not as_json:  # This much is on screen while the models are timed.
                if index:
                    show("", "")
                _show_structure(comparison, options.shows_all)
            try:
                comparisons[index] = _with_times(comparison, dims, options)
            finally:
                if not as_json:
                    _show_scopes(comparisons[index], options.shows_all)
    finally:  # An interruption costs only the times.
        if as_json:
            print_json(_as_json(comparisons))
        if file:
            write_comparison(file, comparisons[0], dims, options.input_source)
