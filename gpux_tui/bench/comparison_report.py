"""The comparison of two benchmarks as a report to share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpux_tui.base.text import UNKNOWN, format_dims, listing, plural
from gpux_tui.bench import charts
from gpux_tui.bench.comparison import Comparison, RowChange
from gpux_tui.bench.goals import GOALS
from gpux_tui.bench.history import own_files
from gpux_tui.bench.race_report import (
    accuracy_section,
    command_blocks,
    failures,
    private_texts,
    race_machine_section,
    results_table,
)
from gpux_tui.bench.results import Result
from gpux_tui.reports.invocation import Flags, Invocation, flag_words
from gpux_tui.reports.report import (
    Bar,
    BarChart,
    Block,
    Bullets,
    Paragraph,
    Plots,
    Report,
    ReportSection,
    ReportTable,
    Tone,
)
from gpux_tui.reports.sections import (
    HASH_DIGITS,
    REPEAT,
    date_text,
    list_section,
    with_short_targets,
)
from gpux_widgets.charts import Chart
from gpux_widgets.palette import BAD_STYLE, GOOD_STYLE, PLAIN_STYLE

_MAX_NAMED_ROWS = 3
_MAX_BARS = 20
_MAX_SHOWN_ROWS = 60
_RUN_STYLES = {"A": 0, "B": 1}
_STYLES: dict[Tone, int] = {"good": GOOD_STYLE, "bad": BAD_STYLE}


def _name(change: RowChange, comparison: Comparison) -> str:
    has_one_shape = all(other.dims == change.dims for other in comparison.targets)
    return change.target if has_one_shape else f"{change.target} at {format_dims(change.dims)}"


def _tone(change: RowChange) -> Tone:
    if change.fails(0):
        return "bad"
    if change.verdict == "still failing":
        return "warning"
    return "plain" if change.verdict == "tie" else "good"


def _named(changes: Sequence[RowChange], comparison: Comparison) -> str:
    largest_first = sorted(changes, key=lambda change: -abs(change.change_percent or 0))
    names = [f"{_name(change, comparison)} ({change.summary})" for change in largest_first]
    return listing(names, _MAX_NAMED_ROWS)


def _verdict(comparison: Comparison, runs: Mapping[str, Result]) -> tuple[str, Tone]:
    for letter, run in runs.items():
        if run.stopped:
            return f"{letter} is incomplete. {run.stopped}", "warning"
    if not comparison.targets:
        return "The two runs have no row in common.", "warning"
    if worse := [change for change in comparison.targets if _tone(change) == "bad"]:
        return f"B is worse than A: {_named(worse, comparison)}.", "bad"
    if better := [change for change in comparison.targets if _tone(change) == "good"]:
        return f"B is better than A: {_named(better, comparison)}.", "good"
    if all(change.verdict == "still failing" for change in comparison.targets):
        return "Every row failed in both runs.", "warning"
    return "Nothing changed by more than the noise.", "plain"


def _highlights(
    comparison: Comparison, runs: Mapping[str, Result], max_percent: float | None
) -> list[tuple[str, str]]:
    goal = GOALS[comparison.goal]
    counts = Counter(goal.word_for(change.verdict) for change in comparison.targets)
    highlights = [(verdict, str(count)) for verdict, count in counts.items()]
    if max_percent is not None:
        can_pass = bool(comparison.targets) and not any(run.stopped for run in runs.values())
        passes = can_pass and not any(change.fails(max_percent) for change in comparison.targets)
        highlights.insert(0, (f"gate of {max_percent:g}%", "✓ passes" if passes else "✗ fails"))
    return highlights


def _changes_section(comparison: Comparison) -> ReportSection:
    blocks: list[Block] = []
    if comparison.targets:
        headers, *rows = comparison.table()
        tones = dict(enumerate(map(_tone, comparison.targets)))
        method = (
            f"The goal is {comparison.goal}, and a change above zero is worse. The figure after ± "
            "is the noise."
        )
        blocks += [ReportTable(headers, rows, tones, _MAX_SHOWN_ROWS), Paragraph(method, True)]
    if comparison.unmatched:
        blocks.append(Bullets(comparison.unmatched))
    return ReportSection("Changes", blocks)


def _change_chart(comparison: Comparison) -> BarChart:
    bars = []
    for change in comparison.targets:
        if change.change_percent is not None:
            noise = change.noise_percent or 0
            interval = (change.change_percent - noise, change.change_percent + noise)
            style = _STYLES.get(_tone(change), PLAIN_STYLE)
            name = _name(change, comparison)
            bars.append(Bar(name, change.change_percent, change.summary, style, interval))
    note = ""
    if len(bars) > _MAX_BARS:
        note = f"the {_MAX_BARS} largest of {len(bars):,}"
        bars = sorted(bars, key=lambda bar: -abs(bar.value))[:_MAX_BARS]
    return BarChart("Change from A to B", bars, "{:zg}%".format, mark=0, note=note)


def _distribution_charts(before: Result, after: Result) -> list[Chart]:
    """Draw both runs on one axis, with each target's two rows together. A sweep has too many."""
    if len(before.by_shape) > 1 or len(after.by_shape) > 1 or before.figures != after.figures:
        return []
    named = [(row, f"A: {row.target}") for row in before.targets]
    named += [(row, f"B: {row.target}") for row in after.targets]
    order = [row.target for row, _ in named]
    named.sort(key=lambda pair: order.index(pair[0].target))
    rows = [(row, name, style) for style, (row, name) in enumerate(named)]
    chart = charts.distribution_charts(after, rows, log=None)[0]
    by_run = [replace(one, style=_RUN_STYLES[one.name[0]]) for one in chart.series]
    return [replace(chart, series=by_run)]


