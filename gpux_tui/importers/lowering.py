"""`convert` to a .pte file, which is checked in ExecuTorch's own runtime."""

from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.config.schema import Tolerance
from gpux_tui.importers.conversion import (
    Check,
    Conversion,
    ConvertRequest,
    Lowering,
    check_cases,
    export,
    read_case,
)
from gpux_tui.importers.formats import PROGRAM, SourceFormat
from gpux_tui.model.executorch import read_program
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.environments import Environment

_INT8 = Tolerance(min_cosine=0.98)


def check_options(request: ConvertRequest, kind: SourceFormat) -> None:
    """Refuse those that do not apply to the kind of file that is to be written."""
    of_onnx = {"--opset": request.opset, "--external-data": request.external_data}
    of_pte = {"--backend": request.backend, "--int8": request.int8, "--fixed": request.fixed}
    unused = of_onnx | {"--keep-pt2": request.keep_program} if request.lowers else of_pte
    for flag in filter(unused.get, unused):
        where = "an ONNX file" if request.lowers else "a .pte file"
        raise GpuxError(
            f"{flag} applies only when writing {where}.",
            "Leave it out, or name such a file with -o.",
        )
    if request.lowers and kind is not PROGRAM:
        raise GpuxError(
            f"Only a .pt2 program can become a .pte file, and this is {kind.title}.",
            "Save one with torch.export.save. For a checkpoint, convert --keep-pt2 writes one.",
        )
    if request.int8 and request.backend not in (None, "xnnpack"):
        raise GpuxError("--int8 uses XNNPACK's quantizer.", "Leave out --backend or --int8.")


def _checks(
    request: ConvertRequest,
    python: Path,
    scratch: Path,
    draft: Path,
    result: dict[str, Any],
    job: Job,
) -> list[Check]:
    lowering = result["lowering"]
    if absent := read_program(draft)[0].delegates.keys() - set(lowering["runs_here"]):
        reason = f"this build of ExecuTorch cannot run {min(absent)}"
        return [Check(dims=result["cases"][0], status="unchecked", reason=reason)]
    job.say("Checking it in ExecuTorch")
    environment = Environment(name="converter", python=str(python))
    inputs, outputs = read_case(scratch / "case0.npz")
    spec = session_spec(Target("executorch"), environment, [draft]).standing_in(
        draft.name, list(inputs), list(outputs)
    )
    tolerance = _INT8 if request.int8 else Tolerance()
    return check_cases(environment, spec, scratch, result["cases"], job, tolerance)


def lower(
    request: ConvertRequest,
    python: Path,
    scratch: Path,
    draft: Path,
    order: dict[str, Any],
    job: Job,
) -> Conversion:
    """Write the program `draft`, and check it."""
    own = {"backend": request.backend, "int8": request.int8, "fixed": request.fixed, "lowers": True}
    result = export(request, PROGRAM, python, scratch, draft, order | own, job)
    conversion = Conversion(
        source=request.source,
        format=PROGRAM.name,
        framework=result["framework"],
        python=python,
        output=request.output,
        size_bytes=draft.stat().st_size,
        inputs=result["inputs"],
        checks=_checks(request, python, scratch, draft, result, job),
        lowering=Lowering(**result["lowering"]),
    )
    if (failed := conversion.failed_check) and not request.keep:
        advice = "Try --fixed." if len(conversion.checks) > 1 else "Try --backend portable."
        advice = "Try without --int8." if request.int8 and failed.status == "differ" else advice
        raise failed.error("ExecuTorch program", conversion.framework, advice)
    job.check()
    return conversion
