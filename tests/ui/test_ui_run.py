"""Trying a model in the Run pane, and pulling one."""

from pathlib import Path

import pytest
from driving import NARROW, WIDE, workbench
from task_models import pair_scorer, reviews, sentiment, sentiment_model, write_rows

from gpux_tui.importers import hub
from gpux_tui.importers.frameworks import NoFramework
from gpux_tui.ui import pulling

RIVAL = "cpu:model=rival.onnx"


@pytest.fixture
def rivals():
    sentiment()
    sentiment_model("rival.onnx", odd=3)
    write_rows([*reviews(40), ("bad odd", "NEG"), ("[b]very[/b] odd", "NEG")])


@pytest.mark.slow
async def test_targets_answer_side_by_side_and_the_history_keeps_each_input(rivals):
    async with workbench(".", "run") as ui:
        await ui.press(*"good", "enter")
        await ui.sees("POS  71.1% ███")
        await ui.choose_targets("ctrl+t", f"cpu {RIVAL} cuda")
        await ui.idle()
        ui.controller.run.fields.text.value = "odd"
        await ui.press("enter")
        await ui.idle()
        lines = ui.screen().splitlines()
        assert any("NEG  52.5%" in line and "POS  94.8%" in line for line in lines)
        assert "≠ differs" in ui.screen() and "CUDA is" in ui.controller.run.predictions.output.text
        await ui.press("down")
        await ui.until(lambda: "≠ differs" not in ui.screen())
        await ui.press("tab", "tab", "tab", "enter")
        assert ui.controller.run.fields.text.value == "good"


async def test_a_second_text_makes_a_pair():
    pair_scorer()
    async with workbench(".", "run") as ui:
        await ui.press(*"good", "tab", *"bad film", "enter")
        await ui.sees("score 3")


@pytest.mark.parametrize("size", [NARROW, WIDE], ids=["narrow", "wide"])
@pytest.mark.slow
async def test_a_data_file_shows_the_metric_and_the_rows_that_differ(rivals, size):
    async with workbench(".", "run", size) as ui:
        await ui.choose_targets("ctrl+t", f"cpu {RIVAL}")
        await ui.press(*"data.csv", "enter")
        await ui.sees("Label NEG: bad odd")
        assert all(
            text in ui.screen() for text in ("accuracy 100.0%", "95.2%", "✗ fails", "1 of 2")
        )
        assert "The share of each class" in ui.screen()
        await ui.fill("ctrl+g", "report.md")
        report = Path("report.md").read_text(encoding="utf-8")
        assert f"gpux eval . --target cpu --target {RIVAL} --data data.csv" in report
        assert "bad odd" not in report
        await ui.press("ctrl+g", *"own.md", "tab", "space", "tab", "enter")
        assert "bad odd" in Path("own.md").read_text(encoding="utf-8")
        await ui.press("down")
        await ui.sees("Label NEG: [b]very[/b] odd")
        await ui.press("ctrl+u", *"good", "enter")
        await ui.sees("History")
        assert "42 rows of data.csv" in ui.screen()
        ui.controller.run.predictions.table.focus()
        await ui.press("down", "enter")
        await ui.sees("Changed row 1 of 2")
        await ui.press("down")
        await ui.sees("Changed row 2 of 2")


@pytest.mark.slow
async def test_the_form_settles_a_column(rivals):
    write_rows(reviews(5), "other.csv", "my review,label")
    async with workbench(".", "run") as ui:
        await ui.fill("ctrl+e", "other.csv")
        await ui.sees('has no column "text"')
        await ui.fill("ctrl+e", None, "'text=my review'")
        await ui.sees("5 rows of other.csv: accuracy 100.0%")


@pytest.mark.slow
async def test_the_bench_pane_times_a_sample(rivals):
    async with workbench(".", "bench") as ui:
        await ui.fill("d", None, "data.csv", "0.05")
        await ui.sees("a sample of data.csv")
        await ui.press("f5")
        await ui.idle()
        assert ui.controller.bench.result.sample.startswith("16 rows")


async def test_the_palette_pulls_a_model_and_offers_to_install(digits, encoder, monkeypatch):
    """The hub's client reads its address at import, so tests/importers drive the real one."""

    def pull(offer, request, job):
        if not request.install:
            raise NoFramework("None was found.")
        return hub.Pulled(offer, Path(digits), "model.onnx", "classify", True, [])

    monkeypatch.setattr(pulling, "look_up", str)
    monkeypatch.setattr(pulling, "pull", pull)
    async with workbench(encoder) as ui:
        assert "Pull" in [command.title for command in ui.controller.commands()]
        await ui.fill("f7", "acme/digits")
        await ui.sees("acme/digits has no ONNX file")
        await ui.press("enter")
        await ui.sees("Try example.json or example.png")
