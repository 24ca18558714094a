"""Growing a matching of vertices outwards from the pairs that are known, the likeliest first.

Each pair proposes its neighbours. Near an edit the surroundings of a pair agree less, so that
place is decided last, when both its sides are settled and a wrong guess cannot spread.
"""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.model.diff.surroundings import AFTER, BEFORE, EXACT, FAMILY, FORM, SIDE_COLUMNS
from gpux_tui.model.diff.wiring import Vertex

Pair = tuple[Vertex, Vertex]
Partners = dict[Vertex, Vertex]  # This has both directions: from A to B, and from B to A.

_FEW_NEIGHBOURS = 4  # Up to this many, every neighbour is tried with every other.
_MAX_VOTES = 4
_SURE_SCORE = BEFORE + SIDE_COLUMNS  # Such a pair is alike, as is all that lies on one side.
_BRIDGE_VERTICES = 40
# Graphs with more gaps than this have little in common, and only short gaps are bridged after it.
_MAX_LONG_BRIDGES = 1000
_SHORT_BRIDGE_VERTICES = 4
_BRIDGE_PENALTY = 0.5  # This is taken off a score for each vertex that a bridge passes over.
_MIN_BRIDGE_AGREEMENT = 3
_SURPLUS_DISTANCE = 0.5  # A vertex that its graph has more of is likely to be in a gap.
_MIN_WEIGHT_ELEMENTS = 2  # A scalar, such as 0.5, says nothing about where it is.


class _Gap(NamedTuple):
    """The free vertices of each graph beside a pair, all before it or all after it."""

    in_a: list[Vertex]
    in_b: list[Vertex]
    side: int  # This is BEFORE or AFTER.


def unique_pairs(
    in_a: Iterable[tuple[Hashable, Vertex]], in_b: Iterable[tuple[Hashable, Vertex]]
) -> Iterator[Pair]:
    """Yield the pairs of vertices that have a key which no other vertex on their side has."""
    only_in_b = _only_holders(in_b)
    for key, a in _only_holders(in_a).items():
        if b := only_in_b.get(key):
            yield a, b


def _only_holders(keyed: Iterable[tuple[Hashable, Vertex]]) -> dict[Hashable, Vertex]:
    holders: dict[Hashable, Vertex | None] = {}
    for key, vertex in keyed:
        holders[key] = vertex if holders.get(key, vertex) is vertex else None
    return {key: vertex for key, vertex in holders.items() if vertex}


def by_weight(vertices: Iterable[Vertex]) -> Iterator[tuple[Hashable, Vertex]]:
    for vertex in vertices:
        for weight in vertex.weights:
            if weight.digest and weight.shape and max(weight.shape) >= _MIN_WEIGHT_ELEMENTS:
                yield weight, vertex


def _added_to(vertex: Vertex) -> list[Vertex]:
    return vertex.sources if vertex.op == "Add" else []


