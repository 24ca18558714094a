"""What a conversion is asked to do, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import UNKNOWN, format_dims, plural
from gpux_tui.model.executorch import counted

_MAX_LISTED_OPERATORS = 30


@dataclass(frozen=True)
class ConvertRequest:
    source: Path
    output: Path
    python: str | None = None
    install: bool = False
    shapes: Sequence[str] = ()  # Each is written NAME=SIZES[:DTYPE].
    dims: Sequence[str] = ()  # Each is written NAME=N.
    opset: int | None = None
    external_data: bool = False
    keep: bool = False  # The file is written even if it fails its check.
    force: bool = False
    keep_program: bool = False  # A .pt2 program is saved beside the ONNX file.
    keep_head: bool = False  # A head for pretraining is exported, in place of an embedder.
    # These apply to a .pte file.
    backend: str | None = None
    int8: bool = False
    fixed: bool = False

    @property
    def is_for_executorch(self) -> bool:
        return self.output.suffix.lower() == ".pte"


class Check(BaseModel):
    """One comparison of a converted model with its framework."""

    dims: dict[str, int]
    # It is "match", "differ", "failed" if the model did not run, or "unchecked" if it could not
    # be tried.
    status: str
    reason: str | None = None
    max_abs_error: float | None = None
    cosine: float | None = None
    # This says what was checked if that is not the network itself, such as "in its prompts".
    scope: str | None = None

    def _with_conditions(self, statement: str) -> str:
        words = [statement]
        if self.scope:
            words.append(self.scope)
        if self.dims:
            words.append(f"at {format_dims(self.dims)}")
        return " ".join(words)

    def problem(self, framework: str) -> str:
        """Say how the check failed, in words that follow a subject such as "The model"."""
        if self.status == "differ":
            return self._with_conditions(f"differs from {framework}")
        return self._with_conditions("does not run on CPU")

    def as_error(self, subject: str, framework: str, remedy: str) -> GpuxError:
        reason = (self.reason or self.status).rstrip(".")
        return GpuxError(
            f"The {subject} {self.problem(framework)}: {reason}.",
            f"{remedy} Nothing was written; convert --keep writes it anyway.",
        )

    def describe(self, framework: str) -> str:
        if self.status == "unchecked":
            return f"The answers were not checked, since {self.reason}."
        if self.status != "match":
            verdict = self._with_conditions(f"✗ does not match {framework}")
            return f"{verdict}: {self.reason}"
        verdict = self._with_conditions(f"✓ matches {framework}")
        if self.max_abs_error is not None:
            return f"{verdict} (largest error {self.max_abs_error:.2g})"
        if self.scope:
            # Such a check compares tokens, for which there is no error to give.
            return verdict
        return f"{verdict} (largest error {UNKNOWN})"


class Lowering(BaseModel):
    """How a program was lowered to ExecuTorch."""

    backend: str
    runtime: str
    largest: dict[str, int]  # This is the maximum size of each dimension that stays dynamic.
    partitions: int
    # These count the nodes by operator.
    delegated: dict[str, int]
    not_delegated: dict[str, int]

    def describe(self) -> list[str]:
        delegated_count = sum(self.delegated.values())
        other_count = sum(self.not_delegated.values())
        lines = []
        if self.largest:
            lines.append(f"Sizes may vary up to {format_dims(self.largest)}.")
        lines.append(
            f"Delegated to {self.backend}: {delegated_count} of {delegated_count + other_count} "
            f"nodes, in {plural(self.partitions, 'partition')}"
        )
        lines.append(f"  {counted(self.delegated)}")
        lines.append(f"Not delegated: {plural(other_count, 'node')}")
        if other_count:
            lines.append(f"  {counted(self.not_delegated, _MAX_LISTED_OPERATORS)}")
        return lines


class Conversion(BaseModel):
    source: Path
    format: str
    framework: str
    python: Path
    output: Path
    external_data: Path | None = None
    task: str | None = None  # It is set if the output is a project.
    size_bytes: int
    opset: int | None = None  # A .pte file has a `lowering` instead.
    inputs: dict[str, list[int | str]]
    checks: list[Check]
    program: Path | None = None  # This is the .pt2 program, if one was kept.
    lowering: Lowering | None = None

    @property
    def failed_check(self) -> Check | None:
        """The first check that failed, if any did."""
        for check in self.checks:
            if check.status in ("differ", "failed"):
                return check
        return None


def read_case(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs and the outputs of a run that an exporter saved."""
    groups: dict[str, dict[str, Any]] = {"input": {}, "output": {}}
    with np.load(path) as arrays:
        for key, array in arrays.items():
            group, _, name = key.partition(":")
            # ONNX Runtime takes and gives strings as objects.
            groups[group][name] = array.astype(object) if array.dtype.kind == "U" else array
    return groups["input"], groups["output"]
