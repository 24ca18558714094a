"""From the body of a request to a task's items. Nothing in it is taken for a file or a URL."""

import codecs
import contextlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from gpux_tui.base import limits
from gpux_tui.base.errors import InputError
from gpux_tui.base.text import format_size, parse_size, printable, shorten
from gpux_tui.inputs.items import Item, Upload, rows_of, text_size
from gpux_tui.inputs.text.feeds import given_texts, reads_text
from gpux_tui.project.project import Project
from gpux_tui.serve.bodies import read_json, refuse_other_fields, validated
from gpux_tui.tasks.task import AnyTask
from gpux_tui.tasks.thresholds import THRESHOLDS

_AS_IMAGE = "Send the image itself, like curl --data-binary @photo.jpg, and not its path or URL."
_BAD_FORM = "The form is malformed, or has no file."
_AS_FORM = "Send it like curl -F file=@photo.jpg"
_SNIFFED_BYTES = 256  # This much of a body shows whether it is JSON.


def _as_texts(given: object) -> object:
    if not isinstance(given, list):
        return [given]
    if given and isinstance(given[0], int | list):
        raise ValueError(
            "give text, since token ids may be those of another tokenizer. "
            "In LangChain, set check_embedding_ctx_length=False"
        )
    return given


def _text_of(document: object) -> object:
    return document.get("text") if isinstance(document, dict) else document


class PredictionsRequest(BaseModel):
    """A text or a list of texts. A model of numbers takes values by input name, like /predict."""

    text: str | list[str] | None = None
    text_pair: str | list[str] | None = None
    top: int = Field(0, ge=0, description="Also return this many of the likeliest classes.")


class PromptedRequest(BaseModel):
    model: str | None = None
    user: str | None = None
    prompt_name: str | None = Field(None, description="One of the model's prompts, such as query.")


class EmbeddingsRequest(PromptedRequest):
    input: Annotated[
        list[str],
        Field(min_length=1),
        BeforeValidator(_as_texts, json_schema_input_type=str | list[str]),
    ]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(
        None, description="Only the model's own embedding size is accepted."
    )


class RerankRequest(PromptedRequest):
    query: str
    documents: list[Annotated[str, BeforeValidator(_text_of)]] = Field(min_length=1)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool | None = None


def require_few(count: int) -> None:
    if count > limits.LIST_ITEMS:
        raise HTTPException(
            413, f"The request has over {limits.LIST_ITEMS:,} items. Send them in several requests."
        )


def require_within_limits(project: Project, items: Sequence[Item]) -> None:
    require_few(len(items))
    # A text that is paired with many others is tokenized with each, and so counts for each.
    max_size = parse_size(project.config.serving.max_body)
    if sum(map(text_size, items)) > max_size:
        limit = f"{format_size(max_size)} (serving.max_body)"
        raise HTTPException(413, f"The pairs of texts together are over the limit of {limit}.")


class _Form:
    """Collects the parts of a multipart form with their names, as its parser finds them."""

    def __init__(self) -> None:
        self.parts: list[tuple[str, str | Upload]] = []
        self.is_complete = False

    def _add(self, name: bytes | None, part: str | Upload) -> None:
        self.parts.append(((name or b"").decode(errors="replace"), part))
        require_few(len(self.parts))

    def on_field(self, field: Any) -> None:
        self._add(field.field_name, (field.value or b"").decode(errors="replace"))

    def on_file(self, file: Any) -> None:
        sent_name = (file.file_name or b"").decode(errors="replace")
        name = shorten(printable(sent_name)) or f"number {len(self.parts)}"
        self._add(file.field_name, Upload(name, file.file_object.getvalue()))

    def on_end(self) -> None:
        self.is_complete = True


def read_form(
    body: bytes, content_type: str, remedy: str = _AS_FORM
) -> list[tuple[str, str | Upload]]:
    from python_multipart import FormParser
    from python_multipart.multipart import parse_options_header

    form = _Form()
    _, options = parse_options_header(content_type)
    keep_in_memory: Any = {"MAX_MEMORY_FILE_SIZE": len(body)}
    # All of the parser's errors are ValueErrors.
    with contextlib.suppress(ValueError):
        parser = FormParser(
            "multipart/form-data",
            on_field=form.on_field,
            on_file=form.on_file,
            on_end=form.on_end,
            boundary=options.get(b"boundary"),
            config=keep_in_memory,
        )
        parser.write(body)
    if not form.parts or not form.is_complete:
        raise InputError(_BAD_FORM, remedy)
    return form.parts


