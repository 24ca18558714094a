"""Whether a target's answers are right. Every command that says so asks a Judge."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Self

from gpux_tui.accuracy.evaluator import Evaluator, LoadedTarget
from gpux_tui.accuracy.tensors import compare_runs
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import Run, row_count
from gpux_tui.compare.parity import Parity, unstable_outputs
from gpux_tui.inputs.casting import Feeds
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.planning import make_plan
from gpux_tui.workers.session import Outputs

_OTHER_SIZE = "only evaluation.data can show that it is right at another size"


class Judge:
    """It holds some inputs, and the right outputs for each.

    With an evaluator, the tensors still give their figures, but the user's data decides.
    """

    def __init__(
        self,
        project: Project,
        inputs: Sequence[Feeds],
        expected: Sequence[Outputs] = (),
        unstable: Collection[str] = (),
    ) -> None:
        self.project = project
        self.inputs = inputs
        self.expected = expected
        self.unstable = set(unstable)  # These outputs differ from run to run.
        self.evaluator: Evaluator | None = None
        self.error: GpuxError | None = None  # This says why the reference did not run.
        self._unchecked_reference: Target | None = CPU_TARGET
        self._reference_arithmetic: str | None = None  # It is set if another target replaces CPU.

    @classmethod
    def on_cpu(
        cls,
        project: Project,
        inputs: Sequence[Feeds],
        job: Job,
        required: bool = True,
        evaluator: Evaluator | None = None,
    ) -> Self:
        """Return a judge that has the outputs of the original model on default CPU.

        If those are not `required`, and CPU fails, the first target to be checked stands in.
        """
        timeout = project.config.runtime.timeout
        judge = cls(project, inputs)
        judge.evaluator = evaluator
        if not inputs:
            # A task's own workload has no tensors to compare, so only an evaluator can judge it.
            return judge
        try:
            with make_plan(project, CPU_TARGET, job).load(job) as session:
                job.say("Running the reference")
                judge._learn_from(lambda feeds: session.run(feeds, timeout, job)[0])
        except GpuxError as error:
            if required:
                raise
            judge.error = error
        return judge

    @classmethod
    def on_runs(cls, project: Project, inputs: Sequence[Feeds], run: Run) -> Self:
        """Return a judge that has the outputs of a model which is already loaded."""
        judge = cls(project, inputs)
        judge._learn_from(run)
        return judge

    def _learn_from(self, run: Run) -> None:
        self._learn([run(feeds) for feeds in self.inputs], run)

    def _learn(self, answers: Sequence[Outputs], run: Run) -> None:
        """Keep the answers, and run the first input again to find the unstable outputs."""
        self.expected = answers
        self.unstable = unstable_outputs(answers[0], run(self.inputs[0]))

    def compare(self, answers: Sequence[Outputs], arithmetic: str | None = None) -> Parity:
        """`arithmetic` is that of the plan which gave the answers."""
        arithmetic = arithmetic or self._reference_arithmetic
        rows = max(map(row_count, self.inputs), default=1)
        return compare_runs(self.project, answers, self.expected, self.unstable, arithmetic, rows)

    def with_evaluator(self, evaluator: Evaluator | None) -> Self:
        """Return a new judge with the same expected outputs."""
        judge = type(self)(self.project, self.inputs, self.expected, self.unstable)
        judge.evaluator = evaluator
        return judge

    def would_evaluate(self, target: Target) -> bool:
        """Return whether `check` would run the evaluator's data on this target."""
        return self.evaluator is not None and str(target) not in self.evaluator.scores

    def check(self, target: Target, loaded: LoadedTarget, job: Job) -> Parity:
        """Judge one target of several, of which one may be the reference itself."""
        parity = Parity(status="match")
        if self.project.at_size(target.size) is not self.project:
            parity = Parity(status="differ", reason=_OTHER_SIZE)
        elif self.inputs:
            parity = self._check_tensors(target, loaded.plan.arithmetic, loaded.run)
        if self.evaluator:
            self._add_scores(parity, self.evaluator, target, loaded, job)
        return parity

    @staticmethod
    def _add_scores(
        parity: Parity, evaluator: Evaluator, target: Target, loaded: LoadedTarget, job: Job
    ) -> None:
        """Replace the verdict on the tensors by that on the data. A target is evaluated once."""
        scores = evaluator.scores.get(str(target))
        if scores is None:
            named = loaded._replace(plan=replace(loaded.plan, target=target))
            scores = evaluator.evaluate(named, job)
        parity.grade = scores
        parity.compared = True
        parity.reason = scores.reason
        if not scores.passes:
            parity.status = "differ"
        elif str(target) == evaluator.reference:
            parity.status = "reference"
        else:
            parity.status = "match"

    def _mark_unstable(self, answers: Sequence[Outputs], arithmetic: str | None) -> None:
        """Mark the outputs in which the reference differs from itself in another process."""
        for actual, expected in zip(answers, self.expected, strict=True):
            parity = compare_runs(self.project, [actual], [expected], set(), arithmetic)
            for output in parity.outputs:
                if output.status == "differ":
                    self.unstable.add(str(output.name))

    def _check_tensors(self, target: Target, arithmetic: str | None, run: Run) -> Parity:
        answers = [run(feeds) for feeds in self.inputs]
        if not self.expected:
            self._learn(answers, run)
            self._unchecked_reference = target
            self._reference_arithmetic = arithmetic
        parity = self.compare(answers, arithmetic)
        if target != self._unchecked_reference:
            return parity
        self._unchecked_reference = None
        if parity.status == "differ" and not parity.is_broken:
            self._mark_unstable(answers, arithmetic)
            parity = self.compare(answers)
        parity.status = "nondeterministic" if self.unstable else "reference"
        return parity
