"""Hashes of what lies before and after each vertex, which tell how alike two vertices are.

Each vertex has one row of hashes. The more columns two rows share, the further their surroundings
agree. No hash depends on a name or on the order of the nodes in the file.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gpux_tui.model.diff.wiring import COMMUTATIVE, Vertex

_RADII = (1, 2, 3, 5, 8, 13)
# A row starts with the vertex's own labels. Then come the hashes of what lies before it, and of
# what lies after it: at each radius by forms and by exact labels, and once without a limit.
FAMILY = 0
FORM = 1
EXACT = 2
SIDE_COLUMNS = 2 * len(_RADII) + 1
BEFORE = 3
AFTER = BEFORE + SIDE_COLUMNS
_UNORDERED = {*COMMUTATIVE, "Concat"}  # A Concat's inputs move along when one is taken out.


def _mixed(values: np.ndarray) -> np.ndarray:
    """Scramble 64-bit numbers, as SplitMix64 does, so that their sums seldom collide."""
    mixed = values.copy()
    mixed += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed


def _edges(vertices: Sequence[Vertex]) -> np.ndarray:
    """Return four rows: each edge's source, user, source's output and user's position."""
    numbers: list[int] = []
    for vertex in vertices:
        for position, operand in enumerate(vertex.operands):
            if operand.source:
                numbers += (operand.source.index, vertex.index, operand.output, position)
    return np.array(numbers, np.int64).reshape(-1, 4).T


def _near_hashes(
    labels: np.ndarray, neighbours: np.ndarray, owners: np.ndarray, edge_labels: np.ndarray
) -> list[np.ndarray]:
    """Hash each vertex's neighbours in one direction, and theirs, out to each radius."""
    columns = []
    around = np.zeros_like(labels)
    for radius in range(1, _RADII[-1] + 1):
        passed_on = _mixed(labels + around)
        around = np.zeros_like(labels)
        np.add.at(around, owners, _mixed(passed_on[neighbours] + edge_labels))
        if radius in _RADII:
            columns.append(around)
    return columns


def _far_hashes(labels: list[int], edges: np.ndarray) -> np.ndarray:
    """Hash all that lies in one direction. An edge must come after those of its neighbour."""
    hashes = [0] * len(labels)
    for neighbour, owner, output, position in zip(*edges.tolist(), strict=True):
        hashes[owner] += hash((hashes[neighbour], labels[neighbour], output, position))
    return np.array([hash(total) for total in hashes], np.int64).view(np.uint64)


def surroundings(vertices: Sequence[Vertex], marks: Mapping[Vertex, int]) -> np.ndarray:
    """Return a row for each vertex. `marks` tells apart the ports whose partners are known."""
    families = np.array([vertex.family for vertex in vertices], np.uint64)
    forms = [hash((vertex.form, marks.get(vertex, 0))) for vertex in vertices]
    exacts = [hash((vertex.exact, marks.get(vertex, 0))) for vertex in vertices]
    own = [np.array(labels, np.int64).view(np.uint64) for labels in (forms, exacts)]
    edges = _edges(vertices)
    sources, users, outputs, positions = edges
    is_ordered = np.array([vertex.op not in _UNORDERED for vertex in vertices], bool)
    ordered_positions = np.where(is_ordered[users], positions, 0)
    edge_labels = _mixed(_mixed(outputs.astype(np.uint64)) + ordered_positions.astype(np.uint64))

    columns = [families, *own]
    for labels in own:
        columns += _near_hashes(labels, sources, users, edge_labels)
    columns.append(_far_hashes(exacts, edges))
    for labels in own:
        columns += _near_hashes(labels, users, sources, edge_labels)
    backward_edges = edges[[1, 0, 2, 3], ::-1]
    columns.append(_far_hashes(exacts, backward_edges))
    return np.stack(columns, axis=1)
