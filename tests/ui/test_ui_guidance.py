"""What leads a new user on: lists in place of syntax, advice in keys, and nothing left over."""

import ast
import asyncio
import re

import pytest
from driving import WIDE, quicken, workbench
from runnable_models import scaler
from support import ROOT
from textual import events
from textual.color import Color

from gpux_tui.project.location import locate
from gpux_tui.ui import keyboard
from gpux_tui.ui.advice import in_keys
from gpux_tui.ui.bars import PANES
from gpux_tui.ui.panes.bench import BenchPane
from gpux_tui.ui.panes.tune import TunePane


@pytest.mark.slow
async def test_a_first_start_leads_to_a_race_and_then_on(home):
    quicken(locate("digits").folder)
    async with workbench("digits") as ui:
        await ui.sees("Press F5 to race this sample, ctrl+o to open your model, or F7")
        await ui.press("f5")
        await ui.idle()
        assert [row.status for row in ui.controller.bench.result.targets] == ["ok"] * 3
        assert ui.screen().count("┴") >= 3  # each target's p50
        await ui.press("2")
        await ui.sees("Next: press F6")


@pytest.mark.slow
async def test_a_target_is_built_from_lists_and_one_key_measures_more(digits):
    quicken(digits)
    async with workbench(digits, "bench") as ui:
        await ui.press("t", "space")
        await ui.sees("[ ] cpu")
        await ui.press("tab", "right", "end", "right", "right", "down", "enter")
        await ui.sees("[x] cpu:precision=int8,threads=1")
        await ui.press("enter", "m")
        await ui.idle()
        (row,) = ui.controller.bench.result.targets
        assert (row.target, row.runs) == ("cpu:precision=int8,threads=1", 36)


async def test_a_dialog_that_a_burst_of_keys_opens_is_drawn(digits, monkeypatch):
    async with workbench(digits) as ui:
        app, drawn = ui.app, []

        def display(screen, update):  # Textual drops a frame that comes during a batch
            if update and not app._batch_count:
                drawn.append(screen)

        monkeypatch.setattr(app, "_display", display)
        for key in "4t":
            app.keyboard.put(events.Key(key, key))
        await ui.until(lambda: len(app.screen_stack) > 1 and app.screen in drawn, 20)


async def test_the_configs_own_target_is_offered(digits):
    config = digits / "gpux.yml"
    config.write_text(config.read_text().replace("backend: auto", "backend: cpu\n    threads: 1"))
    async with workbench(digits, "bench") as ui:
        await ui.press("t")
        await ui.sees("[ ] cpu:threads=1")


async def test_the_model_opens_on_its_architecture(encoder):
    async with workbench(encoder, size=WIDE) as ui:
        assert re.search(r"0–1 +×2 blocks", ui.screen())
        assert not re.search("Unsqueeze  |Cast  ", ui.screen())
        layout = ui.controller.model.survey.layout(ui.controller.model.survey.model.graph)
        assert not any(node.op_type in ("MatMul", "Softmax") for node in layout.shape_nodes)
        await ui.press("a")
        await ui.sees("Unsqueeze  ")


async def test_a_fallback_is_said_in_the_status_line_and_save_is_in_the_footer(digits):
    config = digits / "gpux.yml"
    config.write_text(config.read_text().replace("backend: auto", "backend: cuda"))
    async with workbench(digits, "config") as ui:
        await ui.until(lambda: "! cpu, not cuda" in ui.screen().splitlines()[0])
        assert "^s Save" in ui.screen().splitlines()[-1]


async def test_cut_text_can_be_read_whole(digits):
    async with workbench(digits, "hardware") as ui:
        ui.app.tell("long " * 30 + "ending")
        await ui.sees("… F9 more")
        await ui.press("f9")
        assert "ending" in (whole := ui.app.screen.view.text)
        assert "reason Ran a test model on ONNX Runtime" in whole


@pytest.mark.slow
async def test_another_project_leaves_nothing_of_the_old_one(digits):
    quicken(digits)
    async with workbench(digits, size=WIDE) as ui:
        await ui.press("f5")
        await ui.idle()
        await ui.press("5", *"example.png", "enter")
        await ui.idle()
        await ui.press("ctrl+o", *str(scaler("other/plain.onnx")), "enter")
        await ui.until(lambda: (p := ui.controller.state.project) and p.name == "plain")
        await ui.idle()
        for pane in PANES:
            ui.app.action_pane(pane)
            await ui.pilot.pause()
            assert not re.search("digit|logits|example|baseline|features", ui.screen()), pane


@pytest.mark.parametrize("key", ["escape", "ctrl+q"])
async def test_stopping_goes_before_the_keys_that_wait(digits, key, monkeypatch):
    async with workbench(digits) as ui:
        stuck, asked = asyncio.Event(), []
        monkeypatch.setattr(keyboard.Keyboard, "_dispatch", lambda *_: stuck.wait())
        monkeypatch.setattr(ui.app, "exit", lambda: asked.append("quit"))
        wait = ui.app.tasks.start
        wait(
            "work",
            lambda job: job.stop_event.wait(),
            print,
            print,
            "Working",
            lambda: asked.append("cancel"),
        )
        for each in ["f3"] * 200 + [key]:
            ui.app.keyboard.put(events.Key(each, None))
        await ui.until(lambda: asked)
        assert (asked, ui.app.pane_name) == (["cancel" if key == "escape" else "quit"], "model")
        stuck.set()


@pytest.mark.parametrize(
    ("pane", "text", "shown"),
    [
        (
            BenchPane,
            "Raise --budget or --runs.",
            "Raise the measuring time (m) or benchmark.runs in gpux.yml.",
        ),
        (
            TunePane,
            "Name it with --column text=NAME.",
            "Name it with the Data form (d) as text=NAME.",
        ),
        (BenchPane, "It failed. --verbose shows why.", "It failed."),
        (BenchPane, "See: gpux providers", "See the Hardware pane"),
        (BenchPane, "Run: gpux env add x --force", "Run: gpux env add x --force"),
        (BenchPane, 'No node "--dim" or a--dim.', 'No node "--dim" or a--dim.'),
    ],
)
def test_advice_names_the_panes_keys(pane, text, shown):
    assert in_keys(text, pane.FLAGS) == shown


def test_no_advice_of_a_race_or_a_search_keeps_a_flag():
    folders = ("bench", "tune", "profile", "evaluate")
    files = [file for name in folders for file in (ROOT / "gpux_tui" / name).glob("*.py")]
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in files)
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    advice = [text for text in texts if isinstance(text, str) and " --" in text]
    assert len(advice) > 10
    assert [text for text in advice if " --" in in_keys(text, BenchPane.FLAGS)] == []


async def test_text_that_is_already_on_screen_follows_a_new_theme(digits):
    async with workbench(digits, "hardware") as ui:
        await ui.sees("ready")
        for theme in (ui.app.theme, "textual-light", "nord"):
            ui.app.theme = theme
            await ui.idle()
            y, line = next(
                (y, line) for y, line in enumerate(ui.screen().splitlines()) if "✓ ready" in line
            )
            drawn = ui.app.screen.get_style_at(line.index("ready"), y).color.triplet
            assert drawn == Color.parse(ui.app.theme_variables["text-success"]).rgb
