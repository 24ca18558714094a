"""The routes that give a task's answer, through a real server and real clients."""

import io
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import yaml
from photos import ORIENTATIONS, boxes_of, stored_as
from PIL import Image
from serving import Served
from support import ROOT, gpux
from task_models import VECTORS, embedder, pair_scorer, reviews, sentiment, table_classifier
from tiny_detector import SAMPLE as SHAPES
from tiny_detector import scene

from gpux_tui import GPUXRuntime
from gpux_tui.base import limits
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.serve.address import Address
from gpux_tui.serve.load.url_sample import url_sample

LABELS = {"logits": {"labels": ["NEG", "POS"]}}
DIGIT = ROOT / "sample_models/digits/example.png"


def served(task, sections=None, **serving):
    return Served(
        Path("model.onnx").absolute(), sections={"task": task, **(sections or {})}, **serving
    )


def predicted(*arguments):
    return gpux("predict", ".", *arguments, "--json").json["predictions"]


@pytest.fixture
def digit_server():
    shutil.copy(DIGIT.with_name("model.onnx"), "model.onnx")
    with served("classify", {"preprocessing": {"resize": [8, 8]}}, batch_size=4) as server:
        yield server


@pytest.mark.slow
def test_texts_get_what_predict_gives_whoever_they_share_a_batch_with(monkeypatch):
    monkeypatch.setenv("GPUX_TOKEN", "secret")
    sentiment()
    texts = [text for text, _ in reviews(120)]
    with served("classify", {"outputs": LABELS}, batch_size=16, token="secret") as server:
        expected = predicted(*texts)

        def classify(body):
            return server.http.post("/classify", json=body).json()["predictions"]

        with ThreadPoolExecutor(12) as pool:
            assert [p for (p,) in pool.map(lambda t: classify({"text": t}), texts)] == expected
        assert classify({"text": texts}) == expected
        assert classify({"text": "good", "top": 2}) == predicted("good", "--top", 2)
        metrics = server.metrics()
        assert (metrics["pads"], metrics["statuses"]) == (True, {"200": 122})
        assert 1 < max(map(int, metrics["batch_sizes"])) <= 16
        assert server.http.post("/classify", headers={"authorization": ""}).status_code == 401
        wrong = server.http.post("/v1/embeddings", json={"input": "a"})
        assert (wrong.status_code, "Use /classify" in wrong.json()["error"]["message"]) == (
            404,
            True,
        )
        log = server.http.get("/metrics/requests?after=122").json()["requests"]
        assert [(e["path"], e["status"]) for e in log] == [
            ("/classify", 401),
            ("/v1/embeddings", 404),
        ]
        assert {"/classify", "/predict"} <= server.http.get("/openapi.json").json()["paths"].keys()


@pytest.mark.slow
def test_bad_texts_are_refused_and_a_cut_one_is_told():
    sentiment()
    sections = {"preprocessing": {"max_length": 8}}
    with served("classify", sections, max_body="100KB") as server:
        for body, status, words in [
            ({"txt": "good"}, 400, 'Send "text"'),
            ({"text": []}, 400, "must be a string or a list"),
            ({"text": "good", "top": -1}, 400, "top is not valid"),
            (["good"], 400, "not a JSON object"),
            ({"text": ["a"] * (limits.LIST_ITEMS + 1)}, 413, "10,000 items"),
            ({"text": "a" * 50_000, "text_pair": ["b"] * 3}, 413, "serving.max_body"),
        ]:
            answer = server.http.post("/classify", json=body)
            assert (answer.status_code, words in answer.json()["detail"]) == (status, True), body
        assert "no images" in server.http.post("/classify", files={"file": b"x"}).text
        long = server.http.post("/classify", json={"text": "good " * 20})
        assert "truncated from 22 tokens to 8" in long.headers["gpux-warning"]


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
@pytest.mark.slow
def test_curl_posts_an_image_as_the_body_or_as_an_upload(digit_server):
    Image.open(DIGIT).convert("RGB").save("seven.jpg", quality=95)

    def curl(query, *flags):
        command = ["curl", "-s", "--noproxy", "*", f"{digit_server.child.url}/classify{query}"]
        return json.loads(subprocess.check_output([*command, *flags]))["predictions"]

    assert curl("?top=3", "--data-binary", "@seven.jpg") == predicted("seven.jpg", "--top", 3)
    both = curl("", "-F", "file=@seven.jpg", "-F", f"other=@{DIGIT}")
    for found, expected in zip(both, predicted("seven.jpg", DIGIT), strict=True):
        assert found == pytest.approx(expected)


