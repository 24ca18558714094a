"""Probing, its cache, and the commands `providers`, `env` and `clean`."""

import mmap
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from runnable_models import scaler
from small_models import run_plainly
from support import gpux

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.workload import RepeatedRuns
from gpux_tui.providers.build_folders import build_folder, delete_abandoned_builds
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.installer import build_python, packages_for
from gpux_tui.providers.machine import Machine, choose_environment, probe_machine
from gpux_tui.providers.probe import ProviderState, probe_environment
from gpux_tui.providers.targets import Target, parse_target
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.environments import Environment, list_environments, register
from gpux_tui.workers.session import Session

IMAGE = {"image": np.random.default_rng(0).random((2, 1, 8, 8), np.float32)}


def probed_afresh(environment):
    steps = []
    probe_environment(environment, Job(lambda text, _: steps.append(text)))
    return bool(steps)


def state(name, env="default"):
    listed = gpux("providers", "--json").json["providers"]
    return next(each for each in listed if (each["name"], each["env"]) == (name, env))


def install(folder, name):
    """The record that pip leaves of a wheel."""
    record = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")


def open_target(text, model):
    target = parse_target(text)
    environment, _ = choose_environment(target, Job())
    return Session(environment, session_spec(target, environment, [model]), Job())


def check_runs_there(text, digits):
    """The target gives CPU's answer, and the provider that it names did the work."""
    expected = run_plainly(digits / "model.onnx", IMAGE)["logits"]
    with open_target(text, digits / "model.onnx") as session:
        np.testing.assert_allclose(session.run(IMAGE, 60, Job())[0]["logits"], expected, atol=1e-3)
        if session.spec.provider != "CPUExecutionProvider":
            assert session.spec.provider in {node.provider for node in session.placement(Job())}
        session.stage(RepeatedRuns(IMAGE, on_device=True), Job())
        assert len(session.time(Job(), 60, seconds=0, min_runs=3, max_runs=3)[0]) == 3


def test_providers_gives_each_a_state():
    found = gpux("providers", "--json").json
    assert [each["name"] for each in found["providers"]] == list(PROVIDERS)
    assert found["hardware"]["cpu"]["usable_cores"] >= 1
    assert state("cpu")["status"] == "ready"
    assert (state("webgpu")["status"], state("webgpu")["fix"]) == ("missing", "gpux env add webgpu")
    assert state("directml" if sys.platform == "darwin" else "coreml")["status"] == "unsupported"
    assert found["auto"]["reason"] in gpux("inspect").out


def test_cpu_runs(digits):
    check_runs_there("cpu:threads=1", digits)


def test_a_probe_holds_until_a_package_changes(tmp_path):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    mine = Environment(name="mine", python=sys.executable, variables={"PYTHONPATH": str(packages)})
    assert [probed_afresh(mine), probed_afresh(mine)] == [True, False]
    install(packages, "onnxruntime-gpu")
    assert probed_afresh(mine)
    assert "overwrite each other" in probe_environment(mine, Job()).states[-1].reason


def test_a_damaged_probe_is_made_again_and_clean_removes_it(home):
    (cached,) = home.glob("cache/probes/*")
    cached.write_text("{")
    assert probed_afresh(list_environments()[0])
    size = cached.stat().st_size
    assert gpux("clean", "--json").json == {"freed_bytes": size}
    assert not cached.exists()


def test_a_runtime_that_cannot_be_imported_is_broken(tmp_path):
    install(tmp_path, "onnxruntime-gpu")
    error = "libcudart.so.13: cannot open shared object file"
    (tmp_path / "onnxruntime.py").write_text(f"raise ImportError({error!r})")
    gpux("env", "add", "gpu", "--python", sys.executable, "--var", f"PYTHONPATH={tmp_path}")
    found = state("cuda", "gpu")
    assert found["status"] == "broken"
    assert "libcudart.so.13 is missing" in found["reason"]
    assert "onnxruntime onnxruntime-gpu && uv pip install" in found["fix"]


def test_a_plugin_that_fails_is_broken_and_never_located(tmp_path):
    (tmp_path / "onnxruntime_ep_webgpu.py").write_text("raise OSError('no adapter')")
    register(Environment(name="w", python=sys.executable, variables={"PYTHONPATH": str(tmp_path)}))
    with pytest.raises(GpuxError, match=r"WebGPU is broken.*no adapter.*Fix: Install"):
        choose_environment(Target("webgpu"), Job())


def test_an_environment_whose_python_is_gone_costs_only_itself(tmp_path):
    register(Environment(name="gone", python=str(tmp_path / "python")))
    assert (state("cpu", "gone")["status"], state("cpu")["status"]) == ("broken", "ready")


