"""What needs neither PyTorch nor ExecuTorch: targets, trust, and reading a .pte file.

small.pte is `Small` of test_real_runtimes.py, from `gpux convert small.pt2 -o small.pte`.
"""

import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runnable_models import opened, scaler
from support import gpux

from gpux_tui.base.errors import GpuxError, ModelError
from gpux_tui.base.jobs import Job
from gpux_tui.model.executorch import read_program
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.providers.targets import parse_target
from gpux_tui.providers.translation import check_target, session_spec
from gpux_tui.session.resolve import chosen_target, resolve
from gpux_tui.workers.environments import default_environment

SMALL = Path(__file__).with_name("small.pte")


def project_with(settings):
    scaler("model.onnx")
    Path("model.pt2").write_text("never loaded")
    Path("gpux.yml").write_text(f"name: m\nmodel: {{source: model.onnx}}\n{settings}")
    return opened(".")


def test_inspect_reads_a_pte_file_without_executorch():
    (method,) = gpux("inspect", SMALL, "--json").json["methods"]
    assert [(v["type"], v["shape"], v["dynamic"]) for v in method["inputs"]] == [
        ("float32", [64, 16], True),
        ("float32", [64, 1], True),
    ]
    assert (method["name"], method["delegates"]) == ("forward", {"XnnpackBackend": 2})
    assert (method["operators"]["aten::cumsum"], method["planned_bytes"] > 4096) == (1, True)
    assert "float32 at most [64, 4]" in gpux("inspect", SMALL).out
    assert "executorch:model=FILE" in gpux("bench", SMALL).err


@given(st.lists(st.tuples(st.integers(0, SMALL.stat().st_size - 1), st.integers(0, 255))))
def test_a_damaged_pte_file_is_read_or_refused(changes):
    content = bytearray(SMALL.read_bytes())
    for place, value in changes:
        content[place] = value
    Path("m.pte").write_bytes(content)
    try:
        assert all(method.planned_bytes is not None for method in read_program(Path("m.pte")))
    except ModelError as error:
        assert "not a complete ExecuTorch program" in error.cause


@pytest.mark.parametrize("length", [0, 7, 100, -1])
def test_a_pte_file_that_is_cut_short_is_refused(length):
    Path("m.pte").write_bytes(SMALL.read_bytes()[:length])
    assert "not a complete ExecuTorch program" in gpux("inspect", "m.pte").err


def test_gpux_yml_alone_cannot_have_a_pt2_file_loaded():
    project = project_with("runtime: {gpu: {backend: torch, model: model.pt2}}")
    with pytest.raises(GpuxError, match="can run code"):
        resolve(project, project.target, Job())
    assert resolve(project, chosen_target(project, "torch"), Job()).artifact[0].name == "model.pt2"
    ran = gpux("run", "-i", "[[1, 1, 1, 1]]")
    assert (ran.json, "Running on cpu, not on torch" in ran.err) == ({"y": [[2] * 4]}, True)
    assert "runs-code" in [each["code"] for each in gpux("validate", "--json").json["diagnostics"]]


def test_the_configs_targets_need_trust():
    project_with("benchmark: {targets: [torch]}")
    assert "can run code" in gpux("bench", "--json").json["targets"][0]["error"]
    assert "gpux env add torch" in gpux("bench", "--trust", "--json").json["targets"][0]["error"]


def test_a_pte_file_needs_asking_only_if_a_delegate_could_hold_a_library():
    project = project_with("runtime: {gpu: {backend: executorch}}")
    with pytest.raises(GpuxError, match=r"no model\.pte beside the model.*gpux convert"):
        resolve(project, project.target, Job())
    shutil.copy(SMALL, "model.pte")
    assert resolve(project, project.target, Job()).artifact == [Path("model.pte").absolute()]
    assert "needs an ONNX graph" in gpux("export", "-o", "out").err
    Path("model.pte").write_bytes(SMALL.read_bytes().replace(b"XnnpackBackend", b"UnknownBackend"))
    with pytest.raises(GpuxError, match="can run code"):
        resolve(project, project.target, Job())


def test_auto_never_picks_another_runtime_or_machine():
    states = [
        ProviderState(name=name, env=host or "default", host=host, status="ready", reason="")
        for name, host in (("cuda", "box"), ("torch", None), ("executorch", None), ("cpu", None))
    ]
    machine = Machine([], states)
    assert [state.name for state in machine.auto_order()] == ["cpu"]
    assert [str(target) for target in machine.ready_targets()] == ["cpu"]
    assert [state.name for state in machine.auto_order("box")] == ["cuda"]


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ("compile=false", {"device": "cpu"}),
        ("device=1,compile=on", {"device": "cuda:1", "compile": "default"}),
        ("device=MPS,precision=fp16", {"device": "mps", "precision": "fp16"}),
    ],
)
def test_keys_become_pytorchs(settings, options):
    target = parse_target(f"torch:{settings}")
    assert session_spec(target, default_environment(), [Path("m.pt2")]).options == options


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("torch:device=tpu", 'no device "tpu"'),
        ("torch:compile=fast", "compile cannot be"),
        ("torch:compil=true", 'Did you mean "compile"'),
        ("torch:session.x=1", "no option"),
        ("torch:optimize=none", "no levels"),
        ("executorch:precision=fp16", "no fp16"),
        ("executorch:streams=2", "no concurrent"),
    ],
)
def test_what_would_be_ignored_is_refused(target, words):
    with pytest.raises(GpuxError, match=words):
        check_target(parse_target(target))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "m.onnx", "--int8"], "--int8 applies only when writing a .pte"),
        (["-o", "m.pte", "--opset", 17], "--opset applies only when writing an ONNX"),
        (["-o", "m.pte", "--int8", "--backend", "coreml"], "XNNPACK's quantizer"),
    ],
)
def test_convert_refuses_options_of_the_other_format(arguments, words):
    with zipfile.ZipFile("m.pt2", "w") as archive:
        archive.writestr("m/archive_format", "pt2")
    assert words in gpux("convert", "m.pt2", *arguments).err
