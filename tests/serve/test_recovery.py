"""Files change, and workers die, under a server and under other work that lasts."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from runnable_models import F32, I64, configure, layers, node, opened, port, save, scaler, workers
from serving import Served
from support import gpux, wait_until

from gpux_tui import GPUXRuntime
from gpux_tui.base.errors import RunError, WorkerDied
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import own_module
from gpux_tui.project.location import locate
from gpux_tui.project.watcher import Watcher
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.targets import parse_target
from gpux_tui.serve.inference.replica import Replica
from gpux_tui.session import planning, plans, private_copy
from gpux_tui.session.runner import Runner
from gpux_tui.workers.failures import runtime_error

ROW = [[1, 2, 3, 4]]
IDS = {"ids": np.array([5])}
ONES = {"x": np.ones((1, 4), np.float32)}
HEALTH = ("/health", "/v2/health/ready", "/v2/models/demo/ready")
posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows guards a mapped file")


def external_table(path, in_branch=False):
    """y = 2, from a table in weights/table.bin."""
    table = np.full(4096, 2, np.float32)
    ports = [port("ids", I64, ["batch"])], [port("y", F32, ["batch"])]

    def branch(name):
        found = [node("Gather", [f"{name}_table", "ids"], [name])]
        weights = [numpy_helper.from_array(table, f"{name}_table")]
        return helper.make_graph(found, name, [], [port(name, F32, None)], weights)

    if in_branch:
        choice = node("If", ["any"], ["y"], then_branch=branch("a"), else_branch=branch("b"))
        size = [node("Size", ["ids"], ["size"]), node("Cast", ["size"], ["any"], to=9)]
        path = save(path, [*size, choice], *ports)
    else:
        path = save(path, [node("Gather", ["table", "ids"], ["y"])], *ports, table=table)
    (path.parent / "weights").mkdir()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights/table.bin")
    return path, path.parent / "weights/table.bin"


def overwrite(weights):
    with weights.open("r+b") as file:
        file.write(np.full(weights.stat().st_size // 4, 3, np.float32).tobytes())


def copies():
    return list(cache_path("held").rglob("table.bin"))


def health(server):
    return [server.http.get(path).status_code for path in HEALTH]


def lose_worker(server, words):
    """No request follows, so whatever the server does then, it does by itself."""
    server.lines.clear()
    workers(server.process.pid)[0].kill()
    server.wait_for_line(words)


@posix
@pytest.mark.slow
def test_the_last_good_weights_keep_serving_and_sigkill_leaves_no_copy():
    model, weights = external_table("demo/m.onnx")
    with Served(model, max_workers=2) as server:
        assert len(copies()) == 1
        weights.write_bytes(b"")
        server.wait_for_line("The last good model keeps serving")
        assert server.predict(ids=[5]).json() == {"y": [2]}
        for worker in workers(server.process.pid):
            worker.kill()
        wait_until(lambda: sum("taken its place" in line for line in server.lines) == 2)
        assert server.predict(ids=[5]).json() == {"y": [2]}

        weights.write_bytes(np.full(4096, 3, np.float32).tobytes())
        server.wait_for_line("Reloaded")
        assert server.predict(ids=[5]).json() == {"y": [3]}
        wait_until(lambda: len(copies()) == 1)
        server.process.kill()
        wait_until(lambda: not any(cache_path("held").iterdir()))


@posix
@pytest.mark.parametrize("in_branch", [False, True])
def test_a_runtime_keeps_the_weights_that_it_loaded(in_branch):
    model, weights = external_table("m.onnx", in_branch)
    with GPUXRuntime(model) as runtime:
        assert runtime.infer(IDS)["y"] == [2]
        overwrite(weights)
        assert runtime.infer(IDS)["y"] == [2]
        weights.write_bytes(b"")
        assert runtime.infer(IDS)["y"] == [2]
        assert runtime.get_provider_info()["model"] == str(model)
    assert not copies()


@posix
def test_without_a_copy_a_change_is_noticed():
    model, weights = external_table("m.onnx")
    with GPUXRuntime(model, copy_weights=False) as runtime, Runner(opened(model), Job()) as runner:
        assert runtime.infer(IDS)["y"] == runner.run(IDS, Job(), 30)[0]["y"] == [2]
        assert not copies()
        overwrite(weights)
        for run in (lambda: runtime.infer(IDS), lambda: runner.run(IDS, Job(), 30)):
            with pytest.raises(WorkerDied, match=r"table\.bin changed after"):
                run()


def test_a_full_disk_does_not_keep_a_model_from_loading(monkeypatch):
    def fill(_, copy):
        copy.write_bytes(b"part")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(private_copy.shutil, "copyfile", fill)
    with pytest.warns(RuntimeWarning, match="overwritten"):
        runtime = GPUXRuntime(external_table("m.onnx")[0])
    with runtime:
        assert runtime.infer(IDS)["y"] == [2]
    assert not any(cache_path("held").iterdir())


@posix
def test_info_describes_the_files_as_they_were_loaded():
    model, weights = external_table("demo/m.onnx")
    with Served(model) as server:
        expected = gpux("inspect", server.folder, "--json").json
        model.unlink()
        weights.unlink()
        info = server.http.get("/info").json()
    expected["path"] = model.name
    expected["external_data"][0]["path"] = weights.name
    assert info == {key: expected[key] for key in info}
    assert info["size_bytes"] > info["external_data"][0]["size_bytes"] == 4 * 4096


@posix
@pytest.mark.parametrize("opener", ["pipe", "openpty"])
@pytest.mark.slow
def test_a_server_recovers_and_reloads_when_its_log_is_closed(opener, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    model = scaler("demo/m.onnx")
    reader, log = getattr(os, opener)()
    command = [*own_module("gpux_tui"), "serve", str(model), "--port", "0"]
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    os.close(log)
    try:
        with os.fdopen(reader) as lines:
            url = next(line for line in lines if line.startswith("Serving")).split()[-1]

        def first_value():
            answer = httpx.post(f"{url}/predict", json={"x": ROW}, timeout=60, trust_env=False)
            return answer.is_success and answer.json()["y"][0][0]

        for _ in range(2):
            wait_until(lambda: first_value() == 2)
            (worker,) = workers(server.pid)
            worker.kill()
            wait_until(lambda old=worker: workers(server.pid) not in ([], [old]))
        for factor in (3, 4):
            scaler(model, factor)
            wait_until(lambda new=factor: first_value() == new and len(workers(server.pid)) == 1)
    finally:
        server.terminate()
        status = server.wait(60)
    assert status == 0


@pytest.mark.slow
def test_a_server_outlives_its_build():
    model = layers("demo/m.onnx")
    assert gpux("build", configure(model)).status == 0
    with Served(model) as server:
        assert ".gpux" in server.metrics()["provider"]["model"]
        before = server.predict(x=ROW).json()["y"]
        shutil.rmtree(model.parent / ".gpux")
        lose_worker(server, "taken its place")
        assert (health(server), server.metrics()["provider"]["model"]) == ([200] * 3, model.name)
        np.testing.assert_allclose(server.predict(x=ROW).json()["y"], before, atol=1e-6)


@pytest.mark.slow
def test_a_server_makes_its_variant_again_or_says_that_it_cannot():
    model = scaler("demo/m.onnx")
    good = model.read_bytes()
    with Served(model, flags=["--no-watch", "--provider", "cpu:variant=fp16"]) as server:
        assert gpux("clean").status == 0
        lose_worker(server, "taken its place")
        assert server.predict(x=ROW).json() == {"y": [[2, 4, 6, 8]]}
        assert cache_path(server.metrics()["provider"]["model"]).is_file()

        gpux("clean")
        scaler(model, 3)
        lose_worker(server, "no new one can start")
        assert health(server) == [503] * 3
        assert server.http.get(HEALTH[-1]).json() == {"name": "demo", "ready": False}
        assert server.http.get("/v2/health/live").status_code == 200
        refused = server.predict(x=ROW)
        assert (refused.status_code, "m.onnx changed after" in refused.text) == (503, True)
        assert "m.onnx changed after" in server.metrics()["problem"]

        model.write_bytes(good)
        wait_until(lambda: health(server) == [200] * 3)
        assert server.predict(x=ROW).json() == {"y": [[2, 4, 6, 8]]}


def test_a_session_that_fails_on_every_input_is_replaced_and_no_request_is_blamed(monkeypatch):
    def fault(*_):
        raise RunError("CUDA failure 700: an illegal memory access was encountered.")

    project = opened(scaler("m.onnx"))
    with Replica(project, Job(), project.target, strict=True) as replica:
        replica.run(ONES, Job(), 30)
        monkeypatch.setattr(replica.session, "run", fault)
        with pytest.raises(WorkerDied, match="CUDA failure 700"):
            replica.run(ONES, Job(), 30)
        assert not replica.ready
        assert replica.run(ONES, Job(), 30)[0]["y"].sum() == 8


BUILDS_ENGINES = """
from dataclasses import replace
from gpux_tui.providers.catalogue import PROVIDERS
PROVIDERS["cpu"] = replace(PROVIDERS["cpu"], builds_for_each_shape=True, compiles=True)
"""


@pytest.mark.slow
def test_the_build_for_a_new_shape_may_finish_but_a_known_shape_may_not_hang():
    """A suspended worker stands for one in TensorRT's builder, which nothing can interrupt."""
    with Served(scaler("m.onnx"), prelude=BUILDS_ENGINES, timeout=1) as server:
        (worker,) = workers(server.process.pid)
        worker.suspend()
        for _ in range(3):  # longer than a run of a known shape is waited for
            late = server.predict(x=ROW * 3)
            assert (late.status_code, "new input shape" in late.text) == (504, True)
        assert workers(server.process.pid) == [worker]
        worker.resume()
        wait_until(lambda: server.predict(x=ROW * 3).json() == {"y": [[2, 4, 6, 8]] * 3})
        assert workers(server.process.pid) == [worker]

        worker.suspend()
        assert server.predict(x=ROW * 3).status_code == 504
        server.wait_for_line("taken its place")
        assert not worker.is_running()


