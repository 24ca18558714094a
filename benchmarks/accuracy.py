"""pull, then eval with no edit between, beside the answers of each model's own library.

Usage: python benchmarks/accuracy.py DATA PYTHON
DATA has sst2.csv, stsb.csv and imagenet/labels.csv. PYTHON has sentence-transformers, pillow, onnx
and onnxscript.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from common import GPUX, gpux, scratch

PEER = """
import csv, pathlib, sys, numpy, torch, transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

name, data, output = sys.argv[1:]
rows = list(csv.DictReader(open(data, encoding="utf-8")))
torch.set_grad_enabled(False)
{}
numpy.save(output, answers)
"""
SENTIMENT = """
model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
encode = transformers.AutoTokenizer.from_pretrained(name)
answers = [model(**encode(row["text"], return_tensors="pt")).logits[0].softmax(0) for row in rows]
"""
EMBEDDINGS = """
encode = SentenceTransformer(name).encode
answers = numpy.stack([encode([row[key] for row in rows]) for key in ("text", "text_pair")], 1)
"""
SCORES = 'answers = CrossEncoder(name).predict([(row["text"], row["text_pair"]) for row in rows])'
IMAGES = """
model = transformers.AutoModelForImageClassification.from_pretrained(name)
encode = AutoImageProcessor.from_pretrained(name)
images = (Image.open(pathlib.Path(data).parent / row["image"]).convert("RGB") for row in rows)
answers = [model(**encode(image, return_tensors="pt")).logits[0].softmax(0) for image in images]
"""
MODELS = (
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2.csv", SENTIMENT),
    ("sentence-transformers/all-MiniLM-L6-v2", "stsb.csv", EMBEDDINGS),
    ("cross-encoder/ms-marco-MiniLM-L6-v2", "stsb.csv", SCORES),
    ("microsoft/resnet-50", "imagenet/labels.csv", IMAGES),
    ("google/vit-base-patch16-224", "imagenet/labels.csv", IMAGES),
)


def main(data_folder: str, python: str) -> None:
    for name, file, script in MODELS:
        with scratch() as folder:
            project, data = folder / "project", Path(data_folder, file)
            gpux("pull", name, "-o", project, "--python", python)
            found = gpux("eval", project, "--data", data)
            files = folder / "ours.npy", folder / "theirs.npy"
            for command in (
                [*GPUX, "predict", project, "--data", data, "-o", files[0]],
                [python, "-c", PEER.format(script), name, data, files[1]],
            ):
                subprocess.run(command, check=True, capture_output=True)
            ours, theirs = map(np.load, files)
        line = f"{name}: {found['metric']} {found['reference']:.4f} on {found['count']} rows"
        line += f", largest difference {np.abs(ours - theirs).max():.1e}"
        if found["task"] == "classify":
            line += f", same top class {np.mean(ours.argmax(1) == theirs.argmax(1)):.1%}"
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
