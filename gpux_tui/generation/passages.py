"""Running text for a language model, in passages of one length."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint, settings_folder
from gpux_tui.checkpoints.decoder_settings import own_context
from gpux_tui.datasets.dataset import DataRequest, Dataset, sample, spread
from gpux_tui.datasets.modalities import usual_columns
from gpux_tui.inputs.contents import read_text_file
from gpux_tui.inputs.sources import naming
from gpux_tui.inputs.text.tokenizer_files import open_tokenizer, tokenizer_source
from gpux_tui.project.project import Project

_PROSE_FOLDER = Path(__file__).with_name("prose")
JUDGING = _PROSE_FOLDER / "judging.txt"
CALIBRATION = _PROSE_FOLDER / "calibration.txt"
_PASSAGE_TOKENS = 256
_MIN_TEXT_TOKENS = 2  # A passage needs one token to predict, and one to predict it from.
_DEFAULT_MAX_PASSAGES = 256
_CALIBRATION_PASSAGES = 32
# Calibration takes only every fourth passage of the data, and leaves the rest for judging.
_CALIBRATION_STRIDE = 4
_RANKING_TOKENS = 128
_RANKING_PASSAGES = 4
_BLOCK_CHARACTERS = 2**13
_MAX_KEPT_CHARACTERS = 2**25


@dataclass(frozen=True)
class Passages:
    name: str
    path: Path
    tokens: list[list[int]]
    available: int  # The text has this many passages.


def example_sentences() -> list[str]:
    """Return the sentences of the built-in text, for use where the user has given no text."""
    return re.split(r"(?<=\.)\s+", read_text_file(JUDGING))


def checkpoint_of(project: Project, job: Job) -> Checkpoint:
    """Return the settings beside the model, or else those beside its tokenizer."""
    model_path = project.model.path
    tokenizer = tokenizer_source(project)
    fallback = tokenizer.parent if isinstance(tokenizer, Path) else model_path.parent
    return Checkpoint(settings_folder(model_path) or fallback, job)


def _passage_length(project: Project) -> int:
    context = project.config.generation.context or own_context(checkpoint_of(project, Job()))
    return min(_PASSAGE_TOKENS, context or _PASSAGE_TOKENS)


def _read(path: Path) -> str:
    with naming(path):
        return read_text_file(path)


def _paragraphs(dataset: Dataset, job: Job) -> Iterator[str]:
    """Yield the rows of a table, or the files of a folder."""
    if dataset.path.suffix.lower() == ".txt":
        yield _read(dataset.path)
        return
    # The limit counts passages, so every row is read.
    dataset.limit = None
    for row in dataset.rows():
        job.check()
        if isinstance(row.item, Path) and row.item.suffix.lower() == ".txt":
            yield _read(row.item)
        elif isinstance(row.item, str):
            yield row.item
        elif isinstance(row.item, tuple):
            yield from row.item


def _joined(paragraphs: Iterable[str]) -> tuple[str, int]:
    """Join the paragraphs, or every nth of them if they are too many to hold. Also return n."""
    kept: list[str] = []
    characters = 0
    stride = 1
    for index, paragraph in enumerate(paragraphs):
        if index % stride:
            continue
        kept.append(paragraph)
        characters += len(paragraph)
        if characters > _MAX_KEPT_CHARACTERS and len(kept) > _DEFAULT_MAX_PASSAGES:
            kept = kept[::2]
            characters = sum(map(len, kept))
            stride *= 2
    return "\n\n".join(kept), stride


def _excerpt(text: str, max_blocks: int) -> str:
    """Return evenly spread blocks of a long text, so that it need not be tokenized whole."""
    starts = range(0, len(text), _BLOCK_CHARACTERS)
    chosen = [starts[index] for index in spread(len(starts), max_blocks)]
    return "".join(text[start : start + _BLOCK_CHARACTERS] for start in chosen)


def _start_tokens(tokenizer: Any) -> list[int]:
    """Return the tokens that the tokenizer puts before every text. Many models need them."""
    with_special = tokenizer.encode("a", add_special_tokens=True).ids
    plain = tokenizer.encode("a", add_special_tokens=False).ids
    if not plain:
        return []
    return list(with_special[: with_special.index(plain[0])])


def _split(project: Project, text: str) -> list[list[int]]:
    """Tokenize a text, and split it into passages."""
    tokenizer = open_tokenizer(project)
    tokens = tokenizer.encode(text, add_special_tokens=False).ids
    start_tokens = _start_tokens(tokenizer)
    length = max(_passage_length(project) - len(start_tokens), _MIN_TEXT_TOKENS)
    offsets = range(0, len(tokens) - _MIN_TEXT_TOKENS + 1, length)
    return [start_tokens + tokens[offset : offset + length] for offset in offsets]


def _sample_passages(project: Project, path: Path, text: str, limit: int | None) -> Passages:
    max_passages = limit or _DEFAULT_MAX_PASSAGES
    excerpt = _excerpt(text, max_blocks=max(max_passages, _DEFAULT_MAX_PASSAGES))
    passages = _split(project, excerpt)
    if not passages:
        raise InputError(f"{path.name} has too little text.", "Give at least a paragraph.")
    name = "the built-in text" if path in (JUDGING, CALIBRATION) else path.name
    chosen = [passages[index] for index in sample(len(passages), max_passages)]
    available = round(len(passages) * len(text) / len(excerpt))
    return Passages(name, path, chosen, available)


def read_passages(project: Project, request: DataRequest, job: Job) -> Passages:
    """Return passages of the user's data, or else of the built-in text. A limit counts passages."""
    evaluation = project.config.evaluation
    if not request.data and not evaluation.data:
        return _sample_passages(project, JUDGING, _read(JUDGING), request.limit or evaluation.limit)
    dataset = Dataset(project, usual_columns(project), request, job)
    job.say(f"Reading {dataset.path.name}")
    limit = dataset.limit
    text, stride = _joined(_paragraphs(dataset, job))
    passages = _sample_passages(project, dataset.path, text, limit)
    return replace(passages, available=passages.available * stride)


def calibration_passages(project: Project, data: str | None) -> list[list[int]]:
    """Return passages of the data, filled up from a built-in text. They are the same each time.

    That built-in text is not the one that models are judged on.
    """
    built_in = _sample_passages(project, CALIBRATION, _read(CALIBRATION), None).tokens
    from_data = []
    if data:
        request = DataRequest(str(project.path(data)), limit=_DEFAULT_MAX_PASSAGES)
        passages = read_passages(project, request, Job()).tokens
        candidates = passages[_CALIBRATION_STRIDE - 1 :: _CALIBRATION_STRIDE]
        from_data = [candidates[index] for index in spread(len(candidates), _CALIBRATION_PASSAGES)]
    return [*from_data, *built_in][:_CALIBRATION_PASSAGES]


def ranking_passage(project: Project) -> list[int]:
    """Return one short text made of several beginnings, since it is run once for each layer."""
    passages = read_passages(project, DataRequest(str(JUDGING)), Job()).tokens
    length = min(len(passages[0]), _RANKING_TOKENS) // _RANKING_PASSAGES
    tokens = []
    for index in spread(len(passages), _RANKING_PASSAGES):
        tokens += passages[index][:length]
    return tokens