class SentImages(NamedTuple):
    images: list[Item]
    fields: dict[str, str]  # These are the parts of a form that are no files.


def _images_in_form(body: bytes, content_type: str) -> SentImages:
    parts = read_form(body, content_type)
    files: list[Item] = [part for _, part in parts if isinstance(part, Upload)]
    if not files:
        raise InputError(_BAD_FORM, _AS_FORM)
    return SentImages(files, {name: part for name, part in parts if isinstance(part, str)})


def looks_like_json(body: bytes) -> bool:
    start = body[:_SNIFFED_BYTES].removeprefix(codecs.BOM_UTF8).lstrip()
    return start.startswith((b"{", b"["))


def images_in(task: AnyTask, body: bytes, headers: Headers) -> SentImages:
    """Return the images that a request holds, of which there are none if it is meant as JSON."""
    content_type = headers.get("content-type", "")
    is_form = content_type.lower().startswith("multipart/form-data")
    if "image" not in task.columns:
        if is_form or content_type.startswith("image/"):
            raise InputError(f"{task.project.name} takes no images or uploads.", "Send JSON.")
        return SentImages([], {})
    if is_form:
        return _images_in_form(body, content_type)
    if not body:
        raise InputError("The body is empty.", _AS_IMAGE)
    # The content decides, since curl labels any body as a URL-encoded form.
    if looks_like_json(body):
        return SentImages([], {})
    return SentImages([Upload("in the body", body)], {})


def with_asked_thresholds(task: AnyTask, fields: Mapping[str, str]) -> AnyTask:
    """Return the task with the thresholds among the fields of a query or a form."""
    unknown = fields.keys() - {*THRESHOLDS, "top"}
    if unknown and task.finds_boxes:
        # A threshold under another name, such as conf, must not seem to have been used.
        cause = f'This route has no setting "{shorten(min(unknown))}".'
        raise InputError(cause, f"Use {' or '.join(THRESHOLDS)}.")
    # A browser's form sends a field that was left empty too.
    return task.with_thresholds({name: value for name, value in fields.items() if value})


def _tensor_rows(task: AnyTask, given: dict[str, Any]) -> Sequence[Item]:
    """Return an item for each row of the values that are given by input name."""
    project = task.project
    if "image" in task.columns and any(isinstance(value, str) for value in given.values()):
        raise InputError("The server does not read files or fetch URLs.", _AS_IMAGE)
    names_an_input = any(port.name in given for port in project.model.inputs)
    if reads_text(project) and not names_an_input:
        keys = shorten(", ".join(given))
        others = ', with "text_pair" or "top"' if task.ranks_classes else ""
        raise InputError(f"The body has the keys {keys}.", f'Send "text"{others}.')
    # The rows are counted before an item is made of each.
    for value in given.values():
        if isinstance(value, list) and value and isinstance(value[0], list):
            require_few(len(value))
    return rows_of(project, given)


def read_items(task: AnyTask, body: bytes) -> tuple[Sequence[Item], int]:
    """Return the items in a JSON body, and the number of top classes that it asks for."""
    project = task.project
    given = read_json(body, 'Send JSON like {"text": "…"}.')
    if not isinstance(given, dict) or not given:
        remedy = 'Send {"text": "…"}.' if reads_text(project) else "Send values by input name."
        raise InputError("The body is not a JSON object with inputs.", remedy)
    top = 0
    has_input_named_top = any(port.name == "top" for port in project.model.inputs)
    if "top" in given and not has_input_named_top:
        top = read_top(given.pop("top"))
    items = given_texts(project, given) or _tensor_rows(task, given)
    return items, top


def read_top(given: object) -> int:
    return validated(PredictionsRequest, {"top": given}).top


def read_embeddings(task: AnyTask, body: bytes) -> EmbeddingsRequest:
    if "image" in task.columns:
        raise InputError(f"{task.project.name} embeds images, not text.", _AS_IMAGE)
    given = read_json(body, 'Send JSON like {"input": "…"}.')
    refuse_other_fields(given, EmbeddingsRequest)
    return validated(EmbeddingsRequest, given)


def read_rerank(body: bytes) -> RerankRequest:
    given = read_json(body, 'Send JSON like {"query": "…", "documents": ["…"]}.')
    refuse_other_fields(given, RerankRequest)
    return validated(RerankRequest, given)
