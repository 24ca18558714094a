"""The files of a speech project: checked, watched, protected, built and exported."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_speech
from onnx import numpy_helper
from refusals import refusal
from support import gpux
from tiny_speech import IDS, speak, write_audio, write_clips

from gpux_tui.base.files import stamps
from gpux_tui.base.jobs import Job
from gpux_tui.config.checks import check_config
from gpux_tui.config.completion import completions_at
from gpux_tui.config.edits import set_dotted_keys
from gpux_tui.project.location import locate
from gpux_tui.project.project import open_project
from gpux_tui.project.protection import protect, protect_config
from gpux_tui.project.shared_folder import ProjectFolders
from gpux_tui.project.watcher import Watcher
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.build_store import use_build
from gpux_tui.session.planning import make_plan


@pytest.fixture
def whisper(tmp_path):
    return tiny_speech.write_whisper(tmp_path / "whisper")


def edit(folder, keys):
    config = folder / "gpux.yml"
    config.write_text(set_dotted_keys(config.read_text(), keys))


def opened(folder):
    return open_project(str(folder), Job())


def move_weights_out(model, destination):
    """Save a model with its weights in weights.bin, beside it."""
    destination.parent.mkdir(exist_ok=True)
    onnx.save(onnx.load(model), destination, save_as_external_data=True, location="weights.bin")


def spoil(decoder):
    """Make the decoder say dog, whatever it hears."""
    model = onnx.load(decoder)
    weight = model.graph.initializer[-1]
    bias = numpy_helper.to_array(weight).copy()
    bias[IDS["dog"]] = 30
    weight.CopyFrom(numpy_helper.from_array(bias, weight.name))
    onnx.save(model, decoder)


def problems(folder, keys):
    text = set_dotted_keys((folder / "gpux.yml").read_text(), keys)
    return [(each.severity, each.cause) for each in check_config(text, folder).diagnostics]


@pytest.mark.parametrize(
    ("keys", "severity", "words"),
    [
        ({"runtime.gpu.decoder.keep": ["a"]}, "warning", "keep needs a variant"),
        ({"runtime.gpu.encoder.variant": "int8-minmax"}, "warning", "needs real inputs"),
        ({"benchmark.targets": ["cpu:decoder.block=32"]}, "warning", "block needs"),
        ({"benchmark.targets": ["cpu:model=a.onnx"]}, "warning", "must name one"),
        ({"preprocessing.resize": [8, 8]}, "info", "no image input"),
        (
            {f"runtime.gpu.{part}variant": "int8" for part in ("", "encoder.", "decoder.")},
            "info",
            "each part has its own",
        ),
    ],
)
def test_a_key_of_a_part_is_checked_as_the_same_key_of_a_model_is(whisper, keys, severity, words):
    [(found, cause)] = problems(whisper, {"runtime.gpu.backend": "cpu"} | keys)
    assert found == severity and words in cause


def test_keys_that_only_one_part_uses_are_no_problem(whisper):
    keys = {
        "runtime.gpu": {"backend": "cpu", "block": 32},
        "runtime.gpu.decoder.variant": "int4",
        "runtime.gpu.encoder.variant": "fixed",
        "runtime.fixed_dims": {"input_features.1": 80},
    }
    assert problems(whisper, keys) == []


def test_keys_for_whisper_have_no_effect_on_a_ctc_model(tmp_path):
    keys = {"preprocessing.audio.n_fft": 512, "transcription.language": "de"}
    features, language = problems(tiny_speech.write_ctc(tmp_path), keys)
    assert "n_fft has no effect without mel_bands" in features[1]
    assert "has one language" in language[1]


def test_the_editor_offers_the_keys_of_a_part_and_the_languages(whisper):
    def choices(*lines):
        row = len(lines) - 1
        found = completions_at(lines, row, len(lines[row]), opened(whisper).model, None)
        return [text for text, _ in found.choices]

    assert choices("runtime:", "  gpu:", "    decoder:", "      v") == ["variant: "]
    assert choices("transcription:", "  language: ") == ["de", "en"]


def test_a_change_to_any_file_is_seen_and_a_comment_keeps_the_model(whisper):
    watcher = Watcher(locate(str(whisper)))
    model = watcher.read().checked.model
    edit(whisper, {"description": "Tones"})
    assert watcher.read().checked.model is model
    for name in ("decoder.onnx", "tokenizer.json", "generation_config.json", "added_tokens.json"):
        with (whisper / name).open("ab") as file:
            file.write(b"\x18\x01" if name.endswith(".onnx") else b" ")
        now = stamps(watcher._seen)
        assert [file.name for file in now if now[file] != watcher._seen[file]] == [name]
        assert watcher.read().checked.model is not model


def test_no_output_replaces_a_file_that_a_speech_project_reads(whisper):
    move_weights_out(whisper / "decoder.onnx", whisper / "parts/decoder.onnx")
    move_weights_out(whisper / "encoder.onnx", Path("small/encoder.onnx"))
    move_weights_out(whisper / "decoder.onnx", Path("typed/decoder.onnx"))
    Path("labelled").mkdir()
    write_audio(Path("labelled/a.wav"), speak("cat"))
    Path("labelled/a.txt").write_text("cat")
    keys = {
        "model.decoder": "parts/decoder.onnx",
        "runtime.gpu.encoder.model": "../small/encoder.onnx",
        "evaluation.data": "../labelled",
    }
    edit(whisper, keys)
    project = opened(whisper)
    roles = {
        "whisper/parts/decoder.onnx": "the model itself",
        "whisper/parts/weights.bin": "weights of decoder.onnx",
        "small/weights.bin": "weights of encoder.onnx",
        "typed/weights.bin": "weights of decoder.onnx",
        "whisper/generation_config.json": "tokenizer's files",
        "labelled/a.txt": "evaluation data",
    }
    for name, role in roles.items():
        with refusal(role):
            protect(Path(name), project, targets=["cpu:decoder.model=typed/decoder.onnx"])
    edit(whisper, {"model.decoder": "decoder.onnx"})
    with refusal("names decoder.onnx"):
        protect_config(project)


@pytest.mark.parametrize("suffix", tiny_speech.CODECS)
def test_no_output_replaces_a_recording_whatever_its_name(suffix):
    write_audio(Path(f"a{suffix}"), speak("cat")).rename("take")
    with refusal("is a recording"):
        protect(Path("take"))
    Path("take").write_text("ID3,text\n", encoding="utf-16")
    protect(Path("take"))


def test_a_decoder_is_no_project_of_its_own_in_a_shared_folder(whisper):
    assert ProjectFolders(opened(whisper)).neighbours == []
    shutil.copy(whisper / "encoder.onnx", whisper / "other.onnx")
    [neighbour] = ProjectFolders(opened(whisper / "other.onnx")).neighbours
    assert neighbour.decoder == whisper / "decoder.onnx"


@pytest.mark.slow
def test_a_build_stores_both_parts_and_its_cases_catch_a_spoiled_decoder(whisper):
    clip = write_audio(Path("clip.flac"), speak("cat fish"))
    assert gpux("record", whisper, "-i", clip, "--name", "clip").status == 0
    assert gpux("record", whisper, "--name", "noise").status == 0
    built = gpux("build", whisper, "--json").json
    assert [case["status"] for case in built["cases"].values()] == ["match", "match"]
    project = opened(whisper)
    plan = use_build(project, make_plan(project, CPU_TARGET, Job()), Job())
    assert [piece.spec.model for piece in plan.pieces] == list(built["stored_parts"].values())

    spoil(whisper / "decoder.onnx")
    failed = gpux("build", whisper)
    assert failed.status == 1 and "clip: " in failed.err and "noise: " in failed.err
    assert all(file.exists() for file in plan.files)
    stored = gpux("build", whisper, "--no-cases", "--json").json["stored_parts"]
    assert set(map(Path, stored.values())) == set(whisper.glob(".gpux/builds/*/model.onnx"))
    assert [piece.files[0].exists() for piece in plan.pieces] == [True, False]


@pytest.mark.slow
def test_an_export_has_both_finished_parts_and_needs_nothing_else(whisper, home, monkeypatch):
    monkeypatch.setattr("gpux_tui.export.checking._RACE_SECONDS", 0.05)
    monkeypatch.setattr("gpux_tui.export.docker.write_wheel", lambda folder: folder / "a.whl")
    move_weights_out(whisper / "encoder.onnx", whisper / "first/encoder.onnx")
    (whisper / "words").mkdir()
    for file in whisper.glob("*.json"):
        file.rename(whisper / "words" / file.name)
    write_clips(whisper, tiny_speech.sentences(3))
    keys = {
        "model.source": "first/encoder.onnx",
        "transcription.tokenizer": "words",
        "runtime.gpu.decoder.variant": "int8-narrow",
        "evaluation.data": "transcripts.csv",
    }
    edit(whisper, keys)
    assert "no loop" in gpux("export", whisper, "--to", "triton", "-o", "out").err
    done = gpux("export", whisper, "--to", "ray", "-o", "out", "--json")
    assert done.status == 0, done.err
    assert {"encoder/weights.bin", "Dockerfile", "serve.yaml"} < set(done.json["files"])
    assert "Decoder: the variant int8-narrow" in Path("out/REPORT.md").read_text()

    shutil.rmtree(whisper)
    shutil.rmtree(home / "cache/variants")
    export = opened("out")
    assert export.target == CPU_TARGET
    assert ["MatMulInteger" in part.ops for part in export.model.pieces] == [False, True]
    clip = write_audio(Path("clip.flac"), speak("cat fish"))
    assert gpux("predict", "out", clip).out.strip() == "cat fish"

    # The case holds the decoder to the original's tokens, and still catches a spoiled one.
    case = json.loads(Path("out/gpux-cases/example.json").read_text())
    assert "forced_ids" in case["inputs"] and np.prod(case["outputs"]["tokens"]["shape"]) > 4
    spoil(shutil.copy(tiny_speech.write_whisper(whisper) / "decoder.onnx", "out/other.onnx"))
    edit(
        Path("out"), {"runtime.gpu.decoder.model": "other.onnx", "evaluation.data": "../clip.flac"}
    )
    assert "log_probs" in gpux("validate", "out", "--cases").out


def test_triton_gets_a_ctc_model_with_its_vocabulary(tmp_path):
    folder = tiny_speech.write_ctc(tmp_path / "ctc")
    result = gpux("export", folder, "--to", "triton", "--no-check", "-o", "out", "--json").json
    assert {"tones-ctc/1/model.onnx", "tones-ctc/vocab.json"} < set(result["files"])
    assert any("16,000 Hz" in note for note in result["not_carried"])
