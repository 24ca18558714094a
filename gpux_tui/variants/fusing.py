"""The step `fused`, which makes attention one operator that has int8 and flash kernels."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from onnx import ModelProto

from gpux_tui.model.protos import all_tensors
from gpux_tui.model.reading import Model
from gpux_tui.model.shapes import contrib
from gpux_tui.model.shapes.dimensions import dynamic_axes, resolve_dims
from gpux_tui.model.tensors import Source, Tensor
from gpux_tui.variants.attention import find_attention
from gpux_tui.variants.attention_writer import AttentionWriter
from gpux_tui.variants.bodies import BodyEditor, bodies_with
from gpux_tui.variants.preparing import plain_skeleton, typed_skeleton
from gpux_tui.variants.rewiring import prune, remove_where, sort_nodes

_FUSABLE_OPERATORS = ("MatMul",)  # A body without one has nothing worth fusing.
_LARGE_BYTES = 2**29
_MIN_OPSET = 9  # This is the first with Greater, Expand and Cast as the fused masks use them.


def _trial_dims(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    sizes = {}
    for port, axis, name in dynamic_axes(model.inputs):
        if axis > 0 and port.name in shapes:
            sizes[name] = shapes[port.name][axis]
    # With one row, a batch could not be told from any other axis of size 1.
    return resolve_dims(model.inputs, sizes, batch=2)


def _fuse_attention(proto: ModelProto, model: Model, dims: Mapping[str, int]) -> bool:
    """Fuse each attention of the main graph in place, and tell whether there was any."""
    if (model.opset or 0) < _MIN_OPSET:
        return False
    attentions = list(find_attention(Model(proto, model.source, dims).graph))
    writer = AttentionWriter(proto.graph)
    for attention in attentions:
        writer.fuse(attention)
    sort_nodes(proto.graph)
    prune(proto.graph)
    return bool(attentions)


def _optimize(proto: ModelProto, source: Source, options: Any) -> tuple[ModelProto, bool]:
    """Return the result of ONNX Runtime's transformer optimizer, and whether it fused anything."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    # The optimizer fails on patterns inside a body, so it gets each body as a model of its own.
    editor = BodyEditor(proto, source)
    has_fused_body = False
    for _, _, body in bodies_with(proto.graph, _FUSABLE_OPERATORS):
        optimized_body, has_fused = _optimize(editor.extract(body), source, options)
        if has_fused:
            editor.replace(body, optimized_body)
            has_fused_body = True

    optimizer = optimize_by_fusion(proto, "bert", optimization_options=options)
    sort_nodes(optimizer.model.graph)
    fusion_counts = optimizer.get_fused_operator_statistics()
    return optimizer.model, has_fused_body or any(fusion_counts.values())


def _fuse_other_patterns(
    proto: ModelProto, model: Model, has_attention: bool
) -> tuple[ModelProto, bool]:
    """Fuse layer normalization, GELU and the like, and tell whether there was any."""
    from onnxruntime.transformers.fusion_options import FusionOptions

    is_large = model.size_bytes > _LARGE_BYTES
    options = FusionOptions("bert")
    if has_attention or is_large:
        # The optimizer holds several copies of the model, and needs large weights only for these.
        options.enable_attention = False
        options.enable_embed_layer_norm = False
    if has_attention:
        # A session fuses these itself, on the providers that they suit.
        options.enable_skip_layer_norm = False
        options.enable_bias_gelu = False

    for tensor in all_tensors(proto):
        long_axes = [size for size in tensor.dims if size > 1]
        is_matrix = len(long_axes) >= 2
        if not (is_large and is_matrix):
            Tensor(tensor, model.source).load_into_proto()
    return _optimize(proto, model.source, options)


def fuse(
    model: Model, shapes: Mapping[str, Sequence[int]] | None = None, unread: Collection[str] = ()
) -> ModelProto:
    """`shapes` are those of a model that runs at only one size, though it declares any."""
    # A body needs the types of what it reads, and a main graph gains from its declared shapes.
    has_bodies = any(bodies_with(model.skeleton.graph, _FUSABLE_OPERATORS))
    proto = typed_skeleton(model) if has_bodies else plain_skeleton(model)
    if unread:
        remove_where(proto.graph.output, lambda info: info.name in unread)
        sort_nodes(proto.graph)
        prune(proto.graph)
    has_attention = _fuse_attention(proto, model, _trial_dims(model, shapes or {}))
    if all(opset.domain != contrib.DOMAIN for opset in proto.opset_import):
        proto.opset_import.add(domain=contrib.DOMAIN, version=1)

    # A layer normalization that is spelled out overflows in float16, so it must be fused too.
    may_spell_out_layer_norm = "ReduceMean" in model.inlined.ops
    if has_attention and not has_bodies and not may_spell_out_layer_norm:
        return proto
    proto, has_fused_others = _fuse_other_patterns(proto, model, has_attention)
    if not has_attention and not has_fused_others:
        raise ValueError("the model has no transformer patterns to fuse")
    return proto
