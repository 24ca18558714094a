"""The server as a process on loopback, with real clients."""

import asyncio
import contextlib
import gzip
import http.client
import io
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import jsonschema
import numpy as np
import psutil
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from runnable_models import centrer, configure, lookup, opened, plain_run, scaler, waiter, workers
from serving import Served
from support import GPUX, ROOT, gpux, wait_until

from gpux_tui.base.errors import GpuxError, InputError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import BatchPolicy
from gpux_tui.batching.queue import BatchQueue
from gpux_tui.project.location import locate
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.serve import metrics as metrics_module
from gpux_tui.serve import protocol
from gpux_tui.serve.calls import Call
from gpux_tui.serve.child import ChildServer
from gpux_tui.serve.curl import curl_line
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.inference.replica import Replica
from gpux_tui.serve.metrics import Metrics
from gpux_tui.serve.server import exposure_warning
from gpux_tui.session.batch_trial import try_batching
from gpux_tui.session.runner import Runner

ROW = [[1, 2, 3, 4]]
FOREVER = 10**12
INFER = "/v2/models/demo/infer"


@pytest.fixture(scope="module")
def digits_server(tmp_path_factory, probed_home):
    model = tmp_path_factory.mktemp("served") / "model.onnx"
    model.write_bytes((ROOT / "sample_models/digits/model.onnx").read_bytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUX_HOME", str(probed_home))
        patch.delenv("GPUX_TOKEN", raising=False)
        server = Served(model, batch_size=8, max_body="200KB")
    with server:
        yield server


def images_and_logits(server, count):
    images = np.random.default_rng(count).random((count, 1, 8, 8), np.float32)
    return images, plain_run(server.folder / "model.onnx", {"image": images})[0]


def test_the_routes_of_gpux(digits_server):
    http, (images, logits) = digits_server.http, images_and_logits(digits_server, 2)
    assert digits_server.child.banner.startswith("Serving demo on cpu, batches of up to 8")
    assert urlsplit(digits_server.child.url).hostname == "127.0.0.1"
    answer = digits_server.predict(image=images.tolist()).json()
    np.testing.assert_allclose(answer["logits"], logits, atol=1e-4)
    assert http.get("/health").json() == {"status": "healthy", "model": "demo"}
    inspected = gpux("inspect", digits_server.folder, "--json").json
    assert http.get("/info").json() == inspected | {"path": "model.onnx"}
    metrics = digits_server.metrics()
    assert metrics["provider"]["name"] == "CPUExecutionProvider"
    assert "CPUExecutionProvider" in metrics["available_providers"]
    text = http.get("/metrics", headers={"accept": "text/plain"}).text
    assert f'gpux_requests_total{{status="200"}} {metrics["statuses"]["200"]}.0' in text


def test_the_openapi_document_describes_this_model(digits_server):
    post = digits_server.http.get("/openapi.json").json()["paths"]["/predict"]["post"]
    schema = jsonschema.Draft202012Validator(
        post["requestBody"]["content"]["application/json"]["schema"]
    )
    assert schema.is_valid({"image": np.zeros((3, 1, 8, 8)).tolist()})
    assert not schema.is_valid({"image": np.zeros((3, 1, 8, 7)).tolist()})
    assert not schema.is_valid({})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{", "Not valid JSON"),
        ("{}", '"image" is missing'),
        ('{"imag": 1}', 'Did you mean "image"'),
        ('{"image": [[1]]}', "has the shape [1, 1]"),
        ('{"image": "@gpux.yml"}', "not numbers"),
        ('"model.onnx"', "not numbers"),
        ('{"text": "gpux.yml"}', "cannot take text"),
    ],
)
def test_a_bad_request_gets_400_and_never_names_a_file(digits_server, body, words):
    answer = digits_server.http.post("/predict", content=body)
    assert answer.status_code == 400
    assert words in answer.json()["detail"]


