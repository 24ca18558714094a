"""The profile of a model that has parts: each part's share, and the profile of its graph."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.base.text import format_ms
from gpux_tui.datasets.dataset import DataRequest
from gpux_tui.engine.spec import FORCED_INPUT
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.graph import Graph
from gpux_tui.model.guard import ModelGuard
from gpux_tui.predict.sampling import sample_inputs
from gpux_tui.profile.attribution import Kernel
from gpux_tui.profile.profiler import Profile, kernel_json, profile_graph
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.explanations import explained
from gpux_tui.session.part_runs import PartRun, run_parts, with_forced_tokens
from gpux_tui.session.planning import make_plan
from gpux_tui.session.runner import settled_target
from gpux_tui.session.working_inputs import working_inputs
from gpux_tui.tasks.opening import task_of

_SAMPLED_ROWS = 3


@dataclass(frozen=True)
class PartsProfile:
    target: str
    runs: dict[str, PartRun]  # These were timed without the profiler.
    parts: dict[str, Profile]
    audio: str | None  # This describes the input.

    @property
    def run_ms(self) -> float:
        return sum(run.time_ms for run in self.runs.values())

    @property
    def summary(self) -> str:
        text = f"On {self.target}, a window takes {format_ms(self.run_ms)}"
        return f"{text}, for {self.audio}." if self.audio else f"{text}."

    @cached_property
    def kernels(self) -> list[tuple[str, Kernel]]:
        """List each kernel after its part's name, with its time in all steps, the slowest first."""
        weighed = []
        for name, profile in self.parts.items():
            steps = self.runs[name].steps
            for kernel in profile.kernels:
                weighed.append((name, replace(kernel, time_ms=steps * kernel.time_ms)))
        return sorted(weighed, key=lambda pair: pair[1].time_ms, reverse=True)

    @cached_property
    def total_ms(self) -> float:
        return sum(kernel.time_ms for _, kernel in self.kernels)

    def _time_by(self, grouping: str) -> dict[str, float]:
        times: dict[str, float] = defaultdict(float)
        for part, profile in self.parts.items():
            for name, time_ms in profile.time_by(grouping).items():
                group = f"{part}: {name}" if grouping == "scope" else name
                times[group] += self.runs[part].steps * time_ms
        return dict(sorted(times.items(), key=lambda item: item[1], reverse=True))

    def trace(self) -> bytes:
        """Return the encoder's last run and then one step of the decoder, for Perfetto."""
        events = []
        end = 0
        for profile in self.parts.values():
            shift = end - min((event["ts"] for event in profile.last_run), default=0)
            events += [event | {"ts": event["ts"] + shift, "pid": 0} for event in profile.last_run]
            end = max((event["ts"] + event["dur"] for event in events), default=0)
        return to_json({"traceEvents": events}, indent=False)

    def to_json(self) -> dict[str, Any]:
        """Return the keys of a `Profile`. Those that only one graph has are None."""
        parts = {name: profile.to_json() for name, profile in self.parts.items()}
        encoder = self.parts["encoder"]
        placement: Counter[str] = Counter()
        for profile in self.parts.values():
            placement.update(profile.placement)
        return {
            **dict.fromkeys(parts["encoder"].keys() - self.runs["encoder"].to_json().keys()),
            "target": self.target,
            "provider": encoder.provider,
            "host": encoder.host,
            "input": self.audio,
            "run_ms": self.run_ms,
            "total_ms": self.total_ms,
            "placement": dict(placement),
            "notes": encoder.notes,
            "by_op": self._time_by("operator"),
            "by_provider": self._time_by("provider"),
            "by_scope": self._time_by("scope"),
            "nodes": [{"part": part, **kernel_json(kernel)} for part, kernel in self.kernels],
            "parts": parts,
        }


def _heard_inputs(project: Project, dims: Mapping[str, int], job: Job, typed: str | None) -> Inputs:
    task = task_of(project)
    data = task.request_data()
    if typed or dims or project.config.benchmark.input or not data:
        return working_inputs(project, dims, job, typed)
    request = DataRequest(str(project.path(data[0])), limit=_SAMPLED_ROWS)
    return sample_inputs(task, task.open_data(request, job).rows(), job, max_timed=1)


def window_inputs(
    project: Project, dims: Mapping[str, int], job: Job, typed: str | None = None
) -> Inputs:
    """Return a window of the user's recording, of the config's, or else of generated audio.

    A recording comes with the original's tokens, so that every target does the same work on it.
    """
    inputs = _heard_inputs(project, dims, job, typed)
    if FORCED_INPUT in inputs.feeds:
        return inputs
    plan = make_plan(project, CPU_TARGET, job, inputs.dims)
    with explained(project.model, inputs), plan.load(job) as session:
        outputs, _ = session.run(inputs.feeds, project.config.runtime.timeout, job)
    return replace(inputs, feeds=with_forced_tokens(plan, inputs.feeds, outputs))


def _describe_audio(inputs: Inputs) -> str | None:
    if inputs.generated:
        return inputs.describe_audio()
    return f"{inputs.audio_seconds:.3g} s of audio" if inputs.audio_seconds else None


def profile_parts(
    project: Project,
    target: Target | None,
    inputs: Inputs,
    graphs: Mapping[str, Graph],
    job: Job,
    refresh_peaks: bool = False,
    finds_limit: bool = True,
) -> PartsProfile:
    """Profile the parts that `graphs` has. Their kernels are attributed to those graphs' nodes."""
    guard = ModelGuard(project.model)
    timeout = project.config.runtime.timeout
    with guard.unchanged():
        with explained(project.model, inputs):
            target = target or settled_target(project, inputs, job)
            plan = make_plan(project, target, job, inputs.dims, guard)
            runs = run_parts(plan, inputs.feeds, timeout, job)
        profiles = {}
        for name, graph in graphs.items():
            piece = plan.parts[name]
            run = runs[name]
            with (
                explained(piece.model, run.inputs),
                tempfile.TemporaryDirectory(prefix="gpux-") as scratch,
            ):
                measured = profile_graph(
                    piece,
                    graph,
                    run.inputs,
                    timeout,
                    Path(scratch),
                    job,
                    refresh_peaks,
                    finds_limit,
                )
            profiles[name] = replace(measured, target=str(plan.target), part=run)
    return PartsProfile(str(plan.target), runs, profiles, _describe_audio(inputs))
