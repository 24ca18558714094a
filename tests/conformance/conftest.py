"""Each check runs once for each target.

By default, those are the providers that need no GPU, in environments that the tests build. With
--conformance-report, they are the ready providers of the user's own environments.
"""

import shutil
import tempfile
from pathlib import Path

import pytest
from conformance_report import ConformanceReport

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import AUTO, Target, parse_target
from gpux_tui.workers.environments import DEFAULT, list_environments, register

BUILT_TARGETS = [Target("cpu"), Target("openvino", "openvino"), Target("webgpu", "webgpu")]
OWN_HOME = pytest.StashKey[Path]()
OWN_TARGETS = pytest.StashKey[list[Target]]()


def probe_own_environments(folder):
    """Register the user's environments in another home, so that theirs is only read."""
    environments = [each for each in list_environments() if each.name != DEFAULT and not each.ssh]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUX_HOME", str(folder))
        for environment in environments:
            register(environment.model_copy(update={"folder": None}))
        return probe_machine(Job())


def ready_targets(machine):
    """Every environment has CPU, so it counts only where it is all that an environment has."""
    ready = [s for s in machine.states if s.status == "ready" and PROVIDERS[s.name].runs_onnx]
    with_others = {state.env for state in ready if state.name != "cpu"} - {DEFAULT}
    states = [state for state in ready if state.name != "cpu" or state.env not in with_others]
    return [Target(state.name, None if state.env == DEFAULT else state.env) for state in states]


def named_target(text):
    try:
        target = parse_target(text)
    except GpuxError as error:
        raise pytest.UsageError(str(error)) from error
    if target.provider == AUTO or not PROVIDERS[target.provider].runs_onnx:
        raise pytest.UsageError(f"Name a provider of ONNX Runtime instead of {target.provider}.")
    return target


def pytest_configure(config):
    path = config.getoption("conformance_report")
    if not path:
        return
    named = [named_target(text) for text in config.getoption("conformance_target")]
    folder = Path(tempfile.mkdtemp(prefix="gpux-conformance-"))
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    machine = probe_own_environments(folder)
    config.stash[OWN_HOME] = folder
    config.stash[OWN_TARGETS] = named or ready_targets(machine)
    config.pluginmanager.register(ConformanceReport(Path(path).absolute(), machine))


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        targets = metafunc.config.stash.get(OWN_TARGETS, BUILT_TARGETS)
        metafunc.parametrize("target", targets, ids=str, indirect=True)


@pytest.fixture(scope="session")
def shared_home(pytestconfig, tmp_path_factory):
    return pytestconfig.stash.get(OWN_HOME, None) or tmp_path_factory.mktemp("conformance")


@pytest.fixture(autouse=True)
def home(shared_home, tmp_path, monkeypatch):
    """All checks share one home, so that each probe and variant is made once."""
    monkeypatch.setenv("GPUX_HOME", str(shared_home))
    for name in ("GPUX_TOKEN", "NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return shared_home


@pytest.fixture
def target(request, environment):
    if OWN_TARGETS not in request.config.stash and request.param.env:
        environment(request.param.env)
    return request.param


@pytest.fixture
def provider(target):
    return PROVIDERS[target.provider]
