"""A task's head is all that the exporter needs to know of the task."""

import json
import os
import subprocess
from pathlib import Path

import onnx
import pytest
from support import ROOT

from gpux_tui.base.jobs import Job
from gpux_tui.importers.case_checks import check_onnx
from gpux_tui.importers.conversion import read_case
from gpux_tui.importers.exporters.heads import HEADS
from gpux_tui.importers.exporters.request import EncoderOptions
from gpux_tui.tasks.catalogue import TASKS

# It exports a model for extractive questions, which has two outputs and no task in the catalogue.
NEW_HEAD = """
import sys
from pathlib import Path

import transformers
from reported_checkpoints import ENCODER, checkpoint, word_pieces

sys.path.insert(0, sys.argv[1])
from exporters import exporting, heads

class SpanHead(heads.Head):
    def outputs(self):
        return {"start_logits": heads.PER_TOKEN, "end_logits": heads.PER_TOKEN}

    def answer(self, sample):
        start = self.original.run(sample)["start_logits"][0].numpy().argmax()
        return [{"start": start}]

heads.HEADS["span"] = SpanHead
checkpoint(Path.cwd(), transformers.BertForQuestionAnswering, word_pieces(), **ENCODER)
exporting.main(Path.cwd())
"""


def test_every_task_that_runs_its_network_once_has_a_head():
    assert set(HEADS) == {name for name, entry in TASKS.items() if not entry.generates}


@pytest.mark.frameworks
@pytest.mark.parametrize("fallback_reason", [None, "tracing is under test"])
def test_a_new_head_exports_its_outputs_and_saves_an_answer_of_any_form(fallback_reason):
    if "GPUX_TEST_TRANSFORMERS_PYTHON" not in os.environ:
        pytest.skip("GPUX_TEST_TRANSFORMERS_PYTHON names no Python")
    options = EncoderOptions(
        task="span",
        dynamic="all",
        takes_images=False,
        has_modules=False,
        has_text_pooler=False,
        pads_to_max_length=False,
        max_length=32,
        max_positions=32,
        prompts=[],
        activation=None,
    )
    request = {
        "exporter": "encoder",
        "source": "source",
        "format": "transformers",
        "model": "model.onnx",
        "options": options,
        "fallback_reason": fallback_reason,
    }
    Path("request.json").write_text(json.dumps(request))
    python = os.environ["GPUX_TEST_TRANSFORMERS_PYTHON"]
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests/helpers")}
    subprocess.run([python, "-c", NEW_HEAD, ROOT / "gpux_tui/importers"], env=variables, check=True)

    result = json.loads(Path("result.json").read_text())
    assert "error" not in result
    assert result["fallback_reason"] == fallback_reason
    checks = check_onnx(Path("model.onnx").absolute(), Path.cwd(), result["cases"], Job())
    assert {check.status for check in checks} == {"match"}
    axes = {
        output.name: [dim.dim_param for dim in output.type.tensor_type.shape.dim]
        for output in onnx.load("model.onnx").graph.output
    }
    assert axes == {"start_logits": ["batch", "sequence"], "end_logits": ["batch", "sequence"]}
    _, outputs = read_case(Path("case1.npz"))
    one_word = json.loads(Path("samples.json").read_text())[1]
    assert one_word["answer"] == [{"start": outputs["start_logits"].argmax()}]
