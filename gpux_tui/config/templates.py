"""Config text made from a model: a whole commented file, its ports, and quick fixes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.checkpoints.checkpoint import Checkpoint
from gpux_tui.checkpoints.part_names import onnx_names, pair_of
from gpux_tui.config.checks import Checked
from gpux_tui.config.diagnostics import Diagnostic
from gpux_tui.config.document import Document
from gpux_tui.config.edits import block, inline, set_key
from gpux_tui.config.inference import infer_settings
from gpux_tui.config.inferred import Inferred
from gpux_tui.config.resolve import fits_shape
from gpux_tui.config.schema import PortSection
from gpux_tui.config.values import DTYPES
from gpux_tui.model.reading import Model
from gpux_tui.model.types import Port
from gpux_tui.tasks.catalogue import task_entry

# Short texts gain most from a batch, and serving.batch_tokens bounds long ones.
_TEXT_BATCH_SIZE = 32
# Each edit reads the whole text again, so a section with more ports is written in one piece.
_MAX_PORTS_EDITED_SINGLY = 50
_TIMEOUT = 30
SPEECH_TIMEOUT = 300  # A large model may take minutes for one window of audio on a CPU.
_COMMON_ENCODERS = ("encoder", "encoder_model")
_HUB_CACHE_PREFIX = "models--"
_PORTS = """\
# In a shape, a name or -1 is a dynamic dimension.
inputs:{inputs}

outputs:{outputs}"""
_GENERATION = """\
generation:
  max_tokens: 512
  temperature: 0  # 0 always takes the likeliest token
  # system: Answer briefly."""
_TEMPLATE = """\
# How this model runs. Check it with: gpux validate
name: {name}
version: 1.0.0{task}

model:
  source: {source}  # relative to this file{decoder}

runtime:
  gpu:
    backend: auto  # auto is the first ready provider
    # threads: 2
    # precision: fp16
  timeout: {timeout}  # seconds for one inference

serving:
  port: 8080
  batch_size: {batch_size}  # maximum requests in one run
{sections}
{ending}
"""


def _port_keys(port: Port) -> dict[str, Any]:
    """Return the keys that describe an input or an output in a config."""
    keys: dict[str, Any] = {}
    if port.type.container:
        return keys
    if port.type.dtype in DTYPES:
        keys["type"] = port.type.dtype
    if port.type.shape is not None:
        keys["shape"] = [-1 if size is None else size for size in port.type.shape]
    return keys


def _is_plain_encoder(model: Path) -> bool:
    if model.stem not in _COMMON_ENCODERS:
        return False
    return pair_of(model.name, onnx_names(model.parent)) is not None


def default_name(model: Path) -> str:
    """Name a project after its file, or after the folder if that is like model.onnx."""
    if model.stem != "model" and not _is_plain_encoder(model):
        return model.stem
    folders = [folder.name for folder in model.parents if folder.name not in ("onnx", "")]
    for folder in reversed(folders):
        if folder.startswith(_HUB_CACHE_PREFIX):  # It is named like models--OWNER--NAME.
            return folder.split("--")[-1]
    return folders[0] if folders else model.stem


def _ports_text(model: Model, labels: Mapping[str, list[str]]) -> str:
    inputs = {port.name: _port_keys(port) for port in model.inputs}
    outputs = {port.name: _port_keys(port) for port in model.outputs}
    for name, output_labels in labels.items():
        outputs[name]["labels"] = output_labels
    return _PORTS.format(inputs=block(inputs, 0), outputs=block(outputs, 0))


def _transcription_text(inferred: Inferred) -> str:
    if not inferred.transcription:
        return "# transcription: {tokenizer: ./vocab.json}"
    hint = ""
    if inferred.decoder and "language" not in inferred.transcription:
        hint = "\n  # language: en  # by default, it is detected"
    return f"transcription:{hint}{block(inferred.transcription, 0)}"


