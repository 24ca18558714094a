"""An evaluation in words, the same in the pane and on the command line."""

from collections.abc import Callable, Sequence

from gpux_tui.accuracy.classes import ClassResult
from gpux_tui.accuracy.evaluator import Evaluator
from gpux_tui.base.advice import Advice, CommandLineHint
from gpux_tui.base.text import (
    UNKNOWN,
    format_count,
    format_ms,
    format_speed,
    plural,
    printable,
    shorten,
)
from gpux_tui.bench.report import describe_audio_speed
from gpux_tui.compare.scores import format_points, format_span
from gpux_tui.evaluate.results import Evaluation, Standing
from gpux_tui.predict.step_times import describe_steps

Cell = Callable[[Standing], str]
# A narrow screen drops these columns, the first ones first.
_SPARE_COLUMNS = (
    "KL",
    "p50",
    "interval",
    "change",
    "agrees",
    "speed-up",
    "tokens/s",
    "real time",
    "p99 KL",
)
GAP = 2  # This many spaces lie between columns.


def _drop(target: Standing) -> str:
    if target.loss is None or target.is_reference:
        return UNKNOWN
    return format_points(target.loss)


def _interval(target: Standing) -> str:
    if target.loss_interval is None or target.is_reference:
        return UNKNOWN
    return format_span(target.loss_interval)


def _relative_change(target: Standing) -> str:
    if target.value is None or target.drop is None or target.is_reference:
        return UNKNOWN
    reference = target.value + target.drop
    if not reference:
        return UNKNOWN
    return f"{-target.drop / abs(reference):+z.2%}"


def _outcome(target: Standing) -> str:
    if target.status == "failed":
        return "✗ failed"
    if target.is_reference:
        return "reference"
    verdict = "✓ passes" if target.passes else "✗ fails"
    return verdict if target.sure else f"{verdict}?"


def _figure(value: float | None, format_spec: str) -> str:
    return UNKNOWN if value is None else format(value, format_spec)


def _comparison_columns(result: Evaluation) -> dict[str, Cell]:
    columns: dict[str, Cell] = {}
    if result.metric_info and not result.metric_info.drop_is_relative:
        columns["drop" if result.metric_info.higher_is_better else "rise"] = _drop
        columns["interval"] = _interval
    elif result.metric_info:
        columns["change"] = _relative_change
    columns[result.terms.agreement] = lambda target: _figure(target.agreement, ".1%")
    if any(target.kl is not None for target in result.targets):
        columns[result.terms.kl] = lambda target: _figure(target.kl, ".2g")
    if any(target.kl_p99 is not None for target in result.targets):
        columns["p99 KL"] = lambda target: _figure(target.kl_p99, ".2g")
    return columns


def _columns(result: Evaluation) -> dict[str, Cell]:
    """Return the columns that this result has figures for, by their titles."""
    columns: dict[str, Cell] = {"target": lambda target: target.target}
    if metric := result.metric_info:
        columns[metric.name] = lambda target: metric.format(target.value)
    if not all(target.is_reference for target in result.targets):
        columns |= _comparison_columns(result)
    if any(target.tokens_per_second for target in result.targets):
        columns["tokens/s"] = lambda target: format_count(target.tokens_per_second)
    elif any(target.times_real_time for target in result.targets):
        columns["real time"] = lambda target: format_speed(target.times_real_time)
    else:
        columns["p50"] = lambda target: format_ms(target.median_ms)
    if len(result.targets) > 1:
        columns["speed-up"] = lambda target: target.speed
    columns["result"] = _outcome
    return columns


def table_rows(result: Evaluation, width: int) -> list[tuple[str, ...]]:
    """Return the titles and a row for each target, with the columns that fit the width."""
    columns = {
        title: [title, *(printable(cell(target)) for target in result.targets)]
        for title, cell in _columns(result).items()
    }
    for title in _SPARE_COLUMNS:
        is_only_measure = title == "agrees" and not result.metric
        needed = sum(max(map(len, cells)) + GAP for cells in columns.values()) - GAP
        if needed > width and not is_only_measure:
            columns.pop(title, None)
    return list(zip(*columns.values(), strict=True))


def _largest_loss(results: Sequence[ClassResult | None]) -> float:
    return max(result.reference - result.value for result in results if result)


def class_table(result: Evaluation) -> list[tuple[str, ...]]:
    """Return the titles and a row for each class, with those that lost most first."""
    targets = [target for target in result.targets if target.classes]
    # The reference has a column of its own, even where it is not among the targets.
    compared = [target for target in targets if not target.is_reference]
    by_label = [
        {of_class.label: of_class for of_class in target.classes or ()} for target in targets
    ]
    if not by_label or not (compared or result.labelled):
        return []
    # A calibrated target is judged on fewer rows, so the counts are those of the fullest.
    fullest = max(by_label, key=lambda results: sum(one.count for one in results.values()))

    def rank(of_class: ClassResult) -> tuple[float, float, int]:
        loss = _largest_loss([results.get(of_class.label) for results in by_label])
        return -loss, of_class.reference, -of_class.count

    rows = [("class", "count", "reference", *(printable(target.target) for target in compared))]
    for of_class in sorted(fullest.values(), key=rank):
        cells = [printable(shorten(of_class.label, 30)), f"{of_class.count:,}"]
        cells.append(f"{of_class.reference:.1%}")
        for target, results in zip(targets, by_label, strict=True):
            if not target.is_reference:
                own = results.get(of_class.label)
                cells.append(_figure(own.value if own else None, ".1%"))
        rows.append(tuple(cells))
    return rows


