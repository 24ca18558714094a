"""JSON, arrays, text and images on their way to a model."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from small_models import passing, project_with, run_plainly, write_model

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.casting import cast_inputs, cast_value
from gpux_tui.inputs.folders import files_in
from gpux_tui.inputs.sources import complete, from_file, from_typed
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.types import Port, ValueType
from gpux_tui.project.project import open_project

TOKENS = """(int64[B,S] input_ids, int64[B,S] attention_mask, int64[B,S] token_type_ids,
    int64[B,S] position_ids, float[B,past_length] past) => (int64[B,S] y) { y = Neg(input_ids) }"""
RED, BLUE = (255, 0, 0), (0, 0, 255)


def port(dtype, shape=None, **more):
    return Port("x", ValueType(dtype, shape, **more))


def project_taking(port_type, config=""):
    passing(port_type)
    return project_with(config)


@pytest.mark.parametrize(
    ("to", "value", "expected"),
    [
        (port("float32"), [1, 0.5], np.array([1, 0.5], np.float32)),
        (port("int64"), [2**62 + 1, 2.0], np.array([2**62 + 1, 2])),
        (port("uint64"), [2**64 - 1, 0], np.array([2**64 - 1, 0], np.uint64)),
        (port("int32", ()), 3.0, np.array(3, np.int32)),
        (port("bool"), [True, 0], np.array([True, False])),
        (port("float32", ("n", 3)), [], np.zeros((0, 3), np.float32)),
        (port("float32"), np.array([1], ">f4"), np.array([1], np.float32)),
        (port("float32"), [None, "NaN", 0.1], np.array([np.nan, np.nan, 0.1], np.float32)),
        (port("float64"), [["-Infinity"], [0.1]], np.array([[-np.inf], [0.1]])),
        (port("string"), ["NaN"], np.array(["NaN"], object)),
        (port("string"), ["é", "é".encode()], np.array(["é", "é"], object)),
    ],
)
def test_values_are_cast(to, value, expected):
    np.testing.assert_array_equal(cast_value(to, value), expected, strict=True)


def test_containers_are_cast():
    assert cast_value(port("float32", container="map", key_dtype="int64"), {"1": 2.0}) == {1: 2.0}
    assert cast_value(port("float32", optional=True), None) is None
    items = cast_value(port("int8", container="sequence"), [[1], [2, 3]])
    assert [(item.dtype, item.tolist()) for item in items] == [("int8", [1]), ("int8", [2, 3])]


@pytest.mark.parametrize(
    ("to", "value", "message"),
    [
        (port("int64"), [1, 1.5], "value 1.5"),
        (port("int64"), [float("nan")], "value nan"),
        (port("uint8"), [-1], "value -1"),
        (port("bool"), 2, "value 2"),
        (port("float16"), [70000], "value 70000"),
        (port("float32"), ["1"], "not numbers"),
        (port("float32"), [None, "none"], "not numbers"),
        (port("int64"), [1, None], "value null, which only a float input can take"),
        (port("bool"), ["NaN"], 'value "NaN", which only a float input can take'),
        (port("float32"), [[1], [1, 2]], "different lengths"),
        (port("float32", ("n", 3)), [1, 2, 3], r"shape \[3\]. Expected float32 \[n, 3\]"),
        (port("float32", ("n", 3)), [[1, 2]], r"shape \[1, 2\]"),
        (port("string"), [1], "not text"),
        (port("string"), [b"\xff"], "not UTF-8"),
        (port("float32", container="sequence"), 1, "not a list"),
        (port("float32", container="map", key_dtype="int64"), {"a": 1}, "int64 keys"),
    ],
)
def test_what_would_change_is_refused_by_name(to, value, message):
    with pytest.raises(InputError, match=f'"x" .*{message}'):
        cast_value(to, value)


NUMBERS = st.integers(-(2**65), 2**65) | st.floats() | st.booleans() | st.integers(-200, 300)


@given(st.sampled_from(["int8", "uint8", "int64", "uint64", "bool"]), NUMBERS | st.lists(NUMBERS))
def test_an_integer_input_holds_exactly_what_was_given(dtype, value):
    try:
        tensor = cast_value(port(dtype), value)
    except InputError:
        return
    assert (tensor.dtype, tensor.tolist()) == (dtype, value)


def test_inputs_go_by_name_and_only_spare_ones_are_filled_in():
    write_model("(int64[B,S] ids, int64[B,S] mask) => (int64[B,S] y) { y = Mul(ids, mask) }")
    project = project_with("inputs: {ids: {max_length: 3}, mask: {required: false}}")
    assert complete(project, from_typed(project, '{"ids": [[5, 6]]}'))["mask"].tolist() == [[1, 1]]
    for given_, message in [
        ({"mask": [[1]]}, '"ids" is missing'),
        ({"idz": [[1]]}, 'Did you mean "ids"'),
        ({"ids": [[1, 2, 3, 4]]}, "max_length of 3"),
        ([[1]], "each needs its name"),
    ]:
        with pytest.raises(InputError, match=message):
            cast_inputs(project.model.inputs, given_, project.config.inputs)


def test_every_form_of_one_input_gives_the_same_tensor():
    project, values = project_taking("float[1,2]"), np.array([[1.0, 2.0]])
    np.save("a b.npy", values)
    np.savez("named.npz", x=values)
    np.savez_compressed("unnamed.npz", values)
    Path("windows.JSON").write_bytes(b'\xef\xbb\xbf{"x":\r\n[[1, 2]]}\r\n')
    names = [file.name for file in files_in(Path.cwd())]
    assert len(names) == 4
    for typed in (*names, "@named.npz", " [[1, 2]]", '\ufeff{"x": [[1, 2.0]]}'):
        tensor = from_typed(project, typed)["x"]
        assert (tensor.dtype, tensor.tolist()) == (np.float32, [[1, 2]])


def test_a_scalar_can_be_typed_alone():
    assert from_typed(project_taking("float"), "-1.5")["x"] == -1.5


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"x":\n [1,]}', "line 2"),
        ("a.json", "[1]".encode("utf-16"), "not UTF-8"),
        ("a.json", b"[NaN, 1,]", "Not valid JSON at line 1"),
        ("a.json", b"[1NaN]", "Not valid JSON"),
        ("labels.json", b'{"0": "cat"}', 'no input "0"'),
        ("a.csv", b"1,2", "not JSON, a NumPy array, an image or audio"),
        ("a.npy", b"", "Cannot read a.npy"),
        ("a.npz", b"PK\x03\x04 cut", "Cannot read a.npz"),
        ("a.png", b"no image", "Cannot read the image"),
        ("a.json", b"\r\n", "empty"),
        ("a.txt", b"words", "no token ids"),
    ],
)
def test_bad_files(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"^{name}: .*{message}"):
        from_file(project_taking("float[1,3,H,W]"), Path(name))


def test_pickles_are_never_loaded():
    np.save("objects.npy", np.array([{}], object))
    with pytest.raises(InputError, match="Save plain arrays"):
        from_file(project_taking("float[1]"), Path("objects.npy"))


def test_a_sample_takes_its_sizes_from_real_inputs(encoder):
    project, typed = open_project("encoder", Job()), '{"input_ids": [[1, 2, 3]]}'
    sample = make_inputs(project, {}, typed)
    assert (sample.dims, sample.generated) == ({"batch": 1, "sequence": 3}, True)
    assert sample.feeds["attention_mask"].tolist() == [[1, 1, 1]]
    with pytest.raises(InputError, match="sequence=3, so it cannot be 4"):
        make_inputs(project, {"sequence": 4}, typed)


def test_a_typed_size_outranks_the_configs_input():
    Path("input.json").write_text("[7, 8]")
    project = project_taking("float[N]", "benchmark: {input: input.json}")
    assert make_inputs(project, {}).feeds["x"].tolist() == [7, 8]
    assert make_inputs(project, {"N": 3}).feeds["x"].shape == (3,)


@pytest.fixture
def tokenizer():
    vocabulary = {"[UNK]": 0, "hello": 1, "wörld": 2, "[PAD]": 3}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
    saved = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    Path("tokenizer.json").write_text(json.dumps(saved))


def test_text_fills_every_input_of_a_decoder(tokenizer):
    write_model(TOKENS)
    feeds = from_typed(project_with(), '{"text": ["hello wörld", "what"]}')
    assert {name: tensor.tolist() for name, tensor in feeds.items()} == {
        "input_ids": [[1, 2], [0, 3]],
        "attention_mask": [[1, 1], [1, 0]],
        "token_type_ids": [[0, 0], [0, 0]],
        "position_ids": [[0, 1], [0, 1]],
        "past": [[], []],
    }


def test_a_padding_mask_is_true_only_at_padding(tokenizer):
    write_model("""(int64[B,S] ids, bool[B,S] key_padding_mask) => (int64[B,S] y) {
        y = Neg(ids) }""")
    project = project_with("inputs: {key_padding_mask: {type: bool, required: false}}")
    typed = from_typed(project, '{"text": ["hello wörld", "what"]}')
    assert typed["key_padding_mask"].tolist() == [[False, False], [False, True]]
    left_out = complete(project, {"ids": np.array([[1, 2]])})
    assert left_out["key_padding_mask"].tolist() == [[False, False]]


@pytest.mark.parametrize(
    ("shape", "settings", "ids"),
    [
        ("S", "max_length: 1", [1]),
        ("S", "max_length: 3, padding: true", [1, 2, 3]),
        (4, "", [1, 2, 3, 3]),
    ],
)
def test_text_is_cut_and_padded(tokenizer, shape, settings, ids):
    project = project_taking(f"int64[1,{shape}]", f"preprocessing: {{tokenizer: ., {settings}}}")
    assert from_typed(project, "hello wörld")["x"].tolist() == [ids]


@pytest.mark.parametrize(
    ("settings", "side", "ids", "warning"),
    [
        ("", "Right", [1, 1, 3], "truncated from 4 tokens to 3, the limit of the tokenizer."),
        ("", "Left", [1, 2, 3], "truncated from 4 tokens to 3, the limit of the tokenizer."),
        ("max_length: 2", "Right", [1, 3], "to 2, the limit of preprocessing.max_length."),
        ("max_length: 4", "Right", [1, 1, 2, 3], ""),
    ],
)
def test_cut_text_keeps_its_closing_token_and_is_warned_of(tokenizer, settings, side, ids, warning):
    saved = json.loads(Path("tokenizer.json").read_text())
    pieces = [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "E", "type_id": 0}}]
    saved["post_processor"] = {
        "type": "TemplateProcessing",
        "single": pieces,
        "pair": [*pieces, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"E": {"id": "E", "ids": [3], "tokens": ["[PAD]"]}},
    }
    limit = {"max_length": 3, "direction": side, "strategy": "LongestFirst", "stride": 0}
    Path("tokenizer.json").write_text(json.dumps({**saved, "truncation": limit}))
    project, warnings = project_taking("int64[1,S]", f"preprocessing: {{{settings}}}"), []
    feeds = encode_texts(project, ["hello hello wörld"], Job(on_warning=warnings.append))
    assert feeds["x"].tolist() == [ids]
    assert [each.endswith(warning) for each in warnings] == [True] * bool(warning)


def test_a_model_of_strings_takes_text_as_it_is():
    assert from_typed(project_taking("string[N,1]"), "a b")["x"].tolist() == [["a b"]]


@pytest.mark.parametrize(
    ("config", "typed", "message"),
    [
        ("", "hello", "needs a tokenizer"),
        ("", '{"text": 1}', "must be a string"),
        ("", "absent.json", "no file"),
        ("preprocessing: {tokenizer: ./absent.json}", "hello", "Cannot load the tokenizer"),
    ],
)
def test_text_that_cannot_be_encoded(config, typed, message):
    with pytest.raises(GpuxError, match=message):
        from_typed(project_taking("int64[1,S]", config), typed)


@pytest.mark.full
def test_minilm_gets_berts_ids(minilm):
    feeds = from_typed(open_project(str(minilm / "onnx/model.onnx"), Job()), "Hello world")
    assert feeds["input_ids"].tolist() == [[101, 7592, 2088, 102]]


def encoded(image, port_type, settings="", **saving):
    image.save("image.png", **saving)
    project = project_taking(port_type, f"preprocessing: {{{settings}}}")
    return from_file(project, Path("image.png"))["x"]


def red_then_blue():
    image = Image.new("RGB", (8, 4), RED)
    image.paste(BLUE, (4, 0, 8, 4))
    return image


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", [1, 0, 0]),
        ("normalize: none", [255, 0, 0]),
        ("normalize: symmetric", [1, -1, -1]),
        ("normalize: imagenet", [2.2489, -2.0357, -1.8044]),
        ("custom: {channel_order: BGR}", [0, 0, 1]),
        ("custom: {mean: [0.5, 0, 0], std: 0.25}", [2, 0, 0]),
        ("custom: {mean: [127.5, 0, 10], std: [127.5, 1, 1]}", [1, 0, -10]),
    ],
)
def test_normalization(settings, expected):
    tensor = encoded(Image.new("RGB", (5, 5), RED), "float[1,3,1,1]", settings)
    np.testing.assert_allclose(tensor.reshape(-1), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("port_type", "settings", "shape"),
    [
        ("float[N,3,H,W]", "", (1, 3, 4, 8)),
        ("float[N,3,H,W]", "resize: [6, 2]", (1, 3, 2, 6)),
        ("float[N,3,H,W]", "custom: {shortest_edge: 2}", (1, 3, 2, 4)),
        ("float[N,3,H,W]", "resize: 9, custom: {crop: [5, 2]}", (1, 3, 2, 5)),
        ("float[N,1,6,6]", "custom: {shortest_edge: 7}", (1, 1, 6, 6)),
        ("uint8[5,7,3]", "", (5, 7, 3)),
    ],
)
def test_sizes_and_layouts(port_type, settings, shape):
    assert encoded(red_then_blue(), port_type, settings).shape == shape


def test_crops_letterboxes_and_rotation_keep_the_right_pixels():
    def pixels(settings="", **saving):
        return encoded(red_then_blue(), "uint8[H,W,3]", settings, **saving)

    assert pixels("custom: {crop: [2, 1]}").tolist() == [[list(RED), list(BLUE)]]
    assert (
        pixels("resize: 8, letterbox: true")[:, 0, 0].tolist() == [114] * 2 + [255] * 4 + [114] * 2
    )
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    assert pixels(exif=exif)[:, 0, 0].tolist() == [255] * 4 + [0] * 4


def test_transparency_is_white_and_sixteen_bits_are_scaled():
    assert encoded(Image.new("RGBA", (1, 1), 0), "uint8[1,1,1,1]").item() == 255
    assert encoded(Image.new("I;16", (1, 1), 2**15), "uint8[1,1,1,1]").item() == 128


def test_images_that_do_not_fit():
    with pytest.raises(InputError, match="1 channels, but mean and std have 3"):
        encoded(red_then_blue(), "float[1,1,2,2]", "normalize: imagenet")
    with pytest.raises(InputError, match="no input that accepts an image"):
        encoded(red_then_blue(), "float[1,2]")


def test_the_digits_image_and_json_are_the_same_digit(digits):
    project = open_project("digits", Job())
    feeds = (from_typed(project, f"example.{kind}") for kind in ("png", "json"))
    first, second = (run_plainly(project.model.path, each)["logits"].argmax() for each in feeds)
    assert first == second
