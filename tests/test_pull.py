"""pull, with the hub's real client and a stand-in for the hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from support import GPUX, ROOT, gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.tune import pulling
from gpux_tui.tune.pulling import Offer

COMMIT = "c" * 40


class Answers(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _head(self):
        path, files = self.path.partition("?")[0], self.server.files
        if path == "/api/models/acme/tiny":
            siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
            body = json.dumps({"id": "acme/tiny", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = files.get(path.removeprefix(f"/acme/tiny/resolve/{COMMIT}/"))
        self.send_response(404 if body is None else 200)
        body = body or b""
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        return body

    def do_HEAD(self):
        self._head()

    def do_GET(self):
        body = self._head()
        if self.path.endswith(self.server.stalls_on):
            self.wfile.write(body[:100])
            self.server.stalled.set()
            self.server.over.wait(60)
        else:
            self.wfile.write(body)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The client reads its settings at import, so a test that uses this starts a process."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answers)
    server.files, server.stalls_on = {}, ()
    server.stalled, server.over = threading.Event(), threading.Event()
    for name in [name for name in os.environ if name.upper().startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.over.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def split_model(awkward):
    model = awkward["external_data"]
    weights = model.with_suffix(".onnx.data")
    return {"onnx/model.onnx": model.read_bytes(), f"onnx/{weights.name}": weights.read_bytes()}


def pull(*arguments, typed=None):
    command = [*GPUX, "pull", *arguments]
    return subprocess.run(command, input=typed, capture_output=True, encoding="utf-8")


def test_a_pulled_model_has_its_external_data_and_labels_and_runs_by_name(hub, split_model, home):
    labels = {str(number): f"class {number}" for number in range(16)}
    settings = json.dumps({"id2label": labels}).encode()
    hub.files = {"onnx/a.onnx": b"unused", **split_model, "config.json": settings}
    done = pull("acme/tiny", "--verbose")
    assert done.returncode == 0, done.stderr
    assert "Fetching onnx/external_data.onnx.data: 2 KB" in done.stderr
    config = yaml.safe_load((home / "models/tiny/gpux.yml").read_bytes())
    assert config["metadata"] == {"repository": "acme/tiny", "revision": COMMIT}
    assert "y: class 15" in gpux("run", "tiny", "-i", json.dumps([[1] * 32])).err

    offer = Offer("acme/tiny", COMMIT, dict.fromkeys(hub.files))
    again = pulling.pull(offer, None, None, Job(on_warning=(warnings := []).append))
    assert (again.folder, "pulled before" in warnings[0]) == (home / "models/tiny", True)


def test_a_chosen_image_model_gets_its_settings(hub):
    digits = (ROOT / "sample_models/digits/model.onnx").read_bytes()
    images = {"size": {"height": 8, "width": 8}, "image_mean": [0.5], "image_std": [0.25]}
    hub.files = {
        "model.onnx": b"unused",
        "model_q4.onnx": digits,
        "preprocessor_config.json": json.dumps(images).encode(),
    }
    done = pull("acme/tiny", "--choose", "-o", "mine", "--json", typed="2\n")
    assert json.loads(done.stdout)["name"] == "tiny-q4"
    preprocessing = yaml.safe_load(Path("mine/gpux.yml").read_bytes())["preprocessing"]
    assert preprocessing == {"resize": [8, 8], "custom": {"mean": [0.5], "std": [0.25]}}
    assert gpux("validate", "mine").status == 0


def test_an_unknown_repository_is_explained(hub):
    done = pull("acme/absent", "--list")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Cannot fetch acme/absent" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_an_interrupted_pull_leaves_no_project(hub, split_model, home):
    hub.files, hub.stalls_on = split_model, ".data"
    with subprocess.Popen([*GPUX, "pull", "acme/tiny"], stderr=subprocess.DEVNULL) as process:
        try:
            assert hub.stalled.wait(60)
        finally:
            process.terminate()
    assert process.returncode != 0
    assert not list(home.glob("models/*"))


@pytest.mark.parametrize(
    ("file", "folder", "words"),
    [
        ("modell.onnx", None, 'Did you mean "model.onnx"'),
        (None, "full", "holds something else"),
        ("../../outside.onnx", None, "outside its folder"),
    ],
)
def test_refusals_come_before_any_download(file, folder, words, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    Path("full").mkdir()
    Path("full/notes.txt").touch()
    offer = Offer("acme/tiny", COMMIT, {"model.onnx": 1, "../../outside.onnx": 1})
    with pytest.raises(GpuxError, match=words):
        pulling.pull(offer, file, folder and Path(folder), Job())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"size": {"width": 6, "height": 4}}, {"resize": [6, 4]}),
        ({"size": 224, "image_mean": [0.5], "do_normalize": False}, {"resize": [224, 224]}),
        (
            {"size": {"shortest_edge": 224}, "crop_pct": 0.875},
            {"custom.shortest_edge": 256, "custom.crop": [224, 224]},
        ),
        (
            {"size": 256, "do_center_crop": True, "crop_size": 224},
            {"custom.shortest_edge": 256, "custom.crop": [224, 224]},
        ),
    ],
)
def test_each_way_to_write_an_image_size(settings, expected):
    assert {k: v for k, v in pulling._image_settings(settings).items() if v} == expected


@pytest.mark.full
def test_minilm_is_pulled_and_embeds_a_typed_sentence():
    listed = gpux("pull", "Xenova/all-MiniLM-L6-v2", "--list", "--json").json["files"]
    assert "onnx/model_quantized.onnx" in listed
    assert gpux("pull", "Xenova/all-MiniLM-L6-v2", "--json").json["file"] == "onnx/model.onnx"
    (tokens,) = gpux("run", "all-MiniLM-L6-v2", "-i", "The cat sat.").json["last_hidden_state"]
    assert (len(tokens), len(tokens[0])) == (6, 384)  # with [CLS] and [SEP]
