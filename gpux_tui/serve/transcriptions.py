"""OpenAI's transcriptions: as JSON, text or subtitles, or as server-sent events."""

import asyncio
import time
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from starlette.responses import Response

from gpux_tui.base.errors import BadSetting, InputError
from gpux_tui.base.jobs import Job
from gpux_tui.base.records import to_json
from gpux_tui.inputs.items import Upload
from gpux_tui.predict.transcript_files import TRANSCRIPT_FORMATS
from gpux_tui.serve import paths
from gpux_tui.serve.disconnects import while_connected
from gpux_tui.serve.exchange import DONE_EVENT, Body, Exchange
from gpux_tui.serve.inference.predictor import Predictor
from gpux_tui.serve.inference.stepped_work import SteppedWork
from gpux_tui.serve.predictions import json_headers
from gpux_tui.serve.task_routes import require_task
from gpux_tui.serve.transcription_requests import (
    SentRecording,
    TranscriptionRequest,
    read_transcription_request,
)
from gpux_tui.tasks.catalogue import task_of_route
from gpux_tui.tasks.task import AnyTask
from gpux_tui.tasks.transcript import Segment, SpeechOptions, Transcript

# A larger recording may take minutes, for which it must not hold memory that others wait for.
_MAX_BYTES_IN_MEMORY = 2**19
_SEEK_STEPS_PER_SECOND = 100
# Each of these formats has the suffix of its file, and its media type.
_TEXT_FORMATS = {
    "text": (".txt", "text/plain"),
    "srt": (".srt", "text/plain"),
    "vtt": (".vtt", "text/vtt"),
}


def _verbose_segment(number: int, segment: Segment) -> Body:
    """A CTC model has no decoder, so the figures of one are null."""
    decoding = segment.decoding
    text = segment.text.encode()
    return {
        "id": number,
        "seek": round(segment.start * _SEEK_STEPS_PER_SECOND),
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": decoding.tokens if decoding else [],
        "temperature": 0.0,
        "avg_logprob": decoding.mean_log_prob if decoding else None,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": decoding.no_speech if decoding else None,
    }


def _json_body(transcript: Transcript, fields: TranscriptionRequest) -> Body:
    body = {"text": transcript.text, "usage": {"type": "duration", "seconds": transcript.seconds}}
    if fields.response_format == "json":
        return body
    segments = [_verbose_segment(*numbered) for numbered in enumerate(transcript.segments)]
    return body | {
        "task": "transcribe",
        "language": transcript.language or fields.language or "unknown",
        "duration": transcript.seconds,
        "segments": segments,
    }


def _response(
    transcript: Transcript, fields: TranscriptionRequest, warnings: Collection[str]
) -> Response:
    headers = json_headers(warnings)
    if fields.response_format not in _TEXT_FORMATS:
        return Response(to_json(_json_body(transcript, fields), indent=False), headers=headers)
    suffix, media_type = _TEXT_FORMATS[fields.response_format]
    headers["content-type"] = f"{media_type}; charset=utf-8"
    return Response(TRANSCRIPT_FORMATS[suffix](transcript), headers=headers)


def _refusal(name: str, error: InputError) -> BadSetting:
    return BadSetting(name, str(error).rstrip(". "))


def _task_with(task: AnyTask, options: SpeechOptions, prompt: str | None) -> AnyTask:
    try:
        task = task.with_speech(options)
    except InputError as error:
        raise _refusal("language", error) from error
    try:
        return task.with_prompt(prompt)
    except InputError as error:
        raise _refusal("prompt", error) from error


async def _read(exchange: Exchange, predictor: Predictor) -> SentRecording:
    service = exchange.service
    request = exchange.request
    deadline = time.monotonic() + predictor.serving.timeout
    body = await service.read_body(predictor, request, deadline)
    content_type = request.headers.get("content-type", "")
    upload, fields = await asyncio.to_thread(read_transcription_request, body, content_type)
    if len(upload.content) > _MAX_BYTES_IN_MEMORY:
        stored = await service.store_upload(request, upload.content)
        upload = Upload(upload.name, b"", stored)
    return SentRecording(upload, fields)


async def _send_delta(exchange: Exchange, segments: Sequence[Segment]) -> None:
    text = "".join(segment.text for segment in segments)
    if not exchange.is_streaming:
        text = text.lstrip()
    if text:
        await exchange.send_events([{"type": "transcript.text.delta", "delta": text}])


async def _transcribe(exchange: Exchange, predictor: Predictor, sent: SentRecording) -> None:
    fields = sent.fields
    warnings: dict[str, None] = {}  # Its keys are a set that keeps their order.
    work = SteppedWork(Job(on_warning=warnings.setdefault))

    def stream(segments: Sequence[Segment]) -> None:
        work.on_loop(partial(_send_delta, exchange, segments))

    options = SpeechOptions(fields.language, timestamps=fields.needs_timestamps)
    if fields.stream:
        options = replace(options, on_segments=stream)
    task = _task_with(predictor.task, options, fields.prompt)
    try:
        prediction = await predictor.answer_alone(task, sent.upload, work)
    except InputError as error:
        raise _refusal("file", error) from error
    transcript = task.transcript(prediction)
    assert transcript is not None
    exchange.service.metrics.count_audio(transcript.seconds)
    if fields.stream:
        done: Body = {"type": "transcript.text.done", "text": transcript.text}
        if warnings:  # It is too late for a header.
            done["warnings"] = list(warnings)
        await exchange.send_events([done], ending=DONE_EVENT)
    else:
        response = await asyncio.to_thread(_response, transcript, fields, warnings)
        await exchange.send_response(response)


async def answer_transcription(exchange: Exchange, predictor: Predictor) -> None:
    require_task(predictor, task_of_route(paths.TRANSCRIPTIONS))
    sent = await _read(exchange, predictor)
    await while_connected(exchange.request.receive, _transcribe(exchange, predictor, sent))
