"""task: tag against transformers' pipeline: the same entities, seqeval's F1, and the speed.

Usage: python benchmarks/tagging.py CONLL.TXT PYTHON [MODEL]
CONLL.TXT has a word first and its tag last on each line. PYTHON has transformers, seqeval, onnx and
onnxscript.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from common import gpux, scratch

# A word belongs to the entity that has its first character.
PEER = """
import json, sys, time
from seqeval.metrics import f1_score
from transformers import pipeline

model, file = sys.argv[1:]
blocks = open(file, encoding="utf-8").read().split("\\n\\n")
sentences = [[line.split() for line in block.strip().splitlines()] for block in blocks]
sentences = [lines for lines in sentences if lines and lines[0][0] != "-DOCSTART-"]
tagger = pipeline("ner", model, aggregation_strategy="first", device="cpu")
start = time.perf_counter()
found = tagger([" ".join(line[0] for line in lines) for lines in sentences])
seconds = time.perf_counter() - start

predicted = []
for lines, entities in zip(sentences, found):
    tags = []
    offset = 0
    previous = None
    for line in lines:
        entity = next((each for each in entities if each["start"] <= offset < each["end"]), None)
        prefix = "I-" if entity is previous else "B-"
        tags.append(prefix + entity["entity_group"] if entity else "O")
        previous = entity
        offset += len(line[0]) + 1
    predicted.append(tags)
f1 = f1_score([[line[-1] for line in lines] for lines in sentences], predicted)
print(json.dumps({"f1": f1, "seconds": seconds, "entities": found}, default=float))
"""


def spans(entities: list[dict], label_key: str) -> list[tuple[str, int, int]]:
    return [(entity[label_key], entity["start"], entity["end"]) for entity in entities]


def main(data: Path, python: str, model: str) -> None:
    command = [python, "-c", PEER, model, data]
    peer = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    with scratch() as folder:
        project = folder / "project"
        gpux("pull", model, "-o", project, "--python", python)
        start = time.perf_counter()
        predictions = gpux("predict", project, "--data", data)["predictions"]
        seconds = time.perf_counter() - start
        f1 = gpux("eval", project, "--data", data, "-t", "cpu")["reference"]

    same_count = 0
    max_error = 0.0
    for prediction, expected in zip(predictions, peer["entities"], strict=True):
        actual = prediction["entities"]
        if spans(actual, "label") != spans(expected, "entity_group"):
            continue
        same_count += 1
        for first, second in zip(actual, expected, strict=True):
            max_error = max(max_error, abs(first["score"] - second["score"]))
    print(f"{model}: the same entities on {same_count} of {len(predictions)} sentences")
    print(f"Largest difference of a score: {max_error:.1e}")
    print(f"F1: {f1:.4%}, and seqeval's for the pipeline {peer['f1']:.4%}")
    print(f"Speed-up with start-up, over the loaded pipeline: {peer['seconds'] / seconds:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], (sys.argv[3:] or ["dslim/bert-base-NER"])[0])
