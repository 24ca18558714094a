"""Config text made from a model: a whole commented file, its ports, and quick fixes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.paths import path_from
from gpux_tui.config.checkpoint import Checkpoint
from gpux_tui.config.checks import Checked
from gpux_tui.config.diagnostics import Diagnostic
from gpux_tui.config.document import Document
from gpux_tui.config.edits import block, inline, set_key
from gpux_tui.config.inference import infer_settings
from gpux_tui.config.schema import PortSection
from gpux_tui.config.values import DTYPES
from gpux_tui.model.reading import Model
from gpux_tui.model.types import Port
from gpux_tui.tasks.catalogue import task_entry

_TEXT_BATCH = 32  # short texts gain most from a batch, and serving.batch_tokens bounds long ones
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
  source: {source}  # relative to this file

runtime:
  gpu:
    backend: auto  # auto is the first ready provider
    # threads: 2
    # precision: fp16
  timeout: 30  # seconds for one inference

serving:
  port: 8080
  batch_size: {batch_size}  # maximum requests in one run
{sections}
{ports}
"""


def _describe(port: Port) -> dict[str, Any]:
    if port.type.container:
        return {}
    described: dict[str, Any] = {"type": port.type.dtype} if port.type.dtype in DTYPES else {}
    if port.type.shape is not None:
        described["shape"] = [-1 if size is None else size for size in port.type.shape]
    return described


def default_name(model: Path) -> str:
    """The file's name; for the many that are called model.onnx, their folder's."""
    folders = [folder.name for folder in model.parents if folder.name not in ("onnx", "")]
    for folder in folders:
        if folder.startswith("models--"):  # the Hugging Face cache
            folders = [folder.split("--")[-1]]
    return folders[0] if model.stem == "model" and folders else model.stem


def new_config(
    model: Model,
    folder: Path,
    name: str | None = None,
    job: Job | None = None,
    checkpoint: Checkpoint | None = None,
    is_checked: bool = False,
) -> str:
    """With what the model and its settings files say. `job` is warned of what is left out."""
    found = infer_settings(model, folder, job or Job(), checkpoint, is_checked)
    inputs = {port.name: _describe(port) for port in model.inputs}
    outputs = {port.name: _describe(port) for port in model.outputs}
    for output, labels in found.labels.items():
        outputs[output]["labels"] = labels
    sections = {"preprocessing": found.preprocessing, "postprocessing": found.postprocessing}
    ports = _PORTS.format(inputs=block(inputs, 0), outputs=block(outputs, 0))
    task = task_entry(found.task)
    batch_size = _TEXT_BATCH if "tokenizer" in found.preprocessing else 1
    if task.generates:
        # A decoder's dozens of cache tensors would fill the file.
        ports = _GENERATION
        batch_size = 1
    return _TEMPLATE.format(
        task=f"\ntask: {found.task}  # for gpux {task.command} and gpux eval" if found.task else "",
        sections="".join(f"\n{key}:{block(keys, 0)}\n" for key, keys in sections.items() if keys),
        batch_size=batch_size,
        name=inline(name or default_name(model.path)),
        source=inline(path_from(folder, model.path)),
        ports=ports,
    )


def _fits(written: list[Any], actual: list[Any]) -> bool:
    pairs = zip(written, actual, strict=False)
    return len(written) == len(actual) and all(
        a == b or b == -1 or isinstance(b, str) for a, b in pairs
    )


def _corrections(port: Port, section: PortSection | None) -> dict[str, Any]:
    wanted = _describe(port)
    if section and section.type == wanted.get("type"):
        wanted.pop("type", None)
    if section and section.shape is not None and _fits(section.shape, wanted.get("shape", [])):
        wanted.pop("shape", None)
    return wanted


def fill_ports(checked: Checked) -> str:
    """Bring inputs and outputs into line with the model, keeping labels and descriptions."""
    if checked.config is None or checked.model is None:
        raise GpuxError("There is no model to fill them from.", "Correct model.source first.")
    text = checked.text
    for side in ("inputs", "outputs"):
        sections: Mapping[str, PortSection] = getattr(checked.config, side)
        ports = {port.name: port for port in getattr(checked.model, side)}
        written = Document(text).data().get(side)
        if not isinstance(written, dict) or len(ports) > 50:  # one edit for each is slow
            kept = {k: v.model_dump(exclude_unset=True) for k, v in sections.items()}
            filled = {
                k: kept.get(k, {}) | _corrections(v, sections.get(k)) for k, v in ports.items()
            }
            text = set_key(text, (side,), filled)
            continue
        for name, port in ports.items():
            corrections = _corrections(port, sections.get(name))
            if isinstance(written.get(name), dict):
                for key, value in corrections.items():
                    text = set_key(text, (side, name, key), value)
            elif corrections or name not in written:
                text = set_key(text, (side, name), _describe(port))
        for name in written.keys() - ports.keys():
            text = set_key(text, (side, name), None)
    return text


def apply_fix(checked: Checked, problem: Diagnostic) -> str:
    if problem.fix is None or problem.fix.replacement is None:
        return fill_ports(checked)
    new = problem.fix.replacement
    if not (new.isspace() or new.isdecimal()):
        new = inline(new)
    return checked.text[: problem.start] + new + checked.text[problem.end :]
