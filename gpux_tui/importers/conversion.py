"""Running a framework's exporter in another Python, and checking the file that it writes."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.processes import run_step
from gpux_tui.base.text import UNKNOWN, format_dims, plural, shorten, strip_colour
from gpux_tui.compare.parity import compare_outputs
from gpux_tui.config.schema import Tolerance
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.importers.formats import SourceFormat
from gpux_tui.importers.frameworks import variables_for
from gpux_tui.model.executorch import counted
from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.providers.targets import Target
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.environments import Environment, default_environment
from gpux_tui.workers.session import Session

_EXPORTERS = Path(__file__).with_name("exporters") / "boot.py"
_EXTERNAL_FROM_BYTES = 3 * 2**29  # a margin under the 2 GB that one ONNX file can hold
_LOG_CHARACTERS = 8000


@dataclass(frozen=True)
class ConvertRequest:
    source: Path
    output: Path
    python: str | None = None
    install: bool = False
    shapes: Sequence[str] = ()  # NAME=SIZES[:DTYPE]
    dims: Sequence[str] = ()  # NAME=N
    opset: int | None = None
    external_data: bool = False
    keep: bool = False  # write the file even if it fails its check
    force: bool = False
    keep_program: bool = False  # as a .pt2 beside the ONNX file
    backend: str | None = None  # these three are for a .pte file
    int8: bool = False
    fixed: bool = False

    @property
    def lowers(self) -> bool:
        return self.output.suffix.lower() == ".pte"


class Check(BaseModel):
    dims: dict[str, int]
    status: str  # match, differ, failed where it did not run, or unchecked where it cannot run here
    reason: str | None = None
    max_abs_error: float | None = None
    cosine: float | None = None
    scope: str | None = None  # what was checked, if not the network itself: "in its prompts"

    @property
    def _at(self) -> str:
        scope = f" {self.scope}" if self.scope else ""
        return f"{scope} at {format_dims(self.dims)}" if self.dims else scope

    def problem(self, framework: str) -> str:
        problem = f"differs from {framework}" if self.status == "differ" else "does not run on CPU"
        return problem + self._at

    def error(self, what: str, framework: str, advice: str) -> GpuxError:
        return GpuxError(
            f"The {what} {self.problem(framework)}: {(self.reason or self.status).rstrip('.')}.",
            f"{advice} Nothing was written; convert --keep writes it anyway.",
        )

    def describe(self, framework: str) -> str:
        at = self._at
        if self.status == "unchecked":
            return f"The answers were not checked, since {self.reason}."
        if self.status != "match":
            return f"✗ does not match {framework}{at}: {self.reason}"
        if self.scope and self.max_abs_error is None:
            return f"✓ matches {framework}{at}"
        error = UNKNOWN if self.max_abs_error is None else f"{self.max_abs_error:.2g}"
        return f"✓ matches {framework}{at} (largest error {error})"


class Lowering(BaseModel):
    backend: str
    runtime: str
    largest: dict[str, int]  # of each dimension that stays dynamic
    partitions: int
    delegated: dict[str, int]  # nodes, by operator
    not_delegated: dict[str, int]

    def describe(self) -> list[str]:
        taken, left = (sum(side.values()) for side in (self.delegated, self.not_delegated))
        parts = plural(self.partitions, "partition")
        return [
            *([f"Sizes may vary up to {format_dims(self.largest)}."] if self.largest else []),
            f"Delegated to {self.backend}: {taken} of {taken + left} nodes, in {parts}",
            f"  {counted(self.delegated)}",
            f"Not delegated: {plural(left, 'node')}",
            *([f"  {counted(self.not_delegated, 30)}"] if left else []),
        ]


class Conversion(BaseModel):
    source: Path
    format: str
    framework: str
    python: Path
    output: Path
    external_data: Path | None = None
    task: str | None = None  # where the output is a project
    size_bytes: int
    opset: int | None = None  # None for a .pte file, which has a `lowering`
    inputs: dict[str, list[int | str]]
    checks: list[Check]
    program: Path | None = None  # the .pt2 that was kept
    lowering: Lowering | None = None

    @property
    def failed_check(self) -> Check | None:
        return next((each for each in self.checks if each.status in ("differ", "failed")), None)


def is_large(source: Path) -> bool:
    """Whether the weights need a file of their own."""
    files = [path for path in source.rglob("*") if path.is_file()] if source.is_dir() else [source]
    # Weights in half precision take twice the room once they are exported.
    halves = any(path.suffix == ".safetensors" for path in files)
    return sum(path.stat().st_size for path in files) * (1 + halves) > _EXTERNAL_FROM_BYTES


def export(
    request: ConvertRequest,
    kind: SourceFormat,
    python: Path,
    folder: Path,
    draft: Path,
    order: Mapping[str, object],
    job: Job,
) -> dict[str, Any]:
    """Have the framework's Python write `draft`, and its own answers into `folder`."""
    common = {"source": str(request.source.absolute()), "format": kind.name, "model": str(draft)}
    (folder / "request.json").write_text(json.dumps({**common, **order}))
    log_file, result_file = folder / "log.txt", folder / "result.json"
    log = ""
    try:
        variables = variables_for(python) | {"HF_HUB_OFFLINE": "1"}
        run_step("Converting", [python, _EXPORTERS, folder], job, variables)
    except RunError as error:
        log = error.log
    if log_file.exists():
        log = strip_colour(log_file.read_text("utf-8", "replace"))[-_LOG_CHARACTERS:].strip()
    if not result_file.exists():
        last_words = f": {shorten(log.splitlines()[-1], 300).rstrip('.')}" if log else ""
        raise RunError(
            f"The exporter ended without a result{last_words}.",
            f"Check that {python} can load the model, and that there is enough memory.",
            log,
        )
    result: dict[str, Any] = json.loads(result_file.read_bytes())
    if "error" in result:
        cause, remedy = result["error"]
        raise RunError(cause, remedy, log)
    if warning := result.get("warning"):
        job.warn(warning)
    return result


