"""`init` on a detector with no metadata, which tries its settings against labels."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from detector_heads import HEADS, ultralytics_metadata, write_detector
from PIL import Image
from small_models import write_model
from support import gpux
from tiny_detector import CLASSES, scene, write_scenes

from gpux_tui.base.errors import GpuxError
from gpux_tui.datasets.box_labels import LabelledBoxes
from gpux_tui.inputs.resizing import Size
from gpux_tui.tasks.detection.average_precision import match_image
from gpux_tui.tasks.detection.boxes import Boxes, Detections
from gpux_tui.tasks.detector_search.class_check import require_own_classes
from gpux_tui.tasks.detector_search.numberings import labels_of, numberings


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), 10)


def init(data, *flags):
    return gpux("init", "model.onnx", "--task", "detect", "--data", data, *flags)


def config():
    return yaml.safe_load(Path("gpux.yml").read_text())


def outcomes(done):
    assert done.status == 0, done.err
    return {one["name"]: (one["value"], one["outcome"]) for one in done.json["search"]["choices"]}


def test_init_finds_the_settings_and_says_how_clearly(data):
    write_detector("yolox", bgr=True, full_scale=255)
    warned = gpux("init", "model.onnx", "--task", "detect")
    assert warned.status == 0 and "--data DATA" in warned.err
    scene(0).image.save("scene.bmp")
    assert "would be a guess" in gpux("predict", ".", "scene.bmp").err

    done = init(data, "--json")
    found = outcomes(done)
    assert found["layout"][0] == "yolox"
    assert found["colour_order"] == ("BGR", "clear")
    assert found["scale"] == ("0 to 255", "clear")
    # The tiny detector finds a box wherever it lies, so the padding is YOLOX's usual one.
    assert found["padding"] == ("top left", "tie")
    assert config()["postprocessing"] == {"layout": "yolox", "labels": list(CLASSES)}
    assert "#   Padding: top left, which is the usual one, but ties" in Path("gpux.yml").read_text()
    [prediction] = gpux("predict", ".", "scene.bmp", "--json").json["predictions"]
    assert len(prediction["detections"]) == len(scene(0).objects)


def test_an_existing_config_takes_what_the_metadata_says_and_keeps_its_own_keys(data):
    write_detector("yolov8", ultralytics_metadata())
    own = "name: mine  # my note\nmodel: {source: model.onnx}\npreprocessing: {alpha: white}\n"
    Path("gpux.yml").write_text(own)
    assert "search" not in init(data, "--json").json
    assert "# my note" in Path("gpux.yml").read_text()
    assert config()["preprocessing"]["alpha"] == "white" and config()["preprocessing"]["letterbox"]
    assert config()["postprocessing"]["layout"] == "yolov8"


@pytest.mark.parametrize(
    ("categories", "used", "title", "expected"),
    [
        ({1: "a", 2: "b"}, [1, 2], "the data's order", ["a", "b", "2"]),
        ({1: "a", 2: "b"}, [1, 2], "the data's ids", ["0", "a", "b"]),
        ({0: "all", 1: "a", 2: "b"}, [1, 2], "the data's ids less 1", ["a", "b", "2"]),
        ({0: "Car", 1: "person"}, [0, 1], "COCO's 80 classes", ["person", "1", "Car"]),
        ({10**9: "a"}, [10**9], "the data's order from 1", ["0", "a", "2"]),
    ],
)
def test_the_data_names_the_classes_under_each_numbering(categories, used, title, expected):
    assert labels_of(title, numberings(categories, used)[title], categories, 3) == expected


def test_cocos_ids_have_their_gaps():
    possible = numberings({0: "stop sign", 1: "toothbrush"}, [0, 1])
    assert possible["COCO's 80 classes"] == {0: 11, 1: 79}
    assert possible["COCO's ids"] == {0: 13, 1: 90}
    names = labels_of("COCO's 80 classes", {0: 11}, {0: "Stop Sign"}, 80)
    assert names[10:13] == ["fire hydrant", "Stop Sign", "parking meter"]


def test_a_numbering_that_is_right_for_only_some_classes_is_refused():
    corners = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], "f4")
    label = LabelledBoxes(corners, np.arange(3), np.zeros(3, bool), (50, 50))

    def found(*classes):
        boxes = Boxes(corners, np.ones(3), np.array(classes))
        return [match_image(Detections(boxes, 0.25, Size(50, 50)), label)] * 3

    require_own_classes(found(0, 1, 2), "abc")
    with pytest.raises(GpuxError, match='"c" would be class 2, and the model gives it class 7'):
        require_own_classes(found(0, 1, 7), "abc")


@pytest.mark.slow
@pytest.mark.parametrize("head", ["detr", "tensorflow"])
def test_init_tells_layouts_of_the_same_shapes_apart(head, data):
    write_detector(head)
    # A config.json with no image settings beside it makes any other command refuse images.
    Path("config.json").write_text('{"model_type": "other"}')
    found = outcomes(init(data, "--json"))
    assert "unsupported" not in config()["preprocessing"]
    assert (found["layout"][0], found["colour_order"][0]) == (HEADS[head][1], "RGB")
    assert config()["postprocessing"]["labels"][-3:] == list(CLASSES)


@pytest.mark.slow
def test_a_dynamic_size_is_tried_too_and_the_configs_own_keys_are_not(data):
    write_detector("yolov8", size=None)
    own = "preprocessing: {normalize: unit}\npostprocessing: {labels: [red, green, blue]}\n"
    Path("gpux.yml").write_text("name: mine\nmodel: {source: model.onnx}\n" + own)
    found = outcomes(init(data, "--json"))
    # Above this size, the tiny detector no longer sees a whole box.
    assert found["size"][0] <= 320
    assert found.keys() == {"layout", "colour_order", "padding", "size"}


@pytest.mark.slow
def test_nothing_is_written_when_nothing_fits(data):
    write_detector("yolov8")
    other = write_scenes(Path("other"), 3)
    for image in Path("other/images").iterdir():
        Image.new("RGB", (64, 64)).save(image)
    assert "the best mAP is 0.00" in init(other).err
    for labels in Path("other/labels").iterdir():
        labels.write_text("")
    assert "no labelled boxes" in init(other).err
    write_model("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }")
    assert "No layout has outputs like y [1, 3, 8, 8]" in init(data).err
    assert not Path("gpux.yml").exists()
