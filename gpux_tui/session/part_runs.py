"""What each part of a model does in one run of the whole: its inputs, its steps and its time."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.engine.spec import FORCED_INPUT, PROMPT_INPUT, without_controls
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.shapes.dimensions import dims_of
from gpux_tui.session.plans import Plan
from gpux_tui.workers.session import Outputs, Session

_TIMED_SECONDS = 1.0
_MAX_TIMED_RUNS = 9


@dataclass(frozen=True)
class PartRun:
    name: str
    inputs: Inputs  # A decoder's are those of its middle step.
    steps: int  # The part runs this many times in one run of the whole.
    time_ms: float  # This is the time of all its steps, and of choosing their tokens.
    share: float

    def to_json(self) -> dict[str, Any]:
        keys = {"steps": self.steps, "time_ms": self.time_ms, "share": self.share}
        return {"part": self.name, **keys}


def _prompt_and_new_tokens(plan: Plan, feeds: Feeds, outputs: Outputs) -> list[np.ndarray]:
    assert plan.spec.whisper is not None
    prompt_length = np.size(feeds.get(PROMPT_INPUT, plan.spec.whisper.prompt))
    return np.hsplit(outputs["tokens"], [prompt_length])


def with_forced_tokens(plan: Plan, feeds: Feeds, outputs: Outputs) -> Feeds:
    """Return inputs on which any target decodes these outputs' tokens, in their language."""
    prompt, new_tokens = _prompt_and_new_tokens(plan, feeds, outputs)
    return feeds | {PROMPT_INPUT: prompt, FORCED_INPUT: new_tokens}


def without_forced_tokens(feeds: Feeds) -> Feeds:
    return {name: value for name, value in feeds.items() if name != FORCED_INPUT}


def _median_times_ms(session: Session, feeds: Feeds, timeout: float, job: Job) -> dict[str, float]:
    session.take_part_times(job)  # The first run is left out.
    runs: list[dict[str, int]] = []
    elapsed_ns = 0
    while elapsed_ns < _TIMED_SECONDS * 1e9 and len(runs) < _MAX_TIMED_RUNS:
        session.run(feeds, timeout, job)
        runs.append(session.take_part_times(job))
        elapsed_ns += sum(runs[-1].values())
    return {name: statistics.median(run[name] for run in runs) / 1e6 for name in runs[0]}


def inputs_of_part(part: Plan, feeds: Feeds) -> Inputs:
    own_feeds = without_controls(feeds)
    return Inputs(own_feeds, dims_of(part.model.inputs, own_feeds), generated=False)


def run_parts(plan: Plan, feeds: Feeds, timeout: float, job: Job) -> dict[str, PartRun]:
    """Run a model that has parts, and return what each of them did."""
    with plan.load(job) as session:
        job.say(f"Timing the parts on {plan.target}")
        outputs, _ = session.run(feeds, plan.first_run_timeout(timeout), job)
        times_ms = _median_times_ms(session, feeds, timeout, job)
        part_feeds = {"encoder": feeds, "decoder": session.decoder_inputs(feeds, True, job)}
    _, new_tokens = _prompt_and_new_tokens(plan, feeds, outputs)
    # The decoder runs once for each token, and once before them to find the language.
    steps = {"encoder": 1, "decoder": new_tokens.size + 1}
    runs = {}
    for name, part in plan.parts.items():
        inputs = inputs_of_part(part, part_feeds[name])
        share = times_ms[name] / sum(times_ms.values())
        runs[name] = PartRun(name, inputs, steps[name], times_ms[name], share)
    return runs
