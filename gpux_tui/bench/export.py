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

_ROW_FIELDS = (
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
_PARITY_FIELDS = (
    "max_abs_error",
    "max_rel_error",
    "cosine",
    "nan_count",
    "inf_count",
    "compared",
    "arithmetic",
)


def _csv_cell(value: object) -> object:
    return spreadsheet_text(printable(value)) if isinstance(value, str) else value


def _csv_record(result: Result, row: RaceRow) -> dict[str, object]:
    record: dict[str, object] = {
        "project": result.project,
        "target": row.target,
        "dims": format_dims(row.dims),
    }
    for name in _ROW_FIELDS:
        record[name] = getattr(row, name)
    record["parity"] = row.parity.status if row.parity else None
    for name in _PARITY_FIELDS:
        record[name] = getattr(row.parity, name) if row.parity else None
    for name in result.figures.extra_csv_fields:
        record[name] = getattr(row, name)
    if result.has_remote_rows:
        record["host"] = row.host
    return record


def _to_csv(result: Result) -> bytes:
    records = [_csv_record(result, row) for row in result.targets]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(records[0].keys())
    for record in records:
        writer.writerow(_csv_cell(value) for value in record.values())
    return buffer.getvalue().encode()


def _markdown_section(shape: str, rows: list[RaceRow], columns: list[str]) -> list[str]:
    """Return the table of one shape, followed by the errors of its rows."""
    table_rows = []
    for row in rows:
        cells = [COLUMNS[name](row) for name in columns]
        table_rows.append([row.target, *cells])
    lines = [markdown_text(shape), "", *markdown_table(["target", *columns], table_rows), ""]
    for row in rows:
        if row.error and not row.incomplete:
            lines.append(f"- {markdown_text(row.target)} failed: {markdown_text(row.error)}")
    return lines


def _to_markdown(result: Result) -> bytes:
    columns = column_names(result)
    lines = [f"# {markdown_text(result.project)}", ""]
    for shape, rows in result.by_shape.items():
        lines += _markdown_section(shape, rows, columns)
    lines += [f"- {markdown_text(warning.message)}" for warning in result.warnings]
    lines += ["", markdown_text(conclusion(result)), ""]
    return "\n".join(lines).encode()


_FORMATS: dict[str, Callable[[Result], bytes]] = {
    ".json": to_json,
    ".csv": _to_csv,
    ".md": _to_markdown,
}


def exporter(
    path: Path,
    project: Project | None = None,
    targets: Iterable[str] = (),
    given: str | None = None,
) -> Callable[[Result], None]:
    """Check a path, and return the function that writes a result to it.

    Call it before the race, so that neither a measurement nor a file is lost to a mistyped name.
    The files of the project, the targets and the given input are never overwritten.
    """
    history = [(file, "a run in the history") for file in own_files()]
    protect(path, project, inputs=[given], targets=targets, reads=history)
    serialize = _FORMATS.get(path.suffix.lower())
    if serialize is None:
        raise GpuxError(f"Cannot tell a format from {path.name}.", "End it in .json, .csv or .md.")
    return lambda result: write_atomically(path, serialize(result))
