"""Benchmarks: the race between targets, its statistics, and the stored results."""
