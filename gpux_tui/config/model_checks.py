"""Checks of a config against its model."""

from collections.abc import Mapping, Sequence

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.text import format_shape, listing, plural, shorten
from gpux_tui.config.diagnostics import FILL_PORTS, Fix, KeyPath, Severity
from gpux_tui.config.document import Document
from gpux_tui.config.image_size import require_resizable
from gpux_tui.config.resolve import declared_dims, fits_shape, stored_sweeps
from gpux_tui.config.schema import Config, OutputSection, PortSection
from gpux_tui.config.task_code import TaskCode
from gpux_tui.config.values import PROFILES, ROLES
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes.dimensions import Dims, canonical_dims, free_dims
from gpux_tui.model.signature.decoders import NoDecoder, read_decoder
from gpux_tui.model.types import Port
from gpux_tui.tasks.catalogue import TASKS, is_task_file, task_entry

_TENSORRT = ("runtime", "tensorrt")

_Shape = Sequence[int | str | None]


def check_model(
    document: Document, config: Config, model: Model, task_code: TaskCode | None
) -> None:
    _check_ports(document, "inputs", config.inputs, model.inputs)
    _check_ports(document, "outputs", config.outputs, model.outputs)
    _check_shared_dims(document, config, model)
    _check_dim_names(document, config, model)
    _check_profiles(document, config, model)
    _check_size(document, config, model)
    _check_task(document, config, model)
    _check_evaluation(document, config, model)
    _check_steps(document, config, task_code)


def _check_ports(
    document: Document, side: str, sections: Mapping[str, PortSection], ports: Sequence[Port]
) -> None:
    """Check the section named by `side`, which is "inputs" or "outputs"."""
    noun = side.removesuffix("s")
    by_name = {port.name: port for port in ports}
    omitted = [name for name in by_name if name not in sections]
    candidates = omitted or list(by_name)
    for name, section in sections.items():
        path = (side, name)
        if name in by_name:
            _check_port(document, path, section, by_name[name])
            continue
        cause = f'The model has no {noun} "{name}".'
        code = f"unknown-{noun}"
        document.report_unknown(
            "error", code, path, cause, name, candidates, at_key=True, fallback_fix=FILL_PORTS
        )
    if sections and omitted:
        cause = f"The model also has the {side} {listing(omitted)}."
        remedy = f"List them, or leave {side} out to take them all from the model."
        code = f"omitted-{noun}"
        document.report("warning", code, (side,), cause, remedy, FILL_PORTS, at_key=True)


def _check_port(document: Document, path: KeyPath, section: PortSection, port: Port) -> None:
    dtype = port.type.dtype
    if section.type and section.type != dtype and dtype != "unknown":
        cause = f'"{port.name}" is {dtype} in the model, not {section.type}.'
        fix = Fix(f"Change to {dtype}", dtype)
        document.report("error", "dtype", (*path, "type"), cause, f"Write {dtype}.", fix)
    model_shape = port.type.shape
    if section.shape is not None and model_shape is not None and not port.type.container:
        _check_shape(document, (*path, "shape"), port.name, section.shape, model_shape)
        if len(section.shape) != len(model_shape):
            return
    if isinstance(section, OutputSection) and section.labels:
        _check_labels(document, (*path, "labels"), section.labels, port)


def _check_shape(
    document: Document, path: KeyPath, name: str, shape: _Shape, model_shape: _Shape
) -> None:
    remedy = f"The model's shape is {format_shape(model_shape)}."
    if len(shape) != len(model_shape):
        cause = f'"{name}" has {plural(len(model_shape), "dimension")}, not {len(shape)}.'
        document.report("error", "rank", path, cause, remedy, FILL_PORTS)
        return
    for axis, (size, model_size) in enumerate(zip(shape, model_shape, strict=True)):
        if isinstance(model_size, int) and size != model_size:
            severity: Severity = "error" if isinstance(size, int) else "warning"
            cause = f'Axis {axis} of "{name}" is fixed at {model_size}.'
            fix = Fix(f"Change to {model_size}", str(model_size))
            document.report(severity, "dimension", (*path, axis), cause, remedy, fix)


def _check_labels(document: Document, path: KeyPath, labels: list[str], port: Port) -> None:
    class_count = port.type.shape[-1] if port.type.shape else None
    if not isinstance(class_count, int) or "float" not in port.type.dtype:
        return
    if class_count == 1 and len(labels) == 2:  # The one score is for the second of two classes.
        return
    if class_count != len(labels):
        cause = f'"{port.name}" has {class_count} classes, but {plural(len(labels), "label")}.'
        document.report("error", "labels", path, cause, "Give one label for each class.")


def _check_shared_dims(document: Document, config: Config, model: Model) -> None:
    """Check that the inputs which share a dimension give it the same size."""
    first_sizes: Dims = {}
    for port in model.inputs:
        for name, size in declared_dims(config, port).items():
            first_size = first_sizes.setdefault(name, size)
            if size != first_size:
                path = ("inputs", port.name, "shape")
                cause = f"{name} is {size} here, but {first_size} in another input."
                remedy = "Use the same size in every input."
                document.report("error", "dimension", path, cause, remedy)


