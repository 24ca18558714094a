"""Starting the server, watching it, putting load on it, and exporting it."""

import time
from collections import deque
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_ms
from gpux_tui.export.exporting import export
from gpux_tui.project.project import Project
from gpux_tui.serve.calls import example_line
from gpux_tui.serve.child import ChildServer
from gpux_tui.serve.events import ServerEvent
from gpux_tui.serve.load import report
from gpux_tui.serve.load.measuring import LoadOptions, LoadResult, load_project
from gpux_tui.serve.load.search import latest
from gpux_tui.serve.request_log import KEPT_REQUESTS, LoggedRequest
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import MEASURE, BackgroundJob, BackgroundJobs
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.dialogs import Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.panes import serve_forms
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.panes.serve_charts import Reading, live_charts
from gpux_widgets.frames import Grid, Horizontal, Vertical
from gpux_widgets.lines import TextView
from gpux_widgets.plot import Plot
from gpux_widgets.table import Column, LongTable

_POLL_SECONDS = 1
_READINGS = 90
_VIEWS = ("live", "load", "log")  # a wide pane always shows the last
_STEP_COLUMNS = {
    "rate/s": Column("rate/s", 6, right=True),
    "achieved/s": Column("achieved/s", 10, right=True, spare=2),
    "p50": Column("p50", 8, right=True, spare=1),
    "p99": Column("p99", 10, right=True),
    "errors": Column("errors", 6, right=True, spare=3),
    "": Column("", 13),
}
_LOG_COLUMNS = (
    Column("time", 8),
    Column("status", 6),
    Column("route", 12, grows=True, keeps_end=True),
    Column("took", 8, right=True),
)


