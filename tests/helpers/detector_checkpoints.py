"""Write a tiny random checkpoint of a detector, with the boxes that its pipeline finds.

Run it under a Python that has transformers: python detector_checkpoints.py FOLDER NAME
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as T
from PIL import Image

LABELS = dict(enumerate("abcdef"))
EDGES = {"size": {"shortest_edge": 64, "longest_edge": 100}}
SQUARE = {"size": {"height": 96, "width": 96}}
BACKBONE = T.ResNetConfig(
    embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
)
LAYERS = {"d_model": 32}
for part in ("encoder", "decoder"):
    LAYERS |= {f"{part}_layers": 2, f"{part}_ffn_dim": 32, f"{part}_attention_heads": 2}
VISION = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
DETR = LAYERS | {"backbone_config": BACKBONE, "num_queries": 40}
PYRAMID = {"out_features": ["stage2", "stage3", "stage4"], "depths": [1] * 4}
RT_DETR = LAYERS | {
    "backbone_config": T.RTDetrResNetConfig(embedding_size=8, hidden_sizes=[16] * 4, **PYRAMID),
    "encoder_in_channels": [16] * 3,
    "encoder_hidden_dim": 32,
    "decoder_in_channels": [32] * 3,
    "num_queries": 20,
}
# Each case is the start of a class's name, its settings and its image processor.
CASES = {
    "detr": ("Detr", DETR, T.DetrImageProcessorPil(**EDGES)),
    "padded": (
        "Detr",
        DETR,
        T.DetrImageProcessorPil(pad_size={"height": 112, "width": 104}, **EDGES),
    ),
    "table": ("TableTransformer", DETR, T.DetrImageProcessorPil(**EDGES)),
    "yolos": (
        "Yolos",
        VISION | {"image_size": [64, 64], "num_detection_tokens": 7},
        T.YolosImageProcessorPil(**EDGES),
    ),
    "conditional": ("ConditionalDetr", DETR, T.ConditionalDetrImageProcessorPil(**EDGES)),
    "dab": (
        "DabDetr",
        DETR | {"hidden_size": 32},
        T.ConditionalDetrImageProcessorPil(**EDGES),
    ),
    "deformable": (
        "DeformableDetr",
        DETR | {"num_feature_levels": 2},
        T.DeformableDetrImageProcessorPil(**EDGES),
    ),
    "rt_detr": ("RTDetr", RT_DETR, T.RTDetrImageProcessorPil(**SQUARE)),
    "rt_detr_v2": ("RTDetrV2", RT_DETR, T.RTDetrImageProcessorPil(**SQUARE)),
    "d_fine": ("DFine", RT_DETR, T.RTDetrImageProcessorPil(**SQUARE)),
}


def enliven(model, pixels):
    """Spread the scores, so that some pass the threshold and no two are nearly equal."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_for_classes = "class" in name or "score_head" in name
            if is_for_classes and name.endswith("bias"):
                weight.zero_()
            elif weight.ndim > 1 and weight.numel():
                spread = 2 if is_for_classes else 1
                weight.normal_(std=spread / weight[0].numel() ** 0.5)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                module.train()
        model(pixel_values=pixels)
        model.eval()
        logits = model(pixel_values=pixels).logits
        if logits.shape[-1] > len(LABELS):
            # One class would otherwise win the softmax of every query, or none would.
            *_, last = model.class_labels_classifier.modules()
            scale = 3 / logits.std(dim=1).mean()
            last.weight *= scale
            last.bias -= scale * logits.mean(dim=(0, 1))


def write(folder, name):
    family, settings, processor = CASES[name]
    kind = getattr(T, f"{family}ForObjectDetection")
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings, id2label=LABELS)).eval()
    tiles = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
    photo = Image.fromarray(tiles).resize((250, 170), Image.Resampling.BICUBIC)
    enliven(model, processor([photo, photo.rotate(180)], return_tensors="pt")["pixel_values"])
    for each in (model, processor):
        each.save_pretrained(folder / "source")
    photo.save(folder / "photo.png")
    pipeline = T.pipeline("object-detection", model=model, image_processor=processor, device="cpu")
    (folder / "right.json").write_text(json.dumps(pipeline(photo)))


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
