"""The product as a newcomer gets it: installed elsewhere, and driven by the docs' own commands."""

import json
import re
import shlex
import subprocess

import pytest
from support import ROOT, gpux
from uv import find_uv_bin

from gpux_tui.providers.installer import python_in

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICKER = {
    "why": ("--budget", 0.05),
    "tune": ("--budget", 10),
    "load": ("--budget", 4, "--p99", 5000),
}


@pytest.mark.full
def test_a_wheel_benchmarks_a_sample_in_another_environment(tmp_path, environment):
    uv, python = find_uv_bin(), python_in(tmp_path / "venv")
    subprocess.run([uv, "build", "-q", "--out-dir", tmp_path, ROOT], check=True)
    subprocess.run([uv, "venv", "-q", tmp_path / "venv"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", python, *tmp_path.glob("*.whl")], check=True)
    environment("openvino")
    command = [python.with_name("gpux-tui"), "bench", "digits", "--runs", "6", "--json"]
    rows = json.loads(subprocess.check_output([*command, "-t", "cpu", "-t", "openvino"]))["targets"]
    assert [row["provider"] for row in rows] == [
        "CPUExecutionProvider",
        "OpenVINOExecutionProvider",
    ]
    assert rows[0]["runtime"] != rows[1]["runtime"]
    subprocess.run(
        [python, "-c", "import gpux_tui.ui.controller, gpux_widgets.__main__"], check=True
    )
    assert list((tmp_path / "venv").rglob("workbench.tcss"))


@pytest.mark.full
@pytest.mark.parametrize("page", ["README.md", "docs/tour.md"])
def test_the_documented_commands_work(page):
    commands = re.findall(r"^\$ gpux (.*)", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE)
    assert commands
    for command in commands:
        name, *rest = shlex.split(command, comments=True)
        if name == "serve":  # it never ends, and `load` starts the same server
            continue
        outcome = gpux(name, *rest, *QUICKER.get(name, ()))
        assert outcome.status == 0, f"{command}: {outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
