"""A race's inputs, for a target that sees images at a size of its own."""

from dataclasses import replace

import numpy as np

from gpux_tui.base.jobs import Job
from gpux_tui.config.image_size import require_resizable, scaled_side
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.workloads import Inputs
from gpux_tui.model.shapes.dimensions import dims_of, dynamic_axes
from gpux_tui.model.signature.images import image_input
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of


def _resampled(project: Project, feeds: Feeds, size: int) -> Feeds:
    """Scale tensors that have no image behind them, by taking the nearest pixels."""
    old_size = require_resizable(project.config, project.model, size)
    image = image_input(project.model.inputs)
    assert image and image.size_dims
    resampled = dict(feeds)
    for port, axis, name in dynamic_axes(project.model.inputs):
        if name in image.size_dims:
            tensor = resampled[port.name]
            side = scaled_side(tensor.shape[axis], old_size, size)
            resampled[port.name] = tensor.take(np.arange(side) * tensor.shape[axis] // side, axis)
    return resampled


def inputs_at_size(project: Project, inputs: Inputs, size: int | None, job: Job) -> Inputs:
    sized = project.at_size(size)
    if size is None or sized is project:
        return inputs
    if inputs.items:
        task = task_of(sized)
        quiet = job.without_warnings()
        feeds, *others = [task.preprocess(item, quiet)[0].feeds for item in inputs.items]
    else:
        feeds, *others = [_resampled(project, feeds, size) for feeds in inputs.judged]
    return replace(
        inputs,
        feeds=feeds,
        dims=inputs.dims | dims_of(project.model.inputs, feeds),
        others=tuple(others),
        sequence=tuple(_resampled(project, feeds, size) for feeds in inputs.sequence),
    )
