"""The check of a converted project's whole path, from a text or a picture to the answer."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape, shorten
from gpux_tui.compare.parity import compare_outputs
from gpux_tui.config.schema import Tolerance
from gpux_tui.importers.conversion import Check, read_case
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item, encode_items
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.providers.translation import session_spec
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.environments import default_environment
from gpux_tui.workers.session import Session

_ANSWERS_SCOPE = "from raw inputs to answers"
_TENSORS_SCOPE = "from raw inputs to tensors"
# Pillow and torchvision round a resize differently, by up to this share of the pixels' spread.
_MAX_PIXEL_ERROR = 0.008

_FloatsByKey = dict[str, list[float]]


class _Differs(Exception):
    """The project differs from the original in the way that the message says."""


def _item(given: dict[str, str]) -> Item:
    if "text" not in given:
        return Path(given.get("image") or given["audio"])
    return (given["text"], given["text_pair"]) if "text_pair" in given else given["text"]


def _describe(sample: dict[str, Any]) -> str:
    if "audio" in sample["item"]:
        return "a sound"
    text = sample["item"].get("text")
    what = "a picture" if text is None else f'"{shorten(" ".join(text.split()), 30)}"'
    if "text_pair" in sample["item"]:
        what = f"a pair with {what}"
    return f'{what} with the prompt "{sample["prompt"]}"' if sample["prompt"] else what


def _compare_feeds(actual_feeds: Feeds, expected_feeds: Feeds) -> None:
    for name in sorted(actual_feeds.keys() & expected_feeds.keys()):
        actual = actual_feeds[name]
        expected = expected_feeds[name]
        if actual.shape != expected.shape:
            raise _Differs(
                f"the project's {name} is {format_shape(actual.shape)}, and the original's is "
                f"{format_shape(expected.shape)}"
            )
        allowed = _MAX_PIXEL_ERROR * expected.std() if expected.dtype.kind == "f" else 0
        if np.abs(actual - expected).mean() > allowed:
            raise _Differs(f"the project's {name} is not the original's")


def _compare_numbers(actual: Any, expected: Any, max_error: float | None = None) -> float:
    """Return the largest error, if it is within `max_error` or else the default tolerance."""
    tolerance = Tolerance(rtol=0, atol=max_error) if max_error else Tolerance()
    name = "the answer"
    parity = compare_outputs({name: np.ravel(actual)}, {name: np.ravel(expected)}, tolerance)
    if parity.status != "match":
        raise _Differs(parity.reason)
    return parity.max_abs_error or 0


def _take_floats(value: Any, floats: _FloatsByKey, key: str = "") -> Any:
    """Return a JSON value with None in place of each float, and add those to `floats`."""
    if isinstance(value, float):
        floats.setdefault(key, []).append(value)
        return None
    if isinstance(value, dict):
        return {name: _take_floats(value[name], floats, name) for name in sorted(value)}
    if isinstance(value, list):
        return [_take_floats(part, floats, key) for part in value]
    return value


def _distance(first: Any, second: Any) -> float:
    first_floats: _FloatsByKey = {}
    second_floats: _FloatsByKey = {}
    if _take_floats(first, first_floats) != _take_floats(second, second_floats):
        return math.inf
    return sum(math.dist(first_floats[key], second_floats[key]) for key in first_floats)


def _in_order_of(actual: Any, expected: Any) -> Any:
    """Order each list of objects as the expected one is. Rounding may swap those of like scores."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: _in_order_of(value, expected.get(key)) for key, value in actual.items()}
    are_lists = isinstance(actual, list) and isinstance(expected, list)
    if not are_lists or len(actual) != len(expected):
        return actual
    if not all(isinstance(part, dict) for part in actual):
        return actual
    remaining = list(actual)
    ordered = []
    for wanted in expected:
        ordered.append(min(remaining, key=partial(_distance, wanted)))
        remaining.remove(ordered[-1])
    return ordered


