"""A few rows of the user's data to time, with its range of lengths."""

import itertools
from collections.abc import Iterable, Mapping

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.batching.grouping import shape_of, size_of
from gpux_tui.datasets.dataset import Row, spread
from gpux_tui.engine.generation import Generation
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.generation.passages import calibration_passages
from gpux_tui.inputs.items import Encoded, encode_items, feeds_of
from gpux_tui.inputs.sources import Inputs
from gpux_tui.model.shapes.dimensions import NEW_TOKENS, PROMPT_TOKENS, dims_of
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import open_task

SAMPLED_ROWS = 256
QUICK = 4  # times shorter, for a race that is not the point
USUAL_LENGTHS = {PROMPT_TOKENS: 128, NEW_TOKENS: 64}
_SAMPLED_VALUES = 2**21
_TIMED = 16


def sample_inputs(project: Project, rows: Iterable[Row], job: Job, most: int = _TIMED) -> Inputs:
    """Its first input is that of the middle length. Rows of one shape are timed on one of them."""
    task = open_task(project) if project.config.task and not project.generates else None
    rows = list(rows)
    chosen = [rows[place] for place in spread(len(rows), SAMPLED_ROWS)]
    encoded: list[Encoded] = []
    problems, size = [f"{row.place}: {row.problem}" for row in chosen if row.problem], 0
    for row in chosen:
        job.check()
        if row.item is not None and size < _SAMPLED_VALUES:
            try:
                parts = encode_items(project, task.parts(row.item) if task else [row.item], Job())
            except (GpuxError, OSError) as error:
                problems.append(f"{row.place}: {error}")
            else:
                encoded, size = encoded + parts, size + sum(map(size_of, parts))
    if not encoded:
        raise InputError(f"No row can be used. {problems[0]}")
    if problems:
        job.warn(f"Bad rows are left out of the sample, such as {problems[0]}")
    encoded.sort(key=size_of)
    count = min(most, _TIMED) if len({*map(shape_of, encoded)}) > 1 else 1
    timed = [feeds_of(project, [encoded[place]], Job()) for place in spread(len(encoded), count)]
    middle = timed.pop(len(timed) // 2)
    return Inputs(middle, dims_of(project.model.inputs, middle), False, others=tuple(timed))


def generation_inputs(
    project: Project, lengths: Mapping[str, int], job: Job, shortened: int = 1
) -> Inputs:
    """A prompt from the built-in text. No end token is heeded, so every run is as long."""
    sizes, context = {**USUAL_LENGTHS, **lengths}, LanguageModel(project, job).context
    for name in USUAL_LENGTHS.keys() - lengths.keys():  # a usual one gives way to a short context
        sizes[name] = min(sizes[name] // shortened, max(context // 4, 1))
    prompt, new = sizes[PROMPT_TOKENS], sizes[NEW_TOKENS]
    if not (prompt and new):
        raise InputError("A generation needs at least one prompt token and one new token.")
    if prompt + new > context:
        raise InputError(
            f"{prompt:,} prompt tokens and {new:,} new ones do not fit the model's context of "
            f"{context:,} tokens.",
            "Use fewer.",
        )
    text = itertools.cycle(itertools.chain(*calibration_passages(project, None)))
    return Inputs({}, sizes, False, generation=Generation([*itertools.islice(text, prompt)], new))


def describe_sample(project: Project, inputs: Inputs, name: str) -> str:
    if inputs.generation:
        return "a prompt of {:,} tokens with {:,} new ones".format(*inputs.dims.values())
    each = [dims_of(project.model.inputs, feeds) for feeds in (inputs.feeds, *inputs.others)]
    sizes = {dim: sorted({dims[dim] for dims in each}) for dim in inputs.dims}
    ranges = [f"{dim} {found[0]} to {found[-1]}" for dim, found in sizes.items() if len(found) > 1]
    if len(each) == 1:
        return f"one row of {name}, whose rows all have the same shape"
    return f"{len(each)} rows of {name}, one at a time" + "".join(f", {text}" for text in ranges)
