"""gpux predict"""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_duration, format_speed, plural, printable, shorten
from gpux_tui.cli.options import (
    ColumnsOption,
    ConfigOption,
    DataOption,
    JsonFlag,
    LimitOption,
    ProjectArgument,
    TargetOption,
    TrustFlag,
)
from gpux_tui.cli.terminal import json_text, project_job, say

if TYPE_CHECKING:
    from gpux_tui.base.jobs import Job
    from gpux_tui.datasets.dataset import Row
    from gpux_tui.predict.answering import Answered
    from gpux_tui.predict.predictions import Predictions
    from gpux_tui.tasks.shown_boxes import ShownBox
    from gpux_tui.tasks.task import AnyTask
    from gpux_tui.tasks.transcript import Transcript


def _in_words(task: AnyTask, result: Answered, top: int) -> str:
    if result.error:
        return "(no answer)"
    if top and (ranking := task.ranking(result.prediction, top)):
        return "  ".join(f"{label} {share:.1%}" for label, share in ranking)
    return task.summary(result.prediction)


def _print_boxes(boxes: list[ShownBox]) -> None:
    labels = [shorten(printable(box.label)) for box in boxes]
    width = max(map(len, labels), default=0)
    for label, box in zip(labels, boxes, strict=True):
        corners = ", ".join(str(round(side)) for side in box.corners)
        print(f"  {label:{width}}  {box.score:6.1%}  [{corners}]")


def _moment(seconds: float) -> str:
    whole, tenths = divmod(round(10 * seconds), 10)
    return f"{format_duration(whole)}.{tenths}"


def _print_transcript(transcript: Transcript, ending: str, timestamps: bool) -> None:
    from gpux_tui.predict.transcript_files import as_line

    lines = [transcript.text]
    if timestamps and transcript.segments:
        lines = [
            f"[{_moment(segment.start)} - {_moment(segment.end)}] {segment.text}"
            for segment in transcript.segments
        ]
    for line in lines:
        print(as_line(line) + ending, flush=True)


def _as_lines(
    task: AnyTask, results: Iterable[Answered], top: int, timestamps: bool
) -> Iterator[Answered]:
    from gpux_tui.inputs.items import describe_item

    for result in results:
        item = printable(shorten(describe_item(result.row.item), 100))
        is_only_input = not result.row.place
        transcript = None if result.error else task.transcript(result.prediction)
        if transcript:
            _print_transcript(transcript, "" if is_only_input else f"\t{item}", timestamps)
            if not transcript.text:
                say(f"No speech was heard in {item or 'the recording'}.", "dim")
        else:
            print(f"{printable(_in_words(task, result, top))}\t{item}")
        if is_only_input and not result.error:
            _print_boxes(task.boxes(result.prediction))
        yield result


def _as_json(task: AnyTask, results: Iterable[Answered], top: int) -> Iterator[Answered]:
    """Print each result as it passes, and leave the list open for the totals."""
    from gpux_tui.outputs.summaries import json_ready
    from gpux_tui.predict.predictions import as_prediction

    # Nothing is printed before the first answer, so an early error leaves no broken JSON.
    separator = '{"predictions": ['
    for result in results:
        prediction = json_text(json_ready(as_prediction(task, result, top)), indent=False)
        print(separator, prediction, sep="\n", end="")
        separator = ","
        yield result


def _method(predictions: Predictions) -> str:
    trial = predictions.answerer.trial
    if trial and trial.why_unbatched:
        return f", one at a time ({trial.why_unbatched})"
    if trial and trial.policy.max_rows == 1:
        return ", one at a time"
    if trial and trial.why_unpadded:
        return ", in batches without padding (padding changed the answers in a trial)"
    return ", in batches" if predictions.answerer.has_batched else ""


def _takes_files(task: AnyTask) -> bool:
    return "image" in task.columns or "audio" in task.columns


def _folder_of_files(task: AnyTask, inputs: list[str]) -> str | None:
    """Return the only input if it is a folder, which a model of images or audio takes as data."""
    if len(inputs) != 1 or not _takes_files(task):
        return None
    name = inputs[0].removeprefix("@")
    return name if name and os.path.isdir(task.project.find_file(name)) else None  # noqa: PTH112


def _input_rows(task: AnyTask, inputs: list[str], pairs: list[str], job: Job) -> Iterable[Row]:
    from gpux_tui.inputs.contents import read_piped_input
    from gpux_tui.predict.predictions import given_rows, typed_rows

    if inputs == ["-"] and _takes_files(task):
        return given_rows(task, [read_piped_input(sys.stdin.buffer)], is_alone=True)
    return typed_rows(task, inputs, pairs, job)


