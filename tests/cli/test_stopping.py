"""Signals, and what a killed command leaves behind."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from runnable_models import scaler
from support import GPUX, ROOT, gpux

from gpux_tui.base import files
from gpux_tui.base.caches import CACHES

posix = pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
PREAMBLE = """
import os, signal, sys, time
from pathlib import Path
from gpux_tui.base.files import staging
from gpux_tui.cli import commands, main, stopping, terminal

signal.signal(signal.SIGHUP, signal.SIG_DFL)

def command(work):
    commands.execute = lambda _: work() or 0
    main()
"""
DRAFTING = """
import sys
from pathlib import Path
from gpux_tui.base.files import staging
with staging(Path(sys.argv[1], "made")) as folder:
    (folder / "half").write_text("half")
    print(folder.parent, flush=True)
    sys.stdin.read()
"""


def python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@contextmanager
def drafting(parent):
    """The draft of a live process, which is killed after the block."""
    command = [sys.executable, "-c", DRAFTING, parent]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Path(process.stdout.readline().decode().strip())
        finally:
            process.kill()


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_that_lands_in_a_finalizer_stops_the_job(name):
    script = f"""
class Finalized:
    def __del__(self):
        signal.raise_signal(signal.{name})
        signal.raise_signal(signal.{name})  # a closing terminal sends two

@command
def work():
    with terminal.terminal_job() as job, staging(Path("made")):
        Finalized()
        print(job.stop_event.wait(60))
    print("went on")
"""
    assert python(PREAMBLE + script) == (128 + getattr(signal, name), "True\n", "")
    assert not list(Path().iterdir())


@posix
def test_work_that_never_notices_is_interrupted_and_then_ended():
    script = """
stopping._GRACE_SECONDS = 0.5

@command
def work():
    with terminal.terminal_job():
        try:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(60)
        except SystemExit:
            print("interrupted", flush=True)
        time.sleep(60)
        print("went on")
"""
    assert python(PREAMBLE + script) == (128 + signal.SIGTERM, "interrupted\n", "")


@posix
@pytest.mark.parametrize(
    ("before", "during", "printed"),
    [
        ("signal.signal(signal.SIGHUP, signal.SIG_IGN)", "", ""),  # as nohup does
        ("", "signal.signal(signal.SIGTERM, lambda *_: print('drains'))", "drains\n"),
    ],
)
def test_a_hangup_respects_nohup_and_the_servers_handler(before, during, printed):
    script = f"{before}\n@command\ndef work():\n {during}\n signal.raise_signal(signal.SIGHUP)"
    assert python(PREAMBLE + script) == (0, printed, "")


@pytest.mark.parametrize("module", ["typer", "gpux_tui.cli.bench", "numpy", "pydantic"])
def test_ctrl_c_during_an_import_prints_nothing(module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0].startswith("{module}"):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
sys.argv = ["gpux", "inspect", "digits"]
from gpux_tui.cli import main
main()
"""
    assert python(script) == (130, "", "")


def test_a_write_sweeps_up_dead_drafts_and_nothing_else(tmp_path):
    users = Path(".part-two/draft")
    users.mkdir(parents=True)
    os.utime(users.parent, (0, 0))
    with drafting(tmp_path) as draft:
        files.write_atomically(tmp_path / "file", b"")
        assert (draft / "draft/half").exists()
    assert draft.exists()
    files.write_atomically(tmp_path / "file", b"")
    assert (draft.exists(), users.exists()) == (False, True)


def test_a_build_sweeps_up_the_drafts_of_the_first_release():
    Path(".gpux/builds/.part-old/draft").mkdir(parents=True)
    assert gpux("build", scaler("model.onnx")).status == 0
    assert not list(Path(".gpux/builds").glob(".*"))


def test_clean_deletes_every_cache_and_dead_draft_but_no_live_one(home):
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "gpux_tui").rglob("*.py"))
    assert set(re.findall(r'cache_path\(\s*"(\w+)"', sources)) <= set(CACHES)
    for name in (*CACHES, "not-ours"):
        (home / "cache" / name / "entry").mkdir(parents=True)
    build = Path(".gpux/builds/kept")
    build.mkdir(parents=True)
    with drafting(home / "cache/variants") as variant, drafting(build.parent) as draft:
        assert gpux("clean").status == 0
        assert sorted((home / "cache").glob("*/*")) == [home / "cache/not-ours/entry", variant]
        assert (draft / "draft/half").exists()
    assert gpux("clean", "--json").json["freed_bytes"] >= 2 * len("half")
    assert [path.name for path in (home / "cache").iterdir()] == ["not-ours"]
    assert list(build.parent.iterdir()) == [build]


@pytest.mark.parametrize("folder", [".", "results", "digits/gpux-cases"])
def test_clean_deletes_dead_drafts_among_the_users_files_and_nothing_else(digits, folder):
    users = Path(folder, ".part-two/draft")
    users.mkdir(parents=True)
    os.utime(users.parent, (0, 0))
    Path(folder, ".part-1.txt").write_text("mine")
    before = set(Path().rglob("*"))
    with drafting(Path(folder).absolute()) as draft:
        assert gpux("clean").status == 0
        assert (draft / "draft/half").exists()
    assert gpux("clean", "--json").json["freed_bytes"] >= len("half")
    assert set(Path().rglob("*")) == before


@posix
@pytest.mark.slow
@pytest.mark.parametrize(
    ("shown", "ending"),
    [(b"gpux", "SIGHUP"), (b"watching", "SIGHUP"), (b"watching", "SIGTERM")],
    ids=["starting", "open", "disowned"],
)
def test_a_hangup_closes_the_workbench_in_order(digits, shown, ending):
    """The screen is written to stderr, which here outlives the terminal."""
    terminal, device = os.openpty()
    command = [*GPUX, digits]
    with subprocess.Popen(command, stdin=device, stdout=device, stderr=subprocess.PIPE) as process:
        os.close(device)
        written = b""
        while shown not in written:
            written += (piece := process.stderr.read1())
            assert piece, written
        os.close(terminal)
        if ending == "SIGHUP":
            process.send_signal(signal.SIGHUP)
            process.send_signal(signal.SIGHUP)
        written += process.stderr.read()
    _, left_its_screen, afterwards = written.rpartition(b"\x1b[?1049l")
    assert (process.returncode, bool(left_its_screen)) == (128 + signal.Signals[ending], True)
    assert re.sub(rb"\x1b\[[\d;?<>]*[a-zA-Z]", b"", afterwards).strip() == b""
