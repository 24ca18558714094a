"""An evaluation as a report to share."""

import sys

from gpux_tui.base.text import UNKNOWN, listing, plural
from gpux_tui.bench.race_report import private_texts, race_machine_section, speedup_chart
from gpux_tui.compare.scores import Interval, format_points
from gpux_tui.evaluate import report
from gpux_tui.evaluate.evaluation import Evaluated
from gpux_tui.evaluate.results import Evaluation, Standing
from gpux_tui.reports.privacy import private_rows
from gpux_tui.reports.report import (
    Bar,
    BarChart,
    Paragraph,
    Plots,
    Report,
    ReportSection,
    ReportTable,
    Tone,
)
from gpux_tui.reports.sections import (
    REPEAT,
    date_text,
    list_section,
    with_short_targets,
)

_USUAL_SHOWN = 10  # So many classes and changed rows are listed, unless the user asks for more.
_MAX_NAMED_TARGETS = 3
_MAX_FOLDED_CLASSES = 2000
_UNHIGHLIGHTED = ("target", "interval", "KL", "p99 KL", "result")


def _named(targets: list[Standing]) -> str:
    return listing([target.target for target in targets], _MAX_NAMED_TARGETS)


def _compared(result: Evaluation) -> list[tuple[int, Standing]]:
    """Return the targets other than the reference, each with its style in the plots."""
    return [(style, one) for style, one in enumerate(result.targets) if not one.is_reference]


def _failure_text(failing: list[Standing], count: int) -> str:
    if count > 1:
        verb = "fails" if len(failing) == 1 else "fail"
        return f"{len(failing)} of {count} targets {verb}: {_named(failing)}."
    [target] = failing
    if target.status == "failed":
        return f"{target.target} did not run."
    return f"{target.target} fails: {target.reason}."


def _verdict(result: Evaluation) -> tuple[str, Tone]:
    judged = [target for target in result.targets if not (target.is_reference and target.passes)]
    if not judged:
        return f"{_named(result.targets)} on {report.headline(result)}.", "plain"
    is_sure = all(target.sure for target in judged)
    doubt = "" if is_sure else " The sample is too small to be sure."
    if failing := [target for target in judged if not target.passes]:
        return _failure_text(failing, len(judged)) + doubt, "bad"
    if len(judged) == 1:
        text = f"{judged[0].target} passes."
    else:
        text = f"Every target passes: {_named(judged)}."
    return text + doubt, "good" if is_sure else "warning"


def _highlights(result: Evaluation) -> list[tuple[str, str]]:
    """Repeat the figures of the table, if only one target is compared with the reference."""
    compared = _compared(result)
    if len(compared) != 1:
        return []
    [(index, _)] = compared
    headers, *rows = report.table_rows(result, width=sys.maxsize)
    cells = zip(headers, rows[index], strict=True)
    return [(name, text) for name, text in cells if name not in _UNHIGHLIGHTED and text != UNKNOWN]


def _target_tone(target: Standing) -> Tone:
    if not target.passes:
        return "bad"
    if target.is_reference:
        return "plain"
    return "good" if target.sure else "warning"


def _results_section(result: Evaluation) -> ReportSection:
    headers, *rows = report.table_rows(result, width=sys.maxsize)
    table = ReportTable(headers, rows, dict(enumerate(map(_target_tone, result.targets))))
    return ReportSection("Results", [table, Paragraph(report.method(result, headers), True)])


def _bar(style: int, target: Standing, value: float, text: str, span: Interval | None) -> Bar:
    return Bar(target.target, value, text, style, span, is_void=not target.passes)


def _limit_note(limit: float | None) -> str:
    return "" if limit is None else "the dotted line is the limit"


def _percent(share: float) -> str:
    return f"{100 * share:z.3g}%"


