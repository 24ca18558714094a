"""The differences between two graphs, A and B, as plain values."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpux_tui.base.text import listing, plural
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model

ADDED = "added"
REMOVED = "removed"
FUSED = "fused"  # Several nodes of A are one node of B.
SPLIT = "split"  # One node of A is several nodes of B.
CHANGED = "changed"
KINDS = (ADDED, REMOVED, FUSED, SPLIT, CHANGED)
# An added or removed node has one of these roles, unless it works on the model's data.
CONVERSION = "conversion"
CLIPPED = "replaced by the quantized range"
SHAPE_ARITHMETIC = "shapes and constants"
ScopePath = tuple[str, ...]
_MAX_LISTED_OPERATORS = 4


@dataclass(frozen=True, slots=True)
class Detail:
    """One respect in which two nodes or two models differ."""

    # For a node, this is precision, operator, attribute, shape, weights, input or outputs.
    kind: str
    name: str  # This names the attribute, tensor, position or domain, if there is one.
    a: str
    b: str
    largest_gap: float | None = None  # Two weights of one type and shape differ by at most this.

    def __str__(self) -> str:
        subject = f"{self.kind} {self.name}".strip()
        if self.a != self.b:
            return f"{subject}: {self.a} → {self.b}"
        if self.largest_gap:
            return f"{subject}: values differ by up to {self.largest_gap:.3g}"
        if self.kind == "input":
            return f"{subject}: {self.a} comes from another node"
        return f"{subject}: values differ"


def _count_operators(nodes: tuple[Node, ...]) -> str:
    counts = Counter(node.op_type for node in nodes)
    names = [op if count == 1 else f"{count} {op}" for op, count in counts.items()]
    if len(names) > _MAX_LISTED_OPERATORS:
        return plural(len(nodes), "node")
    return " + ".join(names)


@dataclass(frozen=True, slots=True, eq=False)
class NodeDifference:
    """A node that was added, removed or changed, or a fusion."""

    kind: str
    name: str  # This is B's node if it was added or is a fusion, and else A's.
    op: str
    scope: ScopePath
    a: tuple[Node, ...]
    b: tuple[Node, ...]
    details: tuple[Detail, ...] = ()
    role: str | None = None

    @property
    def changes_precision(self) -> bool:
        return any(detail.kind == "precision" for detail in self.details)

    @property
    def summary_parts(self) -> list[str]:
        """Say what differs, without the node's name."""
        parts = [str(detail) for detail in self.details]
        if self.kind in (FUSED, SPLIT):
            parts.insert(0, f"{_count_operators(self.a)} → {_count_operators(self.b)}")
        if self.role:
            parts.append(self.role)
        return parts

    @property
    def summary(self) -> str:
        return "; ".join(self.summary_parts)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "op": self.op,
            "scope": "/".join(self.scope),
            "a": [node.label for node in self.a],
            "b": [node.label for node in self.b],
            "role": self.role,
            "details": list(self.details),
            "summary": self.summary,
        }


@dataclass(frozen=True, eq=False)
class GraphDiff:
    a: Model  # The nodes are those of `a.graph` and `b.graph`, and of their functions.
    b: Model
    differences: list[NodeDifference]
    model_details: list[Detail]  # These are about inputs, outputs and opsets.
    partners: dict[Node, Node]  # This has B's node for each matched node of A.
    # Nodes that stand for the same work have one anchor: the node whose name says where they are.
    anchors: dict[Node, Node]
    notes: list[str]

    @property
    def is_same(self) -> bool:
        return not self.differences and not self.model_details

    def of_kind(self, kind: str) -> list[NodeDifference]:
        return [difference for difference in self.differences if difference.kind == kind]

    @cached_property
    def ops(self) -> dict[str, tuple[int, int]]:
        """Count each operator's nodes in A and in B, the largest change first."""
        in_a = self.a.ops
        in_b = self.b.ops
        counts = {op: (in_a.get(op, 0), in_b.get(op, 0)) for op in in_a | in_b}
        return dict(sorted(counts.items(), key=lambda item: -abs(item[1][0] - item[1][1])))

    def _count_text(self, kind: str) -> str:
        found = self.of_kind(kind)
        if kind in (FUSED, SPLIT):
            in_a = sum(len(difference.a) for difference in found)
            in_b = sum(len(difference.b) for difference in found)
            text = f"{in_a:,} {kind} into {in_b:,}"
        else:
            text = f"{len(found):,} {kind}"
        if conversions := sum(difference.role == CONVERSION for difference in found):
            text += f" ({plural(conversions, 'conversion')})"
        if precisions := sum(difference.changes_precision for difference in found):
            text += f" ({precisions:,} in precision)"
        return text

    @cached_property
    def verdict(self) -> str:
        if self.is_same and self.notes:
            return "No difference was found in what could be compared."
        if self.is_same:
            return "The graphs are the same, apart from any names and the order of nodes."
        if not self.differences:
            kinds = list(dict.fromkeys(detail.kind for detail in self.model_details))
            return f"The nodes are the same. The models differ in: {listing(kinds)}."
        present = {difference.kind for difference in self.differences}
        counts = [self._count_text(kind) for kind in KINDS if kind in present]
        return f"Nodes: {', '.join(counts)}."
