"""Edits, quick fixes, completions, help and saves."""

import copy
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
import yaml
from any_target import TARGETS
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import write_model
from support import ROOT, gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.config.checks import check_config
from gpux_tui.config.completion import completions_at, help_at
from gpux_tui.config.edits import set_key, set_target
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.config.templates import apply_fix, default_name, fill_ports
from gpux_tui.model.reading import read_model
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import parse_target

HEAD = "name: a\nmodel: {source: model.onnx}\n"
NAMES = st.sampled_from(["a", "b", "c", "é: #"])
SCALARS = st.integers(0, 9) | st.sampled_from(["no", "1.10", "a, b", "x: #y", "", "l1\nl2", "😀"])
VALUES = st.recursive(
    SCALARS | st.lists(SCALARS, max_size=2),
    lambda inner: st.dictionaries(NAMES, inner, min_size=1, max_size=3),
    max_leaves=6,
)


@pytest.fixture(autouse=True)
def model():
    return write_model(
        "(int64[batch,3] ids) => (float[batch,3] scores) { scores = Cast<to=1>(ids) }"
    )


def check(text):
    return check_config(text, Path.cwd())


def emptied(data):
    """A section without keys reads as nothing."""
    if not isinstance(data, dict):
        return data
    return {key: emptied(value) for key, value in data.items()} or None


@settings(max_examples=300)
@given(
    st.dictionaries(NAMES, VALUES, min_size=1),
    st.sampled_from([False, None, True]),
    st.sampled_from([2, 4]),
    st.lists(NAMES, min_size=1, max_size=3),
    st.none() | VALUES,
)
@pytest.mark.slow
def test_setting_a_key_changes_nothing_else(data, flow, indent, path, value):
    body = yaml.safe_dump(data, default_flow_style=flow, indent=indent, allow_unicode=True)
    text = f"# first\n{body}# last\n"
    expected = section = copy.deepcopy(yaml.safe_load(text))
    for step in path[:-1]:
        if not isinstance(section.get(step), dict) and value is not None:
            section[step] = {}
        section = section[step] if isinstance(section.get(step), dict) else {}
    section.pop(path[-1], None)
    section.update({} if value is None else {path[-1]: value})
    edited = set_key(text, path, value)
    assert emptied(yaml.safe_load(edited)) == emptied(expected)
    assert edited.startswith("# first\n") and edited.endswith("# last\n")


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("a:\n    b: 1  # why\nz: 1", 2, "a:\n    b: 2  # why\nz: 1"),
        ("a:\n    c: 1  # why\nz: 1", 2, "a:\n    c: 1  # why\n    b: 2\nz: 1"),
        ("a:  # empty\nz: 1", 2, "a:  # empty\n  b: 2\nz: 1"),
        ("a:\n  b: 1  # why\n  c: 1\n", None, "a:\n  # why\n  c: 1\n"),
        ("a:\n  b: |\n    text\n  c: 1\n", 2, "a:\n  b: 2\n  c: 1\n"),
        ("# only this", 2, "# only this\na:\n  b: 2\n"),
        ("z: &s {b: 1}\na: *s\n", 2, "z: &s {b: 1}\na: {b: 2}\n"),
        ("z: &s {b: 1}\na:\n  <<: *s\n", 2, "z: &s {b: 1}\na:\n  <<: *s\n  b: 2\n"),
    ],
)
def test_an_edit_keeps_the_look_of_the_file(before, value, after):
    assert set_key(before, ("a", "b"), value) == after


@pytest.mark.parametrize(
    ("text", "message"), [("a: &s {b: 1}\nz: *s", "anchor"), ("a: [", "valid")]
)
def test_an_edit_that_would_do_harm_is_refused(text, message):
    with pytest.raises(GpuxError, match=message):
        set_key(text, ("a", "b"), 2)


@settings(max_examples=300)
@given(TARGETS, TARGETS)
@pytest.mark.slow
def test_any_target_comes_back_from_the_config_unchanged(earlier, target):
    text = set_target(HEAD, replace(earlier, memory=None), {"batch": 2})
    text = set_target(text, target, {"batch": 3})
    runtime = check(text).config.runtime
    assert configured_target(runtime.gpu) == target
    assert (runtime.fixed_dims == {"batch": 3}) == target.has_step("fixed")


@pytest.mark.parametrize("written", ["tensorrt:trt_extra_plugin_lib_paths=a.so", 'cpu:model=""'])
def test_a_target_that_a_config_cannot_hold_is_refused(written):
    with pytest.raises(GpuxError, match="cannot be saved in a config"):
        set_target(HEAD, parse_target(written), {})


def test_a_memory_cap_outlasts_the_target():
    capped = set_target(HEAD + "runtime: {gpu: {memory: 2GB}}", parse_target("cuda"), {})
    assert capped == HEAD + "runtime: {gpu: {memory: 2GB, backend: cuda}}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("runtime:\n  gpu:\n    treads: 1  # é", "runtime:\n  gpu:\n    threads: 1  # é"),
        ("runtime: {gpu: {backend: 'cpuu'}}", "runtime: {gpu: {backend: cpu}}"),
        ("runtime:\n\ttimeout: 1", "runtime:\n  timeout: 1"),
        ("inputs: {idz: int64}", "inputs: {ids: int64}"),
        ("inputs: {ids: int32}", "inputs: {ids: int64}"),
        ("inputs: {ids: {shape: [1, 4]}}", "inputs: {ids: {shape: [1, 3]}}"),
    ],
)
def test_quick_fixes(before, after):
    checked = check(HEAD + before)
    problem = next(each for each in checked.diagnostics if each.fix and each.fix.replacement)
    assert apply_fix(checked, problem) == HEAD + after
    assert check(HEAD + after).diagnostics == []


