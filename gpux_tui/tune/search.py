"""The search: screen candidates, repair the fast ones, confirm the leaders, and race them."""

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import replace

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.bench.defaults import runs_original
from gpux_tui.bench.rounds import Pace
from gpux_tui.generation.workload import PromptInputs
from gpux_tui.model.guard import ModelGuard
from gpux_tui.project.project import Project
from gpux_tui.providers.machine import choose_environment, probe_machine
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.batch_trial import try_batching
from gpux_tui.session.planning import rank_layers
from gpux_tui.session.runner import Runner, settled_target
from gpux_tui.tasks.opening import task_of
from gpux_tui.tune.confirmation import Confirmer
from gpux_tui.tune.final_race import FinalOutcome, FinalRace, mark_finalists
from gpux_tui.tune.findings import Findings
from gpux_tui.tune.forms import family_of, form_of, has_settings
from gpux_tui.tune.leaderboard import CLEAR_GAIN, Leaderboard
from gpux_tui.tune.memo import Memo
from gpux_tui.tune.notes import NO_TIME_TO_RACE
from gpux_tui.tune.options import (
    TuneOptions,
    apply_options,
    budget_of,
    searched_env,
    searched_sizes,
)
from gpux_tui.tune.part_search import PartsRepairer, PartsSearchSpace
from gpux_tui.tune.repair import DecoderRepairer, Repairer
from gpux_tui.tune.result import Candidate, Screening, Standings, TuneResult
from gpux_tui.tune.saving import known_criteria, needed_settings
from gpux_tui.tune.schedule import SearchSchedule
from gpux_tui.tune.screener import Screener
from gpux_tui.tune.search_space import DecoderSearchSpace, SearchSpace
from gpux_tui.tune.time_budget import OUT_OF_TIME, TimeBudget
from gpux_tui.tune.tuning_data import TuningData
from gpux_tui.variants.recipes import Ranking
from gpux_tui.workers.environments import host_name

_MAX_FINALISTS = 3
# A finalist needs more than this share of the leader's merit.
_MIN_FINALIST_MERIT = 0.8
# Where time is short, a gain of this size is believed without the final race.
_MIN_UNRACED_GAIN = 1.5
# Other settings are tried for this many of the leading providers.
_MAX_TUNED_PROVIDERS = 2


def _limits(project: Project, data: TuningData) -> dict[str, float]:
    if data.evaluator:
        return data.evaluator.limits.as_dict()
    min_cosine = project.config.tolerance.min_cosine
    return {} if min_cosine is None else {"min_cosine": min_cosine}


def _untried(target: Target, reason: str) -> Screening:
    return Screening(candidate=Candidate(target=str(target), status="dropped", reason=reason))


