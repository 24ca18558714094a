"""From rows to a task's predictions: in their order, in bounded memory, and past any bad row."""

import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from gpux_tui.base.errors import GpuxError, InputError, RunTimeout, WorkerDied, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.step_clock import StepClock
from gpux_tui.base.text import plural
from gpux_tui.batching.policy import BatchPolicy, Run, token_budget, value_count
from gpux_tui.batching.trial import BatchTrial, TrialResult
from gpux_tui.datasets.cells import cell_size
from gpux_tui.datasets.dataset import Row
from gpux_tui.inputs.items import Item, describe_item
from gpux_tui.inputs.text.feeds import reads_text, takes_tokens
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer
from gpux_tui.inputs.text.tokenizing import Cuts
from gpux_tui.predict.lone_items import map_in_streams
from gpux_tui.predict.window import Batch, PendingItem, Window
from gpux_tui.project.project import Project
from gpux_tui.session.plans import Plan
from gpux_tui.tasks.task import AnyTask, TaskError
from gpux_tui.workers.session import Outputs

# If this many runs in a row time out or end the worker, the rows are not at fault.
_MAX_STALLS = 3
_MAX_WARNINGS = 20
_MAX_WINDOW_ROWS = 2048
_MIN_WINDOW_ROWS = 16
_MAX_WINDOW_VALUES = 2**23
_VALUES_PER_CHARACTER = 2
_MAX_WINDOW_OUTPUTS = 2**21  # A window's predictions hold about this many values at most.
_MAX_BATCH_ROWS = 256
_MAX_BATCH_VALUES = 2**20
_MIN_RUNS_FOR_TRIAL = 12  # Fewer are quicker one at a time.

# Each batch that ran comes with its outputs, and each single run that failed with its error.
_Outcome = tuple[Batch, list[Outputs] | GpuxError]


class Answered(NamedTuple):
    row: Row
    prediction: Any
    error: GpuxError | None = None

    @property
    def problem(self) -> str:
        if self.row.place:
            return f"{self.row.place}: " + str(self.error)
        return str(self.error)


_Groups = Generator[list[Answered], None, None]


class _StartedWindow(NamedTuple):
    window: Window
    taken: list[tuple[Row, PendingItem]]
    outcomes: Iterator[list[_Outcome]]  # There is a list for each batch.


def _require_single_rows(project: Project) -> None:
    shapes = [port.type.shape or () for port in project.model.inputs]
    first_sizes = {shape[0] for shape in shapes if len(shape) in (2, 4)}
    if len(first_sizes) != 1:
        return
    rows = first_sizes.pop()
    if isinstance(rows, int) and rows > 1:
        raise TaskError(
            f"The model takes exactly {rows} rows in each run, but a task must be able to run a "
            "single row.",
            "Export it with a dynamic batch dimension, or a batch of 1.",
        )


