"""Moving a gap in a matching along a run of like nodes, to where it explains the most.

Of several like nodes in a row, growing may leave the wrong one unmatched. Its neighbours then seem
to be rewired, or to have other weights.
"""

from gpux_tui.model.diff.growing import Partners
from gpux_tui.model.diff.rewiring import rewired_operands
from gpux_tui.model.diff.wiring import Vertex

_MAX_STEPS = 8
_MAX_USERS = 8
_MAX_GAPS = 500  # With more than this, a better place for one gap matters little.


def pair_differences(vertex: Vertex, partners: Partners) -> int:
    """Count one if a matched vertex has other contents, and one if it has other sources."""
    partner = partners.get(vertex)
    if partner is None:
        return 0
    count = 0
    if vertex.exact != partner.exact:
        count += 1
    if rewired_operands(vertex.op, vertex.operands, partner.operands, partners):
        count += 1
    return count


def _hand_over(matched: Vertex, free: Vertex, partners: Partners) -> None:
    partner = partners.pop(matched)
    partners[free] = partner
    partners[partner] = free


def _is_movable(vertex: Vertex) -> bool:
    return len(vertex.users) <= _MAX_USERS and len(vertex.sources) <= _MAX_USERS


def _run_from(gap: Vertex, first: Vertex, partners: Partners) -> list[Vertex]:
    """Return the gap and the matched nodes of its family that follow it in one direction."""
    is_forward = first in gap.users
    run = [gap]
    candidates = [first]
    while len(run) <= _MAX_STEPS:
        alike = [
            vertex
            for vertex in candidates
            if vertex.family == gap.family and vertex in partners and vertex not in run
        ]
        if not alike or not _is_movable(alike[0]):
            break
        run.append(alike[0])
        candidates = alike[0].users if is_forward else alike[0].sources
    return run


def _slide(run: list[Vertex], partners: Partners) -> bool:
    """Move the gap at the start of a run to its best place, and tell whether it has moved."""
    affected = {*run}
    for vertex in run:
        affected.update(user for user in vertex.users if _is_movable(user))
        if vertex in partners:
            readers = filter(_is_movable, partners[vertex].users[:_MAX_USERS])
            affected.update(partners[user] for user in readers if user in partners)

    def count() -> int:
        return sum(pair_differences(vertex, partners) for vertex in affected)

    counts = [count()]
    if counts[0] == 0:
        return False
    for step in range(1, len(run)):
        _hand_over(run[step], run[step - 1], partners)
        counts.append(count())
    best = counts.index(min(counts))
    for step in reversed(range(best, len(run) - 1)):
        _hand_over(run[step], run[step + 1], partners)
    return best > 0


def slide_gaps(vertices: list[Vertex], partners: Partners) -> None:
    gaps = [vertex for vertex in vertices if vertex.node and vertex not in partners]
    for gap in filter(_is_movable, gaps[:_MAX_GAPS]):
        for neighbour in (*gap.sources, *gap.users):
            run = _run_from(gap, neighbour, partners)
            if len(run) > 1 and _slide(run, partners):
                break
