"""Diagnostics, and files as people write them. In a text, ^ stands where a diagnostic points."""

import cProfile
import json
import pstats
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import write_model
from support import ROOT, gpux

from gpux_tui.base.jobs import Job
from gpux_tui.config.checks import check_config
from gpux_tui.config.reference import all_keys
from gpux_tui.config.resolve import describe_changes
from gpux_tui.config.templates import apply_fix
from gpux_tui.project.location import Location
from gpux_tui.project.project import as_project, open_project
from gpux_tui.providers.machine import probe_machine

HEAD = "name: démo 😀\nmodel: {source: model.onnx}\n"
CASES = [
    ("error syntax", "description: a^: b", "quote a value"),
    ("error syntax", "description: ^'open\nversion: 1", "not valid YAML"),
    ("error syntax", "description: ^*nothing", "anchor"),
    ("error syntax", "description: a^\x00", "is not allowed in YAML"),
    ("error syntax", "---\n^name: again", "second YAML document"),
    ("error syntax", "^[a]: 1", "must be a word"),
    ("error syntax", "^```", "Markdown fence"),
    ("error syntax", "version:^\xa01\ndescription: a", "no-break space"),
    ("error range", f"benchmark: {{targets: ^[{'cpu,' * 257}]}}", "at most 256"),
    ("error tab", "runtime:\n^\ttimeout: 1", "a tab"),
    ("error tab", "runtime:\n^\xa0\xa0timeout: 1", "no-break space"),
    ("error duplicate-key", "^name: again", "first on line 1"),
    ("error duplicate-key", "outputs: [{name: y}, {name: ^y}]", "listed twice"),
    ("error missing-key", "outputs:\n  - ^type: float32", "no name"),
    ("error type", "serving: {port: ^eighty}", "whole number"),
    ("error type", "runtime: {timeout: ^30s}", "a number"),
    ("error type", "runtime: ^fast", "a map"),
    ("error range", "serving: {port: ^70000}", "65535"),
    ("error range", "format_version: ^2", "Upgrade"),
    ("error range", "preprocessing: {resize: ^[1, 2, 3]}", "at most 2"),
    ("error bad-value", "runtime: {gpu: {memory: ^lots}}", "like 2GB"),
    ("error bad-value", "outputs: {y: {shape: [^1.5, 3]}}", "not a valid size"),
    ("error bad-value", "benchmark: {targets: [cpu, ^cdua]}", 'Did you mean "cuda"'),
    ("error bad-value", "runtime: {gpu: {options: ^{backend_path: a.so}}}", "loads a library"),
    ("error unknown-value", "runtime: {gpu: {backend: ^cpuu}}", 'Did you mean "cpu"'),
    ("warning unknown-key", "runtime:\n  gpu:\n    ^treads: 1", 'Did you mean "threads"'),
    ("warning unknown-key", "^threads: 1", "belongs at runtime.gpu.threads"),
    ("warning unknown-key", "benchmark:\n  ^tolerance: {}", "belongs at the top level"),
    ("warning file-missing", "benchmark: {input: ^absent.json}", "does not exist"),
    ("error unknown-output", "outputs: {y: float32, ^zebra: float32}", 'no output "zebra"'),
    ("error unknown-input", "inputs: [ids, mask, {name: ^zebra}]", 'no input "zebra"'),
    ("warning omitted-input", "^inputs: {ids: int64}", "also has the inputs mask"),
    ("error dtype", "outputs:\n  y: ^float16", "is float32 in the model"),
    ("error dtype", "outputs:\n- name: y\n  type: ^int8", "is float32 in the model"),
    ("error rank", "outputs: {y: {shape: ^[3]}}", "[N, 3]"),
    ("error dimension", "outputs: {y: {shape: [1, ^4]}}", "fixed at 3"),
    ("warning dimension", "outputs: {y: {shape: [1, ^-1]}}", "fixed at 3"),
    ("error dimension", "inputs: {ids: {shape: [1, 3]}, mask: {shape: ^[2, 3]}}", "the same size"),
    ("error labels", "outputs: {y: {labels: ^[a, b]}}", "3 classes, but 2 labels"),
    ("error unknown-dimension", "benchmark: {dims: {^n: 1}}", 'Did you mean "N"'),
    ("warning not-ready", "runtime: {gpu: {backend: ^webgpu}}", "gpux env add webgpu"),
    ("warning not-ready", "benchmark: {targets: [^cpu@old]}", 'no environment "old"'),
    ("warning unsupported", "runtime: {gpu: {backend: cpu, precision: ^bf16}}", "no bf16"),
    ("warning unsupported", "runtime: {gpu: {backend: cpu, variant: ^int8-minmax}}", "calibration"),
    ("warning unknown-option", "runtime: {gpu: {backend: cpu, options: {^a: 1}}}", 'no option "a"'),
    ("warning threads", "runtime: {gpu: {threads: ^1024}}", "usable cores"),
    ("info no-effect", "runtime: {gpu: {backend: cpu, ^memory: 1MB}}", "on CPU"),
    ("info no-effect", "runtime: {gpu: {backend: cpu}, tensorrt: {^dla_core: 0}}", "on CPU"),
    ("info no-effect", "runtime: {^fixed_dims: {N: 1}}", '"fixed" variant'),
    ("info no-effect", "runtime: {^batch_size: 2}\nbenchmark: {dims: {N: 1}}", "sets the batch"),
    ("info no-effect", "runtime: {gpu: {backend: cpu, ^io: device}}", "on run and serve"),
    ("info no-effect", "preprocessing: {^resize: 8}", "no image input"),
    ("info no-effect", "preprocessing: {^max_length: 8}", "without a tokenizer"),
    ("info no-effect", "serving: {^max_wait_ms: 8}", "without batching"),
    ("info no-effect", "benchmark: {runs: 5, ^budget: 8}", "when benchmark.runs is set"),
]
WHOLE_FILES = [
    ("error type", "^- a list", "must be a map"),
    ("error missing-key", "^model: {source: model.onnx}", "name is required"),
    ("error missing-key", "name: a\nmodel: ^{format: onnx}", "model.source is required"),
    ("error type", "name: a\nmodel: ^model.onnx", "source: ./model.onnx"),
    ("error model-missing", "name: a\nmodel: {source: ^modle.onnx}", 'mean "./model.onnx"'),
    ("error model-unreadable", "name: a\nmodel: {source: ^gpux.yml}", "not an ONNX model"),
]


