"""A result in words, the same in the pane, on the command line and in Markdown."""

from collections.abc import Callable, Sequence

from gpux_tui.base.percentiles import has_enough
from gpux_tui.base.text import UNKNOWN, format_count, format_ms, format_rate, format_size, plural
from gpux_tui.bench.results import DeviceUse, RaceRow, Result
from gpux_tui.bench.statistics import is_noisy
from gpux_tui.compare.parity import Parity
from gpux_tui.session.placement import cpu_ops_text

_PARITY_WORDS = {
    "reference": "reference",
    "differ": "✗ differ",
    "nondeterministic": "≈ random",
}


def _ratio(speedup: float) -> str:
    return f"{speedup:.2f}" if speedup >= 0.1 else f"{speedup:.2g}"


def verdict_text(row: RaceRow) -> str:
    if row.incomplete:
        return "incomplete"
    if row.status == "failed":
        return "failed"
    if row.speedup is None or row.verdict == "baseline":
        return row.verdict or ("waiting" if row.status == "running" else UNKNOWN)
    if row.interval is None or row.status == "running":
        word = "so far" if row.status == "running" else "too few samples"
    else:
        word = "too noisy" if is_noisy(row) else str(row.verdict)
    return f"{_ratio(row.speedup)}× {word}"


def _interval_text(row: RaceRow) -> str:
    is_final = row.interval and row.status != "running"
    return "{}–{}".format(*map(_ratio, row.interval)) if row.interval and is_final else ""


def _outputs_text(row: RaceRow) -> str:
    parity = row.parity
    if parity is None:
        return UNKNOWN
    if parity.is_broken:
        return "✗ NaN/Inf"
    if parity.status != "match":
        return _PARITY_WORDS[parity.status]
    if not parity.compared:
        return "unchecked"
    return f"✓ in {parity.arithmetic.upper()}" if parity.arithmetic else "✓ match"


def _kl_text(row: RaceRow) -> str:
    grade = row.parity and row.parity.grade
    return f"{grade.kl:.2g}" if grade and grade.kl is not None else UNKNOWN


def _nodes_text(row: RaceRow) -> str:
    if row.node_share is None:
        return UNKNOWN
    share = f"{int(100 * row.node_share)}%"
    return f"{share}, attention on CPU" if row.attention_on_cpu else share


COLUMNS: dict[str, Callable[[RaceRow], str]] = {
    "host": lambda row: row.host or "this machine",
    "p50": lambda row: format_ms(row.median_ms),
    # A stored run may hold percentiles of too few samples.
    "p95": lambda row: format_ms(row.p95_ms if has_enough(row.runs, 95) else None),
    "p99": lambda row: format_ms(row.p99_ms if has_enough(row.runs, 99) else None),
    "runs/s": lambda row: format_count(row.throughput),
    "TTFT": lambda row: format_ms(row.ttft_ms),
    "prompt/s": lambda row: format_count(row.prompt_tokens_per_second),
    "tokens/s": lambda row: format_count(row.tokens_per_second),
    "gap p99": lambda row: format_ms(row.between_tokens_p99_ms),
    "speed-up": verdict_text,
    "interval": _interval_text,
    "outputs": _outputs_text,
    "KL": _kl_text,
    "nodes": _nodes_text,
    "load": lambda row: format_ms(row.load_ms),
    "first": lambda row: format_ms(row.first_run_ms),
    "memory": lambda row: format_size(row.peak_memory_bytes),
}


_SPELLED = {"first": "first run", "nodes": "nodes on this provider"}
_OF_RUNS = ("p50", "p95", "p99", "runs/s", "first")
_OF_GENERATIONS = ("TTFT", "prompt/s", "tokens/s", "gap p99", "KL")


def column_names(result: Result) -> list[str]:
    others = _OF_RUNS if result.generates else _OF_GENERATIONS
    hidden = {*others} if any(row.host for row in result.targets) else {*others, "host"}
    return [name for name in COLUMNS if name not in hidden]


def _generation_text(row: RaceRow) -> str:
    first = f"first token after {COLUMNS['TTFT'](row)} ({COLUMNS['prompt/s'](row)} prompt tokens/s)"
    gaps = (row.between_tokens_p50_ms, row.between_tokens_p95_ms, row.between_tokens_p99_ms)
    between = "between tokens p50 {}, p95 {}, p99 {}".format(*map(format_ms, gaps))
    later = f", then {format_rate(row.tokens_per_second)}; {between}"
    return first + later * bool(row.tokens_per_second)


