"""pull, with the hub's real client and a stand-in for the hub on loopback."""

import errno
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import tiny_decoder
import yaml
from mock_hub import COMMIT, OTHER_COMMIT, refusal, serving_hub
from support import GPUX, ROOT, gpux
from task_models import VECTORS, embedder_model, write_tokenizer

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.importers import downloads
from gpux_tui.importers import hub as importer
from gpux_tui.importers.downloads import HubRepository
from gpux_tui.importers.hub import PullRequest


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving_hub(tmp_path / "hub", monkeypatch) as server:
        yield server


@pytest.fixture
def split_model(awkward):
    model = awkward["external_data"]
    weights = model.with_suffix(".onnx.data")
    return {"onnx/model.onnx": model.read_bytes(), f"onnx/{weights.name}": weights.read_bytes()}


def pull(*arguments, typed=None):
    command = [*GPUX, "pull", *arguments]
    return subprocess.run(command, input=typed, capture_output=True, encoding="utf-8")


def test_a_file_that_is_fetched_twice_leaves_the_hubs_cache_whole(tmp_path, monkeypatch):
    cached = tmp_path / "cached.json"
    cached.write_text("{}")
    monkeypatch.setattr(downloads, "_download", lambda *_: cached)
    repository = HubRepository("acme/tiny", COMMIT, {"added_tokens.json": 2})
    for may_link in (True, True, False):
        path = downloads.fetch(repository, "added_tokens.json", tmp_path / "out", Job(), may_link)
    path.write_text("edited")
    assert cached.read_text() == "{}"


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

    repository = HubRepository("acme/tiny", COMMIT, dict.fromkeys(hub.files))
    again = importer.pull(repository, PullRequest(), Job(on_warning=(warnings := []).append))
    assert (again.folder, "already pulled" in warnings[0]) == (home / "models/tiny", True)


@pytest.fixture
def pull_files(tmp_path, monkeypatch):
    """Pulls a repository of these files into `mine`, and returns the names that were fetched."""

    def pull_them(files):
        fetched = []

        def download(_repository, file, _job):
            fetched.append(file)
            (tmp_path / "cached").write_bytes(files[file])
            return tmp_path / "cached"

        monkeypatch.setattr(downloads, "_download", download)
        repository = HubRepository("acme/tiny", COMMIT, dict.fromkeys(files))
        importer.pull(repository, PullRequest(folder=Path("mine")), Job())
        return fetched

    return pull_them


def test_a_repositorys_own_task_is_neither_fetched_nor_adopted(pull_files):
    model = (ROOT / "sample_models/digits/model.onnx").read_bytes()
    files = {"model.onnx": model, "task.py": b"", "gpux.yml": b"task: ./task.py"}
    assert pull_files(files) == ["model.onnx"]
    assert "task" not in yaml.safe_load(Path("mine/gpux.yml").read_bytes())


@pytest.mark.parametrize("name", ["task.py", "gpux.yml"])
def test_code_or_a_config_is_not_fetched_as_external_data(pull_files, awkward, name):
    model = onnx.load(awkward["external_data"], load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = name
    with pytest.raises(GpuxError, match="never fetched"):
        pull_files({"onnx/model.onnx": model.SerializeToString()})
    assert not Path("mine").exists()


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


def failure_of(*arguments):
    done = pull(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert not list(Path(os.environ["GPUX_HOME"]).glob("models/*"))
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        (["acme/absent"], "there is no such repository", "Check the name"),
        (["acme/tiny/tree/main"], "not a valid repository name", "Write it like"),
        (["acme/tiny", "--revision", "v9"], 'it has no revision "v9"', "branches, tags or commits"),
        (["acme/tiny"], 'it has no file "onnx/external_data.onnx.data"', "another model"),
    ],
)
@pytest.mark.slow
def test_what_the_hub_lacks_is_named(hub, split_model, arguments, cause, remedy):
    hub.files = {"onnx/model.onnx": split_model["onnx/model.onnx"]}
    message = failure_of(*arguments)
    assert cause in message and remedy in message
    assert ("HF_TOKEN" in message) == (arguments == ["acme/absent"])