@pytest.fixture(autouse=True)
def model():
    text = "(int64[N,3] ids, float[N,3] mask) => (float[N,3] y) { y = Neg(mask) }"
    return write_model(text)


def check(text, machine=None):
    return check_config(text, Path.cwd(), machine)


def codes(text):
    return [problem.code for problem in check(text).diagnostics]


@pytest.mark.parametrize(
    ("kind", "marked", "words"), [(k, HEAD + t, w) for k, t, w in CASES] + WHOLE_FILES
)
def test_each_diagnostic_has_its_place_and_a_remedy(kind, marked, words):
    Path("gpux.yml").write_text(marked.replace("^", ""), encoding="utf-8")
    lines = marked.partition("^")[0].split("\n")
    outcome = gpux("validate", "--json")
    (found,) = outcome.json["diagnostics"]
    assert f"{found['severity']} {found['code']}" == kind
    assert (found["line"], found["column"]) == (len(lines), len(lines[-1]) + 1)
    assert words in found["message"]
    assert found["remedy"]
    assert outcome.status == kind.startswith("error")


def test_the_docs_list_every_code():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "gpux_tui/config").glob("*.py"))
    used = set(re.findall(r'"(?:error|warning|info)",\s+"([a-z-]+)"', source)) - {"warning"}
    page = (ROOT / "docs/config.md").read_text("utf-8")
    assert len(used) > 20
    assert [code for code in used if f"`{code}`" not in page] == []


