"""The form of a request to OpenAI's /v1/audio/transcriptions."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from gpux_tui.base.errors import BadSetting, InputError
from gpux_tui.base.text import printable, shorten
from gpux_tui.inputs.items import Upload
from gpux_tui.serve.bodies import refuse_other_fields, validated
from gpux_tui.serve.task_requests import read_form

_AS_FORM = "Send it like curl -F file=@clip.wav"
_LIST_MARK = "[]"  # The name of a list ends in this, and is sent once for each of its values.
_GRANULARITIES = "timestamp_granularities"


class TranscriptionRequest(BaseModel):
    """These are the fields besides `file`."""

    model: str | None = Field(None, description="Any name, since the server has one model.")
    language: str | None = Field(None, description="A code such as en. Else it is detected.")
    prompt: str | None = Field(None, description="For Whisper: text that comes before the audio.")
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["segment", "word"]] = Field(
        [], description="Only segment is accepted, with verbose_json."
    )
    temperature: float = Field(0, description="Only 0 is accepted, since decoding is greedy.")
    chunking_strategy: Literal["auto"] = Field("auto", description="Audio is cut at its pauses.")
    stream: bool = Field(False, description="Send the text of each window as an event.")

    @property
    def needs_timestamps(self) -> bool:
        return self.response_format not in ("json", "text")


class SentRecording(NamedTuple):
    upload: Upload
    fields: TranscriptionRequest


def _fields_in(body: bytes, content_type: str) -> dict[str, Any]:
    if not content_type.lower().startswith("multipart/form-data"):
        raise InputError("The body is not a form.", _AS_FORM)
    fields: dict[str, Any] = {}
    for sent_name, part in read_form(body, content_type, _AS_FORM):
        name = printable(sent_name.removesuffix(_LIST_MARK))
        if part == "":  # A browser's form sends a field that was left empty too.
            continue
        if name == _GRANULARITIES or sent_name.endswith(_LIST_MARK):
            fields.setdefault(name + _LIST_MARK, []).append(part)
        elif name in fields:
            raise BadSetting(shorten(name), "the form has it twice")
        else:
            fields[name] = part
    return {name.removesuffix(_LIST_MARK): value for name, value in fields.items()}


def _require_possible(fields: TranscriptionRequest) -> None:
    if fields.temperature != 0:
        raise BadSetting("temperature", "this server decodes greedily, so give 0 or leave it out")
    if "word" in fields.timestamp_granularities:
        raise BadSetting(_GRANULARITIES, "this server gives the times of segments, not of words")
    if fields.timestamp_granularities and fields.response_format != "verbose_json":
        raise BadSetting(_GRANULARITIES, "it needs the response_format verbose_json")
    if fields.stream and fields.needs_timestamps:
        raise BadSetting("stream", "only the response_format json or text can be streamed")


def read_transcription_request(body: bytes, content_type: str) -> SentRecording:
    given = _fields_in(body, content_type)
    upload = given.pop("file", None)
    if not isinstance(upload, Upload):
        raise BadSetting("file", f"send one recording itself, and not its path or URL. {_AS_FORM}")
    refuse_other_fields(given, TranscriptionRequest)
    fields = validated(TranscriptionRequest, given)
    _require_possible(fields)
    return SentRecording(upload, fields)
