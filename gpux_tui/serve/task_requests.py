"""From the body of a request to a task's items. Nothing in it is taken for a file or a URL."""

import codecs
import contextlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal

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

_AS_IMAGE = "Send the image itself, like curl --data-binary @photo.jpg, and not its path or URL."


def _as_texts(given: object) -> object:
    values = given if isinstance(given, list) else [given]
    if values and isinstance(values[0], int | list) and isinstance(given, list):
        raise ValueError(
            "give text, since token ids may be those of another tokenizer. "
            "In LangChain, set check_embedding_ctx_length=False"
        )
    return values


def _text_of(document: object) -> object:
    return document.get("text") if isinstance(document, dict) else document


class PredictionsRequest(BaseModel):
    """Or, for a model of numbers, values by input name, as for /predict."""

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


def _require_few(count: int) -> None:
    if count > limits.LIST_ITEMS:
        raise HTTPException(
            413, f"The request has over {limits.LIST_ITEMS:,} items. Send them in several requests."
        )


def within_limits(project: Project, items: Sequence[Item]) -> Sequence[Item]:
    """One text that is paired with many is tokenized with each, and so counts for each."""
    _require_few(len(items))
    if sum(map(text_size, items)) > (most := parse_size(project.config.serving.max_body)):
        limit = f"{format_size(most)} (serving.max_body)"
        raise HTTPException(413, f"The pairs of texts together are over the limit of {limit}.")
    return items


def _files_in_form(body: bytes, content_type: str) -> list[Item]:
    from python_multipart import FormParser
    from python_multipart.multipart import parse_options_header

    files: list[Item] = []
    parts, is_whole = 0, False

    def end() -> None:
        nonlocal is_whole
        is_whole = True

    def count(_: object) -> None:
        nonlocal parts
        _require_few(parts := parts + 1)

    def keep(file: Any) -> None:
        count(file)
        name = shorten(printable((file.file_name or b"").decode(errors="replace")))
        files.append(Upload(name or f"number {len(files)}", file.file_object.getvalue()))

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    in_memory: Any = {"MAX_MEMORY_FILE_SIZE": len(body)}
    with contextlib.suppress(ValueError):  # which the parser's errors are
        FormParser("multipart/form-data", count, keep, end, boundary, None, in_memory).write(body)
    if files and is_whole:
        return files
    raise InputError(
        "The form is malformed, or has no file.", "Send it like curl -F file=@photo.jpg"
    )


def images_in(task: AnyTask, body: bytes, headers: Headers) -> list[Item]:
    """None, if the body is meant as JSON. The content decides, since curl labels any as a form."""
    content_type = headers.get("content-type", "")
    is_form = content_type.lower().startswith("multipart/form-data")
    if "image" not in task.columns:
        if is_form or content_type.startswith("image/"):
            raise InputError(f"{task.project.name} takes no images or uploads.", "Send JSON.")
        return []
    if is_form:
        return _files_in_form(body, content_type)
    if not body:
        raise InputError("The body is empty.", _AS_IMAGE)
    is_json = body[:256].removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))
    return [] if is_json else [Upload("in the body", body)]


def read_items(task: AnyTask, body: bytes) -> tuple[Sequence[Item], int]:
    """The items, and how many classes to give for each."""
    project = task.project
    given = read_json(body, 'Send JSON like {"text": "…"}.')
    if not isinstance(given, dict) or not given:
        usual = 'Send {"text": "…"}.' if reads_text(project) else "Send values by input name."
        raise InputError("The body is not a JSON object with inputs.", usual)
    names, top = {port.name for port in project.model.inputs}, 0
    if "top" in given and "top" not in names:
        top = read_top(given.pop("top"))
    if texts := given_texts(project, given):
        return texts, top
    if "image" in task.columns and any(isinstance(value, str) for value in given.values()):
        raise InputError("The server does not read files or fetch URLs.", _AS_IMAGE)
    if reads_text(project) and not names & given.keys():
        keys = shorten(", ".join(given))
        others = ', with "text_pair" or "top"' if task.ranks_classes else ""
        raise InputError(f"The body has the keys {keys}.", f'Send "text"{others}.')
    for value in given.values():
        if isinstance(value, list) and value and isinstance(value[0], list):
            _require_few(len(value))  # before an item is made of each row
    return rows_of(project, given), top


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
