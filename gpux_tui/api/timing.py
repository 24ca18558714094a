"""GPUX's plain benchmark of one loaded model. `bench` is the one that compares."""

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.percentiles import has_enough
from gpux_tui.inputs.casting import Feeds
from gpux_tui.session.runner import Runner


def plain_benchmark(
    runner: Runner, feeds: Feeds, runs: int, warmup: int, job: Job
) -> dict[str, float]:
    """Time a fixed number of runs, and return statistics under the names that GPUX uses."""
    if runs < 1 or warmup < 0:
        raise InputError("A benchmark needs at least one run, and no negative warm-up.")
    # GPUX's callers expect a number for every key, so a weak percentile only gets a warning.
    if not has_enough(runs, 99):
        weak = "p99_time_ms" if has_enough(runs, 95) else "p95_time_ms or p99_time_ms"
        job.warn(f"Do not rely on {weak}: p95 needs 20 runs, and p99 needs 100.")
    total_runs = warmup + runs
    times = runner.time(feeds, job, 0, total_runs, total_runs)[warmup:]
    figures = {
        "mean_time_ms": times.mean(),
        "std_time_ms": times.std(),
        "min_time_ms": times.min(),
        "max_time_ms": times.max(),
        "median_time_ms": np.median(times),
        "p95_time_ms": np.percentile(times, 95),
        "p99_time_ms": np.percentile(times, 99),
        "throughput_fps": 1000 / times.mean(),
    }
    return {name: float(figure) for name, figure in figures.items()}
