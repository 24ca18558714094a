"""Replacing the nodes of an attention with ONNX Runtime's one Attention operator."""

from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from gpux_tui.model.shapes import contrib
from gpux_tui.variants.attention import Attention
from gpux_tui.variants.layers import set_layer_names
from gpux_tui.variants.masks import HIDDEN_SCORE, Mask
from gpux_tui.variants.rewiring import remove_where

_SWAP_BATCH_AND_LENGTH = [1, 0, 2]


class AttentionWriter:
    """Appends fused nodes to a graph, which must be sorted and pruned afterwards."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self._name_count = 0
        self._mask_inputs: dict[Mask, str] = {}

    def _new_name(self) -> str:
        self._name_count += 1
        return f"fused_attention/{self._name_count}"

    def _add_constant(self, values: np.ndarray) -> str:
        name = self._new_name()
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def _add_integers(self, values: int | list[int]) -> str:
        return self._add_constant(np.array(values, np.int64))

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._new_name()
        self._graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _add_visible_pairs(self, mask: Mask, hidden_states: str) -> str:
        """Add nodes that give [batch, length, length], with true where a token may attend."""
        visible = mask.value.name
        if mask.value.dtype != "bool":
            threshold = self._add_constant(np.array(HIDDEN_SCORE, np.float32))
            visible = self._add_node("Greater", visible, threshold)
        elif mask.is_inverted:
            visible = self._add_node("Not", visible)

        # Pick [batch, 1, length, length] out of [batch, length, width, 1].
        input_shape = self._add_node("Shape", hidden_states)
        sizes = self._add_node("Concat", input_shape, self._add_integers([1]), axis=0)
        mask_shape = self._add_node("Gather", sizes, self._add_integers([0, 3, 1, 1]))
        expanded = self._add_node("Expand", visible, mask_shape)
        return self._add_node("Gather", expanded, self._add_integers(0), axis=1)

    def _mask_input(self, mask: Mask, hidden_states: str) -> str:
        """Return the mask as the operator takes it. Layers with the same mask share the nodes."""
        if mask not in self._mask_inputs:
            if mask.is_padding:
                visible = self._add_node("Cast", mask.value.name, to=TensorProto.BOOL)
            else:
                visible = self._add_visible_pairs(mask, hidden_states)
            self._mask_inputs[mask] = self._add_node("Cast", visible, to=TensorProto.INT32)
        return self._mask_inputs[mask]

    def fuse(self, attention: Attention) -> None:
        hidden_states = attention.input.name
        if not attention.input_is_batch_first:
            hidden_states = self._add_node("Transpose", hidden_states, perm=_SWAP_BATCH_AND_LENGTH)

        projections = (attention.query, attention.key, attention.value)
        weight = np.hstack([part.weight[:, part.columns.ravel()] for part in projections])
        bias = np.hstack([part.bias[part.columns.ravel()] for part in projections])
        inputs = [hidden_states, self._add_constant(weight), self._add_constant(bias)]
        if attention.mask:
            inputs.append(self._mask_input(attention.mask, hidden_states))
        result = self._add_node(
            "Attention",
            *inputs,
            domain=contrib.DOMAIN,
            num_heads=attention.query.heads,
            scale=attention.scale,
            unidirectional=int(attention.is_causal),
        )
        set_layer_names(self._graph.node[-1], [part.layer.name for part in projections])

        output = attention.output
        if not attention.output_is_batch_first:
            result = self._add_node("Transpose", result, perm=_SWAP_BATCH_AND_LENGTH)
        if len(output.shape or ()) == 2:
            width = attention.value.columns.size
            self._add_node("Reshape", result, self._add_integers([-1, width]))

        # The last new node takes over the old output, which leaves the old nodes unused.
        remove_where(self._graph.node, lambda node: output.name in node.output)
        self._graph.node[-1].output[0] = output.name
