"""Races on audio: what is timed, times real time, and the share of each part."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from race_rows import result_of, row_of
from runnable_models import opened
from support import ROOT, gpux
from tiny_speech import speak, write_audio, write_ctc

from gpux_tui.base.jobs import Job
from gpux_tui.bench.benchmark import BenchOptions, timed_inputs
from gpux_tui.bench.report import COLUMNS, column_names
from gpux_tui.bench.statistics import compare_rows, summarise_row
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.engine.spec import FORCED_INPUT

TONES = ROOT / "sample_models/tones"


def timed(project, **options):
    found = timed_inputs(project, BenchOptions(**options), Job())
    return found.shapes[0], found.sample_text


def test_a_race_counts_the_true_seconds_of_a_spread_of_rows_or_of_its_input():
    project = opened(TONES)
    inputs, text = timed(project, sample=DataRequest(str(TONES / "transcripts.csv")))
    assert len(inputs.judged) == 5
    assert 0.9 < min(inputs.seconds) < 1.5 < 2.5 < max(inputs.seconds) < 3
    assert "5 rows of transcripts.csv" in text
    write_audio(Path("a.wav"), speak("cat dog"))
    inputs, text = timed(project, input="a.wav")
    assert (inputs.audio_seconds, text) == (0.96, "0.96 s of audio")
    assert FORCED_INPUT not in inputs.feeds
    assert timed(project, input=str(TONES / "example.flac"))[0].audio_seconds == 6

    bare = write_ctc(Path("ctc")) / "model.onnx"
    for file in bare.parent.glob("*.[jy][sm]*"):
        file.unlink()
    assert not opened(bare).config.task
    assert timed(opened(bare), input="a.wav")[0].audio_seconds == 0.96


def test_a_generated_window_has_the_tokens_of_usual_speech():
    project = opened(TONES)
    benchmark = project.config.benchmark.model_copy(update={"data": None})
    project = replace(project, config=project.config.model_copy(update={"benchmark": benchmark}))
    inputs, text = timed(project)
    assert (inputs.audio_seconds, inputs.feeds[FORCED_INPUT].shape) == (6, (1, 18))
    assert "6 s of generated audio, with the decoder held to 18 tokens" in text


def mixed_row(name, times_ms):
    row = row_of(name, np.tile(times_ms, (3, 4, 1)), audio_seconds=2)
    for piece in row.slices:
        piece.is_mixed = True
        piece.parts_ns = {"encoder": 300, "decoder": 100}
    summarise_row(row, 1)
    return row


def test_one_slow_recording_counts_in_the_speed_and_in_the_verdict():
    steady = mixed_row("a", [50, 100, 150])
    looping = mixed_row("b", [50, 100, 450])
    assert [steady.times_real_time, looping.times_real_time] == pytest.approx([20, 10])
    assert compare_rows(steady, looping).speedup == pytest.approx(0.5)
    cells = {name: COLUMNS[name](steady) for name in column_names(result_of(steady, looping))}
    assert (cells["real time"], cells["encoder"], cells["decoder"]) == ("20×", "75%", "25%")
    assert not {"real time", "encoder"} & set(column_names(result_of(row_of("a", [[[1]]]))))


@pytest.mark.slow
def test_bench_and_history_give_the_speed_and_the_parts():
    done = gpux("bench", "tones", "-t", "cpu", "--runs", 2, "--json", "-o", "race.csv")
    [row] = done.json["targets"]
    assert row["times_real_time"] == pytest.approx(row["throughput"] * row["audio_seconds"])
    assert list(row["part_shares"]) == ["encoder", "decoder"]
    assert 0 < row["part_shares"]["encoder"] < sum(row["part_shares"].values()) == pytest.approx(1)
    [written] = csv.DictReader(Path("race.csv").read_text().splitlines())
    assert float(written["decoder_share"]) == row["part_shares"]["decoder"]
    assert "× real time" in gpux("history").out
