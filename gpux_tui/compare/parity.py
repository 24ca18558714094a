"""Whether one run's outputs are the same answer as another's."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.text import format_shape
from gpux_tui.compare.floats import FloatComparison
from gpux_tui.compare.informative import is_informative, is_zero_count
from gpux_tui.compare.scores import Scores
from gpux_tui.config.schema import Tolerance
from gpux_tui.outputs.summaries import TEXT_KINDS, leaves

ParityStatus = Literal["reference", "match", "differ", "nondeterministic"]
_WORST_FIRST = ("differ", "nondeterministic", "match", "reference")


class Parity(BaseModel):
    """How one output compares with the reference's, or the worst figures of several outputs."""

    status: ParityStatus
    reason: str | None = None
    name: str | None = None
    compared: bool = True  # It is false if a wrong answer would have passed too.
    arithmetic: str | None = None  # The tolerance allowed for this arithmetic, such as tf32.
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    nan_count: int = 0
    inf_count: int = 0
    matched_inf_count: int = 0  # The reference has this many of the infinities too.
    outputs: list["Parity"] = []
    grade: Scores | None = None  # If there are scores on the user's data, they decide the status.

    @property
    def summary(self) -> str:
        status = "unchecked" if self.status == "match" and not self.compared else self.status
        return f"{status}. {self.reason}" if self.reason else status

    @property
    def is_broken(self) -> bool:
        """Return whether there is a NaN, or an Inf that the reference lacks."""
        if self.grade:
            # Scores on data overrule this.
            return False
        return self.nan_count > 0 or self.inf_count > self.matched_inf_count


@dataclass(frozen=True)
class Known:
    """What is known of an output beside its values."""

    dtype: str | None = None  # This is the type that the model declares.
    # It is tf32, fp16 or bf16, where the target uses that by default.
    arithmetic: str | None = None
    classes: int | None = None  # The config gives it this many labels.


def _compare_exactly(parity: Parity, actual: np.ndarray, expected: np.ndarray) -> str | None:
    """Fill in the parity of integers or text, and say how they differ if they do."""
    is_constant = bool((expected == expected.flat[0]).all())
    parity.compared = is_informative(expected, is_constant)
    changed = int(np.sum(actual != expected))
    if changed == 0:
        return None
    return f"has {changed} of {expected.size} values changed"


def _compare_floats(
    parity: Parity, actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance, known: Known
) -> str | None:
    """Fill in the parity of floating-point values, and say how they differ if they do."""
    dtype = known.dtype or expected.dtype.name
    comparison = FloatComparison(
        str(parity.name), actual, expected, dtype, known.arithmetic, known.classes
    )
    parity.compared = comparison.is_informative
    parity.matched_inf_count = comparison.matched_inf_count
    parity.max_abs_error = comparison.max_abs_error
    parity.max_rel_error = comparison.max_rel_error
    parity.cosine = comparison.cosine
    parity.top1_agreement = comparison.top1_agreement
    if parity.is_broken:
        return f"has {parity.nan_count} NaN and {parity.inf_count} Inf"
    return comparison.describe_difference(tolerance)


def compare_tensors(
    name: str,
    actual: np.ndarray,
    expected: np.ndarray,
    tolerance: Tolerance,
    known: Known | None = None,
) -> Parity:
    known = known or Known()
    parity = Parity(status="match", name=name, arithmetic=known.arithmetic)
    if actual.dtype.kind == "f":
        parity.nan_count = int(np.isnan(actual).sum())
        parity.inf_count = int(np.isinf(actual).sum())

    kinds = {expected.dtype.kind, actual.dtype.kind}
    difference: str | None = None
    if actual.shape != expected.shape:
        difference = (
            f"has the shape {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
        )
    elif expected.size == 0:
        parity.compared = False
    elif "f" not in kinds or kinds.intersection(TEXT_KINDS):
        difference = _compare_exactly(parity, actual, expected)
    else:
        # Values at the very ends of float64's range overflow on the way.
        with np.errstate(over="ignore", invalid="ignore"):
            difference = _compare_floats(parity, actual, expected, tolerance, known)

    if difference:
        parity.status = "differ"
        parity.reason = f"{name} {difference}"
        parity.compared = True
    elif not parity.compared:
        parity.reason = f"{name} is constant" if expected.size else f"{name} is empty"
    return parity


