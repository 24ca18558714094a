"""The metrics of tasks. Two targets see the same rows, so their intervals are paired."""
