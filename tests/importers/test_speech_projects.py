"""pull, init and bare folders for speech models that are ONNX already."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_speech
import yaml
from mock_hub import COMMIT, OTHER_COMMIT
from support import gpux

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint
from gpux_tui.checkpoints.part_names import pair_of, plainest_pair
from gpux_tui.config.inference import infer_settings
from gpux_tui.importers import checkpoints, downloads, hub, hub_files
from gpux_tui.importers.conversion import ConvertRequest
from gpux_tui.importers.downloads import HubRepository
from gpux_tui.model.reading import read_model
from gpux_tui.project.project import open_project

ENCODER = "onnx/encoder_model.onnx"
DECODER = "onnx/decoder_model_merged.onnx"
UNMERGED = ["onnx/decoder_model.onnx", "onnx/decoder_with_past_model.onnx"]
SMALL_ENCODER = "onnx/encoder_model_q4.onnx"
SMALL_DECODER = "onnx/decoder_model_merged_q4.onnx"
T5 = {"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Whisper as Optimum exports it, with its weights in second files, and a CTC model."""
    folder = tmp_path_factory.mktemp("speech")
    whisper = tiny_speech.write_whisper(folder / "whisper", merged=True)
    (whisper / "onnx").mkdir()
    forms = {"encoder": (ENCODER, SMALL_ENCODER), "decoder": (DECODER, SMALL_DECODER)}
    for part, files in forms.items():
        for file in files:
            model = onnx.load(whisper / f"{part}.onnx")
            weights = f"{Path(file).name}_data"
            onnx.save(model, whisper / file, save_as_external_data=True, location=weights)
        (whisper / f"{part}.onnx").unlink()
    for project in (whisper, tiny_speech.write_ctc(folder / "ctc")):
        (project / "gpux.yml").unlink()
    return folder


@pytest.fixture(autouse=True)
def hub_copy(originals, monkeypatch):
    """Each folder here is also a repository on the hub."""
    shutil.copytree(originals, ".", dirs_exist_ok=True)
    monkeypatch.setattr(downloads, "_download", lambda source, file, _: Path(source.name, file))


def repository(name, revision=COMMIT):
    files = [path.relative_to(name).as_posix() for path in Path(name).rglob("*.*")]
    return HubRepository(name, revision, dict.fromkeys(files), is_pinned=revision != COMMIT)


def pull(name, file=None, folder=None, revision=COMMIT):
    return hub.pull(repository(name, revision), hub.PullRequest(file, folder), Job())


def edit_json(path, **keys):
    written = json.loads(Path(path).read_bytes()) if Path(path).exists() else {}
    Path(path).write_text(json.dumps(written | keys))


def part_names(project):
    return [part.path.name for part in open_project(str(project), Job()).model.parts.values()]


def test_any_part_is_paired_with_the_other_in_its_form_or_else_in_full_precision():
    random = np.random.default_rng(0)
    forms = ["", "_fp16", "_q4", "_q4f16", "_quantized"]
    for _ in range(100):
        encoders = {form: f"encoder_model{form}.onnx" for form in random.choice(forms, 3)}
        decoders = {form: f"decoder_model_merged{form}.onnx" for form in random.choice(forms, 3)}
        unmerged = [
            f"decoder{kind}_model{form}.onnx" for kind in ("", "_with_past") for form in forms
        ]
        files = [*encoders.values(), *decoders.values(), *unmerged]
        for form, encoder in encoders.items():
            decoder = decoders.get(form) or decoders.get("")
            assert pair_of(encoder, files) == (decoder and (encoder, decoder))
        for form, decoder in decoders.items():
            encoder = encoders.get(form) or encoders.get("")
            assert pair_of(decoder, files) == (encoder and (encoder, decoder))
        assert not any(pair_of(file, files) for file in unmerged)
        if "" in encoders and "" in decoders:
            assert plainest_pair(files) == (encoders[""], decoders[""])


