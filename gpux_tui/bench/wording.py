"""A result in words, the same in the pane, on the command line and in Markdown."""

from collections import Counter
from collections.abc import Callable, Iterable

from gpux_tui.base.text import UNKNOWN, format_count, format_ms, format_size, listing
from gpux_tui.bench.profiling import Profile
from gpux_tui.bench.results import Result, Row
from gpux_tui.providers.catalogue import short_name

# ONNX Runtime leaves these on CPU on purpose when they compute shapes.
_SHAPE_OPS = {
    "Shape",
    "Size",
    "Gather",
    "Unsqueeze",
    "Squeeze",
    "Concat",
    "Slice",
    "Reshape",
    "Range",
    "ConstantOfShape",
}
_PARITY_WORDS = {
    "reference": "reference",
    "match": "✓ match",
    "differ": "✗ differ",
    "nondeterministic": "≈ random",
}


def verdict_text(row: Row) -> str:
    if row.status == "failed":
        return "failed"
    if row.speedup is None or row.verdict == "baseline":
        return row.verdict or ("waiting" if row.status == "running" else UNKNOWN)
    ratio = f"{row.speedup:.2f}×" if row.speedup >= 0.1 else f"{row.speedup:.2g}×"
    if row.interval is None or row.status == "running":
        return f"{ratio} {'so far' if row.status == 'running' else 'too little'}"
    margin = max(row.speedup - row.interval[0], row.interval[1] - row.speedup)
    return f"{ratio} ±{max(margin, 0.01):.2f} {row.verdict}".replace("±0.", "±.")


COLUMNS: dict[str, Callable[[Row], str]] = {
    "p50": lambda row: format_ms(row.median_ms),
    "p95": lambda row: format_ms(row.p95_ms),
    "p99": lambda row: format_ms(row.p99_ms),
    "runs/s": lambda row: format_count(row.throughput),
    "speed-up": verdict_text,
    "outputs": lambda row: _PARITY_WORDS[row.parity.status] if row.parity else UNKNOWN,
    "nodes": lambda row: UNKNOWN if row.node_share is None else f"{int(100 * row.node_share)}%",
    "load": lambda row: format_ms(row.load_ms),
    "first": lambda row: format_ms(row.first_run_ms),
    "memory": lambda row: format_size(row.peak_memory_bytes),
}


def cpu_ops_text(ops: Iterable[str]) -> list[str]:
    """The operators left on CPU, with those that are likely harmless apart."""
    counts = Counter(ops).most_common()
    groups = {
        "Left on CPU": [f"{op} ×{n}" for op, n in counts if op not in _SHAPE_OPS],
        "Shape operators on CPU, usually harmless": [
            f"{op} ×{n}" for op, n in counts if op in _SHAPE_OPS
        ],
    }
    return [f"{title}: {listing(names, 12)}" for title, names in groups.items() if names]


def row_details(row: Row) -> list[str]:
    if row.error:
        return [row.error]
    if not row.runs:
        return []
    copies = "without" if "io=device" in row.target else "with"
    lines = [
        f"{row.provider} in {row.env}, ONNX Runtime {row.runtime}; {row.runs:,} runs {copies} host copies",
        "  ".join(
            f"{name} {COLUMNS[name](row)}"
            for name in ("load", "first", "p95", "p99", "runs/s", "memory", "nodes")
        ),
    ]
    if (parity := row.parity) and parity.status != "reference":
        figures = {
            "error": parity.max_abs_error,
            "relative": parity.max_rel_error,
            "top-1": parity.top1_agreement,
        }
        parts = [f"{name} {figure:.3g}" for name, figure in figures.items() if figure is not None]
        parts += [f"cosine {parity.cosine:.6f}"] if parity.cosine is not None else []
        lines.append("  ".join([*parts, f"NaN {parity.nan_count}  Inf {parity.inf_count}"]))
    if parity and parity.reason:
        lines.append(f"{parity.status}: {parity.reason}")
    if device := row.device:
        readings = {
            "% load": device.load_percent,
            " W": device.power_w,
            " mJ a run": device.energy_mj,
        }
        known = [f"{figure:.3g}{unit}" for unit, figure in readings.items() if figure is not None]
        lines.append(
            "  ".join([device.name, f"peak {format_size(device.peak_memory_bytes)}", *known])
        )
    return lines + cpu_ops_text(op for _, op in row.cpu_nodes)


def conclusion(result: Result) -> str:
    if result.winner:
        return f"Winner: {result.winner}, the fastest with the right answer."
    if any(result.winners.values()):
        return (
            "Winners: "
            + "; ".join(f"{w or 'none'} at {shape}" for shape, w in result.winners.items())
            + "."
        )
    right = [row for row in result.targets if row.status == "ok" and not row.differs]
    if not right:
        return "No winner: no target ran with the right answer."
    if len({row.target for row in right}) == 1:
        return f"No winner: {right[0].target} has no rival with the right answer."
    return "No winner: the fastest are too close to call."


def describe_profile(profile: Profile) -> list[str]:
    split = ", ".join(f"{count} on {short_name(name)}" for name, count in profile.placement.items())
    return [
        f"Node times add up to {format_ms(profile.total_ms)}; a profiled run takes {format_ms(profile.run_ms)}.",
        f"Nodes: {split}.",
        *cpu_ops_text(node.op for node in profile.cpu_nodes),
        *profile.notes,
    ]
