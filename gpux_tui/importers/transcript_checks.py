"""Checking a converted speech project, from a recording to its text, against transformers.

A made-up sound has no words, so the text is also checked on made-up tokens.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_shape
from gpux_tui.batching.policy import Run
from gpux_tui.compare.parity import compare_outputs
from gpux_tui.config.schema import Tolerance
from gpux_tui.engine.spec import FORCED_INPUT, PROMPT_INPUT
from gpux_tui.importers.conversion import Check, read_case
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.items import Example
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.session.runner import Runner
from gpux_tui.tasks.opening import open_task
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.session import Outputs

_MAX_FEATURE_ERROR = 1e-3  # The features have a spread of about 1.


class _Differs(Exception):
    """The project differs from the original in the way that the message says."""


@dataclass(frozen=True)
class _Sample:
    """A sound, with what transformers made of it and what the project did."""

    expected_feeds: Feeds
    expected: dict[str, Any]
    feeds: Feeds
    outputs: Outputs
    text: str
    run: Run
    text_of: Callable[[Outputs], str]  # It gives the project's text, were these the outputs.


# It returns the largest error, if it compares numbers.
_Comparison = Callable[[_Sample], float | None]


def _require_same(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise _Differs(f"the project gives {what} {actual!r}, and the original {expected!r}")


def _compare_features(sample: _Sample) -> float:
    [(name, expected)] = sample.expected_feeds.items()
    actual = sample.feeds[name]
    _require_same(f"{name} the shape", format_shape(actual.shape), format_shape(expected.shape))
    error = float(np.abs(actual - expected).max())
    if not error <= _MAX_FEATURE_ERROR:
        raise _Differs(f"the project's {name} is off by {error:.2g}")
    return error


def _compare_log_probs(sample: _Sample) -> float | None:
    """Compare the probabilities of a known text, which the decoder reads through its cache."""
    prompt = sample.expected["prompt"]
    controls = {PROMPT_INPUT: [prompt], FORCED_INPUT: [sample.expected["spelling"]]}
    feeds = sample.expected_feeds | {
        name: np.array(ids, np.int64) for name, ids in controls.items()
    }
    actual = sample.run(feeds)["log_probs"][0, len(prompt) :]
    expected = np.array(sample.expected["log_probs"], np.float32)
    parity = compare_outputs({"log_probs": actual}, {"log_probs": expected}, Tolerance())
    if parity.status != "match":
        raise _Differs(parity.reason)
    return parity.max_abs_error


def _compare_tokens(sample: _Sample) -> None:
    """Compare the greedy tokens, as far as transformers was sure of them."""
    prompt = sample.expected["prompt"]
    tokens = sample.outputs["tokens"][0].tolist()
    _require_same("its decoder the prompt", tokens[: len(prompt)], prompt)
    expected = sample.expected["tokens"]
    actual = tokens[len(prompt) :][: len(expected)]
    if actual and tokens[-1] != sample.expected["end"]:
        expected = expected[: len(actual)]  # The project has stopped a loop.
    _require_same("the tokens", actual, expected)


def _compare_whisper_text(sample: _Sample) -> None:
    expected = sample.expected
    tokens = np.array([[*expected["prompt"], *expected["spelling"], expected["end"]]])
    is_certain = np.zeros(tokens.shape, np.float32)
    outputs = {"tokens": tokens, "log_probs": is_certain, "no_speech": np.zeros(1, np.float32)}
    _require_same("the text", sample.text_of(outputs), expected["spelled"])


def _compare_ctc_text(sample: _Sample) -> None:
    if sample.expected["text"] is not None:
        # transformers writes two spaces where a blank lies between two breaks.
        _require_same("the words", sample.text.split(), sample.expected["text"].split())
    logits = np.zeros_like(sample.outputs["logits"])
    spelling = sample.expected["spelling"]
    logits[0, range(len(spelling)), spelling] = 1
    _require_same("the text", sample.text_of({"logits": logits}), sample.expected["spelled"])


def _run_sample(task: AnyTask, run: Run, entry: dict[str, Any], file: Path, job: Job) -> _Sample:
    runs = []

    def run_and_record(feeds: Feeds) -> Outputs:
        runs.append((feeds, run(feeds)))
        return runs[-1][1]

    prediction = task.answer(Path(entry["item"]["audio"]), run_and_record, job.without_warnings())
    if not runs:
        raise GpuxError("The project takes a made-up sound for silence.")
    feeds, outputs = runs[0]

    def text_of(made_up: Outputs) -> str:
        return str(task.as_json(task.predict([(Example(feeds), made_up)]))["text"])

    return _Sample(
        expected_feeds=read_case(file)[0],
        expected=entry["answer"],
        feeds=feeds,
        outputs=outputs,
        text=task.as_json(prediction)["text"],
        run=run,
        text_of=text_of,
    )


def _check(scope: str, compare: _Comparison, samples: list[_Sample]) -> Check:
    try:
        errors = [compare(sample) for sample in samples]
    except _Differs as difference:
        return Check(dims={}, scope=scope, status="differ", reason=str(difference))
    measured = [error for error in errors if error is not None]
    return Check(dims={}, scope=scope, status="match", max_abs_error=max(measured, default=None))


def _check_project(
    project: Project, folder: Path, comparisons: dict[str, _Comparison], job: Job
) -> list[Check]:
    job.say("Checking its transcripts")
    entries = json.loads((folder / "samples.json").read_bytes())
    # What is listed there is the original's other way to decode, and greedy decoding is checked.
    project = project.with_keys("postprocessing", {"unsupported": []})
    task = open_task(project)
    task.require_predictions()
    try:
        with Runner(project, job, CPU_TARGET, strict=True) as runner:

            def run(feeds: Feeds) -> Outputs:
                return runner.run(feeds, job, limits.LOAD_SECONDS)[0]

            samples = [
                _run_sample(task, run, entry, folder / f"sample{number}.npz", job)
                for number, entry in enumerate(entries)
            ]
            return [_check(scope, compare, samples) for scope, compare in comparisons.items()]
    except GpuxError as error:
        job.check()
        return [Check(dims={}, scope="on a recording", status="failed", reason=error.cause)]


def check_whisper(project: Project, folder: Path, job: Job) -> list[Check]:
    comparisons: dict[str, _Comparison] = {
        "in its features": _compare_features,
        "in its probabilities": _compare_log_probs,
        "in its greedy tokens": _compare_tokens,
        "in its text": _compare_whisper_text,
    }
    return _check_project(project, folder, comparisons, job)


def check_ctc(project: Project, folder: Path, job: Job) -> list[Check]:
    """Check all but the logits, which are checked as any network's outputs are."""
    comparisons: dict[str, _Comparison] = {
        "in its waveform": _compare_features,
        "in its text": _compare_ctc_text,
    }
    return _check_project(project, folder, comparisons, job)
