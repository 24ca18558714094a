"""int8-rows with weights that GPTQ has rounded. It has the same kernels, and less error."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnx import ModelProto, numpy_helper

from gpux_tui.model.tensors import Tensor
from gpux_tui.variants.gptq import (
    MAX_7_BIT_LEVEL,
    MAX_8_BIT_LEVEL,
    gptq_file,
    layer_moments,
    round_to_channel_scales,
)
from gpux_tui.variants.layers import has_transposed_weight, weight_of, weights_by_name
from gpux_tui.variants.probing import spread_inputs
from gpux_tui.variants.row_scales import RowScaledInt8

# These bound the time.
_MAX_INPUTS = 16
_MAX_INPUT_BYTES = 2**29


class RoundedRowsInt8(RowScaledInt8):
    def save_gptq_weights(self, inputs: Sequence[Path], folder: Path) -> None:
        """Round every layer by GPTQ. This is slow, so all choices of kept layers share it."""
        proto = self.prepare()
        weights = weights_by_name(proto.graph)
        layers = [
            node for node in self.layers(proto.graph) if len(weight_of(node, weights).dims) == 2
        ]
        inputs = spread_inputs(inputs, _MAX_INPUTS, _MAX_INPUT_BYTES)
        max_level = MAX_7_BIT_LEVEL if self.recipe.narrow else MAX_8_BIT_LEVEL
        for node, moments in layer_moments(proto, self.source, layers, inputs):
            matrix = Tensor(weight_of(node, weights), self.source).numpy()
            if has_transposed_weight(node):
                matrix = matrix.T
            levels, scales = round_to_channel_scales(matrix, moments, max_level)
            np.savez(gptq_file(folder, node), levels=levels, scales=scales)

    def convert(self, piece: ModelProto) -> ModelProto:
        """Give each layer weights that lie on its levels, which the quantizer then only finds."""
        graph = piece.graph
        self.replace_gemms(graph)
        for node in graph.node:
            file = gptq_file(Path(str(self.recipe.rounded)), node)
            # A layer in a branch has no file, and is rounded to the nearest.
            if file.is_file():
                with np.load(file) as saved:
                    matrix = saved["levels"] * saved["scales"]
                node.input[1] = f"{node.output[0]}/rounded"
                graph.initializer.append(numpy_helper.from_array(matrix, node.input[1]))
        return super().convert(piece)
