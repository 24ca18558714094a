"""A result as a file: JSON with everything, or a table as CSV or Markdown."""

import csv
import io
from collections.abc import Callable, Iterable
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import write_atomically
from gpux_tui.base.records import to_json
from gpux_tui.base.text import format_dims, markdown_table, markdown_text, printable
from gpux_tui.bench.history import own_files
from gpux_tui.bench.report import COLUMNS, column_names, conclusion
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.outputs.saving import spreadsheet_text
from gpux_tui.project.project import Project
from gpux_tui.project.protection import protect

_FIGURES = (
    "status",
    "provider",
    "env",
    "median_ms",
    "p95_ms",
    "p99_ms",
    "throughput",
    "runs",
    "speedup",
    "verdict",
    "load_ms",
    "first_run_ms",
    "peak_memory_bytes",
    "node_share",
    "error",
    "attention_on_cpu",
)
_OF_GENERATIONS = (
    *("ttft_ms", "prompt_tokens_per_second", "tokens_per_second"),
    *("between_tokens_p50_ms", "between_tokens_p95_ms", "between_tokens_p99_ms"),
)
_PARITY = (
    "max_abs_error",
    "max_rel_error",
    "cosine",
    "nan_count",
    "inf_count",
    "compared",
    "arithmetic",
)


def _cell(value: object) -> object:
    return spreadsheet_text(printable(value)) if isinstance(value, str) else value


def _generation_record(row: RaceRow) -> dict[str, object]:
    grade = row.parity and row.parity.grade
    return {name: getattr(row, name) for name in _OF_GENERATIONS} | {"kl": grade and grade.kl}


def _record(result: Result, row: RaceRow) -> dict[str, object]:
    return {
        "project": result.project,
        "target": row.target,
        "dims": format_dims(row.dims),
        **{name: getattr(row, name) for name in _FIGURES},
        "parity": row.parity and row.parity.status,
        **{name: row.parity and getattr(row.parity, name) for name in _PARITY},
        **(_generation_record(row) if result.generates else {}),
        **({"host": row.host} if "host" in column_names(result) else {}),
    }


def _csv(result: Result) -> bytes:
    records = [_record(result, row) for row in result.targets]
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [list(records[0]), *(map(_cell, record.values()) for record in records)]
    )
    return buffer.getvalue().encode()


def _markdown(result: Result) -> bytes:
    lines, names = [f"# {markdown_text(result.project)}", ""], column_names(result)
    for shape, rows in result.by_shape.items():
        cells = ([row.target, *(COLUMNS[name](row) for name in names)] for row in rows)
        lines += [markdown_text(shape), "", *markdown_table(["target", *names], cells), ""]
        lines += [
            f"- {markdown_text(row.target)} failed: {markdown_text(row.error)}"
            for row in rows
            if row.error and not row.incomplete
        ]
    lines += [f"- {markdown_text(notice.message)}" for notice in result.warnings]
    return "\n".join([*lines, "", markdown_text(conclusion(result)), ""]).encode()


def exporter(
    path: Path,
    project: Project | None = None,
    targets: Iterable[str] = (),
    given: str | None = None,
) -> Callable[[Result], None]:
    """Checked before a run, so that neither a measurement nor a file is lost to a mistyped name."""
    history = [(file, "a run in the history") for file in own_files()]
    protect(path, project, inputs=[given], targets=targets, reads=history)
    formats: dict[str, Callable[[Result], bytes]] = {
        ".json": to_json,
        ".csv": _csv,
        ".md": _markdown,
    }
    if path.suffix.lower() not in formats:
        raise GpuxError(f"Cannot tell a format from {path.name}.", "End it in .json, .csv or .md.")
    return lambda result: write_atomically(path, formats[path.suffix.lower()](result))
