"""Whether one run's outputs are the same answer as another's."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.text import format_shape
from gpux_tui.config.schema import Tolerance
from gpux_tui.data.outputs import leaves

Status = Literal["reference", "match", "differ", "nondeterministic"]
# rtol, and atol as a share of the reference's largest magnitude.
_BY_DTYPE = {
    "float64": (1e-6, 1e-8),
    "float32": (1e-3, 1e-4),
    "float16": (1e-2, 5e-3),
    "bfloat16": (5e-2, 2e-2),
}
_LEAST_ATOL = 1e-7  # for an output that is all zeros


class Parity(BaseModel):
    """The worst figures over some outputs, or those of one."""

    status: Status
    reason: str | None = None
    name: str | None = None
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    nan_count: int = 0
    inf_count: int = 0
    outputs: list["Parity"] = []


def _cosine(actual: np.ndarray, expected: np.ndarray) -> float:
    if not (actual.any() and expected.any()):
        return float(np.array_equal(actual, expected))
    # Scaled first, or the squares of float64 values could overflow.
    actual, expected = actual / np.abs(actual).max(), expected / np.abs(expected).max()
    norms = np.linalg.norm(actual) * np.linalg.norm(expected)
    return float(np.clip(np.dot(actual, expected) / norms, -1, 1))


def compare_tensors(
    name: str,
    actual: np.ndarray,
    expected: np.ndarray,
    tolerance: Tolerance,
    dtype: str | None = None,
) -> Parity:
    found = Parity(status="match", name=name)

    def differ(why: str) -> Parity:
        found.status, found.reason = "differ", f"{name} {why}"
        return found

    if actual.dtype.kind == "f":
        found.nan_count, found.inf_count = int(np.isnan(actual).sum()), int(np.isinf(actual).sum())
    if actual.shape != expected.shape:
        return differ(
            f"has the shape {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
        )
    kinds = {expected.dtype.kind, actual.dtype.kind}
    if "f" not in kinds or kinds & set("OUS"):
        wrong = int(np.sum(actual != expected))
        return differ(f"has {wrong} of {expected.size} values changed") if wrong else found
    finite = np.isfinite(actual) & np.isfinite(expected)
    ours, theirs = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    error, scale = np.abs(ours - theirs), np.abs(theirs)
    rtol, share = _BY_DTYPE.get(dtype or expected.dtype.name, _BY_DTYPE["float32"])
    usual_atol = max(share * float(scale.max(initial=0)), _LEAST_ATOL)
    if ours.size:
        found.max_abs_error = float(error.max())
        found.max_rel_error = float((error / np.maximum(scale, usual_atol)).max())
        found.cosine = _cosine(ours, theirs)
    if expected.ndim == 2 and expected.shape[1] > 1 and expected.size:
        found.top1_agreement = float(np.mean(actual.argmax(-1) == expected.argmax(-1)))
    if found.nan_count or found.inf_count:
        return differ(f"has {found.nan_count} NaN and {found.inf_count} Inf")
    if not finite.all():
        return differ("is finite where the reference is not")
    least = tolerance.min_cosine
    if least is not None and found.cosine is not None and found.cosine < least:
        return differ(f"has cosine {found.cosine:.6f}, below {least}")
    if least is None or tolerance.rtol is not None or tolerance.atol is not None:
        atol = usual_atol if tolerance.atol is None else tolerance.atol
        if (error > atol + scale * (rtol if tolerance.rtol is None else tolerance.rtol)).any():
            return differ(f"is off by up to {found.max_abs_error:.3g} (cosine {found.cosine:.6f})")
    return found


def worst_of(parts: Iterable[Parity], keep_parts: bool = False) -> Parity:
    parts = list(parts)
    order = ("differ", "nondeterministic", "match", "reference")
    worst = min(parts, key=lambda part: order.index(part.status), default=Parity(status="match"))
    judged = [part for part in parts if part.status != "nondeterministic"]

    def figures(field: str) -> list[float]:
        return [value for part in judged if (value := getattr(part, field)) is not None]

    return Parity(
        status=worst.status,
        reason=worst.reason,
        max_abs_error=max(figures("max_abs_error"), default=None),
        max_rel_error=max(figures("max_rel_error"), default=None),
        cosine=min(figures("cosine"), default=None),
        top1_agreement=min(figures("top1_agreement"), default=None),
        nan_count=sum(part.nan_count for part in parts),
        inf_count=sum(part.inf_count for part in parts),
        outputs=parts if keep_parts else [],
    )


def compare_outputs(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    tolerance: Tolerance | None = None,
    unstable: Collection[str] = (),
    dtypes: Mapping[str, str] | None = None,
) -> Parity:
    """`unstable` names outputs on which the reference disagrees with itself."""
    parts = []
    for name, value in expected.items():
        ours, theirs = dict(leaves(name, actual.get(name))), dict(leaves(name, value))
        if name in unstable:
            reason = f"{name} changes from run to run on the reference itself"
            part = Parity(status="nondeterministic", reason=reason)
        elif ours.keys() != theirs.keys():
            what = "has other items" if name in actual else "is missing"
            part = Parity(status="differ", reason=f"{name} {what}")
        else:
            dtype = (dtypes or {}).get(name)
            part = worst_of(
                compare_tensors(leaf, ours[leaf], theirs[leaf], tolerance or Tolerance(), dtype)
                for leaf in theirs
            )
        part.name = name
        parts.append(part)
    return worst_of(parts, keep_parts=True)


def unstable_outputs(first: Mapping[str, Any], second: Mapping[str, Any]) -> set[str]:
    """The outputs on which two runs of one session disagree, in values or in shape."""

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.dtype.kind != "f":
            return np.array_equal(a, b)
        a, b = (np.nan_to_num(tensor, posinf=0, neginf=0) for tensor in (a, b))
        return compare_tensors("", a, b, Tolerance()).status == "match"

    unstable = set()
    for name, value in first.items():
        ours, theirs = dict(leaves(name, value)), dict(leaves(name, second[name]))
        if ours.keys() != theirs.keys() or not all(agree(ours[k], theirs[k]) for k in ours):
            unstable.add(name)
    return unstable
