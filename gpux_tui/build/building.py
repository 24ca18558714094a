"""`build`: check a project, run it once, and store the form of its model that loads fastest."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpux_tui.accuracy.evaluator import Evaluator, LoadedTarget
from gpux_tui.accuracy.opening import configured_evaluator
from gpux_tui.base.errors import InputError, RunError
from gpux_tui.base.files import require_room, staging, write_atomically
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.build.cases import replay_cases, require_same_answers
from gpux_tui.compare.parity import Parity
from gpux_tui.compare.scores import Scores
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.project.info import model_info
from gpux_tui.project.project import Project
from gpux_tui.project.shared_folder import BUILDS, STATE, ProjectFolders
from gpux_tui.session import build_store
from gpux_tui.session.info import provider_info
from gpux_tui.session.plans import Plan, with_engine
from gpux_tui.session.runner import Runner, open_on_provider
from gpux_tui.session.working_inputs import run_inputs


@dataclass(frozen=True)
class Built:
    provider: dict[str, Any]
    stored: str | None  # the optimized model, or the folder of the provider's engines
    first_run_ms: float | None
    cases: dict[str, Parity]
    evaluation: Scores | None  # on the config's data


def _draft(plan: Plan, build: Path, stack: ExitStack, job: Job) -> Plan:
    """The plan with its model optimized into a scratch folder, where run and serve never look."""
    draft = stack.enter_context(staging(build))
    try:
        plan.with_spec(save_optimized=str(draft / build_store.MODEL)).load(job).close()
        if problem := build_store.damage(draft):
            raise RunError(f"ONNX Runtime did not save the whole model. {problem}", "Build again.")
    except RunError:
        require_room(draft, build)
        raise
    return build_store.with_build(plan, draft)


def _first_run_ms(runner: Runner, typed: str | None, job: Job) -> float | None:
    project = runner.project
    try:
        inputs = make_inputs(project, {}, typed, job=job)
    except InputError as error:
        if typed:
            raise
        job.warn(f"The model loads, but was not run. {error}")
        return None
    return run_inputs(runner, inputs, job)[2]


def _graded(runner: Runner, evaluator: Evaluator, job: Job) -> Scores:
    """The built model is run even on default CPU, since it is not the reference's file."""
    loaded = LoadedTarget(runner.plan, runner.session, lambda feeds: runner.run(feeds, job)[0])
    grade = evaluator.evaluate(loaded, job)
    if not grade.passes:
        raise RunError(
            f"{loaded.plan.target} fails on {evaluator.name}: {grade.reason}.",
            "See the rows with gpux eval, then choose another target or other limits.",
        )
    return grade


def _engines(plan: Plan) -> Path | None:
    cache_options = plan.spec.options.keys() - plan.uncached_options.keys()
    places = (Path(plan.spec.options[name]) for name in cache_options)
    return next(filter(Path.is_dir, places), None)


def build(
    project: Project,
    job: Job,
    provider: str | None = None,
    optimize: bool = True,
    replay: bool = True,
    typed: str | None = None,
) -> Built:
    """The last build stays until a new one has passed every check and is stored."""
    stores = optimize and project.config.runtime.cache
    share = ProjectFolders(project)
    folder = share.place(STATE)
    build_store.sweep_builds(share)
    destinations: dict[str, Path] = {}  # by drafted model; each fallback has its own

    def prepare(project: Project, plan: Plan, job: Job) -> Plan:
        if not stores:
            return plan
        if plan.provider.compiles:
            return with_engine(project, plan, job, building=True)
        destination = folder / BUILDS / plan.content_key(job)
        plan = _draft(plan, destination, stack, job)
        destinations[plan.spec.model] = destination
        return plan

    evaluator = configured_evaluator(project, job) if replay else None
    with ExitStack() as stack:
        with open_on_provider(project, provider, job, prepare) as runner:
            first_run_ms = _first_run_ms(runner, typed, job)
            cases = replay_cases(runner, job) if replay else {}
            grade = _graded(runner, evaluator, job) if evaluator else None
        plan = runner.plan
        require_same_answers(plan.target, cases)
        job.check()
        build_store.mark_unmarked(share)
        if kept := destinations.get(plan.spec.model):
            build_store.publish(share, Path(plan.spec.model).parent, kept)
            plan = build_store.with_build(plan, kept)
    if stores:
        build_store.clear_other_builds(share, kept)
    else:
        build_store.clear_stale_builds(share)
    info = provider_info(plan)
    for place in {folder, project.folder / STATE}:  # GPUX's scripts read the last build's there
        model_info(project).save(place / "model_info.json")
        write_atomically(place / "provider_info.json", to_json({"format_version": 1, **info}))
    stored = kept / build_store.MODEL if kept else _engines(plan)
    return Built(info, str(stored) if stored else None, first_run_ms, cases, grade)
