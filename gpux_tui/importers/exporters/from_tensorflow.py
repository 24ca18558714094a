"""Loading SavedModels and Keras files."""

import os
import sys
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .default_names import axis_role, numbered_outputs, plain_axis_name
from .errors import ExportError, require_known
from .given_shapes import given_inputs, given_shape
from .request import DEFAULT_OPSET, ExportRequest
from .source_model import Arrays, Shape, SizeCase, SourceInput, SourceModel

_DEFAULT_SIGNATURE = "serving_default"


def _named_shape(name: str, declared: list[int | None] | None) -> Shape:
    if declared is None:
        raise ExportError(f'The input "{name}" has no shape.', f"Add: --shape {name}=SIZES")
    return [
        plain_axis_name(name, axis) if size is None else size for axis, size in enumerate(declared)
    ]


def _declared_shape(spec: SourceInput) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in spec.shape]


def _read_inputs(request: ExportRequest, specs: dict[str, Any]) -> dict[str, SourceInput]:
    import tensorflow as tf

    require_known(request.shapes, list(specs), "input")
    inputs = {}
    for name, spec in specs.items():
        tensor_shape = tf.TensorShape(spec.shape)
        declared = None if tensor_shape.rank is None else tensor_shape.as_list()
        dtype = tf.as_dtype(spec.dtype).name
        shape = given_shape(request, name, declared, dtype)
        if shape is None:
            shape = _named_shape(name, declared)
        inputs[name] = SourceInput(shape, dtype)
    return inputs


def tensorflow_roles(inputs: dict[str, SourceInput]) -> dict[str, str]:
    """Return the role of each dynamic dimension. TensorFlow puts an image's channels last."""
    roles: dict[str, str] = {}
    for name, spec in inputs.items():
        declared = _declared_shape(spec)
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str):
                roles.setdefault(size, axis_role(name, declared, axis, channels_first=False))
    return roles


def _as_arrays(tensors: dict[str, Any]) -> Arrays:
    arrays = {}
    for name, tensor in tensors.items():
        array = np.asarray(tensor)
        if array.dtype.kind in "OS":
            # TensorFlow gives strings as bytes.
            array = np.char.decode(array.astype(bytes))
        arrays[name] = array
    return arrays


def _run_tf2onnx(request: ExportRequest, write: Callable[[str, bool], None]) -> onnx.ModelProto:
    """Call `write(path, is_large)`, and load the model that it wrote."""
    path = request.folder / "raw.onnx"
    if request.data is None:
        write(str(path), False)
        return onnx.load(path)
    # tf2onnx calls np.product for a large model, and NumPy 2 no longer has it.
    vars(np).setdefault("product", np.prod)
    write(str(path), True)
    # A large model is written as a zip file, with its tensors.
    with zipfile.ZipFile(path) as archive:
        archive.extractall(request.folder / "raw")
    return onnx.load(request.folder / "raw" / "__MODEL_PROTO.onnx")


def _choose_signature(saved: Any) -> str:
    names = [str(name) for name in saved.signatures if not name.startswith("_")]
    if not names:
        raise ExportError(
            "The SavedModel has no signature.", "Save it with tf.saved_model.save(signatures=...)."
        )
    return _DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in names else names[0]


def load_saved_model(request: ExportRequest) -> SourceModel:
    import tensorflow as tf
    import tf2onnx.convert

    saved = tf.saved_model.load(request.source)
    signature = _choose_signature(saved)
    _, keyword_specs = saved.signatures[signature].structured_input_signature
    # An input's name can differ from the keyword by which it is passed.
    keywords = {spec.name or keyword: keyword for keyword, spec in keyword_specs.items()}
    specs = {name: keyword_specs[keyword] for name, keyword in keywords.items()}
    inputs = _read_inputs(request, specs)

    def run(feeds: Arrays) -> Arrays:
        tensors = {keywords[name]: tf.constant(array) for name, array in feeds.items()}
        return _as_arrays(saved.signatures[signature](**tensors))

    def write(path: str, is_large: bool) -> None:
        # Only tf2onnx's command line takes a SavedModel with its lookup tables.
        sys.argv = ["tf2onnx", "--saved-model", request.source, "--signature_def", signature]
        sys.argv += ["--output", path, "--opset", str(request.opset or DEFAULT_OPSET)]
        if is_large:
            sys.argv.append("--large_model")
        tf2onnx.convert.main()

    def export(_case: SizeCase) -> onnx.ModelProto:
        return _run_tf2onnx(request, write)

    framework = f"tensorflow {tf.__version__}"
    return SourceModel(framework, inputs, run, export, roles=tensorflow_roles(inputs))


def _keras_inputs(request: ExportRequest, model: Any) -> dict[str, SourceInput]:
    if tensors := getattr(model, "inputs", None):
        return _read_inputs(request, {tensor.name: tensor for tensor in tensors})
    if not request.shapes:
        raise ExportError(
            "This Keras model declares no inputs.", "For each input, add: --shape NAME=SIZES"
        )
    return given_inputs(request)


def load_keras(request: ExportRequest) -> SourceModel:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf
    import tf2onnx.convert

    model = keras.models.load_model(request.source, compile=False)
    inputs = _keras_inputs(request, model)
    input_structure = getattr(model, "input", None)

    def call(*tensors: Any) -> dict[str, Any]:
        if isinstance(input_structure, dict):
            argument = tf.nest.pack_sequence_as(input_structure, list(tensors))
        elif len(tensors) == 1:
            argument = tensors[0]
        else:
            argument = list(tensors)
        result = model(argument, training=False)
        if isinstance(result, dict) and all(tf.is_tensor(value) for value in result.values()):
            return dict(result)
        outputs = tf.nest.flatten(result)
        return dict(zip(numbered_outputs(len(outputs)), outputs, strict=True))

    def run(feeds: Arrays) -> Arrays:
        tensors = [tf.constant(array) for array in feeds.values()]
        return _as_arrays(call(*tensors))

    def write(path: str, is_large: bool) -> None:
        signature = [
            tf.TensorSpec(_declared_shape(spec), spec.dtype, name) for name, spec in inputs.items()
        ]
        tf2onnx.convert.from_function(
            tf.function(call),
            signature,
            opset=request.opset or DEFAULT_OPSET,
            large_model=is_large,
            output_path=path,
        )

    def export(_case: SizeCase) -> onnx.ModelProto:
        return _run_tf2onnx(request, write)

    framework = f"keras {keras.__version__}"
    return SourceModel(framework, inputs, run, export, roles=tensorflow_roles(inputs))
