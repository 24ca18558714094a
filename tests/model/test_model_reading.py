"""The weightless reader against onnx.load, on whole files and on damaged ones."""

import contextlib
import lzma
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from small_models import write_model
from support import gpux

from gpux_tui.base.errors import GpuxError, ModelError
from gpux_tui.model.analysis.cost import measure_cost
from gpux_tui.model.analysis.describing import describe_model, describe_ports
from gpux_tui.model.analysis.scopes import build_scopes, origin, search
from gpux_tui.model.reading import load_weights, read_model
from gpux_tui.model.tensors import Tensor

DENSE = "(float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }"
ELEMENTS = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT64 INT8 UINT32 BOOL INT4 STRING"


@st.composite
def tensors(draw, name):
    element = getattr(TensorProto, draw(st.sampled_from(ELEMENTS.split())))
    shape = draw(st.sampled_from([(), (0, 2), (3,), (41, 61)]))
    numbers = np.random.default_rng(draw(st.integers(0, 9))).integers(0, 7, shape)
    if element == TensorProto.STRING:
        return helper.make_tensor(name, element, shape, [b"%d" % n for n in numbers.flat])
    values = np.array(numbers).astype(helper.tensor_dtype_to_np_dtype(element))
    if draw(st.booleans()):
        return numpy_helper.from_array(values, name)
    return helper.make_tensor(name, element, shape, values.reshape(-1))


@st.composite
def graphs(draw, prefix="g", depth=2):
    weights = [draw(tensors(f"{prefix}w{index}")) for index in range(draw(st.integers(0, 2)))]
    name = draw(st.sampled_from(["", "same", "/a/b"]))
    nodes = [helper.make_node("Constant", [], [f"{prefix}c"], name, value=draw(tensors("")))]
    if depth and draw(st.booleans()):
        bodies = {f"{b}_branch": draw(graphs(prefix + b, depth - 1)) for b in ("else", "then")}
        nodes.append(helper.make_node("If", ["x"], [f"{prefix}y"], name, **bodies))
    output = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    return helper.make_graph(nodes, prefix, [], [output], weights)


def assert_same_tensor(ours, theirs):
    expected = numpy_helper.to_array(theirs)
    assert (ours.shape, ours.numpy().dtype) == (expected.shape, expected.dtype)
    assert ours.numpy().tolist() == expected.tolist()
    assert not ours.numpy().flags.writeable


def assert_same_graph(ours, theirs):
    assert list(ours.initializers) == [weight.name for weight in theirs.initializer]
    for weight in theirs.initializer:
        assert_same_tensor(ours.initializers[weight.name], weight)
    for node, proto in zip(ours.nodes, theirs.node, strict=True):
        assert (node.name, node.op_type) == (proto.name, proto.op_type)
        for attribute in proto.attribute:
            found = node.attributes[attribute.name]
            check = assert_same_tensor if isinstance(found, Tensor) else assert_same_graph
            check(found, helper.get_attribute_value(attribute))


@settings(max_examples=60)
@given(graphs(), st.booleans())
def test_the_reader_agrees_with_onnx_load(tmp_path_factory, graph, external):
    path = tmp_path_factory.mktemp("read") / "model.onnx"
    proto = helper.make_model(graph)
    onnx.save(proto, path, save_as_external_data=external, location="data", convert_attribute=True)
    model, expected = read_model(path), onnx.load(path).graph
    assert_same_graph(model.graph, expected)
    assert_same_graph(model.graph, load_weights(read_model(path).skeleton, model.source).graph)
    assert model.node_count == len(list(model.graph.walk()))


def browse(path):
    """All that the Model pane and `inspect` may ask of a file."""
    model = read_model(path).with_dims({})
    describe_model(model, measure_cost(model))
    list(describe_ports(model))
    build_scopes(model.graph)
    for node in search(model.graph, ""):
        assert isinstance(node.attributes, dict) and isinstance(origin(node), list)
    for weight in model.graph.initializers.values():
        with contextlib.suppress(ModelError):
            weight.statistics()