@pytest.mark.parametrize(
    ("usual", "words"),
    [
        ("{ids: [2, 3], mask: [2, 3]}", None),
        ("{ids: [2, 3]}", "no shape for mask"),
        ("{ids: [9, 3], mask: [2, 3]}", "out of order"),
        ("{ids: [2], mask: [2, 3]}", "does not fit"),
        ("{ids: [2, 3], mask: [2, 3], idz: [1]}", 'no input "idz"'),
    ],
)
def test_tensorrt_profiles(usual, words):
    text = f"""{HEAD}runtime:
  tensorrt:
    min_shapes: {{ids: [1, 3], mask: [1, 3]}}
    opt_shapes: {usual}
    max_shapes: {{ids: [4, 3], mask: [4, 3]}}"""
    found = [(each.code, each.line, words in each.cause) for each in check(text).diagnostics]
    assert found == ([("profile", 6, True)] if words else [])


def test_a_dla_needs_a_narrow_precision():
    text = HEAD + "runtime: {gpu: {backend: tensorrt, precision: fp32}, tensorrt: {dla_core: 0}}"
    assert (codes(text), codes(text.replace("fp32", "fp16"))) == (["unsupported"], [])


def test_more_memory_than_there_is():
    assert codes(HEAD + "runtime: {gpu: {memory: 999TB}}") == ["memory"]


def test_all_problems_come_at_once_even_without_a_model():
    text = "name: a\nmodel: {source: absent/x.onnx}\nserving: {port: x, prot: 1, timeout: 0}\n"
    assert codes(text) == ["model-missing", "type", "unknown-key", "range"]
    Path("gpux.yml").write_text(text)
    assert gpux("validate").out.startswith("gpux.yml:2:17: error: The model absent/x.onnx")
    assert "gpux.yml:2:17: " in gpux("operators").err


def test_a_file_in_another_encoding_says_so():
    Path("gpux.yml").write_bytes("name: a\n# é\n".encode("cp1252"))
    (found,) = gpux("validate", "--json").json["diagnostics"]
    assert (found["code"], "not UTF-8 (line 2)" in found["message"]) == ("unreadable", True)