def test_auto_passes_over_broken_providers_and_software_adapters():
    def made(name, env, status, **more):
        return ProviderState(name=name, env=env, status=status, reason="", **more)

    states = [
        made("cuda", "a", "broken"),
        made("webgpu", "a", "ready", software_adapter=True),
        made("openvino", "a", "broken"),
        made("openvino", "b", "ready"),
        made("cpu", "a", "ready"),
    ]
    machine = Machine([], states)
    assert [(s.name, s.env) for s in machine.auto_order()] == [("openvino", "b"), ("cpu", "a")]
    assert machine.auto_reason().endswith("; cuda is broken; webgpu is a software adapter.")
    assert [str(target) for target in machine.ready_targets()] == ["cpu", "webgpu", "openvino"]


def test_a_python_is_registered_listed_and_forgotten():
    added = gpux("env", "add", "mine", "--python", sys.prefix, "--var", "A=b=c")
    assert "cpu: ready" in added.out
    assert gpux("env", "list", "--json").json["environments"][1]["variables"] == {"A": "b=c"}
    assert "mine" in gpux("env", "list").out
    assert "--force" in gpux("env", "add", "mine", "--python", sys.executable).err
    assert gpux("env", "remove", "mine").status == 0
    assert [each.name for each in list_environments()] == ["default"]
    assert Path(sys.executable).exists()


def test_only_folders_that_we_built_are_deleted(home, tmp_path):
    ours, theirs = home / "envs/ours", tmp_path / "theirs"
    for folder in (ours, theirs):
        folder.mkdir(parents=True)
        register(Environment(name=folder.name, python=str(folder / "python"), folder=str(folder)))
        gpux("env", "remove", folder.name)
    assert (ours.exists(), theirs.exists()) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("add default", "Use another name"),
        ("add ../up", "not a valid name"),
        ("add openvion", 'Did you mean "openvino"'),
        ("add x --python nowhere", "no file nowhere"),
        ("add x --python notes.txt", "cannot run ONNX Runtime"),
        ("add x --python notes.txt --package numpy", "Leave out --python"),
        ("add cpu --var A", "NAME=VALUE"),
        ("add cpu --library ops.so", "no file"),
        ("remove nothing", "no environment"),
    ],
)
def test_refusals_change_nothing(home, arguments, message):
    Path("notes.txt").write_text("no program")
    outcome = gpux("env", *arguments.split())
    assert outcome.status == 1
    assert message in outcome.err
    assert not (home / "environments.json").exists()


def test_a_failed_install_leaves_nothing(home):
    outcome = gpux("env", "add", "x", "--package", Path("absent-1-py3-none-any.whl").absolute())
    assert "Installing failed" in outcome.err
    assert not list(home.glob("envs/*"))


KILLED_BUILD = """
import os
from gpux_tui.providers import installer
from gpux_tui.base.jobs import Job

def die(folder, packages, job):
    (folder / "half").write_bytes(bytes(1000))
    os._exit(9)

installer.build_python = die
installer.add_environment(installer.NewEnvironment("cpu"), Job())
"""


def killed_build(home):
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD]).returncode == 9
    (half,) = home.glob("envs/*/half")
    return half.parent


def test_the_next_add_deletes_what_a_killed_one_left(home):
    killed_build(home)
    assert gpux("env", "add", "cpu", "--python", sys.executable).status == 0
    assert not list(home.glob("envs/*"))


def test_a_killed_build_counts_as_freed_bytes(home):
    killed_build(home)
    assert delete_abandoned_builds() == 1000


def test_a_build_that_is_running_registered_or_not_ours_stays(home):
    registered = killed_build(home)
    register(Environment(name="cpu", python=str(registered / "python"), folder=str(registered)))
    foreign = home / "envs/foreign"
    foreign.mkdir()
    with build_folder("running") as running:
        assert delete_abandoned_builds() == 0
    assert set(home.glob("envs/*")) == {registered, foreign, running}


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """An empty folder, the only place where uv looks for packages."""
    for name in ("wheels", "made"):
        (tmp_path / name).mkdir()
    settings = {"FIND_LINKS": tmp_path / "wheels", "OFFLINE": 1, "NO_CACHE": 1}
    for name, value in settings.items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    return tmp_path / "wheels"


