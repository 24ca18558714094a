"""The Run pane's drawing of the spans that a model marks in a text."""

from pathlib import Path

import pytest
from driving import NARROW, WIDE, workbench
from rich.color import Color
from rich.console import Console
from task_models import tagger, tagger_model
from textual.theme import BUILTIN_THEMES

from gpux_tui.datasets.spans import Span
from gpux_tui.ui.panes.answers.spans import text_with_spans
from gpux_tui.ui.tones import ansi_colours, label_colour

TEXT = "Ada Lovelace left London"
ADA = Span(0, 12, "PER")
LONDON = Span(18, 24, "LOC")
LABELS = ("PER", "ORG", "LOC", "MISC", "DATE", "PERSON", "GPE", "MONEY", "TIME", "EVENT", "LAW")


@pytest.mark.parametrize(
    ("spans", "reference", "shown"),
    [
        ([ADA, LONDON], None, "Ada Lovelace[PER] left London[LOC]"),
        ([ADA, LONDON], [ADA, LONDON], "Ada Lovelace[PER] left London[LOC]"),
        ([ADA, LONDON], [ADA], "Ada Lovelace[PER] left London[≠LOC]"),
        ([LONDON], [ADA, LONDON], "Ada Lovelace[missing:PER] left London[LOC]"),
        ([Span(0, 12, "ORG")], [ADA], "Ada Lovelace[≠ORG] left London"),
        ([Span(0, 3, "PER")], [ADA], "Ada[≠PER] Lovelace left London"),
        ([ADA, Span(4, 17, "X")], None, "Ada Lovelace[PER] left[X] London"),
    ],
    ids=["alone", "same", "extra", "missing", "relabelled", "shorter", "overlapping"],
)
def test_labels_and_differences_are_written_out(spans, reference, shown):
    assert text_with_spans(TEXT, spans, reference).plain == shown


def test_a_span_and_its_label_have_the_labels_colour():
    drawn = text_with_spans(TEXT, [ADA, LONDON], None)

    def colour_at(word):
        colour = drawn.get_style_at_offset(Console(), drawn.plain.index(word)).color
        return colour.name if colour else None

    assert colour_at("Lovelace") == colour_at("PER") == label_colour("PER")
    assert colour_at("London") == colour_at("LOC") == label_colour("LOC")
    assert colour_at("left") is None


def test_the_usual_labels_have_different_colours():
    assert len({label_colour(label) for label in ("PER", "ORG", "LOC", "MISC", "DATE")}) == 5


def test_the_text_and_the_labels_stay_plain():
    text = "\x1b[31m[b]Ada[/b]\x07\n\u202eleft"
    drawn = text_with_spans(text, [Span(8, 11, "[/x]\x1b")], None)
    assert drawn.plain == "\\x1b[31m[b]Ada[[/x]\\x1b][/b]\\x07\n\\u202eleft"


def test_a_long_text_is_cut_with_a_note_of_what_is_left_out():
    text = "Ada left. " * 1000
    spans = [Span(start, start + 3, "PER") for start in range(0, len(text), 10)]
    shown, note = text_with_spans(text, spans, spans[:-1]).plain.split("\n")
    assert shown == "Ada[PER] left. " * 200
    assert note == "… Cut, with 8,000 more characters and 800 spans. ≠ That part has 1 difference."


def luminance(colour):
    """This is WCAG's relative luminance."""
    red, green, blue = (
        value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4
        for value in colour.normalized
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("theme", ["textual-dark", "textual-light", "nord", "solarized-light"])
def test_every_label_colour_reads_on_the_background(theme):
    palette = ansi_colours(BUILTIN_THEMES[theme])
    names = {label_colour(label) for label in LABELS}
    assert len(names) == 6
    for name in names:
        colours = (Color.parse(name).get_truecolor(palette), palette.background_color)
        darker, lighter = sorted(map(luminance, colours))
        assert (lighter + 0.05) / (darker + 0.05) > 4, name


@pytest.fixture
def taggers():
    """Return two targets. The second misses London, and takes Alan Turing for a location."""
    tagger()
    tagger_model("rival.onnx", london="O", alan="B-LOC", turing="I-LOC")
    return "cpu cpu:model=rival.onnx"


async def run_text(ui, text):
    ui.controller.run.fields.fill(text)
    await ui.press("enter")
    await ui.idle()


def colour_on_screen(ui, word):
    lines = ui.screen().splitlines()
    y = next(y for y, line in enumerate(lines) if word in line)
    return ui.app.screen.get_style_at(lines[y].index(word), y).color.triplet


@pytest.mark.slow
async def test_the_run_pane_colours_the_spans_of_each_target(taggers):
    async with workbench(".", "run", WIDE) as ui:
        await ui.press("f4")
        assert "Second text" not in ui.screen()
        await ui.choose_targets("ctrl+t", taggers)
        await run_text(ui, "[b]Ada met Alan Turing in London")
        (line,) = [line for line in ui.screen().splitlines() if "[PER]" in line]
        assert "[b]Ada[PER] met Alan Turing[PER] in London[LOC]" in line
        assert "[b]Ada[PER] met Alan Turing[≠LOC] in London[missing:LOC]" in line

        colours = set()
        for theme in ("textual-dark", "textual-light"):
            ui.app.theme = theme
            await ui.idle()
            person = colour_on_screen(ui, "Ada[PER]")
            assert colour_on_screen(ui, "Turing[PER]") == person
            colours |= {person, colour_on_screen(ui, "London[LOC]")}
        assert len(colours) == 4

        await run_text(ui, "London")
        assert "London[missing:LOC]" in ui.screen()
        await run_text(ui, "was born")
        assert ui.controller.run.predictions.output.text.count("no entities") == 2


@pytest.mark.slow
async def test_spans_wrap_in_a_narrow_pane_and_show_in_changed_rows(taggers):
    Path("data.conll").write_text("Ada B-PER\nin O\nLondon B-LOC\n\nAda B-PER\n\n")
    Path("long.txt").write_text("Ada was born in New York. " * 100)
    async with workbench(".", "run", NARROW) as ui:
        await ui.choose_targets("ctrl+t", taggers)
        await run_text(ui, "Ada Lovelace was born in London, in New York, in Zürich")
        assert ui.screen().count("Zürich[LOC]") == 2
        await run_text(ui, "@long.txt")
        assert "Cut, with" in ui.controller.run.predictions.output.text
        await run_text(ui, "data.conll")
        await ui.sees("Ada[PER] in London[missing:LOC]")


async def test_a_task_with_a_missing_step_gives_no_answer_but_still_shows_its_tensors():
    tagger("postprocessing: {unsupported: [It has a CRF layer.]}")
    async with workbench(".", "run", WIDE) as ui:
        await run_text(ui, "Ada")
        await ui.sees("logits  float32 [1, 3, 5]")
        await ui.sees("CRF")
        assert "[PER]" not in ui.screen()
