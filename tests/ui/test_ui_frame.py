"""What the workbench's frame does for every pane: layout, screenshots and environments."""

import asyncio
import sys
import threading
from pathlib import Path

import pytest
from driving import WIDE, workbench

from gpux_tui.base.jobs import Job
from gpux_tui.config.edits import set_dotted_keys
from gpux_tui.providers.installer import NewEnvironment, add_environment
from gpux_tui.ui.messages import EditorChanged
from gpux_tui.workers.environments import remove_environment


async def test_a_pane_learns_its_size_though_it_was_measured_before_its_layout(digits):
    async with workbench(digits, size=WIDE) as ui:
        pane, compositor = ui.controller.hardware, ui.app.screen._compositor
        ui.app.action_pane("hardware")
        ui.controller._clear_arrangement_cache()
        compositor.update_widgets({pane})  # as a frame does that comes just before the layout
        assert pane.size.height > 30
        await ui.until(lambda: pane.has_class("-tall") and pane.machine_view.line_count, 10)

        ui.controller.config.remove_class("-wide")  # as in the first frame
        await ui.idle()
        assert ui.controller.config.editor.size.height > 20


@pytest.mark.slow
async def test_a_screenshot_is_saved_or_says_why_not(digits, tmp_path, monkeypatch):
    async def take(ui):
        await ui.press("ctrl+p", *"screenshot")
        await ui.sees("Save the screen as")
        await ui.press("enter")

    Path("gpux-screenshot-1.svg").write_text("mine")
    async with workbench(digits, size=WIDE) as ui:
        await take(ui)
        await ui.sees("Wrote ")
        picture = Path("gpux-screenshot-2.svg").read_text(encoding="utf-8")
        assert "conv1" in picture and "Screenshot" not in picture
        assert Path("gpux-screenshot-1.svg").read_text() == "mine"

        def fail(_descriptor):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr("os.fsync", fail)
        await take(ui)
        await ui.sees("No space")


async def test_what_arrives_after_the_screen_has_closed_is_dropped(digits, monkeypatch):
    finish = threading.Event()
    delivered = []
    async with workbench(digits) as ui:
        app = ui.app
        app.tasks.start("late", lambda _: finish.wait(), delivered.append, print, "Working")
        close_screens = app._close_all

        async def close_screens_and_finish():
            await close_screens()
            finish.set()
            app.tasks.running["late"].thread.join()
            app.post_message(EditorChanged())
            await asyncio.sleep(0)  # A thread's message reaches the queue through the loop.

        monkeypatch.setattr(app, "_close_all", close_screens_and_finish)
    assert delivered == []


def configure(folder, keys):
    config = folder / "gpux.yml"
    config.write_text(set_dotted_keys(config.read_text("utf-8"), keys), encoding="utf-8")


@pytest.mark.slow
async def test_the_model_follows_an_environment_that_comes_and_goes(digits):
    configure(digits, {"runtime.gpu.env": "mine", "benchmark.on_reload": False})
    async with workbench(digits, size=WIDE) as ui:
        await ui.sees("cpu, not auto@mine")
        add_environment(NewEnvironment("mine", sys.executable), Job())
        await ui.sees("auto now picks cpu in the environment mine")
        await ui.sees("✓ cpu")
        remove_environment("mine")
        await ui.sees("auto is no longer ready")
        await ui.sees("cpu, not auto@mine")


@pytest.mark.full
async def test_auto_moves_when_openvino_is_added_and_not_at_the_next_save(digits, environment):
    configure(digits, {"benchmark.on_reload": False})
    async with workbench(digits, size=WIDE) as ui:
        await ui.sees("✓ cpu")
        environment("openvino")
        await ui.sees("✓ openvino")
        assert ui.controller.state.reloads[0].change == "auto now picks openvino"
