"""REPORT.md: what an export holds, what was measured and on what, and how to run it."""

from collections.abc import Iterator, Sequence
from datetime import date

from gpux_tui.base.text import format_size, markdown_table, markdown_text
from gpux_tui.base.version import VERSION
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.bench.report import COLUMNS, column_names
from gpux_tui.bench.results import Result
from gpux_tui.engine.machine.hardware import read_hardware
from gpux_tui.export.checking import Served
from gpux_tui.export.folder import Packed
from gpux_tui.project.project import Project
from gpux_tui.providers.translation import variant_of

FILE = "REPORT.md"
_SHOWN = ("p50", "p95", "TTFT", "tokens/s", "speed-up", "outputs", "memory")


def _bullets(lines: Sequence[str]) -> Iterator[str]:
    return (f"- {markdown_text(line)}" for line in lines)


def model_facts(original: Project, packed: Packed, batching: BatchPolicy | None) -> list[str]:
    model, variant = packed.project.model, variant_of(packed.target)
    kept = f", with {len(packed.target.kept)} layers kept in higher precision" * bool(
        packed.target.keep
    )
    made = f"the variant {variant}{kept}" if variant else "unchanged"
    if packed.unsigned:
        made = f"{made if variant else 'the original'}, with unsigned weights"
    facts = [
        f"Model: {made}; {format_size(model.size_bytes)}, hash {model.content_hash()[:16]}",
        f"Original: {original.model.path.name}; {format_size(original.model.size_bytes)}, "
        f"hash {original.model.content_hash()[:16]}",
        f"Target: {packed.project.target}",
    ]
    if batching:
        rows = f"up to {batching.max_rows} rows{', padded' * bool(batching.padding)}"
        facts.append(f"Batching: {rows if batching.max_rows > 1 else 'off'}")
    return facts


def _machine(served: Served) -> list[str]:
    hardware = read_hardware()
    cpu = hardware.cpu
    runtimes = {n: v for n, v in served.installation.packages.items() if "onnxruntime" in n}
    return [
        f"Processor: {cpu.model}, {cpu.usable_cores} cores ({' '.join(cpu.features)})",
        *(f"GPU: {gpu.name} ({gpu.driver})" for gpu in hardware.gpus),
        f"Software: {hardware.system}; {', '.join(f'{n} {v}' for n, v in runtimes.items())}",
    ]


def _measured(original: Project, result: Result | None, served: Served) -> Iterator[str]:
    if result is None:
        yield from ("Nothing was measured.", "")
        return
    names = [name for name in column_names(result) if name in _SHOWN]
    inputs = result.sample or f"{result.conditions['inputs']} inputs"
    inputs = "a prompt from the built-in text" if result.generates else inputs
    titles = ["The original, on default CPU", f"This export, on {served.target}"]
    for shape, rows in result.by_shape.items():
        cells = (
            [t, *(COLUMNS[n](row) for n in names)] for t, row in zip(titles, rows, strict=False)
        )
        yield markdown_text(f"Timed on {inputs}{f', at {shape}' * bool(shape)}.")
        yield from ("", *markdown_table(["", *names], cells), "")
    data = original.config.evaluation.data
    source = original.path(data).name if data else "the built-in text"
    facts = []
    for title, row in zip(titles, result.targets, strict=False):
        if row.error:
            facts.append(f"{title}, failed: {row.error}")
        elif row.parity and row.parity.grade:
            facts.append(f"{title}, judged on {source}: {row.parity.grade.summary}")
        elif row.parity and row.parity.reason:
            facts.append(f"{title}: {row.parity.reason}")
    yield from _bullets([*facts, *(each.message for each in result.warnings)])


def report_text(
    original: Project,
    facts: Sequence[str],
    served: Served,
    result: Result | None,
    commands: Sequence[str],
    notes: Sequence[str],
) -> str:
    lines = [
        f"# {markdown_text(f'{original.name} {original.config.version}')}",
        "",
        f"Exported on {date.today()} by gpux-tui {VERSION}.",
        "",
        *_bullets(facts),
        *("", "## Run it", "", "From this folder:", "", "```sh", *commands, "```"),
        *("", "## What was measured", ""),
        *_measured(original, result, served),
        *_bullets(_machine(served)),
        *(("", "## What does not carry over", "", *_bullets(notes)) if notes else ()),
    ]
    return "\n".join([*lines, ""])
