"""Recording and replaying a project's test cases: inputs, and the outputs that they gave."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import read_record, write_record
from gpux_tui.base.text import plural
from gpux_tui.batching.policy import row_count, split_rows
from gpux_tui.build.case_files import case_files, case_files_in, new_case_path
from gpux_tui.build.case_records import UNPACK_ERRORS, Case, pack_values, unpack_values
from gpux_tui.build.case_rows import PackedRow, packed_row, row_example
from gpux_tui.build.margins import is_within
from gpux_tui.compare.parity import Parity
from gpux_tui.engine.spec import FORCED_INPUT
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example
from gpux_tui.project.project import Project
from gpux_tui.project.shared_folder import CASES, ProjectFolders
from gpux_tui.providers.targets import Target
from gpux_tui.session.part_runs import without_forced_tokens
from gpux_tui.session.runner import Runner, open_on_provider
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask, NotFinite
from gpux_tui.workers.session import Outputs

_CASE_NAME = re.compile(r"\w[\w.-]{0,80}")


def record_case(
    project: Project, feeds: Feeds, job: Job, name: str | None = None, typed: str | None = None
) -> Path:
    """Store inputs together with the outputs that the original model gives for them on CPU.

    `typed` is what the inputs were made from.
    """
    if not name:
        name = _unused_name(project)
    elif not _CASE_NAME.fullmatch(name):
        raise GpuxError(
            f'"{name}" is not a valid name for a test case.', "Use letters, digits, . _ and -."
        )
    row = packed_row(project, typed, job)
    return write_case(Judge.on_cpu(project, [feeds], job), name, job, row=row)


def _unused_name(project: Project) -> str:
    taken = {path.stem for path in case_files(project)}
    number = 1
    while f"case-{number}" in taken:
        number += 1
    return f"case-{number}"


def write_case(
    judge: Judge,
    name: str,
    job: Job,
    by_answer: bool = False,
    margins: Mapping[str, float] | None = None,
    row: PackedRow | None = None,
) -> Path:
    """Store a judge's only input and its expected outputs as a test case."""
    project = judge.project
    feeds = judge.inputs[0]
    # Comparing the outputs with themselves shows whether a replay could prove anything.
    self_check = Judge(project, [feeds], judge.expected).compare(judge.expected)
    if self_check.status == "differ":
        raise GpuxError(
            f"The output {self_check.reason}, so it could never match.",
            Advice("Record other inputs with ", Setting.INPUT, "."),
        )
    folders = ProjectFolders(project)
    case = Case(
        config=folders.name,
        model_hash=project.model.content_hash(),
        inputs=pack_values(feeds),
        outputs=pack_values(judge.expected[0]),
        unstable=sorted(judge.unstable),
        by_answer=by_answer,
        margins=dict(margins or {}),
        row=row,
    )
    if case.unstable:
        job.warn(f"{', '.join(case.unstable)} changes from run to run, and will not be compared.")
    if not self_check.compared:
        cause = f"This case proves little, since {self_check.reason}."
        job.warn(Advice(cause, " Give a real input with ", Setting.INPUT, "."))
    path = new_case_path(name, folders)
    write_record(path, case)
    return path


def case_inputs(project: Project) -> dict[str, Feeds]:
    """Return each case's inputs by its name. Damaged cases are left for a replay to report."""
    inputs = {}
    for path in case_files(project):
        with suppress(GpuxError, *UNPACK_ERRORS):
            inputs[path.stem] = unpack_values(read_record(path, Case).inputs)
    return inputs


def case_rows(project: Project) -> dict[str, PackedRow | None]:
    """Return each case's row by its name."""
    rows = {}
    for path in case_files(project):
        with suppress(GpuxError):
            rows[path.stem] = read_record(path, Case).row
    return rows


def replay_project(project: Project, provider: str | None, job: Job) -> dict[str, Parity]:
    """Load a project's model and replay its cases, of which there must be at least one."""
    if not case_files(project):
        folder = ProjectFolders(project).folder_for(CASES).relative_to(project.folder)
        raise GpuxError(f"There are no test cases in {folder}.", "Record one with: gpux record")
    with open_on_provider(project, provider, job) as runner:
        return replay_cases(runner, job)


