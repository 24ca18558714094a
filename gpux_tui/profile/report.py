"""What `profile` and `why` found, in words and as a chart."""

from collections.abc import Sequence

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.text import format_ms
from gpux_tui.compare.parity import Parity
from gpux_tui.profile.alignment import Times, align_groups
from gpux_tui.profile.divergence import Divergence, DivergenceStep, Trace
from gpux_tui.profile.profiler import Profile
from gpux_tui.profile.scope_times import ScopeTimes
from gpux_tui.providers.catalogue import short_name
from gpux_tui.session.part_runs import PartRun
from gpux_tui.session.placement import cpu_ops_text
from gpux_widgets.charts import Chart, Series

_SAMPLED_INTERVALS = 6  # The path to the output is shown at the ends of this many.
_MAX_PIECES_GAP = 0.25  # Pieces that miss the whole by more than this share get a warning.
_TINY_ERROR = 1e-6  # An error of 0 goes here on a log axis.


def format_error(error: float) -> str:
    if 0 < error < _TINY_ERROR:
        return f"{error:.0e}"
    return f"{100 * error:.3g}%"


def _describe_rise(divergence: Divergence) -> str:
    rise = f"from {format_error(divergence.error_before)} to {format_error(divergence.error)}"
    node = f'"{divergence.node}" ({divergence.op})'
    if divergence.part:
        node = f"the {divergence.part}'s {node}"
    if divergence.seen_at != divergence.node:
        return f'The error jumps {rise} in the fused nodes from {node} to "{divergence.seen_at}".'
    if divergence.is_jump:
        return f"The error jumps at {node}, {rise}."
    return f"The error builds up over many nodes. It rises most steeply at {node}, {rise}."


def _describe_no_divergence(parity: Parity) -> str:
    if parity.status == "differ":
        return f"No node diverges from the original, though {parity.reason}."
    if not parity.compared:
        cause = f"No node diverges, but nothing was compared: {parity.reason}."
        if parity.status == "nondeterministic":
            return cause
        return Advice(cause, " Give a real input with ", Setting.INPUT, ".")
    return "No node diverges enough to matter: the outputs match the original's."


def describe_trace(trace: Trace) -> list[str]:
    divergence = trace.divergence
    if divergence is None:
        return [_describe_no_divergence(trace.parity)]
    lines = [_describe_rise(divergence)]
    if divergence.constant:
        lines.append(
            f'"{divergence.node}" depends on the constant {divergence.constant:.8g}, which half '
            "precision cannot represent exactly."
        )
    if divergence.fused_with:
        lines.append(
            f'The fault goes away when the output of "{divergence.fused_with}" is kept, '
            "so it comes from a fusion or a rewrite by the provider."
        )
    if trace.also:
        lines.append(f"The {trace.also.part} has an error of its own. {_describe_rise(trace.also)}")
    lines.append(f"At the output, {trace.parity.reason}.")
    return lines


def notable_steps(divergence: Divergence) -> list[DivergenceStep]:
    """Return the blamed node, the one before it, and others spread evenly up to the output."""
    steps = divergence.growth
    blamed = [step.node for step in steps].index(divergence.seen_at)
    indices = {max(blamed - 1, 0), blamed}
    last = len(steps) - 1
    for interval in range(_SAMPLED_INTERVALS + 1):
        indices.add(round(interval * last / _SAMPLED_INTERVALS))
    return [steps[index] for index in sorted(indices)]


def growth_chart(divergence: Divergence) -> Chart:
    errors = [max(step.error, _TINY_ERROR) for step in divergence.growth]
    series = Series("error", 0, range(1, len(errors) + 1), errors)
    title = "Error, by node on the way to the output"
    return Chart(title, [series], format_y=format_error, y_log=True, whole_x=True)


def describe_scope_timing(scopes: ScopeTimes) -> list[str]:
    """Say how the scopes were timed, unless it was by their kernels."""
    if scopes.problem:
        return [f"The model could not be timed in pieces. {scopes.problem}"]
    if scopes.method != "pieces" or not scopes.whole_ms:
        return []
    ratio = scopes.sum_ms / scopes.whole_ms
    text = (
        f"Each scope was timed as a model of its own. They add up to {format_ms(scopes.sum_ms)}, "
        f"which is {ratio:.0%} of the whole model's {format_ms(scopes.whole_ms)}."
    )
    if ratio > 1 + _MAX_PIECES_GAP:
        text += " They are too high, since each piece pays for a call and for its edges."
    elif ratio < 1 - _MAX_PIECES_GAP:
        text += " They are too low, since a piece has fixed shapes, and may be compiled better."
    return [text]


def describe_part(part: PartRun) -> str:
    text = f"The {part.name} takes {format_ms(part.time_ms)}, or {part.share:.0%} of a window"
    if part.steps == 1:
        return f"{text}."
    return f"{text}, in {part.steps:,} steps. The times of its nodes are for the middle step."


def describe_profile(profile: Profile) -> list[str]:
    counts = [f"{count} on {short_name(name)}" for name, count in profile.placement.items()]
    total = format_ms(profile.total_ms)
    run = format_ms(profile.run_ms)
    part_lines = [describe_part(profile.part)] if profile.part else []
    return [
        *part_lines,
        f"Node times add up to {total}; a profiled run takes {run}.",
        f"Nodes: {', '.join(counts)}.",
        *cpu_ops_text(node.op for node in profile.cpu_nodes),
        *profile.notes,
        *describe_scope_timing(profile.scopes),
    ]


def _row(name: str, times: Times) -> tuple[str, ...]:
    cells = [format_ms(time) for time in times]
    return (name, *cells)


def group_rows(profiles: Sequence[Profile], grouping: str, top: int) -> list[tuple[str, ...]]:
    """Return a table of the slowest groups of any profile, with a column for each profile.

    A last row sums up the other groups, so that the columns can be compared.
    """
    groups = list(align_groups(profiles, grouping).items())
    rows = [_row(name, times) for name, times in groups[:top]]
    other_times = [times for _, times in groups[top:]]
    if other_times:
        totals: Times = []
        for column in zip(*other_times, strict=True):
            totals.append(sum(time for time in column if time is not None))
        rows.append(_row(f"{len(other_times):,} more", totals))
    return rows
