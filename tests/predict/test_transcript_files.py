"""Transcripts in the terminal, as text and subtitles, and from Python."""

import csv
import html
import io
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from support import ROOT, gpux
from tiny_speech import speak, write_audio, write_ctc

from gpux_tui import GPUXRuntime
from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.predict.subtitles import LINE_CELLS, as_srt, as_vtt, cues_of

TONES = ROOT / "sample_models/tones"
EXAMPLE = TONES / "example.flac"
SPOKEN = "cat dog bird fish horse sheep goat dog dog cat bird fish goat horse sheep cat"
HOSTILE = "<b>1 --> 2</b>\n\n3\n00:00:01,000 --> 00:00:02,000 {\\an8} &amp; \\N"


def as_played(text, kind):
    """Return the start and the text of each cue, as FFmpeg reads them."""
    with av.open(io.BytesIO(text.encode()), format=kind) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(packet.pts, bytes(packet).decode()) for packet in packets]


WORDS = st.sampled_from(["a", "word,", "Mr.", "end.", "語" * 50, "x" * 100, "e\u0301", "\n", "-->"])
SEGMENTS = st.tuples(st.floats(0, 40), st.floats(0, 40), st.lists(WORDS, max_size=20).map(" ".join))


@settings(max_examples=40)
@given(st.lists(SEGMENTS, max_size=4))
def test_cues_are_ordered_and_readable_and_keep_every_letter(segments):
    cues = cues_of(segments, 40)
    assert all(0 <= cue.start_ms < cue.end_ms for cue in cues)
    assert all(first.end_ms <= second.start_ms for first, second in pairwise(cues))
    assert all(1 <= len(cue.lines) <= 2 for cue in cues)
    lines = [line for cue in cues for line in cue.lines]
    assert all(0 < cell_len(line) <= LINE_CELLS for line in lines)
    assert "".join("".join(lines).split()) == "".join("".join(s[2] for s in segments).split())


def test_a_long_segment_breaks_after_its_sentences_and_a_short_one_lingers():
    first = "When Mr. Thornton made his confession, we all left."
    second = "You do not mean that you thought me so silly as that?"
    cues = cues_of([(10, 18, f"{first} {second}"), (20, 20.1, "No.")], 3700)
    assert [" ".join(cue.lines) for cue in cues] == [first, second, "No."]
    assert [cue.end_ms for cue in cues] == [pytest.approx(14_000, abs=200), 18_000, 21_000]
    late = cues_of([(3661.5, 3663, "Hi")], 3700)
    assert as_srt(late) == "1\n01:01:01,500 --> 01:01:03,000\nHi\n\n"
    assert as_vtt(late) == "WEBVTT\n\n01:01:01.500 --> 01:01:03.000\nHi\n\n"


def test_text_that_looks_like_markup_or_a_cue_stays_text():
    cues = cues_of([(5, 7, HOSTILE)], 10)
    [(start, text)] = as_played(as_vtt(cues), "webvtt")
    assert (start, html.unescape(text).split()) == (5000, HOSTILE.split())
    assert "<" not in text
    [(start, text)] = as_played(as_srt(cues), "srt")
    assert (start, text.replace("\u2060", "").split()) == (5000, HOSTILE.split())
    assert not any(syntax in text for syntax in ("<b", "-->", "{\\", "\\N"))


