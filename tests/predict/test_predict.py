"""predict, on the command line and from Python."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from small_models import project_with, write_model
from support import gpux
from task_models import (
    VECTORS,
    WORDS,
    embedder,
    pair_scorer,
    reviews,
    sentiment,
    table_classifier,
    write_rows,
)

from gpux_tui import GpuxError, GPUXRuntime
from gpux_tui.base.errors import RunTimeout
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import Row
from gpux_tui.predict import answering
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.planning import make_plan
from gpux_tui.tasks.opening import open_task

MULTI_LABEL = (2, "{activation: sigmoid}")


def predicted(*arguments):
    done = gpux("predict", *arguments, "--json")
    assert done.status == 0, done.err
    return done.json["predictions"]


def table(path, delimiter=","):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_inputs_are_answered_in_their_order():
    sentiment()
    first, second = predicted(".", "good good film", "bad", "--top", 2)
    assert (first["label"], second["label"]) == ("POS", "NEG")
    assert first["score"] == pytest.approx(1 / (1 + np.exp(-1.9)))
    assert [each["label"] for each in second["top"]] == ["NEG", "POS"]
    assert gpux("predict", ".", "good\x1b[2J").out == "POS 71.1%\tgood\\x1b[2J\n"


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "in batches."),
        ({"masks": False}, "without padding"),
        ({"mixes": True}, "one at a time"),
    ],
)
def test_batching_and_padding_are_used_only_where_they_keep_the_answers(options, method):
    sentiment(**options)
    rows = reviews(300)
    done = gpux("predict", "--data", write_rows(rows), "--json")
    alone = predicted("--data", "data.csv", "--batch-size", 1)
    assert [each["label"] for each in done.json["predictions"]] == [label for _, label in rows]
    scores = [[each["score"] for each in side] for side in (done.json["predictions"], alone)]
    np.testing.assert_allclose(*scores, rtol=1e-5)
    assert method in done.err


def test_a_file_keeps_its_columns_and_its_cells_stay_text():
    sentiment()
    Path("in.csv").write_text('id;Text;Label;n\n007;"good\nfilm";NA;-1.50\n1e3;=1+1;;\n')
    assert gpux("predict", "--data", "in.csv", "-o", "out.csv").status == 0
    header, first, second = table("out.csv")
    assert header == ["id", "Text", "Label", "n", "predicted_label", "score", "error"]
    assert first[:5] == ["007", "good\nfilm", "NA", "-1.50", "POS"]
    assert second[:2] == ["1e3", "'=1+1"]
    gpux("predict", "--data", "in.csv", "-o", "out.jsonl")
    lines = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(each["id"], each["predicted_label"]) for each in lines] == [
        ("007", "POS"),
        ("1e3", "NEG"),
    ]
    gpux("predict", "--data", "in.csv", "-o", "out.json")
    assert json.loads(Path("out.json").read_text())["predictions"] == predicted("--data", "in.csv")


def test_bad_rows_are_reported_and_keep_their_place():
    sentiment(vocabulary=8)  # so the model itself fails on "odd"
    rows = reviews(40)
    rows[0], rows[20] = ("", "POS"), ("good odd film", "POS")
    done = gpux("predict", "--data", write_rows(rows), "-o", "out.npy", "--json")
    assert (done.status, done.json["failed"]) == (1, 2)
    assert 'line 2: Its "text" is empty' in done.err and "data.csv, line 22: " in done.err
    labels = [each["label"] for each in done.json["predictions"]]
    assert labels == [None if n in (0, 20) else label for n, (_, label) in enumerate(rows)]
    assert np.flatnonzero(np.isnan(np.load("out.npy")).all(1)).tolist() == [0, 20]
    gpux("predict", "--data", "data.csv", "-o", "out.csv")
    assert [n for n, row in enumerate(table("out.csv")[1:]) if row[-1]] == [0, 20]


def test_a_fault_in_every_row_is_one_error_and_writes_nothing():
    sentiment()
    Path("tokenizer.json").unlink()
    Path("out.csv").write_text("earlier")
    done = gpux("predict", "--data", write_rows(reviews(5)), "-o", "out.csv", "--json")
    assert (done.status, done.out, Path("out.csv").read_text()) == (1, "", "earlier")
    assert done.err.count("needs a tokenizer") == 1


def test_a_model_that_times_out_on_every_row_is_given_up_on():
    runs = []

    def run(feeds):
        runs.append(feeds)
        raise RunTimeout("Too slow.")

    rows = [Row("", text) for text, _ in reviews(500)]
    task = open_task(sentiment())
    plan = make_plan(task.project, CPU_TARGET, Job())
    with pytest.raises(RunTimeout):
        list(answering.Answerer(task, plan, run, Job()).answer(rows))
    assert len(runs) < 10


def test_cut_texts_are_counted():
    sentiment("preprocessing: {max_length: 5}")
    rows = [("film film film good", ""), ("good", ""), ("film film film good", "")]
    done = gpux("predict", "--data", write_rows(rows), "--json")
    assert [each["label"] for each in done.json["predictions"]] == ["NEG", "POS", "NEG"]
    assert (
        done.json["cut"] == 2 and "2 of 3 texts were truncated from up to 6 tokens to 5" in done.err
    )


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("mean", lambda v: v.mean(0)),
        ("max", lambda v: v.max(0)),
        ("cls", lambda v: v[0]),
        ("last", lambda v: v[-1]),
    ],
)
def test_pooling_leaves_out_the_padding(pooling, pool):
    embedder(f"postprocessing: {{pooling: {pooling}, normalize: true}}")
    texts = [text for text, _ in reviews(60)]
    Path("in.txt").write_text("\n".join(texts))
    assert "in batches." in gpux("predict", "--data", "in.txt", "-o", "out.npy").err
    pooled = np.array([pool(VECTORS[[2, *map(WORDS.index, text.split()), 3]]) for text in texts])
    expected = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-6)


def test_a_fixed_length_without_a_mask_is_pooled_over_its_text():
    embedder()
    graph = "(int64[N,16] input_ids) => (float[N,16,8] y) { y = Gather(table, input_ids) }"
    write_model(graph, table=VECTORS)
    expected = VECTORS[[2, 4, 3]].mean(0)
    np.testing.assert_allclose(predicted(".", "good")[0]["embedding"], expected, atol=1e-6)
    write_model(graph.replace("N,", "4,"), table=VECTORS)
    assert "exactly 4 rows" in gpux("predict", ".", "good").err


def test_what_is_typed_is_a_sentence_unless_it_names_data():
    sentiment()
    assert [p["label"] for p in predicted(".", "@anna good film", "[odd] good")] == ["POS"] * 2
    assert "give --data data.csv" in gpux("predict", ".", write_rows(reviews(2))).err
    with GPUXRuntime(".") as runtime, pytest.warns(RuntimeWarning, match="Input 1"):
        found = runtime.predict([float("nan"), {"text": "good", "id": 7}])
    assert [each["label"] for each in found] == [None, "POS"]


def test_a_model_of_byte_pixels_takes_paths():
    body = "f = Cast<to=1>(x) y = ReduceMean<keepdims=0>(f, sides)"
    write_model(f"(uint8[N,6,6,3] x) => (float[N,3] y) {{ {body} }}", sides=np.int64([1, 2]))
    project_with("task: classify\noutputs: {y: {labels: [red, green, blue]}}")
    Image.new("RGB", (9, 9), "blue").save("a.png")
    Path("list.txt").write_text("a.png")
    assert predicted("--data", "list.txt")[0]["label"] == "blue"


def test_an_embedder_gives_a_pair_its_similarity():
    embedder()
    same, other = predicted(".", "good", "--pair", "good", "--pair", "bad film")
    assert same["score"] == pytest.approx(1) and other["score"] < 0.99
    assert same["embedding"] == other["embedding"] != other["embedding_pair"]
    gpux("predict", ".", "good", "-o", "out.csv")
    assert table("out.csv")[0] == ["text", *(f"embedding[{n}]" for n in range(8)), "error"]


@pytest.mark.slow
def test_a_pair_is_an_input_wherever_a_text_is():
    pair_scorer()
    typed = json.dumps({"text": "good", "text_pair": "bad bad film"})
    assert predicted(".", typed) == [{"score": 4}]
    assert gpux("run", "-i", typed).json == {"logits": [[4]]}
    assert gpux("run", "--text", "good", "--pair", "bad").json == {"logits": [[2]]}
    write_rows([("good", "bad film")], header="text,Text Pair")
    assert predicted("--data", "data.csv")[0]["score"] == 3
    assert "needs pairs" in gpux("predict", ".", "good", "bad").err
    assert "2 items" in gpux("run", "-i", '{"text": ["a", "b"], "text_pair": "c"}').err
    pair_scorer("postprocessing: {activation: sigmoid}")
    assert predicted(".", typed)[0]["score"] == pytest.approx(1 / (1 + np.exp(-4)))


@pytest.mark.parametrize("classes", [(3, 5, 8), ("fir", "oak", "ash")])
def test_a_bare_scikit_learn_model_classifies_table_rows(classes):
    table_classifier(classes)
    found = predicted("model.onnx", "[[0, 0, 9], [0, 1, 0]]", "[2, 0, 0]")
    assert [each["label"] for each in found] == [str(classes[n]) for n in (2, 1, 0)]
    assert found[1]["score"] == pytest.approx(np.e / (np.e + 2))


@pytest.mark.parametrize(
    ("body", "width", "settings", "label", "score"),
    [
        ("y = Add(x, zero)", 2, "{}", "b", 1 / (1 + np.exp(-0.5))),  # logits that add up to 1
        ("y = Identity(x)", 2, "{}", "b", 0.75),
        ("y = Softmax(x)", 2, "{}", "b", 1 / (1 + np.exp(-0.5))),
        ("y = Identity(x)", 2, "{activation: sigmoid}", "b", 1 / (1 + np.exp(-0.75))),
        ("y = ReduceMin(x, last)", 1, "{}", "b", 1 / (1 + np.exp(-0.25))),
        ("y = ReduceMin(x, last)", 1, "{activation: none}", "a", 0.75),
    ],
)
def test_scores_become_probabilities_once(body, width, settings, label, score):
    graph = f"(float[N,2] x) => (float[N,{width}] y) {{ {body} }}"
    write_model(graph, zero=np.float32(0), last=np.int64([1]))
    project_with(f"task: classify\noutputs: {{y: {{labels: [a, b]}}}}\npostprocessing: {settings}")
    [prediction] = predicted(".", "[0.25, 0.75]")
    assert prediction.pop("labels", None) == (
        ["b", "a"] if (width, settings) == MULTI_LABEL else None
    )
    assert prediction == {"label": label, "score": pytest.approx(score)}


def test_a_model_without_its_task_or_with_a_wrong_one_says_so(encoder):
    remedy = "Add task: classify, detect, embed, score, tag, transcribe or"
    assert remedy in gpux("predict", encoder, "a").err
    embedder()
    project_with("task: classify")
    assert "needs one row of class scores" in gpux("predict", ".", "good").err


def test_images_come_from_a_table_or_a_folder(digits):
    Path("pictures/7").mkdir(parents=True)
    Path("pictures/7/a.png").write_bytes((digits / "example.png").read_bytes())
    Path("pictures/list.csv").write_text("Image\n7\\a.png\nabsent.png\n")
    listed = gpux("predict", digits, "--data", "pictures/list.csv", "--json")
    assert [each["label"] for each in listed.json["predictions"]] == ["7", None]
    (found,) = predicted(digits, "--data", "pictures")
    assert (found["label"], found["input"]) == ("7", {"file": "7/a.png", "label": "7"})


def test_the_runtime_answers_every_kind_of_item(digits):
    picture = digits / "example.png"
    pixels = np.float32(json.loads((digits / "example.json").read_text())["image"])
    with GPUXRuntime(digits) as runtime, Image.open(picture) as image:
        for item in (picture, str(picture), picture.read_bytes(), image, pixels[0]):
            assert runtime.predict(item)["label"] == "7"
        assert [each["label"] for each in runtime.predict(np.repeat(pixels, 3, 0))] == ["7"] * 3
        assert runtime.predict(data=digits / "digits.csv", output="out.npy", limit=50) == 50
        assert np.load("out.npy").shape == (50, 10)
        with pytest.warns(RuntimeWarning, match="Input 2: There is no file"):
            assert [each["label"] for each in runtime.predict([picture, "no.png"])] == ["7", None]
        with pytest.raises(GpuxError, match="There is no file"):
            runtime.predict("no.png")
        with pytest.raises(GpuxError, match="cannot be overwritten"):
            runtime.predict([picture], output=digits / "digits.csv")
        assert runtime.predict([]) == []
    pair_scorer()
    with GPUXRuntime(".") as runtime:
        assert runtime.predict(("good", "bad film")) == {"score": 3}
        assert runtime.predict([("good", "bad"), ["good", "bad film"]]) == [
            {"score": 2},
            {"score": 3},
        ]


def test_the_runtime_takes_columns_as_a_dict():
    sentiment()
    Path("two.csv").write_text("title,body\nbad film,good\n")
    with GPUXRuntime(".") as runtime:
        (found,) = runtime.predict(data="two.csv", columns={"text": "body"})
        assert found["label"] == "POS"
        with pytest.raises(GpuxError, match="columns is not a dict"):
            runtime.predict(data="two.csv", columns=["text=body"])


def test_the_runtime_streams_an_endless_iterator(monkeypatch):
    monkeypatch.setattr(answering, "_MAX_WINDOW_ROWS", 50)
    sentiment()
    taken = itertools.count()
    texts = ("good" if next(taken) % 2 else "bad film" for _ in itertools.count())
    with GPUXRuntime(".") as runtime:
        labels = [each["label"] for each in itertools.islice(runtime.predict(texts), 120)]
    assert labels == ["NEG", "POS"] * 60 and next(taken) == 150
