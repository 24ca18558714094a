"""Times for each kind of work on a provider whose profile has none.

One that compiles gives a single time, and on a device a kernel's time covers only its launch. So
each distinct piece of the graph runs as a model of its own, in turns with the whole model.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.causes.cutting import cut_by_work, signature, work_name
from gpux_tui.causes.differences import CALL
from gpux_tui.engine.spec import SessionSpec
from gpux_tui.engine.workload import RepeatedRuns
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.extracting import save_nodes
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import read_model
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.dataflow import running_order
from gpux_tui.profile.pieces import Piece, declare_input, feeds_of, load_piece
from gpux_tui.session.plans import Plan
from gpux_tui.workers.session import Session

_MAX_PIECES = 120
_TIMED_SECONDS = 1.5
_MIN_ROUNDS = 5
_MAX_ROUNDS = 100
_FLOAT_FORMS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_OPSET = 13
_IR_VERSION = 7


@dataclass(frozen=True)
class PieceTimes:
    kernels: list[Kernel]
    float_ms: dict[str, float]  # For each integer operator, this is its products' time in float32.
    whole_ms: float  # The whole model took turns with the pieces.


class _PieceTimer:
    """Loads small models beside the whole one, and times them all in turns."""

    def __init__(self, plan: Plan, whole: Session, timeout: float, folder: Path, job: Job) -> None:
        self._plan = plan
        self._whole = whole
        self._timeout = timeout
        self._folder = folder
        self._job = job
        self._sessions: list[Session] = []

    def _next_path(self) -> Path:
        return self._folder / f"piece{len(self._sessions)}.onnx"

    def _load(self, path: Path, feeds: Feeds) -> int:
        session = load_piece(self._plan, read_model(path), self._whole, self._job)
        session.run(feeds, self._plan.first_run_timeout(self._timeout), self._job)
        # On WebGPU, a run whose outputs stay on the device returns before its work is done.
        on_device = session.spec.device_memory == "cuda"
        session.stage(RepeatedRuns(feeds, on_device=on_device), self._job)
        self._sessions.append(session)
        return len(self._sessions) - 1

    def add_piece(self, piece: Piece, tensors: Feeds) -> int:
        """Load a piece, and return its index among the times."""
        path = self._next_path()
        feeds = feeds_of(piece, tensors)
        inputs = [declare_input(value, feeds[value.name]) for value in piece.inputs]
        save_nodes(self._plan.model, piece.nodes, inputs, piece.outputs, path)
        return self._load(path, feeds)

    def add_node(self, node: NodeProto, shape: tuple[int, ...], weights: list[TensorProto]) -> int:
        """Load a model of one float32 node from "x" to "y", and return its index."""
        path = self._next_path()
        graph = helper.make_graph(
            [node],
            "piece",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
            [helper.make_empty_tensor_value_info("y")],
            weights,
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)
        path.write_bytes(model.SerializeToString())
        return self._load(path, {"x": np.ones(shape, np.float32)})

    def time(self) -> tuple[float, list[float]]:
        """Return the milliseconds of the whole model, and of each small one."""
        round_seconds = 3 * self._whole.run_seconds
        rounds = int(np.clip(_TIMED_SECONDS / round_seconds, _MIN_ROUNDS, _MAX_ROUNDS))
        # Each runs twice, since its first run has to wake its own threads.
        twice = [session for session in (self._whole, *self._sessions) for _ in range(2)]
        samples_ns = self._whole.time_in_turn(twice[1:], rounds, self._timeout, self._job)
        whole_ms, *times_ms = (np.median(samples_ns, axis=0)[1::2] / 1e6).tolist()
        return whole_ms, times_ms


def _add_float_form(timer: _PieceTimer, product: Node, tensors: Feeds) -> int | None:
    """Load an integer product's twin in float32, if it multiplies by a weight."""
    if product.op_type not in _FLOAT_FORMS:
        return None
    data, weight = product.inputs[:2]
    if not (data and weight and weight.tensor and data.name in tensors):
        return None
    values = np.random.default_rng(0).random(weight.tensor.shape, np.float32)
    twin = helper.make_node(_FLOAT_FORMS[product.op_type], ["x", "w"], ["y"], **product.attributes)
    return timer.add_node(twin, tensors[data.name].shape, [numpy_helper.from_array(values, "w")])


