"""Read FOLDER/request.json, run the exporter that it names, and write FOLDER/result.json."""

import json
import os
import traceback
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, TextIO

from .errors import ExportError, explaining_failure
from .request import ExportRequest, Result, Say

_STDOUT = 1
_STDERR = 2


class _Exporter(NamedTuple):
    module: str
    function: str
    remedy: str  # It is offered for a failure that the exporter does not explain.


# A module is imported only when it is needed, since ExecuTorch's Python need not have onnx.
_EXPORTERS = {
    "onnx": _Exporter("to_onnx", "convert_file", "Try another --opset, or a newer exporter."),
    "executorch": _Exporter("to_executorch", "lower", "Try --fixed, or --backend portable."),
    "encoder": _Exporter("from_encoders", "convert_encoder", "Try a newer transformers and torch."),
    "decoder": _Exporter("from_decoders", "convert_decoder", "Try a newer transformers and torch."),
    "whisper": _Exporter("from_whisper", "convert_whisper", "Try a newer transformers and torch."),
}


def _redirect_output(log_file: Path) -> TextIO:
    """Send all output to the log, and return the original stdout for lines of progress.

    The frameworks print a great deal, from native code too.
    """
    progress = os.fdopen(os.dup(_STDOUT), "w", buffering=1)
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), _STDOUT)
        os.dup2(log.fileno(), _STDERR)
    return progress


def _export(request: ExportRequest, say: Say) -> Result:
    exporter = _EXPORTERS[request.exporter]
    say("loading the model")
    with explaining_failure("The export failed", exporter.remedy):
        module = import_module(f".{exporter.module}", __package__)
        result: Result = getattr(module, exporter.function)(request, say)
    return result


def main(folder: Path) -> None:
    request = ExportRequest(folder, **json.loads((folder / "request.json").read_bytes()))
    progress = _redirect_output(folder / "log.txt")
    try:
        result = _export(request, say=lambda text: progress.write(text + "\n"))
    except ExportError as error:
        traceback.print_exc()
        has_general_remedy = error.remedy == _EXPORTERS[request.exporter].remedy
        result = {"error": [error.cause, error.remedy], "see_log": has_general_remedy}
    (folder / "result.json").write_text(json.dumps(result))
