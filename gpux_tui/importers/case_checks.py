"""Checking a converted network against the runs that its framework saved, which are its cases."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.compare.parity import compare_outputs
from gpux_tui.config.schema import Tolerance
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.importers.conversion import Check, read_case
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.providers.translation import session_spec
from gpux_tui.workers.environments import Environment, default_environment
from gpux_tui.workers.session import Session

CaseSizes = list[dict[str, int]]  # It gives the dynamic sizes of each case.
RunCase = Callable[[Session, dict[str, Any], Job], dict[str, Any]]
# It takes a model, the folder of its cases, and their sizes.
CheckModel = Callable[[Path, Path, CaseSizes, Job], list[Check]]


def _run_once(session: Session, feeds: dict[str, Any], job: Job) -> dict[str, Any]:
    return session.run(feeds, limits.LOAD_SECONDS, job)[0]


def check_cases(
    environment: Environment,
    spec: SessionSpec,
    folder: Path,
    cases: CaseSizes,
    tolerance: Tolerance,
    job: Job,
    run_case: RunCase = _run_once,
) -> list[Check]:
    """Check the cases in `folder` in turn, up to the first one that does not run."""
    checks: list[Check] = []
    try:
        with Session(environment, spec, job) as session:
            for number, dims in enumerate(cases):
                feeds, expected = read_case(folder / f"case{number}.npz")
                parity = compare_outputs(run_case(session, feeds, job), expected, tolerance)
                verdict = parity.model_dump(include=set(Check.model_fields))
                checks.append(Check(dims=dims, **verdict))
    except GpuxError as error:
        failed_dims = cases[len(checks)]
        checks.append(Check(dims=failed_dims, status="failed", reason=error.cause))
    return checks


def check_onnx(model: Path, folder: Path, cases: CaseSizes, job: Job) -> list[Check]:
    """Check an ONNX model on the CPU, in the default environment."""
    environment = default_environment()
    spec = session_spec(CPU_TARGET, environment, [model])
    return check_cases(environment, spec, folder, cases, Tolerance(), job)
