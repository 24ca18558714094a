"""Reads FOLDER/request.json, and answers in result.json and one .npz for each case."""

import json
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .cases import run_cases
from .common import ExportRequest, Refusal, summary
from .from_decoders import convert_decoder
from .from_pytorch import load_program, load_torchscript
from .from_tensorflow import load_keras, load_saved_model
from .from_transformers import load_transformers
from .naming import name_dimensions, name_inputs

LOADERS = {
    "pt2": load_program,
    "torchscript": load_torchscript,
    "savedmodel": load_saved_model,
    "keras": load_keras,
    "transformers": load_transformers,
}


def convert(request: ExportRequest, say: Callable[[str], object]) -> dict[str, Any]:
    say("loading the model")
    if request.task == "generate":
        return convert_decoder(request, say)
    try:
        loaded = LOADERS[request.format](request)
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(
            f"Cannot load {Path(request.source).name}: {summary(error)}.",
            "Check that it is whole, and give --python the environment that saved it.",
        ) from error
    say(f"running it in {loaded.framework}")
    loaded = name_inputs(loaded, request.given_names, request.dims)
    cases = loaded.cases or run_cases(loaded, request.dims)
    say("writing ONNX")
    model = loaded.export(cases[0].inputs, cases[0].outputs)
    name_dimensions(model.graph, loaded, cases)
    used = {value.name for value in model.graph.input}  # exporters drop an unused input
    for number, case in enumerate(cases):
        arrays: dict[str, Any] = {f"output:{name}": a for name, a in case.outputs.items()}
        arrays |= {f"input:{name}": a for name, a in case.inputs.items() if name in used}
        np.savez(request.folder / f"case{number}.npz", **arrays)
    onnx.save(
        model,
        request.model,
        format="protobuf",  # else the suffix would choose
        save_as_external_data=request.data is not None,
        location=request.data,
        convert_attribute=True,
    )
    return {
        "framework": loaded.framework,
        "opset": next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx")),
        "inputs": {name: spec.shape for name, spec in loaded.inputs.items() if name in used},
        "cases": [case.sizes for case in cases],
    }


def main(folder: Path) -> None:
    request = ExportRequest(folder, **json.loads((folder / "request.json").read_bytes()))
    # The frameworks print a great deal, from native code too. Only our own lines are progress.
    progress = os.fdopen(os.dup(1), "w", buffering=1)
    with (folder / "log.txt").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        result = convert(request, lambda text: progress.write(text + "\n"))
    except Exception as error:
        traceback.print_exc()
        remedy = "Try another --opset, or a newer exporter. --verbose shows its log."
        explained = (f"The export failed: {summary(error)}.", remedy)
        result = {"error": error.args if isinstance(error, Refusal) else explained}
    (folder / "result.json").write_text(json.dumps(result))
