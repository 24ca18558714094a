"""Export a model to ONNX, and record its framework's own answers to check the file against.

Run as `python exporters.py FOLDER` under the framework's Python (3.10+), so it imports nothing
of gpux_tui. It reads FOLDER/request.json, and answers in result.json and one .npz per case.
"""

import os
import sys

# Python puts this folder first, where a neighbour could hide one of the framework's modules.
if sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(__file__ + "/.."):
    del sys.path[0]

import json
import re
import traceback
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

Arrays = dict[str, np.ndarray]
Sizes = dict[str, int]
OPSET = 17  # for the exporters whose default is older than LayerNormalization
FIRST_BATCH = 2  # at 1, broadcasting hides mistakes
FIRST_LENGTH = 32
_WORD = re.compile(r"[A-Za-z_]\w*")


class Refusal(Exception):
    """A cause and a remedy for the user."""


@dataclass
class Input:
    shape: list[int | str]
    dtype: str
    example: np.ndarray | None = None


@dataclass(frozen=True)
class Request:
    folder: Path
    source: str
    format: str
    model: str
    data: str | None  # the file for the weights, where they are not kept in the model
    shapes: dict[str, dict[str, Any]]
    dims: Sizes
    opset: int | None


@dataclass
class Loaded:
    """A model in its framework. `export` takes the inputs and outputs of one run."""

    framework: str
    inputs: dict[str, Input]
    run: Callable[[Arrays], Arrays]
    export: Callable[[Arrays, Arrays], onnx.ModelProto]
    sizes: Sizes = field(default_factory=dict)  # of its own example
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    derived: dict[str, Callable[[Sizes], int]] = field(default_factory=dict)  # such as 2*batch
    symbols: dict[str, str] = field(default_factory=dict)  # the exporter's names, to ours


@dataclass(frozen=True)
class Case:
    sizes: Sizes
    inputs: Arrays
    outputs: Arrays


def summary(error: BaseException) -> str:
    """The innermost cause in one line. Exporters wrap it in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    lines = [line for line in str(error).splitlines() if line.strip()]
    if lines and "TorchScript interpreter" in lines[0]:
        lines = lines[-1:]  # the cause follows a traceback of its own
    text = " ".join(" ".join(lines[:3]).split())
    return (text[:400] or type(error).__name__).rstrip(".")


def axis_name(input_name: str, axis: int, rank: int, channels_first: bool) -> str:
    """The usual meaning of an axis. A file does not keep the names that its author gave."""
    image = ["channels", "height", "width"] if channels_first else ["height", "width", "channels"]
    usual = ["batch", *{2: ["sequence"], 3: ["sequence"], 4: image}.get(rank, [])]
    return usual[axis] if axis < len(usual) else plain_axis_name(input_name, axis)


def plain_axis_name(tensor_name: str, axis: int) -> str:
    return re.sub(r"\W", "_", tensor_name) + f"_dim{axis}"


def numbered_outputs(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


def check_known(names: Sequence[str], known: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in known:
            choices = f"Choose from: {', '.join(known)}." if known else "It has none."
            raise Refusal(f'The model has no {kind} "{name}".', choices)


def given_inputs(request: Request) -> dict[str, Input]:
    return {
        name: Input(given["shape"], given["dtype"] or "float32")
        for name, given in request.shapes.items()
    }


def given_shape(
    request: Request, name: str, declared: Sequence[int | None] | None, dtype: str
) -> list[int | str] | None:
    """What --shape says of an input that the file declares too, if the two agree."""
    if name not in request.shapes:
        return None
    shape: list[int | str] = request.shapes[name]["shape"]
    fits = declared is None or (
        len(declared) == len(shape)
        and all(size in (None, given) for size, given in zip(declared, shape, strict=True))
    )
    if not fits or request.shapes[name]["dtype"] not in (None, dtype):
        sizes = ", ".join("?" if size is None else str(size) for size in declared or [])
        raise Refusal(
            f'--shape does not fit "{name}", which the file declares as {dtype} [{sizes}].',
            "Repeat the fixed sizes; only those marked ? are yours to choose.",
        )
    return shape


def torch_outputs(result: Any) -> Arrays:
    import torch

    leaves = torch.utils._pytree.tree_leaves(result)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    names = numbered_outputs(len(tensors))
    if isinstance(result, dict) and all(map(torch.is_tensor, result.values())):
        names = [str(key) for key in result]
    return {name: tensor.detach().numpy() for name, tensor in zip(names, tensors, strict=True)}


def name_program_symbols(request: Request, values: dict[str, Any]) -> dict[str, str]:
    """Names for the symbols, such as s31, in the shapes of an exported program's inputs."""
    chosen: dict[str, str] = {}
    usual: dict[str, tuple[str, str]] = {}
    for name, value in values.items():
        declared = [size if isinstance(size, int) else None for size in value.shape]
        given = given_shape(request, name, declared, str(value.dtype).removeprefix("torch."))
        for axis, size in enumerate(value.shape):
            if isinstance(size, int):
                continue
            if given and not isinstance(given[axis], str):
                raise Refusal(
                    f'Axis {axis} of "{name}" is dynamic in this program, and stays so.',
                    "Give it a name in --shape, and a size for the check with --dim.",
                )
            for symbol in map(str, size.node.expr.free_symbols):
                role = axis_name(name, axis, len(declared), channels_first=True)
                usual.setdefault(symbol, (role, plain_axis_name(name, axis)))
                if given:
                    chosen.setdefault(symbol, str(given[axis]))
    for symbol, (role, unique) in usual.items():
        chosen.setdefault(symbol, unique if role in chosen.values() else role)
    return chosen


