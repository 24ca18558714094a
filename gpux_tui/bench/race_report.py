"""A benchmark as a report to share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpux_tui.base.text import UNKNOWN, format_dims, plural
from gpux_tui.bench import charts
from gpux_tui.bench.goals import THROUGHPUT
from gpux_tui.bench.report import (
    COLUMNS,
    column_names,
    conclusion,
    cost_lines,
    device_text,
    parity_lines,
    verdict_text,
)
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.reports.privacy import private_hosts, private_rows
from gpux_tui.reports.report import (
    Bar,
    BarChart,
    Block,
    Facts,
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
    machine_section,
    runtime_fact,
    with_short_targets,
)
from gpux_tui.session.placement import cpu_ops_text
from gpux_widgets.charts import Chart

_HIGHLIGHTED_COLUMNS = ("speed-up", "saving", "p50", "real time", "TTFT", "tokens/s", "outputs")
_MAIN_COLUMNS = (*_HIGHLIGHTED_COLUMNS, "host", "p95", "interval", "KL", "encoder", "decoder")
_NO_FIGURE = (UNKNOWN, "baseline", "reference")
_MAX_SHOWN_ROWS = 60


def _row_name(result: Result, row: RaceRow) -> str:
    """Name a row by its target, and in a sweep by its sizes too."""
    sizes = format_dims({name: row.dims.get(name, 0) for name in charts.varying_dims(result)})
    return f"{row.target} at {sizes}" if sizes else row.target


def _row_tone(result: Result, row: RaceRow) -> Tone:
    if row.incomplete:
        return "warning"
    if row.status == "failed" or row.differs:
        return "bad"
    return "good" if result.is_winner(row) else "plain"


def _table(result: Result, columns: Sequence[str]) -> ReportTable:
    """Make one table of all shapes."""
    swept = charts.varying_dims(result)
    rows = []
    for row in result.targets:
        target = f"★ {row.target}" if result.is_winner(row) else row.target
        sizes = [str(row.dims.get(name, UNKNOWN)) for name in swept]
        rows.append([target, *sizes, *(COLUMNS[name](row) for name in columns)])
    tones = {index: _row_tone(result, row) for index, row in enumerate(result.targets)}
    return ReportTable(["target", *swept, *columns], rows, tones, _MAX_SHOWN_ROWS)


def _filled_columns(result: Result) -> list[str]:
    names = []
    for name in column_names(result):
        if any(COLUMNS[name](row) not in ("", UNKNOWN) for row in result.targets):
            names.append(name)
    return names


def _is_main_column(result: Result, name: str) -> bool:
    """All the columns would not fit on a page, so the others have a table of their own."""
    is_rate_goal = name == "runs/s" and result.goal == THROUGHPUT
    return name in _MAIN_COLUMNS or name == result.goal.column or is_rate_goal


def results_table(result: Result) -> ReportTable:
    columns = [name for name in _filled_columns(result) if _is_main_column(result, name)]
    return _table(result, columns)


def _other_figures_section(result: Result) -> ReportSection:
    blocks: list[Block] = []
    if columns := [name for name in _filled_columns(result) if not _is_main_column(result, name)]:
        blocks.append(_table(result, columns))
    facts = [(row.target, "\n".join(lines)) for row in result.targets if (lines := cost_lines(row))]
    if facts and len(result.by_shape) == 1:
        blocks.append(Facts(facts))
    return ReportSection("Other figures", blocks)


def _inputs_text(result: Result) -> str:
    if result.sample:
        return result.sample
    text = result.figures.own_input or "generated inputs"
    if not result.figures.own_input and result.conditions.get("inputs") == "real":
        text = "a real input"
    swept = charts.varying_dims(result)
    dims = result.targets[0].dims if result.targets else {}
    if fixed := {name: size for name, size in dims.items() if name not in swept}:
        text += f", with {format_dims(fixed)}"
    return text


def _method_text(result: Result) -> str:
    text = f"Timed on {_inputs_text(result)}."
    baseline = next((row for row in result.targets if row.verdict == "baseline"), None)
    if baseline and any(row.interval for row in result.targets):
        goal = result.goal
        text += f" The goal is {goal.name}, and each {goal.ratio} is against {baseline.target}."
    return text


def speedup_chart(rows: Sequence[RaceRow], title: str = "Speed-up") -> BarChart:
    """Draw the speed-ups of one shape. With only a baseline, the chart is empty."""
    bars = []
    for style, row in enumerate(rows):
        if row.speedup:
            text = f"{verdict_text(row)}, but differs" if row.differs else verdict_text(row)
            is_void = row.differs or row.incomplete
            bars.append(Bar(row.target, row.speedup, text, style, row.interval, is_void))
    return BarChart(title, bars if len(bars) > 1 else [], "{:g}×".format, mark=1)


def _with_distinct_lines(chart: Chart) -> Chart:
    """Where two dimensions are swept, a target has several lines, which must not look the same."""
    series = [replace(line, style=style) for style, line in enumerate(chart.series)]
    return replace(chart, series=series)


def _plots_section(result: Result) -> ReportSection:
    if not any(row.runs for row in result.targets):
        return ReportSection("Plots", [])
    if sweeps := charts.sweep_charts(result):
        return ReportSection("Plots", [Plots([_with_distinct_lines(one) for one in sweeps])])
    rows = [styled for styled in charts.styled(result.targets) if styled[0].runs]
    main_chart, second_chart, *_ = charts.distribution_charts(result, rows, log=None)
    main_charts = (speedup_chart(result.targets, result.goal.ratio.capitalize()), main_chart)
    return ReportSection("Plots", [Plots(main_charts, [second_chart, charts.timeline_chart(rows)])])


def _accuracy_rows(result: Result) -> list[RaceRow]:
    """Return each target's first checked row, and every other row of a sweep that differs."""
    rows = []
    seen = set()
    for row in result.targets:
        if row.parity and (row.differs or row.target not in seen):
            rows.append(row)
            seen.add(row.target)
    return rows


