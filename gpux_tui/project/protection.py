"""The guard that keeps an output from replacing a file that a command or its project reads."""

# Unlike Path's, the tests of os.path never raise, whatever text they are given.
# ruff: noqa: PTH112, PTH113, PTH116

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.home import data_path
from gpux_tui.base.paths import path_in
from gpux_tui.config.schema import Config
from gpux_tui.model.reading import Model, read_model
from gpux_tui.project.location import peek
from gpux_tui.project.project import Project
from gpux_tui.project.shared_folder import CASES, builds_in, configs_in
from gpux_tui.providers.targets import Target, parse_target

Read = tuple[Path, str]  # a file or a folder of files, and what it is to the user
_MODEL_SUFFIXES = (".onnx", ".ort", ".onnx.data", ".onnx_data")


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
    other output replaces no ONNX file, whoever reads it.
    """
    if output is None:
        return
    written = [output, Path(f"{output}.data")] if is_model else [output]
    for path in written:
        if os.path.isdir(os.path.realpath(path)):
            raise GpuxError(f"{path} is a folder.", "Name a file to write.")
    existing = {identity: path for path in written if (identity := _identity(path))}
    if not existing:
        return
    folders = [Path.cwd(), project.folder] if project else [Path.cwd()]
    protected = [*reads, *_typed_files(inputs, folders), *_target_files(targets, folders)]
    if project:
        protected += _project_files(project, Path(os.path.realpath(output)).parent)
    for place, role in protected:
        for file in _files_at(place):
            if replaced := existing.get(_identity(file) or (0, 0)):
                weights = "" if replaced == output else f", where the weights of {output} go,"
                raise GpuxError(
                    f"{replaced}{weights} is {role}, so it cannot be overwritten.",
                    "Choose another name for the output.",
                )
    if not is_model and os.path.realpath(output).lower().endswith(_MODEL_SUFFIXES):
        cause = f"{output} is a model's file, so it cannot be overwritten."
        raise GpuxError(cause, "Choose another name for the output.")


def protect_config(project: Project) -> None:
    """Before settings are saved in a config, which may have become another model's meanwhile."""
    path = project.location.config_path
    source = peek(path, "model", "source")
    if source and _identity(project.path(source.replace("\\", "/"))) != _identity(
        project.model.path
    ):
        raise GpuxError(
            f"{path} names {source}, but these settings are for {project.model.path.name}.",
            "Nothing was saved; run the command again.",
        )


def _identity(file: Path | int) -> tuple[int, int] | None:
    """The same for every name of one ordinary file."""
    with suppress(OSError, ValueError):  # typed text need not be a possible path
        # Writers make missing folders, so new/../model.onnx does reach model.onnx.
        real = file if isinstance(file, int) else os.path.realpath(file)
        if os.path.isfile(real):
            status = os.stat(real)
            return status.st_dev, status.st_ino
    return None


def _files_at(place: Path) -> Iterator[Path | int]:
    if place == Path("-"):
        with suppress(OSError, ValueError, AttributeError):  # there may be no real stdin
            yield sys.stdin.fileno()
    elif os.path.isdir(place):
        yield from place.rglob("*")
    else:
        yield place


def _found(typed: str, folders: list[Path]) -> Path:
    """As `Project.find_file`, for text that may be no path at all."""
    paths = [path_in(folder, typed) for folder in folders]
    return next(filter(os.path.exists, paths), paths[0])


def _typed_files(inputs: Iterable[str | None], folders: list[Path]) -> Iterator[Read]:
    for typed in filter(None, inputs):
        for name in filter(None, {typed, typed.strip().removeprefix("@")}):
            yield Path(name) if name == "-" else _found(name, folders), "an input of this command"


def _target_files(targets: Iterable[Target | str | None], folders: list[Path]) -> Iterator[Read]:
    for given in filter(None, targets):
        with suppress(GpuxError):  # a mistyped target is reported where it is used
            target = parse_target(given) if isinstance(given, str) else given
            if named := target.model:
                yield from _stored_model_files(_found(named, folders), f"the model of {target}")
            if target.data:
                yield _found(target.data, folders), f"the data of {target}"


def model_files(model: Model, role: str = "the model itself") -> list[Read]:
    weights = f"the external weights of {model.path.name}"
    return [(model.path, role), *((sidecar.path, weights) for sidecar in model.sidecars)]


def _stored_model_files(path: Path, role: str) -> list[Read]:
    try:
        return model_files(read_model(path), role)
    except (GpuxError, OSError):
        return [(path, role)]


def config_files(folder: Path) -> list[Read]:
    return [(path, "a project's config") for path, _ in configs_in(folder)]


def _named_files(config: Config, config_path: Path) -> Iterator[Read]:
    folder, of = config_path.parent, f"of {config_path.name}"
    model = path_in(folder, config.model.source)
    for written in filter(None, (config.model.source, config.runtime.gpu.model)):
        yield from _stored_model_files(path_in(folder, written), f"a model {of}")
    yield from _target_files(config.benchmark.targets, [folder])
    named = {
        "the benchmark's input": config.benchmark.input,
        "the benchmark's data": config.benchmark.data,
        "the evaluation data": config.evaluation.data,
        "calibration data": config.runtime.calibration,
        "the variant's data": config.runtime.gpu.data,
        "the chat template": config.generation.chat_template,
        "a tuning input": config.tuning.inputs,
    }
    yield from ((path_in(folder, name), f"{role} {of}") for role, name in named.items() if name)
    yield from ((path_in(folder, name), f"a layer {of}") for name in config.postprocessing.layers)
    tokenizer = config.preprocessing.tokenizer
    for place in [path_in(folder, tokenizer)] if tokenizer else model.parents[:2]:
        files = place.glob("tokenizer*.json") if os.path.isdir(place) else [place]
        yield from ((file, "the tokenizer") for file in files)


def _project_files(project: Project, output_folder: Path) -> Iterator[Read]:
    own = project.location.config_path
    yield from model_files(project.model)
    yield own, "the project's config"
    yield from _named_files(project.config, own)
    yield data_path("environments.json"), "the list of environments"
    for folder in dict.fromkeys(
        [project.folder, Path.cwd(), output_folder, *output_folder.parents]
    ):
        yield folder / CASES, "a test case"
        yield from ((builds, "a stored build") for builds in builds_in(folder))
        for path, config in configs_in(folder):
            yield path, "a project's config"
            if config and path != own:
                yield from _named_files(config, path)