@pytest.mark.parametrize(("name", "text"), [("whisper", "cat dog"), ("ctc", "CAT DOG")])
def test_a_pulled_speech_model_transcribes(name, text):
    pulled = pull(name)
    clip = tiny_speech.write_audio(Path("clip.wav"), tiny_speech.speak("cat dog"))
    [prediction] = gpux("predict", pulled.name, clip, "--json").json["predictions"]
    assert (pulled.name, pulled.task, prediction["text"]) == (name, "transcribe", text)


@pytest.mark.parametrize("file", [SMALL_ENCODER, "decoder_model_merged_q4.onnx"])
def test_a_chosen_part_comes_with_the_other(file):
    plain = pull("whisper")
    chosen = pull("whisper", file)
    assert (chosen.name, chosen.file, chosen.decoder) == (
        "whisper-q4",
        SMALL_ENCODER,
        SMALL_DECODER,
    )
    assert part_names(chosen.folder) == [Path(SMALL_ENCODER).name, Path(SMALL_DECODER).name]
    with pytest.raises(GpuxError, match="holds another file"):
        pull("whisper", file, plain.folder)


def test_another_revision_has_both_of_its_own_parts():
    first = pull("whisper")
    for file in (ENCODER, DECODER):
        model = onnx.load(Path("whisper", file), load_external_data=False)
        model.doc_string = "newer"
        onnx.save(model, Path("whisper", file))
    second = pull("whisper", revision=OTHER_COMMIT)
    for file in (ENCODER, DECODER):
        assert onnx.load(first.folder / file).doc_string == ""
        assert onnx.load(second.folder / file).doc_string == "newer"


@pytest.mark.parametrize(
    ("files", "config", "wanted", "words"),
    [
        ([ENCODER, *UNMERGED], None, None, "no encoder with a merged decoder.*its original"),
        ([ENCODER], None, ENCODER, "no encoder with a merged decoder"),
        ([DECODER], None, None, "no encoder with a merged decoder"),
        ([ENCODER, DECODER, *UNMERGED], None, UNMERGED[1], f"Name a file such as {DECODER}"),
        ([ENCODER, DECODER], T5, None, "only Whisper"),
        ([ENCODER], T5, None, "only Whisper"),
        (["tiny-encoder.onnx", "tiny-decoder.onnx"], {}, None, "several parts"),
    ],
)
def test_one_part_is_never_chosen_alone(files, config, wanted, words):
    if config is not None:
        Path("whisper/config.json").write_text(json.dumps(config))
    listed = HubRepository("whisper", COMMIT, dict.fromkeys(["config.json", *files]))
    with pytest.raises(GpuxError, match=words):
        hub_files.choose_files(listed, wanted, Job())


def test_a_whisper_with_weights_and_no_merged_decoder_is_exported():
    files = dict.fromkeys(["config.json", "model.safetensors", ENCODER, *UNMERGED])
    assert hub_files.choose_files(HubRepository("whisper", COMMIT, files), None, Job()) == []


def test_parts_that_do_not_fit_are_not_pulled():
    shutil.copyfile("ctc/model.onnx", Path("whisper", DECODER))
    with pytest.raises(GpuxError, match=r"cannot be run together.*nothing from an encoder"):
        pull("whisper", folder=Path("mine"))
    assert not Path("mine").exists()


@pytest.mark.parametrize("path", ["whisper", "whisper/onnx", f"whisper/{ENCODER}"])
def test_a_bare_whisper_is_the_project_that_pull_makes(path):
    pulled = open_project(str(pull("whisper", folder=Path("mine")).folder), Job()).config
    bare = open_project(path, Job()).config
    assert part_names(path) == part_names("mine")
    assert (bare.name, bare.task, bare.runtime) == ("whisper", "transcribe", pulled.runtime)
    assert bare.preprocessing == pulled.preprocessing
    assert bare.preprocessing.audio.window_seconds == tiny_speech.WINDOW_SECONDS


@pytest.mark.parametrize("path", ["whisper", f"whisper/{DECODER}"])
def test_init_finds_both_parts(path):
    assert gpux("init", path).status == 0
    assert part_names(".") == [Path(ENCODER).name, Path(DECODER).name]


