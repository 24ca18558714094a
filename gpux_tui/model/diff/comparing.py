"""Comparing two models, node by node."""

from collections.abc import Iterable

from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.model.diff import differences as kinds
from gpux_tui.model.diff.contents import Contents
from gpux_tui.model.diff.details import PairComparer, model_details, precision_details
from gpux_tui.model.diff.differences import GraphDiff, NodeDifference
from gpux_tui.model.diff.fusions import Fusions, find_fusions
from gpux_tui.model.diff.growing import unique_pairs
from gpux_tui.model.diff.matching import Matching, by_output_name, match
from gpux_tui.model.diff.placing import Placement, main_part
from gpux_tui.model.diff.precision import CLIPPING, clips_at_zero
from gpux_tui.model.diff.wiring import Vertex, Wiring
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model


def _nodes(vertices: list[Vertex]) -> tuple[Node, ...]:
    return tuple(vertex.node for vertex in vertices if vertex.node)


def _without_data(wiring: Wiring) -> set[Vertex]:
    """Return the nodes that compute only from shapes and constants."""
    found: set[Vertex] = set()
    for vertex in wiring.vertices:
        if vertex.node is None or not vertex.operands:
            continue
        if vertex.op in ("Shape", "Size") or found.issuperset(vertex.sources):
            found.add(vertex)
    return found


def _node_pairs(pairs: Iterable[tuple[Vertex, Vertex | None]]) -> dict[Node, Node]:
    return {a.node: b.node for a, b in pairs if a.node and b and b.node}


def _find_fusions_and_splits(matching: Matching) -> tuple[Fusions, Fusions]:
    a = matching.a
    b = matching.b
    same_outputs = []
    if matching.trusts_names:
        same_outputs = list(unique_pairs(by_output_name(a), by_output_name(b)))
    taken: set[Vertex] = set()
    fusions = find_fusions(a, b, matching.partners, same_outputs, taken)
    swapped = [(in_b, in_a) for in_a, in_b in same_outputs]
    return fusions, find_fusions(b, a, matching.partners, swapped, taken)


class _Lister:
    """Turns a matching into differences, in which each node appears at most once."""

    def __init__(self, matching: Matching, contents: Contents, job: Job) -> None:
        self._matching = matching
        self._job = job
        self._comparer = PairComparer(matching, contents)
        self._fusions, self._splits = _find_fusions_and_splits(matching)
        self.placement = Placement(matching, self._fusions | self._splits)
        self._grouped: set[Vertex] = set()
        for host, parts in (self._fusions | self._splits).items():
            self._grouped.update([host, *parts])

    def _group(self, kind: str, host: Vertex, parts: list[Vertex]) -> NodeDifference:
        in_a = _nodes(parts)
        in_b = _nodes([host])
        main_nodes = _nodes([main_part(parts), host])
        if kind == kinds.SPLIT:
            in_a, in_b = in_b, in_a
            main_nodes = main_nodes[::-1]
        details = tuple(precision_details(*main_nodes))
        return NodeDifference(
            kind, host.name, host.op, self.placement.scope(host), in_a, in_b, details
        )

    def _is_clipped(self, vertex: Vertex) -> bool:
        if vertex.op not in CLIPPING or not vertex.sources:
            return False
        before = self._matching.partners.get(vertex.sources[0])
        return bool(before and before.node and clips_at_zero(before.node))

    def _unmatched(self, kind: str, wiring: Wiring) -> list[NodeDifference]:
        without_data = _without_data(wiring)
        found = []
        for vertex in wiring.vertices:
            if vertex.node is None or vertex in self._matching.partners or vertex in self._grouped:
                continue
            role = None
            if vertex.is_conversion:
                role = kinds.CONVERSION
            elif vertex in without_data:
                role = kinds.SHAPE_ARITHMETIC
            elif self._is_clipped(vertex):
                role = kinds.CLIPPED
            in_a = (vertex.node,) if kind == kinds.REMOVED else ()
            in_b = (vertex.node,) if kind == kinds.ADDED else ()
            scope = self.placement.scope(vertex)
            found.append(NodeDifference(kind, vertex.name, vertex.op, scope, in_a, in_b, role=role))
        return found

    def _changed(self) -> list[NodeDifference]:
        found = []
        for a in self._matching.a.vertices:
            self._job.check()
            b = self._matching.partners.get(a)
            if b is None or a in self._grouped:
                continue
            if details := tuple(self._comparer.details(a, b)):
                nodes = _nodes([a]), _nodes([b])
                found.append(
                    NodeDifference(
                        kinds.CHANGED, a.name, a.op, self.placement.scope(a), *nodes, details
                    )
                )
        return found

    def differences(self) -> list[NodeDifference]:
        found = self._unmatched(kinds.ADDED, self._matching.b)
        found += self._unmatched(kinds.REMOVED, self._matching.a)
        for kind, groups in ((kinds.FUSED, self._fusions), (kinds.SPLIT, self._splits)):
            for host in sorted(groups, key=lambda vertex: vertex.index):
                found.append(self._group(kind, host, groups[host]))
        return found + self._changed()


def _notes(a: Model, b: Model, contents: Contents) -> list[str]:
    if not contents.unreadable:
        return []
    notes = [f"The values of {plural(len(contents.unreadable), 'weight')} could not be read."]
    for sidecar in (*a.sidecars, *b.sidecars):
        if problem := sidecar.problem:
            notes.append(str(problem))
    return list(dict.fromkeys(notes))


def _have_like_functions(a: Model, b: Model) -> bool:
    """Tell whether each call can be compared as a node, and each function once, by its name."""
    has_overloads = any(len(model.functions) < len(model.skeleton.functions) for model in (a, b))
    return not has_overloads and a.functions.keys() == b.functions.keys()


def compare_graphs(a: Model, b: Model, job: Job) -> GraphDiff:
    """Find what was added, removed, fused and changed between model A and model B."""
    if not _have_like_functions(a, b):
        a = a.inlined
        b = b.inlined
    job.say("Comparing the graphs")
    contents = Contents(job)
    matching = match(a, b, contents, job)
    lister = _Lister(matching, contents, job)
    pairs = ((vertex, matching.partners.get(vertex)) for vertex in matching.a.vertices)
    return GraphDiff(
        a=a,
        b=b,
        differences=lister.differences(),
        model_details=model_details(matching),
        partners=_node_pairs(pairs),
        anchors=_node_pairs(lister.placement.anchors.items()),
        notes=_notes(a, b, contents),
    )
