"""The parts of the task `detect`: boxes, the layouts of outputs, and their comparison."""
