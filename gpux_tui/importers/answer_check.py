"""The check of a converted project's whole path, from a text or a picture to the answer."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape, shorten
from gpux_tui.compare.parity import compare_outputs
from gpux_tui.importers.conversion import Check, read_case
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Item
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.providers.translation import session_spec
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.environments import default_environment
from gpux_tui.workers.session import Session

_SCOPE = "from raw inputs to answers"
_SAME_PIXELS = 0.008  # of their spread: Pillow and torchvision round a resize differently


class _Differs(Exception):
    """Its text says how."""


def _item(given: dict[str, str]) -> Item:
    if "image" in given:
        return Path(given["image"])
    return (given["text"], given["text_pair"]) if "text_pair" in given else given["text"]


def _describe(sample: dict[str, Any]) -> str:
    text = sample["item"].get("text")
    what = "a picture" if text is None else f'"{shorten(" ".join(text.split()), 30)}"'
    if "text_pair" in sample["item"]:
        what = f"a pair with {what}"
    return f'{what} with the prompt "{sample["prompt"]}"' if sample["prompt"] else what


def _compare_feeds(actual: Feeds, expected: Feeds) -> None:
    for name in sorted(actual.keys() & expected.keys()):
        ours, theirs = actual[name], expected[name]
        if ours.shape != theirs.shape:
            raise _Differs(
                f"the project's {name} is {format_shape(ours.shape)}, and the original's is "
                f"{format_shape(theirs.shape)}"
            )
        allowed = _SAME_PIXELS * theirs.std() if theirs.dtype.kind == "f" else 0
        if np.abs(ours - theirs).mean() > allowed:
            raise _Differs(f"the project's {name} is not the original's")


def _check_sample(task: AnyTask, session: Session, item: Item, file: Path, job: Job) -> float:
    """Return the largest error of the answer."""
    inputs, outputs = read_case(file)
    [example] = task.preprocess(item, job.without_warnings())
    _compare_feeds(example.feeds, inputs)
    if not outputs:
        return 0
    # The original's own inputs take the rounding of a resize out of the comparison.
    feeds = {name: inputs.get(name, value) for name, value in example.feeds.items()}
    run_outputs = session.run(feeds, limits.LOAD_SECONDS, job)[0]
    prediction = task.predict([(replace(example, feeds=feeds), run_outputs)])
    actual = {"the answer": np.ravel(task.as_array(prediction))}
    parity = compare_outputs(actual, {"the answer": np.ravel(outputs["answer"])})
    if parity.status != "match":
        raise _Differs(parity.reason)
    return parity.max_abs_error or 0


def check_answers(project: Project, folder: Path, job: Job) -> Check:
    """Compare the project with what its library made of the samples in `folder`."""
    job.say("Checking its answers")
    environment = default_environment()
    spec = session_spec(CPU_TARGET, environment, [project.model.path])
    errors = []
    try:
        task = open_task(project)
        with Session(environment, spec, job) as session:
            for number, sample in enumerate(json.loads((folder / "samples.json").read_bytes())):
                prompted = task.with_prompt(sample["prompt"])
                file = folder / f"sample{number}.npz"
                errors.append(_check_sample(prompted, session, _item(sample["item"]), file, job))
    except _Differs as difference:
        reason = f"for {_describe(sample)}, {difference}"
        return Check(dims={}, scope=_SCOPE, status="differ", reason=reason)
    except GpuxError as error:
        return Check(dims={}, scope=_SCOPE, status="failed", reason=error.cause)
    return Check(dims={}, scope=_SCOPE, status="match", max_abs_error=max(errors))
