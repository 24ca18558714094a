"""A layer is a node with a weight. `keep` and the ranking know it by its name in the original."""

from collections.abc import Collection, Sequence

from onnx import ModelProto, NodeProto

from gpux_tui.base.text import did_you_mean
from gpux_tui.model.protos import all_graphs
from gpux_tui.providers.targets import layer_name

_STANDS_FOR = "fused from:"


def stand_for(node: NodeProto, names: Sequence[str]) -> None:
    """Give a fused node the names of the layers that it replaces."""
    node.name, node.doc_string = names[0], "\n".join([_STANDS_FOR, *dict.fromkeys(names)])


def names_of(node: NodeProto) -> list[str]:
    first, *others = node.doc_string.split("\n")
    return list(map(layer_name, others if first == _STANDS_FOR else [node.name]))


def is_kept(node: NodeProto, keep: Collection[str]) -> bool:
    return any(name in keep for name in names_of(node))


def check_kept(proto: ModelProto, keep: Collection[str]) -> None:
    nodes = (node for graph in all_graphs(proto.graph) for node in graph.node)
    known = {name for node in nodes for name in names_of(node)}
    for name in keep:
        if name not in known:
            remedy = did_you_mean(name, known) or "List its layers with gpux profile --sensitivity."
            raise ValueError(f'the model has no node "{name}" to keep. {remedy}')