def test_a_file_cut_anywhere_is_refused():
    whole = write_model(DENSE, w=(32, 32))
    proto = onnx.load(whole)
    del proto.opset_import[1:]  # without a later one, the file would still be a model
    content = proto.SerializeToString()
    for size in (*range(200), *range(len(content) - 100, len(content))):
        whole.write_bytes(content[:size])
        with pytest.raises(ModelError, match="truncated" if size else "empty"):
            read_model(whole)


@settings(max_examples=400)
@given(
    st.sampled_from(
        ["if_inside_loop", "local_function", "float16_io", "external_data", "zipmap_output"]
    ),
    st.integers(0, 2**32),
)
def test_a_damaged_file_is_browsed_or_refused(awkward, name, seed):
    random = np.random.default_rng(seed)
    content = np.fromfile(awkward[name], np.uint8)
    places = random.integers(len(content), size=random.integers(1, 4))
    content[places] = random.integers(256, size=len(places))
    content.tofile("damaged.onnx")
    with contextlib.suppress(GpuxError):
        browse("damaged.onnx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04", "gpux convert"),
        (b"\n<html>", "web page"),
        (b"\x07\x01\x02", "not an ONNX model, or is damaged"),
        ("text,label\ncafé,1\n".encode(), "a text file"),
        (b"RIFF\x24\0\0\0WAVEfmt ", "an audio file"),
        (b"RIFF\x24\0\0\0WEBPVP8 ", "an image"),
        (b"PAR1\x15\x04", "a table of data"),
        (b'[{"text": "a"}]', "JSON"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b'<\0\0\0\0\0\0\0{"w":', "safetensors"),
        (b'\x08\x01\0\0\0\0\0\0{"w":', "safetensors"),  # starts as ONNX does
        (pickle.dumps({"w": 1}), "pickle"),
        (lzma.compress(b"model"), "Unpack"),
        (b'<?xml version="1.0"?>\n<net name="m">', "OpenVINO"),
        (b'{"architectures": []}', "JSON"),
        (b"<\n   ir_version: 10,", "written as text"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, message):
    Path("model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        read_model("model.onnx")


def test_a_file_that_does_not_claim_to_be_onnx_is_not_called_damaged():
    Path("weights.bin").write_bytes(b"\x07\x01\x02")
    with pytest.raises(ModelError, match=r"weights\.bin is not an ONNX model\. Name"):
        read_model("weights.bin")


@pytest.mark.parametrize("named", ["saved/model.ort", "saved"])
def test_a_valid_ort_file_is_not_called_damaged(named):
    Path("saved").mkdir()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "saved/model.ort"
    onnxruntime.InferenceSession(write_model(DENSE, w=(32, 32)), options)
    outcome = gpux("inspect", named)
    assert outcome.status == 1
    assert "model.ort is an ORT format file" in outcome.err
    assert "Use the .onnx file" in outcome.err


def test_a_model_is_not_refused_for_its_name_or_its_text():
    proto = onnx.load(write_model(DENSE, w=(32, 32)))
    proto.producer_name = "ORTM"  # at byte 4, where an .ort file has it
    Path("model.pb").write_bytes(proto.SerializeToString())
    assert Path("model.pb").read_bytes()[4:8] == b"ORTM"
    assert read_model("model.pb").producer == "ORTM"


def test_weights_are_not_read_and_a_view_is_no_copy():
    path = write_model(DENSE, w=np.full((32, 2**16), 2, np.float32))
    tracemalloc.start()
    try:
        model = read_model(path)
        assert model.parameters == 2**21
        assert model.graph.initializers["w"].numpy()[-1, -1] == 2
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_weight_of_a_replaced_file_is_refused():
    weight = read_model(write_model(DENSE, w=(32, 32))).graph.initializers["w"]
    write_model(DENSE, w=(32, 64))
    with pytest.raises(ModelError, match="has changed"):
        weight.statistics()


def test_a_weight_with_too_few_bytes_is_not_filled_from_its_neighbour():
    proto = onnx.load(write_model(DENSE, w=(32, 32), after=(32, 32)))
    proto.graph.initializer[0].dims[0] = 33
    onnx.save(proto, "model.onnx")
    with pytest.raises(ModelError, match="fewer values"):
        read_model("model.onnx").graph.initializers["w"].numpy()


@pytest.mark.parametrize("repeats", [1, 200_000])
def test_statistics(repeats):
    values = np.tile(np.array([0, 0, -2, 6, np.nan, np.inf], np.float32), repeats)
    found = read_model(write_model(DENSE, w=values)).graph.initializers["w"].statistics(bins=4)
    assert (found.minimum, found.maximum, found.mean, found.zero_share) == (-2, 6, 1, 1 / 3)
    assert (found.nan_count, found.inf_count) == (repeats, repeats)
    assert found.counts == [repeats, 2 * repeats, 0, repeats]


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_initializers(indices):
    proto = onnx.load(write_model(DENSE))
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 2])
    proto.graph.sparse_initializer.append(sparse)
    onnx.save(proto, "model.onnx")
    model = read_model("model.onnx")
    assert model.graph.initializers["w"].numpy().tolist() == [[0, 5], [7, 0]]
    assert model.parameters == 4


