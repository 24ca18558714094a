"""Every test has a home and a current folder of its own, and uses real ONNX Runtime."""

import functools
import gc
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import awkward_models
import pytest
import reported_models
import tiny_decoder
import warm_starts
from filelock import FileLock
from hypothesis import HealthCheck, settings
from support import ROOT

from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import run_step
from gpux_tui.inputs import task_file
from gpux_tui.providers import installer
from gpux_tui.providers.installer import NewEnvironment, add_environment
from gpux_tui.providers.machine import probe_machine
from gpux_tui.workers.environments import find_environment, list_environments, register

# Compiling SymPy takes most of their installation, and no worker imports it.
_WITH_SYMPY = ("openvino", "old", "old-openvino", "qnn")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # NumPy's thread pool spins for a tenth of a second in each new process, and tests already
    # have every core busy. xdist's workers start later, and inherit this too.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    # Walking every module and test at each collection takes much of the time of in-process tests.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption(
        "--cold-starts",
        action="store_true",
        help="Start every child as a new Python, as the product does. See warm_starts.py.",
    )
    group = parser.getgroup("conformance")
    group.addoption(
        "--conformance-report",
        metavar="FILE",
        help="Run tests/conformance on your own ready providers, and write a report to FILE.",
    )
    group.addoption(
        "--conformance-target",
        action="append",
        default=[],
        metavar="TARGET",
        help="With a report, check this target instead of every ready provider.",
    )


@pytest.fixture(scope="session", autouse=True)
def _warm_starts(pytestconfig):
    if sys.platform == "linux" and not pytestconfig.getoption("cold_starts"):
        warm_starts.enable()


@pytest.fixture
def cold_starts(monkeypatch):
    """For a test of how a child starts, or of its size: each is a new Python."""
    monkeypatch.setattr(subprocess, "Popen", warm_starts.Popen)


@pytest.fixture(scope="session")
def probed_home(tmp_path_factory):
    """A home whose probe is cached, for the others to be copied from."""
    folder = tmp_path_factory.mktemp("probed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUX_HOME", str(folder))
        probe_machine(Job())
    return folder


@pytest.fixture(autouse=True)
def home(probed_home, tmp_path_factory, tmp_path, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    shutil.copytree(probed_home, folder, dirs_exist_ok=True)
    monkeypatch.setenv("GPUX_HOME", str(folder))
    for name in ("GPUX_TOKEN", "NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    yield folder
    # A task file's workers end with their process or their project, and both outlive a test.
    for pool in list(task_file._pools.values()):
        pool.close()


@pytest.fixture(autouse=True)
def made_up_peaks(monkeypatch):
    """Measuring a machine's peaks takes seconds. This lists what would have been measured."""
    requests = []

    def measure_rates(plan, subjects, job):
        requests.append(list(subjects))
        rates = {subject: {"product": 1e13} for subject in subjects}
        if "memory" in rates:
            rates["memory"] = {str(2**20): 4e12, str(2**28): 1e12}
        return rates, False

    monkeypatch.setattr("gpux_tui.profile.limit.peaks.measure_rates", measure_rates)
    return requests


@pytest.fixture(autouse=True)
def usual_rounds(monkeypatch):
    """A tie would otherwise go on for as long as its race may. `test_rounds.py` tests that."""
    monkeypatch.setattr("gpux_tui.bench.rounds._TIME_FACTOR", 0)


@pytest.fixture
def short_races(monkeypatch):
    """For a search in which speed decides nothing, such as one for size."""
    monkeypatch.setattr("gpux_tui.tune.screener._MAX_SECONDS", 0.02)
    monkeypatch.setattr("gpux_tui.tune.schedule._MAX_RACE_SECONDS", 0.1)


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """The path of each awkward model, by name. Do not change them."""
    return awkward_models.write_all(tmp_path_factory.mktemp("awkward"))


@pytest.fixture
def reported(tmp_path):
    """Writes a case of `reported_models` into the current folder, and gives its model's path."""

    def write(name):
        reported_models.CASES[name](tmp_path)
        return tmp_path / "model.onnx"

    return write


def _sample_copy(name, folder):
    """Without its list of targets, so that a test races only what it asks for."""
    config = Path(shutil.copytree(ROOT / "sample_models" / name, folder / name), "gpux.yml")
    text = re.sub(r"  targets:.*\n(    - .*\n)+", "", config.read_text(encoding="utf-8"))
    config.write_text(text.replace("benchmark:\n\n", ""), encoding="utf-8")
    return config.parent


@pytest.fixture
def digits(tmp_path):
    return _sample_copy("digits", tmp_path)


@pytest.fixture
def shapes(tmp_path):
    return _sample_copy("shapes", tmp_path)


@pytest.fixture
def encoder(tmp_path):
    return _sample_copy("encoder", tmp_path)


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """A folder that all of xdist's workers share, for this run."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


def _run_without_compiling(title, command, *rest):
    run_step(title, [word for word in command if word != "--compile-bytecode"], *rest)


def _new_environment(name, packages):
    if name in ("openvino", "cuda") and sys.platform == "darwin":
        pytest.skip(f"{name} has no wheel for macOS")
    variables = []
    if name == "webgpu":
        if "GPUX_TEST_VULKAN_ICD" not in os.environ:
            pytest.skip("GPUX_TEST_VULKAN_ICD names no software Vulkan driver")
        variables = [
            f"VK_ICD_FILENAMES={os.environ['GPUX_TEST_VULKAN_ICD']}",
            "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1",
        ]
    return NewEnvironment(name, packages=packages, variables=variables)


@pytest.fixture(scope="session")
def _build_environment(run_folder):
    """Gives a real environment and the folder with its probe. It is built once for all workers."""

    @functools.cache
    def build(name, *packages):
        new = _new_environment(name, packages)
        lock = FileLock(run_folder / f"environment-{name}.lock")
        with lock, pytest.MonkeyPatch.context() as patch:
            patch.setenv("GPUX_HOME", str(run_folder / f"environment-{name}"))
            if name in _WITH_SYMPY:
                patch.setattr(installer, "run_step", _run_without_compiling)
            if name not in [each.name for each in list_environments()]:
                add_environment(new, Job())
            built = find_environment(name)
            probes = cache_path("probes")
        warm_starts.warm_workers_of(built)
        return built, probes

    return build


@pytest.fixture
def environment(_build_environment):
    """Adds a real environment to this test's home, as `env add` does. Mark such tests `full`."""

    def add(name, *packages):
        built, probes = _build_environment(name, *packages)
        register(built)
        shutil.copytree(probes, cache_path("probes"), dirs_exist_ok=True)
        return built

    return add


@pytest.fixture(scope="session")
def minilm():
    """The folder of Xenova/all-MiniLM-L6-v2 in the hub's cache. Mark such tests `full`."""
    from huggingface_hub import hf_hub_download

    files = ("onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json")
    return Path([hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in files][-1]).parent


@pytest.fixture
def tiny(tmp_path):
    """The folder of a tiny language model, as onnxruntime-genai's builder leaves one."""
    return tiny_decoder.write(tmp_path / "tiny").parent
