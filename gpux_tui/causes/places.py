"""Where in a model a difference between kernels is."""

from collections import defaultdict
from collections.abc import Iterator

from gpux_tui.causes.differences import Counterparts, Difference
from gpux_tui.model.analysis.scopes import scope_path
from gpux_tui.model.graph import Node

_MIN_SHARE_OF_TIME = 2 / 3
_MAX_SHARE_OF_NODES = 1 / 2  # Naming a larger scope would say nothing.


def _deltas_by_node(difference: Difference, counterparts: Counterparts) -> dict[Node, float]:
    """Return the change in each kernel's time, under the later graph's node where it has one."""
    deltas: dict[Node, float] = defaultdict(float)
    later_owners = {node: kernel.owner for kernel in difference.after for node in kernel.members}
    for kernel in difference.after:
        if kernel.owner:
            deltas[kernel.owner] += kernel.time_ms
    for kernel in difference.before:
        if kernel.owner is None:
            continue
        nodes = (kernel.owner, *kernel.members)
        matched = [other for node in nodes for other in counterparts.get(node, ())]
        owners = filter(None, map(later_owners.get, matched))
        deltas[next(owners, kernel.owner)] -= kernel.time_ms
    return deltas


def _scopes_around(node: Node) -> Iterator[str]:
    """Yield the scopes of a node, the innermost first."""
    path = scope_path(node)
    for depth in range(len(path), 0, -1):
        yield "/".join(path[:depth])


def _is_small(scope: str, node: Node) -> bool:
    nodes = node.graph.nodes
    inside = [other for other in nodes if scope in _scopes_around(other)]
    return len(inside) <= _MAX_SHARE_OF_NODES * len(nodes)


def place_of(difference: Difference, counterparts: Counterparts) -> str | None:
    """Return the node or the innermost scope that has most of a difference, if there is one."""
    deltas = _deltas_by_node(difference, counterparts)
    if not deltas or not difference.delta_ms:
        return None
    shares = {node: delta_ms / difference.delta_ms for node, delta_ms in deltas.items()}
    largest = max(shares, key=shares.__getitem__)
    if shares[largest] >= _MIN_SHARE_OF_TIME:
        return largest.label
    for scope in _scopes_around(largest):
        inside = [share for node, share in shares.items() if scope in _scopes_around(node)]
        if sum(inside) >= _MIN_SHARE_OF_TIME:
            return scope if _is_small(scope, largest) else None
    return None
