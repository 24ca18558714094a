"""Checking a converted network against the runs that its framework saved, which are its cases."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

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


def _queries_in_order(actual: dict[str, Any], expected: dict[str, Any]) -> dict[str, Any]:
    """Order a detector's queries as the expected ones are.

    RT-DETR and others rank their queries by a score, so rounding swaps those that nearly tie.
    """
    names = ("logits", "pred_boxes")
    if not actual.keys() == expected.keys() == set(names):
        return actual
    if any(actual[name].shape != expected[name].shape or actual[name].ndim != 3 for name in names):
        return actual
    ordered = {name: actual[name].copy() for name in names}
    for image in range(len(actual["logits"])):
        given = np.hstack([actual[name][image] for name in names], dtype=np.float64)
        wanted = np.hstack([expected[name][image] for name in names], dtype=np.float64)
        distances = (given**2).sum(axis=1) - 2 * wanted @ given.T
        for query, row in enumerate(distances):
            nearest = row.argmin()
            distances[:, nearest] = np.inf
            for name in names:
                ordered[name][image, query] = actual[name][image, nearest]
    return ordered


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
                actual = _queries_in_order(run_case(session, feeds, job), expected)
                parity = compare_outputs(actual, expected, tolerance)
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