def name_program_outputs(graph: Any, names: list[str]) -> None:
    """The exporter's own `output_names` lets a name such as "linear" clash with an inner one."""
    inner = (value for node in graph.all_nodes() for value in node.outputs)
    for value in (*graph.initializers.values(), *inner):
        if value.name in names:
            value.name += "_inner"
    for value, name in zip(graph.outputs, names, strict=False):
        value.name = name


def drop_derived_ranges(value: Any) -> None:
    """Loading gives a size such as 2*batch a range of its own, at which the exporter stops."""
    for size in value.shape:
        if not isinstance(size, int) and not size.node.expr.is_Symbol:
            size.node.shape_env.var_to_range.pop(size.node.expr, None)


def load_program(request: Request) -> Loaded:
    import sympy  # type: ignore[import-untyped, unused-ignore]
    import torch

    trees = torch.utils._pytree
    with Path(request.source).open("rb") as file:  # by path, only the suffix .pt2 is taken
        program = torch.export.load(file)
    module = program.module()
    specs = [s for s in program.graph_signature.input_specs if s.kind.name == "USER_INPUT"]
    traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
    values = {s.arg.name: traced[s.arg.name] for s in specs if torch.is_tensor(traced[s.arg.name])}
    check_known(list(request.shapes), list(values), "input")
    examples: dict[str, Any] = {spec.arg.name: getattr(spec.arg, "value", None) for spec in specs}
    if program.example_inputs:
        examples = dict(zip(examples, trees.tree_leaves(program.example_inputs), strict=True))

    def run(feeds: Arrays) -> Arrays:
        flat = {**examples, **{name: torch.tensor(array) for name, array in feeds.items()}}
        args, kwargs = trees.tree_unflatten(list(flat.values()), program.call_spec.in_spec)
        with torch.no_grad():
            return torch_outputs(module(*args, **kwargs))

    def export(_feeds: Arrays, outputs: Arrays) -> onnx.ModelProto:
        for value in filter(torch.is_tensor, traced.values()):
            drop_derived_ranges(value)
        exported = torch.onnx.export(program, dynamo=True, opset_version=request.opset)
        name_program_outputs(exported.model.graph, list(outputs))
        exported.save(request.folder / "raw.onnx", external_data=True)
        return onnx.load(request.folder / "raw.onnx")

    names = name_program_symbols(request, values)
    loaded = Loaded(f"torch {torch.__version__}", {}, run, export, symbols=names)
    for symbol, bounds in program.range_constraints.items():
        if str(symbol) in names:
            most = int(min(bounds.upper, sys.maxsize))
            loaded.ranges[names[str(symbol)]] = (int(max(bounds.lower, 1)), most)

    def read_axis(size: Any, example_size: int | None) -> int | str:
        if isinstance(size, int):
            return size
        symbols = size.node.expr.free_symbols
        formula = size.node.expr.subs({old: sympy.Symbol(names[str(old)]) for old in symbols})
        if not formula.is_Symbol:
            loaded.derived[str(formula)] = lambda sizes: int(
                formula.subs({sympy.Symbol(name): value for name, value in sizes.items()})
            )
        for symbol in formula.free_symbols:
            solved = sympy.solve(formula - example_size, symbol) if example_size else []
            loaded.sizes.setdefault(str(symbol), int(solved[0]) if solved else FIRST_BATCH)
        return str(formula)

    for name, value in values.items():
        example = examples[name].detach().numpy() if torch.is_tensor(examples[name]) else None
        shape = [
            read_axis(size, None if example is None else example.shape[axis])
            for axis, size in enumerate(value.shape)
        ]
        loaded.inputs[name] = Input(shape, str(value.dtype).removeprefix("torch."), example)
    return loaded


