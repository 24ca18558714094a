"""SavedModels and Keras files."""

import os
import sys
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .common import (
    OPSET,
    Arrays,
    ExportRequest,
    Input,
    Refusal,
    SourceModel,
    check_known,
    given_shape,
    inputs_with_given_shapes,
    numbered_outputs,
    plain_axis_name,
)
from .naming import axis_role


def tensorflow_inputs(request: ExportRequest, specs: dict[str, Any]) -> dict[str, Input]:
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
                plain_axis_name(name, axis) if size is None else size
                for axis, size in enumerate(declared)
            ]
        inputs[name] = Input(shape, dtype)
    return inputs


def tensorflow_roles(inputs: dict[str, Input]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for name, spec in inputs.items():
        declared = [size if isinstance(size, int) else None for size in spec.shape]
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str):
                roles.setdefault(size, axis_role(name, declared, axis, channels_first=False))
    return roles


def tensorflow_outputs(tensors: dict[str, Any]) -> Arrays:
    arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    return {
        name: np.char.decode(array.astype(bytes)) if array.dtype.kind in "OS" else array
        for name, array in arrays.items()
    }


def run_tf2onnx(request: ExportRequest, convert: Callable[[str, bool], object]) -> onnx.ModelProto:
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


def load_saved_model(request: ExportRequest) -> SourceModel:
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
    roles = tensorflow_roles(inputs)
    return SourceModel(
        framework, inputs, run, lambda *_: run_tf2onnx(request, convert), roles=roles
    )


def load_keras(request: ExportRequest) -> SourceModel:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf
    import tf2onnx.convert

    model = keras.models.load_model(request.source, compile=False)
    declared = {tensor.name: tensor for tensor in getattr(model, "inputs", None) or []}
    inputs = tensorflow_inputs(request, declared) if declared else inputs_with_given_shapes(request)
    if not inputs:
        raise Refusal(
            "This Keras model declares no inputs.", "For each input, add: --shape NAME=SIZES"
        )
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
    roles = tensorflow_roles(inputs)
    return SourceModel(
        framework, inputs, run, lambda *_: run_tf2onnx(request, convert), roles=roles
    )
