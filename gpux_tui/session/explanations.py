"""Explaining a failed run: which node failed, and what the user can do about it."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from gpux_tui.base.advice import Advice, Setting, join_advice
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.text import format_dims, listing
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import dims_of
from gpux_tui.model.signature.sizing import has_window
from gpux_tui.workers.failures import NodeError

# ONNX Runtime's optimizer adds these to the name of a node that it has rewritten.
_OPTIMIZER_AFFIXES = re.compile(r"^fused |(/\w+Fusion/?)+$|_nchwc$")
_SMALL_SIZE = 32  # A dimension below this is the likeliest to be smaller than a window.


def _original_name(error: NodeError) -> str:
    """Return the failed node's name as it was before optimization. It may be empty."""
    return _OPTIMIZER_AFFIXES.sub("", error.node)


def failed_nodes(error: GpuxError, model: Model) -> list[Node]:
    """Return the nodes that an error may be about."""
    if not isinstance(error, NodeError):
        return []
    nodes = [node for piece in model.pieces for node in piece.declared_graph.walk()]
    name = _original_name(error)
    if not name:  # For a node with no name, the error gives only the operator.
        op_types = (error.op, error.op.removeprefix("Fused"))
        return [node for node in nodes if not node.name and node.op_type in op_types]
    named = [node for node in nodes if node.label in (name, error.node)]
    if named:
        return named
    # OpenVINO's nodes, and CPU's blocked convolutions, may be named after their output.
    return [node for node in nodes if any(output.name == name for output in node.outputs)]


def _breaks_shapes(node: Node) -> bool:
    """Return whether a node turns inputs of known sizes into an output with no valid size."""
    if any(value.type.sizes is None for value in node.inputs if value):
        return False
    return any(not value.type.sizes or min(value.type.sizes) <= 0 for value in node.outputs)


def _narrow_by_shapes(
    suspects: list[Node], model: Model, feeds: Mapping[str, object]
) -> list[Node]:
    """Return the first suspect whose shapes go wrong for these inputs, or else all of them."""
    labels = {node.label for node in suspects}
    shaped = model.with_dims(dims_of(model.inputs, feeds))
    for node in shaped.graph.walk():
        if node.label in labels and _breaks_shapes(node):
            return [node]
    return suspects


def label_node(error: NodeError, model: Model, feeds: Mapping[str, object]) -> NodeError:
    """Return the error with its node under the label that `inspect` shows."""
    nodes = failed_nodes(error, model)
    is_named = bool(_original_name(error))
    if len(nodes) > 1 and not is_named:
        nodes = _narrow_by_shapes(nodes, model, feeds)
    if len(nodes) == 1:
        return NodeError(nodes[0].op_type, nodes[0].label, error.reason, error.log)
    if is_named:
        return error
    labels = [node.label for node in nodes]
    return NodeError(error.op, "", error.reason, error.log, labels)


def _constant_shape_remedy(model: Model, error: NodeError) -> str:
    """Explain a Reshape that fails because its shape is a constant. Otherwise return ""."""
    nodes = failed_nodes(error, model)
    if error.op != "Reshape" or len(nodes) != 1:
        return ""
    shape = nodes[0].inputs[-1]
    if not shape or not shape.tensor:
        return ""
    try:
        sizes = shape.tensor.numpy().tolist()
    except GpuxError:
        return ""
    return (
        f'Its shape is the constant "{shape.name}" = {sizes}, so '
        "only the size that the model was traced at works. Export it with dynamic axes."
    )


def _dims_to_raise(dims: Mapping[str, int]) -> list[str]:
    """Return the dimensions that are likeliest to be smaller than an operator's window."""
    names = [name for name in dims if "batch" not in name]
    # A name like "x.0" is an input's first axis, which is probably the batch too.
    inner = [name for name in names if not name.endswith(".0")] or names
    small = [name for name in inner if dims[name] < _SMALL_SIZE]
    return small or inner


def _window_remedy(error: NodeError, inputs: Inputs) -> str:
    """Explain an operator that may have failed on too small an input. Otherwise return ""."""
    if not has_window(error.op) or "channels" in error.reason:
        return ""
    names = _dims_to_raise(inputs.dims)
    if not names:
        return ""
    cause = "The input may be smaller than the operator's window"
    if inputs.generated:
        return Advice(f"{cause}: raise {listing(names)} with ", Setting.DIM, ".")
    return f"{cause}: give a larger input."


def _generated_inputs_note(inputs: Inputs) -> str:
    at_sizes = f" at {format_dims(inputs.dims)}" if inputs.dims else ""
    return Advice(f"The inputs were generated{at_sizes}. Give real ones with ", Setting.INPUT, ".")


def explain_failure(error: GpuxError, model: Model, inputs: Inputs) -> str:
    """Return an error's message. If a node failed, add its label and any known remedy."""
    if not isinstance(error, NodeError):
        return str(error)
    error = label_node(error, model, inputs.feeds)
    remedy = _constant_shape_remedy(model, error) or _window_remedy(error, inputs)
    parts = [error.cause, remedy]
    if inputs.generated:
        parts.append(_generated_inputs_note(inputs))
    return join_advice(parts)


@contextlib.contextmanager
def explained(model: Model, inputs: Inputs) -> Iterator[None]:
    """Add the explanation to the error of any node that fails in the block."""
    try:
        yield
    except NodeError as error:
        raise RunError(explain_failure(error, model, inputs), log=error.log) from error