class Grower:
    """Pairs the vertices of two graphs that are of the same family and in the same place."""

    def __init__(
        self,
        vertices: tuple[Sequence[Vertex], Sequence[Vertex]],
        rows: tuple[np.ndarray, np.ndarray],
        job: Job,
    ) -> None:
        self._a, self._b = vertices
        self._rows_a, self._rows_b = rows
        self._job = job
        self._partners: Partners = {}
        forms_a = Counter(vertex.form for vertex in self._a)
        forms_b = Counter(vertex.form for vertex in self._b)
        self._surplus_a = forms_a - forms_b
        self._surplus_b = forms_b - forms_a
        self._candidates: list[tuple[float, int, int]] = []  # This is a heap, the best first.
        self._votes: dict[Pair, int] = {}
        self._gaps: deque[_Gap] = deque()
        self._bridge_count = 0
        self._weight_twins: Partners = {}  # No third vertex holds the weight that these share.
        self._same_weights: deque[Pair] = deque()
        self._guesses: deque[Pair] = deque()  # Each of these is one of several equal choices.

    def grow(self, known: Iterable[Pair]) -> Partners:
        known = list(known)
        for a, b in known:
            self._partners[a] = b
            self._partners[b] = a
        for a, b in unique_pairs(by_weight(self._a), by_weight(self._b)):
            self._weight_twins |= {a: b, b: a}
            # A product that has taken in a bias is the product before the Add that held it.
            for pair in itertools.product([a, *_added_to(a)], [b, *_added_to(b)]):
                if pair[0].family == pair[1].family:
                    self._same_weights.append(pair)
                    break
        for pair in self._same_weights:
            self._offer(*pair)
        for a, b in known:
            self._propose_neighbours(a, b)
        self._settle()
        self._seed_by_surroundings()
        self._guesses += self._pairs_in_order(self._free(self._a), self._free(self._b))
        self._settle()
        return self._partners

    def _free(self, vertices: Iterable[Vertex]) -> list[Vertex]:
        return [vertex for vertex in vertices if vertex not in self._partners]

    def _agreement(self, a: Vertex, b: Vertex) -> int:
        return int(np.count_nonzero(self._rows_a[a.index] == self._rows_b[b.index]))

    def _may_pair(self, a: Vertex, b: Vertex) -> bool:
        """Rule out a vertex whose weight is known to be elsewhere, unless the two have traded."""
        twin_a = self._weight_twins.get(a)
        twin_b = self._weight_twins.get(b)
        if twin_a and not twin_b:
            return bool(b.weights) and twin_a.family != a.family
        if twin_b and not twin_a:
            return bool(a.weights) and twin_b.family != b.family
        return True

    def _offer(self, a: Vertex, b: Vertex, bonus: float = 0) -> None:
        if a.family == b.family and self._may_pair(a, b):
            score = self._agreement(a, b) + bonus
            heapq.heappush(self._candidates, (-score, a.index, b.index))

    def _vote(self, a: Vertex, b: Vertex) -> None:
        """Offer two vertices that a pair has in the same position."""
        if a not in self._partners and b not in self._partners:
            votes = self._votes.get((a, b), 0) + 1
            if votes <= _MAX_VOTES:
                self._votes[a, b] = votes
                self._offer(a, b, votes)

    def _accept(self, a: Vertex, b: Vertex) -> None:
        if a not in self._partners and b not in self._partners:
            self._partners[a] = b
            self._partners[b] = a
            self._propose_neighbours(a, b)

    def _settle(self) -> None:
        """Accept pairs until none is left, always from the most reliable evidence."""
        while True:
            self._job.check()
            is_sure = bool(self._candidates) and -self._candidates[0][0] >= _SURE_SCORE
            if self._same_weights and not is_sure:
                self._accept(*self._same_weights.popleft())
            elif self._gaps and not is_sure:
                self._bridge(self._gaps.popleft())
            elif self._candidates:
                _, a_index, b_index = heapq.heappop(self._candidates)
                self._accept(self._a[a_index], self._b[b_index])
            elif self._guesses:
                guess = self._guesses.popleft()
                if self._may_pair(*guess):
                    self._accept(*guess)
            else:
                return

    def _propose_neighbours(self, a: Vertex, b: Vertex) -> None:
        sources_a = self._free(a.sources)
        sources_b = self._free(b.sources)
        users_a = self._free(a.users)
        users_b = self._free(b.users)
        if sources_a and sources_b:
            self._propose_sources(a.sources, b.sources)
        if users_a and users_b:
            self._propose_users(list(dict.fromkeys(users_a)), list(dict.fromkeys(users_b)))

    def _propose_sources(self, in_a: list[Vertex], in_b: list[Vertex]) -> None:
        if len(in_a) == len(in_b):
            pairs = list(zip(in_a, in_b, strict=True))
        else:
            pairs = self._aligned(in_a, in_b)
        for pair in pairs:
            self._vote(*pair)
        if max(len(in_a), len(in_b)) > _FEW_NEIGHBOURS:
            self._gaps += (_Gap([a], [b], BEFORE) for a, b in pairs)
            return
        self._gaps.append(_Gap(in_a, in_b, BEFORE))
        for pair in itertools.product(self._free(in_a), self._free(in_b)):
            if pair not in self._votes:
                self._offer(*pair)

    def _aligned(self, in_a: list[Vertex], in_b: list[Vertex]) -> list[Pair]:
        """Pair lists of unequal length from the start while they agree, and then from the end."""
        pairs = []
        for a, b in zip(in_a, in_b, strict=False):
            if not np.array_equal(self._rows_a[a.index, :AFTER], self._rows_b[b.index, :AFTER]):
                break
            pairs.append((a, b))
        start = len(pairs)
        return pairs + list(zip(reversed(in_a[start:]), reversed(in_b[start:]), strict=False))

    def _propose_users(self, in_a: list[Vertex], in_b: list[Vertex]) -> None:
        """Propose users, which have no order. A choice among equals waits for other evidence."""
        if max(len(in_a), len(in_b)) > _FEW_NEIGHBOURS:
            for pair in self._unique_by(in_a, in_b, slice(None)):
                self._vote(*pair)
            self._guesses += self._pairs_in_order(in_a, in_b)
            return
        self._gaps.append(_Gap(in_a, in_b, AFTER))
        if len(in_a) == len(in_b) == 1:
            self._vote(in_a[0], in_b[0])
            return
        scores = {(a, b): self._agreement(a, b) for a in in_a for b in in_b if a.family == b.family}
        for (a, b), score in sorted(scores.items(), key=lambda item: -item[1]):
            rivals = [other for pair, other in scores.items() if (pair[0] is a) != (pair[1] is b)]
            if score > max(rivals, default=0):
                self._vote(a, b)
            else:
                self._guesses.append((a, b))

    def _unique_by(
        self, in_a: list[Vertex], in_b: list[Vertex], columns: slice | list[int]
    ) -> Iterator[Pair]:
        return unique_pairs(
            _keyed(in_a, self._rows_a, columns), _keyed(in_b, self._rows_b, columns)
        )

    def _pairs_in_order(self, in_a: list[Vertex], in_b: list[Vertex]) -> Iterator[Pair]:
        """Pair the vertices that nothing tells apart, in execution order."""
        waiting: dict[Hashable, deque[Vertex]] = defaultdict(deque)
        for key, b in _keyed(in_b, self._rows_b, slice(None)):
            waiting[key].append(b)
        for key, a in _keyed(in_a, self._rows_a, slice(None)):
            if waiting[key]:
                yield a, waiting[key].popleft()

    def _beyond(self, first: list[Vertex], side: int, surplus: Counter[int]) -> dict[Vertex, float]:
        """Return the nearest free vertices on one side, with their distances."""
        distances = dict.fromkeys(self._free(first), 0.0)
        queue = deque(distances)
        is_long = self._bridge_count <= _MAX_LONG_BRIDGES
        while queue and len(distances) < (_BRIDGE_VERTICES if is_long else _SHORT_BRIDGE_VERTICES):
            vertex = queue.popleft()
            neighbours = vertex.sources if side == BEFORE else vertex.users
            step = _SURPLUS_DISTANCE if vertex.form in surplus else 1
            for neighbour in self._free(neighbours[:_BRIDGE_VERTICES]):
                if neighbour not in distances:
                    distances[neighbour] = distances[vertex] + step
                    queue.append(neighbour)
        return distances

    def _bridge(self, gap: _Gap) -> None:
        """Offer the best pair beyond a gap, judged by what lies further on that side."""
        if not (self._free(gap.in_a) and self._free(gap.in_b)):
            return
        self._bridge_count += 1
        in_a = self._beyond(gap.in_a, gap.side, self._surplus_a)
        in_b = self._beyond(gap.in_b, gap.side, self._surplus_b)
        columns = [FAMILY, FORM, EXACT, *range(gap.side, gap.side + SIDE_COLUMNS)]
        rows_a = self._rows_a[[vertex.index for vertex in in_a]][:, columns]
        rows_b = self._rows_b[[vertex.index for vertex in in_b]][:, columns]
        equal = rows_a[:, None] == rows_b[None]
        agreement = equal.sum(axis=2)
        distances = np.maximum.outer(list(in_a.values()), list(in_b.values()))
        skews = np.abs(np.subtract.outer(list(in_a.values()), list(in_b.values())))
        penalties = _BRIDGE_PENALTY * (distances + skews / _BRIDGE_VERTICES)
        # A weight of the same shape is evidence enough, since folding changes all around it.
        has_weights = np.array([[bool(vertex.weights)] for vertex in in_a])
        is_alike = (agreement >= _MIN_BRIDGE_AGREEMENT) | (equal[:, :, FORM] & has_weights)
        is_possible = equal[:, :, FAMILY] & is_alike
        scores = np.where(is_possible, agreement - penalties, -np.inf)
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        if is_possible[row, column] and distances[row, column]:
            self._offer(list(in_a)[row], list(in_b)[column], -penalties[row, column])

    def _seed_by_surroundings(self) -> None:
        """Start again in parts that no pair leads to, from vertices like no other."""
        for offset in reversed(range(1, SIDE_COLUMNS)):
            for side in (BEFORE, AFTER):
                columns = [EXACT, side + offset]
                for pair in self._unique_by(self._free(self._a), self._free(self._b), columns):
                    # A lone node between matched ones would only seem to have moved here.
                    if all(self._free(vertex.sources + vertex.users) for vertex in pair):
                        self._offer(*pair)
            self._settle()


def _keyed(
    vertices: list[Vertex], rows: np.ndarray, columns: slice | list[int]
) -> Iterator[tuple[Hashable, Vertex]]:
    """Give each vertex a key, which is equal where these columns are."""
    chosen = rows[[vertex.index for vertex in vertices]][:, columns]
    weights = np.arange(1, 2 * chosen.shape[1], 2, dtype=np.uint64)
    return zip((chosen * weights).sum(axis=1).tolist(), vertices, strict=True)