@pytest.mark.parametrize(
    "ports",
    [
        "outputs:\n  scores:\n    shape: [3]\n    labels: [a, b, c]\n  old: int8\n",
        "inputs: {ids: float32}\noutputs:\n- {name: scores, type: bool, labels: [a, b, c]}\n",
    ],
)
def test_filling_the_ports_keeps_the_labels(ports):
    filled = check(fill_ports(check(f"{HEAD}{ports}# the end\n")))
    assert filled.diagnostics == []
    assert filled.text.endswith("# the end\n")
    assert (filled.config.inputs["ids"].type, filled.config.inputs["ids"].shape) == (
        "int64",
        ["batch", 3],
    )
    assert filled.config.outputs["scores"].labels == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("runt", "runtime: "),
        ("runtime:\n  gpu:\n    # a: comment\n\n    thr", "threads: "),
        ("runtime:\n  gpu:\n    backend: ope", "openvino"),
        ("runtime:\n  gpu:\n    backend: cp", "cpu"),
        ("runtime:\n  gpu:\n    env: ", "default"),
        ("runtime:\n  cache: f", "false"),
        (
            "runtime:\n  gpu:\n    # backend: cpu\n    backend: cuda\n    options:\n      pref",
            "prefer_nhwc: ",
        ),
        ("inputs:\n  ", "ids: "),
        ("inputs:\n  ids: int6", "int64"),
        ("outputs:\n- name: ", "scores"),
        ("outputs:\n  - name: scores\n    la", "labels: "),
        ("benchmark:\n  dims:\n    ", "batch: "),
        ("benchmark:\n  targets:\n    - cp", "cpu"),
        ("unknown:\n  a", None),
    ],
)
def test_completions(model, text, first):
    lines = text.split("\n")
    found = completions_at(
        lines, len(lines) - 1, len(lines[-1]), read_model(model), probe_machine(Job())
    )
    assert (found.choices[0][0] if found.choices else None) == first
    assert found.typed == len(lines[-1].rpartition(" ")[2])


def test_help_is_for_the_key_under_the_cursor():
    lines = ["runtime:", "  timeout: 3", "outputs:", "  y:", "    labels:", "      - cat", "x: 1"]
    assert help_at(lines, 1).startswith("runtime.timeout: Seconds")
    assert help_at(lines, 1).endswith("Default: 30.")
    assert help_at(lines, 5).startswith("outputs.y.labels: A name")
    assert help_at(lines, 6) == ""


@given(st.lists(st.text(" -:#'\"ab", max_size=8), min_size=1), st.integers(0, 8))
def test_no_half_typed_text_breaks_help_or_completion(lines, column):
    row, column = len(lines) - 1, min(column, len(lines[-1]))
    assert isinstance(help_at(lines, row), str)
    assert completions_at(lines, row, column, None, None).typed <= column


@pytest.mark.parametrize("content", [b"a: 1\nb: 2\n", b"\xef\xbb\xbfa: 1\r\nb: 2\r\n"])
def test_a_save_keeps_the_bom_and_line_ends(content):
    path = Path("gpux.yml")
    path.write_bytes(content)
    assert read_text(path) == "a: 1\nb: 2\n"
    save_text(path, set_key(read_text(path), ["a"], 3))
    assert path.read_bytes() == content.replace(b"1", b"3")


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions and symlinks")
def test_a_save_keeps_permissions_and_links():
    real, link = Path("real.yml"), Path("gpux.yml")
    real.touch(0o600)
    link.symlink_to(real)
    save_text(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


def test_a_read_only_file_is_not_replaced():
    path = Path("gpux.yml")
    path.touch(0o400)
    if os.access(path, os.W_OK):
        pytest.skip("root may write any file")
    with pytest.raises(GpuxError, match="read-only"):
        save_text(path, "new")


def test_a_model_called_model_takes_its_folders_name():
    paths = ("/a/b/net.onnx", "/a/b/onnx/model.onnx", "/models--org--mini/snapshots/1/model.onnx")
    assert [default_name(Path(path)) for path in paths] == ["net", "b", "mini"]


def test_the_json_schema_agrees_with_the_validator(digits, encoder):
    schema = gpux("schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    good = [read_text(folder / "gpux.yml") for folder in (digits, encoder)]
    good += [HEAD + "inputs: {ids: int64}\noutputs: [{name: scores, shape: [null, 3]}]\nserving:"]
    assert [validator.is_valid(yaml.safe_load(text)) for text in good] == [True] * 3
    for bad in ("serving: {port: 70000}", "runtime: {gpu: {treads: 1}}", "inputs: {ids: int63}"):
        assert not validator.is_valid(yaml.safe_load(HEAD + bad))


def test_the_generated_references_are_current():
    command = [sys.executable, ROOT / "scripts/write_references.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
