"""A result in words, the same in the pane, on the command line and in a report."""

from collections.abc import Callable, Mapping, Sequence

from gpux_tui.base.advice import Advice, Setting, join_advice
from gpux_tui.base.percentiles import has_enough
from gpux_tui.base.text import (
    UNKNOWN,
    format_count,
    format_ms,
    format_rate,
    format_size,
    format_speed,
    plural,
)
from gpux_tui.bench.figures import ALL_FIGURES
from gpux_tui.bench.goals import GOALS, goal_or_latency
from gpux_tui.bench.results import DeviceUse, RaceRow, Result
from gpux_tui.bench.statistics import is_noisy
from gpux_tui.compare.parity import Parity
from gpux_tui.predict.step_times import describe_steps
from gpux_tui.session.placement import cpu_ops_text

_PARITY_WORDS = {
    "reference": "reference",
    "differ": "✗ differ",
    "nondeterministic": "≈ random",
}
_MAX_IDLE_CORES = 0.3
_MAX_GROWTH = 1.1
# The details have room for longer names than the table's columns.
_LONG_NAMES = {"first": "first run", "nodes": "nodes on this provider"}


# The cells of the table


def _ratio_text(speedup: float) -> str:
    return f"{speedup:.2f}" if speedup >= 0.1 else f"{speedup:.2g}"


def _verdict_word(row: RaceRow) -> str:
    if row.status == "running":
        return "so far"
    if row.interval is None:
        return "too few samples"
    if is_noisy(row):
        return "too noisy"
    return goal_or_latency(row.goal).word_for(str(row.verdict))


def verdict_text(row: RaceRow) -> str:
    """Return a row's speed-up with its verdict, such as "1.16× faster", or why it has none."""
    if row.incomplete:
        return "incomplete"
    if row.status == "failed":
        return "failed"
    if row.verdict == "baseline":
        return "baseline"
    if row.speedup is None:
        return "waiting" if row.status == "running" else UNKNOWN
    return f"{_ratio_text(row.speedup)}× {_verdict_word(row)}"


def _interval_text(row: RaceRow) -> str:
    if row.interval is None or row.status == "running":
        return ""
    low, high = row.interval
    return f"{_ratio_text(low)}–{_ratio_text(high)}"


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
    return UNKNOWN if row.kl is None else f"{row.kl:.2g}"


def _nodes_text(row: RaceRow) -> str:
    if row.node_share is None:
        return UNKNOWN
    share = f"{int(100 * row.node_share)}%"
    return f"{share}, attention on CPU" if row.attention_on_cpu else share


