"""Tiny random taggers are converted, and `predict` must give the pipeline's entities."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT, gpux

pytestmark = pytest.mark.frameworks
TEXTS = ["the Cat sat on the mat.", "rain, bread-and-milk in Zürich at 7:45", "stone"]
WRITE = """
import json, sys
from pathlib import Path
import torch, transformers
import reported_checkpoints as made

architecture, pieces, labels, texts = json.loads(sys.argv[1])
torch.manual_seed(0)
settings = made.DECODER if architecture == "Llama" else made.ENCODER
kind = getattr(transformers, f"{architecture}ForTokenClassification")
names = dict(enumerate(labels))
made.checkpoint(Path.cwd(), kind, getattr(made, pieces)(), id2label=names, **settings)
pipeline = transformers.pipeline("ner", "source", aggregation_strategy="first")
Path("right.json").write_text(json.dumps(pipeline(texts), default=float))
"""
IOB = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def converted(architecture, pieces, labels):
    """Return the entities of the project and those of the pipeline, for each text."""
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    python = os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests/helpers")}
    case = json.dumps([architecture, pieces, labels, TEXTS])
    subprocess.run([python, "-c", WRITE, case], env=variables, check=True)
    done = gpux("convert", "source", "-o", "project", "--python", python)
    assert done.status == 0, done.err
    predictions = gpux("predict", "project", *TEXTS, "--json").json["predictions"]
    return [each["entities"] for each in predictions], json.loads(Path("right.json").read_text())


@pytest.mark.parametrize(
    ("architecture", "pieces", "labels"),
    [
        ("Bert", "word_pieces", IOB),
        ("Llama", "sentence_pieces", IOB),
        ("Electra", "word_pieces", ["NOUN", "VERB", "ADJ"]),
    ],
)
def test_a_converted_tagger_gives_the_entities_of_the_pipeline(architecture, pieces, labels):
    actual, expected = converted(architecture, pieces, labels)
    assert any(expected)
    for text, entities, found in zip(TEXTS, actual, expected, strict=True):
        # A random model also tags spaces, which a project leaves out.
        right = [each for each in found if text[each["start"] : each["end"]].strip()]
        assert [(each["label"], each["text"]) for each in entities] == [
            (each["entity_group"], text[each["start"] : each["end"]].strip()) for each in right
        ]
        scores = [each["score"] for each in right]
        assert [each["score"] for each in entities] == pytest.approx(scores, abs=1e-4)


def test_the_prefixes_that_the_pipeline_does_not_know_are_understood():
    actual, _ = converted("Bert", "word_pieces", ["O", "B-A-B", "I-A-B", "E-A-B", "S-A-B"])
    assert {each["label"] for entities in actual for each in entities} == {"A-B"}
