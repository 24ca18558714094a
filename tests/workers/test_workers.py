"""The wire protocol, and workers that crash, hang, are cancelled or lose their parent."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from small_models import passing, run_plainly, write_model
from support import is_gone, wait_until

from gpux_tui.base.errors import Cancelled, RunError, RunTimeout, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.engine import wire
from gpux_tui.engine.backends.onnx_runtime import bfloat16
from gpux_tui.engine.backends.onnx_runtime.session import FellBack, OrtSession
from gpux_tui.engine.spec import CPU, SessionSpec
from gpux_tui.engine.workload import time_slice
from gpux_tui.model.reading import read_model
from gpux_tui.model.shapes.dimensions import resolve_dims
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.workers.client import Worker
from gpux_tui.workers.environments import default_environment
from gpux_tui.workers.failures import NodeError, OutOfMemory, runtime_error
from gpux_tui.workers.session import Session

pytestmark = pytest.mark.usefixtures("cold_starts")

ENDLESS = """(int64 trips, float[1] x) => (float[1] y) {
    y = Loop(trips, "", x) <body = step (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
        on = Identity(go)
        b = Neg(a)
    }>
}"""
SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
TENSORS = arrays.arrays(st.sampled_from(["?", "u1", "i8", "f2", "f4", ">f8"]), SHAPES)
MESSAGES = st.recursive(
    st.one_of(
        *(st.none(), st.integers(), st.floats(), st.text(), TENSORS, TENSORS.map(np.transpose)),
        arrays.arrays(object, SHAPES, elements=st.text()),
    ),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.sampled_from(["map", "texts", "dtype"]) | st.integers(), inner)
    ),
    max_leaves=6,
)


def comparable(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    return [comparable(item) for item in value] if isinstance(value, list) else repr(value)


def trips(count):
    return {"trips": np.array(count), "x": np.ones(1, np.float32)}


def remote(path, **settings):
    return Session(default_environment(), SessionSpec(str(path), **settings), Job())


@given(MESSAGES, st.integers(min_value=0))
def test_messages_arrive_whole_or_not_at_all(message, cut):
    stream = io.BytesIO()
    wire.send(stream, message)
    frame = stream.getvalue()
    twice = io.BytesIO(frame * 2)
    assert comparable(wire.receive(twice)) == comparable(wire.receive(twice)) == comparable(message)
    with pytest.raises(EOFError):
        wire.receive(io.BytesIO(frame[: cut % len(frame)]))


@given(arrays.arrays(np.float32, SHAPES))
def test_bfloat16_rounds_as_ml_dtypes_does(tensor):
    with np.errstate(all="ignore"):
        expected = tensor.astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(bfloat16.from_value(bfloat16.to_value(tensor)), expected)


def test_each_of_many_threads_gets_its_own_answer():
    with remote(passing("int64[N]")) as session, ThreadPoolExecutor(8) as pool:

        def echo(size):
            return session.run({"x": np.full(size * 999, size)}, 30, Job())[0]["y"]

        for size, answer in enumerate(pool.map(echo, range(64))):
            np.testing.assert_array_equal(answer, np.full(size * 999, size))
        assert session.placement(Job())[0][::2] == (CPU, "Identity")
        assert session.host.peak_memory(session.pid) > 2**20


def test_the_first_runs_of_a_process_may_come_at_once():
    script = """
import sys, threading, numpy
from concurrent.futures import ThreadPoolExecutor
from gpux_tui.engine.backends.onnx_runtime.session import OrtSession, SessionSpec
session, together = OrtSession(SessionSpec(sys.argv[1])), threading.Barrier(16)
feeds = {"x": numpy.ones(999_999, "f")}
def run(_):
    together.wait()
    return session.run(feeds, 30)
