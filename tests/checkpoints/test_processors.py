"""Image settings, as the image processors of transformers write them."""

import pytest

from gpux_tui.checkpoints.processors import image_settings


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ("vit", {"size": {"width": 6, "height": 4}}, {"resize": [6, 4]}),
        ("resnet", {"size": 224}, {"shortest_edge": 256, "crop": [224, 224]}),
        ("convnext", {"size": 384}, {"resize": [384, 384]}),
        ("clip", {"size": 256}, {"shortest_edge": 256, "crop": [224, 224]}),
        ("clip", {"crop_pct": 0.5}, {"shortest_edge": 224, "crop": [224, 224]}),
        ("vit", {"size": 32, "default_to_square": False}, {"shortest_edge": 32}),
        ("deit", {}, {"resize": [256, 256], "crop": [224, 224]}),
        ("detr", {}, {"shortest_edge": 800, "longest_edge": 1333}),
        ("vit", {"do_resize": False, "do_rescale": False}, {"rescale": 1}),
    ],
)
def test_each_way_to_write_an_image_size(kind, written, expected):
    found = image_settings(written, kind)
    flat = found | found["custom"]
    assert {
        k: v for k, v in flat.items() if k not in ("custom", "mean", "std", "resample", "alpha")
    } == expected
