"""The targets between a reference and a target."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpux_tui.causes.changes import changes_between
from gpux_tui.providers.targets import parse_target

SETTINGS = ["threads=1", "spin=false", "optimize=basic", "model=b.onnx", "variant=int8"]
SETTINGS += ["precision=fp16", "arena=false", "session.a=1", "session.b=1"]


def way(reference, target, route):
    changes = changes_between(parse_target(reference), parse_target(target), route, ("a", "b"))
    return [(change.kind, str(change.target)) for change in changes]


def test_the_runtime_changes_before_the_provider_and_its_settings_after():
    assert way("cpu", "openvino:threads=1,model=b.onnx", "environment first") == [
        ("environment", "cpu@b"),
        ("provider", "openvino"),
        ("model", "openvino:model=b.onnx"),
        ("threads", "openvino:model=b.onnx,threads=1"),
    ]


def test_a_setting_that_the_other_provider_lacks_is_dropped_first():
    assert way("openvino:num_streams=2,threads=1", "cpu:threads=1", "provider first") == [
        ("option", "openvino:threads=1"),
        ("provider", "cpu@a:threads=1"),
        ("environment", "cpu:threads=1"),
    ]


def test_another_runtime_takes_its_own_file():
    assert way("cpu:variant=int8", "torch:model=m.pt2", "together") == [
        ("variant", "cpu"),
        ("provider", "torch:model=m.pt2"),
    ]


@pytest.mark.parametrize("trusted", [True, False])
def test_a_file_keeps_the_trust_of_whoever_named_it(trusted):
    reference = replace(parse_target("torch:model=a.pt2"), trusted=not trusted)
    target = replace(parse_target("torch:model=b.pt2,threads=1"), trusted=trusted)
    changes = changes_between(reference, target, "same environment", ("a", "a"))
    assert [change.target.trusted for change in changes] == [trusted, trusted]


@given(st.sets(st.sampled_from(SETTINGS)), st.sets(st.sampled_from(SETTINGS)))
def test_each_change_alters_one_thing_and_the_last_reaches_the_target(first, second):
    def words(target):
        return set(filter(None, str(target).partition(":")[2].split(",")))

    reference, target = (parse_target("cpu:" + ",".join(sorted(each))) for each in (first, second))
    altered = []
    before = reference
    for change in changes_between(reference, target, "same environment", ("a", "a")):
        step = words(before) ^ words(change.target)
        assert len(step) == 1 or step == {"variant=int8", "precision=fp16"}
        assert all(word in change.name for word in step)
        altered += step
        before = change.target
    assert before == target
    assert sorted(altered) == sorted(first ^ second)
