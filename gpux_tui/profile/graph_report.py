"""The comparison of two graphs as a report to share."""

from collections.abc import Sequence
from pathlib import Path

from gpux_tui.base.paths import exists
from gpux_tui.base.text import format_ms, plural
from gpux_tui.base.version import VERSION
from gpux_tui.engine.machine.hardware import read_hardware
from gpux_tui.model.diff.differences import KINDS
from gpux_tui.model.shapes.dimensions import Dims
from gpux_tui.profile import graph_tables
from gpux_tui.profile.graph_comparison import LETTERS, GraphComparison
from gpux_tui.profile.graph_sources import GraphSource
from gpux_tui.reports.invocation import Invocation, assignments, flag_words, path_word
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
)
from gpux_tui.reports.saving import ReportFile
from gpux_tui.reports.sections import REPEAT, date_text, list_section, with_short_targets
from gpux_widgets.palette import BAD_STYLE, GOOD_STYLE

_MAX_SHOWN_ROWS = 40
_MAX_LISTED_ROWS = 1000  # A page with many more is too slow to open. JSON has them all.
_MAX_BARS = 16
_MAX_OPERATOR_BARS = 8


def check_file(file: ReportFile, sources: Sequence[GraphSource], typed: str | None = None) -> None:
    """Raise unless the file may be written, whichever of the two models it is near."""
    for source in sources:
        reads = [(path, "one of a model's files") for path in source.model.files]
        file.check(source.project, inputs=[typed], targets=[source.target], reads=reads)


def _table_blocks(table: graph_tables.TextTable) -> list[Block]:
    if not table.rows:
        return []
    rows = table.rows[:_MAX_LISTED_ROWS]
    blocks: list[Block] = [ReportTable(table.headers, rows, max_shown=_MAX_SHOWN_ROWS)]
    if len(rows) < len(table.rows):
        left_out = plural(len(table.rows) - len(rows), "more row")
        blocks.append(Paragraph(f"The result as JSON has {left_out}.", is_aside=True))
    return blocks


def _time_chart(comparison: GraphComparison) -> BarChart:
    bars = []
    for scope in comparison.scopes:
        before, after = scope.times
        if before is not None and after is not None:
            style = BAD_STYLE if after > before else GOOD_STYLE
            bars.append(
                Bar(scope.name, after - before, graph_tables.time_change(scope.times), style)
            )
    note = ""
    if len(bars) > _MAX_BARS:
        note = f"the {_MAX_BARS} largest of {len(bars):,}"
        bars = sorted(bars, key=lambda bar: -abs(bar.value))[:_MAX_BARS]
    return BarChart("Change in time from A to B", bars, format_ms, mark=0, note=note)


def _operator_chart(comparison: GraphComparison) -> BarChart:
    changes = {op: after - before for op, (before, after) in comparison.diff.ops.items()}
    bars = [Bar(op, change, f"{change:+,}") for op, change in changes.items() if change]
    return BarChart(
        "Change in the number of nodes", bars[:_MAX_OPERATOR_BARS], "{:+zg}".format, mark=0
    )


def _plots_section(comparison: GraphComparison) -> ReportSection:
    charts = [
        chart for chart in (_time_chart(comparison), _operator_chart(comparison)) if chart.bars
    ]
    return ReportSection("Plots", [Plots(charts[:1], charts[1:])] if charts else [])


def _scopes_section(comparison: GraphComparison) -> ReportSection:
    blocks = _table_blocks(graph_tables.scope_table(comparison))
    if comparison.has_times:
        caution = "Each model was profiled once, so only a benchmark can call a small difference."
        blocks.append(Paragraph(f"{graph_tables.time_sentence(comparison)} {caution}", True))
    return ReportSection("Scopes", blocks)


def _machine_section(comparison: GraphComparison) -> ReportSection:
    facts = list(zip(LETTERS, comparison.labels, strict=True))
    is_local = any(measured and not measured.host for measured in comparison.profiles)
    if is_local:
        hardware = read_hardware()
        cores = plural(hardware.cpu.usable_cores, "usable core")
        facts.append(("Processor", f"{hardware.cpu.model}, {cores}"))
        facts.append(("GPU", "\n".join(gpu.name for gpu in hardware.gpus)))
        facts.append(("System", hardware.system))
    facts.append(("Runtime", "\n".join(dict.fromkeys(comparison.runtimes))))
    facts.append(("gpux-tui", VERSION))
    known = [(name, value) for name, value in facts if value]
    return ReportSection("Models, machine and versions", [Facts(known)])


def _name_word(name: str) -> str:
    return path_word(Path(name)) if Path(name).is_absolute() else name


def _invocation(comparison: GraphComparison, dims: Dims, typed: str | None) -> Invocation:
    a, b = comparison.sources
    names = [a.name] if a.model is b.model else [a.name, b.name]
    is_file = typed is not None and exists(Path(typed.removeprefix("@")))
    flags = {
        "-t": [a.target, b.target] if a.optimized == b.optimized else None,
        "--optimized": b.optimized,
        "--part": comparison.part,
        "--dim": assignments(dims),
        "--input": typed if typed is None or is_file else "INPUT",
        "--no-times": not comparison.has_times,
    }
    words = ["gpux", "compare", *map(_name_word, names), *flag_words(flags)]
    return Invocation(words=words, typed_input=None if is_file else typed)


def _report(comparison: GraphComparison, dims: Dims, typed: str | None, file: ReportFile) -> Report:
    file_names = [Path(source.name).absolute().name for source in comparison.sources]
    names = " and ".join(dict.fromkeys(file_names))
    diff = comparison.diff
    highlights = [(kind, f"{len(found):,}") for kind in KINDS if (found := diff.of_kind(kind))]
    for letter, total in zip(LETTERS, comparison.total_times, strict=True):
        if total is not None:
            highlights.append((f"profiled time of {letter}", format_ms(total)))
    grouped = graph_tables.difference_table(comparison, grouped=True)
    every: list[Block] = []
    if len(diff.differences) > len(grouped.rows) and file.suffix == ".html":  # Markdown is short.
        every = _table_blocks(graph_tables.difference_table(comparison, grouped=False))
    report = Report(
        title=f"Two graphs of {names}",
        subtitle=f"{'. '.join(graph_tables.side_lines(comparison))}. {date_text()}.",
        verdict=diff.verdict,
        tone="plain",
        highlights=highlights,
        sections=[
            list_section("Inputs, outputs and opsets", map(str, diff.model_details)),
            ReportSection("Differences", _table_blocks(grouped)),
            _scopes_section(comparison),
            _plots_section(comparison),
            ReportSection("Operators", _table_blocks(graph_tables.operator_table(comparison))),
            ReportSection("Every difference", every),
            list_section("Notes", comparison.notes, "warning"),
            _machine_section(comparison),
            ReportSection(
                REPEAT, _invocation(comparison, dims, typed).blocks(file.include_private)
            ),
        ],
    )
    return with_short_targets(report, [source.target for source in comparison.sources])


def write_comparison(
    file: ReportFile, comparison: GraphComparison, dims: Dims, typed: str | None = None
) -> None:
    def make_report() -> Report:
        return _report(comparison, dims, typed, file)

    file.write(comparison.to_json(), make_report)