def _loss_chart(result: Evaluation) -> BarChart:
    is_relative = bool(result.metric_info and result.metric_info.drop_is_relative)
    format_loss = _percent if is_relative else format_points
    bars = []
    for style, target in _compared(result):
        if target.loss is not None:
            text = format_loss(target.loss)
            bars.append(_bar(style, target, target.loss, text, target.loss_interval))
    if is_relative:
        title = f"Worsening of {result.metric}"
    elif result.metric_info and not result.metric_info.higher_is_better:
        title = f"Rise in {result.metric}, in points"
    else:
        title = f"Drop in {result.metric}, in points"
    limit = result.limits.get("max_drop")
    return BarChart(title, bars, format_loss, limit, _limit_note(limit))


def _change_chart(result: Evaluation) -> BarChart:
    bars = []
    for style, target in _compared(result):
        if target.agreement is not None:
            span = None
            if target.agreement_interval:
                low, high = target.agreement_interval
                span = (1 - high, 1 - low)
            changed = 1 - target.agreement
            bars.append(_bar(style, target, changed, _percent(changed), span))
    min_agreement = result.limits.get("min_agreement")
    limit = None if min_agreement is None else 1 - min_agreement
    return BarChart("Disagreement with the reference", bars, _percent, limit, _limit_note(limit))


def _kl_chart(result: Evaluation) -> BarChart:
    """Draw the KL divergence, if it has a limit."""
    limit = result.limits.get("max_kl")
    bars = []
    for style, target in _compared(result):
        if target.kl is not None and limit is not None:
            bars.append(_bar(style, target, target.kl, f"{target.kl:.2g}", target.kl_interval))
    return BarChart("KL divergence", bars, mark=limit, note=_limit_note(limit))


def _plots_section(evaluated: Evaluated) -> ReportSection:
    result = evaluated.result
    charts = [_loss_chart(result), _change_chart(result), _kl_chart(result)]
    charts.append(speedup_chart(evaluated.race.targets))
    drawn = [chart for chart in charts if chart.bars]
    return ReportSection("Plots", [Plots(drawn)] if drawn else [])


def _classes_section(result: Evaluation, max_shown: int) -> ReportSection:
    table = report.class_table(result)
    if not (table and max_shown):
        return ReportSection("Classes", [])
    headers, *rows = table
    title = Paragraph(report.class_title(result, max_shown, len(rows)))
    listed = rows[: max(max_shown, _MAX_FOLDED_CLASSES)]
    return ReportSection("Classes", [title, ReportTable(headers, listed, max_shown=max_shown)])


def _changes_section(result: Evaluation, max_shown: int, include_private: bool) -> ReportSection:
    title = "Changed answers"
    if not (result.changes and max_shown):
        return ReportSection(title, [])
    if not include_private:
        counts = [
            f"{target.target} changed the answer on {plural(target.changed, target.unit)}."
            for target in result.targets
            if target.changed
        ]
        return ReportSection(title, [Paragraph(" ".join([*counts, "The data is left out."]))])
    headers, *rows = report.changes_table(result, max_shown)
    introduction = Paragraph(report.changes_title(result, max_shown))
    return ReportSection(title, [introduction, ReportTable(headers, rows)])


def evaluation_report(
    evaluated: Evaluated, max_shown: int = _USUAL_SHOWN, include_private: bool = False
) -> Report:
    result = evaluated.result
    verdict, tone = _verdict(result)
    problems = [problem for problem in result.problems if problem not in verdict]
    shared = Report(
        title=f"Evaluation of {result.project}",
        subtitle=f"{report.headline(result)}, {date_text(evaluated.race.created)}",
        verdict=verdict,
        tone=tone,
        highlights=_highlights(result),
        sections=[
            _results_section(result),
            list_section("Problems", problems, "warning" if result.passes else "bad"),
            _plots_section(evaluated),
            _classes_section(result, max_shown),
            _changes_section(result, max_shown, include_private),
            list_section("Notes", result.notes[len(result.problems) :]),
            race_machine_section(evaluated.race),
            ReportSection(REPEAT, evaluated.invocation.blocks(include_private)),
        ],
        private=private_texts(evaluated.race) | private_rows(result.targets),
    )
    targets = [target.target for target in result.targets]
    return with_short_targets(shared, targets)
