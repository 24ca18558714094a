"""The second depth of checks: the config against the model and the files that it names."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.paths import path_from, path_in
from gpux_tui.base.text import format_shape, listing, nearest, plural, shorten
from gpux_tui.config.diagnostics import FILL_PORTS, Fix, KeyPath, Severity
from gpux_tui.config.document import Document
from gpux_tui.config.file_checks import NO_SOURCE
from gpux_tui.config.resolve import configured_dims, declared_dims, stored_sweeps
from gpux_tui.config.schema import IMAGE_KEYS, Config, OutputSection, PortSection
from gpux_tui.config.values import PROFILES, ROLES
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, canonical_dims, free_dims, resolve_dims
from gpux_tui.model.signature.decoders import NoDecoder, read_decoder
from gpux_tui.model.types import Port
from gpux_tui.tasks.catalogue import POOLING_KEYS, TASK_SECTIONS, TASKS, task_entry

_SOURCE = ("model", "source")


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises for a name that is too long)


def _report_missing_source(document: Document, source: str, folder: Path) -> None:
    path = path_in(folder, source)
    places = filter(_exists, (folder, path.parent))
    models = {file.name: file for place in places for file in place.glob("*.onnx")}
    near = next(iter(models)) if len(models) == 1 else nearest(path.name, models)
    remedy, fix = "Put it there, or correct the path.", None
    if near:
        written = path_from(folder, models[near])
        remedy, fix = f'Did you mean "{written}"?', Fix(f'Change to "{written}"', written)
    cause = f"The model {source} does not exist."
    document.report("error", "model-missing", _SOURCE, cause, remedy, fix)


def open_source(
    document: Document, config: Config, folder: Path, read: Callable[[Path], Model]
) -> Model | None:
    if config.model.source == NO_SOURCE and document.has_errors:
        return None
    path = path_in(folder, config.model.source)
    if not _exists(path):
        _report_missing_source(document, config.model.source, folder)
        return None
    try:
        model = read(path)
    except (GpuxError, OSError) as error:
        cause, remedy = getattr(error, "cause", f"{error}."), getattr(error, "remedy", "Check it.")
        document.report("error", "model-unreadable", _SOURCE, cause, remedy)
        return None
    for problem in filter(None, (sidecar.problem for sidecar in model.sidecars)):
        document.report("error", "external-data", _SOURCE, problem.cause, problem.remedy)
    if model.custom_ops:
        cause = f"The model has custom operators: {listing(model.custom_ops)}."
        remedy = "Run it in an environment that has their library (env add --library)."
        document.report("warning", "custom-ops", _SOURCE, cause, remedy)
    return model


def check_paths(document: Document, config: Config, folder: Path) -> None:
    named: dict[KeyPath, str | None] = {
        ("runtime", "gpu", "model"): config.runtime.gpu.model,
        ("runtime", "gpu", "data"): config.runtime.gpu.data,
        ("runtime", "calibration"): config.runtime.calibration,
        ("benchmark", "input"): config.benchmark.input,
        ("benchmark", "data"): config.benchmark.data,
        ("evaluation", "data"): config.evaluation.data,
        ("generation", "chat_template"): config.generation.chat_template,
        ("tuning", "inputs"): config.tuning.inputs,
    }
    tokenizer = config.preprocessing.tokenizer
    if tokenizer and (tokenizer.startswith((".", "/")) or tokenizer.endswith(".json")):
        named["preprocessing", "tokenizer"] = tokenizer
    for index, layer in enumerate(config.postprocessing.layers):
        named["postprocessing", "layers", index] = layer
    for path, written in named.items():
        if written and not _exists(path_in(folder, written)):
            cause = f"{written} does not exist."
            document.report(
                "warning", "file-missing", path, cause, "Paths are relative to this file."
            )


def _check_port(document: Document, path: KeyPath, section: PortSection, port: Port) -> None:
    actual = port.type
    if section.type and section.type != actual.dtype and actual.dtype != "unknown":
        cause = f'"{port.name}" is {actual.dtype} in the model, not {section.type}.'
        fix = Fix(f"Change to {actual.dtype}", actual.dtype)
        document.report("error", "dtype", (*path, "type"), cause, f"Write {actual.dtype}.", fix)
    shape = section.shape
    if shape is not None and actual.shape is not None and not actual.container:
        remedy = f"The model's shape is {format_shape(actual.shape)}."
        if len(shape) != len(actual.shape):
            cause = f'"{port.name}" has {plural(len(actual.shape), "dimension")}, not {len(shape)}.'
            document.report("error", "rank", (*path, "shape"), cause, remedy, FILL_PORTS)
            return
        for axis, (written, fixed) in enumerate(zip(shape, actual.shape, strict=True)):
            if isinstance(fixed, int) and written != fixed:
                cause = f'Axis {axis} of "{port.name}" is fixed at {fixed}.'
                fix = Fix(f"Change to {fixed}", str(fixed))
                place = (*path, "shape", axis)
                severity: Severity = "error" if isinstance(written, int) else "warning"
                document.report(severity, "dimension", place, cause, remedy, fix)
    classes = actual.shape[-1] if actual.shape else None
    labels = section.labels if isinstance(section, OutputSection) else None
    if labels and (classes, len(labels)) == (1, 2):  # one score, for the second of two classes
        return
    if labels and isinstance(classes, int) and classes != len(labels) and "float" in actual.dtype:
        cause = f'"{port.name}" has {classes} classes, but {plural(len(labels), "label")}.'
        document.report(
            "error", "labels", (*path, "labels"), cause, "Give one label for each class."
        )


def _check_ports(
    document: Document, side: str, sections: Mapping[str, PortSection], ports: Sequence[Port]
) -> None:
    by_name = {port.name: port for port in ports}
    omitted = [name for name in by_name if name not in sections]
    known = omitted or list(by_name)
    for name, section in sections.items():
        if name in by_name:
            _check_port(document, (side, name), section, by_name[name])
        else:
            cause = f'The model has no {side[:-1]} "{name}".'
            code = f"unknown-{side[:-1]}"
            document.report_unknown(
                "error", code, (side, name), cause, name, known, True, FILL_PORTS
            )
    if sections and omitted:
        cause = f"The model also has the {side} {listing(omitted)}."
        remedy = f"List them, or leave {side} out to take them all from the model."
        document.report("warning", f"omitted-{side[:-1]}", (side,), cause, remedy, FILL_PORTS, True)


def _check_dims(document: Document, config: Config, model: Model) -> None:
    seen: Dims = {}
    for port in model.inputs:
        for name, size in declared_dims(config, port).items():
            if seen.setdefault(name, size) != size:
                cause = f"{name} is {size} here, but {seen[name]} in another input."
                path = ("inputs", port.name, "shape")
                document.report(
                    "error", "dimension", path, cause, "Use the same size in every input."
                )
    tables: dict[KeyPath, Dims] = {
        ("benchmark", "dims"): {name: sizes[0] for name, sizes in stored_sweeps(config).items()},
        ("runtime", "fixed_dims"): config.runtime.fixed_dims,
    }
    known = free_dims(model.inputs)
    ports = {port.name: port for port in model.inputs}
    named = {size for port in model.inputs for size in port.type.shape or ()}
    for table, dims in tables.items():
        for name, size in dims.items():
            if name in named:
                continue
            # Any other name is an input's, alone or with an axis, so no other input matters.
            meant = [ports[each] for each in (name, name.rpartition(".")[0]) if each in ports]
            try:
                canonical_dims(meant, {name: size})
            except InputError as error:
                place = (*table, name)
                document.report_unknown(
                    "error", "unknown-dimension", place, error.cause, name, known, True
                )


def _check_profiles(document: Document, config: Config, model: Model) -> None:
    """TensorRT wants all three shapes, for every dynamic input."""
    section = ("runtime", "tensorrt")
    profiles = {name: getattr(config.runtime.tensorrt, name) for name in PROFILES}
    if not any(profiles.values()):
        return
    ports = {port.name: port.type for port in model.inputs}
    known = list(ports)
    for profile, shapes in profiles.items():
        if lacking := [name for name, t in ports.items() if t.sizes is None and name not in shapes]:
            cause = f"{profile} has no shape for {listing(lacking)}."
            remedy = "Give min, opt and max shapes for every dynamic input."
            document.report("error", "profile", (*section, profile), cause, remedy, at_key=True)
        for name, shape in shapes.items():
            path = (*section, profile, name)
            if name not in ports:
                cause = f'The model has no input "{name}".'
                document.report_unknown("error", "profile", path, cause, name, known, True)
            elif (actual := ports[name].shape) is not None and (
                len(actual) != len(shape)
                or any(isinstance(a, int) and a != b for a, b in zip(actual, shape, strict=True))
            ):
                remedy = f"The model's shape is {format_shape(actual)}."
                document.report(
                    "error", "profile", path, f'This shape does not fit "{name}".', remedy
                )
    for name in ports:
        axes = zip(*(shapes.get(name, []) for shapes in profiles.values()), strict=False)
        if any(not least <= usual <= most for least, usual, most in axes):
            cause = f'The shapes of "{name}" are out of order.'
            path = (*section, "opt_shapes", name)
            document.report("error", "profile", path, cause, "Keep min ≤ opt ≤ max on each axis.")


def _check_effects(document: Document, config: Config, model: Model) -> None:
    def idle(path: KeyPath, why: str) -> None:
        cause = f"{'.'.join(map(str, path))} has no effect: {why}."
        document.report("info", "no-effect", path, cause, "You can remove it.", at_key=True)

    written = config.preprocessing.model_fields_set
    shapes = [port.type.shape for port in model.inputs]
    if not any(shape is None or len(shape) in (3, 4) for shape in shapes):
        for name in sorted(written & IMAGE_KEYS):
            idle(("preprocessing", name), "the model has no image input")
    if "tokenizer" in written and not any(port.may_hold_ids for port in model.inputs):
        idle(("preprocessing", "tokenizer"), "the model takes no token ids")
    task = task_entry(config.task)
    for section in sorted(TASK_SECTIONS - set(task.sections)):
        for name in sorted(getattr(config, section).model_fields_set):
            idle((section, name), f"the task is {config.task or 'not set'}")
    used = {*task.postprocessing, "unsupported"} if config.task else set()
    if "layers" in used and config.postprocessing.layers:
        used = used | set(POOLING_KEYS)
    for name in sorted(config.postprocessing.model_fields_set - used):
        idle(("postprocessing", name), f"the task is {config.task or 'not set'}")
    if config.evaluation.max_kl is not None and not task.gives_probabilities:
        idle(("evaluation", "max_kl"), f"the task {config.task} gives no probabilities")
    batched = resolve_dims(model.inputs, {}, 2) != resolve_dims(model.inputs, {}, 1)
    for section in ("runtime", "serving"):
        if getattr(config, section).batch_size > 1 and not batched:
            idle((section, "batch_size"), "the model has no dynamic batch dimension")
    if batched and config.runtime.batch_size > 1 and not document.has_errors:
        dims = configured_dims(config, model)
        if resolve_dims(model.inputs, dims, 2) == resolve_dims(model.inputs, dims, 1):
            idle(("runtime", "batch_size"), "an input's shape or benchmark.dims sets the batch")


def _check_steps(document: Document, config: Config) -> None:
    prompts, default = config.preprocessing.prompts, config.preprocessing.default_prompt
    if default is not None and default not in prompts:
        cause = f'There is no prompt "{shorten(default)}".'
        path = ("preprocessing", "default_prompt")
        document.report_unknown("error", "unknown-value", path, cause, default, list(prompts))
    for section in ("preprocessing", "postprocessing"):
        key, written = document.find((section, "unsupported"))
        # The reasons after the written ones are misspelt keys, which have been reported.
        count = len(written.items or ()) if key and key.text == "unsupported" else 0
        for index, reason in enumerate(getattr(config, section).unsupported[:count]):
            remedy = "Predictions are refused until you set this right and delete the entry."
            place = (section, "unsupported", index)
            document.report("warning", "unsupported", place, reason, remedy)


def _check_task(document: Document, config: Config, model: Model) -> None:
    outputs, output = [port.name for port in model.outputs], config.postprocessing.output
    if output is not None and output not in outputs:
        cause, path = f'The model has no output "{output}".', ("postprocessing", "output")
        document.report_unknown("error", "unknown-output", path, cause, output, outputs)
    if task_entry(config.task).generates:
        try:
            read_decoder(model)
        except NoDecoder as error:
            document.report("error", "task", ("task",), error.cause, error.remedy)
    roles = [*ROLES, *(port.name for port in model.inputs)]
    for role in config.evaluation.columns:
        if role not in roles:
            cause = f'"{role}" is neither a kind of column nor an input.'
            place = ("evaluation", "columns", role)
            document.report_unknown("error", "unknown-input", place, cause, role, roles, True)
    if config.evaluation.data and not config.task and not document.has_errors:
        cause, remedy = "evaluation needs a task.", f"Set task to one of: {', '.join(TASKS)}."
        document.report("error", "missing-key", ("evaluation",), cause, remedy, at_key=True)
    if config.benchmark.data and config.benchmark.input:
        cause, remedy = (
            "bench uses benchmark.data and ignores benchmark.input.",
            "Remove one of the two keys.",
        )
        document.report("info", "no-effect", ("benchmark", "input"), cause, remedy, at_key=True)


def check_model(document: Document, config: Config, model: Model) -> None:
    _check_ports(document, "inputs", config.inputs, model.inputs)
    _check_ports(document, "outputs", config.outputs, model.outputs)
    _check_dims(document, config, model)
    _check_profiles(document, config, model)
    _check_task(document, config, model)
    _check_steps(document, config)
    _check_effects(document, config, model)
