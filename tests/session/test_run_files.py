"""What `run` reads and writes: files of every kind, missing values, defaults and caches."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from driving import workbench
from PIL import Image
from runnable_models import scaler
from small_models import passing, project_with, write_model
from support import GPUX, gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.inputs.folders import files_in
from gpux_tui.inputs.sources import complete, from_file, from_piped, from_typed
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.outputs.saving import output_format
from gpux_tui.project.project import open_project

GREYS = np.array([[0, 51], [204, 255]], np.uint8)


@pytest.fixture
def tokenizer():
    model = {"type": "WordLevel", "vocab": {"?": 0, "hello": 1}, "unk_token": "?"}
    saved = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    Path("tokenizer.json").write_text(json.dumps(saved))


@pytest.mark.parametrize("missing", ["null", "NaN", '"NaN"'])
def test_a_missing_value_is_nan(reported, missing):
    done = gpux("run", reported("missing_value"), "-i", f"[[1, {missing}, 3]]")
    assert done.json == {"y": [[1, 7, 3]]}


def test_infinities_are_read_as_python_writes_them():
    passing("float[N]")
    typed = json.dumps([float("inf"), -float("inf"), 2])
    assert from_typed(project_with(), typed)["x"].tolist() == [np.inf, -np.inf, 2]


@pytest.mark.parametrize(
    ("typed", "y"),
    [
        ('{"x": [1, 2], "gain": 3}', [3, 6]),
        ("[1, 2]", [1, 2]),
        ('{"x": [1, 2], "gain": null}', [1, 2]),
    ],
)
def test_an_input_with_a_default_may_be_given(reported, typed, y):
    assert gpux("run", reported("input_with_default"), "-i", typed).json == {"y": y}


def test_a_default_does_not_stand_in_for_a_required_input(reported):
    project = open_project(str(reported("input_with_default")), Job())
    with pytest.raises(GpuxError, match='"x" is missing'):
        complete(project, from_typed(project, '{"gain": 3}'))
    assert make_inputs(project, {}, '{"gain": 3}').feeds.keys() == {"x", "gain"}


def decoder(length):
    cache = f"float[?,2,{length},4] past_key_0"
    write_model(f"(int64[B,S] input_ids, {cache}) => (float[?,2,?,4] y) {{ y = Neg(past_key_0) }}")
    return project_with()


@pytest.mark.parametrize("length", ["height", "?", "past_sequence_length", "kv_len"])
@pytest.mark.parametrize("typed", ['{"text": ["hello", "hello"]}', '{"input_ids": [[1], [1]]}'])
def test_a_cache_that_is_left_out_is_empty(tokenizer, length, typed):
    project = decoder(length)
    for feeds in (
        complete(project, from_typed(project, typed)),
        make_inputs(project, {}, typed).feeds,
    ):
        assert feeds["past_key_0"].shape == (2, 2, 0, 4)


def test_run_says_what_it_fills_in_and_what_it_cuts(tokenizer):
    decoder(8)
    project_with("preprocessing: {max_length: 2}")
    Path("lines.txt").write_text("hello\nhello\nhello\n")
    said = gpux("run", "-f", "lines.txt").err
    assert "truncated from 3 tokens to 2" in said
    assert "filled in: past_key_0 [1, 2, 8, 4]" in said


async def test_the_run_pane_warns_of_cut_text(tokenizer):
    passing("int64[1,2]")
    async with workbench(project_with().folder, "run") as ui:
        ui.controller.run.fields.text.value = "hello hello hello"
        await ui.press("enter")
        await ui.sees("int64 [1, 2]")
        await ui.sees("truncated from 3 tokens to 2")


async def test_the_run_pane_finds_sizes_that_run(reported):
    async with workbench(reported("window_longer_than_input"), "run") as ui:
        await ui.press("enter")
        await ui.sees("float32 [1, 8, 5]")


@pytest.fixture
def grey_project():
    passing("uint8[1,1,H,W]")
    return project_with()


def signed_sixteen_bits(samples):
    Image.fromarray(samples.astype(np.int16).view(np.uint16)).save("a.tif", tiffinfo={339: 2})


@pytest.mark.parametrize(
    ("samples", "said"),
    [
        (GREYS / np.float32(255), ""),
        (GREYS.astype(np.float32), "0 was treated as black and 255 as white"),
        (GREYS.astype(np.float32) * 4 - 20, "-20 was treated as black and 1000 as white"),
        (GREYS.astype(np.int32) * 257, "0 was treated as black and 65535 as white"),
        ((GREYS.astype(np.int16) - 128) * 200, "-25600 was treated as black"),
        (GREYS.astype(np.uint16), "0 was treated as black and 255 as white"),
    ],
)
def test_wide_samples_keep_the_picture(grey_project, samples, said):
    if samples.dtype == np.int16:
        signed_sixteen_bits(samples)
    else:
        Image.fromarray(samples).save("a.tif")
    warnings = []
    pixels = from_file(grey_project, Path("a.tif"), Job(on_warning=warnings.append))["x"]
    assert pixels[0, 0].tolist() == GREYS.tolist()
    assert [said in each for each in warnings] == [True] * bool(said)


@pytest.mark.parametrize(("pixel", "why"), [(np.nan, "NaN"), (-3, "every pixel is -3")])
def test_samples_with_no_scale_are_refused(grey_project, pixel, why):
    Image.new("F", (2, 2), pixel).save("a.tif")
    with pytest.raises(GpuxError, match=why):
        from_file(grey_project, Path("a.tif"))


@pytest.mark.parametrize(
    ("name", "kind"), [("a.jfif", "JPEG"), ("a.avif", "AVIF"), ("a.ppm", "PPM"), ("photo", "PNG")]
)
def test_an_image_is_known_by_its_content(grey_project, name, kind):
    Path("in").mkdir()
    Image.new("RGB", (8, 8), (90, 90, 90)).save(path := Path("in", name), kind)
    assert files_in(Path("in")) == [path]
    for feeds in from_typed(grey_project, str(path)), from_piped(grey_project, path.read_bytes()):
        np.testing.assert_allclose(feeds["x"], np.full((1, 1, 8, 8), 90), atol=2)


def test_run_takes_an_array_on_stdin(monkeypatch):
    np.save("x.npy", [1.5, 2])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("x.npy").read_bytes())))
    assert gpux("run", passing("float[2]"), "-f", "-").json == {"y": [1.5, 2]}


@pytest.fixture
def text_project():
    passing("string[N]")
    Path("inputs").mkdir()
    for name in ("lines.txt", "example.txt", "example.json", "my notes.txt", "inputs/a.txt"):
        Path(name).write_text("words")
    return project_with()


@pytest.mark.parametrize(
    "typed",
    ["lines.tx", "line.txt", "lines.tzt", "other.jsno", "my notes.tx", "inputs/b", "./x", "t.csv"],
)
def test_a_mistyped_file_name_is_no_sentence(text_project, typed):
    with pytest.raises(GpuxError, match="There is no file"):
        from_typed(text_project, typed)


@pytest.mark.parametrize(
    "typed",
    [
        *("Hello world.", "example.com", "Node.js", "and/or", "see lines.txt", "3.14", "lines"),
        *("https://example.com/a.png", "P1 is urgent", "long " * 100, "x" * 300 + "/y.z", "a\0b"),
    ],
)
def test_a_sentence_stays_one(text_project, typed):
    for feeds in from_typed(text_project, typed), from_piped(text_project, typed.encode()):
        assert feeds["x"].tolist() == [typed]


def test_windows_line_ends_are_not_part_of_a_text(text_project):
    Path("lines.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert from_typed(text_project, "lines.txt")["x"].tolist() == ["one\ntwo"]


def test_a_folder_is_answered_with_a_file_in_it(text_project):
    done = gpux("bench", "-i", "inputs")
    assert done.status == 1
    assert "is a folder" in done.err
    assert str(Path("inputs/a.txt")) in done.err


def test_outputs_are_written_in_the_format_of_the_name():
    model = passing("float[N,2]")
    for name in ("y.npy", "y.NPZ", "y.csv"):
        assert gpux("run", model, "-i", "[[0.1, -2], [null, 4]]", "-o", name).status == 0
    expected = np.array([[0.1, -2], [np.nan, 4]], np.float32)
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)
    np.testing.assert_array_equal(np.load("y.NPZ")["y"], expected, strict=True)
    assert Path("y.csv").read_text().splitlines() == ["y[0],y[1]", "0.1,-2.0", "nan,4.0"]


def test_a_classifiers_labels_and_maps_are_a_table_whose_text_stays_text():
    outputs = {"file": np.array(["=1+1", 'a,"b"\n'], object), "p": [{0: 0.25}, {0: -1.0}]}
    table = output_format(Path("a.csv"), [])(outputs).decode()
    rows = [["file", "p[0]"], ["'=1+1", "0.25"], ['a,"b"\n', "-1.0"]]
    assert list(csv.reader(io.StringIO(table))) == rows
    arrays = np.load(io.BytesIO(output_format(Path("a.npz"), [])(outputs)))
    assert arrays["file"].tolist() == outputs["file"].tolist()


@pytest.mark.parametrize(
    ("name", "more", "why"),
    [
        ("old.npy", (), "holds one tensor"),
        ("old.csv", (), "different numbers of rows"),
        ("old.png", (), "cannot be written as .png"),
        ("old.npz", ("--benchmark",), "Times cannot be written"),
    ],
)
def test_outputs_that_do_not_fit_leave_the_file_as_it_was(name, more, why):
    model = write_model("(float[2] x) => (float[2] y, float[1] z) { y = Neg(x) z = ReduceSum(x) }")
    Path(name).write_text("kept")
    assert why in gpux("run", model, "-i", "[1, 2]", "-o", name, *more).err
    assert Path(name).read_text() == "kept"


@pytest.mark.parametrize(
    ("given", "output"),
    [
        (("-i", "[1]"), "model.onnx"),
        (("-f", "x"), "x"),
        (("-i", "@x"), "./x"),
        (("-i", "x.json"), "x.json"),
    ],
)
def test_run_never_writes_over_what_it_reads(given, output):
    model = passing("float[1]")
    Path("x").write_text("[1]")
    shutil.copy("x", "x.json")
    before = Path(output).read_bytes()
    assert "cannot be overwritten" in gpux("run", model, *given, "-o", output).err
    assert Path(output).read_bytes() == before


@pytest.mark.parametrize("word", ["inputs", "/help", "."])
def test_run_takes_a_word_as_text_whatever_is_on_disk(text_project, word):
    done = gpux("run", "-i", word)
    assert list(done.json.values()) == [[word]]
    assert ("was treated as text" in done.err) == Path(word).exists()


@pytest.mark.parametrize("piped", ["inputs", "report.pdf", "P2 10 20 30 tickets", ""])
def test_piped_text_is_no_guess_at_a_file(text_project, piped):
    assert from_piped(text_project, f"{piped}\n".encode())["x"].tolist() == [piped]


def test_text_that_starts_like_json_is_told_how_to_be_given(text_project):
    assert "If it is text" in gpux("run", "-i", "[1] is the capital").err


@pytest.mark.skipif(sys.platform == "win32", reason="it has no /dev")
def test_pipes_are_read_and_a_log_behind_stdout_is_added_to():
    log = Path("log")
    log.write_text("kept\n")
    command = [*GPUX, "run", scaler("m.onnx"), "-f", "/dev/stdin", "-o", "/dev/stdout"]
    with log.open("ab") as stream:
        subprocess.run(command, input=b"[[1, 2, 3, 4]]", stdout=stream, check=True)
    first, _, rest = log.read_text().partition("\n")
    assert (first, json.loads(rest)) == ("kept", {"y": [[2, 4, 6, 8]]})
