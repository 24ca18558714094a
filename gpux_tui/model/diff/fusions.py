"""Which unmatched nodes of one graph became part of a single node of the other.

Nodes that merely vanish beside another are not called fused. The node that takes them in must be
of an operator that stands for several, or show the work in its attributes, weights or inputs.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from gpux_tui.model.diff.contents import domain_of
from gpux_tui.model.diff.growing import Pair, Partners, by_weight, unique_pairs
from gpux_tui.model.diff.precision import data_inputs, family_of
from gpux_tui.model.diff.wiring import Vertex, Wiring, original_of
from gpux_tui.model.graph import Node

Fusions = dict[Vertex, list[Vertex]]  # Each node stands for these of the other graph.
# These operators of ONNX's own stand for several simpler ones. So may any of another domain.
_COMPOSITES = {
    "Attention",
    "Gelu",
    "Gemm",
    "GroupNormalization",
    "HardSigmoid",
    "HardSwish",
    "InstanceNormalization",
    "LayerNormalization",
    "LogSoftmax",
    "LpNormalization",
    "Mish",
    "RMSNormalization",
    "RotaryEmbedding",
    "SimplifiedLayerNormalization",
    "Swish",
}
_ACTIVATIONS = {"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"}
_LINEAR = {"Add", "BatchNormalization", "Div", "Mul", "Sub"}
_EPILOGUES = _ACTIVATIONS | _LINEAR
_PRODUCTS = {"Conv", "ConvTranspose", "MatMul"}
_FOLDED_INTO_ATTRIBUTES = {"Div": "alpha", "Mul": "alpha", "Pad": "pads", "Transpose": "trans"}
_MAX_READERS = 32
_MAX_PARTS = 1000
_MAX_JOINED_PRODUCTS = 3  # Those of queries, keys and values may become one.
# A new node whose operator has one of these words in it must have taken in one of those operators.
_TELLTALES = {
    "Attention": ("Softmax", "Attention"),
    "Gelu": ("Erf", "Tanh", "Sigmoid", "Gelu"),
    "Gemm": ("MatMul", "Gemm"),
    "MatMul": ("MatMul", "Gemm"),
    "Normalization": ("Reduce", "Normalization"),
    "Softmax": ("Softmax", "Exp"),
}


def can_fuse(vertex: Vertex) -> bool:
    if vertex.node is None or vertex.is_conversion:
        return False
    return vertex.op in _COMPOSITES or bool(domain_of(vertex.node))


def convolution_epilogues(wiring: Wiring) -> set[Node]:
    """Return the activations and constant steps that follow a convolution, and may be folded in."""
    followed: set[Vertex] = set()
    epilogues = set()
    for vertex in wiring.vertices:
        if vertex.node is None:
            continue
        if family_of(vertex.node) == "Conv":
            followed.add(vertex)
        elif vertex.op in _EPILOGUES and not followed.isdisjoint(vertex.sources):
            followed.add(vertex)
            if len(vertex.sources) == 1:
                epilogues.add(vertex.node)
    return epilogues


def _attributes(vertex: Vertex) -> dict[str, object]:
    return vertex.node.attributes if vertex.node else {}


def _has_new_attribute(host: Vertex, original: Vertex, prefix: str) -> bool:
    before = _attributes(original)
    for name, value in _attributes(host).items():
        default = 1 if name == "alpha" else 0
        if name.startswith(prefix) and value != before.get(name, default):
            return True
    return False


def _is_product(vertex: Vertex) -> bool:
    return vertex.node is not None and family_of(vertex.node) in _PRODUCTS


def _takes_in_next(host: Vertex, original: Vertex, follower: Vertex) -> bool:
    """Tell whether a matched node shows that it now does the work of one that followed it."""
    if follower.is_conversion:
        return host.op != original.op and can_fuse(host)
    if follower.op in _ACTIVATIONS:
        return _attributes(host).get("activation") == follower.op
    if follower.op not in _LINEAR or not _is_product(host):
        return False
    if len(follower.sources) > 1:
        return len(host.sources) > len(original.sources) and can_fuse(host)
    if follower.op in ("Mul", "Div") and _has_new_attribute(host, original, "alpha"):
        return True
    if follower.op in ("Add", "Sub") and host.op == "MatMul":
        return False
    has_new_weights = len(host.weights) >= len(original.weights) > 0
    has_new_weights &= host.weights != original.weights
    return has_new_weights and (host.op == original.op or can_fuse(host))


def _takes_in_previous(host: Vertex, original: Vertex, leader: Vertex) -> bool:
    if leader.is_conversion:
        return host.op != original.op and can_fuse(host)
    prefix = _FOLDED_INTO_ATTRIBUTES.get(leader.op)
    return prefix is not None and _has_new_attribute(host, original, prefix)


def _origins(reader: Vertex) -> list[Node | None]:
    """Return the nodes behind a vertex's first data inputs, whatever conversions lie between."""
    values = data_inputs(reader.node) if reader.node else [reader.operands[0].value]
    originals = map(original_of, values[:_MAX_READERS])
    return [value.producer if value else None for value in originals]


