"""One module for each pane."""

from gpux_tui.ui.panes.bench import BenchPane
from gpux_tui.ui.panes.config import ConfigPane
from gpux_tui.ui.panes.hardware import HardwarePane
from gpux_tui.ui.panes.model import ModelPane
from gpux_tui.ui.panes.run import RunPane
from gpux_tui.ui.panes.serve import ServePane
from gpux_tui.ui.panes.tune import TunePane

__all__ = [
    "PANE_TYPES",
    "BenchPane",
    "ConfigPane",
    "HardwarePane",
    "ModelPane",
    "RunPane",
    "ServePane",
    "TunePane",
]

PANE_TYPES = {
    "hardware": HardwarePane,
    "model": ModelPane,
    "config": ConfigPane,
    "bench": BenchPane,
    "run": RunPane,
    "serve": ServePane,
    "tune": TunePane,
}