def load_torchscript(request: Request) -> Loaded:
    import torch

    module = torch.jit.load(request.source, map_location="cpu").eval()
    arguments = module.forward.schema.arguments[1:]
    names = [argument.name for argument in arguments]
    required = [argument.name for argument in arguments if not argument.has_default_value()]
    wanted = names[: max(len(required), len(request.shapes))]
    check_known(list(request.shapes), names, "input")
    if missing := [name for name in wanted if name not in request.shapes]:
        raise Refusal(
            f"TorchScript keeps no input shapes, and none was given for: {', '.join(missing)}.",
            f"Add one for each, like: --shape {missing[0]}=batchx3x224x224:float32",
        )
    inputs = {name: given_inputs(request)[name] for name in wanted}

    def run(feeds: Arrays) -> Arrays:
        with torch.no_grad():
            return torch_outputs(module(*map(torch.tensor, feeds.values())))

    def export(feeds: Arrays, outputs: Arrays) -> onnx.ModelProto:
        tensors = tuple(map(torch.tensor, feeds.values()))
        exportable = module
        if "Dict[" in str(module.forward.schema.returns[0].type):  # which the exporter refuses
            flat = torch.nn.Module()
            flat.model = module
            flat.forward = lambda *given: tuple(torch.utils._pytree.tree_leaves(module(*given)))
            exportable = torch.jit.trace(flat.eval(), tensors, check_trace=False)
        torch.onnx.export(
            exportable,
            tensors,
            str(request.folder / "raw.onnx"),
            dynamo=False,
            verbose=True,  # keeps each node's source lines, in its doc string
            input_names=list(feeds),
            output_names=list(outputs),
            opset_version=request.opset or OPSET,
            dynamic_axes={
                name: {axis: size for axis, size in enumerate(spec.shape) if isinstance(size, str)}
                for name, spec in inputs.items()
            },
        )
        return onnx.load(request.folder / "raw.onnx")

    return Loaded(f"torch {torch.__version__}", inputs, run, export)


def tensorflow_inputs(request: Request, specs: dict[str, Any]) -> dict[str, Input]:
    import tensorflow as tf

    check_known(list(request.shapes), list(specs), "input")
    inputs = {}
    for name, spec in specs.items():
        known = tf.TensorShape(spec.shape)
        declared = None if known.rank is None else known.as_list()
        dtype = tf.as_dtype(spec.dtype).name
        shape = given_shape(request, name, declared, dtype)
        if shape is None:
            if declared is None:
                raise Refusal(f'The input "{name}" has no shape.', f"Add: --shape {name}=SIZES")
            shape = [
                axis_name(name, axis, len(declared), channels_first=False) if size is None else size
                for axis, size in enumerate(declared)
            ]
        inputs[name] = Input(shape, dtype)
    return inputs


def tensorflow_outputs(tensors: dict[str, Any]) -> Arrays:
    arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    return {
        name: np.char.decode(array.astype(bytes)) if array.dtype.kind in "OS" else array
        for name, array in arrays.items()
    }


def run_tf2onnx(request: Request, convert: Callable[[str, bool], object]) -> onnx.ModelProto:
    """`convert` writes to a path: a model, or a zip of a large model and its tensors."""
    raw = request.folder / "raw.onnx"
    if request.data is None:
        convert(str(raw), False)
        return onnx.load(raw)
    vars(np).setdefault("product", np.prod)  # gone from NumPy 2, but called for large models
    convert(str(raw), True)
    with zipfile.ZipFile(raw) as archive:
        archive.extractall(request.folder / "raw")
    return onnx.load(request.folder / "raw" / "__MODEL_PROTO.onnx")


