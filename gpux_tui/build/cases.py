"""Test cases that travel with a project: inputs, and the outputs that they gave."""

import base64
import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.accuracy.judge import Judge
from gpux_tui.base.errors import GpuxError, RunError
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.base.text import plural
from gpux_tui.batching.policy import row_count, split_rows
from gpux_tui.build.margins import is_within
from gpux_tui.compare.parity import Parity
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.project import Project
from gpux_tui.project.shared_folder import CASES, OtherProject, ProjectFolders
from gpux_tui.providers.targets import Target
from gpux_tui.session.runner import Runner, open_on_provider
from gpux_tui.tasks.opening import task_of
from gpux_tui.tasks.task import AnyTask, NotFinite
from gpux_tui.workers.session import Outputs


class Case(Record):
    model_hash: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    unstable: list[str] = []  # outputs that differ from run to run
    config: str | None = None  # whose it is; release 0.1.0 did not say
    by_answer: bool = False  # whether the same answer is enough, as for an export without its data
    margins: dict[str, float] = {}  # for an export: how far each output may be from these


def _pack(value: Any) -> Any:
    """Tensors keep their exact bytes, which JSON's numbers would not for NaN and Inf."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return {"shape": value.shape, "texts": value.reshape(-1).tolist()}
    if isinstance(value, np.ndarray):
        data = base64.b64encode(value.tobytes()).decode()
        return {"shape": value.shape, "dtype": value.dtype.str, "base64": data}
    if isinstance(value, Mapping):
        return {"pairs": list(value.items())}
    return [_pack(item) for item in value] if isinstance(value, list) else value


def _unpack(value: Any) -> Any:
    if not isinstance(value, dict):
        return [_unpack(item) for item in value] if isinstance(value, list) else value
    if "pairs" in value:
        return dict(value["pairs"])
    if "texts" in value:
        return np.array(value["texts"], dtype=object).reshape(value["shape"])
    return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]).reshape(value["shape"])


def _fits(case: Case, model: Model) -> bool:
    return case.outputs.keys() == {port.name for port in model.outputs} and all(
        port.name in case.inputs or port.type.optional for port in model.inputs
    )


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*.json") if not path.is_dir()]


def _neighbours_that_fit(case: Case, share: ProjectFolders) -> list[tuple[OtherProject, bool]]:
    """Each with whether the case was recorded on the very model that it has."""
    found = []
    for neighbour in share.neighbours:
        with suppress(GpuxError, OSError):
            if neighbour.model and _fits(case, model := read_model(neighbour.model)):
                found.append((neighbour, model.content_hash() == case.model_hash))
    return found


def _is_own(case: Case, share: ProjectFolders, recorded_on: set[str]) -> bool:
    """A case that names no config goes by its model. One that stays in doubt is replayed."""
    if case.config in share.names or share.is_neighbours(case.config):
        return case.config in share.names
    own_hash = share.project.model.content_hash()
    if case.model_hash == own_hash:
        return True
    others = _neighbours_that_fit(case, share)
    if not _fits(case, share.project.model):
        return share.takes_strays and all(other.is_bare and not same for other, same in others)
    # A bare model may be this project's previous one, whose answers the new one must still give.
    may_be_replaced = not share.project.location.is_bare and own_hash not in recorded_on
    return not any(same and not (other.is_bare and may_be_replaced) for other, same in others)


def _own_shared_files(share: ProjectFolders) -> list[Path]:
    """Its cases in the folder that all projects read."""
    files = _files_in(share.folder / CASES)
    if not (files and share.neighbours):
        return files
    cases = {}
    for path in files:
        with suppress(GpuxError, OSError):
            cases[path] = read_record(path, Case)
    recorded_on = {case.model_hash for case in cases.values() if case.config is None}
    return [
        path
        for path in files
        if (_is_own(cases[path], share, recorded_on) if path in cases else share.takes_strays)
    ]


def case_files(project: Project) -> list[Path]:
    """A case in the project's own subfolder hides a shared one of the same name."""
    share = ProjectFolders(project)
    files = _own_shared_files(share)
    files += [path for folder in reversed(share.subfolders(CASES)) for path in _files_in(folder)]
    return sorted({path.name: path for path in files}.values(), key=lambda path: path.name)


def _place_of(name: str, share: ProjectFolders) -> Path:
    """Never over another project's case, and never where an older one would hide it."""
    path = share.place(CASES) / f"{name}.json"
    own = [folder / path.name for folder in share.subfolders(CASES)]
    is_taken = path.exists() and path not in _own_shared_files(share)
    return own[0] if is_taken or any(map(Path.exists, own)) else path


def record_case(project: Project, feeds: Feeds, job: Job, name: str | None = None) -> Path:
    """Keep inputs with what the original model gives for them on CPU."""
    if name and not re.fullmatch(r"\w[\w.-]{0,80}", name):
        raise GpuxError(
            f'"{name}" is not a valid name for a test case.', "Use letters, digits, . _ and -."
        )
    taken = {path.stem for path in case_files(project)}
    name = name or next(n for i in itertools.count(1) if (n := f"case-{i}") not in taken)
    return write_case(Judge.on_cpu(project, [feeds], job), name, job)