def new_config(
    model: Model,
    folder: Path,
    name: str | None = None,
    job: Job | None = None,
    checkpoint: Checkpoint | None = None,
    is_checked: bool = False,
    task: str | None = None,
) -> str:
    """Return a commented config for `folder`, with what the model and its settings files say.

    The job is warned of whatever is left out. `checkpoint` and `is_checked` go to
    `infer_settings`. `task` replaces the one that is detected.
    """
    inferred = infer_settings(model, folder, job or Job(), checkpoint, is_checked, task)
    if task and task != inferred.task:
        inferred = replace(inferred, task=task, postprocessing={})
    entry = task_entry(inferred.task)
    task_line = ""
    if inferred.task:
        task_line = f"\ntask: {inline(inferred.task)}  # for gpux {entry.command} and gpux eval"
    sections = ""
    if inferred.preprocessing:
        sections += f"\npreprocessing:{block(inferred.preprocessing, 0)}\n"
    if inferred.postprocessing:
        sections += f"\npostprocessing:{block(inferred.postprocessing, 0)}\n"
    if inferred.dims:
        sections += f"\nbenchmark:{block({'dims': inferred.dims}, 0)}\n"
    decoder_line = ""
    if inferred.decoder:
        decoder_line = f"\n  decoder: {inline(path_from(folder, inferred.decoder))}"
    if entry.takes_audio:
        ending = _transcription_text(inferred)
        batch_size = 1
    elif entry.generates:
        ending = _GENERATION  # A decoder's dozens of cache tensors would fill the file.
        batch_size = 1
    else:
        ending = _ports_text(model, inferred.labels)
        batch_size = _TEXT_BATCH_SIZE if "tokenizer" in inferred.preprocessing else 1
    return _TEMPLATE.format(
        name=inline(name or default_name(model.path)),
        task=task_line,
        source=inline(path_from(folder, model.path)),
        decoder=decoder_line,
        timeout=SPEECH_TIMEOUT if entry.takes_audio else _TIMEOUT,
        batch_size=batch_size,
        sections=sections,
        ending=ending,
    )


def _corrections(port: Port, section: PortSection | None) -> dict[str, Any]:
    """Return the keys of a port that its section lacks, or has wrong."""
    keys = _port_keys(port)
    if section is None:
        return keys
    if section.type == keys.get("type"):
        keys.pop("type", None)
    if section.shape is not None and fits_shape(section.shape, port.type.shape or ()):
        keys.pop("shape", None)
    return keys


def _fill_side(
    text: str, side: str, sections: Mapping[str, PortSection], ports: Sequence[Port]
) -> str:
    """Correct the section named by `side`, which is "inputs" or "outputs"."""
    written = Document(text).data().get(side)
    if not isinstance(written, dict) or len(ports) > _MAX_PORTS_EDITED_SINGLY:
        filled = {}
        for port in ports:
            section = sections.get(port.name)
            kept = section.model_dump(exclude_unset=True) if section else {}
            filled[port.name] = kept | _corrections(port, section)
        return set_key(text, (side,), filled)
    for port in ports:
        corrections = _corrections(port, sections.get(port.name))
        if isinstance(written.get(port.name), dict):
            for key, value in corrections.items():
                text = set_key(text, (side, port.name, key), value)
        elif corrections or port.name not in written:
            text = set_key(text, (side, port.name), _port_keys(port))
    for name in written.keys() - {port.name for port in ports}:
        text = set_key(text, (side, name), None)
    return text


def fill_ports(checked: Checked) -> str:
    """Bring inputs and outputs into line with the model, keeping labels and descriptions."""
    if checked.config is None or checked.model is None:
        raise GpuxError("There is no model to fill them from.", "Correct model.source first.")
    text = _fill_side(checked.text, "inputs", checked.config.inputs, checked.model.inputs)
    return _fill_side(text, "outputs", checked.config.outputs, checked.model.outputs)


def apply_fix(checked: Checked, problem: Diagnostic) -> str:
    """Return the text with the quick fix of one of its problems applied."""
    if problem.fix is None or problem.fix.replacement is None:
        return fill_ports(checked)
    replacement = problem.fix.replacement
    if not (replacement.isspace() or replacement.isdecimal()):  # Those must not get quotes.
        replacement = inline(replacement)
    return checked.text[: problem.start] + replacement + checked.text[problem.end :]
