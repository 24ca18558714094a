"""The nodes that a provider left on CPU, in words."""

from collections import Counter
from collections.abc import Iterable

from gpux_tui.base.text import listing
from gpux_tui.engine.spec import CPU, SessionSpec
from gpux_tui.workers.session import Placed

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


def is_attention_on_cpu(spec: SessionSpec, nodes: Iterable[Placed]) -> bool:
    """Return whether another provider was asked for, and left attention to the CPU."""
    left = {node.op for node in nodes if node.provider == CPU != spec.provider}
    if spec.decoder and "Softmax" in left:  # a language model whose attention is not fused
        return True
    return any(op.endswith("Attention") for op in left)


def attention_warning(target: str) -> str:
    return (
        f"On {target}, attention runs on the CPU provider, since the chosen one did not take those "
        "nodes. That keeps the answers, but another provider or precision may be faster."
    )


def cpu_ops_text(ops: Iterable[str]) -> list[str]:
    """The operators left on CPU, with those that are likely harmless apart."""
    counts = Counter(ops).most_common()
    groups = {
        "Left on CPU": [f"{op} ×{n}" for op, n in counts if op not in _SHAPE_OPS],
        "Shape operators on CPU, usually harmless": [
            f"{op} ×{n}" for op, n in counts if op in _SHAPE_OPS
        ],
    }
    return [f"{title}: {listing(names, 12)}" for title, names in groups.items() if names]
