"""Which vertex of one model is which of the other.

Names are tried first, since they settle what structure cannot, such as which of two equal nodes is
the new one. They may also have moved to other nodes, so unless they give the fewest differences
that are possible, structure alone is tried as well.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from gpux_tui.base.jobs import Job
from gpux_tui.model.diff.contents import Contents
from gpux_tui.model.diff.fusions import can_fuse, convolution_epilogues
from gpux_tui.model.diff.growing import Grower, Pair, Partners, unique_pairs
from gpux_tui.model.diff.precision import CLIPPING, is_conversion
from gpux_tui.model.diff.sliding import pair_differences, slide_gaps
from gpux_tui.model.diff.surroundings import surroundings
from gpux_tui.model.diff.wiring import Vertex, Wiring
from gpux_tui.model.graph import Node
from gpux_tui.model.reading import Model

# Structure overrules names if it leaves less than this share of their differences.
_CLEARLY_FEWER = 0.9
_FEW_EPILOGUES = 3  # The loss of so few is an edit, and not the work of an optimizer.


@dataclass(frozen=True)
class Matching:
    a: Wiring
    b: Wiring
    partners: Partners
    trusts_names: bool


def _by_node_name(wiring: Wiring) -> Iterator[tuple[Hashable, Vertex]]:
    for node, vertex in wiring.by_node.items():
        if node.name:
            yield node.name, vertex


def by_output_name(wiring: Wiring) -> Iterator[tuple[Hashable, Vertex]]:
    for node, vertex in wiring.by_node.items():
        if node.outputs:
            yield node.outputs[0].name, vertex


def _namesakes(a: Wiring, b: Wiring) -> list[Pair]:
    """Return the nodes with the same name, and then those whose outputs have the same name."""
    by_node = unique_pairs(_by_node_name(a), _by_node_name(b))
    by_output = unique_pairs(by_output_name(a), by_output_name(b))
    return [*by_node, *by_output]


def _first_come(pairs: Iterable[Pair]) -> list[Pair]:
    """Return the pairs that share no vertex with an earlier one."""
    taken: set[Vertex] = set()
    kept = []
    for pair in pairs:
        if taken.isdisjoint(pair):
            taken.update(pair)
            kept.append(pair)
    return kept


def _port_pairs(a: Wiring, b: Wiring) -> tuple[list[Pair], list[Pair]]:
    """Return the ports that are certainly the same, and the others in the order of their lists."""
    certain: list[Pair] = []
    likely: list[Pair] = []
    for key, in_a in a.ports.items():
        in_b = b.ports.get(key, [])
        function, _ = key
        if function:
            certain += zip(in_a, in_b, strict=False)
            continue
        named = list(unique_pairs(((v.name, v) for v in in_a), ((v.name, v) for v in in_b)))
        taken = {vertex for pair in named for vertex in pair}
        others_a = [vertex for vertex in in_a if vertex not in taken]
        others_b = [vertex for vertex in in_b if vertex not in taken]
        certain += named
        if len(others_a) == len(others_b):
            likely += zip(others_a, others_b, strict=True)
    return certain, likely


def _place_key(vertex: Vertex, numbers: dict[Vertex, int]) -> Hashable | None:
    """Return a key for the place of a vertex, or None unless all its neighbours are matched."""
    sources = frozenset(numbers.get(source) for source in vertex.sources)
    users = frozenset(numbers.get(user) for user in vertex.users)
    if None in sources or None in users or not (sources or users):
        return None
    return sources, users


def _pair_replacements(a: Wiring, b: Wiring, partners: Partners, namesakes: list[Pair]) -> None:
    """Pair the nodes of different operators of which one has taken the other's place."""
    numbers = {vertex: vertex.index for vertex in a.vertices if vertex in partners}
    numbers |= {partners[vertex]: number for vertex, number in numbers.items()}

    places_a = {v: _place_key(v, numbers) for v in a.by_node.values() if v not in partners}
    places_b = {v: _place_key(v, numbers) for v in b.by_node.values() if v not in partners}
    pairs = []
    # Branches that lie side by side share a place, and differ in where their user reads them.
    for user in {user: None for vertex in places_a for user in vertex.users if user in partners}:
        for vertex_a, vertex_b in zip(user.sources, partners[user].sources, strict=False):
            if places_a.get(vertex_a) and places_a[vertex_a] == places_b.get(vertex_b):
                pairs.append((vertex_a, vertex_b))
    pairs += unique_pairs(
        ((key, vertex) for vertex, key in places_a.items() if key),
        ((key, vertex) for vertex, key in places_b.items() if key),
    )
    for vertex_a, vertex_b in namesakes:
        is_free = vertex_a not in partners and vertex_b not in partners
        is_plain = not can_fuse(vertex_a) and not can_fuse(vertex_b)
        if is_free and is_plain and vertex_a.is_conversion == vertex_b.is_conversion:
            pairs.append((vertex_a, vertex_b))
    for vertex_a, vertex_b in _first_come(pairs):
        partners[vertex_a] = vertex_b
        partners[vertex_b] = vertex_a


