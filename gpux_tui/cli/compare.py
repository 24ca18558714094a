"""gpux compare"""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import listing
from gpux_tui.cli.history import RESULT_HELP
from gpux_tui.cli.options import JsonFlag, PrivateFlag, ReportOption
from gpux_tui.cli.terminal import print_json, show, terminal_job

if TYPE_CHECKING:
    from gpux_tui.bench.comparison import Comparison
    from gpux_tui.bench.results import Result


def _refuse_models(before: str, after: str) -> None:
    """Point to `gpux bench` if both arguments are models."""
    if not all(name.lower().endswith(".onnx") for name in (before, after)):
        return
    from gpux_tui.providers.targets import Target

    second_target = str(Target("cpu", model=after))
    command = shlex.join(["gpux", "bench", before, "-t", "cpu", "-t", second_target])
    raise GpuxError(
        "compare takes two benchmark results, and these are models.",
        f"To race them and check that their answers match, run: {command}",
    )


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


def compare(
    before: Annotated[str, typer.Argument(metavar="A", help=RESULT_HELP)],
    after: Annotated[str, typer.Argument(metavar="B", help="The later run.")],
    fail_slower: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="PERCENT",
            help="Exit with status 1 if B is this much slower, beyond noise.",
        ),
    ] = None,
    goal: Annotated[
        str | None, typer.Option(help="Compare latency or throughput; by default the runs' goal.")
    ] = None,
    output: ReportOption = None,
    include_private: PrivateFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Show how the timings and conditions changed between two benchmarks."""
    from gpux_tui.bench import comparison
    from gpux_tui.bench.comparison_report import comparison_report
    from gpux_tui.bench.export import history_reads
    from gpux_tui.bench.history import find_result
    from gpux_tui.reports.saving import ReportFile

    _refuse_models(before, after)
    file = ReportFile(output, include_private) if output else None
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
            changes, earlier, later, (before, after), fail_slower, include_private
        )
        file.write(changes, lambda: report)
    if fail_slower is not None:
        _check_gate(earlier, later, changes, fail_slower)