@pytest.mark.skipif(sys.platform == "win32", reason="symlinks need a privilege")
def test_the_hub_caches_links_work_and_other_links_do_not(awkward, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    for number, file in enumerate(read_model(awkward["external_data"]).files):
        (blobs / str(number)).write_bytes(file.read_bytes())
        (snapshot / file.name).symlink_to(blobs / str(number))
    model = read_model(snapshot / "external_data.onnx")
    assert model.content_hash() == read_model(awkward["external_data"]).content_hash()
    model.files[1].unlink()
    model.files[1].symlink_to((blobs / "1").rename(tmp_path / "elsewhere"))
    with pytest.raises(ModelError, match="outside its folder"):
        read_model(model.path)


def test_bodies_see_the_values_around_them(awkward):
    graph = read_model(awkward["if_inside_loop"]).graph
    assert [node.name for node in graph.values["step"].users] == ["go_down", "go_up"]
    (pick,) = graph.values["rising"].users
    assert pick.graph.parent is graph.nodes[0]
    assert graph.nodes[0].inputs[1] is None


def test_scopes_search_and_origin():
    proto = onnx.load(write_model("(float x) => (float y) { a = Neg(x) b = Abs(a) y = Neg(b) }"))
    proto.graph.node[0].name = "/encoder/layer.0/Neg"
    recorded = {
        "namespace": ": Net/encoder.head: Head/abs: aten.abs",
        "pkg.torch.onnx.name_scopes": "['', 'encoder', 'encoder.head', 'abs']",
        "pkg.torch.onnx.stack_trace": 'File "net.py", line 3\n x.abs()\nFile "site-packages/t.py"',
    }
    helper.set_metadata_props(proto.graph.node[1], recorded)
    onnx.save(proto, "model.onnx")
    graph = read_model("model.onnx").graph
    first, second, third = graph.nodes
    root, homes = build_scopes(graph)
    assert [homes[node].path for node in graph.nodes] == ["/encoder/layer.0", "/encoder/head", ""]
    assert [len(scope.nodes) for scope in root.walk()] == [2, 1, 1]
    assert (second.producers, second.users) == ([first], [third])
    assert (search(graph, "NEG"), search(graph, "layer neg")) == ([first, third], [first])
    assert origin(second) == ["encoder.head: Head", 'File "net.py", line 3', "x.abs()"]


@pytest.mark.parametrize(("ir_version", "optional"), [(8, ["gain"]), (4, ["gain"]), (3, [])])
def test_optional_inputs_are_those_that_onnx_runtime_lets_you_feed(reported, ir_version, optional):
    reported("input_with_default")
    proto = onnx.load("model.onnx")
    proto.ir_version, proto.opset_import[0].version = ir_version, 8
    onnx.save(proto, "model.onnx")
    model, session = read_model("model.onnx"), onnxruntime.InferenceSession("model.onnx")
    assert [port.name for port in model.inputs] == ["x"]
    assert [port.name for port in model.optional_inputs] == optional
    assert [each.name for each in session.get_overridable_initializers()] == optional
