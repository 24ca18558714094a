"""The guard that keeps an output from replacing a file that a command or its project reads."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH110, PTH112, PTH113, PTH116

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import data_path
from gpux_tui.base.paths import path_in, without_part
from gpux_tui.config.resolve import configured_target
from gpux_tui.config.schema import Config
from gpux_tui.config.task_code import read_task_code
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.location import peek
from gpux_tui.project.project import Project
from gpux_tui.project.shared_folder import CASES, builds_in, configs_in
from gpux_tui.project.speech_files import speech_files
from gpux_tui.project.trust import consent_file
from gpux_tui.providers.targets import Target, parse_target
from gpux_tui.tasks.catalogue import is_task_file

# This is a file or a folder of files, and the words that tell the user what it is.
Read = tuple[Path, str]
_Identity = tuple[int, int]  # The device and the inode are the same for every name of a file.
_STDIN = "-"
_CHOOSE_ANOTHER = "Choose another name for the output."
_MODEL_SUFFIXES = (".onnx", ".ort", ".onnx.data", ".onnx_data")
# COCO's JSON is an object that lists images, annotations and categories, in any order.
_COCO_START = re.compile(rb'[^[{]*\{\s*"(info|licenses|type|images|annotations|categories)"')
_COCO_KEY = re.compile(rb'"(file_name|image_id|segmentation|supercategory)"\s*:')
# These are the first bytes of the formats of audio that are read.
_AUDIO_START = re.compile(
    rb"(RIFF|RF64)....WAVE|riff\x2e\x91|FORM....AIF|....ftyp|fLaC|OggS|caff\x00|\.snd\x00|#!AMR"
    rb"|NIST_1A|ID3[\x02-\x04]|\xff[\xe2\xe3\xf1-\xf3\xf9-\xfb]|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75",
    re.DOTALL,
)
_HEAD_BYTES = 2**16


def protect(
    output: Path | None,
    project: Project | None = None,
    *,
    inputs: Iterable[str | None] = (),
    targets: Iterable[Target | str | None] = (),
    reads: Iterable[Read] = (),
    is_model: bool = False,
) -> None:
    """Raise a GpuxError if writing `output` would replace a file that is read, or is a folder.

    Call it before the long work starts. No flag overrides it. Files are compared by identity, so
    a link, a relative path or another letter case is the same file. It does nothing for None.

    `project` protects its model, weights and config, every file that the config names, its test
    cases and builds, and the same for the other configs beside it, here, or above the output.
    `inputs` are the command's inputs as typed: a file, `@file`, a folder, `-`, or plain values.
    `targets` are the command's targets, for their `model=` files.
    `reads` are any other files that it reads.
    `is_model` says that the output is an ONNX file, whose weights may go to `OUTPUT.data`. Any
    other output replaces no ONNX file, whoever reads it. None replaces COCO's annotations or a
    recording.
    """
    if output is None:
        return
    written = [output]
    if is_model:
        written.append(Path(f"{output}.data"))
    existing = _existing_files(written)
    if not existing:
        return
    real_output = Path(os.path.realpath(output))
    folders = [Path.cwd(), project.folder] if project else [Path.cwd()]
    protected = [*reads, *_input_files(inputs, folders), *_target_files(targets, folders)]
    if project:
        protected.extend(_project_files(project, real_output.parent))
    for path, role in protected:
        if replaced := _first_among(path, existing):
            subject = str(output)
            if replaced != output:
                subject = f"{replaced}, where the weights of {output} go,"
            raise GpuxError(f"{subject} is {role}, so it cannot be overwritten.", _CHOOSE_ANOTHER)
    if not is_model and real_output.name.lower().endswith(_MODEL_SUFFIXES):
        cause = f"{output} is a model's file, so it cannot be overwritten."
        raise GpuxError(cause, _CHOOSE_ANOTHER)
    if _holds_coco_labels(real_output):
        cause = f"{output} holds the labels of images, so it cannot be overwritten."
        raise GpuxError(cause, _CHOOSE_ANOTHER)
    # A table names its recordings, so no command need have named this one.
    if _AUDIO_START.match(_head_of(real_output)):
        raise GpuxError(f"{output} is a recording, so it cannot be overwritten.", _CHOOSE_ANOTHER)


def _head_of(path: Path) -> bytes:
    """Return the start of an ordinary file, or nothing if it cannot be read."""
    if not os.path.isfile(path):
        return b""
    with suppress(OSError), path.open("rb") as file:
        return file.read(_HEAD_BYTES)
    return b""


def _holds_coco_labels(path: Path) -> bool:
    """A folder of images finds its labels by itself, so no command need have named them."""
    if path.suffix.lower() != ".json":
        return False
    head = _head_of(path)
    return bool(_COCO_START.match(head) and _COCO_KEY.search(head))


def protect_config(project: Project) -> None:
    """Raise if a project's config has come to name another model since the project was opened."""
    config_path = project.location.config_path
    for key, model in zip(("source", "decoder"), project.model.pieces, strict=False):
        name = peek(config_path, "model", key)
        if not name:
            continue
        named_model = project.path(name.replace("\\", "/"))
        if _identity(named_model) != _identity(model.path):
            raise GpuxError(
                f"{config_path} names {name}, but these settings are for {model.path.name}.",
                "Nothing was saved; run the command again.",
            )


