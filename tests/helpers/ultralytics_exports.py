"""Exports small Ultralytics models with random weights, and records what its predictor finds.

Run it with a Python that has ultralytics: python ultralytics_exports.py FOLDER CASE...
Each case gets a folder with model.onnx, and for each picture N.png the predictor's input and
boxes in N.npz.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

SIZE = 96
PICTURE_SIZES = [(200, 120), (70, 90)]
# Each has a model's yaml file, the changes to that file, and the options of the export.
DETECTORS = {
    "v5u": ("yolov5n.yaml", {}, {}),
    "v8": ("yolov8n.yaml", {}, {}),
    "v9": ("yolov9t.yaml", {}, {}),
    "v10": ("yolov10n.yaml", {}, {"nms": False}),
    "v11": ("yolo11n.yaml", {}, {}),
    "v12": ("yolo12n.yaml", {}, {}),
    "v26": ("yolo26n.yaml", {}, {"nms": False}),
    "v26_raw": ("yolo26n.yaml", {}, {}),
    "v26_dynamic": ("yolo26n.yaml", {"nc": 2}, {"nms": False, "dynamic": True, "max_det": 50}),
    "nms": ("yolov8n.yaml", {}, {"nms": True}),
    "nms_dynamic": ("yolov8n.yaml", {}, {"nms": True, "dynamic": True}),
    "dynamic": ("yolov8n.yaml", {}, {"dynamic": True}),
    "p6_dynamic": ("yolov8n-p6.yaml", {}, {"dynamic": True, "imgsz": 192}),
    "half": ("yolov8n.yaml", {}, {"quantize": 16}),
    "rectangle": ("yolov8n.yaml", {}, {"imgsz": [64, 128]}),
    "one_channel": ("yolov8n.yaml", {"channels": 1}, {}),
    "one_class": ("yolov8n.yaml", {"nc": 1}, {}),
    "two_classes": ("yolov8n.yaml", {"nc": 2}, {}),
    "batch": ("yolov8n.yaml", {}, {"batch": 3}),
    "rtdetr": ("yolov8n-rtdetr.yaml", {}, {"imgsz": 160}),
    "rtdetr_two_classes": ("yolov8n-rtdetr.yaml", {"nc": 2}, {"imgsz": 160, "dynamic": True}),
}
OTHERS = {
    "segment": ("yolov8n-seg.yaml", {}, {}),
    "pose": ("yolov8n-pose.yaml", {}, {}),
    "obb": ("yolov8n-obb.yaml", {}, {}),
    "classify": ("yolov8n-cls.yaml", {}, {}),
}


def picture(seed, size):
    tiles = np.random.default_rng(seed).integers(0, 256, (7, 9, 3), np.uint8)
    return Image.fromarray(tiles).resize(size, Image.Resampling.BICUBIC)


def enliven(network, channels):
    """Make the outputs depend on the picture, and some of the scores high."""
    import torch

    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.train()
    with torch.no_grad():
        for name, bias in network.named_parameters():
            if name.endswith("bias") and ("cv3" in name or "score_head" in name):
                bias.clamp_(min=-2)
        pixels = np.stack([picture(seed, (192, 192)) for seed in range(4)]) / 255
        network(torch.tensor(pixels).permute(0, 3, 1, 2)[:, :channels].float())
    network.eval()


def export(case, folder):
    import torch
    from ultralytics import RTDETR, YOLO
    from ultralytics.nn.tasks import yaml_model_load
    from ultralytics.utils import YAML

    name, changes, options = (DETECTORS | OTHERS)[case]
    settings = yaml_model_load(name) | {"nc": 5} | changes
    YAML.save(folder / name, settings)
    torch.manual_seed(0)
    loader = RTDETR if "rtdetr" in name else YOLO
    model = loader(str(folder / name))
    channels = settings.get("channels", 3)
    if channels != 3:
        # Only training reads the number of channels, so the network is built again.
        network = type(model.model)(settings, ch=channels, verbose=False)
        network.args = model.model.args
        network.task = model.task
        model.model = network
    enliven(model.model.eval(), channels)
    exported = model.export(format="onnx", **{"imgsz": SIZE, "simplify": False} | options)
    Path(exported).replace(folder / "model.onnx")
    return loader(str(folder / "model.onnx"))


def record(model, folder, options):
    import cv2

    for index, size in enumerate(PICTURE_SIZES):
        path = folder / f"{index}.png"
        picture(10 + index, size).save(path)
        batch = options.get("batch", 1)
        sources = [str(path)] * batch if batch > 1 else str(path)
        result = model.predict(sources, imgsz=options.get("imgsz", SIZE), verbose=False)[0]
        is_grey = model.predictor.model.channels == 1
        pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE if is_grey else cv2.IMREAD_COLOR)
        tensor = model.predictor.preprocess([np.atleast_3d(pixels)])
        np.savez(folder / f"{index}.npz", input=tensor.numpy(), boxes=result.boxes.data.numpy())


def main(root, *cases):
    for case in cases:
        folder = Path(root, case).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        model = export(case, folder)
        if case in DETECTORS:
            record(model, folder, DETECTORS[case][2])


if __name__ == "__main__":
    main(*sys.argv[1:])