def test_nothing_in_a_request_is_taken_for_a_file(digit_server):
    shutil.copy(DIGIT, "seven.png")
    Image.open(DIGIT).convert("RGB").save(postscript := io.BytesIO(), "EPS")
    form = {"content-type": "multipart/form-data; boundary=x"}
    cut_short = b'--x\r\ncontent-disposition: form-data; name="f"; filename="a"\r\n\r\n'
    for request, words in [
        ({"json": {"image": "seven.png"}}, "does not read files"),
        ({"json": {"url": f"{digit_server.child.url}/seven.png"}}, "or fetch URLs"),
        ({"content": b"seven.png"}, "Cannot read the image"),
        ({"content": b"@seven.png"}, "Cannot read the image"),
        ({"content": postscript.getvalue()}, "is not one of JPEG"),
        ({"content": b""}, "is empty"),
        ({"files": {"file": ("seven.png", b"")}}, "Cannot read the image seven.png"),
        ({"content": cut_short + DIGIT.read_bytes(), "headers": form}, "malformed"),
        ({"content": b"?", "headers": {"content-type": "multipart/form-data"}}, "malformed"),
    ]:
        answer = digit_server.http.post("/classify", **request)
        assert (answer.status_code, words in answer.text) == (400, True), answer.text
    operation = digit_server.http.get("/openapi.json").json()["paths"]["/classify"]["post"]
    assert "multipart/form-data" in operation["requestBody"]["content"]


def test_rows_of_numbers_are_classified():
    table_classifier()
    with served("classify") as server:
        answer = server.http.post("/classify", json={"X": [[0, 9, 0], [0, 0, 9]]}).json()
    assert [each["label"] for each in answer["predictions"]] == ["5", "8"]


@pytest.mark.slow
def test_the_openai_package_gets_the_embeddings_of_predict():
    embedder()
    texts = ["good film", "a very very odd film", "bad"]
    with served("embed", {"postprocessing": {"normalize": True}}, batch_size=8) as server:
        expected = [each["embedding"] for each in predicted(*texts)]
        client = openai.OpenAI(base_url=f"{server.child.url}/v1", api_key="-", max_retries=0)
        for options in ({}, {"encoding_format": "float"}, {"dimensions": 8, "user": "me"}):
            answer = client.embeddings.create(model="any", input=texts, **options)
            np.testing.assert_allclose([e.embedding for e in answer.data], expected, atol=1e-6)
        assert ([e.index for e in answer.data], answer.usage.total_tokens) == ([0, 1, 2], 14)
        assert len(client.embeddings.create(model="any", input="good").data) == 1
        assert [model.id for model in client.models.list()] == ["demo"]
        for options, name in [
            ({"input": [[4, 5]]}, "input"),
            ({"input": []}, "input"),
            ({"input": "a", "dimensions": 4}, "dimensions"),
            ({"input": "a", "extra_body": {"input_type": "query"}}, "input_type"),
            ({"input": "a", "extra_body": {"prompt_name": "query"}}, "prompt_name"),
        ]:
            with pytest.raises(openai.BadRequestError) as refused:
                client.embeddings.create(model="any", **options)
            assert refused.value.param == name


def test_rerank_gives_the_best_documents_first():
    pair_scorer()
    asked = {"query": "film", "documents": ["good", {"text": "very very good"}, "very bad"]}
    with served("score", batch_size=4) as server:
        results = server.http.post("/rerank", json=asked).json()["results"]
        assert [each["index"] for each in results] == [1, 2, 0]
        shares = 1 / (1 + np.exp([-4, -3, -2]))
        assert [each["relevance_score"] for each in results] == pytest.approx(shares)
        top = server.http.post("/v2/rerank", json=asked | {"top_n": 1, "return_documents": True})
        assert [each["document"] for each in top.json()["results"]] == [asked["documents"][1]]
        for change in ({"documents": []}, {"top_n": 0}, {"max_tokens_per_doc": 5}):
            assert server.http.post("/rerank", json=asked | change).status_code == 400


def test_rerank_orders_documents_whose_sigmoids_are_all_1():
    pair_scorer()
    documents = ["good " * count for count in (50, 70, 60)]
    with served("score", {"postprocessing": {"activation": "sigmoid"}}) as server:
        answer = server.http.post("/rerank", json={"query": "film", "documents": documents})
    assert [tuple(each.values()) for each in answer.json()["results"]] == [(1, 1), (2, 1), (0, 1)]