def _identity(file: Path | int) -> _Identity | None:
    """Return the identity of an ordinary file, given its path or descriptor, and otherwise None."""
    with suppress(OSError, ValueError):  # Typed text need not be a possible path.
        # Writers make missing folders, so new/../model.onnx does reach model.onnx.
        real = file if isinstance(file, int) else os.path.realpath(file)
        if os.path.isfile(real):
            status = os.stat(real)
            return status.st_dev, status.st_ino
    return None


def _existing_files(outputs: list[Path]) -> dict[_Identity, Path]:
    """Return the outputs that exist already, and raise if one of them is a folder."""
    existing = {}
    for path in outputs:
        if os.path.isdir(os.path.realpath(path)):
            raise GpuxError(f"{path} is a folder.", "Name a file to write.")
        if identity := _identity(path):
            existing[identity] = path
    return existing


def _first_among(path: Path, outputs: dict[_Identity, Path]) -> Path | None:
    """Return the first output that is the file at `path`, or is a file in that folder."""
    for file in _files_at(without_part(path)):
        identity = _identity(file)
        if identity in outputs:
            return outputs[identity]
    return None


def _files_at(path: Path) -> Iterator[Path | int]:
    if path == Path(_STDIN):
        with suppress(OSError, ValueError, AttributeError):  # There may be no real stdin.
            yield sys.stdin.fileno()
    elif os.path.isdir(path):
        yield from path.rglob("*")
    else:
        yield path


def _find_file(typed: str, folders: list[Path]) -> Path:
    """Look for a file as `Project.find_file` does, given text that may be no path at all."""
    paths = [path_in(folder, typed) for folder in folders]
    for path in paths:
        if os.path.exists(without_part(path)):
            return path
    return paths[0]


def _input_files(inputs: Iterable[str | None], folders: list[Path]) -> Iterator[Read]:
    role = "an input of this command"
    for typed in inputs:
        if not typed:
            continue
        for name in (typed, typed.strip().removeprefix("@")):
            if name == _STDIN:
                yield Path(_STDIN), role
            elif name:
                yield _find_file(name, folders), role


def _target_files(targets: Iterable[Target | str | None], folders: list[Path]) -> Iterator[Read]:
    for target in targets:
        if not target:
            continue
        if isinstance(target, str):
            try:
                target = parse_target(target)
            except GpuxError:  # A mistyped target is reported where it is used.
                continue
        for name in target.stand_ins:
            yield from _model_files_at(_find_file(name, folders), f"the model of {target}")
        if target.data:
            yield _find_file(target.data, folders), f"the data of {target}"


