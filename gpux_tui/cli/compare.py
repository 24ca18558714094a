"""gpux compare"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing
from gpux_tui.cli.compare_graphs import GraphOptions, compare_models, names_model, names_project
from gpux_tui.cli.history import RESULT_HELP
from gpux_tui.cli.options import (
    DimsOption,
    InputOption,
    JsonFlag,
    PartOption,
    PrivateFlag,
    ReportOption,
)
from gpux_tui.cli.terminal import print_json, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.bench.comparison import Comparison
    from gpux_tui.bench.results import Result
    from gpux_tui.reports.saving import ReportFile


def _show_comparison(changes: Comparison) -> None:
    from gpux_tui.cli.tables import table

    headers, *rows = changes.table()
    show(table(headers, rows, wrap=("target", "shape")), "")
    show(*changes.unmatched)
    for name, (old, new) in changes.conditions.items():
        show(f"{name}: {old} → {new}")
    if not changes.conditions:
        show("The conditions are the same.")


def _check_gate(earlier: Result, later: Result, changes: Comparison, max_percent: float) -> None:
    """Raise an error unless both runs are complete, and no row has slowed down by too much."""
    for name, run in (("A", earlier), ("B", later)):
        if run.stopped:
            raise GpuxError(f"{name} is incomplete, so the gate fails.", run.stopped)
    if not changes.targets:
        raise GpuxError("The two runs have no row in common.", "Benchmark the same targets.")
    failures = [
        f"{change.target} ({change.summary})"
        for change in changes.targets
        if change.fails(max_percent)
    ]
    if failures:
        raise GpuxError(f"B fails the gate of {max_percent:g}%: {listing(failures)}.")


def _compare_runs(
    before: str,
    after: str,
    goal: str | None,
    fail_slower: float | None,
    file: ReportFile | None,
    as_json: bool,
) -> None:
    from gpux_tui.bench import comparison
    from gpux_tui.bench.comparison_report import comparison_report
    from gpux_tui.bench.export import history_reads
    from gpux_tui.bench.history import find_result

    if file:
        file.check(inputs=[before, after], reads=history_reads())
    with terminal_job() as job:
        earlier = find_result(before, job)
        later = find_result(after, job)
    changes = comparison.compare(earlier, later, goal)
    if as_json:
        print_json(changes)
    else:
        _show_comparison(changes)
    if file:
        report = comparison_report(
            changes, earlier, later, (before, after), fail_slower, file.include_private
        )
        file.write(changes, lambda: report)
    if fail_slower is not None:
        _check_gate(earlier, later, changes, fail_slower)


def _are_graphs(before: str, after: str | None, options: GraphOptions) -> bool:
    """Tell two graphs from two benchmarks, and raise if the arguments are neither."""
    if after is None:
        if not (options.targets or options.optimized):
            remedy = "Name B too, or compare one model's graphs with --target or --optimized."
            raise typer.BadParameter(remedy, param_hint="B")
        return True
    if options.are_given:
        return True
    if names_model(before) == names_model(after):
        return names_model(before)
    # Beside a model, a bare word is a project's name. Otherwise the model is no benchmark.
    other = after if names_model(before) else before
    return names_project(other)


def compare(
    before: Annotated[
        str,
        typer.Argument(metavar="A", help=f"A model, a project, or a benchmark. {RESULT_HELP}"),
    ],
    after: Annotated[
        str | None,
        typer.Argument(
            metavar="B", help="The other model, or the later benchmark.", show_default=False
        ),
    ] = None,
    fail_slower: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="PERCENT",
            help="Exit with status 1 if benchmark B is this much slower, beyond noise.",
        ),
    ] = None,
    goal: Annotated[
        str | None, typer.Option(help="Compare latency or throughput; by default the runs' goal.")
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            "-t",
            help="The target of the graphs; by default cpu. Give two for A and for B.",
        ),
    ] = None,
    optimized: Annotated[
        bool,
        typer.Option("--optimized", help="Compare the graphs as ONNX Runtime optimizes them."),
    ] = False,
    times: Annotated[
        bool | None,
        typer.Option(
            "--times/--no-times",
            help="Profile both graphs, or neither. By default they are, if that is quick.",
            show_default=False,
        ),
    ] = None,
    dim: DimsOption = None,
    input_source: InputOption = None,
    part: PartOption = None,
    shows_all: Annotated[
        bool, typer.Option("--all", help="List every difference between the graphs on its own.")
    ] = False,
    output: ReportOption = None,
    include_private: PrivateFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Show how two graphs differ, or what changed between two benchmarks."""
    from gpux_tui.reports.saving import ReportFile

    file = ReportFile(output, include_private) if output else None
    options = GraphOptions(target or [], optimized, times, dim or [], input_source, shows_all, part)
    if len(options.targets) > 2:
        raise typer.BadParameter(
            "Give at most two: one for A and one for B.", param_hint="--target"
        )
    if not _are_graphs(before, after, options):
        _compare_runs(before, after or "", goal, fail_slower, file, as_json)
    elif goal is None and fail_slower is None:
        compare_models(before, after, options, file, as_json)
    else:
        raise typer.BadParameter("--goal and --fail-slower are for two benchmarks, not two graphs.")