def test_a_body_is_json_in_utf_8_with_or_without_a_bom(digits_server):
    post, image = digits_server.http.post, np.zeros((1, 1, 8, 8)).tolist()
    entry = {"name": "image", "shape": [1, 1, 8, 8], "datatype": "FP32", "data": image}
    picture = io.BytesIO()
    Image.new("L", (8, 8)).save(picture, "JPEG")
    for path, message in (("/predict", {"image": image}), (INFER, {"inputs": [entry]})):
        assert post(path, content=json.dumps(message).encode("utf-8-sig")).status_code == 200
        for body in (picture.getvalue(), json.dumps(message).encode("utf-16")):
            refused = post(path, content=body)
            assert (refused.status_code, "not JSON in UTF-8" in refused.text) == (400, True)


@pytest.mark.parametrize(
    ("accept", "labelled"),
    [
        ("text/plain;version=0.0.4;q=0.5,*/*;q=0.1", "text/plain; version=0.0.4"),
        ("text/plain", "text/plain; version=0.0.4"),
        ("application/openmetrics-text;version=1.0.0", "application/openmetrics-text"),
    ],
)
def test_a_scraper_gets_the_format_that_it_asks_for(digits_server, accept, labelled):
    for path in ("/metrics", "/metrics/prometheus"):
        answer = digits_server.http.get(path, headers={"accept": accept})
        assert answer.headers["content-type"].startswith(labelled)
        assert answer.text.endswith("# EOF\n") == ("openmetrics" in labelled)


def test_p99_needs_a_hundred_requests(monkeypatch):
    monkeypatch.setattr(metrics_module, "_WINDOW_SECONDS", 600)
    metrics = Metrics(lambda: 0)
    for _ in range(99):
        metrics.count_request(200, 0.002)
    assert (metrics.as_json()["p50_ms"], metrics.as_json()["p99_ms"]) == (2, None)
    metrics.count_request(200, 0.002)
    assert metrics.as_json()["p99_ms"] == 2


def test_free_parameters_are_passed_over_and_other_extensions_refused(digits_server):
    images, logits = images_and_logits(digits_server, 1)
    free = {"parameters": {"content_type": "np", "classification": 0}}
    entry = {"name": "image", "shape": [1, 1, 8, 8], "datatype": "FP32", "data": images.tolist()}
    message = {"inputs": [entry | free], "outputs": [{"name": "logits"} | free]} | free
    (output,) = digits_server.http.post(INFER, json=message).json()["outputs"]
    np.testing.assert_allclose(output["data"], logits[0], atol=1e-4)
    with triton.InferenceServerClient(urlsplit(digits_server.child.url).netloc) as client:
        image = triton.InferInput("image", images.shape, "FP32").set_data_from_numpy(images)
        answer = client.infer("demo", [image], priority=1, timeout=10**6, parameters={"by": "me"})
        np.testing.assert_allclose(answer.as_numpy("logits"), logits, atol=1e-4)
        ranked = triton.InferRequestedOutput("logits", class_count=3)
        with pytest.raises(triton.InferenceServerException, match="classification extension"):
            client.infer("demo", [image], outputs=[ranked])
        with pytest.raises(triton.InferenceServerException, match="shared memory extension"):
            client.infer("demo", [image.set_shared_memory("region", 256)])


@pytest.mark.slow
def test_stalled_uploads_are_bounded_and_leave_the_queue_to_others():
    prelude = "from gpux_tui.serve import uploads; uploads.MAX_UPLOADS = 6"
    server = Served(scaler("m.onnx"), prelude=prelude, max_queue=1, max_body="1000B", timeout=4)
    with server, contextlib.ExitStack() as stack:

        def stall(sent):
            connection = http.client.HTTPConnection(urlsplit(server.child.url).netloc, timeout=30)
            stack.callback(connection.close)
            headers = {"content-length": "1000", "expect": "100-continue"}
            connection.request("POST", "/predict", None, headers)
            assert b" 100 " in connection.sock.recv(1024)  # the server is reading the body
            connection.send(b" " * sent)
            return connection

        stalled = [stall(1) for _ in range(6)]
        assert server.predict(x=ROW).status_code == 200
        assert stalled[0].getresponse().status == 503  # the seventh upload took its place
        assert [each.getresponse().status for each in stalled[1:]] == [504] * 5

        large = [stall(900) for _ in range(3)]  # two bodies' worth is the bound
        assert "idle the longest" in large[0].getresponse().read().decode()
        assert server.predict(x=ROW).status_code == 200


