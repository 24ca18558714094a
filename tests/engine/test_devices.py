"""How the engine reaches a device. Real ONNX Runtime runs, and only the hardware is faked."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from runnable_models import scaler

from gpux_tui.engine.backends.onnx_runtime import installation
from gpux_tui.engine.backends.onnx_runtime.session import FellBack, OrtSession
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.engine.worker import Operations
from gpux_tui.providers.targets import parse_target
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.environments import default_environment


class Chosen(Exception):
    """Stops the load where the hardware would be needed."""


@pytest.fixture
def chosen_among(monkeypatch):
    """The device that a target takes, of a plugin whose provider is named as it is registered."""

    def choose(text, *names):
        spec = session_spec(parse_target(text), default_environment(), [scaler("m.onnx")])
        plugin = SimpleNamespace(get_ep_name=lambda: "another_name", get_library_path=lambda: "")
        devices = []

        def register(provider, _library):
            for name in names:
                kind = SimpleNamespace(name=name[:3])
                hardware = SimpleNamespace(type=kind, vendor="", metadata={})
                devices.append(SimpleNamespace(ep_name=provider, device=hardware, name=name))

        def add(_options, given, _settings):
            raise Chosen(*given)

        monkeypatch.setitem(sys.modules, spec.plugin, plugin)
        monkeypatch.setattr(onnxruntime, "register_execution_provider_library", register)
        monkeypatch.setattr(onnxruntime, "get_ep_devices", lambda: devices)
        monkeypatch.setattr(onnxruntime.SessionOptions, "add_provider_for_devices", add)
        with pytest.raises(Chosen) as stopped:
            OrtSession(spec)
        (device,) = stopped.value.args
        assert device.ep_name == spec.provider
        return device.name

    yield choose
    installation._register.cache_clear()


@pytest.mark.parametrize(
    ("text", "listed", "taken"),
    [
        ("tensorrt-rtx", "GPU0 GPU1", "GPU0"),
        ("tensorrt-rtx:device=1", "GPU0 GPU1", "GPU1"),
        ("qnn", "CPU GPU NPU", "NPU"),
        ("qnn", "CPU GPU", "GPU"),
        ("qnn:device=1", "CPU GPU NPU", "GPU"),
        ("qnn:backend_type=gpu", "CPU NPU GPU", "GPU"),
        (r"qnn:backend_path=C:\gpu\QnnHtp.dll", "CPU GPU NPU", "NPU"),
        ("openvino", "NPU GPU CPU", "CPU"),
        ("openvino:device=npu", "CPU GPU NPU", "NPU"),
        ("openvino:device=1", "CPU GPU0 GPU1", "GPU1"),
    ],
)
def test_a_plugin_gets_the_device_that_the_target_means(chosen_among, text, listed, taken):
    assert chosen_among(text, *listed.split()) == taken


def test_a_kind_of_device_that_is_absent_is_named(chosen_among):
    with pytest.raises(FellBack, match="found no NPU or GPU"):
        chosen_among("qnn", "CPU")


@pytest.mark.parametrize("exits", [False, True])
def test_openvinos_libraries_are_put_on_the_path_if_pip_has_them(monkeypatch, exits):
    calls = []

    def add():
        calls.append("add")
        if exits:
            sys.exit("Please set OPENVINO_LIB_PATHS")

    tools = SimpleNamespace(add_openvino_libs_to_path=add)
    monkeypatch.setitem(sys.modules, "onnxruntime.tools.add_openvino_win_libs", tools)
    model = scaler("m.onnx")
    preload = session_spec(parse_target("openvino"), default_environment(), [model]).preload
    installation.preload.cache_clear()
    OrtSession(SessionSpec(str(model), preload=preload))
    assert calls == ["add"]


def test_variables_are_set_before_libraries_load(monkeypatch, tmp_path):
    (tmp_path / "watching.py").write_text("import os\nSEEN = os.environ['NVIDIA_TF32_OVERRIDE']")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(os.environ, "NVIDIA_TF32_OVERRIDE", "1")
    variables = {"NVIDIA_TF32_OVERRIDE": "0"}
    OrtSession(SessionSpec(str(scaler("m.onnx")), preload=["watching"], variables=variables))
    assert sys.modules.pop("watching").SEEN == "0"


def test_one_thread_makes_every_run_of_a_captured_graph(monkeypatch):
    threads, bindings = set(), set()
    real = onnxruntime.InferenceSession.run_with_iobinding

    def watched(session, binding, options):
        threads.add(threading.current_thread())
        bindings.add(binding)
        real(session, binding, options)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", watched)
    worker = Operations()
    number = worker.load(asdict(SessionSpec(str(scaler("m.onnx")), captures_graph=True)))["session"]

    def feeds(value):
        return {"x": np.full((1, 4), value, np.float32)}

    def from_a_new_thread(call, *arguments, **bounds):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(call, number, *arguments, **bounds).result()

    for value, on_device in enumerate((True, False, True)):
        from_a_new_thread(worker.stage, "RepeatedRuns", feeds=feeds(9), on_device=on_device)
        from_a_new_thread(worker.time, seconds=0, min_runs=2, max_runs=2)
        answer = from_a_new_thread(worker.run, feeds(value), 30)
        assert answer["outputs"]["y"].tolist() == [[2 * value] * 4]
    assert (len(threads), len(bindings)) == (1, 1)