def test_an_environment_takes_a_python_that_has_the_wheel(wheels, tmp_path):
    older = f"3.{sys.version_info.minor - 1}"
    tag = f"cp{older.replace('.', '')}-none-any"
    files = {
        "METADATA": "Metadata-Version: 2.1\nName: lagging\nVersion: 1\n",
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(wheels / f"lagging-1-{tag}.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(f"lagging-1.dist-info/{name}", text)
    warnings = []
    try:
        python = build_python(tmp_path / "made", ["lagging"], Job(None, warnings.append))
        told = subprocess.check_output([python, "--version"], text=True)
    except RunError as error:  # this machine lacks that Python
        told = error.remedy
    assert f"Python {older}" in told
    assert f"uses Python {older}" in warnings[0]


def test_tensorrt_behind_a_mirror_says_where_its_libraries_come_from(wheels, tmp_path):
    with pytest.raises(RunError, match="NVIDIA's own index"):
        build_python(tmp_path / "made", ["tensorrt-cu13-libs"], Job())


@pytest.mark.skipif(sys.platform == "darwin", reason="OpenVINO has no wheel for macOS")
def test_only_windows_gets_openvino_itself_and_in_a_fixed_pair():
    def on(system):
        wanted = map(Requirement, packages_for("openvino", None, Job()))
        marks = {"sys_platform": system}
        return {
            r.name: str(r.specifier) for r in wanted if not r.marker or r.marker.evaluate(marks)
        }

    assert on("linux") == {"onnxruntime-openvino": ""}
    assert [pin[:2] for pin in on("win32").values()] == ["==", "=="]


def check_option_names(environment, provider):
    """Each name in the catalogue is a string in the provider's library."""
    name = f"libonnxruntime_providers_{provider}.so"
    library = next(Path(environment.folder).glob(f"lib/*/site-packages/onnxruntime*/**/{name}"))
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code:
        names = PROVIDERS[provider].option_names
        assert [name for name in names if code.find(name.encode()) < 0] == []


@pytest.mark.full
class TestRealEnvironments:
    def test_openvino(self, environment, digits):
        environment("openvino")
        assert state("openvino", "openvino")["status"] == "ready"
        check_runs_there("openvino:precision=fp32,threads=1", digits)
        with pytest.raises(RunError):  # ONNX Runtime itself would hand over a CPU session
            open_target("openvino:device=GPU.9", digits / "model.onnx")

    def test_windows_gets_the_openvino_that_the_wheel_names(self, environment):
        packages = PROVIDERS["openvino"].packages[1:]
        wheel, library = (str(Requirement(each).specifier)[2:] for each in packages)
        folder = Path(environment("openvino").folder)
        metadata = next(folder.rglob(f"onnxruntime_openvino-{wheel}.dist-info/METADATA"), None)
        if metadata is None:
            pytest.skip("there is a newer wheel than the one that Windows gets")
        assert f"version {library} " in metadata.read_text(encoding="utf-8")

    @pytest.mark.skipif(sys.platform != "linux", reason="uses the simulator of the Linux wheel")
    def test_qnn_runs_a_named_backend_without_an_npu(self, environment):
        qnn = environment("qnn")
        check_option_names(qnn, "qnn")
        if state("qnn", "qnn")["status"] == "ready":
            pytest.skip("this machine has a Qualcomm device")
        assert "found no NPU or GPU" in state("qnn", "qnn")["reason"]
        library = next(Path(qnn.folder).rglob("libQnnHtp.so"))
        model = scaler("m.onnx")
        for backend in ("backend_type=htp", f"backend_path={library}"):
            target = f"qnn:variant=fixed,{backend}"
            ran = gpux("run", model, "--provider", target, "-i", "[[1, 2, 3, 4]]")
            assert "Ran on qnn" in ran.err
            np.testing.assert_allclose(ran.json["y"], [[2, 4, 6, 8]], rtol=1e-2)

    @pytest.mark.skipif(sys.platform != "linux", reason="reads Linux libraries")
    def test_webgpus_option_names_exist(self, environment):
        check_option_names(environment("webgpu"), "webgpu")

    def test_cuda_without_libraries_names_one(self, environment):
        environment("cuda", "onnxruntime-gpu")
        if state("cuda", "cuda")["status"] == "ready":
            pytest.skip("CUDA is installed on this system")
        for name in ("cuda", "tensorrt"):
            found = state(name, "cuda")
            assert found["status"] == "broken"
            assert "The library " in found["reason"]
            assert f"gpux env add {name}" in found["fix"]

    @pytest.mark.skipif(sys.platform != "linux", reason="reads Linux libraries")
    @pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
    def test_nvidias_option_names_exist(self, environment, provider):
        check_option_names(environment("cuda", "onnxruntime-gpu"), provider)

    def test_auto_never_picks_a_software_adapter(self, environment):
        environment("webgpu")
        assert state("webgpu", "webgpu")["software_adapter"]
        assert "webgpu" not in [each.name for each in probe_machine(Job()).auto_order()]

    @pytest.mark.skipif(sys.version_info >= (3, 14), reason="1.20 has no such wheel")
    def test_the_oldest_runtime(self, environment, digits):
        environment("old", "onnxruntime==1.20.1")
        assert state("cpu", "old")["runtime"] == "1.20.1"
        check_runs_there("cpu@old", digits)

    @pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 13), reason="no wheel")
    def test_an_old_runtime_tells_placement_by_a_profile(self, environment, digits):
        environment("old-openvino", "onnxruntime-openvino==1.20.0")
        check_runs_there("openvino:precision=fp32", digits)
