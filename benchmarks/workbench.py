"""The workbench in a real pseudo-terminal: from a key or a save to the text that answers it."""

import contextlib
import fcntl
import os
import pty
import random
import re
import select
import statistics
import string
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from common import (
    GPUX,
    MINILM,
    gpux,
    kokoro,
    minilm,
    save_graph,
    scratch,
    spread,
    with_range,
    write_chain,
)
from onnx import helper

BARE_APP = """
from textual.app import App
from textual.widgets import DataTable, Footer, TabbedContent, TextArea, Tree
class Bare(App):
    def compose(self):
        with TabbedContent("Hardware", "Model", "Config"):
            yield from (DataTable(), Tree("root"), TextArea.code_editor("a: 1", language="yaml"))
        yield Footer()
Bare().run()
"""
BARE_EDITOR = """
import sys
from textual.app import App
from textual.widgets import Footer, TextArea
class Bare(App):
    def compose(self):
        yield from (TextArea.code_editor(open(sys.argv[1]).read(), language="yaml"), Footer())
Bare().run()
"""
KEYS = {"down": "\x1b[B", "page": "\x1b[6~", "end": "\x1b[F", "home": "\x1b[H", "f5": "\x1b[15~"}
F3 = "\x1bOR"
ESCAPES = re.compile(r"\x1b\[[0-9;?<>$]*[a-zA-Z]")


