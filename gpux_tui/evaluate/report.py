"""An evaluation in words, the same in the pane and on the command line."""

from collections.abc import Callable
from pathlib import PurePath

from gpux_tui.base.text import UNKNOWN, format_ms, plural, printable
from gpux_tui.data.columns import flag
from gpux_tui.data.grades import format_metric, format_points, format_span
from gpux_tui.evaluate.results import Evaluation, Standing
from gpux_tui.running.exam import Exam

_SPARE = ("KL", "p50", "interval", "agrees", "speed-up")  # a narrow screen drops the first ones
GAP = 2  # between columns
_FEW_FOR_A_METRIC = 100


def _drop(target: Standing) -> str:
    return UNKNOWN if target.drop is None or target.is_reference else format_points(target.drop)


def _interval(target: Standing) -> str:
    if target.drop_interval is None or target.is_reference:
        return UNKNOWN
    return format_span(target.drop_interval)


def _outcome(target: Standing) -> str:
    if target.status == "failed" or target.is_reference:
        return "✗ failed" if target.status == "failed" else "reference"
    return ("✓ passes" if target.passes else "✗ fails") + "?" * (not target.sure)


def _columns(result: Evaluation) -> dict[str, Callable[[Standing], str]]:
    """Those that this result has figures for."""
    shown: dict[str, Callable[[Standing], str]] = {"target": lambda each: each.target}
    has_rival = not all(each.is_reference for each in result.targets)
    if metric := result.metric:
        shown[metric] = lambda each: format_metric(metric, each.value)
        shown |= {"drop": _drop, "interval": _interval} if has_rival else {}
    if has_rival:
        shown["agrees"] = lambda e: UNKNOWN if e.agreement is None else f"{e.agreement:.1%}"
        if any(each.kl is not None for each in result.targets):
            shown["KL"] = lambda each: UNKNOWN if each.kl is None else f"{each.kl:.2g}"
    shown["p50"] = lambda each: format_ms(each.median_ms)
    shown |= {"speed-up": lambda each: each.speed} if len(result.targets) > 1 else {}
    return shown | {"result": _outcome}


def table_rows(result: Evaluation, width: int) -> list[tuple[str, ...]]:
    """The titles, then a row for each target, with the columns that fit."""
    columns = {
        title: [title, *(printable(cell(each)) for each in result.targets)]
        for title, cell in _columns(result).items()
    }
    for spare in _SPARE:
        is_the_measure = spare == "agrees" and not result.metric
        needed = sum(max(map(len, cells)) + GAP for cells in columns.values()) - GAP
        if needed > width and not is_the_measure:
            columns.pop(spare, None)
    return list(zip(*columns.values(), strict=True))


def headline(result: Evaluation) -> str:
    rows = f"{plural(result.count, 'row')} of {PurePath(result.data).name}"
    if result.reference_interval is None:
        return f"{rows}, with no labels"
    low, high = (format_metric(result.metric, end) for end in result.reference_interval)
    value = format_metric(result.metric, result.reference)
    return f"{rows}: {result.metric} {value} ({low} to {high})"


def _doubt(target: Standing, count: int) -> str:
    spans = []
    if target.drop_interval:
        spans.append(f"its drop may be {format_span(target.drop_interval)} points")
    if target.agreement_interval:
        spans.append("its agreement may be {:.1%} to {:.1%}".format(*target.agreement_interval))
    return (
        f"With {plural(count, 'row')}, there are too few to be sure that {target.target} "
        f"{'passes' if target.passes else 'fails'}: {', and '.join(spans)}. More rows would tell."
    )


def notes_on(result: Evaluation, exam: Exam) -> list[str]:
    notes = []
    if not all(each.is_reference for each in result.targets):
        default = " This is the default; --max-drop and --min-agreement set others."
        notes.append(f"To pass, a target needs {exam.limits}.{default * exam.has_usual_limits}")
    for each in result.targets:
        if each.status == "failed":
            notes.append(f"{each.target} did not run. {each.error}")
        elif not each.passes:
            notes.append(f"{each.target} fails: {each.reason}.")
        if not each.sure:
            notes.append(_doubt(each, result.count))
    if result.metric and result.labelled < _FEW_FOR_A_METRIC:
        rows = plural(result.labelled, "labelled row")
        notes.append(f"With {rows}, there are too few to be sure of the {result.metric}.")
    if 0 < result.labelled < result.count:
        notes.append(f"Only {result.labelled:,} of the rows have a label, and count in the metric.")
    if result.labelled and not result.metric:
        notes.append("Every label is the same, so there is no correlation to measure.")
    if result.skipped:
        notes.append(f"The reference could not answer {plural(result.skipped, 'more row')}.")
    table = exam.dataset.columns
    if table and not table.label and (name := table.likeliest("label")):
        notes.append(f'If the column "{name}" holds labels, add {flag("label", name)}')
    return notes
