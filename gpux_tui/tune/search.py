"""The search: screen candidates, repair the fast ones, confirm the leaders, and race them."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.compare.scores import Scores
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import choose_environment, probe_machine
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.batch_trial import try_batching
from gpux_tui.session.plans import rank_layers
from gpux_tui.session.runner import Runner, settled_target
from gpux_tui.tune.board import Board
from gpux_tui.tune.candidates import Traits, form_of, kind_of, model_candidates, setting_candidates
from gpux_tui.tune.clock import OUT_OF_TIME, Clock
from gpux_tui.tune.final import Final, race_seconds
from gpux_tui.tune.memo import Memo, Screening
from gpux_tui.tune.notes import closing_notes
from gpux_tui.tune.options import TuneOptions, apply_options, budget_of, searched_env
from gpux_tui.tune.repair import Repairer
from gpux_tui.tune.result import Candidate, Standings, TuneResult
from gpux_tui.tune.saving import known_criteria, needed_settings
from gpux_tui.tune.screen import Screen
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.variants.recipes import Ranking
from gpux_tui.workers.environments import host_name

_FINALISTS = 3
_CLOSE = 0.8  # of the leader's merit, below which a candidate is not worth a place in the race


class _Search:
    def __init__(
        self,
        project: Project,
        options: TuneOptions,
        job: Job,
        on_update: Callable[[Standings], None],
    ) -> None:
        options = replace(options, env=(env := searched_env(project, options)))
        self._options, self._job = options, job
        original = Target("cpu", env)
        host = choose_environment(original, job)[0].host
        self._cpu = host.hardware().cpu
        self._clock = clock = Clock(budget_of(project, options), job)
        self._guard = ModelGuard(project.model)
        opened = project
        with job.part(None, clock.report_setting_up) as setting_up:
            self._project = project = apply_options(project, options, setting_up)
            self._tuning_data = tuning_data = TuningData.gather(
                project, options, clock.budget, setting_up
            )
        self._criteria = known_criteria(opened, project, tuning_data)
        self._notes = list(tuning_data.notes)
        evaluator = tuning_data.evaluator
        bounds = (
            vars(evaluator.limits)
            if evaluator
            else {"min_cosine": project.config.tolerance.min_cosine}
        )
        limits = {name: bound for name, bound in bounds.items() if bound is not None}
        self._board = Board(options.goal, limits, on_update, original)
        self._machine = probe_machine(job)
        self._memo = Memo(project, tuning_data, options.timed_by, self._machine, host)
        self._repaired: set[str] = set()
        self._took: dict[object, float] = {}
        self._final = Final(
            project, tuning_data, self._board, options.timed_by, self._guard, self._notes
        )
        self._screen = Screen(
            project, tuning_data, options.timed_by, clock.budget, self._guard, job, original, host
        )

    @property
    def _time_to_search(self) -> float:
        """What is left once the two leaders are sure of their ending."""
        finalists = self._board.with_baselines(self._board.leaders()[:2])
        ending = self._final.seconds(finalists)
        if len(finalists) > 1:
            return self._clock.left - ending
        # A small overrun is better than no result. A rival is no slower than the original.
        return self._clock.left_at_most - ending - race_seconds(self._board, 2 * finalists)

    def _look_at(self, target: Target) -> Screening:
        board, evaluator = self._board, self._tuning_data.evaluator
        if known := self._memo.recall(target):
            return known
        if evaluator and form_of(target) in board and (grade := board[form_of(target)].grade):
            evaluator.record(target, grade)
        look, left, began = None, self._time_to_search, self._clock.spent
        # A form that is made anew takes about as long as the last one of its kind did.
        kind = None if form_of(target) in board else kind_of(target)
        why = self._screen.allowance.why_too_large(target)
        if not why and self._took.get(kind, 0) < left:
            look = self._clock.within(left, lambda job: self._screen.look_at(target, job))
            self._took |= {kind: self._clock.spent - began} if kind else {}
        if look and look.candidate.speedup:
            self._memo.keep(look)
        dropped = Candidate(target=str(target), status="dropped", reason=why or OUT_OF_TIME)
        return look or Screening(candidate=dropped)

    def _add(self, target: Target, look: Screening) -> None:
        look.candidate.settings = needed_settings(
            self._project, self._options, self._tuning_data, target
        )
        look.candidate.criteria = self._criteria
        self._board.add(target, look)

    def _attempt(self, target: Target, repair: str | None = None) -> Candidate:
        if target not in self._board:
            look = self._look_at(target)
            look.candidate.repair = repair
            self._add(target, look)
        return self._board[target]

    def _rank(self, target: Target) -> Ranking | None:
        def work(job: Job) -> Ranking:
            self._screen.make_room(self._screen.allowance.to_rank())
            tuning_data = self._tuning_data
            usual = replace(target, block=None)  # the order of the layers hardly depends on it
            return rank_layers(
                self._project, usual, tuning_data.judged, tuning_data.timed.dims, job
            )

        cause = "There was no time to rank its layers; raise --budget."
        try:
            if ranking := self._clock.within(self._time_to_search, work):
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

        repairer = Repairer(self._project.model, board, attempt, self._rank, self._traits.generates)
        while self._time_to_search > 0:
            waiting = [each for each in board.worth_repairing() if str(each) not in self._repaired]
            if not waiting:
                break
            self._repaired.add(str(target := repairer.first_of(waiting)))
            repairer.repair(target)

    def _try_settings(self, traits: Traits) -> None:
        """One change at a time on each provider's leader, of the best two providers."""
        board = self._board
        for provider in list(dict.fromkeys(each.provider for each in board.leaders()))[:2]:
            while leader := next((t for t in board.leaders() if t.provider == provider), None):
                changed = setting_candidates(leader, traits, self._options, self._cpu)
                if (target := next((each for each in changed if each not in board), None)) is None:
                    break
                self._attempt(target, board[leader].repair)

    def _confirmation(self, target: Target, seconds: float | None) -> Scores | None:
        board, evaluator = self._board, self._tuning_data.held_out
        assert evaluator is not None
        same = replace(target, threads=None, streams=None)  # which give the very same answers
        twins = (each for each in board if replace(each, threads=None, streams=None) == same)
        known = next(filter(None, (board[each].confirmation for each in twins)), None)
        return known or self._clock.within(
            seconds, lambda job: self._screen.grade(target, evaluator, job)
        )

    def _confirm(self, target: Target, seconds: float | None) -> bool:
        """Whether it passes on the held-out rows. If not, its form fails with any settings."""
        board, found = self._board, self._board[target]
        if not self._tuning_data.held_out:
            return True
        if (grade := self._confirmation(target, seconds)) is None:
            found.status, found.reason = "dropped", OUT_OF_TIME
            return False
        found.confirmation = grade
        if target not in (board.original, board.present):
            self._memo.keep(board.look(target))
        for each in board if not grade.passes else ():
            has_passed = (own := board[each].confirmation) and own.passes
            if form_of(each) == form_of(target) and not has_passed:
                board[each].status = "rejected"
                board[each].reason = f"on the held-out {grade.unit}s, {grade.reason}"
                self._repaired.discard(str(each))
        board.publish()
        return grade.passes

    def _time_to_confirm(self) -> float:
        least = race_seconds(self._board, self._board.with_baselines(self._board.leaders()[:1]))
        return self._clock.left_at_most - least

    def _baselines(self) -> None:
        board, screen, job = self._board, self._screen, self._job
        self._present = replace(
            settled_target(self._project, self._tuning_data.timed, job), memory=None
        )
        if host_name(self._present.env) == host_name(self._options.env):  # else it is no rival
            board.present = self._present
        self._add(board.original, screen.look_at(board.original, job))
        itself = (
            None if self._tuning_data.evaluator else screen.judge.compare(screen.judge.expected)
        )
        if itself and not itself.compared:
            cause = f"No value was compared, since {itself.reason}."
            self._notes.append(f"{cause} Accuracy is therefore unchecked.")
        if (original := board[board.original]).status == "rejected":
            raise GpuxError(
                f"The original model does not match itself: {original.reason}.",
                "Try real inputs with --inputs.",
            )
        if held_out := self._tuning_data.held_out:
            original.confirmation = held_out.scores[str(CPU_TARGET)]
        if board.present != board.original:
            self._clock.expect(race_seconds(board, [board.original] * 3))
            self._add(board.present, screen.look_at(board.present, job))
            if board.holder != board.original:
                self._confirm(board.present, None)
        self._clock.expect(self._final.seconds(board.with_baselines([])))

    def _explore(self) -> None:
        data, folder = self._tuning_data.calibration_data, self._project.config.runtime.calibration
        project = self._project
        model = project.model.with_dims(project.dims(self._tuning_data.timed.dims))
        can_calibrate = data or folder or project.task_entry.has_built_in_data
        decodes = not self._tuning_data.timed.is_served_in_batches
        self._traits = traits = Traits.of(model, {"data": data} if can_calibrate else None, decodes)
        if traits.calibration is None:
            self._notes.append("Static int8 was not tried; it needs --data or --calibration.")
        for stage in model_candidates(traits, self._machine, self._options, self._cpu):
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
        close = [each for each in board.leaders() if board.merit(board[each]) > _CLOSE * best]
        # On a busy machine fewer threads can look best, so the best plain form always stays in.
        plain = [each for each in board.leaders() if each == form_of(each)][:1]
        for target in [*close[:1], *plain, *close[1:_FINALISTS]]:
            group = self._board.with_baselines([*chosen, target])
            fits = self._final.seconds(group) < self._clock.left
            fits &= allowance.allows(*map(allowance.to_run, group))
            if board[target].status == "accepted" and (fits or not chosen):
                chosen += [target] * self._confirm(target, self._time_to_confirm())
        return self._board.with_baselines(
            each for each in chosen if board[each].status == "accepted"
        )

    def run(self) -> TuneResult:
        board = self._board
        with contextlib.closing(self._screen):
            self._baselines()
            self._explore()
            finalists = self._finalists()
        spare, holder = self._clock.left - self._final.seconds(finalists), board.holder
        best, gain = self._final.run(finalists, spare, self._job)
        is_unchallenged = best == self._present and not board.has_rival
        board[best].status = "accepted" if is_unchallenged else "best"
        board.publish()
        return self._result(best, gain if holder == self._present else None)

    def _why_unbatchable(self, target: Target) -> str | None:
        if target.has_step("fixed"):
            return "it accepts only one shape"
        tuning_data, job = self._tuning_data, self._job.without_warnings()
        with Runner(self._project, job, target, strict=True) as runner:
            return try_batching(runner, tuning_data.timed.chosen, job).why_unbatched

    def _result(self, best: Target, over_present: float | None) -> TuneResult:
        board = self._board
        may_be_batched = self._tuning_data.timed.is_served_in_batches
        why = self._why_unbatchable(best) if may_be_batched else None
        closing = closing_notes(board, best, why, self._project.config.serving.max_workers)
        return TuneResult(
            goal=board.goal,
            limits=board.limits,
            candidates=board.candidates,
            best=board[best],
            present=str(self._present),
            keeps_present=best == self._present,
            speedup_over_present=over_present,
            batchable=may_be_batched and why is None,
            dims=self._tuning_data.timed.dims,
            inputs="real" if self._tuning_data.is_real else "generated",
            rows=self._tuning_data.rows,
            seconds=self._clock.spent,
            notes=list(dict.fromkeys([*self._notes, *self._clock.warnings, *closing])),
            settings=board[best].settings,
        )


def search(
    project: Project,
    options: TuneOptions,
    job: Job,
    on_update: Callable[[Standings], None] = lambda _: None,
) -> TuneResult:
    return _Search(project, options, job, on_update).run()
