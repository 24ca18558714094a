"""The parts of the Run pane."""
