"""Labelled boxes as people keep them. Every form of one small data set must read the same."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny_detector
from PIL import Image, ImageOps
from refusals import refusal

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.box_categories import ModelClasses, category_ids, match_categories
from gpux_tui.datasets.box_labels import box_labels
from gpux_tui.datasets.dataset import DataRequest, input_files, names_data
from gpux_tui.project.project import open_project
from gpux_tui.project.protection import protect
from gpux_tui.tasks.fingerprint import values_key
from gpux_tui.tasks.opening import task_of

SIZE = (40, 20)
MODEL = ModelClasses(["red", "green", "blue"], 3)
EXPECTED = [[(2, 4, 2, 12, 10), (0, 24, 10, 40, 20)], [(1, 0, 0, 10, 5)], []]
# The data numbers its classes in another order than the model.
NAMES = ["blue", "green", "red"]
LINES = ["0 0.2 0.3 0.2 0.4\n2 0.8 0.75 0.4 0.5\n", "1 0.125 0.125 0.25 0.25\n"]


class Recording(Job):
    def __init__(self):
        super().__init__()
        self.warned = []

    def warn(self, message):
        self.warned.append(str(message))


@pytest.fixture(scope="module")
def task(probed_home):
    return task_of(open_project(str(tiny_detector.SAMPLE), Job()))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def write_images(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(3):
        Image.new("RGB", SIZE).save(f"{folder}/{number}.png")


def write_labels(folder, lines=LINES):
    for number, text in enumerate(lines):
        write(f"{folder}/{number}.txt", text)


def coco(prefix="", ids=(3, 7, 12)):
    images = [
        {"id": 10 + n, "file_name": f"{prefix}{n}.png", "width": 40, "height": 20} for n in range(3)
    ]
    annotations = [
        {"image_id": 10 + n, "category_id": ids[2 - label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for n, boxes in enumerate(EXPECTED)
        for label, x1, y1, x2, y2 in boxes
    ]
    categories = [{"id": each, "name": name} for each, name in zip(ids, NAMES, strict=True)]
    return {"info": {}, "annotations": annotations, "images": images, "categories": categories}


def read(task, data, job=None, size=SIZE, **request):
    job = job or Job()
    dataset = task.open_data(DataRequest(data, **request), job)
    boxes = []
    for label in box_labels(dataset, list(dataset.rows()), MODEL, job):
        if label is None:
            boxes.append(None)
        else:
            table = np.column_stack([label.classes, label.corners_in(size)])
            boxes.append([tuple(row) for row in table.round(3).tolist()])
    return boxes


@pytest.mark.parametrize(
    ("file", "images", "prefix", "others"),
    [
        ("annotations/instances_val2017.json", "val2017", "", ["", "/val2017", "#val"]),
        ("annotations/instances_val.json", "images/val", "", ["/images/val", "/annotations"]),
        ("valid/_annotations.coco.json", "valid", "", ["", "/valid"]),
        ("annotations/instances_default.json", "images", "", [""]),
        ("result.json", "images", "images\\", ["", "/images"]),
        ("result.json", "images", "C:\\Users\\me\\upload\\", []),
        ("labels.json", "data", "/gone/", []),
        ("val.json", "photos", "", []),
    ],
)
def test_cocos_json_finds_its_images(task, file, images, prefix, others):
    write_images(f"set/{images}")
    write(f"set/{file}", "\ufeff" + json.dumps(coco(prefix), indent=1).replace("\n", "\r\n"))
    for data in [f"set/{file}", *(f"set{other}" for other in others)]:
        assert read(task, data) == EXPECTED, data
        assert names_data(task.project, data)
    rows = task.open_data(DataRequest(f"set/{file}"), Job()).rows()
    assert [row.image_id for row in rows] == [10, 11, 12]


def test_accents_match_however_they_are_encoded(task):
    write_images("set/images")
    for number, text in enumerate(LINES):
        write(f"set/labels/\u00e9{number}.txt", text)
    for image in list(Path("set/images").iterdir()):
        image.rename(image.with_name(f"e\u0301{image.name}"))
    write("set/data.yaml", f"val: images\nnames: {NAMES}")
    write("set/val.json", json.dumps(coco("\u00e9")))
    assert read(task, "set/data.yaml") == read(task, "set/val.json") == EXPECTED


def test_cocos_oddities(task):
    write_images("set")
    content = coco(ids=("b", "g", "7"))
    content["categories"].insert(0, {"id": 0, "name": "all of them"})
    first, second, third = content["annotations"]
    first |= {"bbox": [], "segmentation": [[4, 2, 12, 2, 8, 10]]}
    second |= {"category_id": 7, "iscrowd": 1}
    third |= {"image_id": "11", "score": 0.5}
    content["annotations"].append(third | {"image_id": 99})
    write("set/a.json", json.dumps(content))
    job = Recording()
    assert read(task, "set/a.json", job) == EXPECTED
    assert "does not list" in job.warned[0]
    assert "have scores" in job.warned[1]
    dataset = task.open_data(DataRequest("set/a.json"), job)
    [label, *_] = box_labels(dataset, list(dataset.rows()), MODEL, job)
    assert label.is_crowd.tolist() == [False, True]
    assert task.category_ids(dataset, job) == {2: "b", 1: "g", 0: "7"}

    write("set/a.json", json.dumps(content | {"annotations": []}))
    assert read(task, "set/a.json") == [None] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(coco()["annotations"]), "a detector's results"),
        (json.dumps(coco()).replace('.png"', '.jpg"'), 'not found, such as "0.jpg"'),
        (json.dumps(coco()).replace("[4, 2, 8", "[4, 2, -8"), "item 1 of annotations.*negative"),
        (json.dumps(coco()).replace("[4, 2,", "[NaN, 2,"), "not four numbers"),
        (json.dumps(coco()).replace('"id": 11', '"id": 10'), "another image has the id 10"),
        (json.dumps(coco())[:-30], "line 1: it"),
    ],
)
def test_a_bad_json_is_explained(task, text, message):
    write_images("set")
    write("set/a.json", text)
    with refusal(message):
        read(task, "set/a.json")


def test_images_in_two_folders_are_not_guessed(task):
    write_images("set/day")
    write_images("set/night")
    write("set/a.json", json.dumps(coco()))
    with refusal("could be in any of"):
        read(task, "set/a.json")


def test_a_stated_size_that_is_not_the_files(task):
    write_images("set")
    Image.new("RGB", (80, 40)).save("set/0.png")
    Image.new("RGB", (30, 30)).save("set/1.png")
    write("set/a.json", json.dumps(coco()))
    job = Recording()
    doubled, unlike, _ = read(task, "set/a.json", job, size=(80, 40))
    assert doubled[0] == (2, 8, 4, 24, 20)
    assert unlike is None
    assert ["scaled" in job.warned[0], "left out" in job.warned[1]] == [True, True]


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_follow_exif_rotation_if_they_were_drawn_without_it(task, orientation, suffix):
    image = Image.new("RGB", SIZE)
    image.paste("white", (4, 2, 12, 10))
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(f"0.{suffix}", exif=exif)
    with Image.open(f"0.{suffix}") as file:
        upright = ImageOps.exif_transpose(file)
    content = coco()
    content["images"][0]["file_name"] = f"0.{suffix}"
    write("a.json", json.dumps(content))
    assert read(task, "a.json", size=upright.size)[0][0] == (2, *upright.getbbox())
    content["images"][0] |= {"width": 20, "height": 40}
    write("a.json", json.dumps(content, indent=1))
    assert read(task, "a.json", size=upright.size)[0][0] == EXPECTED[0][0]


@pytest.mark.parametrize(
    ("settings", "images"),
    [
        ("train: gone\nval: images/val", "images/val"),
        ("path: /home/someone/set\nval: images/val", "images/val"),
        ("path: ../datasets/set\nval: images\\val", "images/val"),
        ("path: inner\nval: [images]\ntest:", "inner/images"),
        ("train: ../train/images\nval: ../valid/images", "valid/images"),
        ("val: /content/set/valid/images", "valid/images"),
        ("val: val.txt", "images/val"),
    ],
)
@pytest.mark.parametrize("names", [f"names: {NAMES}", f"names: {dict(enumerate(NAMES))}"])
def test_a_data_yaml_finds_its_images(task, settings, images, names):
    write_images(f"set/{images}")
    write_labels(f"set/{images.replace('images', 'labels')}")
    write("set/val.txt", "".join(f"./images/val/{number}.png\r\n" for number in range(3)))
    write("set/data.yaml", f"\ufeff{settings}\n{names}\n".replace("\n", "\r\n"))
    for data in ("set/data.yaml", "set", "set/data.yaml#val", f"set/{images}"):
        assert read(task, data) == EXPECTED, data


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [("images", "labels", "classes.txt"), ("obj_train_data", "obj_train_data", "obj.names")],
)
def test_folders_with_a_list_of_classes(task, images, labels, names):
    write_images(f"set/{images}")
    write_labels(f"set/{labels}")
    write(f"set/{names}", "\n".join(NAMES))
    write("set/train.txt", "".join(f"data/{images}/{number}.png\n" for number in range(3)))
    assert read(task, "set") == read(task, "set/train.txt") == EXPECTED
    assert [file.name for file in input_files(task.project, Path("set"))] == [
        f"{number}.png" for number in range(3)
    ]


@pytest.fixture
def yolo():
    write_images("set/images/val")
    write_images("set/images/train")
    write_labels("set/labels/val")
    write("set/data.yaml", f"train: images/train\nval: images/val\nnames: {NAMES}")
    return "set/data.yaml"


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff1.0\t.125 1.25e-1 0.25 0.25\r\n\r\n",
        "1 0,125 0,125 0,25 0,25",
        "1, 0.125, 0.125, 0.25, 0.25",
        "1 0.125 0.125 0.25 0.25 0.93",
        "1 0 0 0.25 0 0.1 0.25",
        "1 0.125 0.125 0.25 0.25 0.9 0.9 2 0 0 0",
        LINES[1] * 2,
    ],
)
def test_forms_of_a_label(task, yolo, line):
    write("set/labels/val/1.txt", line)
    assert read(task, yolo) == EXPECTED


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 5 2.5 10 5", "1.txt, line 1: 10 looks like pixels"),
        ("green 0.1 0.1 0.1 0.1", '"green" is not a number'),
        ("1 0.1 0.1 0.1", "it has 4 values"),
        ("3 0.1 0.1 0.1 0.1", None),
    ],
)
def test_a_bad_label_is_explained_but_does_not_stop_predictions(task, yolo, line, message):
    write("set/labels/val/1.txt", LINES[1] + line if message is None else line)
    assert len(list(task.open_data(DataRequest(yolo), Job()).rows())) == 3
    with refusal(message or "the class 3, which it does not declare"):
        read(task, yolo)


def test_splits_and_sets_with_no_labels(task, yolo):
    assert read(task, f"{yolo}#train") == [None] * 3
    assert read(task, yolo, columns={"label": ""}) == [None] * 3
    with refusal('no split "test". It has: train, val'):
        read(task, f"{yolo}#test")
    with refusal("has no columns"):
        read(task, yolo, columns={"label": "kind"})
    write("set/images/train/0.txt", "A caption of the photo, and not a label")
    assert read(task, "set/images/train") == [None] * 3
    write("set/other.yaml", "val: valid/images\nnc: 3")
    with refusal('names "valid/images", which is not in'):
        read(task, "set/other.yaml")
    shutil.rmtree("set/images/val")
    with refusal('names "images/val", which is not in'):
        read(task, yolo)


def test_a_changed_label_changes_the_key(task, yolo):
    def key(last):
        lines = "".join(f"1 0.5 0.5 0.1 0.{number + 100}\n" for number in range(300))
        write("set/labels/val/1.txt", f"{lines}{last}\n{lines.replace('1 0.5', '0 0.5')}")
        dataset = task.open_data(DataRequest(yolo), Job())
        return values_key(box_labels(dataset, list(dataset.rows()), MODEL, Job()))

    assert key("2 0.5 0.5 0.5 0.5") == key("2 0.5 0.5 0.5 0.5") != key("2 0.5 0.5 0.5 0.6")


def test_no_output_replaces_cocos_labels():
    write("labels.json", json.dumps(coco()))
    write("results.json", json.dumps(coco()["annotations"]))
    protect(Path("results.json"))
    with refusal("holds the labels of images"):
        protect(Path("labels.json"))


@pytest.mark.parametrize("are_corners", [False, True])
def test_the_hubs_column_of_objects(task, are_corners):
    write_images(".")
    objects = []
    for boxes in EXPECTED * 4:
        numbers = [
            box[1:] if are_corners else (*box[1:3], box[3] - box[1], box[4] - box[2])
            for box in boxes
        ]
        objects.append({"bbox": numbers, "category": [2 - box[0] for box in boxes]})
    classes = {"_type": "ClassLabel", "names": NAMES}
    features = {"objects": {"_type": "Sequence", "feature": {"bbox": {}, "category": classes}}}
    table = pa.table({"image": ["0.png"] * 12, "objects": objects})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), "set.parquet")
    assert read(task, "set.parquet") == EXPECTED * 4


def data_with(categories, labels=(), labels_are=None):
    return SimpleNamespace(
        path=Path("set"), categories=categories, label_classes=dict(labels), labels_are=labels_are
    )


def matched(categories, names, count=None, used=None, **options):
    job = Recording()
    model = ModelClasses(names, count or len(names) or None)
    used = used or list(categories)
    classes = match_categories(data_with(categories, **options), model, used, job)
    return [classes[each] for each in used], " ".join(job.warned)


GAPS = {1: "cat", 2: "dog", 5: "Potted_Plant"}


def test_classes_are_matched_by_name():
    assert matched(GAPS, ["dog", "pottedplant", "bird", "CAT"]) == ([3, 0, 1], "")
    assert matched(GAPS, ["N/A", "cat", "dog", "N/A", "N/A", "potted plant"]) == ([1, 2, 5], "")
    classes, warning = matched(GAPS, ["dog"])
    assert classes == [None, 0, None]
    assert 'no class for "cat", "Potted_Plant"' in warning
    assert category_ids(data_with(GAPS), ModelClasses(["dog", "bird"], 2), Job()) == {0: 2}


def test_a_name_that_may_be_another_word_is_refused_until_it_is_mapped():
    names = ["cats", "dog", "potted plant"]
    with pytest.raises(GpuxError, match="cat=cats"):
        matched(GAPS, names)
    assert matched(GAPS, names, labels={"Cat": "cats"})[0] == [0, 1, 2]
    assert matched(GAPS, names, labels={"1": "", "dog": "0"})[0] == [None, 0, 2]
    assert matched(GAPS, names, labels_are="names")[0] == [None, 1, 2]
    assert matched({0: "Katze", 1: "Hund"}, names, labels_are="numbers")[0] == [0, 1]
    with refusal("could be class 0 or 1"):
        matched({5: "cat"}, ["cat", "cat"])


def test_without_names_only_the_number_of_classes_can_tell():
    classes, warning = matched(GAPS, [], count=3)
    assert classes == [0, 1, 2]
    assert "in the order of their ids" in warning
    assert matched(GAPS, [], count=6) == ([1, 2, 5], "")
    assert matched({0: "all", 1: "a", 2: "b"}, ["class0", "class1"], used=[1, 2])[0] == [0, 1]
    assert matched(dict.fromkeys(range(2), ""), ["cat", "dog"]) == ([0, 1], "")
    assert "does not name its classes" in matched({}, ["cat", "dog"], used=[1])[1]
    for count in (None, 4, 80):
        with refusal("cannot be matched by name"):
            matched(GAPS, [], count)
    with refusal("set has 1 class and the model 2"):
        matched({0: ""}, ["cat", "dog"])