class ServePane(Pane):
    DEFAULT_CSS = """
    ServePane {
        TextView { height: 7; }
        Horizontal { height: 1fr; }
        #live { grid-size: 2 2; }
        #live, #load, #log { width: 1fr; display: none; }
        #load { layout: horizontal; }
        #load LongTable { width: 37; }
        &.-live #live, &.-load #load, &.-log #log { display: block; }
    }
    ServePane.-wide {
        TextView { height: 8; }
        #log { display: block; width: 44; }
        &.-log #live { display: block; }
        #load { layout: vertical; }
        #load LongTable { width: 1fr; height: 40%; }
    }
    """
    FLAGS = {
        "--data": setting("data", "o"),
        "--rate": setting("rate", "o"),
        "--p99": setting("p99 limit", "o"),
        "--budget": setting("seconds", "o"),
    }
    BINDINGS = keys(
        ("s", "toggle_server", "Start/stop", "Start or stop the server"),
        ("l", "load_test", "Load", "Find the highest request rate that the server can sustain"),
        ("o", "options", "Options", "Set the load test's p99, rate, seconds and data"),
        ("v", "view", "View", "Switch between the live plots, the load test and the requests"),
        ("c", "copy", "Curl", "Copy a curl line for this model"),
        ("e", "export", "Export", "Write the project as a folder, or for Triton or Ray"),
    )

    def __init__(self, tasks: BackgroundJobs) -> None:
        super().__init__(tasks)
        self.first = self.view = TextView(title="Server")
        self.plots = [Plot(placeholder="no requests yet") for _ in range(4)]
        self.load_plot = Plot(placeholder="Press l to start a load test")
        self.steps = LongTable("Rates", "none tried yet")
        self.requests = LongTable("Requests", "no requests yet", id="log")
        self.server: ChildServer | None = None
        self.curl = ""  # set once the server is ready
        self.readings: deque[Reading] = deque(maxlen=_READINGS)
        self.logged: list[LoggedRequest] = []  # the newest first
        self.options = LoadOptions()
        self._messages: deque[Text] = deque(maxlen=50)
        self._load_on_server: BackgroundJob | None = (
            None  # a load test, which stops with the server
        )
        self._switch("live")

    def compose(self) -> ComposeResult:
        live, load = Grid(*self.plots, id="live"), Vertical(self.load_plot, self.steps, id="load")
        yield from (self.view, Horizontal(live, load, self.requests))

    def on_mount(self) -> None:
        self._timer = self.set_interval(_POLL_SECONDS, self._poll, pause=True)

    def on_unmount(self) -> None:
        if self.server:
            self.server.stop(patience=1)

    def reset(self) -> None:
        self._stop()
        self.options = LoadOptions()
        self._clear()
        self._show_load(None)
        self._switch("live")
        self._show()

    def _clear(self) -> None:
        self._messages.clear()
        self.readings.clear()
        self._show_plots()
        self._show_requests([])

    def _switch(self, view: str) -> None:
        self._view = view
        for name in _VIEWS:
            self.set_class(name == view, f"-{name}")

    def action_view(self) -> None:
        views = _VIEWS[:-1] if self.has_class("-wide") else _VIEWS
        self._switch(
            views[(views.index(self._view) + 1) % len(views) if self._view in views else 1]
        )

    def fail(self, error: Exception) -> None:
        self._add(explain(error), "error")

    def _add(self, message: object, level: str = "") -> None:
        self._messages.appendleft(self.advised(message, level))
        self._show()

    def _show(self) -> None:
        head = [Text("Stopped. Press s to start the server.", "dim")]
        if self.server and self.curl:
            total = f"; {self.readings[-1]['requests']:,} requests" if self.readings else ""
            head = [toned(f"✓ {self.server.banner}{total}", "success"), safe(self.curl)]
            if problem := self.readings and self.readings[-1]["problem"]:
                head[0] = toned(f"✗ Unhealthy. {problem}", "error")
        elif self.server:
            head = [Text("Starting. Press s to stop the server.", "dim")]
        self.view.show([*head, *self._messages], keep_place=True)

    def action_toggle_server(self) -> None:
        if self.server:
            self._stop()
        elif "server" not in self.tasks.running:
            self.when_open(self._start)

    def _start(self, project: Project) -> None:
        server = self.server = ChildServer(project.location)

        def work(job: Job) -> str:
            server.wait(job, partial(self.tasks.post, job, self._on_event, server))
            return example_line(project, server.url, job)

        def failed(error: Exception) -> None:
            self._stop()
            self.fail(error)

        self._clear()
        self.tasks.start("server", work, self._started, failed, "Starting the server", self._stop)
        self._show()

    def _started(self, curl: str) -> None:
        self.curl = curl
        self._timer.resume()
        self._show()

    def _on_event(self, server: ChildServer, event: ServerEvent | None) -> None:
        if server is not self.server:  # the last words of one that was stopped
            return
        if event:
            self._add(event, event.event if event.event in ("warning", "error") else "")
        else:
            self._stop()
            self._add("The server ended by itself.", "error")

    def _stop(self) -> None:
        server, self.server, self.curl = self.server, None, ""
        if server:
            self._timer.pause()
            is_loaded = self.tasks.running.get(MEASURE) is self._load_on_server
            self.tasks.cancel("metrics", *[MEASURE] * is_loaded)
            label = "Stopping the server"
            self.work("server", lambda _: server.stop(), lambda _: None, label)
            self._show()

    def _poll(self) -> None:
        if (server := self.server) and "metrics" not in self.tasks.running:
            last = self.logged[0].number if self.logged else 0
            self.work(
                "metrics",
                lambda _: (server.metrics(), server.requests_after(last)),
                self._on_reading,
            )

    def _on_reading(self, found: tuple[Reading | None, list[LoggedRequest]]) -> None:
        reading, requests = found
        if reading:
            self.readings.append(reading)
            self._show()
            self._show_plots()
        if requests:
            self._show_requests([*reversed(requests), *self.logged][:KEPT_REQUESTS])

    def _show_plots(self) -> None:
        for plot, chart in zip(self.plots, live_charts(list(self.readings)), strict=True):
            plot.show(chart)

    def _show_requests(self, logged: list[LoggedRequest]) -> None:
        def row(index: int) -> list[Text | str]:
            entry = logged[index]
            status = toned(entry.status, "error" if entry.status >= 400 else "success")
            route = entry.path if entry.method == "POST" else f"{entry.method} {entry.path}"
            at = time.strftime("%H:%M:%S", time.localtime(entry.time))
            return [at, status, safe(route), format_ms(entry.ms)]

        self.logged = logged
        self.requests.show(_LOG_COLUMNS, len(logged), row)

    def _show_load(self, result: LoadResult | None) -> None:
        self.load_plot.show(report.latency_chart(result))
        steps = latest(result.steps) if result else []
        rows = [[report.COLUMNS[name](step) for name in _STEP_COLUMNS] for step in steps]
        self.steps.show_rows(list(_STEP_COLUMNS.values()), rows)

    def action_options(self) -> None:
        def choose(values: list[str]) -> None:
            self.options = serve_forms.load_options(values)
            self.action_load_test()

        self.ask(serve_forms.load_form(self.options), choose)

    def action_load_test(self) -> None:
        self.when_open(self._load_test)

    def _load_test(self, project: Project) -> None:
        """Against the pane's server if that is ready, else one that is started for the test."""
        url, options = self.server.url if self.server and self.curl else None, self.options

        def work(job: Job) -> LoadResult:
            show = partial(self.tasks.post, job, self._show_load)
            return load_project(project, url, options, job, show)

        def done(result: LoadResult) -> None:
            self._show_load(result)
            self._add(" ".join([*report.conclusion(result), f"It cycled through {result.sample}."]))

        if self.measure("Load test", work, done):
            self._load_on_server = self.tasks.running[MEASURE] if url else None
            self._show_load(None)
            self._switch("load")

    def action_export(self) -> None:
        def start(project: Project, values: list[str]) -> None:
            folder, options = serve_forms.export_options(values)
            self.measure(
                "Export",
                partial(export, project, folder, options),
                lambda exported: self.app.push_screen(
                    Notice("Export", [*map(self.advice, exported.summary)])
                ),
            )

        self.when_open(lambda p: self.ask(serve_forms.export_form(p), partial(start, p)))

    def action_copy(self) -> None:
        if self.curl:
            self.app.copy_to_clipboard(self.curl)
        self.tell("Copied the curl line." if self.curl else "Start the server first, with s.")
