"""Nodes grouped by the scopes in their names, such as /encoder/layer.0/attention."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpux_tui.model.graph import Graph, Node

_MAX_DEPTH = 24


@dataclass(eq=False)
class Scope:
    """A scope is one level in the names of nodes, which usually stands for a module.

    A scope with `repeats` only groups that many like blocks, and is no part of a path.
    """

    name: str
    parent: Scope | None = None
    children: list[Scope | Node] = field(default_factory=list)  # They are in execution order.
    nodes: list[Node] = field(default_factory=list)  # This has the nodes at every depth.
    repeats: int = 0

    @property
    def path(self) -> str:
        if self.parent is None:
            return ""
        return self.parent.path if self.repeats else f"{self.parent.path}/{self.name}"

    def walk(self) -> Iterator[Scope]:
        """Yield the scopes below this one, at every depth."""
        for child in self.children:
            if isinstance(child, Scope):
                yield child
                yield from child.walk()


def scope_path(node: Node) -> list[str]:
    """Return the names of the scopes around a node, the outermost first."""
    if "/" in node.name:
        parts = node.name.split("/")[:-1]
    else:
        # torch.export gives nodes flat names. It records their modules, and then the node.
        names = re.findall(r"'([^']*)'", node.metadata.get("pkg.torch.onnx.name_scopes", ""))
        parts = names[-2].split(".") if len(names) > 1 else []
    return [part for part in parts if part][:_MAX_DEPTH]


def build_scopes(graph: Graph) -> tuple[Scope, dict[Node, Scope]]:
    """Return the root scope, and the innermost scope of each node."""
    root = Scope("", nodes=graph.nodes)
    child_scopes: dict[tuple[Scope, str], Scope] = {}
    scope_by_node = {}
    for node in graph.nodes:
        scope = root
        for name in scope_path(node):
            if (scope, name) not in child_scopes:
                child = Scope(name, scope)
                child_scopes[scope, name] = child
                scope.children.append(child)
            scope = child_scopes[scope, name]
            scope.nodes.append(node)
        scope.children.append(node)
        scope_by_node[node] = scope
    return root, scope_by_node


def origin(node: Node) -> list[str]:
    """Return the module and source line that the exporter recorded for a node, if any."""
    metadata = node.metadata
    lines = []
    namespace = metadata.get("namespace", "").split("/")
    if len(namespace) > 1:
        lines.append(namespace[-2])  # The last part is the node itself.
    trace = metadata.get("pkg.torch.onnx.stack_trace") or metadata.get("doc_string", "")
    return lines + _innermost_frame(trace)


def _innermost_frame(trace: str) -> list[str]:
    """Return the two lines of a stack trace's last frame, preferring one in the author's code."""
    lines = [line.strip() for line in trace.splitlines() if line.strip()]
    frames = [index for index, line in enumerate(lines) if line.startswith('File "')]
    authors_frames = [index for index in frames if "site-packages" not in lines[index]]
    candidates = authors_frames or frames
    start = candidates[-1] if candidates else 0
    return lines[start : start + 2]


def search(graph: Graph, query: str) -> list[Node]:
    """Return the nodes that have every word of the query in their name, operator or tensors.

    Exact matches come first, and then those whose name has all the words.
    """
    words = query.lower().split()

    def matches(node: Node) -> bool:
        tensor_names = (value.name for value in (*node.inputs, *node.outputs) if value)
        text = " ".join((node.label, node.op_type, *tensor_names)).lower()
        return all(word in text for word in words)

    def rank(node: Node) -> tuple[bool, bool]:
        is_exact = query.strip().lower() in (node.label.lower(), node.op_type.lower())
        is_in_name = all(word in node.label.lower() for word in words)
        return not is_exact, not is_in_name

    return sorted((node for node in graph.walk() if matches(node)), key=rank)
