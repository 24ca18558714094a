"""A result as a file: a report, JSON with everything, or a table as CSV."""

import csv
import io
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from gpux_tui.base.files import write_atomically
from gpux_tui.base.text import format_dims, printable
from gpux_tui.bench.history import own_files
from gpux_tui.bench.race_report import race_report
from gpux_tui.bench.results import RaceRow, Result
from gpux_tui.outputs.saving import spreadsheet_text
from gpux_tui.project.project import Project
from gpux_tui.project.protection import Read
from gpux_tui.reports.saving import ReportFile

_SUFFIXES = (".html", ".json", ".csv", ".md")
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
    record["cpu_ms"] = row.cpu_ms
    record["goal"] = result.goal.name
    return record


def _to_csv(result: Result) -> bytes:
    records = [_csv_record(result, row) for row in result.targets]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(records[0].keys())
    for record in records:
        writer.writerow(_csv_cell(value) for value in record.values())
    return buffer.getvalue().encode()


def history_reads() -> list[Read]:
    return [(file, "a run in the history") for file in own_files()]


def exporter(
    path: Path,
    project: Project | None = None,
    targets: Iterable[str] = (),
    given: str | None = None,
    include_private: bool = False,
) -> Callable[[Result], None]:
    """Check a path, and return the function that writes a result to it.

    Call it before the race, so that neither a measurement nor a file is lost to a mistyped name.
    The files of the project, the targets and the given input are never overwritten.
    """
    file = ReportFile(path, include_private)
    file.check(project, inputs=[given], targets=targets, reads=history_reads(), suffixes=_SUFFIXES)

    def write(result: Result) -> None:
        if file.suffix == ".csv":
            write_atomically(path, _to_csv(result))
        else:
            file.write(result, partial(race_report, result, include_private))

    return write
