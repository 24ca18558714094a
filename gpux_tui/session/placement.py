"""The nodes that a provider left on CPU: finding them, and describing them."""

from collections import Counter
from collections.abc import Iterable

from gpux_tui.base.text import listing
from gpux_tui.engine.spec import CPU, SessionSpec
from gpux_tui.workers.session import PlacedNode

# ONNX Runtime leaves these on CPU on purpose when they compute shapes.
_SHAPE_OPS = {
    "Shape",
    "Size",
    "Gather",
    "Unsqueeze",
    "Squeeze",
    "Concat",
    "Slice",
    "Reshape",
    "Range",
    "ConstantOfShape",
}
_MAX_LISTED_OPS = 12


def left_on_cpu(spec: SessionSpec, nodes: Iterable[PlacedNode]) -> list[PlacedNode]:
    """Return the nodes that run on CPU although another provider was asked for."""
    if spec.provider == CPU:
        return []
    return [node for node in nodes if node.provider == CPU]


def is_attention_on_cpu(spec: SessionSpec, nodes: Iterable[PlacedNode]) -> bool:
    """Return whether another provider was asked for, and left attention to the CPU."""
    ops = {node.op for node in left_on_cpu(spec, nodes)}
    if spec.decoder and "Softmax" in ops:  # In a decoder, this is attention that is not fused.
        return True
    return any(op.endswith("Attention") for op in ops)


def attention_warning(target: str) -> str:
    return (
        f"On {target}, attention runs on the CPU provider, since the chosen one did not take those "
        "nodes. That keeps the answers, but another provider or precision may be faster."
    )


def cpu_ops_text(ops: Iterable[str]) -> list[str]:
    """Return lines that count the operators left on CPU, with the harmless ones apart."""
    shape_ops = []
    other_ops = []
    for op, count in Counter(ops).most_common():
        if op in _SHAPE_OPS:
            shape_ops.append(f"{op} ×{count}")
        else:
            other_ops.append(f"{op} ×{count}")
    lines = []
    if other_ops:
        lines.append(f"Left on CPU: {listing(other_ops, _MAX_LISTED_OPS)}")
    if shape_ops:
        names = listing(shape_ops, _MAX_LISTED_OPS)
        lines.append(f"Shape operators on CPU, usually harmless: {names}")
    return lines
