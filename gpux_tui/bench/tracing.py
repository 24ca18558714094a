"""Why a target differs: the first node whose output leaves the reference's."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.data.parity import Parity, compare_tensors
from gpux_tui.data.sources import Sample
from gpux_tui.model.graph import Value
from gpux_tui.model.reading import Model
from gpux_tui.project.opening import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.running.plans import Plan, make_plan
from gpux_tui.running.runner import Outputs, load_in_worker

NO_DIVERGENCE = (
    "No node diverges when each one's output is kept. If the target differs all the same, "
    "a fusion is the cause: try optimize=none."
)
_BYTES_AT_ONCE = 2**29
_UNKNOWN_SIZE = 2**20


@dataclass(frozen=True)
class Divergence:
    node: str
    op: str
    index: int
    tensor: str
    parity: Parity

    def __str__(self) -> str:
        return f'The first node that diverges is "{self.node}" ({self.op}): {self.parity.reason}.'


def _expose(model: Model, values: Sequence[Value], folder: Path) -> Path:
    """A copy of a model with more outputs. Protobuf merges a message that is appended to a file."""
    for file in model.files:
        copy = folder / file.relative_to(model.path.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    more = ModelProto()
    present = {port.name for port in model.outputs}
    more.graph.output.extend(
        helper.make_empty_tensor_value_info(v.name) for v in values if v.name not in present
    )
    with (folder / model.path.name).open("ab") as stream:
        stream.write(more.SerializeToString())
    return folder / model.path.name


def _run_exposed(
    plan: Plan, values: Sequence[Value], sample: Sample, timeout: float, job: Job
) -> Outputs:
    with tempfile.TemporaryDirectory(prefix="gpux-") as folder:
        exposed = _expose(plan.model, values, Path(folder))
        plan = plan.with_spec(model=str(exposed), options=plan.uncached_options)
        with load_in_worker(plan, job) as session:
            return session.run(sample.feeds, plan.first_run_timeout(timeout), job)[0]


def _in_groups(values: Sequence[Value]) -> list[list[Value]]:
    groups: list[list[Value]] = [[]]
    held = 0
    for value in values:
        held += (size := value.type.size_bytes or _UNKNOWN_SIZE)
        if held > _BYTES_AT_ONCE and groups[-1]:
            groups.append([])
            held = size
        groups[-1].append(value)
    return groups


def find_divergence(
    project: Project, target: Target, sample: Sample, job: Job
) -> Divergence | None:
    """Every tensor that both models compute is made an output, and compared in order."""
    plans = [make_plan(project, each, job, sample.dims) for each in (CPU_TARGET, target)]
    theirs = plans[1].model.declared_graph.values
    shared = [
        value
        for node in project.model.with_dims(sample.dims).graph.nodes
        for value in node.outputs
        if not value.tensor and not value.type.container
        if value.name in theirs and theirs[value.name].producer
    ]
    if not shared:
        raise GpuxError("The two models have no tensor names in common.", "Compare with bench.")
    for group in _in_groups(shared):
        timeout = project.config.runtime.timeout
        expected, actual = (_run_exposed(plan, group, sample, timeout, job) for plan in plans)
        for value in group:
            ours, right = np.asarray(actual[value.name]), np.asarray(expected[value.name])
            if ours.dtype.kind == "f" and ours.shape == right.shape:
                alike = ~np.isfinite(right) & ((ours == right) | (np.isnan(ours) & np.isnan(right)))
                ours, right = np.where(alike, 0, ours), np.where(alike, 0, right)  # such as masks
            parity = compare_tensors(value.name, ours, right, project.config.tolerance, value.dtype)
            if parity.status == "differ" and (node := value.producer):
                return Divergence(node.label, node.op_type, node.index, value.name, parity)
    return None