def _max_window_rows(project: Project) -> int:
    """Return fewer rows for a model with wide outputs, such as the scores of many classes."""
    widths = [port.type.shape[-1] for port in project.model.outputs if port.type.shape]
    widest = max([1, *(width for width in widths if isinstance(width, int))])
    return min(_MAX_WINDOW_ROWS, max(_MAX_WINDOW_OUTPUTS // widest, _MIN_WINDOW_ROWS))


def _written_size(row: Row) -> int:
    texts = row.item if isinstance(row.item, tuple) else (row.item,)
    written = (*row.cells.values(), *texts)
    return _VALUES_PER_CHARACTER * sum(map(cell_size, written))


def _holding_tokenizer(task: AnyTask) -> AnyTask:
    """Return the task with its tokenizer read once, so that all rows get the same one."""
    project = task.project
    if project.tokenizer or not takes_tokens(project):
        return task
    return type(task)(replace(project, tokenizer=hold_tokenizer(project)))


class Answerer:
    def __init__(
        self,
        task: AnyTask,
        plan: Plan,
        run: Run,
        job: Job,
        *,
        max_rows: int | None = None,
        needs_prediction: bool = True,
    ) -> None:
        """Without `max_rows`, the size of the rows decides how many share a batch.

        With `needs_prediction`, it raises an error if the first rows all fail.
        """
        if not task.fills_fixed_batch:
            _require_single_rows(task.project)
        self._task = _holding_tokenizer(task).at_size(plan.target.size)
        self._project = self._task.project
        self._plan = plan
        self._run = run
        self._job = job
        self._max_rows = max_rows
        self._needs_prediction = needs_prediction
        self._streams = plan.target.streams or 1
        self._warnings: set[str] = set()
        self._job_that_warns_once = job.with_warnings(self._warn_once)
        self._stalls = 0
        self._rows_done = 0
        self._share_done = 0.0
        self.cuts = Cuts()
        self.clock = StepClock()
        self.trial: TrialResult | None = None  # It stays None until some rows can tell.
        self.has_batched = False

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(text)
            self._job.warn(text)

    def _preprocess(self, window: Window, pending: Sequence[tuple[Item, PendingItem]]) -> None:
        """Preprocess the items together. If that fails, each is tried alone."""
        items = [item for item, _ in pending]
        try:
            all_examples = self._task.preprocess_all(items, self._job_that_warns_once)
        except TaskError:
            raise
        except (GpuxError, OSError) as error:
            if len(pending) > 1:
                for one in pending:
                    self._preprocess(window, [one])
            elif isinstance(error, GpuxError):
                pending[0][1].error = error
            else:
                pending[0][1].error = InputError(explain(error))
            return
        for (_, item), examples in zip(pending, all_examples, strict=True):
            window.add(item, examples)
            self.cuts.add_all(example.tokens for example in examples)

    def _is_enough_large_rows(self, count: int, values: int) -> bool:
        """Rows that share no batch are quicker a few at a time, which stay in the cache."""
        # One bad row must not look like a model that answers nothing.
        if self._needs_prediction or self._max_rows:
            return False
        return values >= _MAX_BATCH_VALUES and count >= self._streams

    def _fill(self, window: Window, rows: Iterator[Row]) -> list[tuple[Row, PendingItem]]:
        """Take as many rows as a window has room for."""
        taken = []
        texts = []
        size = 0
        max_rows = _max_window_rows(self._project)
        for row in rows:
            self._job.check()
            item = PendingItem()
            taken.append((row, item))
            size += _written_size(row)
            if row.item is None:
                item.error = InputError(str(row.problem))
            elif isinstance(row.item, str | tuple):
                # Texts are tokenized together at the end, which is quicker.
                texts.append((row.item, item))
            else:
                self._preprocess(window, [(row.item, item)])
                values = sum(value_count(example.feeds) for example in item.examples)
                size += values
                if self._is_enough_large_rows(len(taken), values):
                    break
            if len(taken) >= max_rows or size >= _MAX_WINDOW_VALUES:
                break
        if texts:
            self._preprocess(window, texts)
        return taken

    def _wanted_policy(self) -> BatchPolicy:
        optional_inputs = {port.name for port in self._project.model.optional_inputs}
        wanted = BatchPolicy(self._max_rows or _MAX_BATCH_ROWS, optional_inputs=optional_inputs)
        if takes_tokens(self._project) and reads_text(self._project):
            # The rows that the user asks for outrank the usual number of tokens.
            max_tokens = _MAX_WINDOW_VALUES if self._max_rows else None
            return replace(wanted, tokens=token_budget(self._plan.target, max_tokens))
        return wanted if self._max_rows else replace(wanted, max_values=_MAX_BATCH_VALUES)

    def _policy_for(self, requests: Sequence[dict[str, Any]]) -> BatchPolicy:
        if self._max_rows == 1:
            self.trial = TrialResult(BatchPolicy())
        if self.trial is None and len(requests) >= _MIN_RUNS_FOR_TRIAL:
            trial = BatchTrial(self._project, self._plan.model, self._run, self._plan.arithmetic)
            try:
                self.trial = trial.allow(self._wanted_policy(), requests)
            except GpuxError:
                # The trial met a bad row, which is reported in its turn.
                return BatchPolicy()
        if self.trial is None:
            return BatchPolicy()
        # Every stream must get some of the work.
        rows_per_stream = math.ceil(len(requests) / self._streams)
        return replace(self.trial.policy, max_rows=min(self.trial.policy.max_rows, rows_per_stream))

    def _count_stall(self, error: GpuxError) -> None:
        if isinstance(error, RunTimeout | WorkerDied):
            self._stalls += 1
        if self._stalls >= _MAX_STALLS:
            raise error

    def _run_batch(self, batch: Batch) -> list[_Outcome]:
        """A batch that fails is halved, until the rows at fault are alone."""
        try:
            outputs = batch.split(self._run(batch.feeds()))
        except GpuxError as error:
            if len(batch) > 1:
                return [outcome for half in batch.halves() for outcome in self._run_batch(half)]
            self._count_stall(error)
            # The frames of a traceback would keep the tensors alive.
            return [(batch, error.with_traceback(None))]
        self._stalls = 0
        if len(batch) > 1:
            self.has_batched = True
        return [(batch, outputs)]

    def _start_window(self, rows: Iterator[Row], pool: Executor | None) -> _StartedWindow | None:
        """A pool begins the window's runs at once. With none, each runs when it is asked for."""
        window = Window(self._task)
        with self.clock.running():
            taken = self._fill(window, rows)
        if not taken:
            return None
        batches = window.batches(self._policy_for(window.requests))
        outcomes = pool.map(self._run_batch, batches) if pool else map(self._run_batch, batches)
        return _StartedWindow(window, taken, outcomes)

    def _started_windows(self, rows: Iterator[Row]) -> Generator[_StartedWindow, None, None]:
        """With streams, the next window is prepared while one runs, so that no stream waits."""
        if self._streams == 1:
            while started := self._start_window(rows, None):
                yield started
            return
        pool = ThreadPoolExecutor(self._streams)
        try:
            started = self._start_window(rows, pool)
            while started:
                following = self._start_window(rows, pool)
                yield started
                started = following
        finally:
            pool.shutdown(cancel_futures=True)

    def _finish_window(self, started: _StartedWindow, title: str) -> list[Answered]:
        window, taken, outcomes = started
        run_count = len(window.requests)
        share_at_end = taken[-1][0].done
        runs_done = 0
        for batch, outcome in itertools.chain.from_iterable(outcomes):
            if isinstance(outcome, GpuxError):
                window.fail(batch, outcome)
            else:
                with self.clock.running():
                    window.finish(batch, outcome)
            runs_done += len(batch)
            of_window = runs_done / run_count
            fraction = None
            if share_at_end is not None:
                fraction = self._share_done + of_window * (share_at_end - self._share_done)
            rows_done = self._rows_done + int(of_window * len(taken))
            self._job.say(f"{title}: {plural(rows_done, 'row')}", fraction)
        self._rows_done += len(taken)
        self._share_done = share_at_end or 0
        results = [Answered(row, item.prediction, item.error) for row, item in taken]
        # The inputs must not stay in memory while the next window fills.
        taken.clear()
        window.clear()
        return results

    def _answer_in_windows(self, rows: Iterable[Row], title: str) -> _Groups:
        with closing(self._started_windows(iter(rows))) as windows:
            for started in windows:
                yield self._finish_window(started, title)

    def _answer_row(self, row: Row, job: Job) -> Answered:
        if row.item is None:
            return Answered(row, None, InputError(str(row.problem)))

        def say(text: str, fraction: float | None) -> None:
            share = None
            if fraction is not None:
                share = self._share_done + fraction * ((row.done or 1) - self._share_done)
            job.say(f"{describe_item(row.item)}: {text}".removeprefix(": "), share)

        try:
            with self.clock.running():
                prediction = self._task.answer(row.item, self._run, job.with_progress(say))
        except TaskError:
            raise
        except GpuxError as error:
            self._count_stall(error)
            return Answered(row, None, error.with_traceback(None))
        except OSError as error:
            return Answered(row, None, InputError(explain(error)))
        self._stalls = 0
        return Answered(row, prediction)

    def _answer_alone(self, rows: Iterable[Row], title: str) -> _Groups:
        """The first rows are held back while they all fail, as those of a window would be."""
        held: list[Answered] = []
        job = self._job_that_warns_once
        for result in map_in_streams(self._answer_row, rows, self._streams, job):
            self._rows_done += 1
            self._share_done = result.row.done or 0
            self._job.say(f"{title}: {plural(self._rows_done, 'row')}", result.row.done)
            held.append(result)
            if not (self._needs_prediction and result.error) or len(held) == _MAX_WINDOW_ROWS:
                yield held
                held = []
        if held:
            yield held

    def answer(self, rows: Iterable[Row], title: str = "Answering") -> Iterator[Answered]:
        answer_in_groups = self._answer_in_windows
        if self._task.runs_items_alone:
            answer_in_groups = self._answer_alone
        with closing(answer_in_groups(rows, title)) as groups:
            for results in groups:
                if self._needs_prediction and all(result.error for result in results):
                    raise _nothing_answered(results)
                self._needs_prediction = False
                yield from results

    def report_cuts(self) -> None:
        self.cuts.report(self._project, self._job)


def _nothing_answered(results: Sequence[Answered]) -> GpuxError:
    first = results[0]
    cause = first.problem
    if len(results) > 1:
        cause = "No row could be answered. " + cause
    return InputError(cause) if isinstance(first.error, InputError) else GpuxError(cause)
