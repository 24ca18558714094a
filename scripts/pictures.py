"""Driving the workbench without a terminal, and turning its screen into a PNG."""

import asyncio
import re
import time
from collections.abc import Callable
from pathlib import Path

import resvg_py
from textual.app import App


async def until(condition: Callable[[], object], seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the workbench never got there")
        await asyncio.sleep(0.005)


def save_png(app: App[None], path: Path, font: str = "DejaVu Sans Mono") -> None:
    svg = re.sub(
        r"@font-face \{.*?\}", "", app.export_screenshot(title="gpux-tui"), flags=re.DOTALL
    )
    svg = svg.replace("Fira Code", font).replace("font-family: arial", f"font-family: {font}")
    path.write_bytes(bytes(resvg_py.svg_to_bytes(svg_string=svg)))
