"""A server's queue of generations, with completions that need no worker."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
import tiny_decoder
from runnable_models import configure, opened

from gpux_tui.base.errors import Unavailable, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.generation.conversations import Conversations
from gpux_tui.generation.language_model import LanguageModel, PromptTooLong
from gpux_tui.model.signature.decoders import read_decoder

TOKEN_BYTES = 2 * tiny_decoder.LAYERS * tiny_decoder.WIDTH * 4
QUESTION = [{"role": "user", "content": "Why?"}]
NEXT_TURN = [*QUESTION, {"role": "assistant", "content": "So."}, {"role": "user", "content": "Oh?"}]


class FakeCompletion:
    """It gives one token, and then goes on until it is finished or cancelled."""

    def __init__(self, capacity=10, is_held=False, error=None):
        self.capacity = capacity
        self.slot = None
        self._error = error
        self.finished = threading.Event()
        if not is_held:
            self.finished.set()

    def run(self, runner, job, on_text, slot):
        self.slot = slot
        on_text("word")
        for _ in range(3000):
            if job.cancelled or self.finished.wait(0.01):
                break
        if self._error:
            raise self._error


@pytest.fixture
def forgotten():
    return []


@pytest.fixture
def open_conversations(tiny, forgotten):
    """Return a function that makes conversations with room for 100 tokens."""

    def open_with(**serving):
        serving = {"cache_memory": 100 * TOKEN_BYTES, "timeout": 60} | serving
        project = opened(configure(tiny / "model.onnx", task="generate", serving=serving))
        runner = SimpleNamespace(
            plan=SimpleNamespace(require_decoder=lambda: read_decoder(project.model)),
            session=SimpleNamespace(forget=forgotten.append),
        )
        return Conversations(LanguageModel(project, Job()), [runner])

    return open_with


async def ask(conversations, completion, messages=()):
    return [text async for text in conversations.answer(completion, messages, lambda: None)]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def hold(conversations, capacity):
    completion = FakeCompletion(capacity, is_held=True)
    task = asyncio.create_task(ask(conversations, completion))
    await until(lambda: completion.slot)
    return completion, task


async def test_only_the_next_turn_gets_the_cache_of_a_conversation(open_conversations):
    conversations = open_conversations()
    first, stranger, second, retry = (FakeCompletion() for _ in range(4))
    assert await ask(conversations, first, QUESTION) == ["word"]
    await ask(conversations, stranger, [{"role": "user", "content": "How?"}, *NEXT_TURN[1:]])
    await ask(conversations, second, NEXT_TURN)
    await ask(conversations, retry, NEXT_TURN)
    assert second.slot == first.slot
    assert len({first.slot, stranger.slot, retry.slot}) == 3


async def test_the_cache_of_a_text_or_of_a_failed_turn_is_forgotten(open_conversations, forgotten):
    conversations = open_conversations()
    text = FakeCompletion()
    failed = FakeCompletion(error=WorkerDied("It crashed."))
    await ask(conversations, text)
    with pytest.raises(WorkerDied):
        await ask(conversations, failed, QUESTION)
    assert (conversations.running, conversations.cache_bytes) == (0, 0)
    await until(lambda: sorted(forgotten) == [text.slot, failed.slot])


async def test_a_small_request_does_not_overtake_a_large_one(open_conversations):
    conversations = open_conversations()
    holder, holding = await hold(conversations, 60)
    large = FakeCompletion(100)
    small = FakeCompletion(10)
    waiting = asyncio.gather(ask(conversations, large), ask(conversations, small))
    await until(lambda: conversations.waiting == 2)
    assert (conversations.running, conversations.cache_bytes) == (1, 60 * TOKEN_BYTES)
    holder.finished.set()
    await asyncio.gather(holding, waiting)
    assert holder.slot < large.slot < small.slot


async def test_a_full_queue_and_a_long_wait_are_refused(open_conversations):
    conversations = open_conversations(max_queue=1, timeout=0.2)
    holder, holding = await hold(conversations, 100)
    requests = [ask(conversations, FakeCompletion()) for _ in range(2)]
    late, refused = await asyncio.gather(*requests, return_exceptions=True)
    assert isinstance(late, Unavailable) and "serving.cache_memory" in str(late)
    assert isinstance(refused, Unavailable) and "serving.max_queue" in str(refused)
    assert conversations.waiting == 0
    holder.finished.set()
    await holding
    assert await ask(conversations, FakeCompletion(100)) == ["word"]


async def test_clients_that_leave_give_up_their_turn_and_their_room(open_conversations):
    conversations = open_conversations()
    _, holding = await hold(conversations, 100)
    impatient = FakeCompletion(100)
    leaving = asyncio.create_task(ask(conversations, impatient))
    staying = asyncio.create_task(ask(conversations, FakeCompletion(100)))
    await until(lambda: conversations.waiting == 2)
    leaving.cancel()
    holding.cancel()
    assert await asyncio.wait_for(staying, 20) == ["word"]
    assert (impatient.slot, conversations.waiting, conversations.running) == (None, 0, 0)


def test_an_answer_is_limited_to_the_cache_memory(open_conversations):
    conversations = open_conversations()
    completion = SimpleNamespace(prompt=[1] * 99, max_tokens=50)
    conversations.fit(completion)
    assert completion.max_tokens == 1
    with pytest.raises(PromptTooLong, match="room for only 100"):
        conversations.fit(SimpleNamespace(prompt=[1] * 100, max_tokens=50))
