"""Make the pictures in docs/images from real runs on MiniLM and the digits sample."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pictures import save_png, until

from gpux_tui.project.location import locate
from gpux_tui.ui.app import Workbench

IMAGES = Path(__file__).parent.parent / "docs" / "images"


async def photograph() -> None:
    app = Workbench(locate("all-MiniLM-L6-v2"))
    async with app.run_test(size=(160, 40)) as pilot:

        async def after(*keys: str) -> None:
            await pilot.press(*keys)
            await pilot.pause(0.5)
            await until(lambda: set(app.tasks.running) == {"watch"})
            await pilot.pause(0.5)

        await until(lambda: app.controller and app.controller.model.survey)
        await after()
        await after("f5")
        save_png(app, IMAGES / "bench.png")
        await after("2", "f4", "p", *"cpu", "enter")
        await after("slash", *"layer.0/attention/self/Softmax", "enter")
        await after("enter", "f", "down", "down", "down", "down", "down", "down", "down", "down")
        save_png(app, IMAGES / "model.png")
        await after("7", "o", *"0.98", "enter")
        await after("s")
        save_png(app, IMAGES / "tune.png")
        await after("ctrl+o", *"digits", "enter")
        await after("5", "ctrl+t", "tab", *"cpu cpu:variant=int8", "enter")
        await after(*"digits.csv", "enter")
        await after("ctrl+u", *"example.png", "enter", "enter")
        save_png(app, IMAGES / "run.png")


with tempfile.TemporaryDirectory() as home:
    os.environ["GPUX_HOME"] = home
    for command in ("env add openvino", "pull Xenova/all-MiniLM-L6-v2"):
        subprocess.run([sys.executable, "-m", "gpux_tui", *command.split()], check=True)
    IMAGES.mkdir(exist_ok=True)
    asyncio.run(photograph())
