"""What leads a new user on: lists in place of syntax, advice in keys, and nothing left over."""

import asyncio
import re

import pytest
from driving import WIDE, quicken, workbench
from runnable_models import scaler
from textual import events
from textual.color import Color

from gpux_tui.base.advice import Advice, Command, Setting
from gpux_tui.base.errors import GpuxError, explain
from gpux_tui.project.location import locate
from gpux_tui.ui import keyboard
from gpux_tui.ui.advice import in_keys
from gpux_tui.ui.bars import PANES
from gpux_tui.ui.panes.bench import BenchPane
from gpux_tui.ui.panes.tune import TunePane
from gpux_tui.ui.state import Reload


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
            Advice("Raise ", Setting.BUDGET, " or ", Setting.RUNS, "."),
            "Raise the measuring time (m) or benchmark.runs in gpux.yml.",
        ),
        (
            TunePane,
            Advice("Name it with ", Setting.COLUMN.set_to("text=NAME"), "."),
            "Name it with the Data form (d) as text=NAME.",
        ),
        (BenchPane, explain(KeyError("x")), "Unexpected KeyError: 'x'."),
        (BenchPane, Advice("See: ", Command.LIST_PROVIDERS), "See the Hardware pane"),
        (BenchPane, "Run: gpux env add x --force", "Run: gpux env add x --force"),
        (BenchPane, "No node is named --dim.", "No node is named --dim."),
    ],
)
def test_advice_names_the_panes_keys(pane, text, shown):
    assert in_keys(text, pane.SETTING_WORDS) == shown


async def test_advice_reaches_the_screen_as_an_error_a_warning_or_a_log_line(digits):
    def advice(verb):
        return Advice(f"{verb} ", Setting.DIM, ".")

    def fail(job):
        raise GpuxError("It failed.", advice("Set"))

    async with workbench(digits, "model") as ui:
        await ui.idle()
        ui.controller.model.work("test", fail, print)
        await ui.sees("It failed. Set the dimensions (d).")
        ui.controller.model.work("test", lambda job: job.warn(advice("Check")), lambda _: None)
        await ui.sees("Check the dimensions (d).")
        await ui.press("3")
        refresh = Advice("See: ", Command.LIST_PROVIDERS)
        ui.controller.update_state(reloads=(Reload(refresh), Reload("changed", "Oh. " + refresh)))
        await ui.until(lambda: ui.controller.config.log_view.text.count("See the Hardware") == 2)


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
