"""How much of the batching that a server's config asks for is allowed."""

from collections.abc import Mapping

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.policy import BatchPolicy, token_budget
from gpux_tui.batching.trial import BatchTrial, TrialResult, why_never_batched
from gpux_tui.generation.passages import example_sentences
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.sources import complete
from gpux_tui.inputs.text.feeds import encode_texts, padding_values, reads_text, takes_tokens
from gpux_tui.inputs.workloads import make_inputs
from gpux_tui.model.shapes.dimensions import canonical_dims
from gpux_tui.model.signature.random_inputs import generate_inputs
from gpux_tui.project.project import Project
from gpux_tui.session.runner import Runner
from gpux_tui.session.working_inputs import run_inputs

_WORD_COUNTS = (1, 4, 11, 24)


def _generated_rows(runner: Runner, dims: Mapping[str, int], job: Job) -> list[Feeds]:
    """Return three requests of one row each, and of one shape."""
    project = runner.project
    model = project.model
    ports = runner.plan.model.inputs
    one_row = canonical_dims(model.inputs, {f"{port.name}.0": 1 for port in ports})
    inputs = make_inputs(project, canonical_dims(model.inputs, dims) | one_row)
    if inputs.guessed:
        inputs = run_inputs(runner, inputs, job)[0]
    first = {port.name: inputs.feeds[port.name] for port in ports if port.name in inputs.feeds}
    return [first, *(generate_inputs(model, inputs.dims, seed) for seed in (1, 2))]


def _texts_of_several_lengths(project: Project) -> list[Feeds]:
    if not padding_values(project):
        return []
    words = " ".join(example_sentences()).split()
    texts = [" ".join(words[count : 2 * count]) for count in _WORD_COUNTS]
    return [complete(project, encode_texts(project, [text])) for text in texts]


def try_batching(runner: Runner, dims: Mapping[str, int], job: Job) -> TrialResult:
    """Run the batch trial on made-up requests, since a server has no real ones yet."""
    project = runner.project
    plan = runner.plan
    serving = project.config.serving
    if why := why_never_batched(plan.model):
        return TrialResult(BatchPolicy(), why)
    if plan.spec.captures_graph:
        return TrialResult(BatchPolicy(), "the model takes one shape only")
    tokens = None
    if takes_tokens(project) and reads_text(project):
        tokens = token_budget(plan.target, serving.batch_tokens)
    optional_inputs = {port.name for port in project.model.optional_inputs}
    wanted = BatchPolicy(serving.batch_size, tokens, optional_inputs=optional_inputs)
    trial = BatchTrial(
        project,
        plan.model,
        lambda feeds: runner.run(feeds, job)[0],
        plan.arithmetic,
        compares=serving.batching == "trial",
    )
    try:
        samples = _texts_of_several_lengths(project) + _generated_rows(runner, dims, job)
        result = trial.allow(wanted, samples, pads=serving.batching != "equal")
    except GpuxError as error:
        return TrialResult(BatchPolicy(), f"a trial batch failed: {error.cause.rstrip('.')}")
    return result or TrialResult(
        BatchPolicy(), "no two different requests could be made for a trial"
    )


def allowed_batching(runner: Runner, dims: Mapping[str, int], job: Job) -> BatchPolicy:
    """Return as much of what the config asks for as passes the trial, and warn of the rest."""
    if runner.project.config.serving.batch_size == 1:
        return BatchPolicy()
    result = try_batching(runner, dims, job)
    if result.why_unbatched:
        job.warn(f"Batching is off: {result.why_unbatched}.")
    elif result.why_unpadded:
        job.warn(f"Only texts of the same length are batched. With padding, {result.why_unpadded}.")
    return result.policy
