"""Writing a language model as a decoder with a key-value cache, by PyTorch's exporter.

Its inputs, outputs and dimensions get the names that onnxruntime-genai's builder and Optimum give.
"""

import inspect
from functools import partial
from pathlib import Path
from typing import Any

import onnx

NEW_LENGTH = "sequence_length"
_PAST_LENGTH = "past_sequence_length"
_TOTAL_LENGTH = "total_sequence_length"
_BATCH = "batch_size"
# No size of the example is 0 or 1, or equals another, since the exporter would build that in.
_EXAMPLE_BATCH = 2
_EXAMPLE_PAST = 5
_EXAMPLE_NEW = 3
NamedAxes = dict[str, dict[int, str]]  # It gives the dynamic axes of each tensor.


def _freeze_dynamic_rope(model: Any) -> None:
    """Turn dynamic RoPE off. It acts only past the context, by a branch that cannot be exported."""
    for module in model.modules():
        if getattr(module, "rope_type", None) == "dynamic":
            module.rope_type = "default"


def _run_every_expert(experts: Any, hidden: Any, chosen: Any, chosen_weights: Any) -> Any:
    """Run every expert on every token, and give a weight of 0 to those that were not chosen."""

    def project(name: str, values: Any) -> Any:
        matrices = getattr(experts, name)
        if not experts.is_transposed:
            matrices = matrices.transpose(1, 2)
        projected = values @ matrices
        if experts.has_bias:
            return projected + getattr(experts, f"{name}_bias")[:, None]
        return projected

    if getattr(experts, "has_gate", True):
        inner = experts._apply_gate(project("gate_up_proj", hidden[None]))
    else:
        inner = experts.act_fn(project("up_proj", hidden[None]))
    outputs = project("down_proj", inner)  # Its shape is [experts, tokens, hidden].
    weights = hidden.new_zeros(hidden.shape[0], outputs.shape[0]).scatter(1, chosen, chosen_weights)
    return (outputs * weights.T[:, :, None]).sum(0)


def _make_experts_exportable(model: Any) -> None:
    """Replace transformers' ways to run experts, which fail to export or copy weights per token."""
    for module in model.modules():
        if hasattr(module, "is_transposed") and hasattr(module, "down_proj"):
            module.forward = partial(_run_every_expert, module)


def _with_flat_cache(model: Any) -> Any:
    """Wrap the model to take and give its cache as tensors: a key and a value for each layer."""
    import torch
    from transformers import DynamicCache

    parameters = inspect.signature(model.forward).parameters
    cache_parameter = "cache" if "cache" in parameters else "past_key_values"

    def forward(ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for index in range(len(past) // 2):
            cache.update(past[2 * index], past[2 * index + 1], index)
        arguments = {"attention_mask": mask, cache_parameter: cache}
        if "position_ids" in parameters:
            arguments["position_ids"] = positions
        outputs = [model(ids, **arguments, use_cache=True).logits]
        for layer in cache.layers:
            outputs += [layer.keys, layer.values]
        return tuple(outputs)

    wrapper = torch.nn.Module()
    wrapper.model = model
    wrapper.forward = forward
    return wrapper.eval()


def _example_inputs(past_length: int, new_length: int) -> tuple[Any, Any, Any]:
    """Return the ids, the mask and the positions of tokens that follow `past_length` others."""
    import torch

    total_length = past_length + new_length
    ids = torch.ones(_EXAMPLE_BATCH, new_length, dtype=torch.int64)
    mask = torch.ones(_EXAMPLE_BATCH, total_length, dtype=torch.int64)
    positions = torch.arange(past_length, total_length).repeat(_EXAMPLE_BATCH, 1)
    return ids, mask, positions


def _dynamic_axes(layer_count: int) -> tuple[NamedAxes, NamedAxes]:
    """Return the dynamic axes of the inputs and of the outputs."""
    inputs = {
        "input_ids": {0: _BATCH, 1: NEW_LENGTH},
        "attention_mask": {0: _BATCH, 1: _TOTAL_LENGTH},
        "position_ids": {0: _BATCH, 1: NEW_LENGTH},
    }
    outputs = {"logits": {0: _BATCH, 1: NEW_LENGTH}}
    for layer in range(layer_count):
        for part in ("key", "value"):
            inputs[f"past_key_values.{layer}.{part}"] = {0: _BATCH, 2: _PAST_LENGTH}
            outputs[f"present.{layer}.{part}"] = {0: _BATCH, 2: _TOTAL_LENGTH}
    return inputs, outputs


def _name_dimensions(path: Path, axes: NamedAxes) -> None:
    proto = onnx.load(path, load_external_data=False)
    # The shapes of the inner values have the exporter's own names for the sizes.
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output):
        for axis, name in axes[value.name].items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(proto, path)


def export_decoder(model: Any, path: Path, opset: int | None) -> None:
    import torch

    _freeze_dynamic_rope(model)
    _make_experts_exportable(model)
    wrapper = _with_flat_cache(model)
    with torch.no_grad():
        _logits, *present = wrapper(*_example_inputs(0, _EXAMPLE_PAST))
    past = [tensor.clone() for tensor in present]
    example = _example_inputs(_EXAMPLE_PAST, _EXAMPLE_NEW)

    input_axes, output_axes = _dynamic_axes(layer_count=len(past) // 2)
    shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in input_axes.values()]
    ids_shape, mask_shape, positions_shape, *past_shapes = shapes
    program = torch.onnx.export(
        wrapper,
        (*example, *past),
        dynamo=True,
        input_names=list(input_axes),
        output_names=list(output_axes),
        opset_version=opset,
        dynamic_shapes=(ids_shape, mask_shape, positions_shape, tuple(past_shapes)),
    )
    program.save(path, external_data=True)
    _name_dimensions(path, input_axes | output_axes)