def class_title(result: Evaluation, shown: int, count: int) -> str:
    if result.metric_info and result.metric_info.is_by_class:
        title = f"The metric {result.metric} for each class"
    elif result.labelled:
        title = "The share of each class that is found"
    else:
        title = "The share of the reference's answers that is kept, by class"
    if shown < count:
        title += f"; the {shown} worst of {count:,}"
    return f"{title}:"


def changes_table(result: Evaluation, max_shown: int) -> list[tuple[str, ...]]:
    """Return the titles and the first rows on which an answer changed."""
    changes = result.changes[:max_shown]
    columns: list[tuple[str, list[str]]] = []
    if any(change.line for change in changes):
        columns.append(("line", [str(change.line or "") for change in changes]))
    columns.append((result.terms.input, [shorten(change.input, 60) for change in changes]))
    if result.labelled:
        columns.append(
            (result.terms.label, [shorten(change.label or "", 24) for change in changes])
        )
    columns.append(("reference", [change.reference for change in changes]))
    for target in dict.fromkeys(target for change in changes for target in change.answers):
        columns.append((target, [change.answers.get(target, "the same") for change in changes]))
    return list(zip(*([title, *cells] for title, cells in columns), strict=True))


def changes_title(result: Evaluation, max_shown: int) -> str:
    if result.terms.selection:
        return f"{result.terms.selection}:"
    title = f"The answer changed on {plural(len(result.changes), 'row')}"
    if len(result.changes) > max_shown:
        hint = CommandLineHint(" (raise --show for more)")
        return Advice(f"{title}; showing {max_shown}", hint, ":")
    return f"{title}:"


def method(result: Evaluation, titles: Sequence[str]) -> str:
    """Say how the figures of a table with these titles were made."""
    text = f"Timed on {result.timed_on}."
    if "drop" in titles:
        text += " Drops are in points, with 95% confidence intervals."
    if "rise" in titles:
        text += " Lower is better. Rises are in points, with 95% confidence intervals."
    return text


def headline(result: Evaluation) -> str:
    data = f"{plural(result.count, result.terms.counted)} of {result.data_name}"
    metric = result.metric_info
    # Against its own answers, the reference would always look perfect.
    if not result.labelled or metric is None or result.reference_interval is None:
        return f"{data}, with no labels"
    low, high = map(metric.format, result.reference_interval)
    return f"{data}: {metric.name} {metric.format(result.reference)} ({low} to {high})"


def _uncertain_figures(target: Standing, limits: dict[str, float | None]) -> list[str]:
    figures = []
    if target.kl_interval and limits["max_kl"] is not None:
        low, high = target.kl_interval
        figures.append(f"its KL may be {low:.2g} to {high:.2g}")
    # An interval of no width shows that the doubt is not about the metric.
    has_width = target.loss_interval and target.loss_interval[0] < target.loss_interval[1]
    if target.loss_interval and has_width and not target.drop_is_relative:
        is_rise = target.metric_info and not target.metric_info.higher_is_better
        loss = "rise" if is_rise else "drop"
        figures.append(f"its {loss} may be {format_span(target.loss_interval)} points")
    elif target.loss_interval and has_width and limits["max_drop"] is not None:
        low, high = target.loss_interval
        if target.metric_info and target.metric_info.higher_is_better:
            low, high = -high, -low
        figures.append(f"its {target.metric} may change by {low:+.1%} to {high:+.1%}")
    if target.agreement_interval and (limits["min_agreement"] or not figures):
        low, high = target.agreement_interval
        figures.append(f"its agreement may be {low:.1%} to {high:.1%}")
    return figures


def _doubt(target: Standing, result: Evaluation) -> str:
    verdict = "passes" if target.passes else "fails"
    figures = ", and ".join(_uncertain_figures(target, result.limits))
    unit = f"distinct {target.unit}" if target.distinct else target.unit
    return (
        f"The sample of {plural(target.distinct_count, unit)} is too small to be sure that "
        f"{target.target} {verdict}: {figures}. More {target.unit}s would settle it."
    )


def problems_in(result: Evaluation, evaluator: Evaluator) -> list[str]:
    """Say why each target fails, and what looks wrong with the data."""
    problems = []
    for target in result.targets:
        if target.status == "failed":
            problems.append(f"{target.target} did not run. " + str(target.error))
        elif not target.passes:
            problems.append(f"{target.target} fails: {target.reason}.")
    return problems + evaluator.warnings()


def _step_notes(result: Evaluation) -> list[str]:
    """Describe the steps around the first target, which differ little for the others."""
    for target in result.targets:
        if target.steps_ms:
            return [f"{target.target}: {describe_steps(target.steps_ms, target.median_ms)}"]
    return []


def notes_on(result: Evaluation, evaluator: Evaluator) -> list[str]:
    notes = []
    if not all(target.is_reference for target in result.targets):
        notes.append("To pass, a target needs " + evaluator.rule)
    notes += _step_notes(result)
    for target in result.targets:
        if target.part_shares:
            notes.append(f"{target.target}: {describe_audio_speed(None, target.part_shares)}")
        if target.calibrated:
            notes.append(
                f"{target.target} is compared with the reference on "
                f"{plural(target.count, target.unit)}, without the {target.calibrated:,} that "
                "calibrated it."
            )
        if not target.sure:
            notes.append(_doubt(target, result))
    return notes + evaluator.notes()
