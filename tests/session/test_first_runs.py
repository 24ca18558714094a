"""The first run proves a target, and the others wait for it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from runnable_models import opened
from small_models import write_model

from gpux_tui.base.jobs import Job
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.runner import Runner


def test_the_runs_that_waited_for_the_first_one_overlap(monkeypatch):
    project = opened(write_model("(float[1] x) => (float[1] y) { y = Relu(x) }"))
    feeds = {"x": np.ones(1, np.float32)}
    both_waiters = threading.Barrier(2, timeout=10)

    with Runner(project, Job(), CPU_TARGET) as runner:

        def run_on(*_, **__):
            if runner.proven:
                both_waiters.wait()
            else:
                time.sleep(0.05)  # The others arrive meanwhile.
            return {}, 0.0

        monkeypatch.setattr(runner, "_run_on", run_on)
        with ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(lambda _: runner.run(feeds, Job()), range(3)))
    assert answers == [({}, 0.0)] * 3
