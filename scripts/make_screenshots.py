"""Make the pictures in docs/images from real runs on MiniLM and the digits sample.

With the folder of a pulled SmolLM2-135M-Instruct as its argument, it makes that of the chat.
With "shapes", it makes only that of the detector, which needs no download.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from pictures import save_png, until
from textual.pilot import Pilot

from gpux_tui.project.location import locate
from gpux_tui.ui.app import Workbench

IMAGES = Path(__file__).parent.parent / "docs" / "images"


async def press_and_wait(app: Workbench, pilot: Pilot, *keys: str) -> None:
    await pilot.press(*keys)
    await pilot.pause(0.5)
    await until(lambda: set(app.tasks.running) == {"watch"})
    await pilot.pause(0.5)


async def photograph() -> None:
    app = Workbench(locate("all-MiniLM-L6-v2"))
    async with app.run_test(size=(160, 40)) as pilot:
        after = partial(press_and_wait, app, pilot)
        await until(lambda: app.controller and app.controller.model.survey)
        await after()
        await after("2", "f4", "p", "space", "enter")
        await after("slash", *"layer.0/attention/self/Softmax", "enter")
        await after("enter")
        save_png(app, IMAGES / "model.png")
        await after("7", "o", *"0.98", "enter")
        await after("s")
        save_png(app, IMAGES / "tune.png")
        await after("w")
        await until(lambda: app.controller.state.project.target.variant)
        await after()
        await after("4", "f4", "t", "end", "space", "enter")  # adds the tuned target
        await after("m")
        save_png(app, IMAGES / "bench.png")
        await after("f4")
        await after("ctrl+o", *"digits", "enter")
        await after("5", "ctrl+t", "shift+tab", "shift+tab", *"cpu cpu:variant=int8", "enter")
        await after(*"digits.csv", "enter")
        await after("ctrl+u", *"example.png", "enter", "enter")
        save_png(app, IMAGES / "run.png")


async def photograph_chat(project: str) -> None:
    app = Workbench(locate(project), "run")
    async with app.run_test(size=(120, 30)) as pilot:
        await until(lambda: app.controller and app.controller.state.project)
        await pilot.press("ctrl+t", "shift+tab", "shift+tab", *"cpu cpu:variant=int4", "enter")
        for text in ("What is the capital of France?", "Describe that city in two sentences."):
            await pilot.pause(0.5)
            await pilot.press(*text, "enter")
            await pilot.pause(0.5)
            await until(lambda: set(app.tasks.running) == {"watch"})
        await pilot.pause(0.5)
        save_png(app, IMAGES / "chat.png")


async def photograph_detector() -> None:
    app = Workbench(locate("shapes"), "run")
    async with app.run_test(size=(136, 42)) as pilot:
        after = partial(press_and_wait, app, pilot)
        await until(lambda: app.controller and app.controller.state.project)
        await after("ctrl+t", "shift+tab", "shift+tab", *"cpu cpu:size=64", "enter")
        await after("ctrl+u", *"data.yaml", "enter")
        await after(*["down"] * 22)  # The smaller size loses a box in this image.
        save_png(app, IMAGES / "detect.png")


if sys.argv[1:] not in ([], ["shapes"]):
    sys.exit(asyncio.run(photograph_chat(sys.argv[1])))
with tempfile.TemporaryDirectory() as home:
    os.environ["GPUX_HOME"] = home
    asyncio.run(photograph_detector())
    if sys.argv[1:]:
        sys.exit()
    for command in ("env add openvino", "pull Xenova/all-MiniLM-L6-v2"):
        subprocess.run([sys.executable, "-m", "gpux_tui", *command.split()], check=True)
    IMAGES.mkdir(exist_ok=True)
    asyncio.run(photograph())
