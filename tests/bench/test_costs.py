"""Processor time and memory as goals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from race_rows import result_of, steady
from runnable_models import I64, configure, node, opened, port, save
from support import gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.bench.comparison import compare
from gpux_tui.bench.report import column_names, row_details, verdict_text
from gpux_tui.bench.statistics import judge_rows, summarise_row
from gpux_tui.predict.shape_sequence import shortened


def on_cores(name, milliseconds, cores, **fields):
    row = steady(name, milliseconds, **fields)
    for piece in row.slices:
        piece.cpu_ns = cores * piece.elapsed_ns
    summarise_row(row, 1)
    return row


def test_the_goal_cpu_prefers_a_slower_target_on_fewer_cores():
    rows = [on_cores("cpu", 1, 4, idle_cores=3), on_cores("cpu:threads=1", 2, 1)]
    assert [row.cpu_ms for row in rows] == [4, 2]
    assert judge_rows(rows, "latency") == "cpu"
    assert judge_rows(rows, "cpu") == "cpu:threads=1"
    assert verdict_text(rows[1]) == "2.00× less CPU"
    assert "on 4.0 cores. Idle threads then spin on 3.0; try spin=false" in row_details(rows[0])[-1]
    assert "speed-up" not in column_names(result_of(*rows, goal="cpu"))


def test_runs_are_compared_by_processor_time_only_if_both_have_it():
    before = result_of(on_cores("cpu", 1, 1), goal="cpu")
    (change,) = compare(before, result_of(on_cores("cpu", 1, 2))).targets
    assert (change.fails(50), change.summary) == (True, "+100.0% ±5% more CPU")
    with pytest.raises(GpuxError, match="no figures for the goal"):
        compare(before, result_of(steady("cpu", 1)))


@settings(max_examples=40)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=200), st.booleans())
def test_a_short_sequence_keeps_the_order_and_the_largest_row(lengths, is_sorted):
    lengths = sorted(lengths) if is_sorted else lengths
    rows = [{"x": np.full((1, length), index)} for index, length in enumerate(lengths)]
    kept = [feeds["x"] for feeds in shortened(iter(rows), 5)]
    indices = [x[0, 0] for x in kept]
    assert (indices == sorted(indices), len(kept) <= 10) == (True, True)
    assert max(x.size for x in kept) == max(lengths)


@pytest.mark.slow
def test_memory_is_measured_over_every_shape_of_the_data(tmp_path):
    """The model squares its input's length, and only one row in 600 is long."""
    nodes = [
        node("Cast", ["ids"], ["row"], to=1),
        node("Transpose", ["row"], ["column"]),
        node("Add", ["column", "row"], ["square"]),
        node("ReduceMax", ["square"], ["y"]),
    ]
    model = save("m.onnx", nodes, [port("ids", I64, [1, "length"])], [port("y", 1, [1, 1])])
    lengths = [5000 if index == 301 else 2 + index % 7 for index in range(600)]
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"ids": {[1] * n}}}\n' for n in lengths))
    project = opened(configure(model)).location.config_path
    options = ("--data", "rows.jsonl", "--goal", "memory", "--budget", 0.02, "--json")
    found = gpux("bench", project, "-t", "cpu", "-t", "cpu:arena=false", *options).json
    pooled, freed = (row["growth"] for row in found["targets"])
    assert pooled["after_bytes"] - pooled["before_bytes"] > 90e6
    assert freed["after_bytes"] - freed["before_bytes"] < 30e6
    for row in found["targets"]:
        assert row["peak_memory_bytes"] > row["growth"]["before_bytes"] + 90e6
        assert (row["goal"], row["cpu_ms"] > 0) == ("memory", True)
