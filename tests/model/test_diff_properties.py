"""Random graphs with planted edits, under every way of naming and ordering their nodes."""

import copy
import random
import sys

import pytest
from edited_graphs import (
    EXPECTED_KINDS,
    NAMINGS,
    SHAPES,
    add,
    chain,
    disguised_diff,
    edited,
    layers,
    plant,
    tangle,
)

by_shape = pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.__name__)


def described(diff):
    return [(found.kind, found.name, found.summary) for found in diff.differences]


@by_shape
def test_a_renamed_and_reordered_copy_is_the_same(shape):
    generator = random.Random(1)
    for naming in NAMINGS:
        steps = shape(generator, 40)
        assert disguised_diff(steps, steps, naming, generator).is_same, naming


@by_shape
def test_one_edit_is_one_difference(shape):
    generator = random.Random(2)
    for edit, kind in EXPECTED_KINDS.items():
        for naming in NAMINGS:
            before = shape(generator, generator.choice([4, 12, 32]))
            after, name = edited(before, edit, generator)
            if after is None:
                continue
            found = described(disguised_diff(before, after, naming, generator))
            assert [item[0] for item in found] == [kind], (edit, naming, found)
            if naming == "kept":
                assert found[0][1] == name


@pytest.mark.parametrize("edit", ["insert", "operator"])
def test_edits_far_apart_in_a_nameless_chain_of_one_operator(edit):
    before = []
    for _ in range(160):
        add(before, "Relu", before[-1].name if before else "x")
    after = copy.deepcopy(before)
    generator = random.Random(3)
    for index in (120, 80, 40):
        plant(after, edit, index, generator)
    found = described(disguised_diff(before, after, "none", generator))
    assert [item[0] for item in found] == [EXPECTED_KINDS[edit]] * 3


def test_one_more_identical_layer_is_only_added():
    before, after = (layers(random.Random(0), size) for size in (47, 56))
    diff = disguised_diff(before, after, "none", random.Random(4))
    assert [item[0] for item in described(diff)] == ["added"] * 9


def test_every_node_of_unrelated_graphs_is_matched_or_listed_once():
    generator = random.Random(5)
    for shape in SHAPES:
        diff = disguised_diff(tangle(generator, 30), shape(generator, 30), "shifted", generator)
        unmatched = [found for found in diff.differences if found.kind != "changed"]
        in_a = [*diff.partners, *(node for found in unmatched for node in found.a)]
        in_b = [*diff.partners.values(), *(node for found in unmatched for node in found.b)]
        for nodes, model in ((in_a, diff.a), (in_b, diff.b)):
            assert sorted(node.index for node in nodes) == list(range(model.node_count))


def test_a_chain_may_be_longer_than_the_limit_of_recursion():
    generator = random.Random(6)
    before = chain(generator, sys.getrecursionlimit() + 100)
    after, _ = edited(before, "remove", generator)
    assert len(disguised_diff(before, after, "none", generator).differences) == 1
