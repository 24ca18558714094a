"""Rows of a race with given times."""

import numpy as np

from gpux_tui.bench.results import ProcessTimings, RaceRow, Result, Slice
from gpux_tui.bench.statistics import summarise_row
from gpux_tui.compare.parity import Parity


def row_of(name, rounds_ms, **fields):
    """`rounds_ms[round][turn]` holds one slice's samples."""
    row = RaceRow(target=name, **{"status": "ok", "parity": Parity(status="match"), **fields})
    for number, turns in enumerate(rounds_ms):
        slices = []
        for turn, times in enumerate(turns):
            samples = (np.asarray(times) * 1e6).astype(int).tolist()
            slices.append(Slice(turn=turn, at_s=turn, elapsed_ns=sum(samples), samples_ns=samples))
        row.processes.append(ProcessTimings(round=number, load_ms=5, first_run_ms=9, slices=slices))
    summarise_row(row, 1)
    return row


def steady(name, milliseconds, rounds=3, turns=4, **fields):
    return row_of(name, np.full((rounds, turns, 3), milliseconds), **fields)


def result_of(*rows, name="run", **conditions):
    return Result(id=name, created="", project="p", model="m", targets=rows, conditions=conditions)
