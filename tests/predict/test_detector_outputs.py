"""A detector's answers on the command line and in Python: its routes in, and its files out."""

import csv
import io
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photos import ORIENTATIONS, boxes_of, stored_as
from PIL import Image
from support import ROOT, gpux
from tiny_detector import CLASSES, SAMPLE, scene, write_scenes

from gpux_tui import GpuxError, GPUXRuntime
from gpux_tui.predict.drawing import draw_boxes
from gpux_tui.predict.picture_folder import _safe_stem
from gpux_tui.tasks.shown_boxes import ShownBox, class_colours

SCENE = scene(0)
EMPTY = scene(9)


@pytest.fixture
def detector():
    with GPUXRuntime(SAMPLE, "cpu") as runtime:
        yield runtime


def save(path, image=SCENE.image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return str(path)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_boxes_are_in_the_upright_pixels_by_every_route(detector):
    expected = detector.predict(save("upright.png"))["detections"]
    np.testing.assert_allclose(boxes_of(expected), sorted(box for _, box in SCENE.objects), atol=4)
    for orientation in ORIENTATIONS:
        content = stored_as(SCENE.image, orientation)
        Path("photo.png").write_bytes(content)
        Path("named.json").write_text('{"image": "photo.png"}')
        Path("rows.csv").write_text("image\nphoto.png\n")
        given = ["photo.png", content, Image.open(io.BytesIO(content)), {"image": "photo.png"}]
        given += ["named.json", b"photo.png\n", b'{"image": "photo.png"}']
        predictions = [*detector.predict(given), *detector.predict(data="rows.csv")]
        assert [each["detections"] for each in predictions] == [expected] * 8, orientation


def test_a_photos_array_is_never_run_as_a_tensor(detector):
    pixels = np.asarray(SCENE.image.resize((160, 160)))
    planes = pixels.transpose(2, 0, 1)
    for photo in (pixels, planes, [pixels], planes[None]):
        with pytest.raises(GpuxError, match=r"Image\.fromarray"):
            detector.predict(photo)
    assert detector.predict(planes / np.float32(255))["detections"]
    np.save("planes.npy", planes[None])
    for unscaled in (planes.astype(np.float32), "planes.npy"):
        with pytest.raises(GpuxError, match=r"reaches 2\d\d, but a prepared image is from 0 to 1"):
            detector.predict(unscaled)


def test_an_open_file_is_one_photo(detector):
    save("a.png")
    with Path("a.png").open("rb") as file:
        assert detector.predict(file) == detector.predict("a.png")


def test_words_are_refused_with_a_request_for_an_image():
    assert "Give an image" in gpux("predict", SAMPLE, "a cat").err


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no named pipes of this kind")
def test_an_image_through_a_pipe_keeps_its_own_pixels(detector):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[stored_as(SCENE.image, 6)]).start()
    assert detector.predict("pipe") == detector.predict(SCENE.image)


def test_thresholds_replace_the_configs_for_one_call(detector):
    def scores(**thresholds):
        return [box["score"] for box in detector.predict(SCENE.image, **thresholds)["detections"]]

    usual = scores()
    assert scores(score_threshold=(usual[0] + usual[1]) / 2) == usual[:1]
    assert len(scores(iou_threshold=1)) > len(usual)
    assert len(scores(score_threshold=0)) > len(usual)
    assert scores() == usual
    for bad in (-0.1, 25, float("nan"), "high"):
        with pytest.raises(GpuxError, match="score threshold cannot be"):
            scores(score_threshold=bad)


def test_the_command_lists_boxes_and_takes_stdin_and_folders(monkeypatch):
    def predict(*arguments):
        return gpux("predict", "shapes", "-t", "cpu", *arguments)

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stored_as(SCENE.image, 8))))
    _, *lines = predict("-").out.splitlines()
    listed = sorted(json.loads(line[line.index("[") :]) for line in lines)
    np.testing.assert_allclose(listed, sorted(box for _, box in SCENE.objects), atol=4)
    assert all(line.split()[0] in CLASSES and line.split()[1].endswith("%") for line in lines)

    # macOS puts a narrow space into the name of each screenshot.
    odd_names = [save("1.00\u202fPM.png"), save("[2024] Rome.png")]
    assert predict(*odd_names, "--json").json["failed"] == 0

    save("photos/a.png")
    Path("photos/notes.txt").write_text("Taken in May.")
    Path("photos/album.json").write_text("{}")
    answer = predict("photos", "--score-threshold", "100%", "--json", "-o", "out.d/")
    assert (answer.status, answer.json["predictions"][0]["detections"]) == (0, [])
    assert names_in("out.d") == ["a.jpg"]
    refused = gpux("predict", ROOT / "sample_models/digits", "example.png", "--iou-threshold", 0.5)
    assert "digits finds no boxes, so it has no IoU threshold" in refused.err


