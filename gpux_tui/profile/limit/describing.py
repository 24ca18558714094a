"""A model's distance from its limit, in words and as a roofline."""

from collections.abc import Sequence

from gpux_tui.base.text import format_count, format_ms, format_size, plural
from gpux_tui.profile.limit.roofline import BOUNDS, Bound, Limit, Step
from gpux_widgets.charts import Chart, Series

_NEAR_SHARE = 0.7
_SMALL_SHARE = 0.02
_ROOF_STYLE = 4
_MODEL_STYLE = 3
_SELECTED_STYLE = 5
_MAX_POINTS = 400
_PLOTTED_SHARE = 0.97
_MARGIN = 2  # The roofs reach this many times further than the points.
_NEAR_ADVICE: dict[Bound, str] = {
    "compute": "a lower precision, smaller inputs or a smaller model",
    "memory": "a lower precision, or a larger batch for the same weights",
}
_FAR_ADVICE: dict[Bound, str] = {
    "compute": "most time is in arithmetic below the peak: try another provider, precision or "
    "number of threads, or a larger batch",
    "memory": "most time is spent moving tensors: try the fused variant, a lower precision, or "
    "another provider",
    "overhead": "most time is overhead: try a larger batch, the fixed or fused variant, or fewer "
    "threads",
}
_NEAR_ADVICE_FOR_PART = "a lower precision or a smaller model"
_FAR_ADVICE_FOR_PART: dict[Bound, str] = _FAR_ADVICE | {
    "compute": "most time is in arithmetic below the peak: try another provider, precision or "
    "number of threads",
    "overhead": "most time is overhead: try the fused variant, or fewer threads",
}


def format_share(share: float) -> str:
    return f"{share:.1%}" if share < _SMALL_SHARE else f"{share:.0%}"


def limit_headline(limit: Limit) -> str:
    at_least = "at least " if limit.work.left_out else ""
    share = format_share(limit.share)
    needs = "arithmetic" if limit.bound == "compute" else "memory traffic"
    threads = f" on {plural(limit.threads, 'thread')}" if limit.threads else ""
    return (
        f"It reaches {at_least}{share} of this machine's limit{threads}: a run takes "
        f"{format_ms(limit.time_ms)}, and its {needs} needs {format_ms(limit.limit_ms)}."
    )


def tuning_advice(limit: Limit) -> str:
    """Say in one sentence whether more tuning can pay, and of what kind."""
    if limit.share >= _NEAR_SHARE:
        gain = max(1 - limit.share, 0)
        advice = _NEAR_ADVICE_FOR_PART if limit.is_part else _NEAR_ADVICE[limit.bound]
        if limit.threads:
            advice = f"more threads, {advice}"
        return (
            f"Tuning this provider can save at most {gain:.0%} of the time; for more, try {advice}."
        )
    if limit.was_busy:
        return "Other programs slowed the model, so profile it again to learn if tuning can pay."
    if limit.work.left_out:
        nodes = plural(limit.work.left_out, "node")
        return f"The work of {nodes} cannot be counted, so only a race can tell if tuning pays."
    shares = limit.time_shares
    far_advice = _FAR_ADVICE_FOR_PART if limit.is_part else _FAR_ADVICE
    return f"Tuning may pay, since {far_advice[max(shares, key=shares.__getitem__)]}."


def _describe_peaks(limit: Limit) -> str:
    precisions = " and ".join(limit.precisions) or limit.float_name
    bandwidth = limit.peaks.main_memory_bytes_per_s
    text = (
        f"Peaks: {format_count(limit.peak_macs_per_s)} MAC/s in {precisions}, and "
        f"{format_size(bandwidth)}/s from main memory"
    )
    if limit.bytes_per_s > bandwidth:
        text += f" ({format_size(limit.bytes_per_s)}/s at this model's size)"
    return f"{text}."


def describe_limit(limit: Limit) -> list[str]:
    shares = [f"{bound} {share:.0%}" for bound, share in limit.time_shares.items()]
    lines = [
        limit_headline(limit),
        tuning_advice(limit),
        f"Time by bound: {', '.join(shares)}.",
        _describe_peaks(limit),
    ]
    if limit.share > 1:
        lines.append("The model beat the probes that measure the peaks, so it is at the limit.")
    if limit.peaks.was_busy:
        lines.append(
            "The machine was busy when the peaks were measured, so they may be too low. They are "
            "measured again once it is quiet."
        )
    return lines


def describe_step(step: Step) -> str:
    work = step.work
    amounts = format_size(work.moved_bytes)
    if work.total_macs:
        amounts = f"{format_count(work.total_macs)} MACs and {amounts}"
    text = (
        f"Bound by {step.bound}. It takes {format_ms(step.time_ms)}, and its {amounts} need "
        f"{format_ms(step.limit_ms)}."
    )
    if work.left_out:
        text += " Some of its work cannot be counted."
    return text


def _point(operations: int, moved_bytes: int, time_ms: float) -> tuple[float, float] | None:
    if not (operations and moved_bytes and time_ms):
        return None
    return operations / moved_bytes, 1000 * operations / time_ms


def _series(name: str, style: int, points: Sequence[tuple[float, float] | None]) -> list[Series]:
    drawable = [point for point in points if point]
    if not drawable:
        return []
    return [Series(name, style, [x for x, _ in drawable], [y for _, y in drawable])]


def _step_point(step: Step) -> tuple[float, float] | None:
    operations = step.work.total_macs or step.work.elements
    return _point(operations, step.work.moved_bytes, step.time_ms)


def _plotted_steps(limit: Limit) -> list[Step]:
    """Leave out the steps that hardly take any time, whose low rates would stretch the axis."""
    time_left_ms = _PLOTTED_SHARE * sum(step.time_ms for step in limit.steps)
    steps = []
    for step in limit.steps[:_MAX_POINTS]:
        if time_left_ms > 0:
            steps.append(step)
        time_left_ms -= step.time_ms
    return steps


def _roof(limit: Limit, intensities: list[float]) -> Series:
    peak = limit.peak_macs_per_s
    ridge = peak / limit.bytes_per_s
    low = min([ridge, *intensities]) / _MARGIN
    high = max([ridge, *intensities]) * _MARGIN
    rates = [low * limit.bytes_per_s, peak, peak]
    return Series("limit", _ROOF_STYLE, [low, ridge, high], rates, is_line=True)


def roofline_chart(limit: Limit, selected: Step | None = None) -> Chart:
    """Plot each step under the roof. One with no products counts an operation for each output."""
    series = []
    steps = _plotted_steps(limit)
    for style, bound in reversed(list(enumerate(BOUNDS))):
        series += _series(
            bound, style, [_step_point(step) for step in steps if step.bound == bound]
        )
    operations = limit.work.total_macs or limit.work.elements
    series += _series(
        "model", _MODEL_STYLE, [_point(operations, limit.needed_bytes, limit.time_ms)]
    )
    if selected:
        series += _series("selected", _SELECTED_STYLE, [_step_point(selected)])
    roof = _roof(limit, [x for each in series for x in each.x])
    return Chart(
        "Roofline",
        [roof, *series],
        "points",
        format_y=format_count,
        x_log=True,
        y_log=True,
        note="MAC/s by MACs per byte",
    )