def accuracy_section(result: Result) -> ReportSection:
    facts = []
    for row in _accuracy_rows(result):
        assert row.parity
        # The terminal parts figures by two spaces, which a page would show as one.
        lines = [line.replace("  ", ", ") for line in parity_lines(row.parity)]
        facts.append((_row_name(result, row), "\n".join([COLUMNS["outputs"](row), *lines])))
    return ReportSection("Accuracy", [Facts(facts)] if facts else [])


def _devices_section(result: Result) -> ReportSection:
    facts = {}
    for row in result.targets:
        lines = [device_text(row.device).replace("  ", ", ")] if row.device else []
        lines += cpu_ops_text(op for _, op in row.cpu_nodes)
        if lines and row.target not in facts:
            facts[row.target] = "\n".join(lines)
    return ReportSection("Devices", [Facts(list(facts.items()))] if facts else [])


def failures(result: Result) -> Iterator[str]:
    """Yield each error of each target once, however many shapes it failed at."""
    alike: dict[tuple[str, str], list[RaceRow]] = {}
    for row in result.targets:
        if row.error and not row.incomplete:
            alike.setdefault((row.target, row.error), []).append(row)
    for (target, error), rows in alike.items():
        if len(rows) == 1 or len(result.by_shape) == 1:
            yield f"{_row_name(result, rows[0])} failed: {error}"
        else:
            yield f"{target} failed at {plural(len(rows), 'shape')}: {error}"


def race_machine_section(result: Result) -> ReportSection:
    runtimes = []
    for row in result.targets:
        if row.provider and row.runtime:
            version = f"{row.runtime} ({row.ran_on})" if row.ran_on else row.runtime
            host = f"{row.host} ({row.hardware})" if row.host else None
            runtimes.append(runtime_fact(row.provider, version, str(row.env), host))
    return machine_section(result.conditions, result.model, runtimes)


def _input_errors(result: Result) -> dict[str, str]:
    """A sweep keeps the error of an input that could not be read at all, which may quote it."""
    has_input = result.invocation is not None and result.invocation.has_input
    if not has_input or len(result.by_shape) == 1 or any(row.env for row in result.targets):
        return {}
    left_out = "Its error is left out, since it may quote the input."
    return {row.error: left_out for row in result.targets if row.error}


def private_texts(result: Result) -> dict[str, str]:
    """Return the hosts of a race, and whatever its messages say of the user's rows."""
    hosts = [(row.host, row.env or "another machine") for row in result.targets if row.host]
    scores = [row.parity.grade for row in result.targets if row.parity and row.parity.grade]
    private = private_hosts(hosts) | private_rows(scores)
    if result.sample or result.conditions.get("inputs") != "generated":
        for row in result.targets:
            if row.error and row.error_node:  # A kernel's error may quote a value of its input.
                private[row.error] = f'The node "{row.error_node}" refused the input.'
    return private | _input_errors(result)


def command_blocks(result: Result, include_private: bool) -> list[Block]:
    if result.invocation is None:
        return [Paragraph(f"The run {result.id} was stored without its command.", is_aside=True)]
    return result.invocation.blocks(include_private)


def _highlights(result: Result) -> list[tuple[str, str]]:
    highlights = []
    winners = [row for row in result.targets if result.is_winner(row)]
    if len(winners) == 1 and result.winner:
        for name in (*_HIGHLIGHTED_COLUMNS, result.goal.column):
            if name and name in column_names(result):
                highlights.append((name, COLUMNS[name](winners[0])))
        highlights = [(name, text) for name, text in highlights if text not in _NO_FIGURE]
    counts = {
        "failed": sum(bool(row.error) and not row.incomplete for row in result.targets),
        "with another answer": sum(row.differs for row in result.targets),
        "warnings": len(result.warnings),
    }
    return highlights + [(name, str(count)) for name, count in counts.items() if count]


def _tone(result: Result) -> Tone:
    if result.stopped:
        return "warning"
    if any(result.winners.values()):
        return "good"
    has_right_answer = any(row.status == "ok" and not row.differs for row in result.targets)
    return "plain" if has_right_answer else "bad"


def race_report(result: Result, include_private: bool = False) -> Report:
    targets = list(dict.fromkeys(row.target for row in result.targets))
    size = plural(len(targets), "target")
    if len(result.by_shape) > 1:
        size += f" at {plural(len(result.by_shape), 'shape')}"
    method = Paragraph(_method_text(result), is_aside=True)
    report = Report(
        title=f"Benchmark of {result.project}",
        subtitle=f"{size}, {date_text(result.created)}, run {result.id}",
        verdict=conclusion(result),
        tone=_tone(result),
        highlights=_highlights(result),
        sections=[
            ReportSection("Results", [results_table(result), method]),
            list_section("Failures", failures(result), "bad"),
            _plots_section(result),
            accuracy_section(result),
            list_section("Warnings", (warning.message for warning in result.warnings), "warning"),
            _other_figures_section(result),
            _devices_section(result),
            race_machine_section(result),
            ReportSection(REPEAT, command_blocks(result, include_private)),
        ],
        private=private_texts(result),
        folder=result.invocation.folder if result.invocation else None,
    )
    return with_short_targets(report, targets)