@pytest.mark.parametrize("model", [f"whisper/{ENCODER}", "ctc/model.onnx"])
def test_a_config_with_no_task_gets_all_the_settings_for_speech(model):
    assert gpux("init", model).status == 0
    fresh = open_project(".", Job()).config
    Path("gpux.yml").write_text(yaml.safe_dump({"name": fresh.name, "model": {"source": model}}))
    assert gpux("init", "--task", "transcribe").status == 0
    updated = open_project(".", Job()).config
    for section in ("task", "preprocessing", "transcription", "runtime"):
        assert getattr(updated, section) == getattr(fresh, section)
    assert updated.model.decoder == fresh.model.decoder


def inferred_from(model, task=None):
    return infer_settings(read_model(Path(model)), Path.cwd(), Job(), task=task)


def test_a_named_task_does_not_guess_how_a_waveform_is_scaled():
    Path("ctc/config.json").unlink()
    assert inferred_from("ctc/model.onnx", "transcribe").preprocessing["audio"]["normalize"]
    Path("ctc/preprocessor_config.json").unlink()
    [reason] = inferred_from("ctc/model.onnx", "transcribe").unsupported
    assert "how to prepare a recording" in reason


@pytest.mark.parametrize(
    ("file", "keys", "words"),
    [
        ("ctc/preprocessor_config", {"feature_extractor_type": "Other"}, "Other is not"),
        ("ctc/preprocessor_config", {"sampling_rate": "fast"}, "sample_rate that cannot"),
        ("ctc/preprocessor_config", {"processor_class": "Wav2Vec2ProcessorWithLM"}, "language m"),
        ("ctc/tokenizer_config", {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}, "Phoneme"),
        ("ctc/vocab", {"eng": {"a": 0}}, "for each language"),
        ("whisper/preprocessor_config", {"dither": 0.1}, "dither"),
        ("whisper/generation_config", {"task": "translate"}, "translate"),
        ("whisper/generation_config", {"no_repeat_ngram_size": 3}, "no_repeat_ngram_size"),
        ("whisper/generation_config", {"language": "hindi"}, "needs a code"),
    ],
)
def test_a_step_that_would_change_the_transcript_is_listed(file, keys, words):
    edit_json(f"{file}.json", **keys)
    model = "ctc/model.onnx" if file.startswith("ctc") else f"whisper/{ENCODER}"
    [reason] = inferred_from(model).unsupported
    assert words in reason
    clip = tiny_speech.write_audio(Path("clip.wav"), tiny_speech.speak("cat"))
    if words in ("Other is not", "language m"):
        refused = gpux("predict", model, clip)
        assert refused.status == 1 and words in refused.err


@pytest.mark.parametrize(
    ("keys", "language"),
    [
        ({"language": "<|de|>"}, "de"),
        ({"forced_decoder_ids": [[1, tiny_speech.IDS["de"]]]}, "de"),
        ({"forced_decoder_ids": [[1, tiny_speech.IDS["de"]]], "task": "transcribe"}, None),
        ({"forced_decoder_ids": [[1, None]]}, None),
    ],
)
def test_a_language_is_fixed_where_transformers_fixes_it(keys, language):
    edit_json("whisper/generation_config.json", **keys)
    assert inferred_from(f"whisper/{ENCODER}").transcription.get("language") == language


def test_a_decoder_opens_alone_and_names_its_encoder():
    inferred = inferred_from(f"whisper/{DECODER}")
    assert inferred.task is None and "open encoder_model.onnx" in inferred.unsupported[0]


def test_a_classifier_of_sounds_gets_the_settings_for_its_audio():
    edit_json("ctc/config.json", architectures=["Wav2Vec2ForSequenceClassification"])
    edit_json("ctc/preprocessor_config.json", sampling_rate=8000)
    audio = inferred_from("ctc/model.onnx").preprocessing["audio"]
    assert audio == {"sample_rate": 8000, "normalize": True}


def test_a_ctc_checkpoint_whose_tokens_cannot_be_spelled_is_exported_as_tensors():
    request = ConvertRequest(Path("ctc"), Path("out"))
    assert checkpoints._exported_task(Checkpoint(Path("ctc"), Job()), request) == "transcribe"
    edit_json("ctc/vocab.json", eng={"a": 0})
    assert checkpoints._exported_task(Checkpoint(Path("ctc"), Job()), request) is None
