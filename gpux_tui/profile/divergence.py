"""Finding the node at which a target begins to differ from the reference.

Both models are run with their inner tensors kept as outputs, and the error is followed back from
the output that is most wrong.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.compare.parity import Known, Parity, compare_tensors, worst_of
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.graph import Graph, Node, Value
from gpux_tui.model.parts import chosen_parts
from gpux_tui.model.reading import Model
from gpux_tui.profile.growth import (
    Rise,
    huge_constant,
    largest_rise,
    relative_error,
    sources_of,
    worst_path,
)
from gpux_tui.profile.observation import Errors, Observed, observe
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.part_runs import inputs_of_part
from gpux_tui.session.planning import make_plan
from gpux_tui.session.plans import Plan
from gpux_tui.session.saturation import unsigned_note
from gpux_tui.variants.part_inputs import part_inputs
from gpux_tui.workers.session import Outputs

_BYTES_AT_ONCE = 2**29
_ASSUMED_BYTES = 2**20  # A tensor whose size is unknown counts as this large.
_MIN_ERROR_SHARE = 0.25  # A traced run that shows less of the real error has cured the fault.


@dataclass(frozen=True)
class DivergenceStep:
    node: str
    op: str
    error: float


@dataclass(frozen=True)
class Divergence:
    """The node that is blamed for a wrong output. Its fields are the keys of its JSON."""

    node: str
    op: str
    index: int
    seen_at: str  # This node makes `tensor`. It is a later one where a fusion hides the blamed one.
    tensor: str
    parity: Parity
    error_before: float
    error: float
    is_jump: bool  # If this is false, the error builds up over many nodes.
    fused_with: str | None  # Keeping this node's output hides the fault.
    constant: float | None  # The node uses this number, which half precision cannot hold.
    growth: list[DivergenceStep]  # This follows the path that carries the most error to the output.
    part: str | None = None  # The node is in this part, if the model has parts.


@dataclass(frozen=True)
class Trace:
    parity: Parity  # This compares the model's outputs, with no tensor kept.
    divergence: Divergence | None = None
    also: Divergence | None = None  # The other part goes wrong here, even on the right inputs.


def _copy_with_outputs(model: Model, values: Sequence[Value], folder: Path) -> list[Path]:
    """Copy a model's files into a folder, with these values as additional outputs."""
    copies = [folder / file.relative_to(model.path.parent) for file in model.files]
    for file, copy in zip(model.files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)

    output_names = {port.name for port in model.outputs}
    addition = ModelProto()
    for value in values:
        if value.name not in output_names:
            addition.graph.output.append(helper.make_empty_tensor_value_info(value.name))
    # Protobuf merges a message that is appended to a file, so the model need not be parsed.
    with copies[0].open("ab") as stream:
        stream.write(addition.SerializeToString())
    return copies


def _groups_that_fit(values: Sequence[Value]) -> Iterator[list[Value]]:
    """Split values into groups that each fit in memory."""
    group: list[Value] = []
    group_bytes = 0
    for value in values:
        size_bytes = value.type.size_bytes or _ASSUMED_BYTES
        if group and group_bytes + size_bytes > _BYTES_AT_ONCE:
            yield group
            group = []
            group_bytes = 0
        group.append(value)
        group_bytes += size_bytes
    if group:
        yield group


def _shared_tensors(reference: Graph, target: Graph) -> list[Value]:
    """Return the tensors that both main graphs compute under the same name."""
    computed_by_target = {name for name, value in target.values.items() if value.producer}
    shared = []
    for node in reference.nodes:
        for value in node.outputs:
            if value.name in computed_by_target and not value.tensor and not value.type.container:
                shared.append(value)
    return shared


def _error(value: Value, actual: Outputs, expected: Outputs) -> float:
    return relative_error(np.asarray(actual[value.name]), np.asarray(expected[value.name]))


def _producer(value: Value) -> Node:
    assert value.producer is not None
    return value.producer


