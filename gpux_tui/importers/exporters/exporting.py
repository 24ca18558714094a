"""Reads FOLDER/request.json, and answers in result.json and one .npz for each case."""

import json
import os
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from .cases import run_cases
from .common import ExportRequest, Refusal, SourceModel, save_cases, summary
from .naming import name_dimensions, name_inputs
from .to_executorch import lower

# Each is imported only when it is needed, since most import onnx.
_LOADERS = {
    "pt2": ("from_pytorch", "load_program"),
    "torchscript": ("from_pytorch", "load_torchscript"),
    "savedmodel": ("from_tensorflow", "load_saved_model"),
    "keras": ("from_tensorflow", "load_keras"),
    "transformers": ("from_transformers", "load_transformers"),
}


def convert(request: ExportRequest, say: Callable[[str], object]) -> dict[str, Any]:
    say("loading the model")
    if request.task == "generate":
        from .from_decoders import convert_decoder

        return convert_decoder(request, say)
    module, function = _LOADERS[request.format]
    try:
        loaded = getattr(import_module(f".{module}", __package__), function)(request)
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(
            f"Cannot load {Path(request.source).name}: {summary(error)}.",
            "Check that the file is complete, and set --python to the environment that saved it.",
        ) from error
    say(f"running it in {loaded.framework}")
    loaded = name_inputs(loaded, request.given_names, request.dims)
    return (lower if request.lowers else _write_onnx)(request, loaded, say)


def _write_onnx(
    request: ExportRequest, loaded: SourceModel, say: Callable[[str], object]
) -> dict[str, Any]:
    import onnx

    cases = loaded.cases or run_cases(loaded, request.dims)
    say("writing ONNX")
    model = loaded.export(cases[0].inputs, cases[0].outputs)
    name_dimensions(model.graph, loaded, cases)
    used = {value.name for value in model.graph.input}  # exporters drop an unused input
    save_cases(request.folder, cases, used)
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
        other = (
            "--fixed, or --backend portable"
            if request.lowers
            else "another --opset, or a newer exporter"
        )
        remedy = f"Try {other}. Use --verbose to see the exporter's log."
        explained = (f"The export failed: {summary(error)}.", remedy)
        result = {"error": error.args if isinstance(error, Refusal) else explained}
    (folder / "result.json").write_text(json.dumps(result))
