"""What `profile` and `why` found, in words and as a chart."""

from collections.abc import Sequence

from gpux_tui.base.text import format_ms
from gpux_tui.profile.alignment import align_groups
from gpux_tui.profile.divergence import Divergence, DivergenceStep, Trace
from gpux_tui.profile.profiler import Profile
from gpux_tui.providers.catalogue import short_name
from gpux_tui.session.placement import cpu_ops_text
from gpux_widgets.charts import Chart, Series

_SPREAD = 6
_EXACT = 1e-6  # where an error of 0 goes on a log axis


def format_error(error: float) -> str:
    return f"{100 * error:.3g}%" if error >= _EXACT or not error else f"{error:.0e}"


def _blame(found: Divergence) -> str:
    rise = f"from {format_error(found.error_before)} to {format_error(found.error)}"
    node = f'"{found.node}" ({found.op})'
    if found.seen_at != found.node:
        return f'The error jumps {rise} in the fused nodes from {node} to "{found.seen_at}".'
    if found.is_jump:
        return f"The error jumps at {node}, {rise}."
    return f"The error builds up over many nodes. It rises most steeply at {node}, {rise}."


def describe_trace(trace: Trace) -> list[str]:
    found, parity = trace.divergence, trace.parity
    if found is None:
        if parity.status == "differ":
            return [f"No node diverges from the reference, though {parity.reason}."]
        if not parity.compared:
            remedy = "Give a real input with --input."
            return [f"No node diverges, but nothing was compared: {parity.reason}. {remedy}"]
        return ["No node diverges enough to matter: the outputs match the reference's."]
    lines = [_blame(found)]
    if found.constant:
        lines.append(
            f'"{found.node}" depends on the constant {found.constant:.8g}, which half precision '
            "cannot represent exactly."
        )
    if found.fused_with:
        lines.append(
            f'The fault goes away when the output of "{found.fused_with}" is kept, '
            "so it comes from a fusion or a rewrite by the provider."
        )
    return [*lines, f"At the output, {parity.reason}."]


def notable_steps(found: Divergence) -> list[DivergenceStep]:
    """The blamed node and the one before it, and others spread evenly up to the output."""
    steps = found.growth
    blamed = next(place for place, step in enumerate(steps) if step.node == found.seen_at)
    spread = (round(share * (len(steps) - 1) / _SPREAD) for share in range(_SPREAD + 1))
    return [steps[place] for place in sorted({*spread, max(blamed - 1, 0), blamed})]


def growth_chart(found: Divergence) -> Chart:
    errors = [max(step.error, _EXACT) for step in found.growth]
    series = Series("error", 0, range(1, len(errors) + 1), errors)
    title = "Error, by node on the way to the output"
    return Chart(title, [series], format_y=format_error, y_log=True, whole_x=True)


def describe_profile(profile: Profile) -> list[str]:
    split = ", ".join(f"{count} on {short_name(name)}" for name, count in profile.placement.items())
    total, run = format_ms(profile.total_ms), format_ms(profile.run_ms)
    return [
        f"Node times add up to {total}; a profiled run takes {run}.",
        f"Nodes: {split}.",
        *cpu_ops_text(node.op for node in profile.cpu_nodes),
        *profile.notes,
    ]


def group_rows(profiles: Sequence[Profile], grouping: str, top: int) -> list[tuple[str, ...]]:
    """The slowest groups of any profile, then the sum of the others, so that columns compare."""
    groups = list(align_groups(profiles, grouping).items())
    rows = [(name, *map(format_ms, times)) for name, times in groups[:top]]
    if rest := [times for _, times in groups[top:]]:
        sums = (sum(filter(None, column)) for column in zip(*rest, strict=True))
        rows.append((f"{len(rest):,} more", *map(format_ms, sums)))
    return rows
