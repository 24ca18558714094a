"""Another runtime takes one module, and another machine one class."""

from pathlib import Path

import numpy as np
import pytest
from runnable_models import opened, scaler
from support import gpux

from gpux_tui.base.files import content_hash
from gpux_tui.base.jobs import Job
from gpux_tui.providers import catalogue
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import parse_target
from gpux_tui.session import planning
from gpux_tui.session.resolve import resolve
from gpux_tui.workers.environments import Environment, default_environment
from gpux_tui.workers.hosts import LocalHost

BACKEND = """
import numpy
from gpux_engine.backends import Backend

class load(Backend):
    load_ms = 0.0
    def __init__(self, spec):
        self.factor = numpy.load(spec.model)
    def run(self, feeds, timeout=None):
        return {"y": self.factor * feeds["x"]}
"""
BRIEFLY = ("--runs", 6, "--warmup", 1, "--json")


@pytest.fixture
def numpy_runtime(monkeypatch, tmp_path):
    Path("scaling.py").write_text(BACKEND)
    provider = catalogue.Provider("numpy", "NumPy", "numpy", backend="scaling", suffix=".npy")
    monkeypatch.setitem(catalogue.PROVIDERS, "numpy", provider)
    monkeypatch.setitem(catalogue._SPELLINGS, "numpy", provider)
    there = default_environment().model_copy(update={"variables": {"PYTHONPATH": str(tmp_path)}})
    state = ProviderState(name="numpy", env="default", status="ready", reason="")
    monkeypatch.setattr(planning, "choose_environment", lambda *_: (there, state))


def test_another_runtime_is_raced_judged_and_run(numpy_runtime):
    model = scaler("m.onnx", 2)
    np.save("right.npy", np.float32(2))
    np.save("wrong.npy", np.float32(3))
    targets = ("-t", "numpy:model=right.npy", "-t", "numpy:model=wrong.npy", "-t", "numpy")
    right, wrong, unnamed = gpux("bench", model, *targets, *BRIEFLY).json["targets"]
    assert [row["parity"]["status"] for row in (right, wrong)] == ["match", "differ"]
    assert (right["provider"], right["runs"]) == ("numpy", 6)
    assert "model=FILE" in unnamed["error"]
    ran = gpux("run", model, "-p", "numpy:model=wrong.npy", "-i", "[[1, 1, 1, 1]]")
    assert ran.json == {"y": [[3, 3, 3, 3]]}


def test_a_race_reaches_its_workers_only_through_their_host(monkeypatch, tmp_path):
    class Elsewhere(LocalHost):
        def give(self, files, job):
            folder = tmp_path / "there" / content_hash(files)
            folder.mkdir(parents=True, exist_ok=True)
            scaler(folder / files[0].name, trips=1)  # so that it shows which file was loaded
            return str(folder / files[0].name)

        def pause(self, pid, paused):
            pauses.append(paused)

        def peak_memory(self, pid):
            return 12345

    pauses, host = [], Elsewhere()
    monkeypatch.setattr(Environment, "host", host)
    (row,) = gpux("bench", scaler("m.onnx"), "-t", "cpu", *BRIEFLY).json["targets"]
    assert (row["status"], row["peak_memory_bytes"], set(pauses)) == ("ok", 12345, {True, False})
    assert row["placement"]["CPUExecutionProvider"] > 1


def test_resolving_a_target_needs_no_host(monkeypatch):
    project, other = opened(scaler("m.onnx")), scaler("other.onnx")
    monkeypatch.delattr(Environment, "host")
    target = parse_target("tensorrt@absent:model=other.onnx,precision=int8")
    resolved = resolve(project, target, Job())
    assert (resolved.target, resolved.artifact) == (target, [other])
