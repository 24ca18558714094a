"""Nodes grouped by the scopes in their names, such as /encoder/layer.0/attention."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpux_tui.model.graph import Graph, Node

_MOST_LEVELS = 24


@dataclass(eq=False)
class Scope:
    name: str
    parent: Scope | None = None
    children: list[Scope | Node] = field(default_factory=list)  # in execution order
    nodes: list[Node] = field(default_factory=list)  # all that are below it
    repeats: int = 0  # where it only groups that many like blocks, and is no part of a path

    @property
    def path(self) -> str:
        if self.parent is None:
            return ""
        return self.parent.path if self.repeats else f"{self.parent.path}/{self.name}"

    def walk(self) -> Iterator[Scope]:
        for child in self.children:
            if isinstance(child, Scope):
                yield child
                yield from child.walk()


def scope_path(node: Node) -> list[str]:
    if "/" in node.name:
        parts = node.name.split("/")[:-1]
    else:  # torch.export names nodes flatly, and records their modules apart
        modules = re.findall(r"'([^']*)'", node.metadata.get("pkg.torch.onnx.name_scopes", ""))
        parts = modules[-2].split(".") if len(modules) > 1 else []
    return [part for part in parts if part][:_MOST_LEVELS]


def build_scopes(graph: Graph) -> tuple[Scope, dict[Node, Scope]]:
    """The root scope, and the innermost scope of each node."""
    root = Scope("", nodes=graph.nodes)
    inner: dict[tuple[Scope, str], Scope] = {}
    homes = {}
    for node in graph.nodes:
        scope = root
        for name in scope_path(node):
            if (scope, name) not in inner:
                inner[scope, name] = Scope(name, scope)
                scope.children.append(inner[scope, name])
            scope = inner[scope, name]
            scope.nodes.append(node)
        scope.children.append(node)
        homes[node] = scope
    return root, homes


def origin(node: Node) -> list[str]:
    """The module and source line that the exporter recorded, if any."""
    metadata = node.metadata
    module = metadata.get("namespace", "").split("/")[-2:-1]
    trace = metadata.get("pkg.torch.onnx.stack_trace") or metadata.get("doc_string", "")
    lines = [line.strip() for line in trace.splitlines() if line.strip()]
    frames = [index for index, line in enumerate(lines) if line.startswith('File "')]
    own = [index for index in frames if "site-packages" not in lines[index]] or frames
    return [*module, *(lines[own[-1] : own[-1] + 2] if own else lines[:2])]


def search(graph: Graph, query: str) -> list[Node]:
    """The nodes that have every word of the query in their name, operator or tensors."""
    words = query.lower().split()

    def matches(node: Node) -> bool:
        tensors = (value.name for value in (*node.inputs, *node.outputs) if value)
        text = " ".join((node.label, node.op_type, *tensors)).lower()
        return all(word in text for word in words)

    def rank(node: Node) -> tuple[bool, bool]:
        exact = query.strip().lower() in (node.label.lower(), node.op_type.lower())
        return not exact, not all(word in node.label.lower() for word in words)

    return sorted(filter(matches, graph.walk()), key=rank)