class Terminal:
    def __init__(self, command: list) -> None:
        self._end, other_end = pty.openpty()
        fcntl.ioctl(other_end, termios.TIOCSWINSZ, struct.pack("4H", 45, 160, 0, 0))
        variables = {**os.environ, "TERM": "xterm-256color"}
        self.since = time.perf_counter()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
        self.process = subprocess.Popen(command, env=variables, start_new_session=True, **streams)
        os.close(other_end)
        self._seen = b""

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._end)

    def drain(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            if select.select([self._end], [], [], left)[0]:
                os.read(self._end, 2**16)
        self._seen, self.since = b"", time.perf_counter()

    def send(self, keys: str) -> None:
        self._seen, self.since = b"", time.perf_counter()
        os.write(self._end, KEYS.get(keys, keys).encode())

    def shows(self, text: str) -> float:
        """Milliseconds from the last key or pause until `text` is written."""
        while text not in ESCAPES.sub("", self._seen.decode(errors="ignore")):
            if not select.select([self._end], [], [], 60)[0]:
                raise TimeoutError(text)
            self._seen += os.read(self._end, 2**16)
        return (time.perf_counter() - self.since) * 1000

    def answer(self, keys: str, text: str, pause: float = 0.3) -> float:
        self.drain(pause)
        self.send(keys)
        return self.shows(text)


def workbench(*arguments: object) -> contextlib.closing[Terminal]:
    return contextlib.closing(Terminal([*GPUX, *map(str, arguments)]))


def write_config(folder: Path, model: Path, more: str = "") -> Path:
    (folder / "gpux.yml").write_text(f"\nname: m\nmodel: {{source: {model}}}\n{more}")
    return folder / "gpux.yml"


def start(folder: Path) -> Iterator[str]:
    model, rounds = kokoro(), []
    for _ in range(7):
        with contextlib.closing(Terminal([sys.executable, "-c", BARE_APP])) as bare:
            theirs = bare.shows("Hardware")
        with workbench(model) as ours:
            rounds.append(
                [
                    t / theirs
                    for t in (
                        ours.shows("Hardware"),
                        ours.shows("Reloads"),
                        ours.shows("2,463 nodes"),
                    )
                ]
                + [theirs]
            )
    frame, panes, shown, bare_ms = map(statistics.median, zip(*rounds, strict=True))
    yield f"Against a bare app's {bare_ms:.0f} ms, the first frame takes {frame:.2f}×"
    yield f"The panes are there at {panes:.2f}×, and Kokoro's graph at {shown:.2f}×"


def editing(folder: Path) -> Iterator[str]:
    config = write_config(folder, kokoro())
    with workbench(config, "--pane", "config") as ours:
        ours.shows("loaded in")
        typed, saved = [], []
        for _ in range(10):
            typed.append(ours.answer("@", "not valid YAML"))
            typed.append(ours.answer("\x7f", "No problems"))
        for number in range(10):
            ours.drain(0.6)
            write_config(folder, kokoro(), f"description: take{number}\n")
            saved.append(ours.shows(f"→ take{number}"))
    yield f"With Kokoro, diagnostics after a key: {spread(typed)}"
    yield f"With Kokoro, a save from outside: {spread(saved)}"


def processor_ms(terminal: Terminal, keys: list[str]) -> float:
    """For one key, at the pace of a fast typist."""
    process = psutil.Process(terminal.process.pid)
    terminal.drain(1)
    before = sum(process.cpu_times()[:2])
    for key in keys:
        terminal.send(key)
        terminal.drain(0.1)
    terminal.drain(0.5)
    return 1000 * (sum(process.cpu_times()[:2]) - before) / len(keys)


def keys(folder: Path) -> Iterator[str]:
    project, typed, rounds = folder / "minilm", [*"# the quick brown fox "] * 3, []
    gpux("pull", MINILM, "-o", project)
    for _ in range(5):
        command = [sys.executable, "-c", BARE_EDITOR, project / "gpux.yml"]
        with contextlib.closing(Terminal(command)) as bare:
            bare.shows("backend")
            theirs = processor_ms(bare, typed)
        with workbench(project, "--pane", "config") as ours:
            ours.shows("loaded in")
            typing = processor_ms(ours, typed)
            rounds.append((theirs, typing / theirs, processor_ms(ours, [F3] * 70) / theirs))
    bare_ms, typing, switching = zip(*rounds, strict=True)
    yield f"A key takes a bare editor {statistics.median(bare_ms):.1f} ms of processor time"
    yield f"A typed key takes {with_range(typing)}× that, a change of pane {with_range(switching)}×"


def flood(folder: Path) -> Iterator[str]:
    """1,000 random keys in 20 seconds, then ctrl+q: until it exits, or asks about the edits."""
    pool = [*string.ascii_lowercase, *string.digits, *" \r\t", F3, F3, *KEYS.values()]
    waits = []
    for seed in range(5):
        with contextlib.chdir(folder), workbench("digits") as ours:
            ours.shows("nodes")
            for key in random.Random(seed).choices(pool, k=1000):
                ours.send(key)
                ours.drain(0.02)
            ours.send("\x11")
            with contextlib.suppress(OSError):  # it has exited
                ours.shows("unsaved edits.")
            waits.append((time.perf_counter() - ours.since) * 1000)
    yield f"After 1,000 random keys, ctrl+q: {spread(waits)}"


def graph(folder: Path) -> Iterator[str]:
    opening = {}
    for count in (50, 5_000, 50_000):
        nodes = [
            helper.make_node(
                "Add", [f"x{n}", f"x{max(n - 3, 0)}"], [f"x{n + 1}"], f"/b{n // 50}/n{n}."
            )
            for n in range(count)
        ]
        model = save_graph(folder / f"n{count}.onnx", nodes, [], [1, 8])
        with workbench(model) as ours:
            began = ours.shows("Hardware")
            opening[count] = ours.shows(f"{count:,} nodes") - began
            if count < 50_000:
                continue
            ours.drain(10)  # for ONNX Runtime to load it, which takes a core
            ours.answer("f", "n0.")
            times = {"a row": [ours.answer("down", f"n{n}.  Add") for n in range(1, 16)]}
            times["a page"] = [ours.answer("page", "  Add ") for _ in range(15)]
            times["a jump"] = [
                ours.answer(*pair) for pair in [("end", "n49999.  Add"), ("home", "n0.  Add")] * 8
            ]
    yield "Opening, after the first frame: " + ", ".join(
        f"{n:,} nodes {ms:.0f} ms" for n, ms in opening.items()
    )
    yield from (f"At 50,000 nodes, {what}: {spread(each)}" for what, each in times.items())


def busy(folder: Path) -> Iterator[str]:
    config = write_config(folder, minilm(), "benchmark: {targets: [cpu, cpu], budget: 30}\n")
    with workbench(config) as ours:
        ours.shows("loaded in")
        ours.answer("f5", "Measuring")
        panes = [ours.answer(*pair) for pair in [("2", "Tree"), ("4", "Results")] * 12]
        rows = [ours.answer(key, "▌") for key in ("end", "home") * 12]
    yield f"During a benchmark, a row: {spread(rows)}; a change of pane: {spread(panes)}"


def resting(folder: Path) -> Iterator[str]:
    model = write_chain(folder / "model.onnx", 2, 16)
    quiet = "benchmark: {on_reload: false}\n"
    with workbench(write_config(folder, model, quiet), "--pane", "config") as ours:
        ours.shows("loaded in")
        ours.drain(2)
        process = psutil.Process(ours.process.pid)
        family = [process, *process.children()]
        before = sum(sum(each.cpu_times()[:2]) for each in family)
        ours.drain(10)
        used = sum(sum(each.cpu_times()[:2]) for each in family) - before
        yield f"Idle: {used / 10:.1%} of a core"
        for number in range(1, 301):
            ours.drain(0.05 if number % 10 else 0.6)
            write_config(
                folder,
                model,
                f"{quiet}runtime: {{gpu: {{threads: {1 + number % 2}}}}}\ndescription: t{number}.",
            )
            ours.shows(f"t{number}.")
            if number % 100 == 0:
                yield f"After {number} reloads: {process.memory_info().rss / 2**20:.1f} MB"


with scratch() as scratch_folder:
    subprocess.run([*GPUX, "providers"], check=True, capture_output=True)
    # The flood comes last, since its keys can add environments.
    for part in (start, keys, editing, graph, busy, resting, flood):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            for line in part(scratch_folder):
                print(line)
