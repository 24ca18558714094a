"""The search: screen candidates, repair the fast ones, confirm the leaders, and race them."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from gpux_tui.base.errors import Cancelled, GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.data.grades import Grade
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import probe_machine
from gpux_tui.providers.targets import CPU_TARGET, DYNAMIC_INT8, Target
from gpux_tui.running.batch_check import why_unbatchable
from gpux_tui.running.plans import rank_layers
from gpux_tui.running.runner import Runner, settled_target
from gpux_tui.tune.board import Board
from gpux_tui.tune.candidates import Traits, form_of, kind_of, model_candidates, setting_candidates
from gpux_tui.tune.evidence import Evidence
from gpux_tui.tune.final import Final, race_seconds
from gpux_tui.tune.memo import Look, Memo
from gpux_tui.tune.options import TuneOptions, apply_options
from gpux_tui.tune.repair import Repairer
from gpux_tui.tune.result import Candidate, Standings, TuneResult
from gpux_tui.tune.saving import needed_settings
from gpux_tui.tune.screen import Screen
from gpux_tui.variants.recipes import Ranking

T = TypeVar("T")
_OUT_OF_TIME = "the time budget ran out"
_FINALISTS = 3
_OVERRUN = 1.1  # of the budget, past which the user is told


class _Search:
    def __init__(
        self,
        project: Project,
        options: TuneOptions,
        job: Job,
        on_update: Callable[[Standings], None],
    ) -> None:
        self._began, self._options, self._job = time.monotonic(), options, job
        self._guard = ModelGuard(project.model)
        self._project = project = apply_options(project, options, job)
        self._budget = options.budget or project.config.tuning.budget
        self._has_warned = False
        self._evidence = evidence = Evidence.gather(project, options, self._budget, job)
        self._notes = list(evidence.notes)
        exam = evidence.exam
        bounds = vars(exam.limits) if exam else {"min_cosine": project.config.tolerance.min_cosine}
        limits = {name: bound for name, bound in bounds.items() if bound is not None}
        self._board = Board(options.goal, limits, on_update)
        self._machine = probe_machine(job)
        self._memo = Memo(project, evidence, options.timed_by, self._machine)
        self._repaired: set[str] = set()
        self._took: dict[object, float] = {}
        self._expect(0)
        self._screen = Screen(project, evidence, options.timed_by, self._budget, self._guard, job)
        self._present = CPU_TARGET

    @property
    def _spent(self) -> float:
        return time.monotonic() - self._began

    def _expect(self, seconds: float) -> None:
        """Say so as soon as it is known that the least which must be done overruns the budget."""
        needed = self._spent + seconds
        if needed > _OVERRUN * self._budget and not self._has_warned:
            self._has_warned = True
            self._job.warn(
                f"The search cannot end within its budget of {self._budget:g} s: measuring only "
                f"the original and your present config takes {math.ceil(needed)} s or more."
            )

    def _in_time(self, seconds: float | None, work: Callable[[Job], T]) -> T | None:
        """None if `seconds` were not enough."""

        def report(text: str, _: float | None) -> None:
            self._job.say(text, min(self._spent / self._budget, 1))

        def note(text: str) -> None:
            self._notes += [text] * (text not in self._notes)

        if seconds is None or seconds > 0:
            with contextlib.suppress(Cancelled), self._job.part(seconds, report, note) as part:
                return work(part)
        self._job.check()
        return None

    @property
    def _holder(self) -> Target:
        """What a winner has to beat."""
        return self._present if self._board[self._present].status != "rejected" else CPU_TARGET

    def _with_baselines(self, leaders: Iterable[Target]) -> list[Target]:
        return list({str(each): each for each in (CPU_TARGET, self._holder, *leaders)}.values())

    def _is_unconfirmed(self, target: Target) -> bool:
        return bool(self._evidence.held_out) and self._board[target].confirmation is None

    def _ending_seconds(self, finalists: list[Target]) -> float:
        """Confirming, racing, and the trial of batches on the last of them."""
        board = self._board
        graded = [each for each in finalists[1:] if self._is_unconfirmed(each)] + finalists[-1:]
        exams = sum(
            board.look(each).load_seconds + board.look(each).exam_seconds for each in graded
        )
        return exams + race_seconds(board, finalists)

    @property
    def _time_to_search(self) -> float:
        """What is left once the two leaders are sure of their ending."""
        finalists = self._with_baselines(self._board.leaders()[:2])
        ending = self._ending_seconds(finalists)
        if len(finalists) == 1:  # a candidate that is worth having is no slower than the original
            ending += race_seconds(self._board, 2 * finalists)
        return self._budget - self._spent - ending

    def _look_at(self, target: Target) -> Look:
        board, exam = self._board, self._evidence.exam
        if known := self._memo.recall(target):
            return known
        if exam and form_of(target) in board and (grade := board[form_of(target)].grade):
            exam.record(target, grade)
        look, left, began = None, self._time_to_search, self._spent
        # A form that is made anew takes about as long as the last one of its kind did.
        kind = None if form_of(target) in board else kind_of(target)
        why = self._screen.allowance.why_too_large(target)
        if not why and self._took.get(kind, 0) < left:
            look = self._in_time(left, lambda job: self._screen.look_at(target, job))
            self._took |= {kind: self._spent - began} if kind else {}
        if look and look.candidate.speedup:
            self._memo.keep(look)
        dropped = Candidate(target=str(target), status="dropped", reason=why or _OUT_OF_TIME)
        return look or Look(candidate=dropped)

    def _add(self, target: Target, look: Look) -> None:
        look.candidate.settings = self._settings(target)
        self._board.add(target, look)

    def _attempt(self, target: Target, repair: str | None = None) -> Candidate:
        if target not in self._board:
            look = self._look_at(target)
            look.candidate.repair = repair
            self._add(target, look)
        return self._board[target]

    def _settings(self, target: Target) -> dict[str, Any]:
        return needed_settings(self._project, self._options, self._evidence, target)

    def _rank(self, target: Target) -> Ranking | None:
        def work(job: Job) -> Ranking:
            self._screen.make_room(self._screen.allowance.to_rank())
            evidence = self._evidence
            return rank_layers(self._project, target, evidence.judged, evidence.timed.dims, job)

        cause = "There was no time to rank its layers; raise --budget."
        try:
            if ranking := self._in_time(self._time_to_search, work):
                return ranking
        except RunError as error:
            cause = error.cause
        self._notes.append(f"{target} was not repaired. {cause}")
        return None

    def _repair(self) -> None:
        board = self._board

        def attempt(target: Target, change: str) -> Candidate:
            self._repaired.add(str(target))
            return self._attempt(target, change)

        model, has_limit = self._project.model, bool(board.limits)
        repairer = Repairer(model, board.goal, has_limit, attempt, self._rank, board.could_lead)
        while self._time_to_search > 0:
            waiting = [each for each in board.worth_repairing() if str(each) not in self._repaired]
            if not waiting:
                break
            self._repaired.add(str(waiting[0]))
            repairer.repair(waiting[0])

    def _try_settings(self, traits: Traits) -> None:
        """One change at a time on each provider's leader, of the best two providers."""
        board = self._board
        for provider in list(dict.fromkeys(each.provider for each in board.leaders()))[:2]:
            while leader := next((t for t in board.leaders() if t.provider == provider), None):
                changed = setting_candidates(leader, traits, self._options)
                if (target := next((each for each in changed if each not in board), None)) is None:
                    break
                self._attempt(target, board[leader].repair)

    def _confirmation(self, target: Target, seconds: float | None) -> Grade | None:
        board, exam = self._board, self._evidence.held_out
        assert exam is not None
        same = replace(target, threads=None, streams=None)  # which give the very same answers
        twins = (each for each in board if replace(each, threads=None, streams=None) == same)
        known = next(filter(None, (board[each].confirmation for each in twins)), None)
        return known or self._in_time(seconds, lambda job: self._screen.grade(target, exam, job))

    def _confirm(self, target: Target, seconds: float | None) -> bool:
        """Whether it passes on the held-out rows. If not, its form fails with any settings."""
        board, found = self._board, self._board[target]
        if not self._evidence.held_out:
            return True
        if (grade := self._confirmation(target, seconds)) is None:
            found.status, found.reason = "dropped", _OUT_OF_TIME
            return False
        found.confirmation = grade
        if target not in (CPU_TARGET, self._present):
            self._memo.keep(board.look(target))
        for each in board if not grade.passes else ():
            if form_of(each) == form_of(target) and (each == target or form_of(each) != CPU_TARGET):
                board[each].status = "rejected"
                board[each].reason = f"on the held-out rows, {grade.reason}"
                self._repaired.discard(str(each))
        board.publish()
        return grade.passes

    def _time_to_confirm(self) -> float:
        least = race_seconds(self._board, self._with_baselines(self._board.leaders()[:1]))
        return _OVERRUN * self._budget - self._spent - least

    def _baselines(self) -> None:
        screen, job = self._screen, self._job
        present = settled_target(self._project, self._evidence.timed.feeds, job)
        self._present = replace(present, memory=None)
        self._add(CPU_TARGET, screen.look_at(CPU_TARGET, job))
        itself = screen.judge.compare(screen.judge.expected)
        if not (itself.compared or self._evidence.exam):
            cause = f"No value was compared, since {itself.reason}."
            self._notes.append(f"{cause} So no answer is known to be right.")
        if (original := self._board[CPU_TARGET]).status == "rejected":
            raise GpuxError(
                f"The original model does not match itself: {original.reason}.",
                "Try real inputs with --inputs.",
            )
        if held_out := self._evidence.held_out:
            original.confirmation = held_out.grades[str(CPU_TARGET)]
        if self._present != CPU_TARGET:
            self._expect(race_seconds(self._board, [CPU_TARGET] * 3))
            self._add(self._present, screen.look_at(self._present, job))
            if self._holder != CPU_TARGET:
                self._confirm(self._present, None)
        self._expect(self._ending_seconds(self._with_baselines([])))

    def _explore(self) -> None:
        data, folder = self._evidence.calibration_data, self._project.config.runtime.calibration
        model = self._project.model.with_dims(self._evidence.timed.dims)
        traits = Traits.of(model, {"data": data} if data or folder else None)
        if traits.calibration is None:
            self._notes.append("Static int8 was not tried; it needs --data or --calibration.")
        for stage in model_candidates(traits, self._machine, self._options):
            for target in stage:
                self._attempt(target)
            is_settled = False
            while not is_settled:
                self._repair()
                self._try_settings(traits)
                is_settled = self._confirm(self._board.leaders()[0], self._time_to_confirm())

    def _finalists(self) -> list[Target]:
        """The leader, and as many more as time and memory allow."""
        board, allowance, chosen = self._board, self._screen.allowance, list[Target]()
        best = board.merit(board[board.leaders()[0]])
        close = [each for each in board.leaders() if board.merit(board[each]) > best / 1.25]
        # On a busy machine fewer threads can look best, so the best plain form always stays in.
        plain = [each for each in board.leaders() if each == form_of(each)][:1]
        for target in [*close[:1], *plain, *close[1:_FINALISTS]]:
            group = self._with_baselines([*chosen, target])
            fits = self._spent + self._ending_seconds(group) < self._budget
            fits &= allowance.allows(*map(allowance.to_run, group))
            if board[target].status == "accepted" and (fits or not chosen):
                chosen += [target] * self._confirm(target, self._time_to_confirm())
        return self._with_baselines(each for each in chosen if board[each].status == "accepted")

    def run(self) -> TuneResult:
        board = self._board
        with contextlib.closing(self._screen):
            self._baselines()
            self._explore()
            finalists = self._finalists()
        final = Final(
            self._project, self._evidence, board, self._options.timed_by, self._guard, self._notes
        )
        after = self._ending_seconds(finalists) - race_seconds(board, finalists)
        holder = self._holder
        best, gain = final.run(finalists, holder, self._budget - self._spent - after, self._job)
        board[best].status = "best"
        board.publish()
        return self._result(best, gain if holder == self._present else None)

    def _why_unbatchable(self, target: Target) -> str | None:
        if target.has_step("fixed"):
            return "it takes this one shape"
        evidence, job = self._evidence, self._job.without_warnings()
        with Runner(self._project, job, target, strict=True) as runner:
            return why_unbatchable(runner, job, evidence.timed.chosen, evidence.exam)

    def _note_the_rest(self, best: Target, unbatchable: str | None) -> None:
        candidates, notes = self._board.candidates, self._notes
        if untried := sum(each.reason == _OUT_OF_TIME for each in candidates):
            notes.append(
                f"There was no time to try {plural(untried, 'candidate')}; raise --budget."
            )
        if reused := sum(each.reused for each in candidates):
            notes.append(f"The screening of {plural(reused, 'candidate')} is an earlier search's.")
        graded = ((each, self._board[each].confirmation) for each in self._board)
        if count := len(
            {str(form_of(each)) for each, grade in graded if grade and not grade.passes}
        ):
            notes.append(
                f"{plural(count, 'leader')} failed on the held-out rows, so these rows had a say "
                "in the choice. Check the best on other data with gpux eval."
            )
        if unbatchable:
            notes.append(f"The best cannot be batched: {unbatchable}.")
        elif best.has_step(*DYNAMIC_INT8):
            notes.append(
                "With dynamic int8 an answer depends a little on its batch, within the limit."
            )
        if "serving.max_workers" in self._board[best].settings:
            notes.append(
                f"These figures are for one session, and serving.max_workers is "
                f"{self._project.config.serving.max_workers}. Saving a winner sets it to 1."
            )
        if (now := self._board[self._present]).status == "rejected":
            notes.append(f"Your present config, {self._present}, is rejected: {now.reason}.")

    def _result(self, best: Target, over_present: float | None) -> TuneResult:
        board, why = self._board, self._why_unbatchable(best)
        self._note_the_rest(best, why)
        return TuneResult(
            goal=board.goal,
            limits=board.limits,
            candidates=board.candidates,
            best=board[best],
            present=str(self._present),
            keeps_present=best == self._present,
            speedup_over_present=over_present,
            batchable=why is None,
            dims=self._evidence.timed.dims,
            inputs="real" if self._evidence.is_real else "generated",
            rows=self._evidence.rows,
            seconds=self._spent,
            notes=self._notes,
            settings=board[best].settings,
        )


def search(
    project: Project,
    options: TuneOptions,
    job: Job,
    on_update: Callable[[Standings], None] = lambda _: None,
) -> TuneResult:
    return _Search(project, options, job, on_update).run()
