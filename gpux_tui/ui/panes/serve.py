"""Starting the server, and watching it."""

import math
from collections import deque
from functools import partial
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Grid

from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_count, format_ms, format_size
from gpux_tui.project.project import Project
from gpux_tui.serve.child import ChildServer, example_body, example_path
from gpux_tui.serve.events import ServerEvent
from gpux_tui.ui.bars import safe
from gpux_tui.ui.keys import keys
from gpux_tui.ui.panes.pane import Pane
from gpux_tui.ui.tasks import Tasks
from gpux_widgets.charts import Chart, Series
from gpux_widgets.lines import TextView
from gpux_widgets.plot import Plot

_POLL_SECONDS = 1
_READINGS = 90


class ServePane(Pane):
    DEFAULT_CSS = """
    ServePane { TextView { height: 7; } Grid { grid-size: 2 2; height: 1fr; } }
    ServePane.-wide TextView { height: 10; }
    """
    BINDINGS = keys(
        ("s", "toggle_server", "Start/stop", "Start or stop the server"),
        ("l", "load_test", "Load test", "Send it requests from 16 clients for 10 seconds"),
        ("c", "copy", "Copy curl", "Copy a curl line for this model"),
    )

    def __init__(self, tasks: Tasks) -> None:
        super().__init__(tasks)
        self.first = self.view = TextView(title="Server")
        self.plots = [Plot(placeholder="no requests yet") for _ in range(4)]
        self.server: ChildServer | None = None
        self.curl = ""  # set once the server is ready
        self.readings: deque[dict[str, Any]] = deque(maxlen=_READINGS)
        self._messages: deque[Text] = deque(maxlen=50)

    def compose(self) -> ComposeResult:
        yield from (self.view, Grid(*self.plots))

    def on_mount(self) -> None:
        self._timer = self.set_interval(_POLL_SECONDS, self._poll, pause=True)

    def on_unmount(self) -> None:
        if self.server:
            self.server.stop(patience=1)

    def reset(self) -> None:
        self._stop()
        self._messages.clear()
        self.readings.clear()
        self._show_plots()
        self._show()

    def fail(self, error: Exception) -> None:
        self._add(explain(error), "error")

    def _add(self, message: object, level: str = "") -> None:
        self._messages.appendleft(self.toned(message, level))
        self._show()

    def _show(self) -> None:
        head = [Text("○ Stopped. Press s to start the server.", "dim")]
        if self.server and self.curl:
            total = f"; {self.readings[-1]['requests']:,} requests" if self.readings else ""
            head = [self.toned(f"● {self.server.banner}{total}", "success"), safe(self.curl)]
            if problem := self.readings and self.readings[-1]["problem"]:
                head[0] = self.toned(f"✗ Unhealthy. {problem}", "error")
        elif self.server:
            head = [Text("○ Starting. Press s to stop the server.", "dim")]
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
            try:
                return server.curl_line(example_body(project, job), example_path(project))
            except GpuxError as error:
                return f"No example request: {error.cause}"

        def failed(error: Exception) -> None:
            self._stop()
            self.fail(error)

        self._messages.clear()
        self.readings.clear()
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
            label = "Stopping the server"
            self.work("server", lambda _: server.stop(), lambda _: None, label)
            self._show()

    def _poll(self) -> None:
        if (server := self.server) and "metrics" not in self.tasks.running:
            self.work("metrics", lambda _: server.metrics(), self._on_reading)

    def _on_reading(self, reading: dict[str, Any] | None) -> None:
        if reading:
            self.readings.append(reading)
            self._show()
            self._show_plots()

    def _show_plots(self) -> None:
        readings = list(self.readings)
        ages = range(1 - len(readings), 1)

        def chart(title: str, show: Any, **lines: str) -> Chart:
            series = [
                Series(
                    name * (len(lines) > 1),
                    style,
                    ages,
                    [math.nan if r[key] is None else r[key] for r in readings],
                )
                for style, (name, key) in enumerate(lines.items())
            ]
            now = " / ".join(show(readings[-1][key]) for key in lines.values()) if readings else ""
            return Chart(
                title, series, "line", lambda age: f"{age:.0f} s", show, whole_x=True, note=now
            )

        sizes = readings[-1]["batch_sizes"] if readings else {}
        charts = (
            chart("Requests a second", format_count, rate="requests_per_s"),
            chart("Latency, p50 / p99", format_ms, p50="p50_ms", p99="p99_ms"),
            chart("Queue depth", format_count, depth="queue_depth"),
            Chart(
                "Batch sizes",
                [Series("", 0, [int(size) for size in sizes], list(sizes.values()))],
                "bars",
                format_count,
                whole_x=True,
            ),
        )
        if readings and readings[-1]["cache_bytes"] is not None:
            tokens = chart("Tokens a second", format_count, rate="tokens_per_s")
            charts = (tokens, *charts[1:3], chart("Cache memory", format_size, size="cache_bytes"))
        for plot, each in zip(self.plots, charts, strict=True):
            plot.show(each)

    def action_load_test(self) -> None:
        server, project = self.server, self.state.project
        if server and project and self.curl:
            self.measure(
                "Load test",
                lambda job: server.load_test(
                    example_body(project, job), job, route=example_path(project)
                ),
                self._add,
            )
        else:
            self.tell("Start the server first, with s.")

    def action_copy(self) -> None:
        if self.curl:
            self.app.copy_to_clipboard(self.curl)
        self.tell("Copied the curl line." if self.curl else "Start the server first, with s.")
