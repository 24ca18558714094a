"""Writing a model as ONNX."""

from collections.abc import Mapping, Sequence

import onnx

from .cases import run_cases, save_cases
from .graph_dimensions import name_dimensions
from .loading import load_source
from .request import ExportRequest, Result, Say
from .source_model import Shape, SizeCase


def opset_of(proto: onnx.ModelProto) -> int:
    versions = [opset.version for opset in proto.opset_import if opset.domain in ("", "ai.onnx")]
    return int(versions[0])


def save_model(
    request: ExportRequest,
    proto: onnx.ModelProto,
    input_shapes: Mapping[str, Shape],
    cases: Sequence[SizeCase],
) -> Result:
    """Save the model and its cases, and return the entries of the result that describe them."""
    used_inputs = {value.name for value in proto.graph.input}
    save_cases(request.folder, cases, used_inputs)
    onnx.save(
        proto,
        request.model,
        format="protobuf",  # Without this, the file's suffix would choose the format.
        save_as_external_data=request.data is not None,
        location=request.data,
        convert_attribute=True,
    )
    return {
        "opset": opset_of(proto),
        "inputs": {name: shape for name, shape in input_shapes.items() if name in used_inputs},
        "cases": [case.sizes for case in cases],
    }


def convert_file(request: ExportRequest, say: Say) -> Result:
    """Convert a file of PyTorch, TensorFlow or Keras."""
    model = load_source(request, say)
    cases = run_cases(model, request.dims)
    say("writing ONNX")
    proto = model.export(cases[0])
    input_shapes = {name: spec.shape for name, spec in model.inputs.items()}
    name_dimensions(proto.graph, input_shapes, model.symbols, cases)
    return save_model(request, proto, input_shapes, cases) | {"framework": model.framework}
