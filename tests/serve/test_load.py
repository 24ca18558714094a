"""Load tests. What depends on real timing is in benchmarks/capacity.py."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_server import known_server
from runnable_models import configure, opened, workers
from serving import Served
from support import gpux
from task_models import embedder, pair_scorer, write_rows

from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.serve.calls import Call
from gpux_tui.serve.curl import curl_line, example_call
from gpux_tui.serve.load.measuring import LoadResult
from gpux_tui.serve.load.report import conclusion
from gpux_tui.serve.load.search import bounds, next_rate
from gpux_tui.serve.load.steps import RequestTimes, arrivals, summarise
from gpux_tui.serve.samples import project_sample

BRIEFLY = ("--rate", 40, "--budget", 0.25, "--json")


def outcome(due, done, woke=None, sent=None, busy=0.1):
    woke = due if woke is None else woke
    sent = woke if sent is None else sent
    status = np.full(len(due), 200)
    return RequestTimes(woke, sent, done, status, done.max(), cpu_share=busy, first_error=None)


def one_at_a_time(due, seconds):
    return seconds * np.arange(1, len(due) + 1) + np.maximum.accumulate(
        due - seconds * np.arange(len(due))
    )


def test_arrivals_are_poisson_at_the_exact_rate():
    gaps = np.diff(due := arrivals(500, 40, 0))
    assert len(due) == 20_000 and due[-1] < 40
    assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.03)


def searched(seconds, p99_ms, seed, disturbed=None):
    steps = []
    while rate := next_rate(steps, 1000 * seconds, p99_ms):
        due = arrivals(rate, 600 * seconds, seed + len(steps))
        slowness = 3 if len(steps) == disturbed else 1
        done = one_at_a_time(due, slowness * seconds)
        steps.append(summarise(rate, due, outcome(due, done), p99_ms))
        assert len(steps) < 25
    return bounds(steps)[0].rate


@settings(max_examples=40)
@given(
    st.floats(0.001, 0.1), st.sampled_from([None, 50]), st.integers(0, 99), st.none() | st.just(0)
)
def test_the_search_finds_the_capacity_of_a_queue(seconds, times, seed, disturbed):
    found = searched(seconds, times and 1000 * seconds * times, seed, disturbed)
    assert found * seconds == pytest.approx(1, rel=0.15)


def test_a_tight_p99_holds_at_a_lower_rate():
    assert 20 < searched(0.01, 40, 0) < 60


def test_the_generator_is_blamed_only_for_its_own_delays():
    due = arrivals(1000, 2, 0)

    def limit(**times):
        return summarise(1000, due, outcome(due, **times), 50).generator_limit

    assert limit(done=one_at_a_time(due, 0.002)) is None
    assert "enough CPU time" in limit(woke=1.5 * due, done=1.5 * due + 0.001)
    assert "whole core" in limit(done=due + 0.1, busy=0.99)
    assert "connections" in limit(sent=2 * due, done=2 * due + 1)
    assert limit(sent=2 * due, done=3 * due) is None
    step = summarise(1000, due, outcome(due, due + 0.1, busy=0.99), 50)
    facts = {"url": "", "sample": "", "searched": True, "p99_limit_ms": 50, "lone_ms": 1}
    assert "generator was the limit" in " ".join(conclusion(LoadResult(**facts, steps=[step])))


def test_a_stall_delays_every_request_that_was_due_during_it():
    with known_server(stalls={30: 1}) as server:
        done = gpux("load", server.url, "--rate", 100, "--budget", 1.5, "--p99", 500, "--json")
    (step,) = done.json["steps"]
    assert (step["requests"], step["errors"], done.json["max_rate"], done.status) == (
        150,
        0,
        None,
        1,
    )
    assert step["p99_ms"] > 900 and step["p50_ms"] > 100


@pytest.mark.slow
def test_a_search_stays_under_what_the_server_can_answer():
    with known_server(seconds=0.02) as server:
        found = gpux("load", f"{server.url}/any", "--budget", 3, "--json").json
    assert 5 < found["max_rate"] < 60  # the server answers 50 a second
    assert found["max_rate"] in [step["rate"] for step in found["steps"] if step["holds"]]
    assert len(server.received) <= 11 + sum(step["requests"] for step in found["steps"])


@pytest.mark.parametrize(
    ("route", "file", "content", "expected"),
    [
        ("/classify", "d.csv", "\ufeffText;x\r\ngood;1\r\n;2\r\n", {"text": "good"}),
        ("/v1/embeddings", "d.txt", "good\n", {"input": "good", "encoding_format": "base64"}),
        ("/rerank?v=1", "d.csv", "text,text_pair\na,b\n", {"query": "a", "documents": ["b"]}),
        ("/other", "d.jsonl", '{"x": [[1, 2]]}\n', {"x": [[1, 2]]}),
        ("/other", "d.json", '[{"x": [[1, 2]]}]', {"x": [[1, 2]]}),
    ],
)
def test_a_url_gets_the_data_in_its_routes_form(route, file, content, expected, monkeypatch):
    monkeypatch.setenv("GPUX_TOKEN", "secret")
    Path(file).write_bytes(content.encode())
    with known_server(version="HTTP/1.0") as server:
        done = gpux("load", server.url + route, "--data", file, *BRIEFLY)
    assert (done.status, done.json["steps"][0]["errors"]) == (0, 0)
    assert all(body == expected for body in server.sent())
    assert {(p, h["authorization"]) for p, h, _ in server.received} == {(route, "Bearer secret")}


@pytest.mark.slow
def test_a_project_gets_a_server_of_its_own_for_the_test(digits):
    done = gpux("load", digits, "--rate", 40, "--budget", 0.25)
    assert (
        done.status == 0
        and "/classify, cycling through 360 requests made from digits.csv" in done.out
    )
    assert not workers(recursive=True)


@pytest.mark.slow
def test_our_own_server_is_asked_for_its_route():
    embedder()
    with Served(Path("model.onnx").absolute(), sections={"task": "embed"}) as server:
        for where in ([server.child.url], [".", "--url", server.child.url]):
            found = gpux("load", *where, *BRIEFLY).json
            assert (found["url"].endswith("/v1/embeddings"), found["steps"][0]["errors"]) == (
                True,
                0,
            )


@pytest.mark.slow
def test_a_model_of_tensors_needs_no_data(encoder):
    with Served(encoder / "model.onnx") as server:
        assert gpux("load", server.child.url, *BRIEFLY).json["steps"][0]["errors"] == 0


def test_a_server_that_cannot_be_tested_says_why():
    with socket.socket() as unused, known_server(status=401) as server:
        unused.bind(("127.0.0.1", 0))
        for arguments, words in [
            ([f"http://127.0.0.1:{unused.getsockname()[1]}"], "nothing is listening"),
            ([server.url], "Set GPUX_TOKEN"),
            (["ftp://127.0.0.1"], "not the URL of a server"),
            ([server.url, "--rate", 0], "The rate cannot be 0"),
            ([server.url, "--budget", "nan"], "The budget cannot be nan"),
            ([server.url, "--rate", 1e5, "--budget", 60], "1,000,000"),
            ([server.url, "--data", write_rows([[1, 2]], header="a,b")], "--url URL"),
        ]:
            done = gpux("load", *arguments)
            assert (done.status, words in done.err) == (1, True), done.err
        assert len(server.received) == 1


def test_a_curl_line_is_one_that_a_person_would_write():
    project = pair_scorer()
    line = curl_line("http://127.0.0.1:8080", example_call(project, Job()))
    assert line.startswith("""curl localhost:8080/rerank --json '{"query":"Why is""")
    file = curl_line("http://h", Call("/predict", body := b"[" + b"1," * 200 + b"1]")).split("@")[
        -1
    ]
    assert Path(file).read_bytes() == body
    write_rows([("a", "b"), ("", "c")], header="text,text_pair")
    (call,) = project_sample(project, DataRequest("data.csv"), Job()).calls
    assert json.loads(call.body) == {"query": "a", "documents": ["b"]}


def test_a_language_model_is_sent_neither_its_running_text_nor_its_input(tiny):
    (tiny / "story.txt").write_text("Once upon a time.", encoding="utf-8")
    sections = {"evaluation": {"data": "story.txt"}, "benchmark": {"input": "story.txt"}}
    project = opened(configure(tiny / "model.onnx", task="generate", **sections))
    assert "built-in text" in project_sample(project, DataRequest(), Job()).description
