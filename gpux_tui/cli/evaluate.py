"""gpux eval"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.text import plural, shorten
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
    MinAgreementOption,
    ProjectArgument,
    TargetsOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import console, print_json, project_job, say, show

if TYPE_CHECKING:
    from gpux_tui.accuracy.evaluator import Limits
    from gpux_tui.evaluate.results import Evaluation


def _share(read: Callable[[str], float], text: str | None, flag: str) -> float | None:
    try:
        return None if text is None else read(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def typed_limits(max_drop: str | None, min_agreement: str | None, max_kl: float | None) -> Limits:
    from gpux_tui.accuracy.evaluator import Limits
    from gpux_tui.config.values import read_drop, read_share

    drop = _share(read_drop, max_drop, "--max-drop")
    return Limits(drop, _share(read_share, min_agreement, "--min-agreement"), max_kl)


def _show_changes(result: Evaluation, most: int) -> None:
    from gpux_tui.cli.tables import table

    if not (changes := result.changes[:most]):
        return
    names = list(dict.fromkeys(name for change in changes for name in change.answers))
    labelled = ["label"] * bool(result.labelled)
    rows: list[tuple[object, ...]] = [
        (
            change.line or "",
            shorten(change.input, 60),
            *(shorten(change.label or "", 24) for _ in labelled),
            change.reference,
            *(change.answers.get(name, "the same") for name in names),
        )
        for change in changes
    ]
    rest = f"; showing {most} (raise --show for more)" if len(result.changes) > most else ""
    title = f"The answer changed on {plural(len(result.changes), 'row')}{rest}:"
    headers = ["line", "input", *labelled, "reference", *names]
    if result.is_of_text:
        title = "The changed next tokens with the largest divergence:"
        headers, rows = ["text", "goes on", *headers[3:]], [row[1:] for row in rows]
    show("", title)
    show(table(headers, rows, wrap=[each for each in headers if each != "line"]))


def evaluate(
    project: ProjectArgument = None,
    data: DataOption = None,
    target: TargetsOption = None,
    max_drop: MaxDropOption = None,
    min_agreement: MinAgreementOption = None,
    max_kl: MaxKlOption = None,
    column: ColumnsOption = None,
    label: LabelsOption = None,
    labels_are: LabelFormOption = None,
    limit: LimitOption = None,
    changes: Annotated[
        int, typer.Option("--show", min=0, help="How many changed rows to list.")
    ] = 10,
    budget: Annotated[
        float, typer.Option(min=0.01, help="Seconds of timing for each target.")
    ] = 1.0,
    trust: TrustFlag = False,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure targets on your data: the metric, its drop, agreement and speed."""
    from gpux_tui.cli.tables import table
    from gpux_tui.datasets.dataset import typed_request
    from gpux_tui.evaluate import evaluation, report

    limits = typed_limits(max_drop, min_agreement, max_kl)
    request = typed_request(data, column, limit, label, labels_are)
    options = evaluation.EvalOptions(target or (), request, limits, budget, trust)
    with project_job(project, config) as (opened, job):
        result = evaluation.evaluate(opened, options, job).result
    if as_json:
        print_json(result)
        for note in result.notes:
            say(note, "dim")
    else:
        titles, *rows = report.table_rows(result, console().width)
        show(f"{result.project} on {report.headline(result)}", "")
        show(table(titles, rows, wrap=("target",)))
        _show_changes(result, changes)
        units = " Drops are in points, with 95% confidence intervals." * ("drop" in titles)
        show("", *result.notes, f"Timed on {result.timed_on}.{units}")
    raise typer.Exit(0 if result.passes else 1)
