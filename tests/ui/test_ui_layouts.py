"""Each pane's screen as text. GPUX_UPDATE_SNAPSHOTS=1 writes them anew."""

import os
from pathlib import Path

import numpy as np
import pytest
from driving import NARROW, WIDE, workbench

from gpux_tui.bench.results import ProcessTimings, RaceRow, Result, Slice
from gpux_tui.bench.statistics import judge_rows, summarise_row
from gpux_tui.compare.parity import Parity
from gpux_tui.engine.machine.hardware import Hardware, Processor
from gpux_tui.providers.machine import Machine
from gpux_tui.providers.probe import ProviderState
from gpux_tui.ui.bars import PANES
from gpux_tui.ui.panes import hardware
from gpux_tui.ui.state import Reload

SNAPSHOTS = Path(__file__).parent / "snapshots"
HARDWARE = Hardware("Any", Processor("A processor", "x86_64", 4, 8, ("AVX2",)), 2**34, 2**33, [])
STATES = [
    ProviderState(name="cuda", env="cuda", status="broken", reason="No library.", fix="Add it."),
    ProviderState(name="cpu", env="default", status="ready", reason="Ran a test model."),
]


def made_up_row(target, microseconds, parity):
    def times(shift):
        return [int(microseconds * (1000 + 60 * np.sin(n + shift) ** 3)) for n in range(30)]

    processes = [
        ProcessTimings(
            round=number,
            load_ms=12,
            first_run_ms=microseconds / 400,
            warmup_ns=times(0),
            slices=[
                Slice(turn=t, at_s=t, elapsed_ns=sum(times(t)), samples_ns=times(t))
                for t in range(4)
            ],
        )
        for number in range(3)
    ]
    row = RaceRow(target=target, dims={"batch": 1}, status="ok", processes=processes, node_share=1)
    row.provider, row.env, row.runtime, row.parity = (
        "AProvider",
        "default",
        "1.0",
        Parity(status=parity),
    )
    summarise_row(row, 1)
    return row


def made_up_result():
    rows = [made_up_row("cpu", 900, "reference"), made_up_row("cpu:threads=1", 700, "match")]
    winner = judge_rows(rows, "latency")
    rows.append(RaceRow(target="cuda", dims={"batch": 1}, status="failed", error="No library."))
    return Result(
        id="1",
        created="",
        project="digits",
        model="",
        targets=rows,
        winner=winner,
        winners={"batch=1": winner},
    )


@pytest.mark.parametrize("size", [NARROW, WIDE], ids=lambda size: f"{size[0]}x{size[1]}")
async def test_layouts(digits, size, monkeypatch):
    monkeypatch.setattr(hardware, "read_hardware", lambda: HARDWARE)
    monkeypatch.setattr(hardware, "core_loads", lambda _: [5, 50, 75, 100])
    async with workbench(digits, size=size) as ui:
        controller = ui.controller
        controller.update_state(machine=Machine([], STATES))
        reload = Reload("threads 2 → 1", "cpu, loaded in 9 ms", time="12:00:00")
        controller.update_state(reloads=(reload,))
        screens = []

        async def capture(title):
            await ui.idle()
            await ui.until(lambda: "hardware" not in ui.app.tasks.running)
            await ui.pilot.pause()
            screens.append(f"===== {title}\n{ui.screen()}\n")

        for pane in PANES:
            ui.app.action_pane(pane)
            await capture(pane)
        await ui.press("2", "f", "down", "down")
        await capture("a node")
        await ui.press("4")
        controller.bench._finish(made_up_result())
        await capture("a result")

    path = SNAPSHOTS / f"{size[0]}x{size[1]}.txt"
    if os.environ.get("GPUX_UPDATE_SNAPSHOTS"):
        SNAPSHOTS.mkdir(exist_ok=True)
        path.write_text("".join(screens), encoding="utf-8")
    assert "".join(screens) == path.read_text(encoding="utf-8")