def write_case(
    judge: Judge,
    name: str,
    job: Job,
    by_answer: bool = False,
    margins: Mapping[str, float] | None = None,
) -> Path:
    """The judge's one input, with the answer that it holds."""
    project, feeds = judge.project, judge.inputs[0]
    if (
        itself := Judge(project, [feeds], judge.expected).compare(judge.expected)
    ).status == "differ":
        cause = f"The output {itself.reason}, so it could never match."
        raise GpuxError(cause, "Record other inputs with --input.")
    share = ProjectFolders(project)
    case = Case(
        config=share.name,
        model_hash=project.model.content_hash(),
        inputs={key: _pack(value) for key, value in feeds.items()},
        outputs={key: _pack(value) for key, value in judge.expected[0].items()},
        unstable=sorted(judge.unstable),
        by_answer=by_answer,
        margins=dict(margins or {}),
    )
    if case.unstable:
        job.warn(f"{', '.join(case.unstable)} changes from run to run, and will not be compared.")
    if not itself.compared:
        job.warn(f"This case proves little, since {itself.reason}. Record one with a real --input.")
    path = _place_of(name, share)
    write_record(path, case)
    return path


def _predictions(task: AnyTask, feeds: Feeds, outputs: Outputs) -> list[Any]:
    """Return the task's prediction for each row of a run."""
    rows = row_count(feeds)
    if rows <= 1:
        return [task.predict([(Example(feeds), outputs)])]
    pairs = zip(split_rows(feeds, [1] * rows), split_rows(outputs, [1] * rows), strict=True)
    return [task.predict([(Example(row_feeds), row_outputs)]) for row_feeds, row_outputs in pairs]


def _keeps_answer(
    project: Project, case: Case, feeds: Feeds, actual: Outputs, expected: Outputs
) -> bool:
    """Where data decides what is right, a target of the same model need only give the answer."""
    task = task_of(project)
    is_judged_by_predictions = bool(project.config.evaluation.data and task.metrics)
    if not (case.by_answer or is_judged_by_predictions):
        return False
    if case.model_hash != project.model.content_hash():
        return False
    try:
        actual_rows = _predictions(task, feeds, actual)
        expected_rows = _predictions(task, feeds, expected)
    except NotFinite:
        return False
    scale = task.scale(expected_rows)
    return all(
        task.is_same_size(*pair) and task.agrees(*pair, scale)
        for pair in zip(actual_rows, expected_rows, strict=True)
    )


def case_inputs(project: Project) -> dict[str, Feeds]:
    """By the case's name. A replay reports those that are damaged."""
    found = {}
    for path in case_files(project):
        with suppress(GpuxError, KeyError, ValueError, TypeError):
            found[path.stem] = {n: _unpack(v) for n, v in read_record(path, Case).inputs.items()}
    return found


def replay_cases(runner: Runner, job: Job) -> dict[str, Parity]:
    project = runner.project
    found, files = {}, case_files(project)
    if not files and (others := _files_in(project.folder / CASES)):
        job.warn(
            f"No test case was replayed. {CASES} contains {plural(len(others), 'case')} from "
            "another project. Record one for this project with: gpux record"
        )
    for path in files:
        job.say(f"Replaying {path.stem}")
        try:
            case = read_record(path, Case)
            feeds = {name: _unpack(value) for name, value in case.inputs.items()}
            expected = {name: _unpack(value) for name, value in case.outputs.items()}
            outputs, _ = runner.run(feeds, job)
            judge = Judge(project, [feeds], [expected], case.unstable)
            found[path.stem] = parity = judge.compare([outputs], runner.plan.arithmetic)
            differing = [str(part.name) for part in parity.outputs if part.status == "differ"]
            if differing and is_within(case.margins, differing, outputs, expected):
                parity.status = "match"
                parity.reason = "It is about as close to the original as when it was exported."
            elif differing and _keeps_answer(project, case, feeds, outputs, expected):
                parity.status = "match"
                parity.reason = "Its output tensors changed, but its answer did not."
        except GpuxError as error:
            found[path.stem] = Parity(status="differ", reason=str(error), compared=False)
        except (KeyError, ValueError, TypeError):
            found[path.stem] = Parity(status="differ", reason=f"{path} is damaged", compared=False)
    return found


def require_same_answers(target: Target, cases: dict[str, Parity], remedy: str = "") -> None:
    failed = {name: case for name, case in cases.items() if case.status == "differ"}
    reasons = "; ".join(f"{name}: {str(case.reason).rstrip('.')}" for name, case in failed.items())
    if failed and not any(case.compared for case in failed.values()):
        raise RunError(f"A test case could not be replayed on {target}. {reasons}.")
    if failed:
        raise RunError(
            f"The answers on {target} have changed. {reasons}.",
            remedy or "If that is intended, record the cases again or widen tolerance in gpux.yml.",
        )


def replay_project(project: Project, provider: str | None, job: Job) -> dict[str, Parity]:
    if not case_files(project):
        folder = ProjectFolders(project).place(CASES).relative_to(project.folder)
        raise GpuxError(f"There are no test cases in {folder}.", "Record one with: gpux record")
    with open_on_provider(project, provider, job) as runner:
        return replay_cases(runner, job)
