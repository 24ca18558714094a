"""What a failed run means, given the model and the inputs."""

import contextlib

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_dims, listing
from gpux_tui.data.sources import Sample
from gpux_tui.model.reading import Model
from gpux_tui.providers.failures import NodeError


def _node_remedy(model: Model, error: NodeError, sample: Sample) -> str:
    node = next(
        (n for n in model.declared_graph.walk() if n.name == error.node and n.op_type == error.op),
        None,
    )
    constant = node.inputs[1] if node and error.op == "Reshape" and len(node.inputs) > 1 else None
    if constant and constant.tensor:
        with contextlib.suppress(GpuxError):
            return (
                f'Its shape is the constant "{constant.name}" = {constant.tensor.numpy().tolist()}, '
                "so only the size that the model was traced at works. Export it with dynamic axes."
            )
    small = [name for name, size in sample.dims.items() if size < 32 and "batch" not in name]
    if small and ("Conv" in error.op or "Pool" in error.op):
        return f"The input may be smaller than its window: raise {listing(small)} with --dim."
    return ""


def explain_failure(error: GpuxError, model: Model, sample: Sample) -> str:
    if not isinstance(error, NodeError):
        return str(error)
    parts = [error.cause, _node_remedy(model, error, sample)]
    if sample.generated:
        at = f" at {format_dims(sample.dims)}" if sample.dims else ""
        parts.append(f"The inputs were generated{at}; --input takes real ones.")
    return " ".join(filter(None, parts))