CLEAN = """name: démo
version: "1.10"
model: {source: ./model.onnx}
outputs:
  y: {type: float32, shape: [-1, 3], labels: ["no", "yes", "0"]}
runtime:
  gpu: {backend: cuda, memory: 2GB}
  timeout: 5
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("name:", "\ufeffname:"),
        ("\n", "\r\n"),
        ("\n", "  # é\n\n"),
        ("name:", "%YAML 1.2\n---\nname:"),
        ("timeout: 5\n", "timeout: 5.0\n...\n---\n"),
        ("cuda", "CUDA"),
        ("cuda", "CUDAExecutionProvider"),
        ("2GB", "2 gb"),
        ('"', ""),
        ("-1", "null"),
        ("float32", "tensor(float)"),
        ("./model", ".\\model"),
        ("y: {", "- {name: y, "),
        ("runtime:", "serving:\ninputs:\npreprocessing: {}\nruntime:"),
        ("timeout: 5", "timeout: &seconds 5\nserving: {timeout: *seconds}"),
        ("timeout: 5", "<<: &shared {timeout: 5}\nserving: {<<: *shared}"),
    ],
)
def test_files_as_people_write_them(old, new):
    Path("gpux.yaml").write_bytes(CLEAN.replace(old, new).encode())
    config = open_project(None, Job()).config
    assert describe_changes(check(CLEAN).config, config) == []
    assert (config.version, config.outputs["y"].labels) == ("1.10", ["no", "yes", "0"])


def test_metadata_keeps_its_types_but_not_at_the_cost_of_digits():
    config = check(HEAD + "metadata: {a: 1, b: 1.10, c: [true, '2'], d: 007}").config
    assert config.metadata == {"a": 1, "b": "1.10", "c": [True, "2"], "d": "007"}


def test_changes_are_described():
    before, after = (
        check(f"{HEAD}runtime: {{gpu: {{{gpu}}}}}") for gpu in ("threads: 2", "spin: no")
    )
    assert describe_changes(before.config, after.config) == [
        "threads 2 → unset",
        "spin unset → false",
    ]


@pytest.mark.parametrize("sample", ["digits", "encoder", "shapes", "tones"])
def test_the_samples_are_clean(sample):
    assert gpux("validate", sample, "--json").json["diagnostics"] == []


def check_any_text(text, machine):
    checked = check(text, machine)
    lines = text.split("\n")
    for problem in checked.diagnostics:
        assert 1 <= problem.column <= len(lines[problem.line - 1]) + 1
        assert 0 <= problem.start <= problem.end <= len(text)
        if problem.fix and problem.fix.replacement:
            assert apply_fix(checked, problem) != text
    if not checked.errors:
        assert as_project(Location(Path("gpux.yml")), checked, Job()).dims()


PIECES = st.sampled_from([*"\n\t :-[]{},#&*!|>'\"?%é\x85", "\n  ", ": ", "- ", "&a ", "*a", "<<: "])


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 9), PIECES | st.text()), max_size=4
    )
)
def test_no_slip_of_the_keyboard_crashes_the_validator(edits):
    text = CLEAN
    for place, removed, typed in edits:
        text = text[:place] + typed + text[place + removed :]
    check_any_text(text, None)


ODD_VALUES = ["", "?", "-1", "0", "2", "1e999", "9" * 5000, "x" * 300, "~a", "²", '"\\0"', "."]
ODD_VALUES += ["[]", "[~]", "[[1]]", "[2, 3]", "{a: ~}", "{N: [1]}", "{N: 2}", "[{name: [1]}]"]


@pytest.mark.slow
def test_no_value_of_any_key_crashes_the_validator():
    machine = probe_machine(Job())
    for path, _ in all_keys():
        for value in ODD_VALUES:
            for step in reversed(path[1:]):
                step = {"inputs": "ids", "outputs": "y"}[path[0]] if step == "NAME" else step
                value = f"{{{step}: {value} }}"
            kept = [line for line in HEAD.splitlines() if not line.startswith(path[0])]
            check_any_text("\n".join([*kept, f"{path[0]}: {value}"]), machine)


WIDE_CONFIGS = {
    "map": lambda names: {"inputs": {name: {"shape": [1, 4]} for name in names}},
    "list": lambda names: {"inputs": [{"name": name, "shape": [1, 4]} for name in names]},
    "wrong types": lambda names: {"inputs": [{"name": name, "type": "int8"} for name in names]},
    "misspelt": lambda names: {"inputs": [f"{name}x" for name in names]},
    "sizes": lambda names: {"benchmark": {"dims": {f"{name}.0": 1 for name in names}}},
    "wrong axes": lambda names: {"runtime": {"fixed_dims": {f"{name}.7": 1 for name in names}}},
}


def check_wide(form, count):
    """The diagnostics for a model of many inputs, and the function calls that they took."""
    names = [f"feature_{number}" for number in range(count)]
    inputs = ", ".join(f"float[rows_{name},4] {name}" for name in names)
    write_model(f"({inputs}) => (float[N,4] y) {{ y = Sum({', '.join(names)}) }}")
    text = json.dumps({"name": "a", "model": {"source": "model.onnx"}, **WIDE_CONFIGS[form](names)})
    with cProfile.Profile() as profile:
        checked = check_config(text, Path.cwd())
    return checked.errors, pstats.Stats(profile).total_calls


@pytest.mark.parametrize("form", WIDE_CONFIGS)
def test_the_work_of_checking_is_linear_in_the_inputs(form):
    (_, few), (errors, many) = check_wide(form, 120), check_wide(form, 480)
    assert many < 4.5 * few
    assert len(errors) == (0 if form in ("map", "list", "sizes") else 480)
    assert form != "misspelt" or errors[0].remedy == 'Did you mean "feature_0"?'