answers = list(ThreadPoolExecutor(16).map(run, range(16)))
print(len(answers), sum(each.name == "gpux-watchdog" for each in threading.enumerate()))
"""
    command = [sys.executable, "-c", script, passing("float[N]")]
    assert subprocess.check_output(command, timeout=60).split() == [b"16", b"1"]


def test_one_worker_holds_sessions_of_every_kind(awkward):
    with Worker(default_environment()) as worker:
        for name in ("string_io", "zipmap_output", "sequence_output", "scalar_input", "float16_io"):
            model = read_model(awkward[name])
            feeds = generate_inputs(model, resolve_dims(model.inputs, {}))
            number = worker.call("load", Job(), 60, spec={"model": str(model.path)})["session"]
            answer = worker.call("run", Job(), 60, session=number, feeds=feeds, timeout=None)
            assert comparable(answer["outputs"]) == comparable(run_plainly(model.path, feeds))


def test_a_timeout_stops_the_run_and_keeps_the_worker():
    with remote(write_model(ENDLESS)) as session:
        with pytest.raises(RunTimeout, match=r"0\.05 s"):
            session.run(trips(2**60), 0.05, Job())
        assert session.run(trips(3), 30, Job())[0]["y"] == -1


def test_a_worker_that_hangs_is_killed():
    with remote(write_model(ENDLESS)) as session:
        session.pause(True)
        with pytest.raises(RunTimeout):
            session.run(trips(1), 0.01, Job())
        assert not session.alive
        wait_until(lambda: is_gone(session.pid))
        with pytest.raises(WorkerDied, match="was stopped"):
            session.run(trips(1), 30, Job())


def test_a_send_to_a_worker_that_does_not_read_has_a_deadline():
    with remote(passing("float[N]")) as session:
        session.pause(True)
        with pytest.raises(RunTimeout):
            session.run({"x": np.ones(2**22, np.float32)}, 0.01, Job())  # more than a pipe holds
        wait_until(lambda: is_gone(session.pid))


def test_cancelling_ends_the_worker():
    with remote(write_model(ENDLESS)) as session, Job().part(0.1) as job:
        with pytest.raises(Cancelled):
            session.run(trips(2**60), None, job)
        wait_until(lambda: is_gone(session.pid))


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
@pytest.mark.parametrize(("number", "cause"), [(9, "lack of memory"), (15, r"crashed \(Term")])
def test_a_crash_answers_every_request_with_its_cause(number, cause):
    with remote(write_model(ENDLESS)) as session, ThreadPoolExecutor() as pool:
        running = pool.submit(session.run, trips(2**60), None, Job())
        psutil.Process(session.pid).send_signal(number)
        for request in (running.result, lambda: session.placement(Job())):
            with pytest.raises(WorkerDied, match=cause):
                request()


@pytest.mark.parametrize("paused", [False, True])
def test_no_worker_outlives_a_killed_parent(paused):
    script = f"""