def model_files(model: Model, role: str = "the model itself") -> list[Read]:
    files = []
    for piece in model.pieces:
        files.append((piece.path, role))
        for sidecar in piece.sidecars:
            files.append((sidecar.path, f"the external weights of {piece.path.name}"))
    return files


def _model_files_at(path: Path, role: str) -> list[Read]:
    try:
        return model_files(read_model(path), role)
    except (GpuxError, OSError):
        return [(path, role)]


def config_files(folder: Path) -> list[Read]:
    return [(path, "a project's config") for path, _ in configs_in(folder)]


def _named_files(config: Config, config_path: Path) -> Iterator[Read]:
    """Yield every file that a config names."""
    folder = config_path.parent
    stand_ins = configured_target(config.runtime.gpu).stand_ins
    for model in (config.model.source, config.model.decoder, *stand_ins):
        if model:
            yield from _model_files_at(path_in(folder, model), f"a model of {config_path.name}")
    yield from _target_files(config.benchmark.targets, [folder])
    files_by_role = {
        "the benchmark's input": config.benchmark.input,
        "the benchmark's data": config.benchmark.data,
        "the evaluation data": config.evaluation.data,
        "calibration data": config.runtime.calibration,
        "the variant's data": config.runtime.gpu.data,
        "the chat template": config.generation.chat_template,
        "a tuning input": config.tuning.inputs,
    }
    for role, file in files_by_role.items():
        if file:
            yield path_in(folder, file), f"{role} of {config_path.name}"
    for task_file in _task_files(config, folder):
        yield task_file, f"a file of the task of {config_path.name}"
    for layer in config.postprocessing.layers:
        yield path_in(folder, layer), f"a layer of {config_path.name}"
    for tokenizer in _tokenizer_files(config, folder):
        yield tokenizer, "the tokenizer"
    for speech_file in speech_files(config, folder).values():
        yield speech_file, "one of the tokenizer's files"


def _task_files(config: Config, folder: Path) -> Iterator[Path]:
    if config.task is None or not is_task_file(config.task):
        return
    path = path_in(folder, config.task)
    yield path
    with suppress(GpuxError, OSError):
        code = read_task_code(path, [path_in(folder, name) for name in config.task_files])
        yield from code.sources
        yield from code.data_files


def _tokenizer_files(config: Config, folder: Path) -> Iterator[Path]:
    if config.preprocessing.tokenizer:
        paths = [path_in(folder, config.preprocessing.tokenizer)]
    else:
        paths = list(path_in(folder, config.model.source).parents[:2])
    for path in paths:
        if os.path.isdir(path):
            yield from path.glob("tokenizer*.json")
        else:
            yield path


def _project_files(project: Project, output_folder: Path) -> Iterator[Read]:
    """Yield the files of a project, and of the projects beside it, here, or above the output."""
    config_path = project.location.config_path
    yield from model_files(project.model)
    yield config_path, "the project's config"
    yield from _named_files(project.config, config_path)
    yield from _files_of_projects_in([project.folder], skipped_config=config_path)
    yield from files_nearby(output_folder, skipped_config=config_path)


def files_nearby(output_folder: Path, skipped_config: Path | None = None) -> Iterator[Read]:
    """Yield the user's settings, and the files of the projects here or above an output."""
    yield data_path("environments.json"), "the list of environments"
    yield data_path("hosts.json"), "the list of machines"
    yield consent_file(), "the list of trusted files"
    folders = [Path.cwd(), output_folder, *output_folder.parents]
    yield from _files_of_projects_in(folders, skipped_config)


def _files_of_projects_in(folders: list[Path], skipped_config: Path | None) -> Iterator[Read]:
    for folder in dict.fromkeys(folders):
        yield folder / CASES, "a test case"
        for builds in builds_in(folder):
            yield builds, "a stored build"
        for path, config in configs_in(folder):
            yield path, "a project's config"
            if config and path != skipped_config:
                yield from _named_files(config, path)
