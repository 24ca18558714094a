"""Whether two matched vertices read the same things."""

from collections.abc import Iterator

from gpux_tui.model.diff.growing import Partners
from gpux_tui.model.diff.wiring import COMMUTATIVE, Operand, Vertex

_MAX_SEARCHED = 64
_NOTHING = Operand(None, None, 0)


def _is_unmatched_node(operand: Operand, partners: Partners) -> bool:
    source = operand.source
    return source is not None and source.node is not None and source not in partners


def _matched_origins(operand: Operand, partners: Partners) -> set[Vertex] | None:
    """Return the matched vertices from which an operand comes, or None if they are too far."""
    origins = set()
    passed: set[Vertex] = set()
    pending = [operand.source] if operand.source else []
    while pending:
        vertex = pending.pop()
        if vertex in partners or vertex.node is None:
            origins.add(vertex)
        elif vertex not in passed:
            if len(passed) + len(vertex.sources) > _MAX_SEARCHED:
                return None
            passed.add(vertex)
            pending += vertex.sources
    return origins


def _is_duplicate(removed: Vertex | None, kept: Vertex | None, partners: Partners) -> bool:
    """Tell whether an unmatched vertex is a twin of one in the other graph, which took its work."""
    if removed is None or kept is None or removed in partners or kept not in partners:
        return False
    return removed.exact == kept.exact


def reads_same(a: Operand, b: Operand, partners: Partners) -> bool:
    """Tell whether two operands come from the same place, if only through unmatched nodes."""
    if a.source and partners.get(a.source) is b.source and b.source:
        return a.output == b.output or a.source.op != b.source.op
    if not (_is_unmatched_node(a, partners) or _is_unmatched_node(b, partners)):
        return a.source is None and b.source is None and (a.value is None) == (b.value is None)
    if a.source is None or b.source is None:  # The nodes on one side became a constant.
        return True
    if _is_duplicate(a.source, b.source, partners) or _is_duplicate(b.source, a.source, partners):
        return True
    origins_a = _matched_origins(a, partners)
    origins_b = _matched_origins(b, partners)
    if not origins_a or not origins_b:
        return True
    return any(partners.get(origin) in origins_b for origin in origins_a)


def _differing(
    in_a: list[Operand], in_b: list[Operand], partners: Partners
) -> Iterator[tuple[int, Operand, Operand]]:
    for position in range(max(len(in_a), len(in_b))):
        a = in_a[position] if position < len(in_a) else _NOTHING
        b = in_b[position] if position < len(in_b) else _NOTHING
        if not reads_same(a, b, partners):
            yield position, a, b


def _without_surplus(
    longer: list[Operand], shorter: list[Operand], partners: Partners
) -> list[Operand]:
    """Drop the operands that a list has more because of nodes that only its graph has."""
    surplus = len(longer) - len(shorter)
    kept: list[Operand] = []
    for operand in longer:
        opposite = shorter[len(kept)] if len(kept) < len(shorter) else _NOTHING
        is_needed = opposite.source is not None and opposite.source not in partners
        if surplus and _is_unmatched_node(operand, partners) and not is_needed:
            surplus -= 1
        else:
            kept.append(operand)
    return kept


def rewired_operands(
    op: str, in_a: list[Operand], in_b: list[Operand], partners: Partners
) -> list[tuple[int, Operand, Operand]]:
    """Return each position at which a matched vertex reads something else, with both operands."""
    if len(in_a) > len(in_b):
        in_a = _without_surplus(in_a, in_b, partners)
    elif len(in_b) > len(in_a):
        in_b = _without_surplus(in_b, in_a, partners)
    differing = list(_differing(in_a, in_b, partners))
    if differing and op in COMMUTATIVE and not any(_differing(in_a, in_b[::-1], partners)):
        return []
    return differing
