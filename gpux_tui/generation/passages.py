"""Running text for a language model, in passages of one length."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpux_tui.base.errors import InputError
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.checkpoint import Checkpoint, settings_folder
from gpux_tui.checkpoints.decoder_settings import own_context
from gpux_tui.datasets.dataset import DataRequest, Dataset, sample, spread
from gpux_tui.datasets.modalities import usual_columns
from gpux_tui.inputs.sources import naming, read_text_file
from gpux_tui.inputs.text.tokenizer_files import open_tokenizer, tokenizer_source
from gpux_tui.project.project import Project

JUDGING, CALIBRATION = (
    Path(__file__).with_name("prose") / n for n in ("judging.txt", "calibration.txt")
)
PASSAGE_TOKENS = 256
_USUAL_MOST = 256  # passages, where no limit is given
_CALIBRATED, _ONE_IN = 32, 4  # the rest of the data is left for judging
_RANKED_TOKENS = 128
_RANKED_PASSAGES = 4
_BLOCK = 2**13  # characters


@dataclass(frozen=True)
class Passages:
    name: str
    path: Path
    tokens: list[list[int]]
    available: int  # The text has this many passages.


def example_sentences() -> list[str]:
    """Of the built-in text, for where the user has given none."""
    return re.split(r"(?<=\.)\s+", read_text_file(JUDGING))


def checkpoint_of(project: Project, job: Job) -> Checkpoint:
    """The settings beside the model, else those beside its tokenizer."""
    model, tokenizer = project.model.path, tokenizer_source(project)
    beside = tokenizer.parent if isinstance(tokenizer, Path) else model.parent
    return Checkpoint(settings_folder(model) or beside, job)


def context_of(project: Project) -> int | None:
    return project.config.generation.context or own_context(checkpoint_of(project, Job()))


def _read(path: Path) -> str:
    with naming(path):
        return read_text_file(path)


def _text_of(dataset: Dataset, job: Job) -> str:
    """The rows of a table, and the files of a folder, follow each other as paragraphs."""
    if dataset.path.suffix.lower() == ".txt":
        return _read(dataset.path)
    texts, dataset.limit = [], None
    for row in dataset.rows():
        job.check()
        if isinstance(row.item, Path) and row.item.suffix.lower() == ".txt":
            texts.append(_read(row.item))
        elif isinstance(row.item, str | tuple):
            texts += [row.item] if isinstance(row.item, str) else row.item
    return "\n\n".join(texts)


def _cut(project: Project, path: Path, text: str, most: int | None) -> Passages:
    """Of a long text, only blocks that are evenly spread are tokenized."""
    starts, wanted = range(0, len(text), _BLOCK), max(most or 0, _USUAL_MOST)
    read = "".join(text[starts[n] : starts[n] + _BLOCK] for n in spread(len(starts), wanted))
    tokenizer = open_tokenizer(project)
    tokens = tokenizer.encode(read, add_special_tokens=False).ids
    # Many models fail without the token that their tokenizer puts before every text.
    marked, plain = (tokenizer.encode("a", add_special_tokens=each).ids for each in (True, False))
    first = marked[: marked.index(plain[0])] if plain else []
    step = max(min(PASSAGE_TOKENS, context_of(project) or PASSAGE_TOKENS) - len(first), 2)
    found = [first + tokens[start : start + step] for start in range(0, len(tokens) - 1, step)]
    if not found:
        raise InputError(f"{path.name} has too little text.", "Give at least a paragraph.")
    name = "the built-in text" if path in (JUDGING, CALIBRATION) else path.name
    chosen = [found[place] for place in sample(len(found), most or _USUAL_MOST)]
    return Passages(name, path, chosen, round(len(found) * len(text) / len(read)))


def read_passages(project: Project, request: DataRequest, job: Job) -> Passages:
    """The user's, else those of the built-in text. A limit counts passages."""
    if not (request.data or project.config.evaluation.data):
        limit = request.limit or project.config.evaluation.limit
        return _cut(project, JUDGING, _read(JUDGING), limit)
    dataset = Dataset(project, usual_columns(project), request, job)
    job.say(f"Reading {dataset.path.name}")
    limit = dataset.limit
    return _cut(project, dataset.path, _text_of(dataset, job), limit)


def calibration_passages(project: Project, data: str | None) -> list[list[int]]:
    """Always the same ones. The built-in text for this is another than that for judging."""
    own, found = _cut(project, CALIBRATION, _read(CALIBRATION), None).tokens, []
    if data:
        request = DataRequest(str(project.path(data)), limit=_USUAL_MOST)
        some = read_passages(project, request, Job()).tokens[_ONE_IN - 1 :: _ONE_IN]
        found = [some[place] for place in spread(len(some), _CALIBRATED)]
    return [*found, *own][:_CALIBRATED]


def ranking_passage(project: Project) -> list[int]:
    """Return one short text made of several beginnings, since it is run once for each layer."""
    passages = read_passages(project, DataRequest(str(JUDGING)), Job()).tokens
    length = min(len(passages[0]), _RANKED_TOKENS) // _RANKED_PASSAGES
    tokens = []
    for index in spread(len(passages), _RANKED_PASSAGES):
        tokens += passages[index][:length]
    return tokens
