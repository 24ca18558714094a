"""From rows to a task's answers: in their order, in bounded memory, and past any bad row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError, RunTimeout, WorkerDied, explain
from gpux_tui.base.jobs import Job
from gpux_tui.batching.grouping import Grouper, size_of
from gpux_tui.batching.policy import token_budget
from gpux_tui.compare.parity import Known, compare_outputs
from gpux_tui.config.schema import Tolerance
from gpux_tui.datasets.dataset import Row
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Encoded, Item, encode_items, feeds_of
from gpux_tui.inputs.text.feeds import takes_tokens
from gpux_tui.inputs.text.tokenizer_files import hold_tokenizer
from gpux_tui.inputs.text.tokenizing import Cuts, Tokens
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.tasks.task import NOT_FINITE, Answer, Answers, Task, TaskError, answer_at, is_finite
from gpux_tui.workers.session import Outputs

Run = Callable[[Feeds], Outputs]
_MOST_STALLS = 3  # rows in a row that time out or end the worker, which is then not their fault
_WINDOW_ROWS = 2048  # that are sorted by length together
_WINDOW_SIZE = 2**23  # values of tensors; a character of text counts for four
_WINDOW_ANSWERS = 2**21  # A window's answers hold about this many values at most.
_MIN_WINDOW_ROWS = 16


class Answered(NamedTuple):
    row: Row
    answer: Answer | None
    error: GpuxError | None = None

    @property
    def problem(self) -> str:
        return f"{self.row.place}: {self.error}" if self.row.place else str(self.error)


@dataclass(slots=True, eq=False)
class _Part:
    """What the model is run on: a row, or one text of its pair."""

    item: Item
    encoded: Encoded | None = None
    answer: Answer | None = None
    error: GpuxError | None = None


@dataclass
class _Window:
    rows: list[tuple[Row, list[_Part]]] = field(default_factory=list)
    size: int = 0


def _require_single_rows(project: Project) -> None:
    firsts = {
        shape[0] for port in project.model.inputs if len(shape := port.type.shape or ()) in (2, 4)
    }
    if len(firsts) == 1 and isinstance(rows := firsts.pop(), int) and rows > 1:
        raise TaskError(
            f"The model takes exactly {rows} rows in each run, but a task must be able to run a "
            "single row.",
            "Export it with a dynamic batch dimension, or a batch of 1.",
        )


def _window_rows(project: Project) -> int:
    """Return fewer rows for a model with wide answers, such as the scores of many classes."""
    widths = [port.type.shape[-1] for port in project.model.outputs if port.type.shape]
    widest = max([1, *(width for width in widths if isinstance(width, int))])
    return min(_WINDOW_ROWS, max(_WINDOW_ANSWERS // widest, _MIN_WINDOW_ROWS))


def _has_nan(encoded: Encoded | None) -> bool:
    tensors = encoded.values() if isinstance(encoded, dict) else ()
    return any(np.isnan(each).any() for each in tensors if np.asarray(each).dtype.kind == "f")


class Answerer:
    def __init__(
        self,
        task: Task,
        run: Run,
        job: Job,
        target: Target = CPU_TARGET,
        arithmetic: str | None = None,
        *,
        most_rows: int | None = None,
        needs_answer: bool = True,
    ) -> None:
        """With `needs_answer`, it raises if the first rows all fail: the fault is not theirs."""
        project = task.project
        _require_single_rows(project)
        if takes_tokens(project):
            project = replace(project, tokenizer=hold_tokenizer(project))
        self._task, self._project, self._run, self._job = task, project, run, job
        self._known = Known(arithmetic=arithmetic)
        self._warned: set[str] = set()
        self._once = Job(on_warning=self._warn_once)
        self.grouper = Grouper(
            self._keeps_answers, token_budget(target).most, target.streams or 1, most_rows
        )
        self._streams = target.streams or 1
        self.cuts = Cuts()
        self._stalls = 0
        self.batched = 0  # how many items shared their run
        self._count, self._done, self._has_answered = 0, 0.0, not needs_answer

    def _warn_once(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 20:
            self._warned.add(text)
            self._job.warn(text)

    def _infer(self, batch: Sequence[Encoded]) -> tuple[Answers, Outputs]:
        feeds = feeds_of(self._project, batch, self._once)
        outputs = self._run(feeds)
        return self._task.answers(outputs, feeds, len(batch)), outputs

    def _keeps_answers(self, batch: Sequence[Encoded]) -> bool | None:
        """The outputs are compared too, since a probability near 1 hides a change in its logit."""
        try:
            alone = [self._infer([item]) for item in batch]
        except GpuxError:
            return None
        try:
            answers, outputs = self._infer(batch)
        except GpuxError:
            return False
        for row, (answer, single) in enumerate(alone):
            theirs = {f"answer {name}": value for name, value in answer.items()}
            ours = {f"answer {name}": value[row : row + 1] for name, value in answers.items()}
            for name, value in outputs.items():
                rows = value[row : row + 1] if getattr(value, "ndim", 0) else None
                if rows is not None and rows.shape == np.shape(single[name]):
                    ours[name], theirs[name] = rows, single[name]
            known = dict.fromkeys(ours, self._known)
            if compare_outputs(ours, theirs, Tolerance(), known=known).status == "differ":
                return False
        return True

    def _encode(self, parts: Sequence[_Part]) -> None:
        try:
            encoded = encode_items(self._project, [part.item for part in parts], self._once)
        except (GpuxError, OSError) as error:
            if len(parts) == 1:
                parts[0].error = (
                    error if isinstance(error, GpuxError) else InputError(explain(error))
                )
            for part in parts if len(parts) > 1 else ():
                self._encode([part])
            return
        for part, each in zip(parts, encoded, strict=True):
            part.encoded = each

    def _fill(self, rows: Iterator[Row]) -> _Window:
        """Texts are tokenized together, and any other item at once, since its size counts."""
        window = _Window()
        texts: dict[Item, _Part] = {}  # one that is repeated is run once
        max_rows = _window_rows(self._project)
        while len(window.rows) < max_rows and window.size < _WINDOW_SIZE:
            if (row := next(rows, None)) is None:
                break
            self._job.check()
            parts = [
                texts.setdefault(item, _Part(item))
                if isinstance(item, str | tuple)
                else _Part(item)
                for item in ([] if row.item is None else self._task.parts(row.item))
            ]
            window.rows.append((row, parts))
            if isinstance(row.item, str) and self._task.advice_on_one_text:
                self._warn_once(self._task.advice_on_one_text)
            written = (*row.cells.values(), *(part.item for part in parts))
            window.size += 2 * sum(len(each) for each in written if isinstance(each, str | list))
            for part in parts:
                if not isinstance(part.item, str | tuple):
                    self._encode([part])
                    window.size += size_of(part.encoded) if part.encoded else 0
        if texts:
            self._encode(list(texts.values()))
        return window

    def _answer_batch(self, parts: Sequence[_Part]) -> int:
        """A batch that fails is halved, until the rows at fault are alone. Gives its size."""
        try:
            answers = self._infer([part.encoded for part in parts if part.encoded is not None])[0]
            if not is_finite(answers):
                missing = ", and the row has a missing value" * _has_nan(parts[0].encoded)
                raise GpuxError(f"{NOT_FINITE}{missing}.")
        except GpuxError as error:
            if len(parts) > 1:
                self._answer_batch(parts[: len(parts) // 2])
                self._answer_batch(parts[len(parts) // 2 :])
                return len(parts)
            self._stalls += isinstance(error, RunTimeout | WorkerDied)
            if isinstance(error, TaskError) or self._stalls >= _MOST_STALLS:
                raise
            parts[0].error = error.with_traceback(None)  # whose frames hold the tensors
            return 1
        self._stalls = 0
        self.batched += len(parts) if len(parts) > 1 else 0
        for row, part in enumerate(parts):
            part.answer = answer_at(answers, row)
        return len(parts)

    def _answer_window(self, window: _Window, title: str) -> None:
        each_once = dict.fromkeys(part for _, each in window.rows for part in each)
        parts = [part for part in each_once if part.encoded is not None]
        start, end, finished = self._done, window.rows[-1][0].done, 0
        groups = self.grouper.group([part.encoded for part in parts if part.encoded is not None])
        batches = ([parts[place] for place in places] for places in groups)
        pool = ThreadPoolExecutor(self._streams)  # which starts no thread until it is used
        try:
            for size in (pool.map if self._streams > 1 else map)(self._answer_batch, batches):
                share = (finished := finished + size) / len(parts)
                rows = self._count + int(share * len(window.rows))
                self._job.say(f"{title}: {rows:,} rows", end and start + share * (end - start))
        finally:
            pool.shutdown(cancel_futures=True)
        self._count, self._done = self._count + len(window.rows), end or 0

    def _result(self, row: Row, parts: Sequence[_Part]) -> Answered:
        for part in parts:
            if isinstance(part.encoded, Tokens):
                self.cuts.add(part.encoded)
        answers = [part.answer for part in parts if part.answer is not None]
        if parts and len(answers) == len(parts):
            return Answered(row, self._task.combine(answers))
        errors = (part.error for part in parts if part.error)
        return Answered(row, None, next(errors, None) or InputError(str(row.problem)))

    def answer(self, rows: Iterable[Row], title: str = "Answering") -> Iterator[Answered]:
        remaining = iter(rows)
        while (window := self._fill(remaining)).rows:
            self._answer_window(window, title)
            results = [self._result(row, parts) for row, parts in window.rows]
            del window
            if not self._has_answered and all(each.error for each in results):
                first = results[0]
                kind = InputError if isinstance(first.error, InputError) else GpuxError
                raise kind("No row could be answered. " * (len(results) > 1) + first.problem)
            self._has_answered = True
            yield from results

    def report_cuts(self) -> None:
        self.cuts.report(self._project, self._job)