@pytest.mark.slow
def test_each_request_gets_the_prompt_that_it_names():
    embedder()
    sections = {
        "preprocessing": {"prompts": {"query": "very odd ", "document": "film "}},
        "postprocessing": {"include_prompt": False},
    }
    names = [None, "query", "document"] * 8
    with served("embed", sections, batch_size=8) as server, ThreadPoolExecutor(12) as pool:

        def embed(name):
            body = {"input": "good bad", "prompt_name": name}
            return server.http.post("/v1/embeddings", json=body).json()

        answers = list(pool.map(embed, names))
    for name, answer in zip(names, answers, strict=True):
        pooled = [4, 5, 3] if name else [2, 4, 5, 3]
        assert answer["data"][0]["embedding"] == pytest.approx(VECTORS[pooled].mean(0), abs=1e-6)
        assert answer["usage"]["total_tokens"] == {None: 4, "query": 6, "document": 5}[name]


@pytest.mark.slow
def test_a_broken_tokenizer_is_the_servers_fault_on_every_route():
    sentiment()
    Path("tokenizer.json").write_text("{")
    with served("classify") as server:
        for route in ("/classify", "/predict"):
            assert server.http.post(route, json={"text": "good"}).status_code == 503


@pytest.mark.slow
def test_a_detector_takes_photos_and_thresholds_and_keeps_its_steps_off_the_loop():
    # The server stops if any of these steps runs on its event loop.
    prelude = """
import asyncio, os
from gpux_tui.tasks.detect import Detect

def off_the_loop(step):
    def checked(*arguments):
        if asyncio._get_running_loop():
            os._exit(1)
        return step(*arguments)
    return checked

for name in ("preprocess", "postprocess", "as_json"):
    setattr(Detect, name, off_the_loop(getattr(Detect, name)))
"""
    shutil.copy(SHAPES / "model.onnx", "model.onnx")
    sample = yaml.safe_load((SHAPES / "gpux.yml").read_text())
    sections = {key: sample[key] for key in ("preprocessing", "postprocessing")}
    image = scene(0).image
    photo = stored_as(image, 1)
    with served("detect", sections, batch_size=4, prelude=prelude) as server:
        with GPUXRuntime(".") as runtime:
            expected = runtime.predict(image)
        best, second, *_ = expected["detections"]
        between = (best["score"] + second["score"]) / 2

        def detect(**request):
            return server.http.post("/detect", **request).json()

        assert detect(content=stored_as(image, 6)) == {"predictions": [expected]}
        files = [("file", (f"{each}.png", stored_as(image, each))) for each in ORIENTATIONS]
        predictions = detect(files=files)["predictions"]
        all_boxes = [boxes_of(each["detections"]) for each in predictions]
        np.testing.assert_allclose(all_boxes, [boxes_of(expected["detections"])] * 8, atol=0.02)
        assert "4" in server.metrics()["batch_sizes"]

        only_best = {"predictions": [{"detections": [best]}]}
        assert detect(content=photo, params={"score_threshold": between}) == only_best
        fields = {"score_threshold": between, "iou_threshold": ""}
        assert detect(files={"file": photo}, data=fields) == only_best
        [crowded] = detect(content=photo, params={"iou_threshold": 1})["predictions"]
        assert len(crowded["detections"]) > len(expected["detections"])
        assert detect(content=photo) == {"predictions": [expected]}

        assert 'no setting "conf"' in detect(content=photo, params={"conf": 0.5})["detail"]
        assert "from 0 to 1" in detect(content=photo, params={"iou_threshold": 50})["detail"]
        assert "does not read files" in detect(json={"image": "photo.png"})["detail"]
        assert "Cannot read the image" in detect(content=b"photo.png")["detail"]
        assert "send it to /detect" in server.http.post("/predict", content=photo).json()["detail"]
        operation = server.http.get("/openapi.json").json()["paths"]["/detect"]["post"]
        names = [parameter["name"] for parameter in operation["parameters"]]
        assert names == ["score_threshold", "iou_threshold"]

        # A load test that knows only the URL sends photos too.
        for data in (None, str(SHAPES / "data.yaml")):
            request = DataRequest(data, limit=1)
            [call] = url_sample(Address.parse(server.child.url), request, Job()).calls
            assert (call.path, call.content_type[:6]) == ("/detect", "image/")
            assert len(detect(content=call.body)["predictions"]) == 1
