"""From text to token ids."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gpux_tui.base.errors import InputError
from gpux_tui.base.files import Stamp, stamp
from gpux_tui.base.text import shorten
from gpux_tui.data.casting import Feeds, cast_inputs, fill_in
from gpux_tui.model.types import Port
from gpux_tui.project.opening import Project

_FILE = "tokenizer.json"
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")


@lru_cache(maxsize=4)
def _load(source: Path | str, _version: Stamp | None) -> Any:
    from tokenizers import Tokenizer

    try:
        if isinstance(source, Path):
            return Tokenizer.from_file(str(source)).compile()
        return Tokenizer.from_pretrained(source).compile()
    except Exception as error:  # the hub's errors have no common class
        reason = shorten(str(error).strip().partition("\n")[0], 160)
        remedy = f"Set preprocessing.tokenizer to a {_FILE} or a Hugging Face model."
        raise InputError(f'Cannot load the tokenizer "{source}": {reason}', remedy) from error


def tokenizer_source(project: Project) -> Path | str | None:
    """The config's tokenizer, else one that lies beside the model."""
    if named := project.config.preprocessing.tokenizer:
        path = project.path(named)
        if path.is_dir():
            return path / _FILE
        is_path = path.exists() or named.startswith((".", "/", "~")) or named.endswith(".json")
        return path if is_path else named
    beside = (folder / _FILE for folder in project.model.path.parents[:2])
    return next((path for path in beside if path.is_file()), None)


def _ids_port(ports: Sequence[Port]) -> Port:
    integers = [port for port in ports if "int" in port.type.dtype]
    named = [port for port in integers if port.name.lower() in ("input_ids", "ids", "tokens")]
    if not integers:
        raise InputError("The model takes no token ids, so it cannot take text.", "Give JSON.")
    return (named or integers)[0]


def _as_strings(port: Port, texts: Sequence[str]) -> np.ndarray:
    """For a model that takes text itself: one row for each."""
    rank = 1 if port.type.shape is None else len(port.type.shape)
    shape = () if rank == 0 and len(texts) == 1 else (len(texts), *[1] * (rank - 1))
    return np.array(texts, dtype=object).reshape(shape)


def _tokenize(project: Project, port: Port, texts: Sequence[str]) -> Any:
    from tokenizers import Padding, Truncation

    source = tokenizer_source(project)
    if source is None:
        raise InputError("Text needs a tokenizer.", "Set preprocessing.tokenizer, or give JSON.")
    tokenizer = _load(source, stamp(source) if isinstance(source, Path) else None)
    settings = project.config.preprocessing
    last = port.type.shape[-1] if port.type.shape else None
    fixed = last if isinstance(last, int) else None
    section = project.config.inputs.get(port.name)
    caps = (fixed, settings.max_length, section.max_length if section else None)
    most = min((cap for cap in caps if cap), default=None)
    pads = (tokenizer.token_to_id(token) for token in _PAD_TOKENS)
    padding = Padding(
        pad_id=next((pad for pad in pads if pad is not None), 0),
        length=fixed or (most if settings.padding else None),
    )
    cutting = {"truncation": Truncation(most)} if most else {}
    return tokenizer.encode_batch(list(texts), padding=padding, **cutting)


def encode_texts(project: Project, texts: Sequence[str]) -> Feeds:
    ports = project.model.inputs
    if len(ports) == 1 and ports[0].type.dtype == "string":
        return cast_inputs(ports, _as_strings(ports[0], texts))
    ids_port = _ids_port(ports)
    encodings = _tokenize(project, ids_port, texts)
    given: Feeds = {}
    for port in ports:
        name = port.name.lower()
        if port is ids_port:
            given[port.name] = [encoding.ids for encoding in encodings]
        elif "mask" in name:
            given[port.name] = [encoding.attention_mask for encoding in encodings]
        elif "type" in name or "segment" in name:
            given[port.name] = [encoding.type_ids for encoding in encodings]
    feeds = cast_inputs(ports, given, partial=True)
    derived = [
        p for p in ports if p.name not in feeds and ("position" in p.name or "past" in p.name)
    ]
    return feeds | fill_in(ports, feeds, derived)
