"""Predictions with no transport around them."""

import asyncio
import contextlib

import numpy as np
import pytest
from runnable_models import configure, lookup, opened, waiter, workers

from gpux_tui.base.errors import RunError, RunTimeout, Unavailable
from gpux_tui.base.jobs import Job
from gpux_tui.serve.inference.predictor import Predictor


@contextlib.asynccontextmanager
async def started(model, **sections):
    predictor = Predictor(opened(configure(model, **sections)), Job())
    predictor.start()
    try:
        yield predictor
    finally:
        await predictor.retire()


def steps(count):
    return {"x": np.ones((1, 4), np.float32), "trips": np.array(count)}


async def test_it_answers_and_tells_a_bad_request_from_a_full_queue():
    async with started(lookup("m.onnx"), serving={"max_queue": 1, "timeout": 60}) as predictor:
        requests = (predictor.predict({"ids": np.array([n])}) for n in (7, 100, 8))
        good, bad, refused = await asyncio.gather(*requests, return_exceptions=True)
    assert good["y"] == [70]
    assert isinstance(bad, RunError) and 'Gather node "find"' in str(bad)
    assert isinstance(refused, Unavailable)


async def test_a_run_past_the_deadline_is_a_timeout():
    async with started(waiter("m.onnx"), serving={"timeout": 0.2}) as predictor:
        with pytest.raises(RunTimeout):
            await predictor.predict(steps(2**60))


async def test_streams_are_served_as_they_are_timed_in_one_session():
    sections = {"runtime": {"gpu": {"streams": 2}}, "serving": {"timeout": 60}}
    async with started(waiter("m.onnx"), **sections) as predictor:
        endless = asyncio.create_task(predictor.predict(steps(2**60)))
        await asyncio.sleep(0)
        assert (await predictor.predict(steps(1)))["y"].sum() == 4
        assert (endless.done(), len(workers())) == (False, 1)
        endless.cancel()