def test_a_body_over_the_limit_gets_413_however_it_is_sent(digits_server):
    large, packed = b" " * 300_000, {"content-encoding": "gzip"}
    post = digits_server.http.post
    assert post("/predict", content=large).status_code == 413
    assert post("/predict", content=iter([large])).status_code == 413
    assert post("/predict", content=gzip.compress(large), headers=packed).status_code == 413
    assert post("/predict", content=b"not gzip", headers=packed).status_code == 400
    assert digits_server.predict(image=np.zeros((200, 1, 8, 8)).tolist()).status_code == 200


@pytest.mark.parametrize("binary", [False, True])
def test_tritonclient_gets_the_answers_of_a_plain_session(digits_server, binary):
    images, logits = images_and_logits(digits_server, 3)
    with triton.InferenceServerClient(urlsplit(digits_server.child.url).netloc) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("demo", "1")
        assert not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_config("demo")["name"] == "demo"
        (port,) = client.get_model_metadata("demo")["inputs"]
        assert port == {"name": "image", "datatype": "FP32", "shape": [-1, 1, 8, 8]}
        image = triton.InferInput("image", images.shape, "FP32")
        image.set_data_from_numpy(images, binary_data=binary)
        wanted = [triton.InferRequestedOutput("logits", binary_data=binary)]
        answer = client.infer(
            "demo", [image], outputs=wanted, request_id="7", request_compression_algorithm="gzip"
        )
        np.testing.assert_allclose(answer.as_numpy("logits"), logits, atol=1e-4)
        assert answer.get_response()["id"] == "7"
        assert ("data" in answer.get_output("logits")) != binary
        with pytest.raises(triton.InferenceServerException, match='Did you mean "logits"'):
            client.infer("demo", [image], outputs=[triton.InferRequestedOutput("logit")])


def over_the_protocol(model, name, datatype, values):
    """Through tritonclient's own encoder and decoder, in binary."""
    project, tensor = opened(model), triton.InferInput(name, values.shape, datatype)
    tensor.set_data_from_numpy(values)
    body, length = triton.InferenceServerClient.generate_request_body([tensor])
    request = protocol.read_request(project, body, str(length))
    with Runner(project, Job()) as runner:
        outputs, _ = runner.run(request.feeds, Job(), 30)
    body, headers = protocol.write_response(project, request, outputs)
    length = int(headers[protocol.HEADER])
    return triton.InferenceServerClient.parse_response_body(body, header_length=length)


def test_texts_and_maps_travel_as_bytes(awkward):
    texts = np.array(["dog", "", "层"], dtype=object)
    answer = over_the_protocol(awkward["string_io"], "text", "BYTES", texts)
    assert answer.as_numpy("label").tolist() == [b"canine", b"other", b"other"]
    scores = np.array([[0, 99, 0]], np.float32)
    answer = over_the_protocol(awkward["zipmap_output"], "x", "FP32", scores)
    assert json.loads(answer.as_numpy("proba")[0])["1"] == 1


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 20) | st.sampled_from(["x", "FP32", "BYTES", 1.5]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["name", "binary_data_size", "binary_data"]), inner)
    ),
    max_leaves=6,
)


