import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpux_widgets.__main__ import Gallery
from gpux_widgets.boxes import Neighbour, draw_neighbourhood
from gpux_widgets.charts import Chart, Label, Series, bar, draw, draw_labelled, histogram
from gpux_widgets.charts.axes import AxisScale, make_axis
from gpux_widgets.charts.histograms import bin_columns
from gpux_widgets.editor import MarkedEditor
from gpux_widgets.lanes import Lanes
from gpux_widgets.table import Column, LongTable, fit_columns


def test_a_residual_connection_keeps_a_lane():
    lanes = Lanes([[], [0], [1], [0, 2], [3]])
    assert [lanes.draw(row).plain.rstrip() for row in range(5)] == ["•", "├─•", "│ •", "•─╯", "•"]


@given(st.lists(st.lists(st.integers(0, 30), max_size=3), max_size=30))
def test_no_node_sits_on_an_edge_that_passes_it(picks):
    sources = [[pick % row for pick in each] if row else [] for row, each in enumerate(picks)]
    lanes = Lanes(sources, max_lanes=100)
    for row, feeding in enumerate(sources):
        assert lanes.draw(row).plain.count("•") == 1
        for source in feeding:
            for between in range(source + 1, row):
                assert lanes.draw(between).plain[2 * lanes.lane_of[source]] in "│├┤┼"


@given(st.lists(st.text("a層 ", max_size=40), max_size=9), st.integers(16, 120))
def test_boxes_stay_inside_their_width(titles, width):
    neighbours = [Neighbour(title, title) for title in titles]
    lines = draw_neighbourhood("node", neighbours, neighbours[:2], width)
    assert max(line.cell_len for line in lines) <= width
    assert sum("node" in line.plain for line in lines) == 1


def test_an_outlier_is_counted_and_does_not_flatten_the_histogram():
    samples = np.append(np.linspace(1, 2, 200), [500, math.nan])
    chart = histogram("", [("a", 0, samples)])
    assert chart.note == "1 above 2" and max(chart.series[0].x) < 2.1
    assert sum(chart.series[0].y) == 200


@pytest.mark.parametrize("kind", ["line", "points", "bars"])
@given(
    st.lists(st.floats(-1e9, 1e9) | st.sampled_from([math.nan, math.inf]), max_size=6),
    st.booleans(),
)
def test_any_values_are_drawn_within_the_space(kind, values, log):
    lines = draw(Chart("", [Series("a", 0, values, values[::-1])], kind, x_log=log), 30, 8)
    assert len(lines) in (0, 8) and all(line.cell_len <= 30 for line in lines)
    if values and all(0 < value < math.inf for value in values):
        assert lines


def test_bars_and_columns_fit():
    assert [bar(share, 4) for share in (0, 0.3, 2)] == ["    ", "█▎  ", "████"]
    columns = [Column("a", 5, grows=True), Column("b", 5, spare=2), Column("c", 5, spare=1)]
    assert fit_columns(columns, 22) == {0: 8, 1: 5, 2: 5}
    assert fit_columns(columns, 13) == {0: 6, 2: 5}


async def test_the_gallery_runs_by_itself():
    app = Gallery()
    async with app.run_test(size=(100, 40)) as pilot:
        table, editor = app.query_one(LongTable), app.query_one(MarkedEditor)
        await pilot.press("end", "pageup")
        assert table.cursor == 49_999 - table._page_rows
        await pilot.press("tab", "ctrl+space", "down", "tab")
        assert editor.text.startswith("apricot")


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=14),
    st.booleans(),
)
def test_labelled_points_stay_inside_the_chart_and_each_cell_shows_its_label(points, log):
    labels = [Label(str(n), 0, x, y) for n, (x, y) in enumerate(points, 1)]
    chart = Chart("", [], "labelled", x_log=log, labels=labels, x_limit=5)
    lines, cells = draw_labelled(chart, 40, 10)
    assert (len(lines), max(line.cell_len for line in lines)) == (10, 40)
    assert labels[-1] in cells.values()
    assert all(lines[y].plain[x] in f"●{label.text}" for (x, y), label in cells.items())


@given(st.floats(1e-7, 1e7), st.floats(1.05, 1e4), st.integers(3, 8), st.booleans(), st.booleans())
@example(2.5, 4.5, 3, True, False)
def test_ticks_are_round_distinct_and_on_the_axis(low, factor, max_ticks, log, widen):
    scale = AxisScale(log=log)
    ends = scale.position(low), scale.position(low * factor)
    axis = make_axis(*ends, max_ticks, scale, widen)
    assert axis.low <= ends[0] and ends[1] <= axis.high
    assert 2 <= len(set(axis.labels)) == len(axis.labels) <= max_ticks
    for position, label in zip(axis.positions, axis.labels, strict=True):
        assert 0 <= axis.column(position, 100) < 100
        assert float(label) == pytest.approx(10**position if log else position, rel=1e-9, abs=1e-20)


def test_the_ticks_of_the_usual_axes():
    assert make_axis(90.3, 332, 4, AxisScale()).labels == ["100", "200", "300"]
    assert make_axis(-6.05, -2.9, 4, AxisScale(log=True)).labels == [
        "1e-06",
        "1e-05",
        "0.0001",
        "0.001",
    ]
    megabytes = AxisScale(lambda size: f"{size / 2**20:g}", binary=True)
    assert make_axis(2e7, 9e7, 5, megabytes).labels == ["20", "40", "60", "80"]


def test_percentiles_are_marked_where_they_are_and_few_samples_get_wide_bins():
    samples = np.linspace(10, 20, 500)
    chart = histogram("", [("a", 0, samples)], notes={0: [("p50", 15), ("p99", 900)]})
    *_, baseline, ticks = (line.plain for line in draw(chart, 72, 6))
    assert "p50 15 ┴" in baseline and baseline.endswith("p99 900 →")
    assert (ticks.index("14") + ticks.index("16")) / 2 == pytest.approx(
        baseline.index("┴"), abs=1.5
    )
    widths = [bin_columns(np.linspace(30, 70, n), np.ones(n), 100) for n in (20, 500, 50_000)]
    assert widths == [10, 5, 1]