def load_saved_model(request: Request) -> Loaded:
    import tensorflow as tf
    import tf2onnx.convert

    saved = tf.saved_model.load(request.source)
    keys = [key for key in saved.signatures if not key.startswith("_")]
    if not keys:
        raise Refusal(
            "The SavedModel has no signature.", "Save it with tf.saved_model.save(signatures=...)."
        )
    key = "serving_default" if "serving_default" in keys else keys[0]
    specs = saved.signatures[key].structured_input_signature[1]
    keywords = {spec.name or keyword: keyword for keyword, spec in specs.items()}

    def run(feeds: Arrays) -> Arrays:
        tensors = {keywords[name]: tf.constant(array) for name, array in feeds.items()}
        return tensorflow_outputs(saved.signatures[key](**tensors))

    def convert(path: str, large: bool) -> None:
        # Only tf2onnx's command line takes a SavedModel with its lookup tables.
        sys.argv = ["tf2onnx", "--saved-model", request.source, "--signature_def", key]
        sys.argv += ["--output", path, "--opset", str(request.opset or OPSET)]
        sys.argv += ["--large_model"] if large else []
        tf2onnx.convert.main()

    inputs = tensorflow_inputs(request, {name: specs[word] for name, word in keywords.items()})
    framework = f"tensorflow {tf.__version__}"
    return Loaded(framework, inputs, run, lambda *_: run_tf2onnx(request, convert))


def load_keras(request: Request) -> Loaded:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf
    import tf2onnx.convert

    model = keras.models.load_model(request.source, compile=False)
    declared = {tensor.name: tensor for tensor in getattr(model, "inputs", None) or []}
    inputs = tensorflow_inputs(request, declared) if declared else given_inputs(request)
    if not inputs:
        raise Refusal("This Keras model declares no inputs.", "Add, for each: --shape NAME=SIZES")
    layout = getattr(model, "input", None)

    def call(*tensors: Any) -> dict[str, Any]:
        if isinstance(layout, dict):
            argument = tf.nest.pack_sequence_as(layout, list(tensors))
        else:
            argument = tensors[0] if len(tensors) == 1 else list(tensors)
        result = model(argument, training=False)
        if isinstance(result, dict) and all(map(tf.is_tensor, result.values())):
            return dict(result)
        flat = tf.nest.flatten(result)
        return dict(zip(numbered_outputs(len(flat)), flat, strict=True))

    def run(feeds: Arrays) -> Arrays:
        return tensorflow_outputs(call(*map(tf.constant, feeds.values())))

    def convert(path: str, large: bool) -> None:
        signature = [
            tf.TensorSpec([None if isinstance(s, str) else s for s in spec.shape], spec.dtype, name)
            for name, spec in inputs.items()
        ]
        tf2onnx.convert.from_function(
            tf.function(call),
            signature,
            opset=request.opset or OPSET,
            large_model=large,
            output_path=path,
        )

    framework = f"keras {keras.__version__}"
    return Loaded(framework, inputs, run, lambda *_: run_tf2onnx(request, convert))


LOADERS = {
    "pt2": load_program,
    "torchscript": load_torchscript,
    "savedmodel": load_saved_model,
    "keras": load_keras,
}


def make_array(name: str, spec: Input, shape: list[int], rng: np.random.Generator) -> np.ndarray:
    if spec.example is not None and spec.example.size:
        array = spec.example
        for axis, size in enumerate(shape):  # repeating the example keeps its values valid
            array = array.take(np.arange(size), axis, mode="wrap")
        return array
    if spec.dtype == "string":
        return np.full(shape, "text")
    if "mask" in name.lower():
        return np.ones(shape, spec.dtype)
    if np.dtype(spec.dtype).kind == "f":
        return rng.standard_normal(shape).astype(spec.dtype)
    return rng.integers(0, 2, shape).astype(spec.dtype)  # an index into any table


def run_case(loaded: Loaded, sizes: Sizes) -> Case:
    rng = np.random.default_rng(0)
    known = {**sizes, **{text: size_of(sizes) for text, size_of in loaded.derived.items()}}
    feeds = {
        name: make_array(
            name, spec, [s if isinstance(s, int) else known[s] for s in spec.shape], rng
        )
        for name, spec in loaded.inputs.items()
    }
    return Case(sizes, feeds, loaded.run(feeds))


def first_sizes(loaded: Loaded, chosen: Sizes) -> Sizes:
    sizes = dict(loaded.sizes)
    for spec in loaded.inputs.values():
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str) and size not in loaded.derived:
                sizes.setdefault(size, FIRST_LENGTH if axis else FIRST_BATCH)
    check_known(list(chosen), list(sizes), "dynamic dimension")
    return {**sizes, **chosen}


def other_sizes(loaded: Loaded, first: Sizes) -> Iterator[Sizes]:
    """Sizes to try for a second case: all dimensions changed, then one at a time."""
    groups = [list(first), *([name] for name in first if len(first) > 1)]
    for group in groups:
        for factor in (2, 0.5):  # these keep a size divisible by a model's strides
            sizes = dict(first)
            for name in group:
                least, most = loaded.ranges.get(name, (1, sys.maxsize))
                wanted = (int(first[name] * step) for step in (factor, 1 / factor))
                allowed = (min(max(size, least), most) for size in wanted)
                sizes[name] = next((size for size in allowed if size != first[name]), first[name])
            if sizes != first:
                yield sizes


