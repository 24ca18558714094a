"""gpux compare on two graphs: its times, its targets and its reports."""

import shlex
from pathlib import Path

import onnx
import pytest
from small_models import write_model
from support import gpux

from gpux_tui.profile import graph_comparison

HOSTILE = "/block/[red]<b>\x1b[2J|x"


@pytest.fixture
def models():
    """B has one node more, of an operator that no runtime knows."""
    ports = "(float[N,4] x) => (float[N,4] y)"
    write_model(f"{ports} {{ y = Relu(x) }}", "a.onnx")
    model = onnx.load(write_model(f"{ports} {{ r = Relu(x) y = local.Odd(r) }}", "b.onnx"))
    model.graph.node[1].name = HOSTILE
    onnx.save(model, "b.onnx")
    return "a.onnx", "b.onnx"


def test_two_files_compare_without_a_run(models):
    result = gpux("compare", *models, "--no-times", "--json", "-o", "report.md").json
    assert result["ops"] == {"Odd": [0, 1], "Relu": [1, 1]}
    assert [item["name"] for item in result["added"]] == [HOSTILE]
    assert result["removed"] == result["changed"] == result["fused"] == []
    assert sum(scope["added"] for scope in result["scopes"]) == 1
    report = Path("report.md").read_text(encoding="utf-8")
    assert "gpux compare a.onnx b.onnx" in report and "<b>" not in report
    shown = gpux("compare", *models, "--no-times").out
    assert "[red]<b>\\x1b[2J" in shown and "Nodes: 1 added." in shown
    assert gpux("compare", "a.onnx", "a.onnx", "--no-times", "--json").json["same"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.onnx", "Name B too"),
        ("a.onnx run.json", "a.onnx is not a benchmark result"),
        ("a.onnx c.onnx", "There is no file c.onnx"),
        ("a.onnx b.onnx --fail-slower 5", "for two benchmarks"),
        ("a.onnx b.onnx --dim M=2", 'no dynamic dimension "M"'),
        ("a.onnx b.onnx -t cpu -t cpu -t cpu", "at most two"),
        ("a.onnx b.onnx -o b.onnx", "cannot be overwritten"),
    ],
)
def test_a_mistake_is_refused_at_once(models, arguments, message):
    done = gpux("compare", *arguments.split())
    assert done.status != 0 and message in done.err and not done.out


@pytest.mark.parametrize(
    ("limit", "note"),
    [("_MAX_TIMED_NODES", "not timed by default"), ("_TIMING_SECONDS", "given up")],
)
def test_slow_times_do_not_hold_up_the_differences(models, monkeypatch, limit, note):
    monkeypatch.setattr(graph_comparison, limit, 0)
    result = gpux("compare", *models, "--json").json
    assert len(result["added"]) == 1 and note in result["notes"][0]


@pytest.mark.slow
def test_a_model_that_does_not_load_still_compares(models):
    result = gpux("compare", *models, "--dim", "N=3", "--json").json
    assert (result["a"]["dims"], result["b"]["time_ms"]) == ({"N": 3}, None)
    assert len(result["added"]) == 1 and result["notes"][0].startswith("B has no times.")


@pytest.mark.slow
def test_the_optimized_graph_has_times_that_add_up_and_a_command_that_repeats_it(digits):
    result = gpux("compare", digits, "--optimized", "--json", "-o", "report.md").json
    assert any(
        "Conv + Relu" in item["summary"] and all(item["time_ms"]) for item in result["fused"]
    )
    for side, key in enumerate("ab"):
        total = sum(scope["time_ms"][side] or 0 for scope in result["scopes"])
        assert total == pytest.approx(result[key]["time_ms"]) and total > 0
    lines = Path("report.md").read_text(encoding="utf-8").splitlines()
    [command] = [line for line in lines if line.startswith("gpux compare")]
    again = gpux(*shlex.split(command)[1:], "--no-times", "--json").json
    assert again["verdict"] == result["verdict"]
