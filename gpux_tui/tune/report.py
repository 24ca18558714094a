"""A search in words, as a table and as a chart, the same in the pane and on the command line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gpux_tui.base.text import UNKNOWN, format_ms, format_size
from gpux_tui.compare.scores import Scores, format_points, format_span
from gpux_tui.providers.targets import parse_target
from gpux_tui.tune.candidates import NO_SKIP_LAYER_NORM
from gpux_tui.tune.result import Candidate, Standings, TuneResult
from gpux_widgets.charts import Chart, Label, Series

_EXACT = 1e-9  # where a cosine of 1 goes on a log axis
_PASSING, _BEST, _REJECTED, _FRONTIER = 0, 2, 5, 1  # styles


def short_name(candidate: Candidate) -> str:
    """Without the paths and lists that would fill a row."""
    target = parse_target(candidate.target)
    is_unfused = target.options == NO_SKIP_LAYER_NORM
    rest = replace(target, variant=None, keep=None, data=None)
    provider, _, keys = str(replace(rest, options={}) if is_unfused else rest).partition(":")
    kept = f"{len(target.kept)} kept" if target.keep else ""
    head = " ".join(filter(None, (provider, target.variant)))
    return ", ".join(filter(None, (head, kept, keys, "plain LayerNorm" * is_unfused)))


def _outcome(candidate: Candidate) -> str:
    if candidate.status == "best":
        return "★ best"
    return f"{candidate.status}: {candidate.reason}" if candidate.reason else candidate.status


def _speedup(speedup: float | None) -> str:
    return f"{speedup:.2f}×" if speedup else UNKNOWN


def _cosine(candidate: Candidate) -> str:
    return UNKNOWN if candidate.cosine is None else f"{candidate.cosine:.6f}"


@dataclass(frozen=True)
class _Measure:
    """The figure that a search's limit is on."""

    name: str
    read: Callable[[Candidate], float | None]
    show: Callable[[float], str]
    limit: float | None
    is_error: bool = False  # so less is better, and its axis is logarithmic
    lower_is_better: bool = False


def _measure(standings: Standings) -> _Measure:
    limits, original = standings.limits, next((c.grade for c in standings.candidates), None)

    def graded(figure: str) -> Callable[[Candidate], float | None]:
        return lambda c: getattr(c.grade, figure) if c.grade else None

    def above_zero(figure: float | None) -> float | None:
        return None if figure is None else max(figure, _EXACT)

    if original is None:
        least = limits.get("min_cosine")
        return _Measure(
            "1 − cosine",
            lambda c: None if c.cosine is None else above_zero(1 - c.cosine),
            "{:.0e}".format,
            None if least is None else above_zero(1 - least),
            True,
        )
    if (metric := original.metric_info) and original.value is not None and "max_drop" in limits:
        worst = metric.worst_allowed(original.value, limits["max_drop"])
        return _Measure(
            metric.name,
            graded("value"),
            metric.format,
            worst,
            lower_is_better=not metric.higher_is_better,
        )
    if "min_agreement" in limits:
        return _Measure("agreement", graded("agreement"), "{:.1%}".format, limits["min_agreement"])
    limit = above_zero(limits.get("max_kl"))
    if original.kl_p99 is not None:  # its divergences are large enough for a plain axis
        return _Measure("KL", graded("kl"), "{:.2g}".format, limit, lower_is_better=True)
    return _Measure("KL", lambda c: above_zero(graded("kl")(c)), "{:.0e}".format, limit, True)


def columns(standings: Standings) -> dict[str, Callable[[Candidate], str]]:
    measure, numbers = _measure(standings), [each.target for each in standings.candidates]

    def figure(candidate: Candidate) -> str:
        return UNKNOWN if (value := measure.read(candidate)) is None else measure.show(value)

    is_cosine = measure.name.endswith("cosine")
    return {
        "#": lambda c: str(numbers.index(c.target) + 1),
        "target": short_name,
        "speed-up": lambda c: _speedup(c.speedup),
        "p50": lambda c: format_ms(c.median_ms),
        "size": lambda c: format_size(c.size_bytes),
        **({"cosine": _cosine} if is_cosine else {measure.name: figure}),
        "outcome": _outcome,
    }


