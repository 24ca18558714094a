"""Where an image lies in a model's input, and NMS."""

import numpy as np
import pytest
from PIL import Image

from gpux_tui.config.schema import PreprocessingSection
from gpux_tui.inputs.resizing import Size, resize_and_crop
from gpux_tui.tasks.detection.boxes import Boxes
from gpux_tui.tasks.detection.nms import suppress

RESIZES = [
    {"resize": [96, 64]},
    {"resize": [96, 96], "letterbox": True},
    {"resize": [96, 96], "letterbox": True, "resample": "opencv_linear"},
    {"resize": [96, 96], "letterbox": True, "custom": {"letterbox_align": "top_left"}},
    {"resize": [96, 96], "letterbox": True, "custom": {"letterbox_stride": 32}},
    {"custom": {"shortest_edge": 80, "crop": [76, 76]}},
    {"custom": {"contain": [90, 90], "crop": [120, 120]}},
]


@pytest.mark.parametrize("keys", RESIZES)
def test_a_box_in_the_input_leads_back_to_the_same_pixels_of_the_original(keys):
    random = np.random.default_rng(0)
    for _ in range(20):
        width, height = random.integers(50, 300, 2).tolist()
        side = min(width, height) // 4
        box = [width // 2 - side, height // 2 - side, width // 2 + side // 2, height // 2 + side]
        original = Image.new("RGB", (width, height))
        original.paste((255, 255, 255), box)
        image, fit = resize_and_crop(original, PreprocessingSection(**keys), None)
        assert fit.input == image.size
        seen = Image.fromarray(np.asarray(image)[..., 0] > 127).getbbox()
        boxes = Boxes(np.array([seen], np.float32), np.ones(1), np.zeros(1))
        one_pixel = max(width / fit.width, height / fit.height)
        assert boxes.in_original(fit).corners[0] == pytest.approx(box, abs=0.6 * one_pixel)


def test_a_letterbox_with_a_stride_pads_only_to_its_next_multiple():
    settings = PreprocessingSection(
        resize=[640, 640], letterbox=True, custom={"letterbox_stride": 32}
    )
    _, fit = resize_and_crop(Image.new("RGB", (1280, 850)), settings, None)
    assert (fit.input, fit.left, fit.top, fit.height) == ((640, 448), 0, 11, 425)


def test_opencv_linear_mixes_only_the_nearest_pixels():
    stripes = Image.fromarray(np.tile(np.array([0, 200, 100, 0], np.uint8), (4, 8)))
    settings = PreprocessingSection(resize=[8, 1], resample="opencv_linear")
    assert np.asarray(resize_and_crop(stripes, settings, None).image).tolist() == [[150] * 8]


def _iou(first, second):
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    shared = max(width, 0) * max(height, 0)
    both = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return shared / (both - shared)


@pytest.mark.parametrize("any_class", [False, True])
@pytest.mark.parametrize("count", [0, 1, 40, 600])
def test_nms_in_blocks_keeps_what_one_box_at_a_time_keeps(count, any_class):
    random = np.random.default_rng(count)
    starts = random.uniform(0, 60, (count, 2))
    corners = np.hstack([starts, starts + random.uniform(15, 40, (count, 2))])
    boxes = Boxes(corners, random.random(count), random.integers(3, size=count)).best_first()
    listed = boxes.corners.tolist()
    kept = []
    for index, box in enumerate(listed):
        rivals = [at for at in kept if any_class or boxes.classes[at] == boxes.classes[index]]
        if all(_iou(box, listed[at]) <= 0.4 for at in rivals):
            kept.append(index)
    for max_count in (5, 1000):
        scores = suppress(boxes, 0.4, max_count, any_class).scores
        assert scores.tolist() == boxes.scores[kept[:max_count]].tolist()


def test_a_box_that_lies_in_the_padding_is_dropped():
    corners = np.array([[-9, -9, 5, 30], [2, -9, 8, -1]], np.float32)
    clipped = Boxes(corners, np.ones(2), np.zeros(2)).clipped(Size(20, 10))
    assert clipped.corners.tolist() == [[0, 0, 5, 10]]
