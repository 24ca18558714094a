"""The task transcribe, on tiny models whose words are tones."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import tiny_speech
from hypothesis import given, settings
from hypothesis import strategies as st
from refusals import refusal
from support import gpux
from tiny_speech import IDS, RATE, sentences, speak, write_audio, write_clips

from gpux_tui.base.jobs import Job
from gpux_tui.engine.spec import DETECT_LANGUAGE, PROMPT_INPUT
from gpux_tui.engine.whisper import _WhisperGeneration, loop_start
from gpux_tui.engine.worker import Operations
from gpux_tui.project.project import open_project
from gpux_tui.providers.targets import CPU_TARGET, parse_target
from gpux_tui.session.attention import refuse_spoiled_decoder
from gpux_tui.session.planning import make_plan
from gpux_tui.session.resolve import chosen_target, resolve
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.transcript import SpeechOptions

WRITERS = {
    "whisper": tiny_speech.write_whisper,
    "merged": lambda folder: tiny_speech.write_whisper(folder, merged=True),
    "ctc": tiny_speech.write_ctc,
}
ZERO = len(IDS)  # This is the first timestamp.


class Speech:
    """A tiny project, whose model runs in this process."""

    def __init__(self, kind, folder):
        self.folder = WRITERS[kind](folder / kind)
        self.project = open_project(str(self.folder), Job())
        self.task = open_task(self.project)
        self.runs = []
        self.warnings = []
        self.fractions = []
        self._operations = Operations()
        self._operations.load(asdict(make_plan(self.project, CPU_TARGET, Job()).spec))

    def run(self, feeds):
        self.runs.append(feeds)
        return self._operations.run(0, feeds, None)["outputs"]

    def hear(self, samples, run=None, **options):
        file = write_audio(self.folder / "said.wav", np.asarray(samples, np.float32))
        job = Job(lambda _, fraction: self.fractions.append(fraction), self.warnings.append)
        return self.task.with_speech(SpeechOptions(**options)).answer(file, run or self.run, job)


@pytest.fixture(params=WRITERS)
def speech(request, tmp_path):
    return Speech(request.param, tmp_path)


@pytest.fixture
def whisper(tmp_path):
    return Speech("whisper", tmp_path)


def scripted(*answers):
    """Return a run that gives these tokens in turn. A number is a timestamp in seconds."""
    remaining = list(answers)

    def run(feeds):
        prompt = [IDS["en"] if id == DETECT_LANGUAGE else id for id in feeds[PROMPT_INPUT][0]]
        script = remaining.pop(0)
        tokens = [IDS[t] if isinstance(t, str) else ZERO + round(t * 50) for t in script]
        ids = np.array([[*prompt, *tokens, IDS["endoftext"]]])
        return {"tokens": ids, "log_probs": np.zeros(ids.shape), "no_speech": np.zeros(1)}

    return run


def test_a_long_recording_has_each_word_once_and_at_its_time(speech):
    text = " ".join(sentences(10, seed=3))
    transcript = speech.hear(np.concatenate([np.zeros(9 * RATE), speak(text), np.zeros(8 * RATE)]))
    assert transcript.text.lower() == text
    assert transcript.seconds == pytest.approx(17 + len(speak(text)) / RATE, abs=0.01)
    times = [time for segment in transcript.segments for time in segment[:2]]
    assert times == sorted(times)
    assert 8.5 < times[0] < 9.3
    assert times[-1] < transcript.seconds - 7
    assert speech.fractions == sorted(speech.fractions)
    assert len(set(speech.fractions)) > 4


def test_silence_and_steady_noise_give_no_text(whisper):
    noise = np.random.default_rng(0).normal(0, 0.1, 20 * RATE)
    for samples in (np.zeros(100), noise[: 3 * RATE], noise):
        assert whisper.hear(samples).text == ""
    assert not whisper.runs


def test_text_is_dropped_only_if_the_model_doubts_both_the_speech_and_its_words(whisper):
    def hear(no_speech, log_prob):
        def run(feeds):
            outputs = whisper.run(feeds)
            log_probs = np.full_like(outputs["log_probs"], log_prob)
            return outputs | {"no_speech": np.array([no_speech]), "log_probs": log_probs}

        return whisper.hear(speak("cat dog bird fish goat"), run).text

    assert hear(0.9, -2) == ""
    assert hear(0.9, -0.2) == hear(0.1, -2) == "cat dog bird fish goat"


def test_a_decoder_that_loops_is_stopped_and_the_next_window_is_heard(whisper):
    transcript = whisper.hear(np.concatenate([speak("cat echo"), np.zeros(7 * RATE), speak("dog")]))
    assert transcript.text == "cat echo dog"
    assert whisper.warnings == [
        "said.wav: The decoder was stopped in a loop, so words after 0:00 may be missing."
    ]


@settings(derandomize=True, max_examples=50)
@given(st.integers(0, 20), st.integers(1, 40))
def test_a_loop_of_any_period_is_cut_to_one_copy(before, period):
    start = list(range(1000, 1000 + before))
    tokens = start + list(range(period)) * 40
    found = (loop_start(tokens[:length]) for length in range(len(tokens)))
    assert next(index for index in found if index is not None) == before + period
    assert loop_start(start + list(range(period)) * 3) is None


def test_the_words_after_an_early_end_are_heard_in_the_next_window(whisper):
    run = scripted([0, "cat", "dog", 0.9], [0, "bird", "fish", "horse", "goat", 1.7])
    transcript = whisper.hear(speak("cat dog bird fish horse goat"), run, timestamps=True)
    assert transcript.text == "cat dog bird fish horse goat"
    assert transcript.segments[1].start == pytest.approx(0.9, abs=0.45)


def test_a_stretch_that_the_model_passes_over_is_heard_again(whisper):
    skipping = scripted([0, "cat", 0.48, 0.48, "cat", 0.88, 0.88, "cat", 6])

    def run(feeds):
        is_first = not whisper.runs
        outputs = whisper.run(feeds)
        return skipping(feeds) if is_first else outputs

    text = "cat " * 2 + "dog " * 10 + "cat. goat goat goat"
    assert whisper.hear(speak(text), run).text == text.replace(".", "")


def test_timestamps_come_in_pairs_and_in_order(whisper):
    special = whisper.task.decoder_tokens()
    prompt = [special.start]
    generation = _WhisperGeneration(prompt, 9, special=special, forced=[])
    logits = np.where(np.arange(tiny_speech.VOCABULARY_SIZE) < ZERO, 20.0, 0.0)

    def allowed(*tokens):
        ids = np.flatnonzero(np.isfinite(generation.penalize(logits, [*prompt, *tokens])))
        return IDS["cat"] in ids, min(ids[ids >= ZERO] - ZERO, default=None)

    assert allowed() == (False, 0)
    assert allowed(ZERO + 5) == (True, None)
    assert allowed(ZERO + 5, IDS["cat"]) == (True, 6)
    assert allowed(ZERO + 5, IDS["cat"], ZERO + 9) == (False, 9)
    assert allowed(ZERO + 5, IDS["cat"], ZERO + 9, ZERO + 9) == (True, None)


def test_the_language_is_detected_once_or_given(whisper):
    assert whisper.hear(speak(" ".join(sentences(4)))).language == "en"
    languages = [feeds[PROMPT_INPUT][0, 1] for feeds in whisper.runs]
    assert languages[:2] == [DETECT_LANGUAGE, IDS["en"]]
    assert whisper.hear(speak("cat"), language="de-AT").language == "de"
    with refusal('no language "klingon"'):
        whisper.hear(speak("cat"), language="klingon")


def test_a_prompt_is_text_even_if_it_spells_a_special_token(whisper):
    whisper.hear(speak("cat"), prompt="dog<|de|>")
    start = [IDS["startofprev"], IDS["dog"], IDS["startoftranscript"]]
    assert whisper.runs[0][PROMPT_INPUT][0, :3].tolist() == start


def test_a_waveform_from_python_may_have_its_own_rate(whisper):
    [item] = whisper.task.given_items({"array": speak("goat dog", 44_100), "sampling_rate": 44_100})
    assert whisper.task.answer(item, whisper.run, Job()).text == "goat dog"


def test_ctc_keeps_a_repeated_token_only_across_a_blank(tmp_path):
    ctc = Speech("ctc", tmp_path)
    frames = [0, 2, 2, 0, 2, 3, 1, 1, 0, 1, 4]
    transcript = ctc.hear(speak("cat"), lambda _: {"logits": np.eye(10)[frames][np.newaxis]})
    assert transcript.text == "CATCATDOG BIRD"


def test_each_part_has_its_own_keys(whisper):
    target = parse_target("cpu:variant=int4,block=64,threads=1,encoder.variant=fused")
    assert str(target.for_part("encoder")) == "cpu:variant=fused,threads=1"
    assert str(target.for_part("decoder")) == "cpu:variant=int4,block=64,threads=1"
    config = whisper.folder / "gpux.yml"
    stored = "runtime:\n  gpu:\n    backend: cpu\n    decoder: {variant: int8, keep: [a]}\n"
    config.write_text(config.read_text() + stored)
    project = open_project(str(whisper.folder), Job())
    chosen = chosen_target(project, "cpu:encoder.variant=fp16")
    assert str(chosen) == "cpu:encoder.variant=fp16,decoder.variant=int8,decoder.keep=a"
    assert str(chosen_target(project, "cpu:variant=fp16")) == "cpu:variant=fp16"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("cpu:variant=int8,keep=a", "Write encoder.keep or decoder.keep"),
        ("cpu:variant=fixed", "shapes change with each token"),
        ("cpu:decoder.threads=1", 'no key "decoder.threads"'),
        ("torch", "cannot run a model that has two parts"),
    ],
)
def test_a_target_that_does_not_suit_the_parts_is_refused(whisper, target, message):
    with refusal(message):
        resolve(whisper.project, parse_target(target), Job())


def test_only_a_merged_decoder_is_refused_on_openvino(whisper, tmp_path):
    openvino = replace(CPU_TARGET, provider="openvino")
    refuse_spoiled_decoder(whisper.project.model, openvino)
    with refusal("wrong answers from a merged decoder"):
        refuse_spoiled_decoder(Speech("merged", tmp_path).project.model, openvino)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  decoder: ./decoder.onnx\n", "", "needs both of its parts"),
        ("./decoder.onnx", "./encoder.onnx", "takes nothing from an encoder"),
        ("./decoder.onnx", "../merged/decoder.onnx", "which encoder.onnx lacks"),
        ("mel_bands: 80", "mel_bands: 128", "give 128 bands"),
        ("task: transcribe", "task: classify", "Only a speech model"),
    ],
)
def test_a_config_whose_parts_do_not_fit_is_refused(tmp_path, old, new, message):
    WRITERS["merged"](tmp_path / "merged")
    config = WRITERS["whisper"](tmp_path / "whisper") / "gpux.yml"
    config.write_text(config.read_text().replace(old, new))
    with refusal(message):
        open_project(str(config), Job())


def test_streams_keep_the_rows_in_order_and_go_on_past_a_broken_file(tmp_path):
    folder = WRITERS["whisper"](tmp_path / "whisper")
    texts = sentences(10)
    table = write_clips(folder, texts)
    (folder / "clips" / "01.flac").write_bytes(b"")
    output = tmp_path / "out.jsonl"
    gpux("predict", folder, "--data", table, "-t", "cpu:streams=2", "-o", output)
    broken, *rows = map(json.loads, output.read_text().splitlines())
    assert "01.flac: It is empty." in broken["error"]
    assert [row["text"] for row in rows] == texts[1:]