def test_tensorrt_is_served_with_profiles_for_every_batch(monkeypatch):
    here, loaded = planning.choose_environment(parse_target("cpu"), Job()), []
    monkeypatch.setattr(planning, "choose_environment", lambda *_: here)
    monkeypatch.setattr(plans, "Session", lambda _, spec, job, channel: loaded.append(spec))
    project = opened(configure(scaler("m.onnx"), serving={"batch_size": 64}))
    Replica(project, Job(), parse_target("tensorrt"), strict=True)
    profiles = [loaded[0].options[f"trt_profile_{end}_shapes"] for end in ("min", "max")]
    assert profiles == ["x:1x4", "x:64x4"]


@pytest.mark.slow
def test_a_file_that_the_config_does_not_name_is_not_watched():
    first = scaler("demo/m.onnx")
    with Served(first) as server:
        second = scaler("demo/next.onnx", 5)
        configure(second, serving={"port": 0})
        server.wait_for_line("Reloaded")
        first.write_bytes(b"not a model")
        time.sleep(1.5)  # for a reload to begin, whose line would come first
        second.write_bytes(b"not a model")
        wait_until(lambda: server.lines)
        assert "keeps serving" in server.lines[0]


def test_the_workbench_follows_only_what_the_config_names():
    folder = configure(scaler("demo/m.onnx"))
    job = Job()
    watcher = Watcher(locate(str(folder), None))
    watcher.read()
    snapshots = watcher.snapshots(job.stop_event)
    configure(folder / "absent.onnx")
    assert next(snapshots).checked.errors
    (folder / "m.onnx").unlink()
    scaler(folder / "absent.onnx")
    assert next(snapshots).changed == [folder / "absent.onnx"]
    snapshots.close()