def _find_rise(path: Sequence[Value], errors: Errors) -> Rise:
    """Find the steepest rise of a path, up to its last floating-point value with an error.

    A label that flips is all wrong, but the fault is in the scores that it was picked from.
    """
    end = len(path)
    for index, value in enumerate(path):
        if errors[value.name] and "float" in value.dtype:
            end = index + 1
    return largest_rise([errors[value.name] for value in path[:end]])


def _blame(
    value: Value, is_jump: bool, errors: Errors, observed: Observed
) -> tuple[Value, Value | None]:
    """Return the value to blame for a rise seen at this one, and one that cures it if kept."""
    fused = observed.cures.intersection(sources_of(value, errors))
    if not fused:
        return value, None
    in_order = sorted(fused, key=lambda source: _producer(source).index)
    if is_jump:
        # Of the fused nodes, the one with a constant that cannot be held is the likeliest cause.
        for source in in_order:
            if huge_constant(source, depth=1):
                return source, source
    return value, in_order[-1]


class _Tracer:
    """It traces one graph. For a part, the project, the plans and the inputs are that part's."""

    def __init__(
        self, project: Project, reference_plan: Plan, plan: Plan, inputs: Inputs, job: Job
    ) -> None:
        self._project = project
        self._inputs = inputs
        self._job = job
        self._reference_plan = reference_plan
        self._plan = plan
        self._plan.require_onnx("Tracing an error")
        if self._plan.unsigned:
            job.warn(unsigned_note(str(self._plan.target)))
        self._graph = project.model.with_dims(inputs.dims).graph
        self._shared = _shared_tensors(self._graph, self._plan.model.declared_graph)
        if not self._shared:
            raise GpuxError(
                "The two models have no tensor names in common.",
                "Compare their outputs with bench instead.",
            )
        self._expected: Outputs = {}  # These come from the reference's latest run.

    def _run(self, plan: Plan, kept: Sequence[Value] = ()) -> Outputs:
        timeout = plan.first_run_timeout(self._project.config.runtime.timeout)
        with tempfile.TemporaryDirectory(prefix="gpux-") as folder:
            if kept:
                files = _copy_with_outputs(plan.model, kept, Path(folder))
                plan = plan.with_files(files, options=plan.uncached_options)
            with plan.load(self._job) as session:
                return session.run(self._inputs.feeds, timeout, self._job)[0]

    def _run_both(self, group: Sequence[Value]) -> tuple[Outputs, Outputs]:
        """Return the target's outputs and the reference's, with these values kept."""
        if any(value.name not in self._expected for value in group):
            # The last group is freed first, so that only one is in memory at a time.
            self._expected = {}
            self._expected = self._run(self._reference_plan, group)
        return self._run(self._plan, group), self._expected

    def _measure(self, kept: Sequence[Value], output: Value, output_error: float) -> Errors | None:
        """Return the error of each kept tensor, or None if keeping them cures the output."""
        errors: Errors = {}
        for group in _groups_that_fit(kept):
            actual, expected = self._run_both(group)
            if output_error and _error(output, actual, expected) < _MIN_ERROR_SHARE * output_error:
                return None
            for value in group:
                errors[value.name] = _error(value, actual, expected)
        return errors

    def _wrong_outputs(self, parity: Parity) -> list[Value]:
        names = {part.name for part in parity.outputs if part.status == "differ"}
        decoder = self._plan.spec.decoder
        if self._plan.part and decoder:  # Its cache matters only through the logits.
            names &= {decoder.logits}
        return [value for value in self._graph.outputs if value.name in names and value.producer]

    def trace(self) -> Trace:
        judge = Judge.on_cpu(self._project, [self._inputs.feeds], self._job)
        expected = judge.expected[0]
        actual = self._run(self._plan)
        if self._plan.part:  # A fused encoder leaves out what its decoder does not read.
            judge.expected = [{name: expected[name] for name in expected if name in actual}]
        parity = judge.compare([actual], self._plan.arithmetic)

        # A sequence or a map is not measured itself, but through the tensors that it is made from.
        output_errors: dict[Value, float] = {}
        for output in self._wrong_outputs(parity):
            is_measurable = not output.type.container and output.name in actual
            output_errors[output] = _error(output, actual, expected) if is_measurable else 0.0
        has_container = any(output.type.container for output in output_errors)
        if not any(output_errors.values()) and not has_container:
            return Trace(parity)
        worst = max(output_errors, key=lambda output: output_errors[output])
        return Trace(parity, self._follow(worst, output_errors[worst]))

    def _follow(self, output: Value, output_error: float) -> Divergence | None:
        """Follow the error of an output back to the node where it rises most."""

        def measure(kept: Sequence[Value]) -> Errors | None:
            return self._measure(kept, output, output_error)

        observed = observe(self._shared, output, measure, self._job)
        errors = dict(observed.errors)
        if output_error:
            errors.setdefault(output.name, output_error)
        path = [value for value in worst_path(output, errors) if value.name in errors]
        if not path:
            return None
        growth = [
            DivergenceStep(_producer(value).label, _producer(value).op_type, errors[value.name])
            for value in path
        ]

        rise = _find_rise(path, errors)
        seen_at = path[rise.index]
        blamed, cure = _blame(seen_at, rise.is_jump, errors, observed)
        node = _producer(blamed)
        measured = [value for value in self._shared if value.name in errors]
        return Divergence(
            node=node.label,
            op=node.op_type,
            index=node.index,
            seen_at=_producer(seen_at).label,
            tensor=seen_at.name,
            parity=self._parity_of(seen_at, measured),
            error_before=growth[rise.index - 1].error if rise.index > 0 else 0.0,
            error=growth[rise.index].error,
            is_jump=rise.is_jump,
            fused_with=_producer(cure).label if cure else None,
            constant=huge_constant(blamed) if rise.is_jump else None,
            growth=growth,
            part=self._plan.part,
        )

    def _parity_of(self, value: Value, kept: Sequence[Value]) -> Parity:
        """Compare one tensor, keeping the same others as before, since they decide the fusions."""
        companions = [value]
        for group in _groups_that_fit(kept):
            if value in group:
                companions = group
        actual, expected = self._run_both(companions)
        return compare_tensors(
            value.name,
            np.asarray(actual[value.name]),
            np.asarray(expected[value.name]),
            self._project.config.tolerance,
            Known(value.dtype, self._plan.arithmetic),
        )


