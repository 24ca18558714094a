"""The Serve pane's two tables: the requests, and the rates of a load test."""

import time
from collections.abc import Sequence

from gpux_tui.base.text import format_ms
from gpux_tui.serve.load import report
from gpux_tui.serve.load.measuring import LoadResult
from gpux_tui.serve.load.search import latest
from gpux_tui.serve.request_log import LoggedRequest
from gpux_tui.ui.bars import safe, toned
from gpux_widgets.table import Cells, Column, LongTable

_REQUEST_COLUMNS = (
    Column("time", 8),
    Column("status", 6),
    Column("route", 12, grows=True, keeps_end=True),
    Column("took", 8, right=True),
)
_RATE_COLUMNS = (  # Each title is a key of report.COLUMNS.
    Column("rate/s", 6, right=True),
    Column("achieved/s", 10, right=True, spare=2),
    Column("p50", 8, right=True, spare=1),
    Column("p99", 10, right=True),
    Column("errors", 6, right=True, spare=3),
    Column("", 13),
)


def _request_cells(request: LoggedRequest) -> Cells:
    clock_time = time.strftime("%H:%M:%S", time.localtime(request.time))
    status = toned(request.status, "error" if request.status >= 400 else "success")
    route = request.path if request.method == "POST" else f"{request.method} {request.path}"
    return [clock_time, status, safe(route), format_ms(request.ms)]


def show_requests(table: LongTable, requests: Sequence[LoggedRequest]) -> None:
    table.show(_REQUEST_COLUMNS, len(requests), lambda index: _request_cells(requests[index]))


def show_rates(table: LongTable, result: LoadResult | None) -> None:
    rows = []
    if result:
        for step in latest(result.steps):
            rows.append([report.COLUMNS[column.title](step) for column in _RATE_COLUMNS])
    table.show_rows(_RATE_COLUMNS, rows)
