"""Timing a model in pieces, for a provider that compiles it and gives only one time.

The providers' own counters are out of reach. OpenVINO has them, but ONNX Runtime 1.24.1 reads them
only in a debug build (openvino/backends/basic_backend.cc).
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import ValueInfoProto, helper

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.spec import CPU, STOP_SPINNING
from gpux_tui.engine.workload import RepeatedRuns
from gpux_tui.inputs.casting import Feeds
from gpux_tui.model.extracting import save_nodes
from gpux_tui.model.graph import Node, Value, values_read
from gpux_tui.model.reading import Model, read_model
from gpux_tui.model.types import UNKNOWN_TYPE, element_type, host_dtype
from gpux_tui.profile.dataflow import foldable_nodes, running_order
from gpux_tui.session.plans import Plan
from gpux_tui.workers.failures import FellBack
from gpux_tui.workers.session import Session

# A provider finds an integer product only if these are in the same piece as the product.
_GO_WITH_THEIR_USERS = ("DequantizeLinear", "DynamicQuantizeLinear")
_MAX_PIECES = 256
_TIMED_SECONDS = 1.5
_MIN_ROUNDS = 3
_MAX_ROUNDS = 60


@dataclass
class Piece:
    """Nodes of one scope that can run as a model of their own."""

    scope: str
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


@dataclass(frozen=True)
class PieceTimings:
    scope_ms: dict[str, float]
    whole_ms: float  # The whole model took turns with the pieces.


def _group(order: list[Node], copied: set[Node], scopes: Mapping[Node, str]) -> list[Piece]:
    """Put the nodes into pieces that can run one after another.

    A scope needs several if its nodes come both before and after those of another.
    """
    pieces: list[Piece] = []
    latest_of_scope: dict[str, int] = {}
    ready_after: dict[Node | None, int] = defaultdict(int)
    for node in order:
        index = max((ready_after[value.producer] for value in values_read(node)), default=0)
        if node not in copied:
            scope = scopes[node]
            if latest_of_scope.get(scope, -1) < index:
                latest_of_scope[scope] = len(pieces)
                pieces.append(Piece(scope))
            index = latest_of_scope[scope]
            pieces[index].nodes.append(node)
        ready_after[node] = index
    return pieces


def find_inputs(piece: Piece, copied: set[Node]) -> None:
    """Add the copied nodes that a piece needs, and list the tensors that it is given."""
    members = set(piece.nodes)
    inputs: dict[Value, None] = {}
    for node in piece.nodes:  # The list grows as it is walked.
        for value in values_read(node):
            producer = value.producer
            if producer in members:
                continue
            if producer and producer in copied:
                members.add(producer)
                piece.nodes.append(producer)
            elif not value.tensor:
                inputs[value] = None
    piece.inputs = list(inputs)


def cut_into_pieces(model: Model, scopes: Mapping[Node, str]) -> list[Piece]:
    """Cut the declared graph at its scopes. Each piece gets a copy of the work that is folded."""
    graph = model.declared_graph
    order = running_order(graph)
    positions = {node: position for position, node in enumerate(order)}
    copied = foldable_nodes(order)
    copied.update(node for node in order if node.op_type in _GO_WITH_THEIR_USERS)
    copied.difference_update(value.producer for value in graph.outputs)

    pieces = _group(order, copied, scopes)
    if len(pieces) > _MAX_PIECES:
        raise GpuxError(f"Its scopes are so entangled that they need {len(pieces):,} pieces.")
    wanted = set(graph.outputs)
    for piece in reversed(pieces):
        made = [value for node in piece.nodes for value in node.outputs]
        piece.outputs = [value for value in made if value in wanted]
        find_inputs(piece, copied)
        piece.nodes.sort(key=positions.__getitem__)
        wanted.update(piece.inputs)
    return pieces


def declare_input(value: Value, tensor: object) -> ValueInfoProto:
    """Declare an input with the shape that it has in this run."""
    if not isinstance(tensor, np.ndarray):
        raise GpuxError(f'"{value.name}" passes between scopes, and is no tensor.')
    if value.dtype == UNKNOWN_TYPE:
        element: int = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    else:
        element = element_type(value.dtype)
    return helper.make_tensor_value_info(value.name, element, tensor.shape)


def feeds_of(piece: Piece, tensors: Feeds) -> Feeds:
    feeds = {}
    for value in piece.inputs:
        tensor = tensors[value.name]
        if value.dtype == "float16":  # The whole model may be given its cache as float32.
            tensor = tensor.astype(host_dtype(value.dtype))
        feeds[value.name] = tensor
    return feeds


def load_piece(plan: Plan, piece_model: Model, whole: Session, job: Job) -> Session:
    """Load a piece in the whole model's worker, on CPU if the provider takes none of its nodes."""
    spec = plan.spec_for(piece_model.files)
    # Each session has its own threads, which would go on spinning while the next piece runs.
    spec = replace(spec, entries=spec.entries | STOP_SPINNING)
    try:
        return Session(plan.environment, spec, job, channel=whole.channel)
    except FellBack:
        on_cpu = replace(
            spec, provider=CPU, options={}, helpers={}, device_memory="cpu", captures_graph=False
        )
        return Session(plan.environment, on_cpu, job, channel=whole.channel)


def time_pieces(
    plan: Plan,
    whole: Session,
    pieces: list[Piece],
    feeds: Feeds,
    timeout: float,
    folder: Path,
    job: Job,
) -> PieceTimings:
    """Time the pieces beside the whole model, whose session has its runs staged.

    They run in turn, as the layers do, so that none has the processor's caches to itself.
    """
    tensors = dict(feeds)
    sessions = []
    for index, piece in enumerate(pieces):
        job.say(f"Compiling {plan.target} in pieces", index / len(pieces))
        piece_feeds = feeds_of(piece, tensors)
        inputs = [declare_input(value, piece_feeds[value.name]) for value in piece.inputs]
        path = folder / f"piece{index}.onnx"
        save_nodes(plan.model, piece.nodes, inputs, piece.outputs, path)
        session = load_piece(plan, read_model(path), whole, job)
        outputs, _ = session.run(piece_feeds, plan.first_run_timeout(timeout), job)
        tensors.update(outputs)
        # Between the pieces of the whole model, tensors are not copied from the device.
        on_device = session.spec.device_memory != "cpu"
        session.stage(RepeatedRuns(piece_feeds, on_device=on_device), job)
        sessions.append(session)

    job.say(f"Timing {plan.target} in pieces")
    round_seconds = 2 * whole.run_seconds
    rounds = int(np.clip(_TIMED_SECONDS / round_seconds, _MIN_ROUNDS, _MAX_ROUNDS))
    samples_ns = whole.time_in_turn(sessions, rounds, timeout, job)
    whole_ms, *piece_times = (np.median(samples_ns, axis=0) / 1e6).tolist()
    scope_ms: dict[str, float] = defaultdict(float)
    for piece, time_ms in zip(pieces, piece_times, strict=True):
        scope_ms[piece.scope] += time_ms
    return PieceTimings(dict(scope_ms), whole_ms)
