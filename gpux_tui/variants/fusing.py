"""The step `fused`: attention as one operator, which has int8 and flash kernels."""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from gpux_tui.model.protos import all_tensors
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes import contrib
from gpux_tui.model.shapes.dimensions import resolve_dims
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.variants.attention import Attention, find_attention
from gpux_tui.variants.bodies import Bodies, bodies_with
from gpux_tui.variants.layers import stand_for
from gpux_tui.variants.masks import HIDDEN, Mask
from gpux_tui.variants.preparing import plain_skeleton, typed_skeleton
from gpux_tui.variants.rewiring import prune, remove_where, sort_nodes

_FUSED_AROUND = ("MatMul",)
_LARGE_BYTES = 2**29
_FIRST_OPSET = 9  # with Greater, Expand and Cast as they are used here


class _Rewriter:
    def __init__(self, proto: ModelProto) -> None:
        self._graph = proto.graph
        self._count = 0
        self._masks: dict[Mask, str] = {}

    def _name(self) -> str:
        self._count += 1
        return f"fused_attention/{self._count}"

    def _stored(self, values: np.ndarray) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name := self._name()))
        return name

    def _numbers(self, *numbers: int) -> str:
        return self._stored(np.array(numbers, np.int64))

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._name()
        self._graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _shown(self, mask: Mask, source: str) -> str:
        """True for each token, or each pair of tokens, that may be attended to."""
        name = mask.value.name
        if mask.is_padding:
            return self._add("Cast", name, to=TensorProto.BOOL)
        if mask.value.dtype != "bool":
            name = self._add("Greater", name, self._stored(np.array(HIDDEN, np.float32)))
        elif mask.hides:
            name = self._add("Not", name)
        sizes = self._add("Concat", self._add("Shape", source), self._numbers(1), axis=0)
        whole = self._add("Expand", name, self._add("Gather", sizes, self._numbers(0, 3, 1, 1)))
        return self._add("Gather", whole, self._stored(np.array(0, np.int64)), axis=1)

    def fuse(self, found: Attention) -> None:
        source, parts = found.source.name, found.projections
        if not found.is_batch_first:
            source = self._add("Transpose", source, perm=[1, 0, 2])
        weight = np.hstack([part.weight[:, part.columns.ravel()] for part in parts])
        bias = np.hstack([part.bias[part.columns.ravel()] for part in parts])
        inputs = [source, self._stored(weight), self._stored(bias)]
        if mask := found.mask:
            if mask not in self._masks:
                shown = self._shown(mask, source)
                self._masks[mask] = self._add("Cast", shown, to=TensorProto.INT32)
            inputs.append(self._masks[mask])
        result = self._add(
            "Attention",
            *inputs,
            domain=contrib.DOMAIN,
            num_heads=len(parts[0].columns),
            scale=found.scale,
            unidirectional=int(found.is_causal),
        )
        stand_for(self._graph.node[-1], [part.layer.name for part in parts])
        if not found.result_is_batch_first:
            result = self._add("Transpose", result, perm=[1, 0, 2])
        if len(found.result.shape or ()) == 2:
            self._add("Reshape", result, self._numbers(-1, parts[2].columns.size))
        remove_where(self._graph.node, lambda node: found.result.name in node.output)
        self._graph.node[-1].output[0] = found.result.name


def _fuse_attention(proto: ModelProto, model: Model) -> bool:
    if (model.opset or 0) < _FIRST_OPSET:
        return False
    # With one row, a batch could not be told from any other axis of size 1.
    shaped = Model(proto, model.source, resolve_dims(model.inputs, {}, batch=2))
    rewriter, found = _Rewriter(proto), list(find_attention(shaped.graph))
    for attention in found:
        rewriter.fuse(attention)
    sort_nodes(proto.graph)
    prune(proto.graph)
    return bool(found)


def _optimize(proto: ModelProto, source: Source, options: Any) -> tuple[ModelProto, bool]:
    """Also whether it fused anything. The optimizer fails on patterns inside a body."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    bodies, has_fused = Bodies(proto, source), False
    for _, _, body in bodies_with(proto.graph, _FUSED_AROUND):
        part, is_changed = _optimize(bodies.take(body), source, options)
        if is_changed:
            bodies.put_back(body, part)
            has_fused = True
    optimizer = optimize_by_fusion(proto, "bert", optimization_options=options)
    sort_nodes(optimizer.model.graph)
    return optimizer.model, has_fused or any(optimizer.get_fused_operator_statistics().values())


def _fuse_the_rest(proto: ModelProto, model: Model, has_attention: bool) -> tuple[ModelProto, bool]:
    from onnxruntime.transformers.fusion_options import FusionOptions

    # The optimizer holds several copies of the model, and reads large weights only for these two.
    options, is_large = FusionOptions("bert"), model.size_bytes > _LARGE_BYTES
    if has_attention or is_large:
        options.enable_attention = options.enable_embed_layer_norm = False
    if has_attention:  # a session does these itself, on the providers that they suit
        options.enable_skip_layer_norm = options.enable_bias_gelu = False
    for tensor in all_tensors(proto):
        if not is_large or sum(size > 1 for size in tensor.dims) < 2:
            Tensor(tensor, model.source).load_into_proto()
    return _optimize(proto, model.source, options)


def fuse(model: Model) -> ModelProto:
    # A body needs the types of what it reads, and a main graph gains from its declared shapes.
    has_bodies = any(bodies_with(model.skeleton.graph, _FUSED_AROUND))
    proto = typed_skeleton(model) if has_bodies else plain_skeleton(model)
    has_attention = _fuse_attention(proto, model)
    if all(opset.domain != contrib.DOMAIN for opset in proto.opset_import):
        proto.opset_import.add(domain=contrib.DOMAIN, version=1)
    # A layer normalization that is spelled out overflows in float16.
    if not has_attention or has_bodies or "ReduceMean" in model.inlined.ops:
        proto, has_fused = _fuse_the_rest(proto, model, has_attention)
        if not (has_attention or has_fused):
            raise ValueError("the model has no transformer patterns to fuse")
    return proto
