"""`convert` to a .pte file, which is checked in ExecuTorch's own runtime."""

from collections.abc import Mapping
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.config.schema import Tolerance
from gpux_tui.importers.case_checks import check_cases
from gpux_tui.importers.conversion import Check, Conversion, ConvertRequest, Lowering, read_case
from gpux_tui.importers.export_process import ExportProcess
from gpux_tui.importers.formats import PT2, SourceFormat
from gpux_tui.model.executorch import read_program
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.environments import Environment

_INT8_TOLERANCE = Tolerance(min_cosine=0.98)


def require_lowerable(request: ConvertRequest, source_format: SourceFormat) -> None:
    if source_format is not PT2:
        raise GpuxError(
            f"Only a .pt2 program can become a .pte file, and this is {source_format.title}.",
            "Save one with torch.export.save. For a checkpoint, convert --keep-pt2 writes one.",
        )
    if request.int8 and request.backend not in (None, "xnnpack"):
        raise GpuxError("--int8 uses XNNPACK's quantizer.", "Leave out --backend or --int8.")


def _check_program(process: ExportProcess, result: Mapping[str, Any], job: Job) -> list[Check]:
    cases = result["cases"]
    needed_backends = read_program(process.model)[0].delegates.keys()
    missing_backends = needed_backends - set(result["lowering"]["runs_here"])
    if missing_backends:
        reason = f"this build of ExecuTorch cannot run {min(missing_backends)}"
        return [Check(dims=cases[0], status="unchecked", reason=reason)]
    job.say("Checking it in ExecuTorch")
    environment = Environment(name="converter", python=str(process.python))
    inputs, outputs = read_case(process.folder / "case0.npz")
    spec = session_spec(Target("executorch"), environment, [process.model])
    spec = spec.with_names(process.model.name, list(inputs), list(outputs))
    tolerance = _INT8_TOLERANCE if process.request.int8 else Tolerance()
    return check_cases(environment, spec, process.folder, cases, tolerance, job)


def lower(process: ExportProcess, fields: Mapping[str, object], job: Job) -> Conversion:
    """Write the ExecuTorch program, and check it."""
    request = process.request
    options = {"backend": request.backend, "int8": request.int8, "fixed": request.fixed}
    result = process.run({"exporter": "executorch", **fields, **options}, job)
    conversion = process.report(result, _check_program(process, result, job))
    conversion.lowering = Lowering(**result["lowering"])
    failed = conversion.failed_check
    if failed and not request.keep:
        if request.int8 and failed.status == "differ":
            remedy = "Try without --int8."
        elif len(conversion.checks) > 1:
            remedy = "Try --fixed."
        else:
            remedy = "Try --backend portable."
        raise failed.as_error("ExecuTorch program", conversion.framework, remedy)
    job.check()
    return conversion
