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
class BuildResult:
    provider: dict[str, Any]
    stored: str | None  # This is the optimized model, or the folder of the provider's engines.
    first_run_ms: float | None
    cases: dict[str, Parity]
    evaluation: Scores | None  # These are the scores on the config's data.
    # If the model has parts, this has what is stored for each, and `stored` is the encoder's.
    stored_parts: dict[str, str | None]


def build(
    project: Project,
    job: Job,
    provider: str | None = None,
    optimize: bool = True,
    replay: bool = True,
    typed: str | None = None,
) -> BuildResult:
    """Build a project. Its last build stays until the new one has passed every check.

    `typed` is the input for the first run, as the user wrote it.
    """
    stores_model = optimize and project.config.runtime.cache
    folders = ProjectFolders(project)
    builds_folder = folders.folder_for(STATE) / BUILDS
    build_store.sweep_builds(folders)
    # This maps each drafted model to its final folder. A fallback makes a draft of its own.
    destinations: dict[str, Path] = {}
    drafts = ExitStack()

    def draft_graph(plan: Plan, job: Job) -> Plan:
        if plan.provider.compiles:
            return with_engine(project, plan, job, building=True)
        destination = builds_folder / plan.content_key(job)
        draft = drafts.enter_context(staging(destination))
        _save_optimized(plan, draft, destination, job)
        plan = build_store.with_build(plan, draft)
        destinations[plan.spec.model] = destination
        return plan

    def prepare(_project: Project, plan: Plan, job: Job) -> Plan:
        if not stores_model:
            return plan
        return plan.with_each_piece(lambda piece: draft_graph(piece, job))

    published: dict[str | None, Path] = {}

    def publish_graph(plan: Plan) -> Plan:
        destination = destinations.get(plan.spec.model)
        if destination is None:
            return plan
        build_store.publish(folders, Path(plan.spec.model).parent, destination)
        published[plan.part] = destination
        return build_store.with_build(plan, destination)

    evaluator = configured_evaluator(project, job) if replay else None
    with drafts:
        with open_on_provider(project, provider, job, prepare) as runner:
            first_run_ms = _first_run_ms(runner, typed, job)
            cases = replay_cases(runner, job) if replay else {}
            scores = _require_passing_scores(runner, evaluator, job) if evaluator else None
        plan = runner.plan
        require_same_answers(plan.target, cases)
        job.check()
        build_store.mark_unmarked(folders)
        plan = plan.with_each_piece(publish_graph)
    if stores_model:
        build_store.clear_other_builds(folders, published.values())
    else:
        build_store.clear_stale_builds(folders)

    info = provider_info(plan)
    _write_info_files(folders, info)
    stored = [_stored(piece, published.get(piece.part)) for piece in plan.pieces]
    stored_parts = dict(zip(plan.parts, stored, strict=False))
    return BuildResult(info, stored[0], first_run_ms, cases, scores, stored_parts)


def _stored(plan: Plan, published: Path | None) -> str | None:
    path = published / build_store.MODEL if published else _engine_folder(plan)
    return str(path) if path else None


def _save_optimized(plan: Plan, draft: Path, destination: Path, job: Job) -> None:
    """Optimize the plan's model into a draft folder, where run and serve never look."""
    try:
        plan.with_spec(save_optimized=str(draft / build_store.MODEL)).load(job).close()
        if problem := build_store.damage(draft):
            raise RunError(f"ONNX Runtime did not save the whole model. {problem}", "Build again.")
    except RunError:
        require_room(draft, destination)  # A full disk is the more useful error.
        raise


def _first_run_ms(runner: Runner, typed: str | None, job: Job) -> float | None:
    """Run the model once. Return None if no input was given and none can be made."""
    try:
        inputs = make_inputs(runner.project, {}, typed, job=job)
    except InputError as error:
        if typed:
            raise
        job.warn("The model loads, but was not run. " + str(error))
        return None
    _, _, milliseconds = run_inputs(runner, inputs, job)
    return milliseconds


def _require_passing_scores(runner: Runner, evaluator: Evaluator, job: Job) -> Scores:
    # The built model is run even on the default CPU target, since it is not the reference's file.
    loaded = LoadedTarget(runner.plan, runner.session, lambda feeds: runner.run(feeds, job)[0])
    scores = evaluator.evaluate(loaded, job)
    if not scores.passes:
        raise RunError(
            f"{loaded.plan.target} fails on {evaluator.name}: {scores.reason}.",
            "See the rows with gpux eval, then choose another target or other limits.",
        )
    return scores


def _write_info_files(folders: ProjectFolders, provider: dict[str, Any]) -> None:
    # GPUX's scripts read the last build's files at the top of .gpux, whichever project it was.
    for folder in {folders.folder_for(STATE), folders.folder / STATE}:
        model_info(folders.project).save(folder / "model_info.json")
        write_atomically(folder / "provider_info.json", to_json({"format_version": 1, **provider}))


def _engine_folder(plan: Plan) -> Path | None:
    """Return the folder in which the provider caches its compiled engines, if it has one."""
    cache_options = plan.spec.options.keys() - plan.uncached_options.keys()
    for name in cache_options:
        path = Path(plan.spec.options[name])
        if path.is_dir():
            return path
    return None