def frontier(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points that no other beats in both figures, where more is better."""
    kept: list[tuple[float, float]] = []
    for point in sorted(points, reverse=True):
        if not kept or point[1] > kept[-1][1]:
            kept.append(point)
    return kept


def trade_off_chart(standings: Standings, selected: int | None = None) -> Chart:
    """Each point is labelled with its candidate's number in the table."""
    if not standings.candidates:
        return Chart("Speed and accuracy", [])
    measure, is_size = _measure(standings), standings.goal == "size"
    styles = {"best": _BEST, "rejected": _REJECTED}
    labels = [
        Label(str(number), styles.get(c.status, _PASSING), x, y, number - 1 == selected)
        for number, c in enumerate(standings.candidates, 1)
        if (x := measure.read(c)) is not None and (y := c.size_bytes if is_size else c.speedup)
    ]
    labels.sort(
        key=lambda label: (label.is_selected, label.style == _BEST, label.style != _REJECTED)
    )
    is_loss = measure.is_error or measure.lower_is_better
    across, up = -1 if is_loss else 1, -1 if is_size else 1
    edge = frontier([(across * label.x, up * label.y) for label in labels])
    line = Series("frontier", _FRONTIER, [across * x for x, _ in edge], [up * y for _, y in edge])
    names = {_PASSING: "passes", _BEST: "best", _REJECTED: "rejected"}
    used = [Series(name, style, (), ()) for style, name in names.items()]
    return Chart(
        f"{'Size' if is_size else 'Speed-up'} by {measure.name}",
        [*(each for each in used if any(each.style == label.style for label in labels)), line],
        "labelled",
        measure.show,
        format_size if is_size else _speedup,
        x_log=measure.is_error,
        bytes_y=is_size,
        labels=labels,
        x_limit=measure.limit,
    )


def _doubt(grade: Scores, limits: dict[str, float]) -> Iterator[str]:
    if grade.sure or not grade.passes:
        return
    if (span := grade.loss_interval) and span[1] > limits.get("max_drop", 1) > 0:
        yield (
            f"The confidence interval of the drop, {format_span(span)} points, reaches past the "
            f"limit of {format_points(limits['max_drop'])}. More rows would narrow it."
        )
    if (span := grade.agreement_interval) and span[0] < limits.get("min_agreement", 0) < 1:
        yield (
            f"The confidence interval of the agreement, {span[0]:.1%} to {span[1]:.1%}, reaches "
            f"past the limit of {limits['min_agreement']:.1%}. More rows would narrow it."
        )


def describe(candidate: Candidate, standings: Standings) -> Iterator[str]:
    """All that is known of one candidate, but for its target."""
    if candidate.reason:
        yield f"It is {candidate.status}: {candidate.reason.rstrip('.')}."
    if candidate.speedup:
        span = " ({:.2f} to {:.2f})".format(*candidate.interval) if candidate.interval else ""
        rough = "" if candidate.verdict else ", in a short screening"
        yield (
            f"It runs at {_speedup(candidate.speedup)}{span} the original's speed on CPU{rough}. "
            f"A run takes {format_ms(candidate.median_ms)}, and its size is "
            f"{format_size(candidate.size_bytes)}."
        )
    if candidate.repair:
        yield candidate.repair
    for rows, grade in (("Search", candidate.grade), ("Held out", candidate.confirmation)):
        if grade:
            yield f"{rows}: {grade.summary}."
    if candidate.grade:
        yield from _doubt(candidate.last_scores, standings.limits)
    elif candidate.cosine is not None:
        yield f"Its lowest cosine similarity with the original's outputs is {_cosine(candidate)}."


def conclusion(result: TuneResult, name: str | None = None) -> str:
    """`name` is what to call the best, in place of its whole target."""
    best, original = result.best, result.candidates[0].target
    baselines = (original, result.present)
    if result.keeps_present:
        others = [each for each in result.candidates if each.target not in baselines]
        untried = sum(each.is_untried for each in others)
        if untried and untried == len(others):
            return f"No other config was tried, so there may be a better one than {result.present}."
        if len(result.candidates) == 1:
            return f"There was no other config to try than {result.present}."
        which = " that was tried" * bool(untried)
        return f"Nothing{which} beats what you have: {result.present}."
    place = "CPU" if original == "cpu" else original
    gain = f"{best.speedup or 1:.2f}× as fast as the original on {place}"
    if result.speedup_over_present and result.present != original:
        gain += f", and {result.speedup_over_present:.2f}× as fast as {result.present}"
    if result.goal == "size":
        sizes = format_size(best.size_bytes), format_size(result.candidates[0].size_bytes)
        gain = "{} in place of {}, and ".format(*sizes) + gain
    if best.last_scores.kl_p99 is not None:
        gain += f", with KL {best.kl:.2g} and the same next token {best.agreement:.0%} of the time"
    elif (drop := best.drop) is not None:
        gain += f", with a drop of {format_points(drop)} points" if drop > 0 else ", with no drop"
    elif best.agreement is not None:
        gain += f", with agreement {best.agreement:.1%}"
    elif best.cosine is not None:
        gain += f", with cosine {_cosine(best)}"
    return f"Best: {name or best.target}, {gain}."