@pytest.mark.parametrize(
    ("stage", "answer", "cause", "remedy"),
    [
        ("files", refusal(401, "Access is restricted.", "GatedRepo"), "gated", "Ask for access"),
        ("files", refusal(403, "Not in this token's scope."), "token's scope", "token may read"),
        ("listing", refusal(404, "Not found.", "RepoNotFound"), "no such repository", "the name"),
        ("listing", refusal(403, "Access to this resource is disabled."), "disabled", "another"),
        (
            "listing",
            refusal(401, "Invalid credentials in Authorization header"),
            "does not accept your token",
            "a valid token",
        ),
        ("listing", refusal(429, "Slow down.", **{"Retry-After": "7"}), "rate limit", "7 seconds"),
        ("listing", refusal(503, "Maintenance."), "status 503: Maintenance", "Try again later"),
    ],
)
@pytest.mark.slow
def test_each_refusal_has_its_own_remedy(
    hub, split_model, stage, answer, cause, remedy, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    hub.files = split_model
    setattr(hub, f"refuses_{stage}", answer)
    message = failure_of("acme/tiny")
    assert cause in message and remedy in message


def test_offline_mode_is_told_from_a_hub_that_does_not_answer(hub, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert re.search("connection to the hub failed.*Check the network", failure_of("acme/tiny"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        assert "offline mode is on. Unset HF_HUB_OFFLINE" in failure_of("acme/tiny")


def test_a_cache_that_cannot_be_written_is_named(hub, split_model, monkeypatch):
    hub.files = split_model
    Path("taken").touch()
    monkeypatch.setenv("HF_HUB_CACHE", str(Path("taken/cache").absolute()))
    assert re.search("taken.*set HF_HUB_CACHE", failure_of("acme/tiny"))


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        RuntimeError(f"Data processing error: I/O error: {os.strerror(errno.ENOSPC)}"),
    ],
)
def test_a_full_disk_is_named(error, home, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=error))
    with pytest.raises(GpuxError, match=r"download cache .* is full\. Free some disk space"):
        importer.pull(HubRepository("acme/tiny", COMMIT, {"model.onnx": 1}), PullRequest(), Job())
    assert not list(home.glob("models/*"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
@pytest.mark.slow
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
        (None, "full", "already contains other files"),
        ("../../outside.onnx", None, "outside its folder"),
    ],
)
def test_refusals_come_before_any_download(file, folder, words, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    Path("full").mkdir()
    Path("full/notes.txt").touch()
    repository = HubRepository("acme/tiny", COMMIT, {"model.onnx": 1, "../../outside.onnx": 1})
    with pytest.raises(GpuxError, match=words):
        importer.pull(repository, PullRequest(file, folder and Path(folder)), Job())


@pytest.mark.full
def test_minilm_is_pulled_and_embeds_a_typed_sentence():
    listed = gpux("pull", "Xenova/all-MiniLM-L6-v2", "--list", "--json").json["files"]
    assert "onnx/model_quantized.onnx" in listed
    assert gpux("pull", "Xenova/all-MiniLM-L6-v2", "--json").json["file"] == "onnx/model.onnx"
    (tokens,) = gpux("run", "all-MiniLM-L6-v2", "-i", "The cat sat.").json["last_hidden_state"]
    assert (len(tokens), len(tokens[0])) == (6, 384)  # with [CLS] and [SEP]
    others = ("--pair", "A cat was sitting.", "--pair", "Shares fell on Monday.")
    near, far = gpux("predict", "all-MiniLM-L6-v2", "The cat sat.", *others, "--json").json[
        "predictions"
    ]
    assert near["score"] > 0.7 > 0.3 > far["score"]
    assert np.linalg.norm(near["embedding"]) == pytest.approx(1)  # as its original normalizes


def test_a_pulled_decoder_generates(hub, tmp_path):
    source = tiny_decoder.write(tmp_path / "source", "merged").parent
    hub.files = {file.name: file.read_bytes() for file in source.iterdir()}
    hub.files["onnx/decoder_model_merged.onnx"] = hub.files.pop("model.onnx")
    hub.files["onnx/decoder_model.onnx"] = b"unused"
    assert "Its task is generate" in pull("acme/tiny").stdout
    pulled, own = (gpux("generate", p, "Hi", "--max-tokens", 5).out for p in ("tiny", source))
    assert pulled == own != ""


@pytest.mark.slow
def test_another_revision_never_passes_for_the_one_that_was_pulled(hub, split_model, home):
    hub.files = split_model
    assert pull("acme/tiny").returncode == 0
    refused = pull("acme/tiny", "--revision", OTHER_COMMIT, "-o", home / "models/tiny")
    assert refused.returncode == 1 and "holds another revision" in refused.stderr
    folder = Path(
        json.loads(pull("acme/tiny", "--revision", OTHER_COMMIT, "--json").stdout)["folder"]
    )
    assert folder.name == "tiny-dddddddd"
    assert (
        yaml.safe_load((folder / "gpux.yml").read_bytes())["metadata"]["revision"] == OTHER_COMMIT
    )


@pytest.mark.parametrize(
    "files",
    [
        ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"],
        ["onnx/text_model.onnx", "onnx/vision_model.onnx"],
        ["onnx/embed_tokens.onnx", "onnx/decoder_model_merged.onnx"],
        ["unet/model.onnx", "vae_decoder/model.onnx", "text_encoder/model.onnx"],
    ],
)
def test_one_part_is_not_pulled_in_place_of_the_model(files, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    with pytest.raises(GpuxError, match=r"several parts.*the file to pull"):
        importer.pull(
            HubRepository("acme/tiny", COMMIT, dict.fromkeys(files)), PullRequest(), Job()
        )


def as_files(**contents):
    return {f"{name}.json": json.dumps(content).encode() for name, content in contents.items()}


@pytest.fixture
def export_with_card(hub):
    """acme/tiny is a bare export. Its original pools the first token, and normalizes."""
    embedder_model()
    write_tokenizer()
    config = {"architectures": ["BertModel"], "model_type": "bert", "hidden_size": 8}
    hub.files = as_files(config=config) | {"README.md": b"---\nbase_model: acme/base\n---\nText"}
    hub.files |= {name: Path(name).read_bytes() for name in ("model.onnx", "tokenizer.json")}
    kinds = {"Transformer": "", "Pooling": "pool", "Normalize": "unit"}
    modules = [{"type": f"sentence_transformers.{k}", "path": path} for k, path in kinds.items()]
    pooling = {"pool/config": {"pooling_mode": "cls"}}
    hub.base_files = as_files(config=config, modules=modules, **pooling)
    return hub


def assert_has_the_originals_embedding(project):
    (prediction,) = gpux("predict", project, "good film", "--json").json["predictions"]
    assert prediction["embedding"] == pytest.approx(VECTORS[2] / np.linalg.norm(VECTORS[2]))


@pytest.mark.slow
def test_pull_follows_the_card_to_the_settings_of_the_original(export_with_card):
    done = pull("acme/tiny", "-o", "mine", "--json")
    assert json.loads(done.stdout)["original"] == "acme/base" and "warning" not in done.stderr
    assert_has_the_originals_embedding("mine")


@pytest.mark.slow
def test_init_follows_the_card_and_leaves_the_models_folder_alone(export_with_card):
    Path("copy").mkdir()
    for name, content in export_with_card.files.items():
        Path("copy", name).write_bytes(content)
    refused = gpux("predict", "copy/model.onnx", "good")
    assert refused.status == 1 and "how to pool" in refused.err and "gpux init" in refused.err
    subprocess.run([*GPUX, "init", "copy/model.onnx"], check=True)
    assert_has_the_originals_embedding(".")
    assert {file.name for file in Path("copy").iterdir()} == set(export_with_card.files)


@pytest.mark.slow
@pytest.mark.parametrize(
    "original", [{}, as_files(config={"model_type": "bert", "hidden_size": 9})]
)
def test_pooling_is_not_guessed_when_the_original_is_gone_or_another(export_with_card, original):
    export_with_card.base_files = original and export_with_card.base_files | original
    assert pull("acme/tiny", "-o", "mine").returncode == 0
    refused = gpux("predict", "mine", "good")
    assert refused.status == 1 and "how to pool" in refused.err
    assert gpux("run", "mine", "-i", "good").status == 0
