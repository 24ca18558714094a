"""Generated inputs that the model really takes.

A model may declare a dimension dynamic and still fail at most sizes. Where the usual size fails,
others are tried on CPU, and the outcome is cached. A size that the user chose is never changed.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.errors import GpuxError, RunError, RunTimeout
from gpux_tui.base.files import cache_key
from gpux_tui.base.home import cache_path
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import Record, read_record, write_record
from gpux_tui.base.text import format_dims, listing
from gpux_tui.inputs.workloads import Inputs, make_inputs, resize_inputs
from gpux_tui.model.shapes.dimensions import Dims
from gpux_tui.model.signature.random_inputs import left_at_zero
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.explanations import explained
from gpux_tui.session.planning import make_plan
from gpux_tui.session.runner import Runner
from gpux_tui.session.size_search import SEARCH_VERSION, SizeSearch
from gpux_tui.workers.session import Outputs, Session


class _CachedSizes(Record):
    sizes: Dims  # This is empty if the usual sizes work.


def _cache_file(project: Project, inputs: Inputs) -> Path:
    # The key has the file's version, since hashing a large model takes as long as running it.
    source = project.model.source
    key = cache_key(SEARCH_VERSION, source.path, source.version, inputs.dims, inputs.guessed)
    return cache_path("probes", f"sizes-{key}.json")


def _known_sizes(project: Project, inputs: Inputs) -> Dims | None:
    """Return the sizes that have to change, or None if only a search can tell."""
    if not inputs.guessed:
        return {}
    try:
        return read_record(_cache_file(project, inputs), _CachedSizes).sizes
    except (GpuxError, OSError):
        return None


def _load_unoptimized(project: Project, job: Job) -> Session:
    plan = make_plan(project, CPU_TARGET, job)
    entries = {**plan.spec.entries, "session.disable_prepacking": "1"}
    return plan.with_spec(optimize="none", entries=entries).load(job)


def _search(project: Project, inputs: Inputs, job: Job) -> Dims:
    """Return the sizes that have to change. If none work, the caller's own run will say why."""
    try:
        with _load_unoptimized(project, job) as session:
            sizes = SizeSearch(project, inputs, session, job).run()
    except GpuxError:
        return {}
    if sizes is None:
        return {}
    with contextlib.suppress(GpuxError):  # A cache that cannot be written costs only time.
        write_record(_cache_file(project, inputs), _CachedSizes(sizes=sizes))
    return sizes


def _resized(project: Project, inputs: Inputs, sizes: Dims, job: Job) -> Inputs:
    """Return the inputs at these sizes, and warn if that changes them."""
    if not sizes:
        return inputs
    usual = format_dims({name: inputs.dims[name] for name in sizes})
    cause = f"The model does not run at {usual}, so inputs were generated at {format_dims(sizes)}."
    job.warn(Advice(cause, " Set the sizes that you use with ", Setting.DIM, "."))
    return resize_inputs(project, inputs, sizes)


def _warn_of_zeros(project: Project, inputs: Inputs, job: Job) -> None:
    generated = {name: inputs.feeds[name] for name in inputs.invented}
    if names := left_at_zero(project.model, generated):
        cause = (
            f"Only zeros were generated for {listing(names)}, because the model does not show "
            "which values are valid."
        )
        remedy = Advice("To check more of the model, give a real input with ", Setting.INPUT, ".")
        job.warn(Advice(cause, " ", remedy))


def working_inputs(
    project: Project, dims: Mapping[str, int], job: Job, typed: str | None = None
) -> Inputs:
    """Return inputs at sizes that run on CPU. The sizes are tried once for each model file."""
    inputs = make_inputs(project, dims, typed, job=job)
    _warn_of_zeros(project, inputs, job)
    sizes = _known_sizes(project, inputs)
    if sizes is None:
        sizes = _search(project, inputs, job)
    return _resized(project, inputs, sizes, job)


def run_inputs(runner: Runner, inputs: Inputs, job: Job) -> tuple[Inputs, Outputs, float]:
    """Run a loaded model, and return the inputs that ran, the outputs and the milliseconds.

    The model is loaded on CPU as well only if guessed sizes fail and others have to be found.
    """
    project = runner.project

    def run_at(sizes: Dims) -> tuple[Inputs, Outputs, float]:
        resized = _resized(project, inputs, sizes, job)
        with explained(project.model, resized):
            outputs, milliseconds = runner.run(resized.feeds, job)
        return resized, outputs, milliseconds

    known_sizes = _known_sizes(project, inputs)
    if known_sizes is not None:
        return run_at(known_sizes)
    try:
        return run_at({})
    except RunTimeout:
        raise
    except RunError:
        found_sizes = _search(project, inputs, job)
        if not found_sizes:
            raise
    return run_at(found_sizes)
