"""Driving the real workbench with Textual's Pilot."""

import asyncio
import contextlib
import time

from textual.widgets import Input

from gpux_tui.config.edits import set_dotted_keys
from gpux_tui.project.location import locate
from gpux_tui.ui.app import Workbench

NARROW, WIDE = (80, 24), (160, 45)


class Driver:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.app.keyboard.waiting.join()
        await self.pilot.pause()

    @property
    def controller(self):
        return self.app.controller

    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        return "\n".join(strip.text.rstrip() for strip in strips)

    async def until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"the condition never held:\n{self.screen()}"
            await asyncio.sleep(0.02)

    async def sees(self, text):
        await self.until(lambda: text in self.screen())

    async def idle(self):
        """Wait until no work but the watcher is left."""
        await self.pilot.pause()
        await self.until(lambda: set(self.app.tasks.running) <= {"watch", "metrics", "hardware"})
        await self.pilot.pause()

    async def fill(self, key, *values):
        """Open a form with `key`, set its fields, and accept it."""
        await self.press(key)
        await self.until(lambda: len(self.app.screen_stack) > 1 and self.app.screen.query(Input))
        for field, value in zip(self.app.screen.query(Input), values, strict=False):
            if value is not None:
                field.value = str(value)
        await self.press("enter")

    async def choose_targets(self, key, targets):
        """Open the list of targets with `key`, untick those it has, and type others."""
        await self.press(key)
        await self.until(lambda: len(self.app.screen_stack) > 1 and self.app.screen.query(Input))
        self.app.screen._ticked.clear()
        self.app.screen.query_one(Input).value = targets
        await self.press("enter")


@contextlib.asynccontextmanager
async def workbench(project, pane="model", size=NARROW):
    app = Workbench(locate(str(project)), pane)
    async with app.run_test(size=size) as pilot:
        driver = Driver(pilot)
        await driver.until(
            lambda: (
                app.controller and (app.controller.state.project or app.controller.state.problem)
            )
        )
        await driver.idle()
        yield driver


def quicken(folder):
    """Make a sample's benchmarks short."""
    config = folder / "gpux.yml"
    text = config.read_text(encoding="utf-8")
    text = set_dotted_keys(text, {"benchmark.runs": 12, "benchmark.warmup": 1})
    config.write_text(text, encoding="utf-8")
    return config
