"""The search: screen many candidates, then measure the few finalists afresh.

Whoever leads a noisy screening was partly lucky, so only the final race's figures are reported.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.files import digest
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.bench.profiling import settle_target
from gpux_tui.bench.racing import Entry, Pace, Race
from gpux_tui.bench.results import Row
from gpux_tui.bench.statistics import compare_rows
from gpux_tui.config.meaning import path_from
from gpux_tui.data.sources import Sample, files_in, make_sample
from gpux_tui.project.opening import Project
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import CALIBRATED, CPU_TARGET, Target
from gpux_tui.running.batching import why_unbatchable
from gpux_tui.running.runner import Runner
from gpux_tui.tune.candidates import model_candidates, setting_candidates
from gpux_tui.tune.findings import Candidate, Findings
from gpux_tui.tune.screening import Screen
from gpux_tui.variants.store import calibration_files

_FINALISTS = 3
_MOST_SAMPLES = 32
# Shares of the budget by which each stage must be over.
_MODELS_UNTIL, _SETTINGS_UNTIL = 0.6, 0.72


@dataclass(frozen=True)
class Wishes:
    dims: Mapping[str, int] = field(default_factory=dict)
    min_cosine: float | None = None
    inputs: str | None = None
    calibration: str | None = None
    budget: float | None = None
    goal: str = "latency"
    fixed: bool = False


def _apply(project: Project, wishes: Wishes) -> Project:
    config = project.config
    if wishes.min_cosine is not None:
        tolerance = type(config.tolerance)(min_cosine=wishes.min_cosine)
        config = config.model_copy(update={"tolerance": tolerance})
    if wishes.calibration:
        folder = path_from(project.folder, project.find_file(wishes.calibration))
        config = config.model_copy(
            update={"runtime": config.runtime.model_copy(update={"calibration": folder})}
        )
    return replace(project, config=config)


def _real_files(project: Project, wishes: Wishes) -> list[Path]:
    """The user's inputs, without any that calibration has seen."""
    stored = project.config.tuning.inputs or project.config.benchmark.input
    path = (
        project.find_file(wishes.inputs)
        if wishes.inputs
        else project.path(stored)
        if stored
        else None
    )
    if path is None:
        return []
    seen = {digest(file) for file in calibration_files(project)}
    files = [
        file for file in ([path] if path.is_file() else files_in(path)) if digest(file) not in seen
    ]
    if not files:
        raise GpuxError(
            "Every input is also used for calibration.", "Keep some apart to judge accuracy on."
        )
    return files[:: -(-len(files) // _MOST_SAMPLES)]


class _Search:
    def __init__(
        self,
        project: Project,
        wishes: Wishes,
        job: Job,
        on_update: Callable[[list[Candidate]], None],
    ) -> None:
        self._began = time.monotonic()
        self._project, self._wishes, self._job, self._on_update = (
            _apply(project, wishes),
            wishes,
            job,
            on_update,
        )
        self._budget = wishes.budget or project.config.tuning.budget
        self._seen: dict[str, Candidate] = {}
        self._targets: dict[str, Target] = {}
        self._notes: list[str] = []
        files = _real_files(self._project, wishes)
        self._samples = [make_sample(self._project, {}, f"@{file}") for file in files] or [
            make_sample(self._project, wishes.dims, seed=seed) for seed in range(3)
        ]
        self._timed: Sample = (
            make_sample(self._project, wishes.dims) if wishes.dims else self._samples[0]
        )
        self._real = bool(files)
        self._notes.append(
            f"Accuracy was judged on {plural(len(files), 'real input')}."
            if files
            else "Accuracy was judged on generated inputs only. Give real ones with --inputs."
        )

    def _spent(self) -> float:
        return (time.monotonic() - self._began) / self._budget

    def _screen(self, screen: Screen, targets: Iterable[Target], until: float | None) -> None:
        for target in targets:
            if (name := str(target)) in self._seen:
                continue
            found = Candidate(target=name, status="dropped", reason="the time budget ran out")
            if until is None or self._spent() < until:

                def report(text: str, _: float | None, name: str = name) -> None:
                    self._job.say(f"{name}: {text}", min(self._spent(), 1))

                left = until and (_SETTINGS_UNTIL - self._spent()) * self._budget
                with self._job.part(left, report) as part, contextlib.suppress(Cancelled):
                    found = screen.look_at(target, part)
                self._job.check()
            self._seen[name], self._targets[name] = found, target
            self._publish()

    def _publish(self) -> None:
        self._on_update([candidate.model_copy() for candidate in self._seen.values()])

    def _leaders(self, count: int) -> list[Target]:
        accepted = (c for c in self._seen.values() if c.status == "accepted")
        return [
            self._targets[c.target]
            for c in sorted(accepted, key=lambda c: -(c.speedup or 0))[:count]
        ]

    def run(self) -> Findings:
        project, wishes, job = self._project, self._wishes, self._job
        with contextlib.closing(
            Screen(project, self._timed, self._samples, wishes.goal, job)
        ) as screen:
            present = settle_target(project, None, self._timed, job).without("memory")
            self._screen(screen, [CPU_TARGET, present], None)
            if (original := self._seen["cpu"]).status == "rejected":
                raise GpuxError(
                    f"The original model does not match itself: {original.reason}.",
                    "Try real inputs with --inputs.",
                )
            self._screen(
                screen, model_candidates(project, probe_machine(job), wishes.fixed), _MODELS_UNTIL
            )
            for leader in self._leaders(2):
                self._screen(
                    screen, setting_candidates(leader, wishes.goal, wishes.fixed), _SETTINGS_UNTIL
                )
        best, over_present = self._final(present)
        return self._findings(best, present, over_present)

    def _final(self, present: Target) -> tuple[Candidate, float | None]:
        holder = present if self._seen[str(present)].status == "accepted" else CPU_TARGET
        names = list(dict.fromkeys(map(str, [CPU_TARGET, holder, *self._leaders(_FINALISTS)])))
        for candidate in self._seen.values():
            if candidate.status == "accepted":
                is_in = candidate.target in names
                candidate.status, candidate.reason = (
                    ("finalist", None) if is_in else ("dropped", "slower than the finalists")
                )
        self._publish()
        each = min(3.0, max(0.5, (1 - self._spent()) * self._budget / len(names) / 2.5))
        entries = [Entry(name, self._targets[name]) for name in names]
        result = Race(self._project, entries, Pace(each, goal=self._wishes.goal), self._job).run(
            [self._timed]
        )
        self._notes += [
            notice.message
            for notice in result.warnings
            if notice.code in ("busy", "throttled", "too-little")
        ]
        standing: dict[str, Row] = {}
        for row in result.targets:
            candidate = self._seen[row.target]
            for figure in ("speedup", "interval", "verdict", "median_ms"):
                setattr(candidate, figure, getattr(row, figure))
            if row.error or row.differs:
                candidate.status, candidate.reason = (
                    "rejected",
                    row.error or (row.parity and row.parity.reason),
                )
            else:
                standing[row.target] = row
        if "cpu" not in standing:
            raise GpuxError(
                f"The original model failed in the final race: {self._seen['cpu'].reason}"
            )
        held = standing.get(str(holder), standing["cpu"])
        gains = {name: compare_rows(held, row, self._wishes.goal) for name, row in standing.items()}
        better = {
            name: gain.speedup for name, gain in gains.items() if gain and gain.verdict == "faster"
        }
        best = self._seen[max(better, key=better.__getitem__, default=held.target)]
        best.status = "best"
        self._publish()
        return best, better.get(best.target, 1.0) if held.target == str(present) else None

    def _findings(self, best: Candidate, present: Target, over_present: float | None) -> Findings:
        project, target = self._project, self._targets[best.target]
        variant = target.keys.get("variant", "")
        settings: dict[str, Any] = {}
        if self._wishes.min_cosine is not None and target.keys.keys() & {"variant", "precision"}:
            settings["tolerance.min_cosine"] = self._wishes.min_cosine
        if variant.endswith(CALIBRATED):
            settings["runtime.calibration"] = project.config.runtime.calibration
        if "streams" in target.keys:
            settings["serving.max_workers"] = int(target.keys["streams"])
        why: str | None = "it takes this one shape"
        if "fixed" in variant:
            settings["runtime.fixed_dims"] = self._timed.dims
        else:
            with Runner(project, self._job, target, strict=True) as runner:
                why = why_unbatchable(runner, self._job)
        if why:
            self._notes.append(f"{best.target} cannot be batched: {why}.")
        if (
            "variant" in target.keys
            and "int8" in variant
            and not variant.endswith(CALIBRATED)
            and not why
        ):
            self._notes.append(
                "With dynamic int8 an answer depends a little on its batch, within the tolerance."
            )
        if not project.config.runtime.calibration:
            self._notes.append("Static int8 was not tried; it needs --calibration.")
        if (now := self._seen[str(present)]).status == "rejected":
            self._notes.append(f"Your present config, {present}, is rejected: {now.reason}.")
        return Findings(
            best=best,
            present=str(present),
            keeps_present=target == present,
            speedup_over_present=over_present,
            batchable=why is None,
            dims=self._timed.dims,
            goal=self._wishes.goal,
            inputs="real" if self._real else "generated",
            seconds=self._spent() * self._budget,
            notes=self._notes,
            settings=settings,
            candidates=list(self._seen.values()),
        )


def search(
    project: Project,
    wishes: Wishes,
    job: Job,
    on_update: Callable[[list[Candidate]], None] = lambda _: None,
) -> Findings:
    if wishes.goal not in ("latency", "throughput"):
        raise GpuxError(f'Unknown goal "{wishes.goal}".', "Choose latency or throughput.")
    return _Search(project, wishes, job, on_update).run()