def _is_plausible(host: Vertex, parts: list[Vertex]) -> bool:
    operators = " ".join(part.op for part in parts)
    for word, telltales in _TELLTALES.items():
        if word in host.op and not any(telltale in operators for telltale in telltales):
            return False
    if _is_product(host) and sum(map(_is_product, parts)) > _MAX_JOINED_PRODUCTS:
        return False
    return 1 < len(parts) <= _MAX_PARTS


class _FusionFinder:
    def __init__(self, parts: Wiring, partners: Partners, taken: set[Vertex]) -> None:
        self._parts = parts
        self._partners = partners
        self._taken = taken
        self.groups: dict[Vertex, list[Vertex]] = {}

    def _is_free(self, vertex: Vertex) -> bool:
        is_used = vertex in self._partners or vertex in self._taken
        return vertex.node is not None and not is_used

    def has_free_neighbour(self, vertex: Vertex) -> bool:
        return any(other not in self._partners for other in vertex.sources + vertex.users)

    def claim(self, host: Vertex, part: Vertex) -> None:
        if self._is_free(part) and host not in self._taken:
            self._taken.add(part)
            self.groups.setdefault(host, []).append(part)

    def _last_parts(self, host: Vertex) -> Iterator[Vertex]:
        """Yield the nodes that feed, in the other graph, the matched nodes that the host feeds."""
        readers = list(dict.fromkeys(host.users))
        for reader in readers:  # The list grows as it is walked.
            partner = self._partners.get(reader)
            if reader.is_conversion and len(readers) < _MAX_READERS:
                readers += dict.fromkeys(reader.users)
            elif partner:
                for own, other in zip(_origins(reader), _origins(partner), strict=False):
                    if own is host.node and other in self._parts.by_node:
                        yield self._parts.by_node[other]

    def _claim_feeders(self, host: Vertex) -> None:
        """Take in each free node whose results go nowhere but into the group."""
        members = self.groups.get(host, [])
        uses: Counter[Vertex] = Counter()
        for member in members:  # The list grows as it is walked.
            for source in member.sources:
                uses[source] += 1
                if uses[source] == len(source.users):
                    self.claim(host, source)

    def fill_new_node(self, host: Vertex) -> None:
        for part in self._last_parts(host):
            self.claim(host, part)
        self._claim_feeders(host)

    def extend_matched_node(self, host: Vertex, original: Vertex) -> None:
        own = set(self.groups.get(host, []))
        last = original
        while len(last.users) == 1:
            last = last.users[0]
            if last in own:
                continue
            if not self._is_free(last) or not _takes_in_next(host, original, last):
                break
            self.claim(host, last)
        for member in [original, *self.groups.get(host, [])]:
            for source in member.sources:
                only_feeds_it = len(source.users) == 1 or source.is_conversion
                if only_feeds_it and _takes_in_previous(host, original, source):
                    self.claim(host, source)


def find_fusions(
    parts: Wiring,
    hosts: Wiring,
    partners: Partners,
    same_outputs: Iterable[Pair],
    taken: set[Vertex],
) -> Fusions:
    """Return the nodes of `hosts` that stand for several of `parts`, each with those nodes.

    `same_outputs` pairs a part with a host whose output has the same name. Nodes in `taken` are
    left alone, and those of the fusions are added to it.
    """
    finder = _FusionFinder(parts, partners, taken)
    same_weights = unique_pairs(by_weight(parts.vertices), by_weight(hosts.vertices))
    for part, host in (*same_weights, *same_outputs):
        if can_fuse(host) and (host not in partners or partners[host].exact != host.exact):
            finder.claim(host, part)
    for host in hosts.by_node.values():
        original = partners.get(host)
        if original and finder.has_free_neighbour(original):
            finder.extend_matched_node(host, original)
    for host in hosts.vertices:
        if host not in partners and can_fuse(host):
            finder.fill_new_node(host)

    fusions = {}
    for host, members in finder.groups.items():
        if host in partners:
            members.append(partners[host])
        if _is_plausible(host, members):
            fusions[host] = sorted(members, key=lambda vertex: vertex.index)
            taken.update([host, *members])
        else:
            taken.difference_update(members)
    return fusions
