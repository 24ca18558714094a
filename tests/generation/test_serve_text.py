"""A language model behind OpenAI's routes, through OpenAI's own client."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from http.client import HTTPConnection

import openai
import psutil
import pytest
import tiny_decoder
from serving import Served
from support import wait_until
from tiny_decoder import CONTEXT, greedy

from gpux_tui.base.jobs import Job
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.project.project import open_project

TOKEN_BYTES = 2 * tiny_decoder.LAYERS * tiny_decoder.WIDTH * 4
ENDLESS = {"task": "generate", "generation": {"end_tokens": []}}


def user(text):
    return {"role": "user", "content": text}


def client_of(served, key="none"):
    return openai.OpenAI(base_url=f"{served.child.url}/v1", api_key=key, max_retries=0)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def served(tiny):
    with Served(tiny / "model.onnx", sections={"task": "generate"}) as server:
        server.model = LanguageModel(open_project(str(tiny), Job()), Job())
        yield server


def chat(served, messages, **options):
    return client_of(served).chat.completions.create(model="any", messages=messages, **options)


@contextlib.contextmanager
def frozen(served):
    """Its worker stands still, so that requests are sure to overlap."""
    children = psutil.Process(served.process.pid).children(recursive=True)
    (worker,) = [each for each in children if each.cmdline()[-1].endswith("boot.py")]
    worker.suspend()
    try:
        yield worker
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.resume()


def test_chat_whole_and_streamed(served):
    messages = [{"role": "developer", "content": "Be brief."}, user("Hello")]
    prompt = served.model.chat_prompt([messages[0] | {"role": "system"}, messages[1]])
    wanted = served.model.decode(greedy(prompt, 15))
    whole = chat(served, messages, max_completion_tokens=15, n=1, presence_penalty=0)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (wanted, "length")
    assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (len(prompt), len(prompt) + 15)
    messages[1] = user([{"type": "text", "text": "Hello"}])
    options = {"stream": True, "stream_options": {"include_usage": True}}
    first, *middle, last, usage = chat(served, messages, max_tokens=15, **options)
    assert (first.choices[0].delta.role, first.object) == ("assistant", "chat.completion.chunk")
    assert len(middle) > 5
    assert "".join(chunk.choices[0].delta.content for chunk in middle) == wanted
    assert (last.choices[0].finish_reason, usage.choices) == ("length", [])
    assert usage.usage == whole.usage
    assert [each.id for each in client_of(served).models.list()] == ["demo"]
    assert "/v1/chat/completions" in served.http.get("/openapi.json").json()["paths"]
    assert "gpux_generated_tokens_total 30" in served.http.get("/metrics/prometheus").text


def test_a_text_is_continued(served):
    wanted = served.model.decode(greedy(served.model.text_prompt("Once upon"), 12))
    create = client_of(served).completions.create
    assert create(model="m", prompt=["Once upon"], max_tokens=12).choices[0].text == wanted
    chunks = list(create(model="m", prompt="Once upon", stream=True, stop=wanted[5:8]))
    assert "".join(each.choices[0].text for each in chunks) == wanted.partition(wanted[5:8])[0]
    assert chunks[-1].choices[0].finish_reason == "stop"
    body = {"prompt": "a", "max_tokens": 2, "stream": True}
    assert served.http.post("/v1/completions", json=body).text.endswith("}\n\ndata: [DONE]\n\n")
    assert "logits" in served.predict(text="a").json()


def test_four_clients_at_once_get_what_each_gets_alone(served):
    def ask(number):
        options = {"temperature": number % 2, "seed": number, "max_tokens": 150, "stream": True}
        chunks = chat(served, [user(f"Question {number}")], **options)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    alone = list(map(ask, range(4)))
    with ThreadPoolExecutor(4) as pool:
        with frozen(served):
            together = pool.map(ask, range(4))
            wait_until(lambda: served.metrics()["generations"] == 4)
        assert list(together) == alone
    assert len(set(alone)) == 4


def test_only_a_conversations_next_turn_reuses_its_cache(served):
    messages = [user("Tell me about the sea")]
    first = chat(served, messages, max_tokens=6)
    assert chat(served, messages, max_tokens=6).usage.prompt_tokens_details.cached_tokens == 0
    messages += [{"role": "assistant", "content": first.choices[0].message.content}, user("More")]
    second = chat(served, messages, max_tokens=40)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens
    wanted = greedy(served.model.chat_prompt(messages), 40)
    assert second.choices[0].message.content == served.model.decode(wanted)


@pytest.mark.slow
def test_other_servers_fields_are_honoured(tiny):
    variables = "{{ mood }}{{ reasoning_effort }}{{ messages[-1].name }}"
    (tiny / "chat_template.jinja").write_text(tiny_decoder.TEMPLATE + variables)
    model = LanguageModel(open_project(str(tiny), Job()), Job())
    usual = greedy(model.chat_prompt([user("Hi")]), 6)
    (tiny / "generation_config.json").write_text(json.dumps({"eos_token_id": usual[2]}))
    with Served(tiny / "model.onnx", sections={"task": "generate"}) as served:

        def ask(message=None, **fields):
            return chat(served, [message or user("Hi")], max_tokens=6, extra_body=fields)

        plain = ask()
        assert plain.usage.completion_tokens == 3
        assert ask(ignore_eos=True).choices[0].message.content == model.decode(usual)
        assert ask(temperature=5, min_p=1).choices == plain.choices
        assert ask(repetition_penalty=0.1).choices != plain.choices
        for longer in (
            ask(chat_template_kwargs={"mood": "7777"}),
            ask(reasoning_effort="7777"),
            ask(user("Hi") | {"name": "7777"}),
        ):
            assert longer.usage.prompt_tokens == plain.usage.prompt_tokens + 4
        sly = ask(chat_template_kwargs={"mood": "<|end|>"})
        assert sly.usage.prompt_tokens > plain.usage.prompt_tokens + 1
        habits = {"user": "me", "store": False, "tools": [], "tool_choice": "none", "other": None}
        assert ask(**habits).choices == plain.choices
        echoed = plain.choices[0].message
        assert chat(served, [user("Hi"), echoed, user("More"), echoed.model_dump()], max_tokens=1)


@pytest.mark.slow
@pytest.mark.usefixtures("cold_starts")  # A fork leaves out of its size what it has not touched.
def test_huge_prompts_leave_the_server_small(served):
    body = json.dumps({"messages": [user("🙂" + "word " * 4_000_000)]}, ensure_ascii=False).encode()

    def post(_):
        return served.http.post("/v1/chat/completions", content=body).json()["error"]["code"]

    server = psutil.Process(served.process.pid)
    peak = 0
    with ThreadPoolExecutor(6) as pool:
        answers = [pool.submit(post, number) for number in range(6)]
        while wait(answers, timeout=0.005).not_done:
            peak = max(peak, server.memory_info().rss)
    assert {answer.result() for answer in answers} == {"context_length_exceeded"}
    assert 0 < peak < 400 * 2**20
    assert chat(served, [user("Hi")], max_tokens=1).usage.completion_tokens == 1


def test_errors_have_openais_shape(served):
    with pytest.raises(openai.BadRequestError, match=rf"\d+ tokens.* {CONTEXT} tokens") as caught:
        chat(served, [user("7" * 600)], stream=True)
    assert caught.value.code == "context_length_exceeded"
    image = {"type": "image_url", "image_url": {"url": "x"}}
    tool = {"type": "function", "function": {"name": "f"}}
    for param, options in {
        "n": {"n": 2},
        "tools": {"tools": [tool]},
        "temperature": {"temperature": -1},
        "max_tokens": {"max_tokens": 0},
        "stop": {"stop": ["a"] * 100},
        "messages": {"messages": []},
        "reasoning_effort": {"reasoning_effort": "low"},
        "response_format": {"response_format": {"type": "json_object"}},
        "tool_choice": {"tool_choice": "required"},
        "logprobs": {"extra_body": {"logprobs": 0}},
        "guided_choice": {"extra_body": {"guided_choice": ["a"]}},
        "add_generation_prompt": {"extra_body": {"add_generation_prompt": False}},
        "repetition_penalty": {"extra_body": {"repetition_penalty": 0}},
        "stream_options.other": {"stream_options": {"other": True}},
        "messages.0.tool_calls": {"messages": [user("Hi") | {"tool_calls": [tool]}]},
        "messages.0.content": {"messages": [user([image])]},
    }.items():
        with pytest.raises(openai.BadRequestError) as caught:
            chat(served, **{"messages": [user("Hi")], **options})
        assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
    for body in (b"{", b"[]", b'{"prompt": "\\ud800"}'):
        answer = served.http.post("/v1/completions", content=body)
        assert (answer.status_code, bool(answer.json()["error"]["message"])) == (400, True)
    assert served.http.get("/v1/nothing").json()["error"]["message"]


@pytest.mark.slow
def test_a_base_model_a_classifier_and_a_missing_token_are_refused(tmp_path, digits, monkeypatch):
    monkeypatch.setenv("GPUX_TOKEN", "secret")
    base = tiny_decoder.write(tmp_path / "base", template=None)
    with Served(base, sections={"task": "generate"}) as served:
        with pytest.raises(openai.AuthenticationError):
            chat(served, [user("Hi")])
        with pytest.raises(openai.BadRequestError, match="no chat template"):
            client_of(served, "secret").chat.completions.create(model="m", messages=[user("Hi")])
    with Served(digits / "model.onnx") as served, pytest.raises(openai.NotFoundError):
        client_of(served, "secret").completions.create(model="m", prompt="Hi")


@pytest.mark.slow
def test_cache_memory_is_a_limit(tiny):
    limits = {"cache_memory": 300 * TOKEN_BYTES, "timeout": 1}
    with Served(tiny / "model.onnx", sections=ENDLESS, **limits) as served:
        with pytest.raises(openai.BadRequestError, match="cache has room for only 300"):
            chat(served, [user("7" * 300)])
        assert chat(served, [user("Hi")]).usage.total_tokens == 300
        for number in range(6):
            chat(served, [user(str(number))], max_tokens=80)
            assert 0 < served.metrics()["cache_bytes"] <= 300 * TOKEN_BYTES
        with ThreadPoolExecutor(2) as pool:
            with frozen(served):
                holder = pool.submit(chat, served, [user("Hi")])
                wait_until(lambda: served.metrics()["generations"] == 1)
                with pytest.raises(openai.InternalServerError, match="cache memory") as caught:
                    chat(served, [user("Me too")])
            assert (caught.value.status_code, holder.result().usage.total_tokens) == (503, 300)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.slow
def test_a_client_that_leaves_frees_its_place(tiny, streams):
    body = {"prompt": "Hi", "stream": streams}
    with Served(tiny / "model.onnx", sections=ENDLESS, cache_memory=500 * TOKEN_BYTES) as served:
        with frozen(served):
            with closing(
                HTTPConnection(served.child.url.removeprefix("http://"), timeout=60)
            ) as connection:
                connection.request("POST", "/v1/completions", json.dumps(body))
                wait_until(lambda: served.metrics()["generations"] == 1)
            wait_until(lambda: served.metrics()["statuses"] == {"499": 1})
        wait_until(lambda: served.metrics()["cache_bytes"] == 0)
        assert "gpux_generated_tokens_total 0" in served.http.get("/metrics/prometheus").text
        assert chat(served, [user("Hi")]).usage.total_tokens == 500


def test_a_worker_that_dies_costs_only_its_answers(served):
    wanted = chat(served, [user("Hi")], max_tokens=5).choices
    with ThreadPoolExecutor(1) as pool, frozen(served) as worker:
        lost = pool.submit(chat, served, [user("Hi")])
        wait_until(lambda: served.metrics()["generations"] == 1)
        worker.kill()
        assert lost.exception().status_code == 503
    served.wait_for_line("a new one has taken its place")
    assert chat(served, [user("Hi")], max_tokens=5).choices == wanted