@pytest.fixture(scope="module")
def runtime(probed_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUX_HOME", str(probed_home))
        loaded = GPUXRuntime(TONES, "cpu")
    with loaded:
        yield loaded


def test_python_gives_a_path_bytes_and_a_waveform_the_whole_transcript(runtime):
    assert runtime.predict(EXAMPLE)["text"] == SPOKEN
    assert runtime.predict(EXAMPLE.read_bytes(), language="de")["language"] == "de"
    samples = speak(SPOKEN)
    both = runtime.predict([samples, (samples * 32767).astype(np.int16)])
    assert [each["text"] for each in both] == [SPOKEN, SPOKEN]
    assert both[0]["duration"] == pytest.approx(len(samples) / 16_000)
    # The tiny model goes on after as many words as its prompt has.
    assert runtime.predict(speak("cat dog"), prompt="cat")["text"] == "dog"
    for one_channel in (samples[np.newaxis], samples[:, np.newaxis]):
        assert runtime.predict(one_channel)["text"] == SPOKEN
    stereo = np.stack([samples, samples], axis=1)
    for bad in (samples * 32767, samples.astype(np.int64), samples[:2], samples * np.nan, stereo):
        with pytest.raises(InputError, match="mono samples"):
            runtime.predict(bad)


def test_a_text_file_has_a_line_for_each_recording_and_subtitles_only_one(runtime):
    clip = write_audio(Path("a.wav"), speak("cat dog"))
    with pytest.warns(RuntimeWarning, match="gone.wav"):
        runtime.predict([clip, "gone.wav", EXAMPLE], output="all.txt")
    assert Path("all.txt").read_text() == f"cat dog\n\n{SPOKEN}\n"
    with pytest.raises(GpuxError, match="only one recording"):
        runtime.predict([clip, EXAMPLE], output="all.srt")
    runtime.predict(EXAMPLE, output="one.srt")
    played = as_played(Path("one.srt").read_text(), "srt")
    assert len(played) > 1
    assert " ".join(text for _, text in played).split() == SPOKEN.split()


def test_a_folder_gets_files_for_each_recording_and_loses_none_of_its_own(runtime):
    clip = write_audio(Path("My talk.wav"), speak("cat dog"))
    twin = write_audio(Path("my talk.flac"), speak("fish"))
    runtime.predict([clip], output="out/")
    runtime.predict([clip], output="out/")
    assert sorted(file.name for file in Path("out").iterdir()) == [
        f"My talk.{suffix}" for suffix in ("srt", "txt", "vtt")
    ]
    Path("out/My talk.srt").write_text("corrected")
    with pytest.warns(RuntimeWarning, match="My talk-2"):
        runtime.predict([clip, twin], output="out/")
    assert Path("out/My talk.srt").read_text() == "corrected"
    assert Path("out/My talk-2.txt").read_text() == "cat dog\n"
    assert [file.read_text() for file in Path("out").glob("my talk*.txt")] == ["fish\n"]
    runtime.predict(clip, output=".")
    assert Path("My talk.vtt").exists()
    assert not Path("My talk.txt").exists(), "it would become the recording's label"


def test_a_column_named_text_stays_beside_the_transcript(runtime):
    write_audio(Path("a.wav"), speak("cat dog"))
    Path("data.csv").write_text("audio,text\na.wav,mine\n")
    runtime.predict(data="data.csv", output="out.csv")
    [row] = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["text"], row["predicted_text"]) == ("mine", "cat dog")


@pytest.mark.slow
def test_the_terminal_has_whole_transcripts_and_the_speed():
    spoken = " ".join([SPOKEN] * 4)
    write_audio(Path("long.wav"), speak(spoken))
    done = gpux("predict", "tones", "long.wav", "-t", "cpu")
    assert done.out == spoken + "\n"
    assert "0:25.8 of audio" in done.err and "× real time" in done.err
    write_ctc(Path("ctc"))
    write_audio(Path("a.wav"), speak("cat. dog"))
    write_audio(Path("quiet.wav"), np.zeros(8000, np.float32))
    done = gpux("predict", "ctc", "a.wav", "quiet.wav", "-t", "cpu", "--timestamps")
    assert done.out.splitlines() == [
        "[0:00.2 - 0:00.4] CAT\ta.wav",
        "[0:01.2 - 0:01.4] DOG\ta.wav",
        "\tquiet.wav",
    ]
    assert "No speech was heard in quiet.wav" in done.err
    assert "takes no prompt" in gpux("predict", "ctc", "a.wav", "--prompt", "cat").err
    assert "not a speech model" in gpux("predict", "digits", "a.png", "--language", "de").err
    done = gpux("run", "ctc/model.onnx", "-f", "a.wav", "--provider", "cpu")
    assert np.shape(done.json["logits"]) == (1, 80, 10)
