"""Recordings as people have them, and the features that are made of them."""

import io
import os
import tracemalloc
import wave

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from refusals import refusal
from tiny_speech import RATE, speak, write_audio

from gpux_tui.base.jobs import Job
from gpux_tui.config.audio import AudioSection
from gpux_tui.inputs.audio.features import log_mel, mel_filters
from gpux_tui.inputs.audio.pauses import Loudness
from gpux_tui.inputs.audio.recording import Recording, open_recording

WORDS = speak("cat dog bird fish horse sheep")


def read(source, job=None, **options):
    with open_recording(source, RATE, job or Job(), **options) as recording:
        return recording.peek(10**8)


def wav_bytes(channels, rate=RATE):
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes((np.stack(channels, 1) * 32767).astype("<i2").tobytes())
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "rate", "layout"),
    [
        ("a.wav", 8000, "mono"),
        ("a.flac", 96_000, "stereo"),
        ("a.mp3", 44_100, "stereo"),
        ("a.ogg", 48_000, "mono"),
        ("a.m4a", 22_050, "stereo"),
    ],
)
def test_each_format_gives_the_same_waveform(tmp_path, name, rate, layout):
    file = write_audio(tmp_path / name, WORDS, rate, layout)
    samples = read(file.rename(tmp_path / "no suffix"))
    assert len(samples) == pytest.approx(len(WORDS), abs=0.1 * RATE)
    # An encoder may put some silence first, which leaves the spectrum as it is.
    spectra = [np.abs(np.fft.rfft(waveform, 2**16)) for waveform in (samples, WORDS)]
    assert np.corrcoef(spectra)[0, 1] > 0.98


def test_the_channels_are_averaged_unless_they_cancel():
    samples = read(wav_bytes([WORDS, np.zeros_like(WORDS)]))
    np.testing.assert_allclose(samples, WORDS / 2, atol=1e-4)
    np.testing.assert_allclose(read(wav_bytes([WORDS, -WORDS])), WORDS, atol=1e-4)


def test_a_wav_file_from_a_pipe_states_no_length_and_is_read_whole():
    content = bytearray(wav_bytes([WORDS]))
    content[4:8] = content[40:44] = b"\xff" * 4
    assert len(read(bytes(content))) == len(WORDS)


def test_joined_files_may_change_their_rate(tmp_path):
    parts = [write_audio(tmp_path / "a.mp3", WORDS, rate).read_bytes() for rate in (22_050, 44_100)]
    assert len(read(b"".join(parts))) == pytest.approx(2 * len(WORDS), abs=0.3 * RATE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "It is empty"),
        (b"These are notes, and no audio.\n" * 50, "is not audio"),
        (wav_bytes([WORDS[:0]]), "no samples"),
        (wav_bytes([WORDS])[:20_000], "cut short"),
        (wav_bytes([WORDS], rate=2), "sample rate is 2 Hz"),
    ],
    ids=["empty", "text", "header", "half", "rate"],
)
def test_a_broken_file_gets_a_clear_error(content, message):
    with refusal(message):
        read(content)


def test_a_flac_file_that_is_cut_short_is_not_taken_for_a_whole_one(tmp_path):
    content = write_audio(tmp_path / "a.flac", WORDS).read_bytes()
    with refusal("Only 0:0[01] of its stated 0:02"):
        read(content[: len(content) * 6 // 10])


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "private.wav", WORDS)
    with refusal("is not audio"):
        read(b"ffconcat version 1.0\nfile private.wav\n")


@pytest.mark.parametrize("states_length", [True, False])
def test_a_recording_past_the_limit_is_refused(tmp_path, states_length):
    content = bytearray(write_audio(tmp_path / "a.flac", WORDS).read_bytes())
    if not states_length:
        content[22:26] = bytes(4)  # This is the count of samples in FLAC's header.
    with refusal("longer than the limit"):
        read(bytes(content), max_seconds=1)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="It needs a named pipe.")
def test_an_endless_file_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "live.wav")
    with refusal("may never end"):
        read(tmp_path / "live.wav")


def test_memory_does_not_grow_with_the_length(tmp_path):
    def peak(seconds):
        file = write_audio(tmp_path / f"{seconds}.flac", np.resize(WORDS, seconds * RATE))
        tracemalloc.start()
        with open_recording(file, RATE, Job()) as recording:
            while count := len(recording.peek(5 * RATE)):
                recording.skip(count)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert recording.position == seconds
        return most

    assert peak(150) < 1.2 * peak(15)


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.integers(1, 50), max_size=8), st.lists(st.integers(1, 40), min_size=1))
def test_windows_of_any_size_give_each_sample_once(block_sizes, steps):
    samples = np.arange(sum(block_sizes), dtype=np.float32)
    recording = Recording(iter(np.split(samples, np.cumsum(block_sizes))), RATE, None)
    taken = []
    for step in [*steps, len(samples)]:
        window = recording.peek(step + 7)[:step]
        recording.skip(len(window))
        taken += window.tolist()
    assert taken == samples.tolist()


@pytest.mark.parametrize("count", [1, 4321, RATE - 150, RATE])
def test_the_features_of_a_short_clip_are_those_of_the_padded_window(count):
    section = AudioSection(mel_bands=80, window_seconds=1)
    samples = np.random.default_rng(0).normal(0, 0.1, count).astype(np.float32)
    padded = np.pad(np.pad(samples, (0, RATE - count)), 200, mode="reflect")
    taper = np.sin(np.pi * np.arange(400) / 400) ** 2
    frames = [padded[start : start + 400] * taper for start in range(0, RATE, 160)]
    power = np.abs(np.fft.rfft(frames)) ** 2
    bels = np.log10(np.maximum(mel_filters(80, 400, RATE) @ power.T, 1e-10))
    expected = (np.maximum(bels, bels.max() - 8) + 4) / 4
    np.testing.assert_allclose(log_mel(samples, section), expected, atol=1e-4)


def test_steady_noise_is_no_sound_and_quiet_words_are():
    noise = np.random.default_rng(0).normal(0, 0.2, 5 * RATE)
    swelling = noise * np.linspace(0.1, 1, len(noise))
    for steady in (0 * noise, noise, swelling, np.concatenate([0 * noise, noise])):
        assert not Loudness(steady, RATE).sound_span()
    words = np.pad(0.003 * WORDS, 2 * RATE)
    assert Loudness(words, RATE).sound_span().start / RATE == pytest.approx(2.16, abs=0.1)


def test_a_pause_of_a_loud_speaker_beats_the_words_of_a_quiet_one():
    noise = np.random.default_rng(0).normal(0, 1, 12 * RATE)
    level = np.repeat([0.3] * 6 + [0.01] + [0.3] * 7 + [0.003] * 10, RATE // 2)
    assert 3 < Loudness(noise * level, RATE).pause_between(0, 6 * RATE + RATE // 2) / RATE < 3.5
