"""gpux eval"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.cli.options import (
    ColumnsOption,
    ConfigOption,
    DataOption,
    JsonFlag,
    LabelFormOption,
    LabelsOption,
    LimitOption,
    MaxDropOption,
    MaxKlOption,
    MetricOption,
    MinAgreementOption,
    PrivateFlag,
    ProjectArgument,
    ReportOption,
    TargetsOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import console, print_json, project_job, say, show

if TYPE_CHECKING:
    from gpux_tui.accuracy.limits import Limits
    from gpux_tui.evaluate.results import Evaluation


def _share(read: Callable[[str], float], text: str | None, flag: str) -> float | None:
    try:
        return None if text is None else read(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def typed_limits(max_drop: str | None, min_agreement: str | None, max_kl: float | None) -> Limits:
    from gpux_tui.accuracy.limits import Limits
    from gpux_tui.config.values import read_drop, read_share

    drop = _share(read_drop, max_drop, "--max-drop")
    return Limits(drop, _share(read_share, min_agreement, "--min-agreement"), max_kl)


def _show_classes(result: Evaluation, max_shown: int) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.evaluate import report

    rows = report.class_table(result)
    if not (rows and max_shown):
        return
    titles = rows.pop(0)
    show("", report.class_title(result, max_shown, len(rows)))
    show(table(titles, rows[:max_shown], wrap=titles[3:]))


def _show_changes(result: Evaluation, max_shown: int) -> None:
    from gpux_tui.cli.tables import table
    from gpux_tui.evaluate import report

    if not (result.changes and max_shown):
        return
    headers, *rows = report.changes_table(result, max_shown)
    show("", report.changes_title(result, max_shown))
    show(table(headers, rows, wrap=[header for header in headers if header != "line"]))


def evaluate(
    project: ProjectArgument = None,
    data: DataOption = None,
    target: TargetsOption = None,
    metric: MetricOption = None,
    max_drop: MaxDropOption = None,
    min_agreement: MinAgreementOption = None,
    max_kl: MaxKlOption = None,
    column: ColumnsOption = None,
    label: LabelsOption = None,
    labels_are: LabelFormOption = None,
    limit: LimitOption = None,
    changes: Annotated[
        int, typer.Option("--show", min=0, help="How many classes and changed rows to list.")
    ] = 10,
    budget: Annotated[
        float, typer.Option(min=0.01, max=10**6, help="Seconds of timing for each target.")
    ] = 1.0,
    output: ReportOption = None,
    include_private: PrivateFlag = False,
    trust: TrustFlag = False,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure targets on your data: the metric, its drop, agreement and speed."""
    from gpux_tui.bench.export import history_reads
    from gpux_tui.cli.tables import table
    from gpux_tui.datasets.dataset import typed_request
    from gpux_tui.evaluate import evaluation, report
    from gpux_tui.evaluate.evaluation_report import evaluation_report
    from gpux_tui.reports.saving import ReportFile

    limits = typed_limits(max_drop, min_agreement, max_kl)
    request = typed_request(data, column, limit, label, labels_are, metric)
    options = evaluation.EvalOptions(target or (), request, limits, budget, trust)
    file = ReportFile(output, include_private) if output else None
    with project_job(project, config, trust=trust) as (opened, job):
        if file:
            file.check(opened, inputs=[data], targets=options.targets, reads=history_reads())
        evaluated = evaluation.evaluate(opened, options, job)
    result = evaluated.result
    if as_json:
        print_json(result)
        for note in result.notes:
            say(note, "dim")
    else:
        titles, *rows = report.table_rows(result, console().width)
        show(f"{result.project} on {report.headline(result)}", "")
        show(table(titles, rows, wrap=("target",)))
        _show_classes(result, changes)
        _show_changes(result, changes)
        show("", *result.notes, report.method(result, titles))
    if file:
        file.write(result, lambda: evaluation_report(evaluated, changes, include_private))
    raise typer.Exit(0 if result.passes else 1)
