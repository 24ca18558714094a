"""Texts of different lengths in one run, and long lists among other clients."""

import asyncio
import contextlib
import time

import numpy as np
import pytest
from task_models import VECTORS, embedder, reviews, sentiment

from gpux_tui.base.jobs import Job
from gpux_tui.inputs.text.feeds import encode_texts
from gpux_tui.serve.inference.predictor import Predictor

SERVING = "serving: {batch_size: 8, timeout: 60}\nruntime: {gpu: {streams: 1}}"


@contextlib.asynccontextmanager
async def started(project):
    predictor = Predictor(project, Job(on_warning=(warnings := []).append))
    predictor.start((batches := []).append)
    try:
        yield predictor, batches, warnings
    finally:
        await predictor.retire()


async def answer(predictor, texts):
    async def read():
        return predictor.task, texts

    return (await predictor.answer(read, time.monotonic() + 60, Job())).predictions


async def test_padded_requests_get_their_own_outputs_at_their_own_length():
    async with started(embedder(SERVING)) as (predictor, batches, _):
        texts = ["good", "bad film", "very odd film", "good " * 40]
        requests = [encode_texts(predictor.project, [text]) for text in texts]
        answers = await asyncio.gather(*map(predictor.predict, requests))
    assert batches == [3, 1]
    for feeds, outputs in zip(requests, answers, strict=True):
        np.testing.assert_array_equal(outputs["last_hidden_state"], VECTORS[feeds["input_ids"]])


async def test_a_row_that_begins_with_padding_is_not_padded_further():
    async with started(embedder(SERVING)) as (predictor, batches, _):
        requests = [encode_texts(predictor.project, [text]) for text in ("good", "bad film")]
        requests[0]["attention_mask"] *= 0
        await asyncio.gather(*map(predictor.predict, requests))
    assert batches == [1, 1]


@pytest.mark.parametrize("tolerance", ["{}", "{atol: 1000}"])
async def test_a_model_that_ignores_its_mask_is_batched_only_at_equal_lengths(tolerance):
    project = sentiment(f"{SERVING}\ntolerance: {tolerance}", masks=False)
    async with started(project) as (predictor, batches, warnings):
        requests = [encode_texts(project, [text]) for text in ("good", "bad film", "odd")]
        answers = await asyncio.gather(*map(predictor.predict, requests))
    assert batches == [2, 1] and "Only texts of the same length" in warnings[0]
    np.testing.assert_allclose(answers[0]["logits"], [[0.1, 1]])


async def test_a_long_list_lets_other_clients_in_between_its_batches():
    async with started(sentiment(SERVING)) as (predictor, batches, _):
        rows = reviews(1500)
        long = asyncio.gather(answer(predictor, [text for text, _ in rows]))
        while not batches:
            await asyncio.sleep(0)
        assert predictor.queue_depth <= 1
        await answer(predictor, ["good"])
        assert sum(batches) < len(rows) / 2
        (answers,) = await long
    assert [["NEG", "POS"][each.chosen] for each in answers] == [label for _, label in rows]
    assert max(batches) == 8


async def test_a_list_that_is_cancelled_stops_running():
    async with started(sentiment(SERVING)) as (predictor, batches, _):
        texts = [text for text, _ in reviews(5000)]
        long = asyncio.create_task(answer(predictor, texts))
        while not batches:
            await asyncio.sleep(0)
        long.cancel()
        await answer(predictor, ["bad"])
        assert predictor.queue_depth == 0 and sum(batches) < 100