def test_cocos_results_have_the_datas_ids_and_score_in_pycocotools(detector):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    ids = {"red": 30, "green": 2}
    images = []
    annotations = []
    for seed in (6, 8, 9, 10):
        image, objects = scene(seed)
        size = {"width": image.width, "height": image.height}
        images.append({"id": 700 - seed, "file_name": save(f"{seed}.png", image), **size})
        for label, (x1, y1, x2, y2) in objects:
            if CLASSES[label] in ids:
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1, "iscrowd": 0}
                owner = {"image_id": 700 - seed, "category_id": ids[CLASSES[label]]}
                annotations.append({"id": len(annotations) + 1, **owner, **box})
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    Path("truth.json").write_text(json.dumps(document))

    assert detector.predict(data="truth.json", output="results.json", score_threshold=0.1) == 4
    truth = COCO("truth.json")
    scoring = COCOeval(truth, truth.loadRes("results.json"), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[1] == pytest.approx(1)
    results = json.loads(Path("results.json").read_text())
    assert {each["category_name"]: each["category_id"] for each in results} == ids | {"blue": 33}


def test_cocos_results_name_other_images_by_their_files(detector):
    files = [save("a/007.png"), save("b/007.png"), save("cat.png"), save("no.png", EMPTY.image)]
    detector.predict(files, output="results.json")
    results = json.loads(Path("results.json").read_text())
    named = dict.fromkeys((each["image_id"], each["file_name"]) for each in results)
    assert list(named) == [(7, "007.png"), ("7-2", "007.png"), ("cat", "cat.png")]
    assert all(CLASSES[each["category_id"]] == each["category_name"] for each in results)


def test_tables_hold_boxes_though_the_first_image_has_none(detector):
    files = [save("none.png", EMPTY.image), save("some.png")]
    expected = [each["detections"] for each in detector.predict(files)]
    assert [len(each) for each in expected] == [0, len(SCENE.objects)]
    for suffix in ("csv", "jsonl", "parquet"):
        detector.predict(files, output=f"out.{suffix}")
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [json.loads(row["detections"]) for row in rows] == expected
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["detections"] for line in lines] == expected
    assert pq.read_table("out.parquet")["detections"].to_pylist() == expected


def test_a_picture_is_upright_with_a_line_on_each_box(detector):
    Path("turned.png").write_bytes(stored_as(SCENE.image, 6))
    detector.predict("turned.png", output="drawn")
    picture = Image.open("drawn/turned.jpg")
    assert (picture.size, dict(picture.getexif())) == (SCENE.image.size, {})
    change = np.abs(np.asarray(picture, int) - np.asarray(SCENE.image)).max(axis=2)
    for x1, y1, x2, y2 in np.round(boxes_of(detector.predict("turned.png")["detections"])).astype(
        int
    ):
        assert change[y2 - 1, x1 + 4 : x2 - 4].mean() > 25
        assert change[(y1 + y2) // 2, (x1 + x2) // 2] < 10


def test_pictures_replace_only_earlier_pictures(detector):
    files = [save("a/x.png"), save("b/X.png"), save("out/mine.jpg"), save("link.png")]
    Path("broken.png").write_bytes(b"no image")
    Path("out/link.jpg").symlink_to(Path("elsewhere.jpg").absolute())
    mine = Path("out/mine.jpg").read_bytes()
    names = ["X-2.jpg", "link-2.jpg", "link.jpg", "mine-2.jpg", "mine.jpg", "x.jpg"]
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="broken.png"):
            detector.predict([*files, "broken.png"], output="out")
        assert names_in("out") == names
    assert Path("out/mine.jpg").read_bytes() == mine
    assert not Path("elsewhere.jpg").exists()

    # An earlier picture that is an input stays, even if it is read after its name was wanted.
    earlier = Path(shutil.copy("out/x.jpg", "earlier.jpg")).read_bytes()
    detector.predict([save("c/x.png", EMPTY.image), "out/x.jpg"], output="out")
    assert Path("out/x.jpg").read_bytes() == earlier


def test_pictures_that_cannot_be_written_leave_nothing(detector):
    save("photos/a.png")
    Path("file").write_text("mine")
    with pytest.raises(GpuxError, match="would become part of the data"):
        detector.predict(data="photos", output="photos/drawn")
    with pytest.raises(GpuxError, match="would become part of the data"):
        detector.predict(data=write_scenes(Path("photos/set"), 1), output="photos/set/images")
    with pytest.raises(GpuxError, match="file is not a folder"):
        detector.predict(data="photos", output="file")
    with pytest.raises(GpuxError, match="Input 2 is not an image"):
        detector.predict(["photos/a.png", np.zeros((3, 160, 160), np.float32)], output="drawn")
    assert (names_in("."), names_in("photos")) == (["file", "photos"], ["a.png", "set"])


@given(st.text(max_size=300) | st.sampled_from(["../../x.png", "..", ".hidden", "C:\\x", "-rf"]))
def test_a_pictures_name_is_plain_and_stays_in_its_folder(name):
    stem = _safe_stem(name, 1)
    assert stem[0] not in ".-"
    assert not set(stem) & set('/\\:\0\n"')
    assert len(f"{stem}-1000000.jpg".encode()) <= 255


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.tuples(*[st.floats(-1e9, 1e9)] * 4),
    st.text(max_size=50),
)
def test_any_box_leaves_a_mark_on_any_image(size, corners, label):
    image = Image.new("RGB", size, (1, 2, 3))
    draw_boxes(image, [ShownBox(label, 5, 0.5, corners)])
    assert image.getcolors() != [(size[0] * size[1], (1, 2, 3))]


@given(st.sets(st.integers(0, 90), max_size=8))
def test_a_few_classes_never_share_a_colour(classes):
    colours = class_colours(ShownBox("", index, 1, (0, 0, 1, 1)) for index in classes)
    assert len(set(colours.values())) == len(classes)
