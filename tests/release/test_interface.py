"""Whatever release 0.1.0 offered to other programs is still there. More may be added."""

import json
from pathlib import Path

import interface
import pytest
from serving import Served
from support import gpux

RELEASED = json.loads(Path(__file__).with_name("interface_of_0_1.json").read_bytes())


def lost(released, today):
    """Both give a list of keys for each name."""
    gone = [name for name in released if name not in today]
    kept = [name for name in released if name in today]
    return gone + [f"{name}: {k}" for name in kept for k in released[name] if k not in today[name]]


def test_commands_take_the_same_arguments():
    today = interface.commands()
    assert RELEASED["commands"].keys() - today.keys() == set()
    for name, command in RELEASED["commands"].items():
        old, new = command["arguments"], today[name]["arguments"]
        # Arguments go by position, so their names are free to change.
        assert len(new) >= len(old), name
        for index, argument in enumerate(new):
            was_required = index < len(old) and not old[index].endswith("=")
            assert was_required or argument.endswith("="), f"{name} now needs {argument}"


def test_commands_take_the_same_flags():
    today = interface.commands()
    for name, command in RELEASED["commands"].items():
        old, new = command["flags"], today[name]["flags"]
        assert old.keys() - new.keys() == set(), name
        for flag, traits in new.items():
            before = old.get(flag, [])
            assert "required" in before or "required" not in traits, f"{name} now needs {flag}"
            assert "repeats" in traits or "repeats" not in before, f"{name} {flag}"
            if flag in old:
                assert ("takes a value" in traits) == ("takes a value" in before), f"{name} {flag}"


@pytest.mark.slow
def test_json_output_has_the_same_keys():
    def printed(*arguments):
        outcome = gpux(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    assert lost(RELEASED["json"], interface.json_keys(printed)) == []


def test_the_server_has_the_same_routes_and_keys(tmp_path):
    with Served(interface.save_model(tmp_path / "model.onnx")) as served:
        assert lost(RELEASED["routes"], interface.routes(served.http)) == []


def test_the_config_has_the_same_keys_and_choices():
    assert set(RELEASED["config"]) - interface.config_keys(gpux("schema").json) == set()


def takes_the_same_calls(old, new):
    """Parameters may be added, or gain a default. They may not move, go or become required."""

    def by_position(parameters):
        return [name.rstrip("=") for name in parameters if not name.startswith("*")]

    def by_name(parameters):
        return {name.removeprefix("*,").rstrip("="): name.endswith("=") for name in parameters}

    before, now = by_name(old), by_name(new)
    required = {name for name, has_default in now.items() if not has_default} - {"*", "**"}
    return (
        by_position(new)[: len(by_position(old))] == by_position(old)
        and before.keys() <= now.keys()
        and not any(before.get(name, True) for name in required)
    )


def test_python_has_the_same_names_and_parameters():
    today = interface.python_names()
    assert RELEASED["python"].keys() - today.keys() == set()
    for name, old in RELEASED["python"].items():
        new = today[name]
        assert (old is None) == (new is None), f"{name} is a method in only one release"
        assert old is None or takes_the_same_calls(old, new), f"{name} took {old}, and takes {new}"
