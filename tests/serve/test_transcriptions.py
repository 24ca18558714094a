"""/v1/audio/transcriptions, through a real server and the openai package."""

import io
import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionVerbose
from runnable_models import opened, workers
from serving import Served
from support import ROOT, gpux, wait_until
from tiny_speech import BANDS, WINDOW_SECONDS, speak, write_audio, write_whisper

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.serve.address import Address
from gpux_tui.serve.curl import curl_line, example_call
from gpux_tui.serve.load.url_sample import url_sample
from gpux_tui.serve.samples import project_sample
from gpux_tui.serve.transcription_requests import read_transcription_request

TONES = ROOT / "sample_models/tones"
ROUTE = "/v1/audio/transcriptions"
SHORT = "cat dog fish"
LONG = ". ".join(["horse sheep goat bird cat"] * 5)


def read(files=(("file", b"audio"),), **fields):
    request = httpx.Request("POST", "http://localhost", data=fields, files=list(files))
    return read_transcription_request(request.read(), request.headers["content-type"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"temperature": "0.5"}, "temperature.*greedily"),
        ({"temperature": "warm"}, "temperature"),
        ({"response_format": "diarized_json"}, "response_format.*verbose_json"),
        ({"timestamp_granularities[]": ["segment", "word"]}, "not of words"),
        ({"timestamp_granularities[]": "segment"}, "needs the response_format"),
        ({"stream": "true", "response_format": "srt"}, "stream"),
        ({"include[]": "logprobs"}, "include.*does not support"),
        ({"chunking_strategy[type]": "server_vad"}, "chunking_strategy.*does not support"),
        ({"language": ["en", "de"]}, "language.*twice"),
        ({"language": "en", "language[]": "de"}, "language"),
        ({"files": [("file", b"a"), ("file", b"b")]}, "file.*twice"),
        ({"files": [("audio", b"a")], "file": "clip.wav"}, "not its path or URL"),
        ({"files": [("file", b"a"), ("prompt", b"b")]}, "prompt"),
    ],
)
def test_a_field_that_would_do_nothing_is_refused(fields, words):
    with pytest.raises(InputError, match=words):
        read(**fields)


def test_a_load_test_sends_each_recording_whole_in_a_form():
    [call] = project_sample(opened(TONES), DataRequest("example.flac"), Job()).calls
    sent = read_transcription_request(call.body, call.content_type)
    assert (call.path, sent.upload.content) == (ROUTE, (TONES / "example.flac").read_bytes())
    assert len(project_sample(opened(TONES), DataRequest(limit=3), Job()).calls) == 3


def wav(samples):
    return write_audio(Path("sent.wav"), samples).read_bytes()


def served(**serving):
    audio = {"mel_bands": BANDS, "window_seconds": WINDOW_SECONDS}
    sections = {
        "task": "transcribe",
        "model": {"source": "encoder.onnx", "decoder": "decoder.onnx"},
        "preprocessing": {"audio": audio},
    }
    encoder = write_whisper(Path("tones").absolute()) / "encoder.onnx"
    return Served(encoder, sections=sections, **serving)


def transcriber(server, key="secret"):
    client = openai.OpenAI(base_url=f"{server.child.url}/v1", api_key=key, max_retries=0)

    def transcribe(content, **fields):
        file = ("clip.wav", io.BytesIO(content))
        return client.audio.transcriptions.create(model="whisper-1", file=file, **fields)

    return transcribe


def check_formats(transcribe):
    clip = wav(speak(SHORT))
    long = wav(speak(LONG))
    spoken = LONG.replace(".", "")
    assert transcribe(clip, temperature=0, chunking_strategy="auto").text == SHORT
    # The tiny model goes on after as many words as its prompt has.
    assert transcribe(clip, prompt="cat").text == "dog fish"
    assert transcribe(long, response_format="text") == spoken + "\n"
    assert (
        transcribe(clip, response_format="srt") == f"1\n00:00:00,000 --> 00:00:01,360\n{SHORT}\n\n"
    )
    assert transcribe(clip, response_format="vtt").startswith("WEBVTT\n\n00:00:00.000 --> ")
    verbose = transcribe(
        long, response_format="verbose_json", language="de", timestamp_granularities=["segment"]
    )
    TranscriptionVerbose.model_validate(verbose.model_dump())
    assert (verbose.language, verbose.duration) == ("de", pytest.approx(12.72))
    assert "".join(segment.text for segment in verbose.segments) == " " + spoken
    assert [len(each.tokens) for each in verbose.segments] == [
        len(each.text.split()) for each in verbose.segments
    ]
    *deltas, done = transcribe(long, stream=True)
    assert len(deltas) > 1
    assert "".join(event.delta for event in deltas) == done.text == spoken
    [done] = transcribe(wav(np.zeros(8000, np.float32)), stream=True)
    assert (done.type, done.text) == ("transcript.text.done", "")


