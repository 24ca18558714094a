"""Each limit in docs/limits.md is refused with a sentence."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from small_models import passing, project_with, write_model
from support import gpux

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.config.checks import check_config
from gpux_tui.inputs.contents import read_piped_input
from gpux_tui.inputs.sources import from_file, from_typed
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.reading import read_model
from gpux_tui.model.shapes.dimensions import sweep
from gpux_tui.providers.targets import parse_target

HEAD = "name: a\nmodel: {source: model.onnx}\n"
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))


def empty_file_of(size, name):
    with Path(name).open("wb") as file:
        file.truncate(size)
    return Path(name)


@pytest.fixture
def project():
    passing("float[N,3,H,W]")
    return project_with("preprocessing: {custom: {shortest_edge: 224}}")


def test_a_config_of_100_mb():
    empty_file_of(100 * 2**20, "gpux.yml")
    outcome = gpux("validate")
    assert (outcome.status, "over the limit of 2 MB" in outcome.out) == (1, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (limits.CONFIG_BYTES + 1), "over the limit"),
        ("a: " + "[" * 20_000 + "]" * 20_000, "64 levels"),
        ("- " * 20_000, "64 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "64 levels"),
        (LAUGHS, "expands to more than"),
        (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 10**4}]", "expands to more than"),
    ],
    ids=["size", "flow", "block", "deep aliases", "many aliases", "long aliases"],
)
def test_yaml_past_a_limit(text, message):
    (problem,) = check_config(text, Path.cwd()).diagnostics
    assert (problem.code, message in problem.cause) == ("limit", True)


def test_a_flood_of_warnings_is_cut_and_hides_no_error(project):
    text = HEAD + "".join(f"key{n}: 1\n" for n in range(5000)) + "outputs: {y: int8}"
    checked = check_config(text, Path.cwd())
    assert len(checked.diagnostics) == limits.DIAGNOSTICS + 1
    assert [problem.code for problem in checked.errors] == ["dtype"]


@pytest.mark.parametrize("depth", [limits.JSON_DEPTH + 1, 50_000])
def test_deep_json(project, depth):
    with pytest.raises(GpuxError, match=r"nests.* 64"):
        from_typed(project, "[" * depth + "1" + "]" * depth)


def test_large_json(project, monkeypatch):
    monkeypatch.setattr(limits, "JSON_BYTES", 1024)
    with pytest.raises(GpuxError, match="over the limit of 1 KB"):
        from_file(project, empty_file_of(1025, "input.json"))


@pytest.mark.parametrize("text", ["[" + "[]," * 20 + "[]]", "[" + "0," * 200 + "0]"])
def test_json_with_too_many_values_is_not_parsed(project, monkeypatch, text):
    monkeypatch.setattr(limits, "JSON_LISTS", 20)
    monkeypatch.setattr(limits, "JSON_VALUES", 100)
    with pytest.raises(GpuxError, match="over the limit of 100 values or 20 lists"):
        from_typed(project, text)


def test_a_long_text_among_numbers_does_not_widen_them(project):
    text = json.dumps([["a" * 5000, *[0] * 5000]])
    tracemalloc.start()
    try:
        with pytest.raises(GpuxError, match="not numbers"):
            from_typed(project, text)
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20  # As texts, they take 100 MB.
    finally:
        tracemalloc.stop()


def test_stdin_is_read_only_up_to_its_limit(monkeypatch):
    monkeypatch.setattr(limits, "JSON_BYTES", 2**21)
    endless = io.BytesIO(b" " * 2**23)
    with pytest.raises(GpuxError, match="More than 2 MB was sent to stdin"):
        read_piped_input(endless)
    assert endless.tell() <= 2**22
    arrays = b"\x93NUMPY" + b" " * 2**22
    assert read_piped_input(io.BytesIO(arrays)) == arrays
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b" " * 2**22)))
    assert "More than 2 MB" in gpux("run", "-f", "-").err


def test_large_arrays(project, monkeypatch):
    monkeypatch.setattr(limits, "GENERATED_BYTES", 1024)
    np.save("a.npy", np.zeros(200))
    np.savez_compressed("a.npz", np.zeros(200))
    np.savez_compressed("narrow.npz", np.zeros(500, np.uint8))
    for name in ("a.npy", "a.npz", "narrow.npz"):
        with pytest.raises(GpuxError, match="over the limit of 1 KB"):
            from_file(project, Path(name))


def test_an_array_whose_header_claims_a_petabyte(project):
    with zipfile.ZipFile("a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**48,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(GpuxError, match="Cannot read"):
        from_file(project, Path("a.npz"))


@pytest.mark.parametrize("size", [(13_000, 13_000), (1, 5000)], ids=["read", "resized"])
def test_large_images(project, size):
    Image.new("1", size).save("image.png", compress_level=1)
    with pytest.raises(GpuxError, match="over 150,000,000 pixels"):
        from_file(project, Path("image.png"))


def test_a_dimension_that_needs_a_terabyte_is_inspected_but_not_generated(project):
    found = gpux("inspect", ".", "--dim", "N=10000000", "--json").json
    assert found["peak_activation_bytes"] == 2 * 10**7 * 3 * 224 * 224 * 4
    with pytest.raises(GpuxError, match="TB, over the limit of 4 GB"):
        make_inputs(project, {"N": 10**7})


def test_totals_beyond_64_bits(project):
    outcome = gpux("inspect", ".", "--dim", f"x={10**9}x3x{10**9}x{10**9}", "--json")
    assert "do not fit in 64 bits" in outcome.err


def test_sweeps_threads_and_streams():
    with pytest.raises(GpuxError, match="limit of 64"):
        sweep({"a": range(13), "b": range(5)})
    for text in (f"cpu:threads={limits.THREADS + 1}", f"cpu:streams={limits.STREAMS + 1}"):
        with pytest.raises(GpuxError, match="whole number from"):
            parse_target(text)


def nested(depth):
    model = onnx.ModelProto(ir_version=9, opset_import=[{"version": 18}])
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
    graph.name = "innermost"
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


def test_bodies_inside_bodies():
    assert len(list(read_model(nested(30)).graph.walk())) == 30
    for depth in (40, 500):
        with pytest.raises(GpuxError, match="nests graphs"):
            read_model(nested(depth))


@pytest.mark.parametrize(
    "location", ["../data", "a/../../data", "..\\data", "C:\\data", "absolute"]
)
def test_external_data_outside_the_folder(awkward, tmp_path, location):
    model = onnx.load(awkward["external_data"], load_external_data=False)
    entry = next(e for e in model.graph.initializer[0].external_data if e.key == "location")
    entry.value = str(tmp_path / "data") if location == "absolute" else location
    Path("inner").mkdir()
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    assert "outside its folder" in gpux("inspect", "inner/model.onnx").err


def test_control_characters_in_names_never_reach_the_terminal():
    model = onnx.load(write_model("(float[N] x) => (float[N] y) { y = Neg(x) }"))
    name = "\x1b[2J\x07\x9b\r"
    model.producer_name = model.graph.node[0].name = model.graph.node[0].op_type = name
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, "model.onnx")
    gpux("init", "model.onnx")
    assert gpux("validate").status == 0
    assert gpux("inspect", ".", "--json").json["inputs"][0]["name"] == name
    for command in ("inspect . --nodes", "inspect . --json", "inspect . --dim a=1", "operators"):
        outcome = gpux(*command.split())
        assert "[2J" in outcome.out + outcome.err
        assert not set(outcome.out + outcome.err) & set("\x1b\x07\x9b\r")
