"""REPORT.md: what an export holds, what was measured and on what, and how to run it."""

from collections.abc import Sequence
from datetime import date

from gpux_tui.base.text import format_size, markdown_table, markdown_text, plural
from gpux_tui.base.version import VERSION
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.bench.report import COLUMNS, column_names
from gpux_tui.bench.results import Result
from gpux_tui.engine.machine.hardware import read_hardware
from gpux_tui.export.checking import TrialRun
from gpux_tui.export.folder import PackedProject
from gpux_tui.model.reading import Model
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import variant_of

FILE = "REPORT.md"
_SHOWN_COLUMNS = ("p50", "p95", "real time", "TTFT", "tokens/s", "speed-up", "outputs", "memory")
_HASH_DIGITS = 16


def _bullets(lines: Sequence[str]) -> list[str]:
    return [f"- {markdown_text(line)}" for line in lines]


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", f"## {title}", "", *lines]


def _how_made(target: Target, has_unsigned_weights: bool) -> str:
    variant = variant_of(target)
    if not variant and not has_unsigned_weights:
        return "unchanged"
    text = f"the variant {variant}" if variant else "the original"
    if variant and target.keep:
        text += f", with {plural(len(target.kept), 'layer')} kept in higher precision"
    if has_unsigned_weights:
        text += ", with unsigned weights"
    return text


def _size_and_hash(model: Model) -> str:
    return f"{format_size(model.size_bytes)}, hash {model.content_hash()[:_HASH_DIGITS]}"


def model_facts(original: Project, packed: PackedProject) -> list[str]:
    facts = []
    parts: list[str | None] = [*original.model.parts] or [None]
    for part, before, after in zip(
        parts, original.model.pieces, packed.project.model.pieces, strict=True
    ):
        target = packed.original_target.for_part(part) if part else packed.original_target
        how_made = _how_made(target, part in packed.unsigned_parts)
        facts.append(f"{(part or 'model').title()}: {how_made}; {_size_and_hash(after)}")
        facts.append(f"Original: {before.path.name}; {_size_and_hash(before)}")
    return [*facts, f"Target: {packed.project.target}"]


def batching_fact(batching: BatchPolicy) -> str:
    if batching.max_rows == 1:
        return "Batching: off"
    padding = ", padded" if batching.padding else ""
    return f"Batching: up to {batching.max_rows} rows{padding}"


def _machine_facts(trial: TrialRun) -> list[str]:
    hardware = read_hardware()
    cpu = hardware.cpu
    cores = plural(cpu.usable_cores, "core")
    gpus = [f"GPU: {gpu.name} ({gpu.driver})" for gpu in hardware.gpus]
    packages = trial.installation.packages
    runtimes = [f"{name} {version}" for name, version in packages.items() if "onnxruntime" in name]
    return [
        f"Processor: {cpu.model}, {cores} ({' '.join(cpu.features)})",
        *gpus,
        f"Software: {hardware.system}; {', '.join(runtimes)}",
    ]


def _timing_tables(result: Result, titles: Sequence[str]) -> list[str]:
    """Return the lines of a table for each shape that was timed."""
    columns = [name for name in column_names(result) if name in _SHOWN_COLUMNS]
    inputs = result.figures.own_input or result.sample or f"{result.conditions['inputs']} inputs"
    lines = []
    for shape, rows in result.by_shape.items():
        table = []
        for title, row in zip(titles, rows, strict=False):
            cells = [COLUMNS[name](row) for name in columns]
            table.append([title, *cells])
        caption = f"Timed on {inputs}, at {shape}." if shape else f"Timed on {inputs}."
        lines += [markdown_text(caption), "", *markdown_table(["", *columns], table), ""]
    return lines


def _verdicts(original: Project, result: Result, titles: Sequence[str]) -> list[str]:
    data = original.config.evaluation.data
    data_name = original.path(data).name if data else "the built-in text"
    verdicts = []
    for title, row in zip(titles, result.targets, strict=False):
        if row.error:
            verdicts.append(f"{title}, failed: {row.error}")
        elif row.parity and row.parity.grade:
            verdicts.append(f"{title}, judged on {data_name}: {row.parity.grade.summary}")
        elif row.parity and row.parity.reason:
            verdicts.append(f"{title}: {row.parity.reason}")
    return verdicts


def _measurements(original: Project, result: Result | None, trial: TrialRun) -> list[str]:
    if result is None:
        return ["Nothing was measured.", ""]
    # The race has only the first of these rows if the export is the original on default CPU.
    titles = ["The original, on default CPU", f"This export, on {trial.target}"]
    warnings = [warning.message for warning in result.warnings]
    return _timing_tables(result, titles) + _bullets(_verdicts(original, result, titles) + warnings)


def report_text(
    original: Project,
    facts: Sequence[str],
    trial: TrialRun,
    result: Result | None,
    commands: Sequence[str],
    notes: Sequence[str],
) -> str:
    title = markdown_text(f"{original.name} {original.config.version}")
    lines = [f"# {title}", "", f"Exported on {date.today()} by gpux-tui {VERSION}.", ""]
    lines += _bullets(facts)
    lines += _section("Run it", ["From this folder:", "", "```sh", *commands, "```"])
    measured = _measurements(original, result, trial) + _bullets(_machine_facts(trial))
    lines += _section("What was measured", measured)
    if notes:
        lines += _section("What does not carry over", _bullets(notes))
    return "\n".join(lines) + "\n"