class _Search:
    def __init__(
        self,
        opened: Project,
        options: TuneOptions,
        job: Job,
        on_update: Callable[[Standings], None],
        on_best_so_far: Callable[[TuneResult | None], None],
    ) -> None:
        options = replace(options, env=searched_env(opened, options))
        options = replace(options, sizes=searched_sizes(opened, options))
        original = Target("cpu", options.env)
        environment, _ = choose_environment(original, job)
        host = environment.host
        self._cpu = host.hardware().cpu
        budget = TimeBudget(budget_of(opened, options), job)
        guard = ModelGuard(opened.model)
        with job.part(None, budget.report_setup) as setup_job:
            project = apply_options(opened, options, setup_job)
            data = TuningData.gather(project, options, budget.seconds, setup_job)

        self._project = project
        self._options = options
        self._job = job
        self._budget = budget
        self._guard = guard
        self._data = data
        self._criteria = known_criteria(opened, project, data)
        self._seconds_by_family: dict[Hashable, float] = {}
        self._machine = probe_machine(job)
        self._on_update = on_update
        self._on_best_so_far = on_best_so_far
        limits = _limits(project, data)
        has_held_out = data.held_out is not None
        self._board = Leaderboard(options.goal, limits, self._publish, original, has_held_out)
        self._findings = Findings(project, data, self._board, budget, original, list(data.notes))
        self._schedule = SearchSchedule(budget, self._board)
        self._memo = Memo(project, data, options.timed_by, self._machine, host)
        self._screener = Screener(
            project, data, options.timed_by, budget.seconds, guard, job, original, host
        )
        self._confirmer = Confirmer(data.held_out, self._board, self._screener, self._memo, budget)

    def run(self) -> TuneResult:
        board = self._board
        with contextlib.closing(self._screener):
            present = self._present_target()
            self._findings.present = present
            # A config that runs on another machine than the searched one takes no part.
            if host_name(present.env) == host_name(self._options.env):
                board.present = present
            self._screen_original()
            self._screen_present()
            self._budget.warn_if_short_of(self._schedule.ending_seconds(board.with_baselines([])))
            self._explore()
            finalists = self._choose_finalists()
        is_present_incumbent = board.incumbent == present
        best, speedup = self._race(finalists)
        # With nothing to compare it with, the config's own target is not called the best.
        is_unchallenged = best == present and not board.has_challenger
        board[best].status = "accepted" if is_unchallenged else "best"
        board.publish()
        return self._final_result(best, speedup if is_present_incumbent else None)

    def _publish(self, standings: Standings) -> None:
        self._on_update(standings)
        is_decided = any(candidate.status == "best" for candidate in standings.candidates)
        if not is_decided:
            self._on_best_so_far(self._findings.result_so_far())

    # The baselines

    def _present_target(self) -> Target:
        target = settled_target(self._project, self._data.timed, self._job)
        return replace(target, memory=None)

    def _screen_original(self) -> None:
        target = self._board.original
        self._add(target, self._screener.screen(target, self._job))
        if self._data.evaluator is None:
            self._note_if_nothing_is_compared()
        original = self._board[target]
        if original.status == "rejected":
            raise GpuxError(
                Advice("The original model does not match itself: ", str(original.reason), "."),
                Advice("Try real inputs with ", Setting.INPUTS, "."),
            )
        if self._data.held_out:
            original.confirmation = self._data.held_out.scores[str(CPU_TARGET)]

    def _note_if_nothing_is_compared(self) -> None:
        judge = self._screener.judge
        parity = judge.compare(judge.expected)
        if not parity.compared:
            cause = Advice("No value was compared, since ", str(parity.reason), ".")
            self._findings.notes.append(cause + " Accuracy is therefore unchecked.")

    def _screen_present(self) -> None:
        board = self._board
        if board.present == board.original:
            return
        # Screening it and racing it against the original takes about as long as a race of three.
        self._budget.warn_if_short_of(self._schedule.race_seconds([board.original] * 3))
        self._add(board.present, self._screener.screen(board.present, self._job))
        # The original model on another provider is confirmed only if it leads.
        if board.incumbent == board.present and not runs_original(board.present):
            self._confirmer.confirm(board.present, seconds=None)

    # Screening one candidate

    def _add(self, target: Target, screening: Screening) -> None:
        candidate = screening.candidate
        candidate.settings = needed_settings(self._project, self._options, self._data, target)
        candidate.criteria = self._criteria
        self._board.add(target, screening)

    def _attempt(self, target: Target, repair: str | None = None) -> Candidate:
        """Return the target's candidate, which is screened unless this or an earlier search has."""
        if target not in self._board:
            screening = self._memo.recall(target) or self._screen(target)
            screening.candidate.repair = repair
            self._add(target, screening)
        return self._board[target]

    def _reuse_scores_of_form(self, target: Target) -> None:
        """Spare the evaluation of a target whose form has been evaluated."""
        scores = self._board[form_of(target)].grade
        if self._data.evaluator and scores:
            self._data.evaluator.record(target, scores)

    def _screen(self, target: Target) -> Screening:
        """Screen a target, or drop it if there is not the memory or the time."""
        if reason := self._screener.memory.why_too_large(target):
            return _untried(target, reason)
        is_new_form = form_of(target) not in self._board
        if is_new_form:
            # A new form takes about as long to make as the last one of its family did.
            expected_seconds = self._seconds_by_family.get(family_of(target), 0)
        else:
            expected_seconds = 0
            self._reuse_scores_of_form(target)
        seconds_left = self._schedule.seconds_to_explore()
        if expected_seconds >= seconds_left:
            return _untried(target, OUT_OF_TIME)

        start = self._budget.spent
        screening = self._budget.run_within(
            seconds_left, lambda job: self._screener.screen(target, job)
        )
        if is_new_form:
            self._seconds_by_family[family_of(target)] = self._budget.spent - start
        if screening is None:
            return _untried(target, OUT_OF_TIME)
        if screening.candidate.speedup:
            self._memo.keep(screening)
        return screening

    # Exploring

    def _parts_strategy(self) -> tuple[SearchSpace, PartsRepairer]:
        model = self._project.model.with_dims(self._project.dims(self._data.timed.dims))
        space = PartsSearchSpace(
            model,
            self._options,
            self._cpu,
            self._data.can_calibrate(self._project),
            self._data.calibration_data,
            has_real_inputs=self._data.is_real,
            row_count=self._data.evaluator.distinct_count if self._data.evaluator else 0,
        )
        return space, PartsRepairer(model.parts, self._board, self._attempt_repair, self._rank)

    def _strategy(self) -> tuple[SearchSpace, Repairer | PartsRepairer]:
        """Return what to try and how to repair it, which depends on the work that is timed."""
        if self._project.model.parts:
            return self._parts_strategy()
        space_type = SearchSpace
        repairer_type = Repairer
        if isinstance(self._data.timed, PromptInputs):
            space_type = DecoderSearchSpace
            repairer_type = DecoderRepairer
        project = self._project
        data = self._data
        model = project.model.with_dims(project.dims(data.timed.dims))
        space = space_type(
            model,
            self._options,
            self._cpu,
            data.can_calibrate(project),
            data.calibration_data,
            self._schedule.is_hurried,
            task_of(project).needs_corrected_int8,
            task_of(project).needs_row_scales,
        )
        repairer = repairer_type(
            project.model, self._board, self._attempt_repair, self._rank, space.is_convolutional
        )
        return space, repairer

    def _explore(self) -> None:
        space, repairer = self._strategy()
        self._findings.notes += space.notes()
        for stage in space.stages(self._machine):
            for form in stage:
                self._attempt(space.on_top_of(form, self._board.leaders()))
                self._confirm_clear_leader()
            # A leader that fails on the held-out rows makes way for others, and for repairs.
            is_confirmed = False
            while not is_confirmed:
                self._repair_all(repairer)
                self._try_settings(space)
                is_confirmed = self._confirm(self._board.leaders()[0])

    def _confirm_clear_leader(self) -> None:
        """Confirm a new leader at once, so that a search that is stopped has a result."""
        board = self._board
        leader = board.leaders()[0]
        if board.gain_over(leader, board.best_so_far() or board.incumbent) > CLEAR_GAIN:
            self._confirm(leader)

    def _confirm(self, target: Target) -> bool:
        return self._confirmer.confirm(target, self._schedule.seconds_to_confirm())

    def _repair_all(self, repairer: Repairer | PartsRepairer) -> None:
        while self._schedule.seconds_to_explore() > 0:
            waiting = self._board.worth_repairing()
            if not waiting:
                return
            target = repairer.choose(waiting)
            self._board.mark_repaired(target)
            repairer.repair(target)
            self._confirm_clear_leader()

    def _attempt_repair(self, target: Target, change: str) -> Candidate:
        self._board.mark_repaired(target)
        return self._attempt(target, change)

    def _rank(self, target: Target, part: str | None = None) -> Ranking | None:
        """Rank the layers of the target or of its part, or note why that could not be done."""

        def rank(job: Job) -> Ranking:
            self._screener.make_room(self._screener.memory.bytes_to_rank())
            # The order of the layers hardly depends on the block size, so one ranking serves all.
            ranked = replace(target, block=None)
            data = self._data
            return rank_layers(self._project, ranked, data.judged, data.timed.dims, job, part)

        cause: str = Advice("There was no time to rank its layers; raise ", Setting.BUDGET, ".")
        try:
            ranking = self._budget.run_within(self._schedule.seconds_to_explore(), rank)
        except RunError as error:
            ranking = None
            cause = error.cause
        if ranking is None:
            self._findings.notes.append(Advice(f"{target} was not repaired. ", cause))
        return ranking

    def _try_settings(self, space: SearchSpace) -> None:
        """Change one setting at a time, on whichever target of a provider leads by then."""
        providers = list(dict.fromkeys(leader.provider for leader in self._board.leaders()))
        for provider in providers[:_MAX_TUNED_PROVIDERS]:
            while leader := self._leader_of(provider):
                changed = space.with_other_settings(leader)
                untried = [target for target in changed if target not in self._board]
                if not untried:
                    break
                self._attempt(untried[0], self._board[leader].repair)

    def _leader_of(self, provider: str) -> Target | None:
        for leader in self._board.leaders():
            if leader.provider == provider:
                return leader
        return None

    # The ending

    def _shortlist(self) -> list[Target]:
        board = self._board
        leaders = board.leaders()
        min_merit = _MIN_FINALIST_MERIT * board.merit(board[leaders[0]])
        close = [target for target in leaders if board.merit(board[target]) > min_merit]
        # On a busy machine fewer threads can look best, so the best plain form always stays in.
        plain = [target for target in leaders if not has_settings(target)]
        return [*close[:1], *plain[:1], *close[1:_MAX_FINALISTS]]

    def _can_race(self, challengers: list[Target]) -> bool:
        """Return whether there is the time and the memory for an ending with these targets."""
        finalists = self._board.with_baselines(challengers)
        memory = self._screener.memory
        has_memory = memory.allows(sum(memory.bytes_to_run(target) for target in finalists))
        return has_memory and self._schedule.ending_seconds(finalists) < self._budget.left

    def _choose_finalists(self) -> list[Target]:
        """Return the baselines, the leader, and as many more as time and memory allow."""
        board = self._board
        chosen: list[Target] = []
        for target in self._shortlist():
            if board[target].status != "accepted":
                continue
            if chosen and not self._can_race([*chosen, target]):
                continue
            if self._confirm(target):
                chosen.append(target)
        # A failed confirmation can also reject a target that was chosen before it.
        accepted = [target for target in chosen if board[target].status == "accepted"]
        if not accepted and (best := board.best_so_far()):
            accepted.append(best)  # There was no time to confirm a better one.
        return board.with_baselines(accepted)

    def _race(self, finalists: list[Target]) -> FinalOutcome:
        board = self._board
        best = board.best_so_far()
        is_beyond_doubt = best and board.gain_over(best, board.incumbent) > _MIN_UNRACED_GAIN
        if best and is_beyond_doubt and not self._schedule.has_time_to_race(finalists):
            self._findings.notes.append(NO_TIME_TO_RACE)
            mark_finalists(board, board.with_baselines([best]))
            self._guard.check()
            return FinalOutcome(best, self._findings.screened_speedup(best))
        seconds = self._schedule.seconds_per_finalist(finalists)
        pace = Pace(seconds, goal=self._options.timed_by, rounds=self._schedule.race_rounds)
        race = FinalRace(self._project, self._data, board, pace, self._guard, self._screener.judge)
        outcome = race.run(finalists, self._job)
        self._findings.notes += race.notes
        return outcome

    def _why_unbatchable(self, target: Target) -> str | None:
        if target.has_step("fixed"):
            return "it accepts only one shape"
        job = self._job.without_warnings()
        with Runner(self._project, job, target, strict=True) as runner:
            return try_batching(runner, self._data.timed.chosen, job).why_unbatched

    def _final_result(self, best: Target, speedup_over_present: float | None) -> TuneResult:
        why_unbatchable = self._why_unbatchable(best) if self._findings.uses_batches else None
        return self._findings.result(best, speedup_over_present, why_unbatchable)


def search(
    project: Project,
    options: TuneOptions,
    job: Job,
    on_update: Callable[[Standings], None] = lambda _: None,
    on_best_so_far: Callable[[TuneResult | None], None] = lambda _: None,
) -> TuneResult:
    """Find the best target for the goal.

    `on_update` gets the standings whenever they change. `on_best_so_far` then gets the result to
    keep if the search is cancelled, or None while no win is confirmed.
    """
    return _Search(project, options, job, on_update, on_best_so_far).run()