@given(
    st.sampled_from(["name", "shape", "datatype", "data", "parameters", "inputs", "outputs"]),
    JSON_VALUES,
    st.binary(max_size=20),
)
def test_a_malformed_protocol_request_is_only_ever_an_input_error(awkward, key, value, tail):
    entry = {"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1, 2, 3, 4], key: value}
    message = {"inputs": [entry], **({key: value} if key.endswith("puts") else {})}
    header = json.dumps(message).encode()
    with contextlib.suppress(InputError):
        found = protocol.read_request(
            opened(awkward["nan_output"]), header + tail, str(len(header))
        )
        assert found.feeds["x"].shape == (1, 4)


async def test_waiting_requests_run_together_and_a_bad_one_fails_alone():
    metrics = Metrics(lambda: 0)
    with Replica(opened(lookup("m.onnx")), Job(), CPU_TARGET, strict=True) as runner:
        queue = BatchQueue([runner], BatchPolicy(4), 0.001, metrics.count_batch)

        async def ask(*requests):
            deadline = time.monotonic() + 60
            waits = (queue.submit({"ids": np.array(ids)}, deadline) for ids in requests)
            return await asyncio.gather(*waits, return_exceptions=True)

        answers = await ask([1], [2, 3], [4, 5], [6], [1] * 5)
        assert [each["y"].tolist() for each in answers] == [
            [10],
            [20, 30],
            [40, 50],
            [60],
            [10] * 5,
        ]
        assert metrics.as_json()["batch_sizes"] == {2: 1, 4: 1, 5: 1}
        good, bad, other = await ask([1], [100], [2])
        assert (good["y"], type(bad).__name__, other["y"]) == ([10], "NodeError", [20])
        with pytest.raises(TimeoutError):
            await queue.submit({"ids": np.array([1])}, time.monotonic())
        queue.close()


def test_batching_is_turned_off_where_it_would_change_an_answer():
    project = opened(configure(centrer("m.onnx"), serving={"batch_size": 8}))
    job = Job(on_warning=(warnings := []).append)
    with contextlib.closing(Predictor(project, job, workers=2)) as predictor:
        assert (predictor.batching.max_rows, len(workers())) == (1, 2)
    assert "Batching is off: the model computes across the rows of a batch" in warnings[0]


@pytest.mark.parametrize(
    ("name", "why"),
    [("baked_in_batch", "a trial batch failed"), ("bool_input", "no dynamic first dimension")],
)
def test_other_reasons_not_to_batch(awkward, name, why):
    with Runner(opened(awkward[name]), Job()) as runner:
        assert why in try_batching(runner, {}, Job()).why_unbatched


def test_a_model_that_fails_on_the_configs_own_input_is_not_served():
    Path("bad.json").write_text("[100]")
    project = opened(configure(lookup("m.onnx"), benchmark={"input": "bad.json"}))
    with pytest.raises(RunError, match="Gather"):
        Predictor(project, Job())
    assert not workers()


def test_a_server_that_cannot_start_says_why():
    folder = configure(scaler("m.onnx"), serving={"require_token": True, "port": 0})
    with pytest.raises(GpuxError, match="Set GPUX_TOKEN"):
        ChildServer(locate(str(folder), None)).wait(Job(), lambda _: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gpux("serve", scaler("other/m.onnx"), "-p", taken.getsockname()[1])
    assert (done.status, "Cannot listen on 127.0.0.1" in done.err) == (1, True)


def test_any_address_but_loopback_is_warned_of():
    assert [exposure_warning(host, False) for host in ("127.0.0.1", "::1")] == [None, None]
    assert "GPUX_TOKEN" in exposure_warning("0.0.0.0", False)
    assert "unencrypted" in exposure_warning("0.0.0.0", True)


@pytest.mark.slow
def test_a_token_overload_a_timeout_and_recovery(monkeypatch):
    monkeypatch.setenv("GPUX_TOKEN", "open-sesame")
    with (
        Served(waiter("m.onnx"), "open-sesame", max_queue=1, timeout=2.5) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        wrong = {"authorization": "Bearer guess"}
        assert server.http.post("/predict", headers=wrong).status_code == 401
        assert "error" in server.http.get("/v2", headers={"authorization": ""}).json()
        assert server.http.get("/health", headers=wrong).status_code == 200
        assert "open-sesame" not in curl_line(server.child.url, Call("/predict", b"{}"))

        endless = [pool.submit(server.predict, x=ROW, trips=FOREVER) for _ in range(2)]
        wait_until(lambda: server.runs() == server.metrics()["queue_depth"] == 1)
        refused = server.predict(x=ROW, trips=1)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert server.http.get("/health").status_code == 200
        assert not any(each.done() for each in endless)
        assert [each.result().status_code for each in endless] == [504, 504]
        assert server.predict(x=ROW, trips=1).json() == {"y": ROW}

        begun = server.runs()
        doomed = pool.submit(server.predict, x=ROW, trips=FOREVER)
        wait_until(lambda: server.runs() > begun)
        workers(server.process.pid)[0].kill()
        assert doomed.result().status_code == 503
        wait_until(lambda: server.predict(x=ROW, trips=1).status_code == 200)


@pytest.mark.slow
def test_a_swap_under_load_answers_everyone_and_a_bad_one_changes_nothing():
    model = scaler("demo/m.onnx")
    with Served(model, batch_size=4) as server, ThreadPoolExecutor(4) as pool:

        def client(number):
            factors = []
            while factors[-5:] != [3] * 5 and len(factors) < 5000:
                row = [number, len(factors), 0, 1]
                (answer,) = server.predict(x=[row]).raise_for_status().json()["y"]
                assert answer == [answer[-1] * value for value in row]
                factors.append(answer[-1])
            return factors

        clients = [pool.submit(client, number) for number in range(4)]
        wait_until(lambda: server.metrics()["requests"] > 40)
        scaler(model, 3)
        histories = [each.result() for each in clients]
        assert all(factors == sorted(factors) and factors[-1] == 3 for factors in histories)
        assert min(factors[0] for factors in histories) == 2
        wait_until(lambda: len(workers(server.process.pid)) == 1)

        model.write_bytes(b"not a model")
        server.wait_for_line("The last good model keeps serving")
        assert server.predict(x=ROW).json() == {"y": [[3, 6, 9, 12]]}
        workers(server.process.pid)[0].kill()  # and there is no good file to load again
        wait_until(lambda: server.http.get("/health").status_code == 503)
        assert server.http.get("/v2/health/ready").status_code == 503
        configure(scaler("demo/next.onnx", 5), name="renamed", serving={"port": 1})
        server.wait_for_line("take effect at the next start")
        assert server.predict(x=ROW).json() == {"y": [[5, 10, 15, 20]]}
        assert server.http.get("/health").json()["model"] == "renamed"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
@pytest.mark.slow
def test_sigterm_lets_a_request_finish():
    with Served(scaler("m.onnx")) as server, ThreadPoolExecutor(1) as pool:
        (worker,) = workers(server.process.pid)
        worker.suspend()  # which holds the request for as long as the test needs
        held = pool.submit(server.predict, x=ROW)
        wait_until(server.runs)
        server.process.terminate()
        process = psutil.Process(server.process.pid)
        wait_until(lambda: all(c.status != "LISTEN" for c in process.net_connections()))
        worker.resume()
        assert held.result().json() == {"y": [[2, 4, 6, 8]]}
        assert server.process.wait(30) == 0
        assert not worker.is_running()
        wait_until(lambda: None in server.lines)


@pytest.mark.slow
def test_with_json_each_event_is_a_line():
    command = [*GPUX, "serve", scaler("m.onnx"), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            ready = json.loads(server.stdout.readline())
            health = httpx.get(f"{ready['url']}/health", trust_env=False)
        finally:
            server.terminate()
    assert (ready["event"], health.status_code) == ("ready", 200)
    refused = gpux("serve", "m.onnx", "--port", 0, "--provider", "nonsense", "--json")
    assert (refused.status, refused.json["event"]) == (1, "error")