def _compare_json(actual: Any, expected: Any, max_errors: Mapping[str, float]) -> float:
    """Floats may differ by rounding, and all else must be equal. Return the largest error."""
    actual = _in_order_of(actual, expected)
    actual_floats: _FloatsByKey = {}
    expected_floats: _FloatsByKey = {}
    if _take_floats(actual, actual_floats) != _take_floats(expected, expected_floats):
        raise _Differs(
            f"the project answers {shorten(json.dumps(actual), 200)}, and the original "
            f"{shorten(json.dumps(expected), 200)}"
        )
    errors = [
        _compare_numbers(
            np.array(actual_floats[key], "f4"), np.array(values, "f4"), max_errors.get(key)
        )
        for key, values in expected_floats.items()
    ]
    return max(errors, default=0)


def _check_sample(
    task: AnyTask, session: Session, sample: dict[str, Any], file: Path, job: Job
) -> float:
    """Return the largest error of the answer."""
    inputs, outputs = read_case(file)
    examples = task.preprocess(_item(sample["item"]), job.without_warnings())
    if len(examples) != 1:
        raise _Differs(f"the project makes {len(examples)} runs, and the original one")
    [example] = examples
    _compare_feeds(example.feeds, inputs)
    if not outputs and "answer" not in sample:
        return 0
    # The original's own inputs take the rounding of a resize out of the comparison.
    feeds = {name: inputs.get(name, value) for name, value in example.feeds.items()}
    run_outputs, _ = session.run(feeds, limits.LOAD_SECONDS, job)
    prediction = task.predict([(replace(example, feeds=feeds), run_outputs)])
    if "answer" in sample:
        return _compare_json(task.as_json(prediction), sample["answer"], sample["max_errors"])
    return _compare_numbers(task.as_array(prediction), outputs["answer"])


def _task_for(task: AnyTask, sample: dict[str, Any]) -> AnyTask:
    if keys := sample.get("postprocessing"):
        task = open_task(task.project.with_keys("postprocessing", keys))
    return task.with_prompt(sample["prompt"])


def _read_samples(folder: Path) -> list[dict[str, Any]]:
    return list(json.loads((folder / "samples.json").read_bytes()))


def check_preprocessing(project: Project, folder: Path, job: Job) -> Check | None:
    """Compare the tensors that a project with no task makes of the samples, if there are any."""
    samples = _read_samples(folder)
    if not samples:
        return None
    try:
        for number, sample in enumerate(samples):
            inputs, _ = read_case(folder / f"sample{number}.npz")
            [example] = encode_items(project, [_item(sample["item"])], job.without_warnings())
            _compare_feeds(example.feeds, inputs)
    except _Differs as difference:
        reason = f"for {_describe(sample)}, {difference}"
        return Check(dims={}, scope=_TENSORS_SCOPE, status="differ", reason=reason)
    except GpuxError as error:
        return Check(dims={}, scope=_TENSORS_SCOPE, status="failed", reason=error.cause)
    return Check(dims={}, scope=_TENSORS_SCOPE, status="match")


def check_answers(project: Project, folder: Path, job: Job) -> Check:
    """Compare the project with what its library made of the samples in `folder`."""
    job.say("Checking its answers")
    environment = default_environment()
    spec = session_spec(CPU_TARGET, environment, [project.model.path])
    samples = _read_samples(folder)
    errors = []
    try:
        task = open_task(project)
        with Session(environment, spec, job) as session:
            for number, sample in enumerate(samples):
                file = folder / f"sample{number}.npz"
                errors.append(_check_sample(_task_for(task, sample), session, sample, file, job))
    except _Differs as difference:
        reason = f"for {_describe(sample)}, {difference}"
        return Check(dims={}, scope=_ANSWERS_SCOPE, status="differ", reason=reason)
    except GpuxError as error:
        return Check(dims={}, scope=_ANSWERS_SCOPE, status="failed", reason=error.cause)
    return Check(dims={}, scope=_ANSWERS_SCOPE, status="match", max_abs_error=max(errors))