def _plots_section(comparison: Comparison, before: Result, after: Result) -> ReportSection:
    change_chart = _change_chart(comparison)
    if not change_chart.bars:
        return ReportSection("Plots", [])
    return ReportSection("Plots", [Plots([change_chart], _distribution_charts(before, after))])


def _condition_text(name: str, value: object) -> str:
    if value is None:
        return UNKNOWN
    if isinstance(value, list):
        return ", ".join(map(str, value)) or UNKNOWN
    return str(value)[:HASH_DIGITS] if name.endswith("hash") else str(value)


def _condition_rows(name: str, old: object, new: object) -> Iterator[tuple[str, str, str]]:
    """Yield a condition that changed. Of a group of settings, yield only those that changed."""
    is_group = isinstance(old, dict) or isinstance(new, dict)
    if not is_group:
        yield name, _condition_text(name, old), _condition_text(name, new)
        return
    old_group = old if isinstance(old, dict) else {}
    new_group = new if isinstance(new, dict) else {}
    for key in old_group | new_group:
        if old_group.get(key) != new_group.get(key):
            yield from _condition_rows(f"{name}.{key}", old_group.get(key), new_group.get(key))


def _conditions_section(comparison: Comparison) -> ReportSection:
    rows: list[tuple[str, str, str]] = []
    for name, (old, new) in comparison.conditions.items():
        rows += _condition_rows(name, old, new)
    if not rows:
        return ReportSection("Conditions", [Paragraph("The conditions are the same.")])
    table = ReportTable(("condition", "A", "B"), rows, max_shown=_MAX_SHOWN_ROWS)
    return ReportSection("Conditions that changed", [table])


def _run_sections(runs: Mapping[str, Result]) -> Iterator[ReportSection]:
    failed = []
    warnings = []
    for letter, run in runs.items():
        yield ReportSection(f"Run {letter}", [results_table(run)])
        failed += [f"{letter}: {failure}" for failure in failures(run)]
        warnings += [f"{letter}: {warning.message}" for warning in run.warnings]
    yield list_section("Failures", failed, "bad")
    yield replace(accuracy_section(runs["B"]), title="Accuracy in B")
    yield list_section("Warnings", warnings, "warning")
    yield replace(race_machine_section(runs["B"]), title="Machine and versions in B")


def _lasting_name(run: Result, typed: str) -> str | None:
    """Return a run's file or id, since `last` moves on. A race that was cancelled has neither."""
    if Path(typed).is_file():
        return typed
    return run.id if any(file.stem == run.id for file in own_files()) else None


def _repeat_section(
    runs: Mapping[str, Result], typed: Sequence[str], flags: Flags, include_private: bool
) -> ReportSection:
    blocks: list[Block] = []
    for letter, run in runs.items():
        blocks.append(Paragraph(f"Run {letter}:", is_aside=True))
        blocks += command_blocks(run, include_private)
    names = [_lasting_name(run, name) for run, name in zip(runs.values(), typed, strict=True)]
    if all(names):
        words = ["gpux", "compare", *map(str, names), *flag_words(flags)]
        blocks.append(Paragraph("This comparison:", is_aside=True))
        blocks += Invocation(words=words).blocks(include_private)
    return ReportSection(REPEAT, blocks)


def comparison_report(
    comparison: Comparison,
    before: Result,
    after: Result,
    typed: Sequence[str] = ("", ""),
    max_percent: float | None = None,
    include_private: bool = False,
) -> Report:
    """`typed` has the names by which the user asked for the two runs."""
    runs = {"A": before, "B": after}
    verdict, tone = _verdict(comparison, runs)
    projects = " and ".join(dict.fromkeys([before.project, after.project]))
    described = [f"{letter} is {run.id} ({date_text(run.created)})" for letter, run in runs.items()]
    flags = {"--goal": comparison.goal, "--fail-slower": max_percent}
    report = Report(
        title=f"Two benchmarks of {projects}",
        subtitle=f"{plural(len(comparison.targets), 'row')} in common. {', and '.join(described)}.",
        verdict=verdict,
        tone=tone,
        highlights=_highlights(comparison, runs, max_percent),
        sections=[
            _changes_section(comparison),
            _plots_section(comparison, before, after),
            _conditions_section(comparison),
            *_run_sections(runs),
            _repeat_section(runs, typed, flags, include_private),
        ],
        private=private_texts(before) | private_texts(after),
    )
    targets = [row.target for row in (*before.targets, *after.targets)]
    return with_short_targets(report, targets)