def check_refusals(server, transcribe):
    clip = write_audio(Path("on-the-server.wav").absolute(), speak(SHORT))
    for content in (b"", b"not audio", str(clip).encode(), b'{"input_features": [[[0]]]}'):
        with pytest.raises(openai.BadRequestError) as refused:
            transcribe(content)
        assert refused.value.param == "file"
    with pytest.raises(openai.BadRequestError) as refused:
        transcribe(clip.read_bytes(), language="xx", stream=True)
    assert refused.value.param == "language"
    with pytest.raises(openai.AuthenticationError):
        transcriber(server, "wrong")(clip.read_bytes())
    too_large = server.http.post(ROUTE, files={"file": bytes(33 * 2**20)})
    assert (too_large.status_code, list(too_large.json())) == (413, ["error"])
    assert "curl -F" in server.http.post(ROUTE, content=clip.read_bytes()).text
    assert ROUTE in server.http.post("/classify", json={}).text


def check_long_recordings(server, transcribe):
    """Each has 17 MB, so that two could not share the memory for bodies."""
    long = wav(np.tile(speak(LONG), 42))
    with ThreadPoolExecutor(2) as pool:
        streams = list(pool.map(lambda _: transcribe(long, stream=True), range(2)))
    assert transcribe(wav(speak(SHORT))).text == SHORT
    for stream in streams:
        stream.close()
    wait_until(lambda: server.metrics()["statuses"].get("499") == 2)
    runs = server.runs()
    assert transcribe(wav(speak(SHORT))).text == SHORT
    assert server.runs() == runs + 1


def check_clients(server):
    form = server.http.get("/openapi.json").json()["paths"][ROUTE]["post"]["requestBody"]
    assert {"file", "language"} < set(
        form["content"]["multipart/form-data"]["schema"]["properties"]
    )
    write_audio(server.folder / "a, b;c.wav", speak(SHORT))
    if shutil.which("curl"):
        line = curl_line(server.child.url, example_call(opened(server.folder), Job()))
        command = shlex.split(line.replace("$GPUX_TOKEN", os.environ["GPUX_TOKEN"]))
        assert SHORT in subprocess.check_output([*command, "-s", "--noproxy", "*"], text=True)
    for data in (None, TONES / "clips", TONES / "transcripts.csv"):
        request = DataRequest(data and str(data), limit=1)
        [call] = url_sample(Address.parse(server.child.url), request, Job()).calls
        runs = server.runs()
        headers = {"content-type": call.content_type}
        assert server.http.post(call.path, content=call.body, headers=headers).status_code == 200
        assert server.runs() == runs + 1
    flags = ("--url", server.child.url, "--rate", 10, "--budget", 0.3, "--json")
    done = gpux("load", server.folder, *flags)
    assert (done.status, done.json["steps"][0]["errors"]) == (0, 0)


def check_recovery(server, transcribe):
    clip = wav(speak(SHORT))
    [worker] = workers(server.process.pid)
    worker.kill()
    server.wait_for_line("a new one has taken its place")
    assert transcribe(clip).text == SHORT
    config = server.folder / "gpux.yml"
    config.write_text(config.read_text() + "transcription:\n  language: de\n")
    server.wait_for_line("Reloaded")
    assert transcribe(clip, response_format="verbose_json").language == "de"


@pytest.mark.slow
def test_the_openai_package_transcribes_behind_the_token_and_the_limits(monkeypatch):
    monkeypatch.setenv("GPUX_TOKEN", "secret")
    with served(token="secret", max_body="32MB") as server:
        assert not any("warm-up" in (line or "") for line in server.lines)
        transcribe = transcriber(server)
        check_formats(transcribe)
        assert server.metrics()["audio_seconds"] == pytest.approx(4 * 1.36 + 3 * 12.72 + 0.5)
        check_refusals(server, transcribe)
        check_long_recordings(server, transcribe)
        check_clients(server)
        check_recovery(server, transcribe)