def _share_text(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def _percentile_text(milliseconds: float | None, runs: int, percent: int) -> str:
    # A stored result may hold a percentile of too few runs.
    return format_ms(milliseconds) if has_enough(runs, percent) else UNKNOWN


COLUMNS: dict[str, Callable[[RaceRow], str]] = {
    "host": lambda row: row.host or "this machine",
    "p50": lambda row: format_ms(row.median_ms),
    "p95": lambda row: _percentile_text(row.p95_ms, row.runs, 95),
    "p99": lambda row: _percentile_text(row.p99_ms, row.runs, 99),
    "runs/s": lambda row: format_count(row.throughput),
    "real time": lambda row: format_speed(row.times_real_time),
    "encoder": lambda row: _share_text(row.encoder_share),
    "decoder": lambda row: _share_text(row.decoder_share),
    "TTFT": lambda row: format_ms(row.ttft_ms),
    "prompt/s": lambda row: format_count(row.prompt_tokens_per_second),
    "tokens/s": lambda row: format_count(row.tokens_per_second),
    "gap p99": lambda row: format_ms(row.between_tokens_p99_ms),
    "CPU time": lambda row: format_ms(row.cpu_ms),
    "speed-up": verdict_text,
    "saving": verdict_text,
    "interval": _interval_text,
    "outputs": _outputs_text,
    "KL": _kl_text,
    "nodes": _nodes_text,
    "load": lambda row: format_ms(row.load_ms),
    "first": lambda row: format_ms(row.first_run_ms),
    "memory": lambda row: format_size(row.peak_memory_bytes),
}


def column_names(result: Result) -> list[str]:
    """Return the columns that apply to a result, which leaves out those of other workloads."""
    hidden = {name for figures in ALL_FIGURES for name in figures.columns}
    hidden -= set(result.figures.columns)
    hidden |= {goal.ratio for goal in GOALS.values()} - {result.goal.ratio}
    if not result.has_remote_rows:
        hidden.add("host")
    if not any(row.part_shares for row in result.targets):
        hidden |= {"encoder", "decoder"}
    return [name for name in COLUMNS if name not in hidden]


# The details of one row


def _runtime_text(row: RaceRow) -> str:
    text = f"{row.provider} {row.runtime}"
    if row.ran_on:
        text += f" ({row.ran_on})"
    text += f" in {row.env}"
    if row.host:
        text += f" on {row.host} ({row.hardware})"
    return text


def _run_lines(row: RaceRow) -> list[str]:
    heading = f"{_runtime_text(row)}; {plural(row.runs, 'run')}"
    if row.parsed_target.io == "device":
        heading += ", with the tensors kept on the device"
    names = ["load", "first", "p95", "p99", "runs/s", "memory"]
    if row.cpu_nodes:
        names.append("nodes")
    figures = []
    for name in names:
        cell = COLUMNS[name](row)
        if cell != UNKNOWN:
            figures.append(f"{_LONG_NAMES.get(name, name)} {cell}")
    return [heading, "  ".join(figures)]


def _token_lines(row: RaceRow) -> list[str]:
    prompt_rate = format_count(row.prompt_tokens_per_second)
    speed = f"first token after {format_ms(row.ttft_ms)} ({prompt_rate} prompt tokens/s)"
    if row.tokens_per_second:
        speed += (
            f", then {format_rate(row.tokens_per_second)}; between tokens "
            f"p50 {format_ms(row.between_tokens_p50_ms)}, "
            f"p95 {format_ms(row.between_tokens_p95_ms)}, "
            f"p99 {format_ms(row.between_tokens_p99_ms)}"
        )
    runs = f"{plural(row.runs, 'generation')} of {format_ms(row.median_ms)}"
    figures = "  ".join(f"{name} {COLUMNS[name](row)}" for name in ("load", "memory", "nodes"))
    return [speed, f"{_runtime_text(row)}; {runs}; {figures}"]


def describe_audio_speed(
    times_real_time: float | None, part_shares: Mapping[str, float] | None
) -> str:
    """Return "" for a model that has neither audio nor parts."""
    sentences = []
    if times_real_time:
        sentences.append(f"The model runs at {format_speed(times_real_time)} real time.")
    if part_shares:
        shares = " and ".join(f"{share:.0%} in the {name}" for name, share in part_shares.items())
        sentences.append(f"A run spends {shares}.")
    return " ".join(sentences)


def cost_lines(row: RaceRow) -> list[str]:
    """Say what a run costs in processor time, in other steps, and in memory for the data."""
    lines = []
    if row.cpu_ms and row.throughput:
        cores = row.cpu_ms * row.throughput / 1000
        line = f"A run takes {format_ms(row.cpu_ms)} of processor time, on {cores:.1f} cores."
        if row.idle_cores and row.idle_cores > _MAX_IDLE_CORES:
            line += f" Idle threads then spin on {row.idle_cores:.1f}"
            line += "." if row.parsed_target.spin is False else "; try spin=false."
        lines.append(line)
    if row.steps_ms:
        lines.append(describe_steps(row.steps_ms, row.median_ms))
    if growth := row.growth:
        before = format_size(growth.before_bytes)
        after = format_size(growth.after_bytes)
        line = f"Over the data's shapes, memory goes from {before} to {after}."
        has_grown = growth.after_bytes > _MAX_GROWTH * growth.before_bytes
        if has_grown and row.parsed_target.arena is not False:
            line += " The arena keeps what the largest needed; try arena=false."
        elif (row.peak_memory_bytes or 0) > _MAX_GROWTH * growth.after_bytes:
            line += f" Its peak is {format_size(row.peak_memory_bytes)}."
        lines.append(line)
    return lines


def _errors_text(parity: Parity) -> str:
    figures = {
        "error": parity.max_abs_error,
        "relative": parity.max_rel_error,
        "top-1": parity.top1_agreement,
    }
    parts = [f"{name} {figure:.3g}" for name, figure in figures.items() if figure is not None]
    if parity.cosine is not None:
        parts.append(f"cosine {parity.cosine:.6f}")
    parts.append(f"NaN {parity.nan_count}  Inf {parity.inf_count}")
    return "  ".join(parts)


def _tensor_lines(parity: Parity) -> list[str]:
    """Describe how a target's output tensors compare with the reference's."""
    is_unchecked = not parity.compared and parity.status != "nondeterministic"
    lines = []
    if parity.status != "reference" and not is_unchecked:
        lines.append(_errors_text(parity))
    if parity.reason:
        status = "unchecked" if is_unchecked else parity.status
        lines.append(f"{status}: " + parity.reason)
    if parity.arithmetic:
        precision = parity.arithmetic.upper()
        note = f"It computes in {precision} by default, and the tolerance allows for that."
        if parity.status == "differ":
            note += " For float32, try precision=fp32."
        lines.append(note)
    return lines


def parity_lines(parity: Parity) -> list[str]:
    scores = parity.grade
    if not scores:
        return _tensor_lines(parity)
    summary = scores.summary
    if not scores.sure:
        summary += " (too few to be sure)"
    lines = [summary]
    if scores.reason:
        lines.append("differ: " + scores.reason)
    return lines


def device_text(device: DeviceUse) -> str:
    readings = {"% load": device.load_percent, " W": device.power_w, " mJ a run": device.energy_mj}
    known = [f"{figure:.3g}{unit}" for unit, figure in readings.items() if figure is not None]
    return "  ".join([device.name, f"peak {format_size(device.peak_memory_bytes)}", *known])


def row_details(row: RaceRow) -> list[str]:
    """Return lines with all that is known of a row, or only its error if it failed."""
    if row.error and not row.incomplete:
        return [row.error]
    if not row.runs:
        return ["Not measured."] if row.incomplete else []
    lines = _token_lines(row) if row.ttft_ms else _run_lines(row)
    if speed := describe_audio_speed(row.times_real_time, row.part_shares):
        lines.insert(0, speed)
    if row.interval:
        low, high = row.interval
        ratio = goal_or_latency(row.goal).ratio
        lines.append(f"The {ratio} is between {low:.3g}× and {high:.3g}×.")
    if row.parity:
        lines += parity_lines(row.parity)
    lines += cost_lines(row)
    if row.device:
        lines.append(device_text(row.device))
    lines += cpu_ops_text(op for _, op in row.cpu_nodes)
    return lines


# The conclusion


def _are_one_target(rows: Sequence[RaceRow]) -> bool:
    return all(row.parsed_target == rows[0].parsed_target for row in rows)


def _winners_by_shape(result: Result) -> str:
    winners = [f"{winner or 'none'} at {shape}" for shape, winner in result.winners.items()]
    text = f"Winners: {'; '.join(winners)}."
    if result.stopped:
        return join_advice(["Incomplete.", result.stopped, text])
    return text


def _why_nothing_was_compared(result: Result, rows: Sequence[RaceRow]) -> str:
    if any(row.parity and row.parity.status == "nondeterministic" for row in rows):
        return "No winner: no value was compared, since the outputs are random."
    if result.lacks_reference:
        return "No winner: no value was compared with the original model's."
    return "No winner: no value was compared. Try a real input."


def _why_no_winner(result: Result) -> str:
    correct = [row for row in result.targets if row.status == "ok" and not row.differs]
    if not correct:
        return "No winner: no target ran with the right answer."
    if _are_one_target(result.targets):
        return Advice("There is no second target, so no winner. Add one with ", Setting.TARGET, ".")
    if all(row.unchecked for row in correct):
        return _why_nothing_was_compared(result, correct)
    if _are_one_target(correct):
        return f"No winner: only {correct[0].target} ran with the right answer."
    if any(row.verdict is None for row in correct):
        return "No winner: there were too few samples."
    if any(is_noisy(row) for row in correct):
        return "No winner: the measurement is too noisy to tell."
    return "No winner: the best are too close to call."


def conclusion(result: Result) -> str:
    """Name the winner, or say why there is none."""
    if result.winner:
        return f"Winner: {result.winner}, {result.goal.best} with the right answer."
    if any(result.winners.values()):
        return _winners_by_shape(result)
    if result.stopped:
        return "Incomplete, so no winner. " + result.stopped
    return _why_no_winner(result)