def _inner_tensors(
    plan: Plan, pieces: list[Piece], feeds: Feeds, timeout: float, folder: Path, job: Job
) -> Feeds:
    """Run the model once on CPU, and return the tensors that the pieces are given."""
    graph = plan.model.declared_graph
    needed = {value: None for piece in pieces for value in piece.inputs if value.producer}
    if not needed:
        return feeds
    given = feeds_of(Piece("", inputs=graph.inputs), feeds)
    inputs = [declare_input(value, given[value.name]) for value in graph.inputs]
    path = folder / "inner.onnx"
    save_nodes(plan.model, running_order(graph), inputs, list(needed), path)
    model, *data_files = [str(file) for file in read_model(path).files]
    spec = SessionSpec(model, data_files=data_files, optimize="basic")
    spec = replace(spec, libraries=plan.spec.libraries, threads=plan.spec.threads)
    with Session(plan.environment, spec, job) as session:
        outputs, _ = session.run(given, timeout, job)
    return feeds | outputs


def time_work(
    plan: Plan,
    inputs: Inputs,
    on_cpu: Collection[Node],
    unmatched: Collection[Node],
    timeout: float,
    folder: Path,
    job: Job,
) -> PieceTimes:
    """Return a kernel for each piece of the graph that the provider itself runs."""
    if not inputs.judged:
        raise GpuxError("Its shapes change with each token.")
    shaped = plan.model.with_dims(inputs.dims).graph
    alike: dict[Hashable, list[tuple[Piece, list[Node]]]] = defaultdict(list)
    for piece, members in cut_by_work(plan.model.declared_graph, on_cpu, unmatched):
        alike[signature(piece, shaped)].append((piece, members))
    if len(alike) > _MAX_PIECES:
        raise GpuxError(f"It has {len(alike):,} different pieces, and {_MAX_PIECES} is the limit.")
    folder.mkdir()
    examples = [group[0] for group in alike.values()]
    pieces = [piece for piece, _ in examples]
    tensors = _inner_tensors(plan, pieces, inputs.feeds, timeout, folder, job)

    with plan.load(job) as whole:
        whole.run(inputs.feeds, plan.first_run_timeout(timeout), job)
        whole.stage(inputs.workload(plan), job)
        whole.time(job, timeout, 0, 1, 1)
        timer = _PieceTimer(plan, whole, timeout, folder, job)
        indices = []
        for number, (piece, members) in enumerate(examples):
            job.say(f"Timing {plan.target} in pieces", number / len(examples))
            twin = _add_float_form(timer, members[0], tensors)
            indices.append((timer.add_piece(piece, tensors), twin))
        # A model that does nothing shows what the call itself costs.
        idle = timer.add_node(helper.make_node("Neg", ["x"], ["y"]), (1,), [])
        whole_ms, times_ms = timer.time()

    work_ms = [max(time_ms - times_ms[idle], 0) for time_ms in times_ms]
    kernels = [Kernel(CALL, CALL, plan.spec.provider, times_ms[idle])]
    float_ms: dict[str, float] = defaultdict(float)
    for group, (index, twin) in zip(alike.values(), indices, strict=True):
        for piece, members in group:
            op = work_name(members)
            kernels.append(Kernel(piece.scope, op, plan.spec.provider, work_ms[index], members))
            if twin is not None:
                float_ms[op] += work_ms[twin]
    return PieceTimes(kernels, dict(float_ms), whole_ms)