def _figures(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def worst_of(parts: Iterable[Parity], keep_parts: bool = False) -> Parity:
    """Combine parities into one with their worst status and the worst of each figure."""
    parts = list(parts)
    worst = min(
        parts, key=lambda part: _WORST_FIRST.index(part.status), default=Parity(status="match")
    )
    compared = any(part.compared for part in parts)
    is_proven_match = compared and worst.status == "match"
    stable = [part for part in parts if part.status != "nondeterministic"]
    return Parity(
        status=worst.status,
        reason=None if is_proven_match else worst.reason,
        compared=compared,
        arithmetic=worst.arithmetic,
        max_abs_error=max(_figures(part.max_abs_error for part in stable), default=None),
        max_rel_error=max(_figures(part.max_rel_error for part in stable), default=None),
        cosine=min(_figures(part.cosine for part in stable), default=None),
        top1_agreement=min(_figures(part.top1_agreement for part in stable), default=None),
        nan_count=sum(part.nan_count for part in parts),
        inf_count=sum(part.inf_count for part in parts),
        matched_inf_count=sum(part.matched_inf_count for part in parts),
        outputs=parts if keep_parts else [],
    )


def _compare_output(
    name: str,
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    tolerance: Tolerance,
    known: Known | None,
) -> Parity:
    """Compare the named output of two runs, which may be a tensor, a sequence or a map."""
    actual_tensors = dict(leaves(name, actual.get(name)))
    expected_tensors = dict(leaves(name, expected[name]))
    if actual_tensors.keys() != expected_tensors.keys():
        problem = "has different items" if name in actual else "is missing"
        return Parity(status="differ", reason=f"{name} {problem}")
    if not expected_tensors:
        return Parity(status="match", reason=f"{name} is empty", compared=False)
    return worst_of(
        compare_tensors(leaf, actual_tensors[leaf], tensor, tolerance, known)
        for leaf, tensor in expected_tensors.items()
    )


def compare_outputs(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    tolerance: Tolerance | None = None,
    unstable: Collection[str] = (),
    known: Mapping[str, Known] | None = None,
) -> Parity:
    """Compare all outputs of a run with the reference's.

    `unstable` names the outputs on which the reference disagrees with itself.
    """
    tolerance = tolerance or Tolerance()
    known = known or {}
    parts = {}
    for name in expected:
        if name in unstable:
            reason = f"{name} changes from run to run on the reference itself"
            part = Parity(status="nondeterministic", reason=reason, compared=False)
        else:
            part = _compare_output(name, actual, expected, tolerance, known.get(name))
        part.name = name
        parts[name] = part
    parity = worst_of(parts.values(), keep_parts=True)

    # A detector that finds nothing may also give its count of 0, which proves no more.
    unchecked = [part for part in parts.values() if not part.compared]
    if parity.status == "match" and unchecked:
        checked_outputs = [expected[name] for name, part in parts.items() if part.compared]
        if all(is_zero_count(output) for output in checked_outputs):
            parity.compared = False
            parity.reason = unchecked[0].reason
    return parity


def _tensors_agree(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    if np.array_equal(first, second, equal_nan=True):
        return True
    first = np.nan_to_num(first, posinf=0, neginf=0)
    second = np.nan_to_num(second, posinf=0, neginf=0)
    return compare_tensors("", first, second, Tolerance()).status == "match"


def _outputs_agree(name: str, first: Any, second: Any) -> bool:
    first_tensors = dict(leaves(name, first))
    second_tensors = dict(leaves(name, second))
    if first_tensors.keys() != second_tensors.keys():
        return False
    return all(_tensors_agree(first_tensors[leaf], second_tensors[leaf]) for leaf in first_tensors)


def unstable_outputs(first: Mapping[str, Any], second: Mapping[str, Any]) -> set[str]:
    """Return the outputs on which two runs of one session disagree, in values or in shape."""
    return {name for name in first if not _outputs_agree(name, first[name], second[name])}
