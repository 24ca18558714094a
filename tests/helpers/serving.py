"""A real server on loopback, and a client of it."""

import sys
from unittest.mock import patch

import httpx
from runnable_models import configure
from support import wait_until

from gpux_tui.base.jobs import Job
from gpux_tui.project.location import locate
from gpux_tui.serve import child


class Served:
    def __init__(self, model, token=None, flags=(), prelude="", sections=None, **serving):
        """`prelude` is code that the server's process runs first."""
        self.folder = configure(
            model, serving={"port": 0, "timeout": 60, **serving}, **sections or {}
        )
        self.lines = []
        command = child.own_module("gpux_tui")
        if prelude:
            command = [sys.executable, "-c", f"{prelude}\nimport gpux_tui.cli\ngpux_tui.cli.main()"]
        with patch.object(child, "own_module", return_value=command):
            self.child = child.ChildServer(locate(str(self.folder), None), flags)
        self.child.wait(Job(), lambda event: self.lines.append(event and str(event)))
        self.process = self.child._child.process
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(
            base_url=self.child.url, headers=headers, timeout=90, trust_env=False
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.child.stop()

    def predict(self, **inputs):
        return self.http.post("/predict", json=inputs)

    def metrics(self):
        return self.http.get("/metrics").json()

    def runs(self):
        """How many runs have begun."""
        return sum(self.metrics()["batch_sizes"].values())

    def wait_for_line(self, words):
        wait_until(lambda: any(words in (line or "") for line in self.lines))
        self.lines.clear()
