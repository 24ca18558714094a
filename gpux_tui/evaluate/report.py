"""An evaluation in words, the same in the pane and on the command line."""

from collections.abc import Callable

from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.accuracy.row_evaluator import RowEvaluator
from gpux_tui.base.text import UNKNOWN, format_count, format_ms, plural, printable
from gpux_tui.compare.scores import PERPLEXITY, format_metric, format_points, format_span
from gpux_tui.datasets.columns import flag
from gpux_tui.evaluate.results import Evaluation, Standing

# A narrow screen drops the first ones.
_SPARE = ("KL", "p50", "interval", "agrees", "speed-up", "tokens/s", "p99 KL")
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


def _figure(name: str, form: str) -> Callable[[Standing], str]:
    return lambda each: UNKNOWN if (value := getattr(each, name)) is None else form.format(value)


def _text_columns(has_rival: bool) -> dict[str, Callable[[Standing], str]]:
    compared = {
        "mean KL": _figure("kl", "{:.2g}"),
        "p99 KL": _figure("kl_p99", "{:.2g}"),
        "same token": _figure("agreement", "{:.1%}"),
    }
    return {
        PERPLEXITY: lambda each: format_metric(PERPLEXITY, each.value),
        **(compared if has_rival else {}),
        "tokens/s": lambda each: format_count(each.tokens_per_second),
    }


def _columns(result: Evaluation) -> dict[str, Callable[[Standing], str]]:
    """Those that this result has figures for."""
    shown: dict[str, Callable[[Standing], str]] = {"target": lambda each: each.target}
    has_rival = not all(each.is_reference for each in result.targets)
    if result.is_of_text:
        shown |= _text_columns(has_rival)
    elif metric := result.metric:
        shown[metric] = lambda each: format_metric(metric, each.value)
        shown |= {"drop": _drop, "interval": _interval} if has_rival else {}
    if has_rival and not result.is_of_text:
        shown["agrees"] = _figure("agreement", "{:.1%}")
        if any(each.kl is not None for each in result.targets):
            shown["KL"] = _figure("kl", "{:.2g}")
    if not result.is_of_text:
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
    rows = f"{plural(result.count, 'token' if result.is_of_text else 'row')} of {result.data_name}"
    if result.reference_interval is None:
        return f"{rows}, with no labels"
    low, high = (format_metric(result.metric, end) for end in result.reference_interval)
    value = format_metric(result.metric, result.reference)
    return f"{rows}: {result.metric} {value} ({low} to {high})"


def _doubt(target: Standing, count: int, limits: dict[str, float | None]) -> str:
    spans = []
    if target.kl_interval and limits["max_kl"] is not None:
        spans.append("its KL may be {:.2g} to {:.2g}".format(*target.kl_interval))
    if target.is_of_text and target.loss_interval and limits["max_drop"] is not None:
        low, high = target.loss_interval
        spans.append(f"its perplexity may change by {low:+.1%} to {high:+.1%}")
    if target.drop_interval and not target.is_of_text:
        spans.append(f"its drop may be {format_span(target.drop_interval)} points")
    if target.agreement_interval and (
        limits["min_agreement"] or not spans or not target.is_of_text
    ):
        spans.append("its agreement may be {:.1%} to {:.1%}".format(*target.agreement_interval))
    return (
        f"The sample of {plural(count, target.unit)} is too small to be sure that {target.target} "
        f"{'passes' if target.passes else 'fails'}: {', and '.join(spans)}. More {target.unit}s "
        "would settle it."
    )


def notes_on(result: Evaluation, evaluator: Evaluator) -> list[str]:
    notes = []
    if not all(each.is_reference for each in result.targets):
        notes.append(f"To pass, a target needs {evaluator.rule}")
    for each in result.targets:
        if each.status == "failed":
            notes.append(f"{each.target} did not run. {each.error}")
        elif not each.passes:
            notes.append(f"{each.target} fails: {each.reason}.")
        if not each.sure:
            notes.append(_doubt(each, result.count, result.limits))
    if not isinstance(evaluator, RowEvaluator):
        rest = (
            f"This used {evaluator.size:,} of about {evaluator.given:,} passages. "
            "Raise --limit to use more."
        )
        return notes + [rest] * (evaluator.size < evaluator.given)
    if result.metric and result.labelled < _FEW_FOR_A_METRIC:
        rows = plural(result.labelled, "labelled row")
        notes.append(f"The sample of {rows} is too small to measure the {result.metric} reliably.")
    if 0 < result.labelled < result.count:
        notes.append(
            f"Only {result.labelled:,} of the rows have a label, and the metric counts only those."
        )
    if result.labelled and not result.metric:
        notes.append("Every label is the same, so there is no correlation to measure.")
    if result.skipped:
        notes.append(f"The reference could not answer {plural(result.skipped, 'more row')}.")
    table = evaluator.dataset.columns
    if table and not table.label and (name := table.likeliest("label")):
        notes.append(f'If the column "{name}" contains labels, add {flag("label", name)}')
    return notes
