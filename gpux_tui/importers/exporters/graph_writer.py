"""Writing an ONNX graph node by node, from the layers of a PyTorch model."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .source_model import Shape

MIN_OPSET = 17  # This is the first with LayerNormalization.
_MIN_EXTERNAL_BYTES = 1024  # Shape inference must be able to read the small constants.


def array_of(parameter: Any) -> np.ndarray:
    array: np.ndarray = parameter.detach().numpy()
    return array


class GraphWriter:
    """Nodes are named as PyTorch's tracer names them, such as /layers.0/fc1/MatMul."""

    def __init__(self, path: Path, opset: int, has_weights_file: bool) -> None:
        self._path = path
        self._weights_file = path.with_name(f"{path.name}.data") if has_weights_file else None
        opsets = [helper.make_opsetid("", opset)]
        self._model = helper.make_model(
            helper.make_graph([], path.stem, [], []),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="gpux-tui",
        )
        self._graph = self._model.graph
        self._stored: set[str] = set()

    def input(self, name: str, shape: Shape, element_type: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def output(self, name: str, shape: Shape) -> None:
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def store(self, name: str, values: np.ndarray) -> str:
        """Store a tensor under this name, unless one has it already."""
        if name in self._stored:
            return name
        self._stored.add(name)
        tensor = numpy_helper.from_array(values, name)
        if self._weights_file and values.nbytes >= _MIN_EXTERNAL_BYTES:
            # Each weight is written at once, so that a large model is not held twice.
            with self._weights_file.open("ab") as file:
                onnx.external_data_helper.set_external_data(
                    tensor, self._weights_file.name, file.tell(), values.nbytes
                )
                file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
        self._graph.initializer.append(tensor)
        return name

    def integers(self, *values: int) -> str:
        name = "_".join(["integers", *map(str, values)])
        return self.store(name, np.array(values, np.int64))

    def scalar(self, name: str, value: float) -> str:
        return self.store(name, np.array(value, np.float32))

    def split(self, scope: str, value: str, sizes: list[int], axis: int) -> list[str]:
        name = f"{scope}/Split"
        outputs = [f"{name}_output_{index}" for index in range(len(sizes))]
        inputs = [value, self.integers(*sizes)]
        self._graph.node.append(helper.make_node("Split", inputs, outputs, name, axis=axis))
        return outputs

    def node(
        self, scope: str, operator: str, *inputs: str, output: str = "", **attributes: Any
    ) -> str:
        """Add a node, and return the name of its output. A scope can have each operator once."""
        name = f"{scope}/{operator}"
        output = output or f"{name}_output_0"
        self._graph.node.append(helper.make_node(operator, inputs, [output], name, **attributes))
        return output

    def parameter(self, scope: str, name: str, values: np.ndarray) -> str:
        """Store a layer's parameter under a name such as layers.0.fc1.weight."""
        return self.store(".".join([*scope.split("/")[1:], name]), values)

    def linear(self, scope: str, value: str, weight: np.ndarray, bias: np.ndarray | None) -> str:
        """Add a linear layer, whose weight has a row for each output, as in PyTorch."""
        product = self.node(scope, "MatMul", value, self.parameter(scope, "weight", weight.T))
        if bias is None:
            return product
        return self.node(scope, "Add", product, self.parameter(scope, "bias", bias))

    def convolution(self, scope: str, value: str, layer: Any) -> str:
        weight = self.parameter(scope, "weight", array_of(layer.weight))
        bias = self.parameter(scope, "bias", array_of(layer.bias))
        pads = [*layer.padding, *layer.padding]
        attributes = {"kernel_shape": layer.kernel_size, "strides": layer.stride, "pads": pads}
        return self.node(scope, "Conv", value, weight, bias, **attributes)

    def layer_norm(self, scope: str, value: str, layer: Any) -> str:
        weight = self.parameter(scope, "weight", array_of(layer.weight))
        bias = self.parameter(scope, "bias", array_of(layer.bias))
        attributes = {"axis": -1, "epsilon": layer.eps}
        return self.node(scope, "LayerNormalization", value, weight, bias, **attributes)

    def gelu(self, scope: str, value: str) -> str:
        """Spell GELU out as PyTorch does, which is the form that the providers fuse."""
        scaled = self.node(scope, "Div", value, self.scalar("root_of_two", 2**0.5))
        gate = self.node(scope, "Add", self.node(scope, "Erf", scaled), self.scalar("one", 1))
        doubled = self.node(f"{scope}/gate", "Mul", value, gate)
        return self.node(scope, "Mul", doubled, self.scalar("half", 0.5))

    def save(self) -> None:
        onnx.save(self._model, self._path)
