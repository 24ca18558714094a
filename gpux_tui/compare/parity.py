"""Whether one run's outputs are the same answer as another's."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.text import format_shape, plural
from gpux_tui.compare.classes import changed_classes, changed_ids, holds_scores
from gpux_tui.compare.rounding import Rounding, rounding_of
from gpux_tui.compare.scales import find_scales, same_values
from gpux_tui.compare.scores import Scores
from gpux_tui.compare.similarity import LONG_ROW, similarity
from gpux_tui.config.schema import Tolerance
from gpux_tui.outputs.summaries import leaves

ParityStatus = Literal["reference", "match", "differ", "nondeterministic"]
_MANY_ROWS = 16


class Parity(BaseModel):
    """The worst figures over some outputs, or those of one."""

    status: ParityStatus
    reason: str | None = None
    name: str | None = None
    compared: bool = True  # False if a wrong answer would have passed too
    arithmetic: str | None = None  # that the tolerance allowed for, such as tf32
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    nan_count: int = 0
    inf_count: int = 0
    matched_inf_count: int = 0  # of those, the ones that the reference has too
    outputs: list["Parity"] = []
    grade: Scores | None = None  # on the user's data, which then decides the status

    @property
    def summary(self) -> str:
        status = "unchecked" if self.status == "match" and not self.compared else self.status
        return f"{status}. {self.reason}" if self.reason else status

    @property
    def is_broken(self) -> bool:
        """It has a NaN, or an Inf that the reference does not have."""
        return not self.grade and bool(self.nan_count or self.inf_count > self.matched_inf_count)


@dataclass(frozen=True)
class Known:
    """What is known of an output beside its values."""

    dtype: str | None = None  # as the model declares it
    arithmetic: str | None = None  # tf32, fp16 or bf16, where the target uses that by default
    classes: int | None = None  # how many labels the config gives it


def _is_lone(tensor: np.ndarray) -> bool:
    """One value for each item, such as a score or a class, which may well be the same for all."""
    is_labels = tensor.ndim == 1 and tensor.dtype.kind != "f" and tensor.size < LONG_ROW
    return tensor.size == 1 or tensor.shape[1:] == (1,) or is_labels


def _tells(tensor: np.ndarray, is_flat: bool) -> bool:
    """Whether a wrong model would be unlikely to give these values."""
    if is_flat:
        return _is_lone(tensor) and tensor.size < _MANY_ROWS
    rows = tensor.reshape(-1, tensor.shape[-1])  # a detector pads with one row over and over
    return len(rows) < _MANY_ROWS or bool((rows != rows[0]).any())


def _compare_exactly(found: Parity, actual: np.ndarray, expected: np.ndarray) -> str | None:
    found.compared = _tells(expected, bool((expected == expected.flat[0]).all()))
    wrong = int(np.sum(actual != expected))
    return f"has {wrong} of {expected.size} values changed" if wrong else None


class _Floats:
    """Two tensors of one shape. Making it fills in the figures of `found`."""

    def __init__(
        self, found: Parity, actual: np.ndarray, expected: np.ndarray, known: Known
    ) -> None:
        self._found = found
        ours, theirs = (np.atleast_1d(each).astype(np.float64) for each in (actual, expected))
        self._ours, self._theirs, self._scales = ours, theirs, find_scales(theirs)
        scales, dtype = self._scales, known.dtype or expected.dtype.name
        self._rounding = rounding_of(dtype, known.arithmetic)
        self._is_same = same_values(ours, theirs, scales)
        found.matched_inf_count = int((np.isinf(ours) & self._is_same).sum())
        self._finite = finite = np.isfinite(ours) & np.isfinite(theirs)
        self._error = np.zeros_like(ours)
        np.abs(
            np.subtract(ours, theirs, out=self._error, where=finite & ~self._is_same), self._error
        )
        self._sizes = np.where(finite, np.abs(theirs), 0)
        self._scores = holds_scores(str(found.name), theirs, scales, known.classes)

        stored = rounding_of(dtype)  # what can be told apart is up to the reference alone
        is_flat = bool(scales.live.all()) and stored.is_flat(scales)
        found.compared = bool(scales.live.any()) and _tells(expected, is_flat)
        if finite.any():
            found.max_abs_error = float(self._error.max())
            relative = self._error / np.maximum(self._sizes, self._rounding.atol(scales))
            found.max_rel_error = float(relative.max())
        if not _is_lone(expected) and scales.largest > stored.least(scales):
            found.cosine = self._cosine(stored)
        if self._scores == "yes" or (theirs.ndim == 2 and theirs.shape[1] > 1):
            found.top1_agreement = float(np.mean(ours.argmax(-1) == theirs.argmax(-1)))

    def _cosine(self, stored: Rounding) -> float | None:
        is_noise = self._is_same | (self._finite & (self._error <= stored.least(self._scales)))
        if is_noise.all():
            return 1.0
        ours = np.where(is_noise, self._theirs, self._ours)
        return similarity(ours, self._theirs, self._scales, stored.grain, self._scores == "yes")

    def _allowed(self, tolerance: Tolerance, usual: np.ndarray) -> np.ndarray:
        if tolerance.rtol is not None or tolerance.atol is not None:
            rtol = self._rounding.rtol if tolerance.rtol is None else tolerance.rtol
            atol = self._rounding.atol(self._scales) if tolerance.atol is None else tolerance.atol
            return np.asarray(atol + rtol * self._sizes)
        if tolerance.min_cosine is None or self._found.cosine is None:
            return usual
        # The cosine leaves masks out. They may move as far as a unit vector does at that cosine.
        distance = math.sqrt(2 - 2 * tolerance.min_cosine)
        return np.where(self._scales.live, np.inf, distance * self._sizes)

    def why_different(self, tolerance: Tolerance) -> str | None:
        found, least = self._found, tolerance.min_cosine
        if self._is_same.all():
            return None
        if found.is_broken:
            return f"has {found.nan_count} NaN and {found.inf_count} Inf"
        if not (self._finite | self._is_same).all():
            return "is finite where the reference is not"
        if least is not None and found.cosine is not None and found.cosine < least:
            return f"has cosine {found.cosine:.6f}, below {least}"
        usual = self._rounding.allowed(self._sizes, self._scales)
        if (self._error > self._allowed(tolerance, usual)).any():
            off = f"is off by up to {found.max_abs_error:.3g}"
            if found.cosine is not None:
                return f"{off} (cosine {found.cosine:.6f})"
            return off if least is None else f"{off} (it has no cosine, so rtol and atol apply)"
        if count := changed_ids(self._ours, self._theirs):
            return f"has a different class number in {plural(count, 'row')}"
        changed = changed_classes(self._ours, self._theirs, self._scales, self._scores, usual)
        if not changed.any():
            return None
        rows = f" in {changed.sum()} of {changed.size} rows" if changed.size > 1 else ""
        return f"has a different top class{rows}, and it was not a near tie"


def compare_tensors(
    name: str,
    actual: np.ndarray,
    expected: np.ndarray,
    tolerance: Tolerance,
    known: Known | None = None,
) -> Parity:
    known = known or Known()
    found = Parity(status="match", name=name, arithmetic=known.arithmetic)
    if actual.dtype.kind == "f":
        found.nan_count, found.inf_count = int(np.isnan(actual).sum()), int(np.isinf(actual).sum())
    kinds = {expected.dtype.kind, actual.dtype.kind}
    why: str | None = None
    if actual.shape != expected.shape:
        why = f"has the shape {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
    elif not expected.size:
        found.compared = False
    elif "f" not in kinds or kinds & set("OUS"):
        why = _compare_exactly(found, actual, expected)
    else:
        with np.errstate(over="ignore", invalid="ignore"):  # at the very ends of float64's range
            why = _Floats(found, actual, expected, known).why_different(tolerance)
    if why:
        found.status, found.reason, found.compared = "differ", f"{name} {why}", True
    elif not found.compared:
        found.reason = f"{name} is {'constant' if expected.size else 'empty'}"
    return found


def worst_of(parts: Iterable[Parity], keep_parts: bool = False) -> Parity:
    parts = list(parts)
    order = ("differ", "nondeterministic", "match", "reference")
    worst = min(parts, key=lambda part: order.index(part.status), default=Parity(status="match"))
    judged = [part for part in parts if part.status != "nondeterministic"]
    compared = any(part.compared for part in parts)

    def figures(field: str) -> list[float]:
        return [value for part in judged if (value := getattr(part, field)) is not None]

    return Parity(
        status=worst.status,
        reason=None if compared and worst.status == "match" else worst.reason,
        compared=compared,
        arithmetic=worst.arithmetic,
        max_abs_error=max(figures("max_abs_error"), default=None),
        max_rel_error=max(figures("max_rel_error"), default=None),
        cosine=min(figures("cosine"), default=None),
        top1_agreement=min(figures("top1_agreement"), default=None),
        nan_count=sum(part.nan_count for part in parts),
        inf_count=sum(part.inf_count for part in parts),
        matched_inf_count=sum(part.matched_inf_count for part in parts),
        outputs=parts if keep_parts else [],
    )


def _is_zero_count(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and _is_lone(value) and not value.any()


def compare_outputs(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    tolerance: Tolerance | None = None,
    unstable: Collection[str] = (),
    known: Mapping[str, Known] | None = None,
) -> Parity:
    """`unstable` names outputs on which the reference disagrees with itself."""
    parts = []
    for name, value in expected.items():
        ours, theirs = dict(leaves(name, actual.get(name))), dict(leaves(name, value))
        if name in unstable:
            reason = f"{name} changes from run to run on the reference itself"
            part = Parity(status="nondeterministic", reason=reason, compared=False)
        elif ours.keys() != theirs.keys():
            what = "has different items" if name in actual else "is missing"
            part = Parity(status="differ", reason=f"{name} {what}")
        elif not theirs:
            part = Parity(status="match", reason=f"{name} is empty", compared=False)
        else:
            facts = (known or {}).get(name)
            part = worst_of(
                compare_tensors(leaf, ours[leaf], theirs[leaf], tolerance or Tolerance(), facts)
                for leaf in theirs
            )
        part.name = name
        parts.append(part)
    found = worst_of(parts, keep_parts=True)
    # A detector that finds nothing may also give its count of 0, which proves no more.
    blank = [part for part in parts if not part.compared]
    counted = (expected[str(part.name)] for part in parts if part.compared)
    if found.status == "match" and blank and all(map(_is_zero_count, counted)):
        found.compared, found.reason = False, blank[0].reason
    return found


def unstable_outputs(first: Mapping[str, Any], second: Mapping[str, Any]) -> set[str]:
    """The outputs on which two runs of one session disagree, in values or in shape."""

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.dtype.kind != "f":
            return np.array_equal(a, b)
        if np.array_equal(a, b, equal_nan=True):
            return True
        a, b = (np.nan_to_num(tensor, posinf=0, neginf=0) for tensor in (a, b))
        return compare_tensors("", a, b, Tolerance()).status == "match"

    unstable = set()
    for name, value in first.items():
        ours, theirs = dict(leaves(name, value)), dict(leaves(name, second[name]))
        if ours.keys() != theirs.keys() or not all(agree(ours[k], theirs[k]) for k in ours):
            unstable.add(name)
    return unstable