def predict(
    project: ProjectArgument = None,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Texts, images, recordings, a folder of images or recordings, or JSON.",
            show_default=False,
        ),
    ] = None,
    pair: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="A second text for each input, or several for a single input."
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|TEXT",
            help="One of the model's prompts, such as query or document. For Whisper: text that "
            "comes before the recording, such as names to spell.",
        ),
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="For speech: the language, such as de. Else detected."),
    ] = None,
    timestamps: Annotated[
        bool, typer.Option("--timestamps", help="For speech: give each segment with its times.")
    ] = False,
    data: DataOption = None,
    column: ColumnsOption = None,
    limit: LimitOption = None,
    target: TargetOption = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Write .csv, .tsv, .jsonl, .json, .parquet or .npy. For a detector, .json is "
            "COCO's results, and a folder gets drawn pictures. For speech, also .txt, .srt, .vtt, "
            "or a folder of them.",
        ),
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="Show this many of the likeliest classes.")] = 0,
    score_threshold: Annotated[
        str | None,
        typer.Option(metavar="X", help="For a detector: the lowest score of a box, such as 0.5."),
    ] = None,
    iou_threshold: Annotated[
        str | None,
        typer.Option(
            metavar="X", help="For a detector: NMS drops a box that overlaps a better one by more."
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            min=1, help="The maximum number of rows in a batch. The default depends on their size."
        ),
    ] = None,
    config: ConfigOption = None,
    trust: TrustFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Give the task's answer for each input, or for each row of a data file."""
    from gpux_tui.datasets.dataset import typed_request
    from gpux_tui.predict.destinations import gets_subtitles, open_destination
    from gpux_tui.predict.predictions import Predictions, has_several, runner_for
    from gpux_tui.predict.step_times import describe_steps
    from gpux_tui.tasks.opening import open_task
    from gpux_tui.tasks.transcript import SpeechOptions

    remedy = "Give texts, images, recordings or JSON after the project, or --data FILE."
    if inputs and data:
        raise InputError("Inputs and --data cannot be used together.", remedy)
    if not (inputs or data):
        raise InputError("There is nothing to predict.", remedy)
    thresholds = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
    with project_job(project, config, trust=trust) as (opened, job):
        task = open_task(opened)
        speech = SpeechOptions(language, timestamps=timestamps or gets_subtitles(task, output))
        task = task.with_speech(speech).with_prompt(prompt).with_thresholds(thresholds)
        data = data or _folder_of_files(task, inputs or [])
        if (data and pair) or (not data and (column or limit)):
            raise InputError(
                "--pair works only with inputs; --column and --limit work only with --data."
            )
        if top and not task.ranks_classes:
            job.warn(f"--top has no effect, since {task.entry.name} ranks no classes.")
        dataset = None
        rows: Iterable[Row]
        if data:
            dataset = task.open_data(typed_request(data, column, limit), job, whole=True)
            rows = dataset.rows()
        else:
            rows = _input_rows(task, inputs or [], pair or [], job)
        file = None
        if output:
            is_many, rows = has_several(rows)
            file = open_destination(
                output, task, dataset, top, job, is_many, inputs=inputs or (), target=target
            )
        runner, rows = runner_for(opened, target, rows, job)
        with runner:
            began = time.monotonic()
            predictions = Predictions(task, runner, rows, job, batch_size)
            results: Iterable[Answered] = predictions
            if as_json:
                results = _as_json(task, results, top)
            elif not file:
                results = _as_lines(task, results, top, timestamps)
            if file:
                file.write(results)
            else:
                # Each result is printed as it is taken.
                deque(results, maxlen=0)
    count = predictions.count
    bad = predictions.bad.count
    seconds = time.monotonic() - began
    audio_seconds = predictions.audio_seconds or None
    times_real_time = audio_seconds and audio_seconds / seconds
    if as_json:
        totals = {
            "count": count,
            "failed": bad,
            "cut": predictions.answerer.cuts.cut,
            "target": str(runner.plan.target),
            "seconds": seconds,
            "model_ms": predictions.model_ms,
            "steps_ms": predictions.steps_ms or None,
            "audio_seconds": audio_seconds,
            "times_real_time": times_real_time,
        }
        closing = json_text(totals, indent=False)
        print(f"\n], {closing.removeprefix('{')}", flush=True)
    answered = f"{count - bad:,} of {count:,} rows" if bad else plural(count, "row")
    took = f"{seconds:.1f} s{_method(predictions)}"
    if audio_seconds:
        took += f": {_moment(audio_seconds)} of audio, at {format_speed(times_real_time)} real time"
    wrote = f" Wrote {output}." if file else ""
    if predictions.steps_ms:
        say(describe_steps(predictions.steps_ms, predictions.model_ms), "dim")
    say(f"Answered {answered} on {runner.plan.description} in {took}.{wrote}", "dim")
    raise typer.Exit(1 if bad else 0)