def replay_cases(runner: Runner, job: Job) -> dict[str, Parity]:
    """Run each of the project's cases, and return how its outputs compare, by the case's name."""
    paths = case_files(runner.project)
    if not paths:
        _warn_of_other_cases(runner.project, job)
    results = {}
    for path in paths:
        job.say(f"Replaying {path.stem}")
        try:
            parity = _replay(read_record(path, Case), runner, job)
        except GpuxError as error:
            parity = Parity(status="differ", reason=str(error), compared=False)
        except UNPACK_ERRORS:
            parity = Parity(status="differ", reason=f"{path} is damaged", compared=False)
        results[path.stem] = parity
    return results


def _warn_of_other_cases(project: Project, job: Job) -> None:
    if others := case_files_in(project.folder / CASES):
        job.warn(
            f"No test case was replayed. {CASES} contains {plural(len(others), 'case')} from "
            "another project. Record one for this project with: gpux record"
        )


def _replay(case: Case, runner: Runner, job: Job) -> Parity:
    project = runner.project
    feeds = unpack_values(case.inputs)
    expected = unpack_values(case.outputs)
    actual, _ = runner.run(feeds, job)
    judge = Judge(project, [feeds], [expected], case.unstable)
    parity = judge.compare([actual], runner.plan.arithmetic)
    differing = [str(output.name) for output in parity.outputs if output.status == "differ"]
    if not differing:
        return parity
    if is_within(case.margins, differing, actual, expected):
        parity.status = "match"
        parity.reason = "It is about as close to the original as when it was exported."
    elif _keeps_predictions(runner, case, feeds, actual, expected, job):
        parity.status = "match"
        parity.reason = "Its output tensors changed, but its answer did not."
    return parity


def _keeps_predictions(
    runner: Runner, case: Case, feeds: Feeds, actual: Outputs, expected: Outputs, job: Job
) -> bool:
    """Return whether the predictions are unchanged, and that is enough for the case to pass.

    It is enough for a target of the recorded model, where data decides what is right.
    """
    project = runner.project
    task = task_of(project)
    gives_predictions = task.runs_user_code or task.metrics
    is_judged_by_predictions = bool(project.config.evaluation.data and gives_predictions)
    if not (case.by_answer or is_judged_by_predictions):
        return False
    if case.model_hash != project.model.content_hash():
        return False
    if FORCED_INPUT in feeds:
        # Any decoder gives the tokens that it is held to, so both now choose their own.
        feeds = without_forced_tokens(feeds)
        actual, _ = runner.run(feeds, job)
        [expected] = Judge.on_cpu(project, [feeds], job).expected
    try:
        with row_example(task, case.row, feeds, job) as example:
            actual_rows = _predictions(task, example, feeds, actual)
            expected_rows = _predictions(task, example, feeds, expected)
    except NotFinite:
        return False
    scale = task.scale(expected_rows)
    for actual_row, expected_row in zip(actual_rows, expected_rows, strict=True):
        if not task.is_same_size(actual_row, expected_row):
            return False
        if not task.agrees(actual_row, expected_row, scale):
            return False
    return True


def _predictions(
    task: AnyTask, example: Example | None, feeds: Feeds, outputs: Outputs
) -> list[Any]:
    """Return the task's prediction for each row of a run. An example stands for all of it."""
    if example:
        return [task.predict([(example, outputs)])]
    rows = row_count(feeds)
    if rows <= 1:
        return [task.predict([(Example(feeds), outputs)])]
    sizes = [1] * rows
    pairs = zip(split_rows(feeds, sizes), split_rows(outputs, sizes), strict=True)
    return [task.predict([(Example(row_feeds), row_outputs)]) for row_feeds, row_outputs in pairs]


def require_same_answers(target: Target, cases: dict[str, Parity], remedy: str = "") -> None:
    """Raise an error that names each replayed case that failed."""
    failed = {name: case for name, case in cases.items() if case.status == "differ"}
    if not failed:
        return
    reasons = "; ".join(f"{name}: {str(case.reason).rstrip('.')}" for name, case in failed.items())
    if not any(case.compared for case in failed.values()):
        raise RunError(f"A test case could not be replayed on {target}. {reasons}.")
    raise RunError(
        f"The answers on {target} have changed. {reasons}.",
        remedy or "If that is intended, record the cases again or widen tolerance in gpux.yml.",
    )