def read_case(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    sides: dict[str, dict[str, Any]] = {"input": {}, "output": {}}
    with np.load(path) as arrays:
        for key, array in arrays.items():
            side, _, name = key.partition(":")
            sides[side][name] = array.astype(object) if array.dtype.kind == "U" else array
    return sides["input"], sides["output"]


def _outputs(session: Session, given: dict[str, Any], job: Job) -> dict[str, Any]:
    """A decoder is checked as it will run: in pieces, through its cache."""
    if not session.spec.decoder:
        return session.run(given, limits.LOAD_SECONDS, job)[0]
    scores = session.score(given["tokens"].tolist(), given["picks"], limits.LOAD_SECONDS, job)
    return {"picked": scores["picked"]}


def check_export(
    model: Path, folder: Path, cases: list[dict[str, int]], job: Job, generates: bool = False
) -> list[Check]:
    """Compare a model on default CPU with the outputs that its framework left in `folder`."""
    environment = default_environment()
    spec = session_spec(Target("cpu"), environment, [model])
    spec = replace(spec, decoder=read_decoder(read_model(model))) if generates else spec
    job.say("Checking it in ONNX Runtime")
    return check_cases(environment, spec, folder, cases, job, Tolerance())


def check_shrunken_copy(
    model: Path, cases: list[dict[str, int]], job: Job, generates: bool = False
) -> list[Check]:
    """Check a small copy of the architecture against the cases that lie beside it."""
    checks = check_export(model, model.parent, cases, job, generates)
    return [check.model_copy(update={"scope": "in a shrunken copy"}) for check in checks]


def check_cases(
    environment: Environment,
    spec: SessionSpec,
    folder: Path,
    cases: list[dict[str, int]],
    job: Job,
    tolerance: Tolerance,
) -> list[Check]:
    checks: list[Check] = []
    try:
        with Session(environment, spec, job) as session:
            for number, dims in enumerate(cases):
                feeds, expected = read_case(folder / f"case{number}.npz")
                parity = compare_outputs(_outputs(session, feeds, job), expected, tolerance)
                checks.append(
                    Check(dims=dims, **parity.model_dump(include=set(Check.model_fields)))
                )
    except GpuxError as error:
        checks.append(Check(dims=cases[len(checks)], status="failed", reason=error.cause))
    return checks


def _failed_check(check: Check, conversion: Conversion) -> GpuxError:
    if check is not conversion.checks[0]:
        advice = "The export is correct only at its first size; use fixed sizes, or a .pt2 program."
    elif check.status == "differ":
        advice = "Check that the model was saved in evaluation mode and draws no random numbers."
    else:
        advice = "Try another --opset."
    return check.error("ONNX model", conversion.framework, advice)


def _warn_of_untried(cases: Sequence[Mapping[str, int]], job: Job) -> None:
    untried = {name: n for name, n in cases[0].items() if all(c[name] == n for c in cases)}
    if untried:
        job.warn(
            f"Checked only at {format_dims(untried)}: the model failed at every other size that "
            "was tried."
        )


def run_exporter(
    request: ConvertRequest,
    kind: SourceFormat,
    python: Path,
    scratch: Path,
    draft: Path,
    data: str | None,
    order: Mapping[str, object],
    job: Job,
) -> Conversion:
    """Write the model `draft`, with its weights in the file `data` beside it, and check it."""
    order = {"data": data, "opset": request.opset, **order}
    result = export(request, kind, python, scratch, draft, order, job)
    files = [draft]
    if data and (weights := draft.with_name(data)).exists():
        shutil.copymode(draft, weights)  # onnx makes it private
        files.append(weights)
    conversion = Conversion(
        source=request.source,
        format=kind.name,
        framework=result["framework"],
        python=python,
        output=request.output,
        size_bytes=sum(file.stat().st_size for file in files),
        opset=result["opset"],
        inputs=result["inputs"],
        checks=check_export(draft, scratch, result["cases"], job, order.get("task") == "generate"),
    )
    if (failed := conversion.failed_check) and not request.keep:
        raise _failed_check(failed, conversion)
    _warn_of_untried(result["cases"], job)
    job.check()
    return conversion
