"""Charts as plain values, and the functions that draw them to text without Textual."""

from gpux_widgets.charts.plotting import Cell, draw, draw_labelled
from gpux_widgets.charts.shares import bar, thin_bar
from gpux_widgets.charts.values import BINS, Chart, Label, Series, histogram

__all__ = [
    "BINS",
    "Cell",
    "Chart",
    "Label",
    "Series",
    "bar",
    "draw",
    "draw_labelled",
    "histogram",
    "thin_bar",
]