def test_a_build_that_does_not_load_gives_way_to_the_model():
    folder = configure(scaler("demo/m.onnx"))
    assert gpux("build", folder).status == 0

    def load(plan, job):
        if ".gpux" in plan.spec.model:
            Path(plan.spec.model).with_name("cut.onnx").write_bytes(b"\x08")
            plan = plan.with_spec(model=str(Path(plan.spec.model).with_name("cut.onnx")))
        return plan.load(job)

    job = Job(on_warning=(warnings := []).append)
    with Runner(opened(folder), job, strict=True, load=load) as runner:
        assert runner.run(ONES, job, 30)[0]["y"].sum() == 8
        assert (runner.plan.spec.model, runner.plan.spec.optimize) == (
            str(folder / "m.onnx"),
            "all",
        )
    assert ["gpux build" in warning for warning in warnings] == [True]


@pytest.mark.slow
def test_a_damaged_variant_is_made_again():
    command = ("run", scaler("m.onnx"), "--provider", "cpu:variant=fp16", "-i", str(ROW))
    assert gpux(*command).status == 0
    (variant,) = cache_path("variants").glob("*/model.onnx")
    whole = variant.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole.replace(b"Mul", b"Mud")):
        variant.write_bytes(damaged)
        assert gpux(*command).json == {"y": [[2, 4, 6, 8]]}
        assert variant.read_bytes() == whole


@pytest.mark.parametrize("read_at", ["load", "run"])
def test_a_damaged_engine_is_built_again(monkeypatch, read_at):
    caching = replace(PROVIDERS["cpu"], keys={"cache": {"engine_cache": "{}"}})
    monkeypatch.setitem(PROVIDERS, "cpu", caching)

    def load(plan, job):
        """A device that keeps its engine in the cache."""
        engine = Path(plan.spec.options["engine_cache"], "engine")
        if not engine.exists():
            engine.write_bytes(b"whole")

        def refuse(*_):
            raise runtime_error("EPFail", "TensorRT EP could not deserialize engine from cache")

        if engine.read_bytes() != b"whole" and read_at == "load":
            refuse()
        session = plan.load(job)
        if engine.read_bytes() != b"whole":
            session.run = refuse
        return session

    project = opened(scaler("m.onnx"))
    Runner(project, Job(), load=load).close()
    (engine,) = cache_path("engines").glob("*/engine")
    engine.write_bytes(b"cut")
    with Runner(project, Job(), strict=True, load=load) as runner:
        assert runner.run(ONES, Job(), 30)[0]["y"].sum() == 8
    assert (engine.read_bytes(), workers()) == (b"whole", [])


@posix
@pytest.mark.slow
def test_a_server_in_a_terminal_prints_a_curl_line_that_works():
    reader, log = os.openpty()
    command = [*own_module("gpux_tui"), "serve", str(scaler("demo/m.onnx")), "--port", "0"]
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    os.close(log)
    try:
        with os.fdopen(reader) as lines:
            _, address, _, body = shlex.split(next(x for x in lines if x.startswith("curl")))
            answer = httpx.post(f"http://{address}", json=json.loads(body), trust_env=False)
            assert "y" in answer.json()
    finally:
        server.terminate()
        server.wait(60)
