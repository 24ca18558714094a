"""What a failed run means, given the model and the inputs."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.text import format_dims, listing
from gpux_tui.inputs.sources import Inputs
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import dims_of
from gpux_tui.model.signature.sizing import has_window
from gpux_tui.workers.failures import NodeError

# What ONNX Runtime's optimizer adds to the name of a node that it has rewritten.
_REWRITTEN = re.compile(r"^fused |(/\w+Fusion/?)+$|_nchwc$")


def failed_nodes(error: GpuxError, model: Model) -> list[Node]:
    """The nodes that an error may be about. Of one without a name it gives only the operator."""
    if not isinstance(error, NodeError):
        return []
    nodes = list(model.declared_graph.walk())
    name = _REWRITTEN.sub("", error.node)
    if not name:
        ops = (error.op, error.op.removeprefix("Fused"))
        return [node for node in nodes if not node.name and node.op_type in ops]
    named = [node for node in nodes if node.label in (name, error.node)]
    # OpenVINO's nodes, and CPU's blocked convolutions, may be named after their output.
    return named or [node for node in nodes if any(v.name == name for v in node.outputs)]


def _breaks_shapes(node: Node) -> bool:
    known = all(value.type.sizes is not None for value in node.inputs if value)
    return known and any(min(value.type.sizes or [0]) <= 0 for value in node.outputs)


def label_node(error: NodeError, model: Model, feeds: Mapping[str, object]) -> NodeError:
    """The error with its node called what `inspect` calls it."""
    nodes = failed_nodes(error, model)
    is_named = bool(_REWRITTEN.sub("", error.node))
    if len(nodes) > 1 and not is_named:
        shaped = model.with_dims(dims_of(model.inputs, feeds)).graph.walk()
        suspects = {node.label for node in nodes}
        broken = [node for node in shaped if node.label in suspects and _breaks_shapes(node)]
        nodes = broken[:1] or nodes
    if len(nodes) == 1:
        return NodeError(nodes[0].op_type, nodes[0].label, error.reason, error.log)
    labels = [node.label for node in nodes]
    return error if is_named else NodeError(error.op, "", error.reason, error.log, labels)


def _node_remedy(model: Model, error: NodeError, inputs: Inputs) -> str:
    nodes = failed_nodes(error, model)
    shape = nodes[0].inputs[-1] if len(nodes) == 1 and error.op == "Reshape" else None
    if shape and shape.tensor:
        with contextlib.suppress(GpuxError):
            return (
                f'Its shape is the constant "{shape.name}" = {shape.tensor.numpy().tolist()}, so '
                "only the size that the model was traced at works. Export it with dynamic axes."
            )
    if not has_window(error.op) or "channels" in error.reason:
        return ""
    sizes = {name: size for name, size in inputs.dims.items() if "batch" not in name}
    inner = [name for name in sizes if not name.endswith(".0")] or list(sizes)
    small = [name for name in inner if sizes[name] < 32] or inner
    advice = f"raise {listing(small)} with --dim" if inputs.generated else "give a larger input"
    return f"The input may be smaller than the operator's window: {advice}." if small else ""


def explain_failure(error: GpuxError, model: Model, inputs: Inputs) -> str:
    if not isinstance(error, NodeError):
        return str(error)
    error = label_node(error, model, inputs.feeds)
    parts = [error.cause, _node_remedy(model, error, inputs)]
    if inputs.generated:
        at = f" at {format_dims(inputs.dims)}" if inputs.dims else ""
        parts.append(f"The inputs were generated{at}. Give real ones with --input.")
    return " ".join(filter(None, parts))


@contextlib.contextmanager
def explained(model: Model, inputs: Inputs) -> Iterator[None]:
    """A node that fails in the block is reported with what can be done about it."""
    try:
        yield
    except NodeError as error:
        raise RunError(explain_failure(error, model, inputs), log=error.log) from error
