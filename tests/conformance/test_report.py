"""`make conformance` on a user's own home, and the report that it leaves."""

import getpass
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from conformance_report import anonymous
from support import ROOT

from gpux_tui.workers.environments import Environment, register


@pytest.mark.parametrize(
    ("home", "text", "expected"),
    [
        ("/home/ada", "no /home/ada/envs/a/libcudnn.so.9 here", "no …/libcudnn.so.9 here"),
        ("/home/ada", "'/tmp/pytest-of-ada/m.onnx' on LAB7.corp", "'…/m.onnx' on (private)"),
        (
            "/home/ada",
            "env ada_cuda on lab7, an adapter",
            "env (private)_cuda on (private), an adapter",
        ),
        ("C:/Users/Ada King", r"in C:\Users\Ada King\x\a.dll", "in …/a.dll"),
        ("C:/Users/Ada King", r"'c:\\users\\ada king\\x\\a.dll'", "'…/a.dll'"),
        ("/home/ada", "3/4 of them", "3/4 of them"),
    ],
)
def test_a_reason_names_no_person_machine_or_folder(monkeypatch, home, text, expected):
    monkeypatch.setattr(Path, "home", lambda: Path(home))
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "lab7.corp")
    assert anonymous(text) == expected


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run_suite(*options):
    command = [sys.executable, "-m", "pytest", ROOT / "tests/conformance", "-m", "full"]
    command += ["-p", "no:cacheprovider", "--conformance-report=report.json", *options]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert "The report is in" in done.stdout, done.stdout + done.stderr
    return done.returncode, json.loads(Path("report.json").read_bytes())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "darwin", reason="CoreML is ready there too")
def test_the_users_ready_providers_are_checked_and_their_home_is_only_read(tmp_path, monkeypatch):
    own_home = tmp_path / "own"
    monkeypatch.setenv("GPUX_HOME", str(own_home))
    register(Environment(name="mine", python=sys.executable))
    register(Environment(name="gone", python=str(Path.home() / "gone/bin/python")))
    before = contents(own_home)
    status, report = run_suite("-k", "convolutional or captured")
    assert (status, report["finished"]) == (0, True)
    assert contents(own_home) == before
    assert report["totals"] == {"passed": 2, "skipped": 2}
    assert {check["target"] for check in report["checks"]} == {"cpu", "cpu@mine"}
    assert report["checks"][-1]["reason"] == "CPU captures no graphs."
    default, _, gone = report["environments"]
    assert "onnxruntime" in default["packages"]
    assert gone["providers"][0]["status"] == "broken"
    assert report["hardware"]["cpu"]["model"]
    assert "gone/bin" not in json.dumps(report)


@pytest.mark.slow
def test_a_target_that_is_not_ready_fails_with_its_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUX_HOME", str(tmp_path / "own"))
    status, report = run_suite("-k", "convolutional", "--conformance-target=rocm")
    (check,) = report["checks"]
    assert (status, check["target"], check["outcome"]) == (1, "rocm", "failed")
    assert "ROCm" in check["reason"]
