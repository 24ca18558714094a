"""What a pane does, a command does too."""

import numpy as np
import onnx
import pytest
import typer
from onnx import numpy_helper
from runnable_models import opened, scaler
from support import gpux

from gpux_tui.cli import commands
from gpux_tui.config.completion import completions_at


def test_help_lists_every_command_once_under_its_job():
    grouped = [name for names in commands.HELP_SECTIONS.values() for name in names]
    assert sorted(grouped) == sorted(typer.main.get_command(commands.app).commands)
    assert "Serve and ship:\n  serve " in gpux("--help").out


def test_weight_statistics(digits):
    stored = {each.name: each for each in onnx.load(digits / "model.onnx").graph.initializer}
    found = gpux("inspect", digits, "--weights", "--json").json["weights"]
    assert {each["name"] for each in found} == set(stored)
    for each in found:
        values = numpy_helper.to_array(stored[each["name"]])
        figures = [each[name] for name in ("minimum", "maximum", "mean")]
        assert figures == pytest.approx([values.min(), values.max(), np.mean(values)], abs=1e-6)
    shown = gpux("inspect", digits, "--weights", "--find", "conv1/Conv").out
    assert "conv1.weight" in shown and "hidden.weight" not in shown


def test_validate_applies_the_quick_fixes_and_fills_the_inputs(digits):
    config = digits / "gpux.yml"
    good = config.read_text()
    config.write_text(good.replace("backend:", "backnd:").replace("float32", "int64"))
    assert (gpux("validate", digits, "--fix").status, config.read_text()) == (0, good)
    config.write_text(good[: good.index("inputs:")])
    assert gpux("validate", digits, "--fill").status == 0
    assert opened(digits).config.inputs["image"].shape == ["batch", 1, 8, 8]


@pytest.mark.slow
def test_bench_writes_only_a_winner():
    slow, fast = scaler("slow.onnx", trips=300), scaler("fast.onnx")
    briefly = ("--runs", 12, "--warmup", 1, "--write")
    assert "not changed" in gpux("bench", slow, "-t", "cpu", *briefly).err
    assert gpux("bench", slow, "-t", "cpu", "-t", f"cpu:model={fast}", *briefly).status == 0
    assert opened(slow).target.model.endswith("fast.onnx")


def test_completion_skips_the_keys_that_are_written():
    lines = [
        "runtime:",
        "  gpu:",
        "    threads: 1",
        "    ",
        "    # spin: x",
        "    io: host",
        "  timeout: 1",
    ]
    offered = [text for text, _ in completions_at(lines, 3, 4, None, None).choices]
    assert {"spin: ", "backend: "} <= set(offered) and not {"threads: ", "io: "} & set(offered)
    listed = ["inputs:", "  - name: a", "    ", "  - type: bool"]
    offered = [text for text, _ in completions_at(listed, 2, 4, None, None).choices]
    assert "type: " in offered and "name: " not in offered
