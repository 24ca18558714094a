"""Whether a target's answers are right. Every command that says so asks a Judge."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Self

from gpux_tui.accuracy.evaluator import Evaluator, LoadedTarget
from gpux_tui.accuracy.tensors import compare_runs
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import Run
from gpux_tui.compare.parity import Parity, ParityStatus, unstable_outputs
from gpux_tui.inputs.casting import Feeds
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET, Target
from gpux_tui.session.plans import make_plan
from gpux_tui.workers.session import Outputs


class Judge:
    """Holds some inputs, and the right answer to each.

    With an exam, the tensors still give their figures, but the user's data decides.
    """

    def __init__(
        self,
        project: Project,
        inputs: Sequence[Feeds],
        expected: Sequence[Outputs] = (),
        unstable: Collection[str] = (),
    ) -> None:
        self.project, self.inputs, self.expected = project, inputs, expected
        self.unstable = set(unstable)  # the outputs that differ from run to run
        self.evaluator: Evaluator | None = None
        self.error: GpuxError | None = None  # why the reference did not run
        self._reference: Target | None = CPU_TARGET  # until it has been checked itself
        self._arithmetic: str | None = None  # of a target that stands in for CPU

    @classmethod
    def on_cpu(
        cls,
        project: Project,
        inputs: Sequence[Feeds],
        job: Job,
        required: bool = True,
        evaluator: Evaluator | None = None,
    ) -> Self:
        """With the answers of the original model on default CPU.

        If those are not `required`, and CPU fails, the first target to be checked stands in.
        """
        judge, timeout = cls(project, inputs), project.config.runtime.timeout
        judge.evaluator = evaluator
        if not inputs:  # a generation, which only its exam can judge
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
        """With the answers of a model that is already loaded."""
        judge = cls(project, inputs)
        judge._learn_from(run)
        return judge

    def _learn_from(self, run: Run) -> None:
        *answers, again = map(run, (*self.inputs, self.inputs[0]))
        self._learn(answers, again)

    def _learn(self, answers: Sequence[Outputs], first_again: Outputs) -> None:
        self.expected, self.unstable = answers, unstable_outputs(answers[0], first_again)

    def compare(self, answers: Sequence[Outputs], arithmetic: str | None = None) -> Parity:
        """`arithmetic` is that of the plan which gave the answers."""
        arithmetic = arithmetic or self._arithmetic
        return compare_runs(self.project, answers, self.expected, self.unstable, arithmetic)

    def check(self, target: Target, loaded: LoadedTarget, job: Job) -> Parity:
        """Judge one target of several, of which one may be the reference itself."""
        parity = Parity(status="match")
        if self.inputs:
            parity = self._check_tensors(target, loaded.plan.arithmetic, loaded.run)
        if self.evaluator:
            named = loaded._replace(plan=replace(loaded.plan, target=target))
            known = self.evaluator.scores.get(str(target))  # each target sits only once
            parity.grade = grade = known or self.evaluator.evaluate(named, job)
            parity.compared, parity.reason = True, grade.reason
            passing: ParityStatus = (
                "reference" if str(target) == self.evaluator.reference else "match"
            )
            parity.status = passing if grade.passes else "differ"
        return parity

    def _check_tensors(self, target: Target, arithmetic: str | None, run: Run) -> Parity:
        answers = [run(feeds) for feeds in self.inputs]
        if not self.expected:
            self._learn(answers, run(self.inputs[0]))
            self._reference, self._arithmetic = target, arithmetic
        parity = self.compare(answers, arithmetic)
        if target == self._reference:
            self._reference = None
            if parity.status == "differ" and not parity.is_broken:
                # It agrees with itself only within a process.
                for pair in zip(answers, self.expected, strict=True):
                    parts = Judge(self.project, (), pair[1:]).compare(pair[:1], arithmetic).outputs
                    self.unstable |= {str(part.name) for part in parts if part.status == "differ"}
                parity = self.compare(answers)
            parity.status = "nondeterministic" if self.unstable else "reference"
        return parity