def _parity_text(parity: Parity) -> str:
    figures = {
        "error": parity.max_abs_error,
        "relative": parity.max_rel_error,
        "top-1": parity.top1_agreement,
    }
    parts = [f"{name} {figure:.3g}" for name, figure in figures.items() if figure is not None]
    if parity.cosine is not None:
        parts.append(f"cosine {parity.cosine:.6f}")
    return "  ".join([*parts, f"NaN {parity.nan_count}  Inf {parity.inf_count}"])


def _parity_lines(parity: Parity) -> list[str]:
    if grade := parity.grade:
        doubt = "" if grade.sure else " (too few to be sure)"
        return [grade.summary + doubt, *([f"differ: {grade.reason}"] if grade.reason else [])]
    is_unchecked = not parity.compared and parity.status != "nondeterministic"
    lines = [] if parity.status == "reference" or is_unchecked else [_parity_text(parity)]
    if parity.reason:
        lines.append(f"{'unchecked' if is_unchecked else parity.status}: {parity.reason}")
    if parity.arithmetic:
        remedy = " For float32, try precision=fp32." if parity.status == "differ" else ""
        name = parity.arithmetic.upper()
        lines.append(
            f"It computes in {name} by default, and the tolerance allows for that.{remedy}"
        )
    return lines


def _device_text(device: DeviceUse) -> str:
    readings = {"% load": device.load_percent, " W": device.power_w, " mJ a run": device.energy_mj}
    known = [f"{figure:.3g}{unit}" for unit, figure in readings.items() if figure is not None]
    return "  ".join([device.name, f"peak {format_size(device.peak_memory_bytes)}", *known])


def row_details(row: RaceRow) -> list[str]:
    if row.error and not row.incomplete:
        return [row.error]
    if not row.runs:
        return ["Not measured."] if row.incomplete else []
    where = f"{row.provider} {row.runtime}{f' ({row.ran_on})' * bool(row.ran_on)} in {row.env}"
    where += f" on {row.host} ({row.hardware})" if row.host else ""
    copies = ", with the tensors kept on the device" * (row.parsed_target.io == "device")
    usual = ("load", "first", "p95", "p99", "runs/s", "memory", *["nodes"] * bool(row.cpu_nodes))
    figures = [name for name in usual if COLUMNS[name](row) != UNKNOWN]
    lines = [
        f"{where}; {row.runs:,} runs{copies}",
        "  ".join(f"{_SPELLED.get(name, name)} {COLUMNS[name](row)}" for name in figures),
    ]
    if row.ttft_ms:
        each = f"{plural(row.runs, 'generation')} of {format_ms(row.median_ms)}"
        others = "  ".join(f"{name} {COLUMNS[name](row)}" for name in ("load", "memory", "nodes"))
        lines = [_generation_text(row), f"{where}; {each}; {others}"]
    if row.interval:
        lines.append("The speed-up is between {:.3g}× and {:.3g}×.".format(*row.interval))
    if row.parity:
        lines += _parity_lines(row.parity)
    if row.device:
        lines.append(_device_text(row.device))
    return lines + cpu_ops_text(op for _, op in row.cpu_nodes)


def _are_one_target(rows: Sequence[RaceRow]) -> bool:
    return all(row.parsed_target == rows[0].parsed_target for row in rows)


def conclusion(result: Result) -> str:
    if result.stopped and not any(result.winners.values()):
        return f"Incomplete, so no winner. {result.stopped}"
    if result.winner:
        return f"Winner: {result.winner}, the fastest with the right answer."
    if any(result.winners.values()):
        each = (f"{winner or 'none'} at {shape}" for shape, winner in result.winners.items())
        winners = f"Winners: {'; '.join(each)}."
        return f"Incomplete. {result.stopped} {winners}" if result.stopped else winners
    right = [row for row in result.targets if row.status == "ok" and not row.differs]
    if not right:
        return "No winner: no target ran with the right answer."
    if all(row.unchecked for row in right) and not _are_one_target(result.targets):
        if any(row.parity and row.parity.status == "nondeterministic" for row in right):
            return "No winner: no value was compared, since the outputs are random."
        if result.lacks_reference:
            return "No winner: no value was compared with the original model's."
        return "No winner: no value was compared. Try a real input."
    if _are_one_target(right):
        if _are_one_target(result.targets):
            return "There is no second target, so no winner. Add one with --target."
        return f"No winner: only {right[0].target} ran with the right answer."
    if any(row.verdict is None for row in right):
        return "No winner: there were too few samples."
    if any(map(is_noisy, right)):
        return "No winner: the measurement is too noisy to tell."
    return "No winner: the fastest are too close to call."