def _count_differences(a: Wiring, b: Wiring, partners: Partners) -> int:
    nodes = (*a.by_node.values(), *b.by_node.values())
    unmatched = sum(vertex not in partners for vertex in nodes)
    return unmatched + sum(pair_differences(vertex, partners) for vertex in a.vertices)


def _fewest_possible(a: Wiring, b: Wiring) -> int:
    labels_a = Counter(vertex.exact for vertex in a.by_node.values())
    labels_b = Counter(vertex.exact for vertex in b.by_node.values())
    return max((labels_a - labels_b).total(), (labels_b - labels_a).total())


def _match(a: Wiring, b: Wiring, known: list[Pair], may_use_names: bool, job: Job) -> Matching:
    ports, likely_ports = _port_pairs(a, b)
    marks = {vertex: number for number, pair in enumerate(ports, 1) for vertex in pair}
    rows = surroundings(a.vertices, marks), surroundings(b.vertices, marks)

    def grown(hints: list[Pair]) -> Partners:
        alike = [pair for pair in hints if pair[0].family == pair[1].family]
        seeds = _first_come([*ports, *known, *alike])
        partners = Grower((a.vertices, b.vertices), rows, job).grow(seeds)
        slide_gaps(a.vertices, partners)
        slide_gaps(b.vertices, partners)
        _pair_replacements(a, b, partners, hints)
        return partners

    hints = [*likely_ports, *_namesakes(a, b)] if may_use_names else []
    by_names = Matching(a, b, grown(hints), trusts_names=may_use_names)
    if not hints:
        return by_names
    differences = _count_differences(a, b, by_names.partners)
    if _fewest_possible(a, b) >= _CLEARLY_FEWER * differences:
        return by_names
    by_structure = grown([])
    if _count_differences(a, b, by_structure) < _CLEARLY_FEWER * differences:
        return Matching(a, b, by_structure, trusts_names=False)
    return by_names


def _carried_over(core: Matching, a: Wiring, b: Wiring) -> list[Pair]:
    """Return the pairs of a matching that skipped some nodes, as vertices of the whole graphs."""
    pairs = []
    for node, vertex in core.a.by_node.items():
        partner = core.partners.get(vertex)
        if partner and partner.node:
            pairs.append((a.by_node[node], b.by_node[partner.node]))
    for key, ports in core.a.ports.items():
        whole_b = dict(zip(core.b.ports.get(key, []), b.ports.get(key, []), strict=True))
        for port, whole in zip(ports, a.ports[key], strict=True):
            if port in core.partners:
                pairs.append((whole, whole_b[core.partners[port]]))
    return pairs


def _conversion_counts(wiring: Wiring) -> Counter[str]:
    return Counter(vertex.op for vertex in wiring.vertices if vertex.is_conversion)


def match(model_a: Model, model_b: Model, contents: Contents, job: Job) -> Matching:
    a = Wiring(model_a, contents)
    b = Wiring(model_b, contents)
    epilogues_a = convolution_epilogues(a)
    epilogues_b = convolution_epilogues(b)
    fewer, more = sorted([len(epilogues_a), len(epilogues_b)])
    is_folded = more > 2 * fewer + _FEW_EPILOGUES
    if _conversion_counts(a) == _conversion_counts(b) and not is_folded:
        return _match(a, b, [], True, job)
    # The nodes that quantizers and optimizers add or drop would hide that the others are wired
    # alike, so those others are matched first.
    dropped = {op for op in CLIPPING if (op in model_a.ops) != (op in model_b.ops)}
    epilogues = epilogues_a | epilogues_b

    def skips(node: Node) -> bool:
        return node in epilogues or node.op_type in dropped or is_conversion(node)

    core_a = Wiring(model_a, contents, skips)
    core_b = Wiring(model_b, contents, skips)
    core = _match(core_a, core_b, [], True, job)
    return _match(a, b, _carried_over(core, a, b), core.trusts_names, job)
