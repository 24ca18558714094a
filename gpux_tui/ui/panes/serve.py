"""Starting the server, watching it, putting load on it, and exporting it."""

from collections import deque
from collections.abc import Sequence
from functools import partial

from rich.text import Text
from textual.app import ComposeResult

from gpux_tui.base.advice import Setting, join_advice
from gpux_tui.base.errors import explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.export.exporting import export
from gpux_tui.project.project import Project
from gpux_tui.project.trust import require_trusted
from gpux_tui.serve.child import ChildServer
from gpux_tui.serve.curl import example_line
from gpux_tui.serve.events import ServerEvent
from gpux_tui.serve.load import report
from gpux_tui.serve.load.measuring import LoadOptions, LoadResult, load_project
from gpux_tui.serve.request_log import KEPT_REQUESTS, LoggedRequest
from gpux_tui.ui.advice import setting
from gpux_tui.ui.background import MEASURE, BackgroundJob, BackgroundJobs
from gpux_tui.ui.bars import safe, toned
from gpux_tui.ui.dialogs import Notice
from gpux_tui.ui.keys import keys
from gpux_tui.ui.panes import serve_forms, serve_tables
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.panes.serve_charts import Reading, live_charts
from gpux_widgets.frames import Grid, Horizontal, Vertical
from gpux_widgets.lines import TextView
from gpux_widgets.plot import Plot
from gpux_widgets.table import LongTable