def _trace_part(project: Project, reference: Plan, plan: Plan, inputs: Inputs, job: Job) -> Trace:
    """Trace a part on what the original gives it, so that the other part's error plays no role."""
    assert plan.part is not None
    [feeds] = part_inputs(project, plan.part, [inputs.feeds], job)
    own_inputs = inputs_of_part(reference, feeds)
    return _Tracer(project.part(plan.part), reference, plan, own_inputs, job).trace()


def trace(
    project: Project, target: Target, inputs: Inputs, job: Job, part: str | None = None
) -> Trace:
    """Compare a target with the reference, and find the node to blame if their outputs differ.

    A model that has parts is traced in each of them, or in the named one.
    """
    reference = make_plan(project, CPU_TARGET, job, inputs.dims)
    plan = make_plan(project, target, job, inputs.dims)
    if not plan.parts:
        return _Tracer(project, reference, plan, inputs, job).trace()
    names = chosen_parts(project.model, part)
    changed = [name for name in names if plan.parts[name].target != CPU_TARGET]
    traces = [
        _trace_part(project, reference.parts[name], plan.parts[name], inputs, job)
        for name in changed or names
    ]
    wrong = [each for each in traces if each.divergence]
    if len(wrong) > 1:
        return replace(wrong[0], also=wrong[1].divergence)
    return wrong[0] if wrong else Trace(worst_of(each.parity for each in traces))
