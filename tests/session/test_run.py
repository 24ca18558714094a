"""run, build and recorded cases, and where a model ends up running."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from runnable_models import configure, lookup, opened, plain_run, scaler, waiter, workers
from support import gpux, wait_until

from gpux_tui.base.errors import GpuxError, RunError, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.build import cases
from gpux_tui.build.case_records import pack_values, unpack_values
from gpux_tui.providers.targets import parse_target
from gpux_tui.session import planning
from gpux_tui.session.build_store import use_build
from gpux_tui.session.planning import make_plan
from gpux_tui.session.resolve import chosen_target
from gpux_tui.session.runner import Runner

ROW = "[[1, 2, 3, 4]]"
DOUBLED = {"y": [[2, 4, 6, 8]]}


@pytest.fixture
def model():
    return scaler("demo/model.onnx")


def test_run_prints_what_a_plain_session_gives(digits):
    done = gpux("run", digits, "-f", digits / "example.json")
    image = np.array(json.loads((digits / "example.json").read_bytes())["image"], np.float32)
    (logits,) = plain_run(digits / "model.onnx", {"image": image})
    np.testing.assert_allclose(done.json["logits"], logits, atol=1e-3)
    assert f"logits: {logits.argmax()} " in gpux("run", digits, "-f", "example.png").err


def test_run_reads_stdin_writes_a_file_and_leaves_a_trace(model, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f'{{"x": {ROW}}}'.encode())))
    folder = configure(model, runtime={"enable_profiling": True})
    done = gpux("run", "demo", "-f", "-", "-o", "out.json")
    assert (done.out, json.loads(Path("out.json").read_bytes())) == ("", DOUBLED)
    (trace,) = folder.glob(".gpux/profile*.json")
    assert "scale_kernel_time" in trace.read_text(encoding="utf-8")


def test_run_benchmarks_under_the_names_that_gpux_uses(model):
    figures = gpux("run", model, "--benchmark", "--runs", 5, "--warmup", 1).json
    names = ("mean", "std", "min", "max", "median", "p95", "p99")
    assert set(figures) == {"throughput_fps", *(f"{name}_time_ms" for name in names)}
    assert figures["min_time_ms"] <= figures["median_time_ms"] <= figures["max_time_ms"]
    assert figures["throughput_fps"] == pytest.approx(1000 / figures["mean_time_ms"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "There is no input"),
        (("-i", ROW, "--text", "hello"), "more than one input"),
        (("-i", "[[1, 2]]"), "Expected float32 [batch, 4]"),
        (("--text", "hello"), "cannot take text"),
        (("-i", ROW, "-p", "cuda"), "CUDA is"),
        (("-i", ROW, "-p", "auto@nowhere"), "No provider is ready"),
    ],
)
def test_run_refuses_with_a_reason(model, arguments, words):
    done = gpux("run", model, *arguments)
    assert (done.status, done.out) == (1, "")
    assert words in done.err


def test_the_timeout_stops_a_run():
    folder = configure(waiter("m.onnx"), runtime={"timeout": 0.1})
    done = gpux("run", folder, "-i", f'{{"x": {ROW}, "trips": {10**12}}}')
    assert (done.status, "timeout of 0.1 s" in done.err) == (1, True)
    assert not workers()


@pytest.mark.parametrize("gpu", [{"backend": "cuda"}, {"env": "nowhere"}])
def test_what_the_file_names_gives_way_to_cpu_with_a_warning(model, gpu):
    done = gpux("run", configure(model, runtime={"gpu": {**gpu, "threads": 1}}), "-i", ROW)
    assert done.json == DOUBLED
    assert "warning:" in done.err
    assert "Ran on cpu:threads=1" in done.err


@pytest.mark.parametrize(
    ("named", "chosen"),
    [
        ("cuda:threads=4", "cuda:precision=fp16,device=1,threads=4,prefer_nhwc=1"),
        ("cpu", "cpu:threads=2"),
    ],
)
def test_a_named_provider_keeps_the_settings_that_suit_it(model, named, chosen):
    gpu = {"backend": "cuda", "device": 1, "threads": 2, "precision": "fp16"}
    project = opened(configure(model, runtime={"gpu": {**gpu, "options": {"prefer_nhwc": 1}}}))
    assert str(chosen_target(project, named)) == chosen


def test_a_bad_first_input_does_not_use_up_the_fallback():
    class Picky:
        """A device that loads any model and runs none."""

        alive, load_ms = True, 0

        def run(self, *_):
            raise RunError("The device failed.")

        def close(self):
            pass

    def load(plan, job):
        return Picky() if plan.target.memory else plan.load(job)

    job = Job(on_warning=(warnings := []).append)
    device = parse_target("cpu:memory=1GB")
    with Runner(opened(lookup("m.onnx")), job, device, load=load) as runner:
        with pytest.raises(RunError, match="Gather"):
            runner.run({"ids": np.array([100])}, job, 30)
        assert runner.run({"ids": np.array([7])}, job, 30)[0]["y"] == [70]
    assert warnings == ["Running on cpu, not on cpu:memory=1GB: The device failed."]


def test_a_dead_worker_is_replaced_but_never_with_another_model(model):
    job, feeds = Job(), {"x": np.ones((1, 4), np.float32)}
    with Runner(opened(model), job) as runner:
        runner.session.close()
        assert runner.run(feeds, job, 30)[0]["y"].sum() == 8
        scaler(model, 3)
        workers()[0].kill()
        wait_until(lambda: not runner.session.alive)
        with pytest.raises(WorkerDied, match="no longer loaded"):
            runner.run(feeds, job, 30)


def test_tensorrt_gets_its_profiles_and_a_cache_that_follows_the_model(model, monkeypatch):
    here = planning.choose_environment(parse_target("cpu"), Job())
    monkeypatch.setattr(planning, "choose_environment", lambda *_: here)
    shapes = {f"{name}_shapes": {"x": [n, 4]} for name, n in (("min", 1), ("opt", 2), ("max", 8))}
    folder = configure(model, runtime={"tensorrt": {**shapes, "workspace": "1GB"}})

    def options(target="tensorrt"):
        return make_plan(opened(folder), parse_target(target), Job()).spec.options

    first = options()
    assert first["trt_profile_max_shapes"] == "x:8x4"
    assert first["trt_max_workspace_size"] == str(2**30)
    assert options() == first
    half = options("tensorrt:precision=fp16")
    scaler(model, 3)
    assert len({each["trt_engine_cache_path"] for each in (first, half, options())}) == 3


def test_run_uses_a_build_until_it_is_stale(model):
    folder = configure(model)
    built = gpux("build", folder, "--json").json
    provider = json.loads((folder / ".gpux/provider_info.json").read_bytes())
    assert provider["name"] == "CPUExecutionProvider"
    assert json.loads((folder / ".gpux/model_info.json").read_bytes())["inputs"][0]["name"] == "x"

    def loaded(target):
        project = opened(folder)
        return use_build(project, make_plan(project, parse_target(target), Job()), Job()).spec.model

    assert loaded("cpu") == built["stored"]
    assert loaded("cpu:optimize=basic") == str(model)
    scaler(built["stored"], 5)  # a mark that shows which file runs
    changed = gpux("run", folder, "-i", ROW)
    assert (changed.json, "has changed since" in changed.err) == ({"y": [[2, 4, 6, 8]]}, True)
    manifest = Path(built["stored"]).with_name("build.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"files": {}}))
    assert gpux("run", folder, "-i", ROW).json == {"y": [[5, 10, 15, 20]]}
    scaler(model, 3)
    assert gpux("run", folder, "-i", ROW).json == {"y": [[3, 6, 9, 12]]}
    assert "Stored" not in gpux("build", folder, "--no-optimize").out
    assert not list(folder.glob(".gpux/builds/*"))


def test_building_again_repairs_a_damaged_build(model):
    stored = Path(gpux("build", model, "--json").json["stored"])
    stored.write_bytes(b"damaged")
    assert gpux("build", model).status == 0
    assert plain_run(stored, {"x": np.ones((1, 4), np.float32)})[0].sum() == 8


def test_a_build_that_fails_its_run_is_not_kept():
    done = gpux("build", lookup("m.onnx"), "-i", "[100]")
    assert (done.status, 'Gather node "find"' in done.err) == (1, True)
    assert not list(Path().glob(".gpux/builds/*"))


def test_build_refuses_an_input_that_the_model_lacks(model):
    done = gpux("build", configure(model, inputs={"pixels": "float32"}))
    assert (done.status, "pixels" in done.err) == (1, True)


def test_recorded_cases_fail_a_build_when_the_answers_move(model):
    folder = configure(model)
    with pytest.raises(GpuxError, match="no test cases"):
        cases.replay_project(opened(folder), None, Job())
    path = Path(gpux("record", folder, "-i", ROW, "--json").json["path"])
    assert path == folder / "gpux-cases/case-1.json"
    assert cases.replay_project(opened(folder), "cpu", Job())["case-1"].status == "match"
    scaler(model, 2.1)
    path.with_name("torn.json").write_text(path.read_text().replace("base64", "other"))
    moved = gpux("build", folder)
    assert moved.status == 1
    assert "case-1: y is off by up to 0.4" in moved.err
    assert "torn.json is damaged" in moved.err
    assert not list(folder.glob(".gpux/builds/*"))


def test_a_case_that_could_never_match_is_not_recorded(awkward):
    assert (
        "not a valid name for a test case"
        in gpux("record", awkward["nan_output"], "--name", "../x").err
    )
    assert "could never match" in gpux("record", awkward["nan_output"]).err


def stored_and_read(value):
    stored = to_json(pack_values({"x": value}))
    return unpack_values(json.loads(stored))["x"]


@given(
    arrays.arrays(
        st.sampled_from(["float16", "float32", "int64", "uint8", "bool"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_a_case_keeps_every_bit_of_a_tensor(tensor):
    (back,) = stored_and_read([tensor])
    assert (back.dtype, back.shape, back.tobytes()) == (
        tensor.dtype,
        tensor.shape,
        tensor.tobytes(),
    )


def test_a_case_keeps_texts_and_maps():
    assert stored_and_read([{1: 0.5}]) == [{1: 0.5}]
    assert stored_and_read(np.array([["a", "层"]], dtype=object)).tolist() == [["a", "层"]]


@pytest.mark.parametrize(("runs", "warned"), [(2, True), (100, False)])
def test_a_plain_benchmark_warns_of_percentiles_from_too_few_runs(runs, warned):
    done = gpux("run", scaler("m.onnx"), "--benchmark", "--runs", runs)
    assert done.json["p99_time_ms"] >= done.json["median_time_ms"]
    assert ("Do not rely on" in done.err) == warned
