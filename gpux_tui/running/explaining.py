"""What a failed run means, given the model and the inputs."""

import contextlib
from collections.abc import Iterator

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.text import format_dims, listing
from gpux_tui.data.sources import Sample
from gpux_tui.model.reading import Model
from gpux_tui.providers.failures import NodeError


def _node_remedy(model: Model, error: NodeError, sample: Sample) -> str:
    named = (node for node in model.declared_graph.walk() if node.name == error.node)
    reshape = next((node for node in named if node.op_type == error.op == "Reshape"), None)
    shape = reshape.inputs[-1] if reshape else None
    if shape and shape.tensor:
        with contextlib.suppress(GpuxError):
            return (
                f'Its shape is the constant "{shape.name}" = {shape.tensor.numpy().tolist()}, so '
                "only the size that the model was traced at works. Export it with dynamic axes."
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


@contextlib.contextmanager
def explained(model: Model, sample: Sample) -> Iterator[None]:
    """A node that fails in the block is reported with what can be done about it."""
    try:
        yield
    except NodeError as error:
        raise RunError(explain_failure(error, model, sample), log=error.log) from error
