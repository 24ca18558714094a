"""Why a target differs: both models give their inner tensors, and the error is followed."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.compare.parity import Known, Parity, compare_tensors
from gpux_tui.inputs.sources import Inputs
from gpux_tui.model.graph import Node, Value
from gpux_tui.model.reading import Model
from gpux_tui.profile.growth import (
    huge_constant,
    largest_rise,
    relative_error,
    sources_of,
    worst_path,
)
from gpux_tui.profile.observation import Errors, observe
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.plans import Plan, make_plan
from gpux_tui.session.saturation import unsigned_note
from gpux_tui.workers.session import Outputs

_BYTES_AT_ONCE = 2**29
_UNKNOWN_SIZE = 2**20
_SAME_DAMAGE = 0.25  # the share of the real error that a traced run must show


@dataclass(frozen=True)
class DivergenceStep:
    node: str
    op: str
    error: float


@dataclass(frozen=True)
class Divergence:
    node: str
    op: str
    index: int
    seen_at: str  # the node that makes `tensor`: a later one, where a fusion hides the blamed one
    tensor: str
    parity: Parity
    error_before: float
    error: float
    is_jump: bool  # or else the error builds up over many nodes
    fused_with: str | None  # a node whose output hides the fault when it is kept
    constant: float | None  # beyond the range of half precision, and used here
    growth: list[DivergenceStep]  # along the path that carries the most error to the output


@dataclass(frozen=True)
class Trace:
    parity: Parity  # of the model's outputs, with no tensor kept
    divergence: Divergence | None = None


def _expose(model: Model, values: Sequence[Value], folder: Path) -> list[Path]:
    """A copy of a model with more outputs. Protobuf merges a message that is appended to a file."""
    copies = [folder / file.relative_to(model.path.parent) for file in model.files]
    for file, copy in zip(model.files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    more = ModelProto()
    present = {port.name for port in model.outputs}
    more.graph.output.extend(
        helper.make_empty_tensor_value_info(v.name) for v in values if v.name not in present
    )
    with copies[0].open("ab") as stream:
        stream.write(more.SerializeToString())
    return copies


def _groups(values: Sequence[Value]) -> Iterator[Sequence[Value]]:
    """As many at a time as fit in memory."""
    held = np.cumsum([0, *(value.type.size_bytes or _UNKNOWN_SIZE for value in values)])
    start = 0
    while start < len(values):
        end = max(start + 1, int(np.searchsorted(held, held[start] + _BYTES_AT_ONCE, "right")) - 1)
        yield values[start:end]
        start = end


def _error(value: Value, actual: Outputs, expected: Outputs) -> float:
    return relative_error(np.asarray(actual[value.name]), np.asarray(expected[value.name]))


def _node(value: Value) -> Node:
    assert value.producer is not None
    return value.producer


class _Tracer:
    def __init__(self, project: Project, target: Target, inputs: Inputs, job: Job) -> None:
        self._project, self._inputs, self._job = project, inputs, job
        self._reference, self._plan = (
            make_plan(project, each, job, inputs.dims) for each in (CPU_TARGET, target)
        )
        self._plan.require_onnx("Tracing an error")
        if self._plan.unsigned:
            job.warn(unsigned_note(str(self._plan.target)))
        theirs = self._plan.model.declared_graph.values
        self._graph = project.model.with_dims(inputs.dims).graph
        self._shared = [
            value
            for node in self._graph.nodes
            for value in node.outputs
            if not value.tensor and not value.type.container
            if value.name in theirs and theirs[value.name].producer
        ]
        if not self._shared:
            raise GpuxError(
                "The two models have no tensor names in common.",
                "Compare their outputs with bench instead.",
            )
        self._expected: Outputs = {}

    def _run(self, plan: Plan, kept: Sequence[Value] = ()) -> Outputs:
        timeout = plan.first_run_timeout(self._project.config.runtime.timeout)
        with tempfile.TemporaryDirectory(prefix="gpux-") as folder:
            if kept:
                exposed = _expose(plan.model, kept, Path(folder))
                plan = plan.with_files(exposed, options=plan.uncached_options)
            with plan.load(self._job) as session:
                return session.run(self._inputs.feeds, timeout, self._job)[0]

    def _compare(self, group: Sequence[Value]) -> tuple[Outputs, Outputs]:
        """The target's tensors and the reference's."""
        if any(value.name not in self._expected for value in group):
            self._expected = {}  # one group in memory at a time
            self._expected = self._run(self._reference, group)
        return self._run(self._plan, group), self._expected

    def _errors(self, kept: Sequence[Value], output: Value, damage: float) -> Errors | None:
        """The error of each tensor, or None if keeping them cures the output's `damage`."""
        errors: Errors = {}
        for group in _groups(kept):
            actual, expected = self._compare(group)
            if damage and _error(output, actual, expected) < _SAME_DAMAGE * damage:
                return None
            errors |= {value.name: _error(value, actual, expected) for value in group}
        return errors

    def trace(self) -> Trace:
        judge = Judge.on_cpu(self._project, [self._inputs.feeds], self._job)
        expected, actual = judge.expected[0], self._run(self._plan)
        parity = judge.compare([actual], self._plan.arithmetic)
        wrong = {part.name for part in parity.outputs if part.status == "differ"}
        # A sequence or a map is not traced itself, but through the tensors that it is made from.
        outputs = [each for each in self._graph.outputs if each.name in wrong and each.producer]
        damage = {
            each.name: 0.0
            if each.type.container or each.name not in actual
            else _error(each, actual, expected)
            for each in outputs
        }
        if not any(damage.values()) and not any(each.type.container for each in outputs):
            return Trace(parity)
        output = max(outputs, key=lambda each: damage[each.name])
        return Trace(parity, self._follow(output, damage[output.name]))

    def _follow(self, output: Value, damage: float) -> Divergence | None:
        def measure(kept: Sequence[Value]) -> Errors | None:
            return self._errors(kept, output, damage)

        seen = observe(self._shared, output, measure, self._job)
        errors = {output.name: damage} | seen.errors if damage else seen.errors
        path = [value for value in worst_path(output, errors) if value.name in errors]
        if not path:
            return None
        growth = [
            DivergenceStep(_node(each).label, _node(each).op_type, errors[each.name])
            for each in path
        ]
        # A label that flips is all wrong, but the fault is in the scores that it was picked from.
        scored = [n for n, each in enumerate(path) if errors[each.name] and "float" in each.dtype]
        end = scored[-1] + 1 if scored else len(path)
        rise = largest_rise([step.error for step in growth[:end]])
        value = path[rise.place]
        before = sorted(set(sources_of(value, errors)) & seen.cures, key=lambda v: _node(v).index)
        # Of the fused nodes, the one with a constant that cannot be held is the likeliest cause.
        suspects = (each for each in before if rise.is_jump and huge_constant(each, depth=1))
        blamed = next(suspects, value)
        cure = blamed if blamed in before else next(reversed(before), None)
        node = _node(blamed)
        return Divergence(
            node=node.label,
            op=node.op_type,
            index=node.index,
            seen_at=_node(value).label,
            tensor=value.name,
            parity=self._parity_of(value, [v for v in self._shared if v.name in errors]),
            error_before=growth[rise.place - 1].error if rise.place else 0.0,
            error=growth[rise.place].error,
            is_jump=rise.is_jump,
            fused_with=_node(cure).label if cure else None,
            constant=huge_constant(blamed) if rise.is_jump else None,
            growth=growth,
        )

    def _parity_of(self, value: Value, kept: Sequence[Value]) -> Parity:
        """It is kept with the same others as before, since that decides what is fused."""
        group = next((group for group in _groups(kept) if value in group), [value])
        ours, right = (np.asarray(each[value.name]) for each in self._compare(group))
        known = Known(value.dtype, self._plan.arithmetic)
        return compare_tensors(value.name, ours, right, self._project.config.tolerance, known)


def trace(project: Project, target: Target, inputs: Inputs, job: Job) -> Trace:
    return _Tracer(project, target, inputs, job).trace()