def _check_dim_names(document: Document, config: Config, model: Model) -> None:
    sizes: dict[tuple[str, str, str], int] = {}
    for name, sweep in stored_sweeps(config).items():
        sizes["benchmark", "dims", name] = sweep[0]
    for name, size in config.runtime.fixed_dims.items():
        sizes["runtime", "fixed_dims", name] = size

    known = free_dims(model.inputs)
    ports = {port.name: port for port in model.inputs}
    model_dims = {dim for port in model.inputs for dim in port.type.shape or ()}
    for path, size in sizes.items():
        name = path[-1]
        if name in model_dims:
            continue
        # Any other name is an input's, alone or with an axis, so no other input matters.
        without_axis = name.rpartition(".")[0]
        inputs = [ports[candidate] for candidate in (name, without_axis) if candidate in ports]
        try:
            canonical_dims(inputs, {name: size})
        except InputError as error:
            document.report_unknown(
                "error", "unknown-dimension", path, error.cause, name, known, at_key=True
            )


def _check_profiles(document: Document, config: Config, model: Model) -> None:
    """Check TensorRT's profiles. It wants all three shapes, for every dynamic input."""
    profiles = {name: getattr(config.runtime.tensorrt, name) for name in PROFILES}
    if not any(profiles.values()):
        return
    for profile, shapes in profiles.items():
        _check_profile(document, profile, shapes, model)
    for port in model.inputs:
        min_opt_max = [shapes.get(port.name, []) for shapes in profiles.values()]
        axes = zip(*min_opt_max, strict=False)
        if not all(min_size <= opt_size <= max_size for min_size, opt_size, max_size in axes):
            path = (*_TENSORRT, "opt_shapes", port.name)
            cause = f'The shapes of "{port.name}" are out of order.'
            document.report("error", "profile", path, cause, "Keep min ≤ opt ≤ max on each axis.")


def _check_profile(
    document: Document, profile: str, shapes: Mapping[str, list[int]], model: Model
) -> None:
    model_shapes = {port.name: port.type.shape for port in model.inputs}
    known = list(model_shapes)
    dynamic = [port.name for port in model.inputs if port.type.sizes is None]
    if lacking := [name for name in dynamic if name not in shapes]:
        cause = f"{profile} has no shape for {listing(lacking)}."
        remedy = "Give min, opt and max shapes for every dynamic input."
        document.report("error", "profile", (*_TENSORRT, profile), cause, remedy, at_key=True)
    for name, shape in shapes.items():
        path = (*_TENSORRT, profile, name)
        if name not in model_shapes:
            cause = f'The model has no input "{name}".'
            document.report_unknown("error", "profile", path, cause, name, known, at_key=True)
            continue
        model_shape = model_shapes[name]
        if model_shape is not None and not fits_shape(shape, model_shape):
            cause = f'This shape does not fit "{name}".'
            remedy = f"The model's shape is {format_shape(model_shape)}."
            document.report("error", "profile", path, cause, remedy)


def _check_size(document: Document, config: Config, model: Model) -> None:
    if size := config.runtime.gpu.size:
        try:
            require_resizable(config, model, size)
        except GpuxError as error:
            path = ("runtime", "gpu", "size")
            document.report("error", "bad-value", path, error.cause, error.remedy)


def _check_task(document: Document, config: Config, model: Model) -> None:
    outputs = [port.name for port in model.outputs]
    output = config.postprocessing.output
    if output is not None and output not in outputs:
        path = ("postprocessing", "output")
        cause = f'The model has no output "{output}".'
        document.report_unknown("error", "unknown-output", path, cause, output, outputs)
    if task_entry(config.task).generates:
        try:
            read_decoder(model)
        except NoDecoder as error:
            document.report("error", "task", ("task",), error.cause, error.remedy)


def _check_evaluation(document: Document, config: Config, model: Model) -> None:
    roles = list(ROLES) + [port.name for port in model.inputs]
    # A task file may ask for a column by any name.
    takes_any_role = is_task_file(config.task or "")
    for role in config.evaluation.columns:
        if role not in roles and not takes_any_role:
            path = ("evaluation", "columns", role)
            cause = f'"{role}" is neither a kind of column nor an input.'
            document.report_unknown("error", "unknown-input", path, cause, role, roles, at_key=True)
    if config.evaluation.data and not config.task and not document.has_errors:
        cause = "evaluation needs a task."
        remedy = f"Set task to one of: {', '.join(TASKS)}, or ./task.py."
        document.report("error", "missing-key", ("evaluation",), cause, remedy, at_key=True)


def _check_steps(document: Document, config: Config, task_code: TaskCode | None) -> None:
    prompts = list(config.preprocessing.prompts)
    default = config.preprocessing.default_prompt
    if default is not None and default not in prompts:
        path = ("preprocessing", "default_prompt")
        cause = f'There is no prompt "{shorten(default)}".'
        document.report_unknown("error", "unknown-value", path, cause, default, prompts)
    remedy = "Predictions are refused until you set this right and delete the entry."
    for section, function in (("preprocessing", "preprocess"), ("postprocessing", "postprocess")):
        if task_code and function in task_code.outline.defined:
            continue
        for index, reason in enumerate(getattr(config, section).unsupported):
            entry = (section, "unsupported", index)
            document.report("warning", "unsupported", entry, reason, remedy)