_POLL_SECONDS = 1
_MAX_READINGS = 90
_MAX_MESSAGES = 50
_VIEWS = ("live", "load", "log")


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
    SETTING_WORDS = {
        Setting.DATA: setting("data", "o"),
        Setting.BUDGET: setting("seconds", "o"),
    }
    BINDINGS = keys(
        ("s", "toggle_server", "Start/stop", "Start or stop the server"),
        ("l", "load_test", "Load", "Find the highest request rate that the server can sustain"),
        ("o", "options", "Options", "Set the load test's p99, rate, seconds and data"),
        ("v", "view", "View", "Switch between the live plots, the load test and the requests"),
        ("c", "copy", "Curl", "Copy a curl line for this model"),
        ("e", "export", "Export", "Write the project as a folder, or for Triton or Ray"),
    )

    def __init__(self, background: BackgroundJobs) -> None:
        super().__init__(background)
        self.view = TextView(title="Server")
        self.first = self.view
        self.plots = [Plot(placeholder="no requests yet") for _ in range(4)]
        self.load_plot = Plot(placeholder="Press l to start a load test")
        self.rates_table = LongTable("Rates", "none tried yet")
        self.requests_table = LongTable("Requests", "no requests yet", id="log")
        self.server: ChildServer | None = None
        self.curl = ""  # This is set once the server is ready.
        self.readings: deque[Reading] = deque(maxlen=_MAX_READINGS)
        self.logged: list[LoggedRequest] = []  # The newest is first.
        self.options = LoadOptions()
        self._messages: deque[Text] = deque(maxlen=_MAX_MESSAGES)
        # A load test that runs against this pane's server must stop with it.
        self._server_load_test: BackgroundJob | None = None
        self._switch_view("live")

    def compose(self) -> ComposeResult:
        live = Grid(*self.plots, id="live")
        load = Vertical(self.load_plot, self.rates_table, id="load")
        yield self.view
        yield Horizontal(live, load, self.requests_table)

    def on_mount(self) -> None:
        self._timer = self.set_interval(_POLL_SECONDS, self._poll, pause=True)

    def on_unmount(self) -> None:
        if self.server:
            self.server.stop(patience=1)

    def reset(self) -> None:
        self._stop_server()
        self.options = LoadOptions()
        self._clear()
        self._show_load(None)
        self._switch_view("live")
        self._show_status()

    def _clear(self) -> None:
        self._messages.clear()
        self.readings.clear()
        self._show_plots()
        self._show_requests([])

    def _switch_view(self, view: str) -> None:
        self._view = view
        for name in _VIEWS:
            self.set_class(name == view, f"-{name}")

    def action_view(self) -> None:
        if self.has_class("-wide"):  # A wide pane always shows the log, beside the other views.
            self._switch_view("live" if self._view == "load" else "load")
        else:
            index = (_VIEWS.index(self._view) + 1) % len(_VIEWS)
            self._switch_view(_VIEWS[index])

    def fail(self, error: Exception) -> None:
        self._add_message(explain(error), "error")

    def _add_message(self, message: object, level: str = "") -> None:
        self._messages.appendleft(self.advised(message, level))
        self._show_status()

    def _status_lines(self) -> list[Text]:
        if self.server is None:
            return [Text("Stopped. Press s to start the server.", "dim")]
        if not self.curl:
            return [Text("Starting. Press s to stop the server.", "dim")]
        if not self.readings:
            health = toned(f"✓ {self.server.banner}", "success")
        elif problem := self.readings[-1]["problem"]:
            health = toned(f"✗ Unhealthy. {problem}", "error")
        else:
            requests = plural(self.readings[-1]["requests"], "request")
            health = toned(f"✓ {self.server.banner}; {requests}", "success")
        return [health, safe(self.curl)]

    def _show_status(self) -> None:
        self.view.show([*self._status_lines(), *self._messages], keep_place=True)

    def action_toggle_server(self) -> None:
        if self.server:
            self._stop_server()
        elif "server" not in self.tasks.running:
            self.when_trusted(self._start_server)

    def _start_server(self, project: Project) -> None:
        require_trusted(project)
        flags = ["--trust"] if project.task_code else []
        server = ChildServer(project.location, flags)
        self.server = server

        def work(job: Job) -> str:
            on_event = partial(self.tasks.post, job, self._take_event, server)
            server.wait(job, on_event)
            return example_line(project, server.url, job)

        def done(curl: str) -> None:
            self.curl = curl
            self._timer.resume()
            self._show_status()

        def failed(error: Exception) -> None:
            self._stop_server()
            self.fail(error)

        self._clear()
        label = "Starting the server"
        self.tasks.start("server", work, done, failed, label, on_cancel=self._stop_server)
        self._show_status()

    def _take_event(self, server: ChildServer, event: ServerEvent | None) -> None:
        """Show an event from a server. None means that its process has ended."""
        if server is not self.server:  # It has been stopped since it sent this.
            return
        if event:
            level = event.event if event.event in ("warning", "error") else ""
            self._add_message(event, level)
        else:
            self._stop_server()
            self._add_message("The server ended by itself.", "error")

    def _stop_server(self) -> None:
        server = self.server
        if server is None:
            return
        self.server = None
        self.curl = ""
        self._timer.pause()
        self.tasks.cancel("metrics")
        if self.tasks.running.get(MEASURE) is self._server_load_test:
            self.tasks.cancel(MEASURE)
        self.work("server", lambda _: server.stop(), lambda _: None, "Stopping the server")
        self._show_status()

    def _poll(self) -> None:
        server = self.server
        if server is None or "metrics" in self.tasks.running:
            return
        last_number = self.logged[0].number if self.logged else 0

        def work(_job: Job) -> tuple[Reading | None, list[LoggedRequest]]:
            return server.metrics(), server.requests_after(last_number)

        self.work("metrics", work, self._take_poll)

    def _take_poll(self, polled: tuple[Reading | None, list[LoggedRequest]]) -> None:
        reading, new_requests = polled
        if reading:
            self.readings.append(reading)
            self._show_status()
            self._show_plots()
        if new_requests:
            newest_first = [*reversed(new_requests), *self.logged]
            self._show_requests(newest_first[:KEPT_REQUESTS])

    def _show_plots(self) -> None:
        for plot, chart in zip(self.plots, live_charts(list(self.readings)), strict=True):
            plot.show(chart)

    def _show_requests(self, logged: list[LoggedRequest]) -> None:
        self.logged = logged
        serve_tables.show_requests(self.requests_table, logged)

    def _show_load(self, result: LoadResult | None) -> None:
        self.load_plot.show(report.latency_chart(result))
        serve_tables.show_rates(self.rates_table, result)

    def action_options(self) -> None:
        def choose(values: list[str]) -> None:
            self.options = serve_forms.load_options(values)
            self.action_load_test()

        self.ask(serve_forms.load_form(self.options), choose)

    def action_load_test(self) -> None:
        self.when_trusted(self._start_load_test)

    def _start_load_test(self, project: Project) -> None:
        """Put load on the pane's server if that is ready, else on one started for the test."""
        url = self.server.url if self.server and self.curl else None
        options = self.options

        def work(job: Job) -> LoadResult:
            show_progress = partial(self.tasks.post, job, self._show_load)
            return load_project(project, url, options, job, show_progress)

        def done(result: LoadResult) -> None:
            self._show_load(result)
            sentences = [*report.conclusion(result), f"It cycled through {result.sample}."]
            self._add_message(join_advice(sentences))

        has_started = self.measure("Load test", work, done)
        if has_started:
            self._server_load_test = self.tasks.running[MEASURE] if url else None
            self._show_load(None)
            self._switch_view("load")

    def action_export(self) -> None:
        self.when_trusted(self._ask_and_export)

    def _ask_and_export(self, project: Project) -> None:
        def start(values: list[str]) -> None:
            folder, options = serve_forms.export_options(values)
            work = partial(export, project, folder, options)
            self.measure("Export", work, lambda exported: show_summary(exported.summary))

        def show_summary(summary: Sequence[str]) -> None:
            lines = [self.advice(line) for line in summary]
            self.app.push_screen(Notice("Export", lines))

        self.ask(serve_forms.export_form(project), start)

    def action_copy(self) -> None:
        if self.curl:
            self.app.copy_to_clipboard(self.curl)
            self.tell("Copied the curl line.")
        else:
            self.tell("Start the server first, with s.")