def run_cases(loaded: Loaded, chosen: Sizes) -> list[Case]:
    sizes = first_sizes(loaded, chosen)
    try:
        first = run_case(loaded, sizes)
    except Exception as error:
        at = "".join(f" {name}={size}" for name, size in sizes.items())
        raise Refusal(
            f"The model does not run in {loaded.framework}{at and ' at' + at}: {summary(error)}.",
            "Give inputs that it takes, with --shape or --dim.",
        ) from error
    for other in other_sizes(loaded, sizes):
        try:
            return [first, run_case(loaded, other)]
        except Exception:  # a model need not take every size
            traceback.print_exc()
    return [first]


def name_dimensions(graph: onnx.GraphProto, loaded: Loaded, cases: list[Case]) -> None:
    """Put our names in place of an exporter's, such as s31 and unk__6."""
    names = dict(loaded.symbols)
    inputs = [value for value in graph.input if value.name in loaded.inputs]
    for value in inputs:
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, loaded.inputs[value.name].shape, strict=False):
            if isinstance(size, str) and dim.dim_param.isidentifier():
                names[dim.dim_param] = size
    for value in (*graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = _WORD.sub(lambda word: names.get(word[0], word[0]), dim.dim_param)

    def declare(value: onnx.ValueInfoProto, shape: Sequence[int | str]) -> None:
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))

    def output_axis(name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        seen = [case.outputs[name].shape[axis] for case in cases]
        if dim.HasField("dim_value") and set(seen) == {dim.dim_value}:
            return int(dim.dim_value)
        if dim.dim_param and set(_WORD.findall(dim.dim_param)) <= set(cases[0].sizes):
            return str(dim.dim_param)
        same = [known for known in cases[0].sizes if seen == [c.sizes[known] for c in cases]]
        return same[0] if len(same) == 1 and len(set(seen)) > 1 else plain_axis_name(name, axis)

    for value in inputs:
        declare(value, loaded.inputs[value.name].shape)
    for value in graph.output:
        dims = value.type.tensor_type.shape.dim
        ranks = {c.outputs[value.name].ndim for c in cases if value.name in c.outputs}
        if dims and ranks == {len(dims)}:
            declare(value, [output_axis(value.name, axis, dim) for axis, dim in enumerate(dims)])


def convert(request: Request, say: Callable[[str], object]) -> dict[str, Any]:
    say("loading the model")
    try:
        loaded = LOADERS[request.format](request)
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(
            f"Cannot load {Path(request.source).name}: {summary(error)}.",
            "Check that it is whole, and give --python the environment that saved it.",
        ) from error
    say(f"running it in {loaded.framework}")
    cases = run_cases(loaded, request.dims)
    say("writing ONNX")
    model = loaded.export(cases[0].inputs, cases[0].outputs)
    name_dimensions(model.graph, loaded, cases)
    used = {value.name for value in model.graph.input}  # exporters drop an unused input
    for number, case in enumerate(cases):
        arrays: dict[str, Any] = {f"output:{name}": a for name, a in case.outputs.items()}
        arrays |= {f"input:{name}": a for name, a in case.inputs.items() if name in used}
        np.savez(request.folder / f"case{number}.npz", **arrays)
    onnx.save(
        model,
        request.model,
        format="protobuf",  # else the suffix would choose
        save_as_external_data=request.data is not None,
        location=request.data,
        convert_attribute=True,
    )
    return {
        "framework": loaded.framework,
        "opset": next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx")),
        "inputs": {name: spec.shape for name, spec in loaded.inputs.items() if name in used},
        "cases": [case.sizes for case in cases],
    }


def main(folder: Path) -> None:
    request = Request(folder, **json.loads((folder / "request.json").read_bytes()))
    # The frameworks print a great deal, from native code too. Only our own lines are progress.
    progress = os.fdopen(os.dup(1), "w", buffering=1)
    with (folder / "log.txt").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        result = convert(request, lambda text: progress.write(text + "\n"))
    except Exception as error:
        traceback.print_exc()
        remedy = "Try another --opset, or a newer exporter. --verbose shows its log."
        explained = (f"The export failed: {summary(error)}.", remedy)
        result = {"error": error.args if isinstance(error, Refusal) else explained}
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
