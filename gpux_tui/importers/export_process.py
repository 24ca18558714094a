"""Running one of the exporters in the framework's Python, and reading what it left."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpux_tui.base.advice import Advice, CommandLineHint
from gpux_tui.base.errors import RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import run_step
from gpux_tui.base.text import format_dims, shorten, strip_colour
from gpux_tui.importers.case_checks import CaseSizes, CheckModel, check_onnx
from gpux_tui.importers.conversion import Check, Conversion, ConvertRequest
from gpux_tui.importers.formats import SourceFormat
from gpux_tui.importers.frameworks import variables_for

_BOOT_SCRIPT = Path(__file__).with_name("exporters") / "boot.py"
_MAX_SINGLE_FILE_BYTES = 3 * 2**29  # This leaves a margin under the 2 GB of one ONNX file.
_MAX_LOG_CHARACTERS = 8000
_MAX_QUOTED_CHARACTERS = 300


def is_large(source: Path) -> bool:
    """Return whether the exported weights will need a file of their own."""
    files = [source]
    if source.is_dir():
        files = [path for path in source.rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files)
    if any(path.suffix == ".safetensors" for path in files):
        # These weights may be in half precision, and take twice the room once they are exported.
        size *= 2
    return size > _MAX_SINGLE_FILE_BYTES


@dataclass(frozen=True)
class ExportProcess:
    """One run of an exporter, which writes `model` and leaves its cases in `folder`."""

    request: ConvertRequest
    source_format: SourceFormat
    python: Path
    folder: Path
    model: Path

    def run(self, fields: Mapping[str, object], job: Job) -> dict[str, Any]:
        """Run it, and return its result. `fields` are those of the exporters' ExportRequest."""
        export_request = {
            "source": str(self.request.source.absolute()),
            "format": self.source_format.name,
            "model": str(self.model),
            "opset": self.request.opset,
            **fields,
        }
        (self.folder / "request.json").write_text(json.dumps(export_request))
        log = self._run_child(job)
        result = self._read_result(log)
        if warning := result.get("warning"):
            job.warn(warning)
        return result

    def _run_child(self, job: Job) -> str:
        """Run the child process to its end, and return the last part of its log."""
        variables = variables_for(self.python) | {"HF_HUB_OFFLINE": "1"}
        output = ""
        try:
            run_step("Converting", [self.python, _BOOT_SCRIPT, self.folder], job, variables)
        except RunError as error:
            output = error.log
        log_file = self.folder / "log.txt"
        if not log_file.exists():
            return output
        log = strip_colour(log_file.read_text("utf-8", "replace"))
        return log[-_MAX_LOG_CHARACTERS:].strip()

    def _read_result(self, log: str) -> dict[str, Any]:
        result_file = self.folder / "result.json"
        if not result_file.exists():
            cause = "The exporter ended without a result"
            if log:
                last_line = shorten(log.splitlines()[-1], _MAX_QUOTED_CHARACTERS)
                cause += f": {last_line.rstrip('.')}"
            remedy = (
                f"Check that {self.python} can load the model, and that there is enough memory."
            )
            raise RunError(f"{cause}.", remedy, log)
        result: dict[str, Any] = json.loads(result_file.read_bytes())
        if "error" in result:
            cause, remedy = result["error"]
            if result.get("see_log"):
                hint = CommandLineHint(" Use --verbose to see the exporter's log.")
                remedy = Advice(remedy, hint)
            raise RunError(cause, remedy, log)
        return result

    def report(self, result: Mapping[str, Any], checks: list[Check]) -> Conversion:
        return Conversion(
            source=self.request.source,
            format=self.source_format.name,
            framework=result["framework"],
            python=self.python,
            output=self.request.output,
            size_bytes=self.model.stat().st_size,
            opset=result.get("opset"),
            inputs=result["inputs"],
            checks=checks,
        )

    def check_onnx(
        self, result: Mapping[str, Any], job: Job, check_model: CheckModel = check_onnx
    ) -> Conversion:
        """Check the ONNX model that the exporter wrote, and any shrunken copy of it."""
        job.say("Checking it in ONNX Runtime")
        checks = check_model(self.model, self.folder, result["cases"], job)
        if shrunken_cases := result.get("shrunken_cases"):
            folder = self.folder / "shrunken"
            for check in check_model(folder / "model.onnx", folder, shrunken_cases, job):
                check.scope = "in a shrunken copy"
                checks.append(check)
        job.check()
        conversion = self.report(result, checks)
        weights = self.model.with_name(f"{self.model.name}.data")
        if weights.exists():
            shutil.copymode(self.model, weights)  # onnx makes that file private.
            conversion.size_bytes += weights.stat().st_size
        return conversion


def warn_of_unvaried_sizes(cases: CaseSizes, job: Job) -> None:
    unvaried = {}
    for name, size in cases[0].items():
        if all(case[name] == size for case in cases):
            unvaried[name] = size
    if unvaried:
        job.warn(
            f"Checked only at {format_dims(unvaried)}: the model failed at every other size that "
            "was tried."
        )
