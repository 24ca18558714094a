"""Write a tiny random model of timm, with pictures and timm's own answers for them.

Run it under a Python that has timm: python timm_checkpoints.py FOLDER NAME
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from timm.models._hub import save_for_hf

VIT = {"img_size": 64, "depth": 1}
# Each case is an architecture, its arguments, and changes to its pretrained_cfg.
CASES = {
    "resnet": ("test_resnet", {}, {}),
    "vit": ("test_vit", VIT, {"input_size": [3, 64, 64], "crop_pct": 0.9}),
    "squash": ("test_convnext", {}, {"crop_mode": "squash", "input_size": [3, 64, 96]}),
    "border": ("test_efficientnet", {}, {"crop_mode": "border", "crop_pct": 0.93}),
    "non_square": ("test_byobnet", {}, {"input_size": [3, 96, 64], "interpolation": "bilinear"}),
    "one_channel": (
        "test_resnet",
        {"in_chans": 1},
        {"input_size": [1, 64, 64], "mean": [0.4], "std": [0.3], "crop_mode": "border"},
    ),
    "same_padding": ("test_efficientnet", {"pad_type": "same"}, {"input_size": [3, 65, 65]}),
    "swin": ("swin_tiny_patch4_window7_224", {"depths": [2, 1, 1, 1], "embed_dim": 24}, {}),
    "headless": ("test_vit", VIT | {"num_classes": 0}, {"input_size": [3, 64, 64]}),
    "one_output": ("test_resnet", {"num_classes": 1}, {}),
}
SIZES = ((203, 457), (457, 203), (64, 64), (31, 90), (500, 375), (333, 500), (101, 100))


def write_checkpoint(source, name):
    architecture, arguments, changes = CASES[name]
    arguments = {"num_classes": 5} | arguments
    torch.manual_seed(0)
    model = timm.create_model(architecture, **arguments)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    labels = {"label_names": list("abcde")} if arguments["num_classes"] == 5 else {}
    save_for_hf(model, source, labels, arguments, safe_serialization=True)
    config = json.loads((source / "config.json").read_text())
    config["pretrained_cfg"] |= changes
    (source / "config.json").write_text(json.dumps(config))


def write_answers(folder):
    model = timm.create_model(f"local-dir:{folder / 'source'}", pretrained=True).eval()
    data_config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**data_config)
    mode = "L" if data_config["input_size"][0] == 1 else "RGB"
    rng = np.random.default_rng(0)
    pixels = []
    for number, size in enumerate(SIZES):
        noise = rng.integers(0, rng.integers(40, 256, 3), (*size, 3), np.uint8)
        picture = Image.fromarray(noise)
        picture.save(folder / f"{number}.png")
        pixels.append(transform(picture.convert(mode)))
    with torch.no_grad():
        outputs = model(torch.stack(pixels))
    if model.num_classes == 1:
        outputs = outputs.sigmoid()[:, 0]
    elif model.num_classes:
        outputs = outputs.softmax(-1)
    np.savez(folder / "right.npz", pixels=torch.stack(pixels), answers=outputs)


if __name__ == "__main__":
    write_checkpoint(Path(sys.argv[1], "source"), sys.argv[2])
    write_answers(Path(sys.argv[1]))
