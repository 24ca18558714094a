"""Recordings in the Run pane: the waveform, and the words in which targets differ."""

import re

import numpy as np
import onnx
import pytest
from driving import NARROW, workbench
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from support import ROOT
from tiny_speech import IDS, VOCABULARY_SIZE, WIDTH

from gpux_tui.evaluate.report import changes_table
from gpux_tui.inputs.resizing import Size
from gpux_tui.tasks.transcript import Segment, Transcript
from gpux_tui.ui.panes.answers.attempts import Attempt, Reply
from gpux_tui.ui.panes.answers.recordings import passages_of
from gpux_tui.ui.panes.answers.speech_lines import speech_lines
from gpux_widgets.waveform import Envelope, waveform_lines

TONES = ROOT / "sample_models/tones"


@settings(max_examples=30)
@given(st.lists(st.integers(1, 30_000), min_size=1, max_size=6), st.floats(0, 1))
def test_a_waveform_shows_one_loud_sample_where_it_is_however_it_arrives(sizes, where):
    samples = np.zeros(1000 + sum(sizes), np.float32)
    index = round(where * (len(samples) - 1))
    samples[index] = -0.5
    envelope = Envelope()
    for block in np.split(samples, np.cumsum(sizes)):
        envelope.add(block)
    top, *_ = waveform_lines(envelope, 40, 4)
    [column] = [x for x, cell in enumerate(top.plain) if cell != "\u2800"]
    assert abs(column + 0.5 - 40 * index / len(samples)) < 0.6


def transcript(*texts):
    return Transcript(
        [Segment(60 * n, 60 * n + 9, f" {text}") for n, text in enumerate(texts)], 200
    )


def shown(*transcripts):
    replies = [Reply("t", passages=passages_of(each, transcripts[0])) for each in transcripts]
    return [str(line) for line in speech_lines(Attempt("", replies), Size(100, 20))]


def test_words_that_differ_have_signs_and_passages_stay_side_by_side():
    many = " ".join(f"w{number}" for number in range(30))
    reference = transcript(many, "the [red]cat sat down here")
    other = transcript(f"{many} {'more ' * 40}the dog sat \x1b[2Jdown")
    lines = shown(reference, other)
    [second] = [line for line in lines if line.startswith("1:00")]
    assert re.fullmatch(r"1:00 the \[red]cat sat down here +1:00 the ≠dog sat .*", second)
    text = "\n".join(lines)
    assert text.count("+more") == 40 and "+40 added" in text and "−1 lost" in text
    assert "\x1b" not in text
    assert "(no speech)" in shown(transcript())[-1]


def mistaking_dogs_for_birds():
    model = onnx.load(TONES / "decoder.onnx")
    [head] = [each for each in model.graph.initializer if each.dims == [WIDTH, VOCABULARY_SIZE]]
    weights = numpy_helper.to_array(head).copy()
    weights[:, IDS["bird"]] += 2 * weights[:, IDS["dog"]]
    head.CopyFrom(numpy_helper.from_array(weights, head.name))
    onnx.save(model, "odd.onnx")
    return "cpu:decoder.model=odd.onnx"


@pytest.mark.slow
async def test_the_sample_opens_on_its_example_and_shows_rows_and_changed_words():
    async with workbench(TONES, "run", NARROW) as ui:
        await ui.sees("example.flac; PgDn")
        assert "⣿" in ui.screen() and "9.1 s" in ui.screen()
        pane = ui.controller.panes["run"]
        assert len(pane.predictions.attempt.replies[0].summary.split()) == 16
        await ui.choose_targets("ctrl+t", f"cpu {mistaking_dogs_for_birds()}")
        await ui.sees("≠3 changed")
        pane.fields.fill("2")
        await ui.press("enter")
        await ui.sees("Label  sheep dog cat bird")
        assert "sheep ≠bird cat bird" in ui.screen()
        pane.fields.fill("transcripts.csv:99")
        await ui.press("enter")
        await ui.sees("has no row 99")

        await ui.fill("ctrl+e", None, None, None, 6)
        await ui.sees("≠bird")
        assert all(words in ui.screen() for words in ("Changed row 1", "rise", "real time", "⣿"))
        assert '"dog" → "bird"' in changes_table(pane.evaluation._evaluated.result, 1)[1][-1]