import sys
from gpux_tui.base.jobs import Job
from gpux_tui.workers.session import Session, SessionSpec
from gpux_tui.workers.environments import default_environment
session = Session(default_environment(), SessionSpec(sys.argv[1]), Job())
session.pause({paused})
print("ready", flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", script, passing("float[1]")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().strip() == b"ready"
        family = psutil.Process(parent.pid).children(recursive=True)
        assert len(family) >= 2  # the worker and the guardian
        parent.kill()
    wait_until(lambda: all(is_gone(process.pid) for process in family))


def test_a_worker_speaks_over_plain_pipes_and_leaves_when_they_close():
    command = [sys.executable, Path(wire.__file__).with_name("boot.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:

        def ask(operation, **arguments):
            wire.send(
                worker.stdin, {"id": operation, "operation": operation, "arguments": arguments}
            )
            reply = wire.receive(worker.stdout)
            assert reply["id"] == operation
            return reply.get("result", reply.get("kind"))

        assert wire.GREETING in worker.stdout
        assert "onnxruntime" in ask("describe", plugins=[])["packages"]
        spec = {"model": str(write_model(ENDLESS)), "profile_prefix": "trace", "preload": ["none"]}
        session = ask("load", spec=spec)["session"]
        assert ask("run", session=session, feeds=trips(1), timeout=30)["outputs"]["y"] == -1
        ask("stage", session=session, kind="RepeatedRuns", feeds=trips(1), streams=2)
        timings = ask("time", session=session, seconds=0, min_runs=2, max_runs=2)
        assert len(timings["samples_ns"]) == 4
        assert Path(ask("end_profiling", session=session)).is_file()
        assert ask("run", session=session, feeds=trips(2**60), timeout=0.01) == "TimeoutError"

        endless = {"session": session, "feeds": trips(2**60), "timeout": None}
        wire.send(worker.stdin, {"id": 0, "operation": "run", "arguments": endless})
        worker.stdin.close()
        assert worker.wait(30) == 0


def test_what_python_prints_at_start_does_not_break_the_protocol(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome!', end='', flush=True)")
    noisy = default_environment().model_copy(update={"variables": {"PYTHONPATH": str(tmp_path)}})
    with Worker(noisy) as worker:
        assert CPU in worker.call("describe", Job(), 60, plugins=[])["built_in"]


def test_a_provider_that_is_absent_never_becomes_cpu():
    with pytest.raises(FellBack, match="built without"):
        OrtSession(SessionSpec(str(passing("float[1]")), "CUDAExecutionProvider"))


def test_bound_tensors_take_new_values_but_no_new_shape():
    model = write_model("(float[N] x) => (float[N] y) { y = Neg(x) }")
    session = OrtSession(SessionSpec(str(model), captures_graph=True))
    for value in (1, 2):
        assert session.run({"x": np.full(2, value, np.float32)})["y"].tolist() == [-value] * 2
    with pytest.raises(ValueError, match="captured with x"):
        session.run({"x": np.ones(3, np.float32)})


def test_bfloat16_goes_through_a_session():
    session = OrtSession(SessionSpec(str(passing("bfloat16[2]"))))
    feeds = {"x": np.array([1.5, 257], np.float32)}
    assert session.run(feeds)["y"].tolist() == [1.5, 256]
    assert len(session.bare_call(feeds, on_device=False)()) == 1


@pytest.mark.parametrize(
    ("streams", "seconds", "lead_in", "samples"),
    [(1, 0, False, 3), (1, 99, True, 5), (2, 0, False, 6)],
)
def test_a_slice_keeps_to_its_bounds(streams, seconds, lead_in, samples):
    calls = []
    timed = time_slice([lambda: calls.append(1)] * streams, seconds, 3, 5, lead_in)
    assert (len(timed["samples_ns"]), len(calls)) == (samples, samples + lead_in)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("opset_too_new", r"uses opset \d+, and this ONNX Runtime supports up to \d+"),
        ("ir_too_new", r"has IR version \d+, and this ONNX Runtime reads up to \d+"),
        ("unknown_custom_op", "not part of ONNX Runtime.*--library"),
        ("duplicate_node_names", "two nodes are both named"),
    ],
)
def test_the_runtimes_refusals_are_said_plainly(awkward, name, message):
    with pytest.raises(Exception, match="ONNXRuntimeError") as refusal:
        OrtSession(SessionSpec(str(awkward[name])))
    with pytest.raises(RunError, match=message):
        raise runtime_error(refusal.typename, str(refusal.value))


def test_a_failing_node_is_named():
    model = write_model("(float[N] x) => (float[2] y) { [fit] y = Reshape(x, s) }", s=np.array([2]))
    with remote(model) as session, pytest.raises(NodeError) as failure:
        session.run({"x": np.ones(3, np.float32)}, 30, Job())
    assert (failure.value.op, failure.value.node) == ("Reshape", "fit")
    assert ".h:" not in str(failure.value)


def test_failures_of_absent_hardware_are_recognised():
    windows = 'Error loading "cuda.dll" which depends on "cudnn64_9.dll" which is missing.'
    assert "cudnn64_9.dll is missing" in str(runtime_error("FellBack", "did not load", windows))
    assert isinstance(runtime_error("Fail", "CUDA failure 2: out of memory"), OutOfMemory)
    fell = runtime_error("FellBack", "X did not load", "[E:onnxruntime:, a.cc:1 f] No device")
    assert "would have run on CPU. No device." in str(fell)
