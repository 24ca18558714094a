"""The two ways to write a language model as a decoder with a key-value cache."""

import inspect
import json
import runpy
import shutil
import sys
import traceback
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx

from .common import summary

NEW = "sequence_length"
_PAST = "past_sequence_length"
_TOTAL = "total_sequence_length"
_BUILDER = "onnxruntime_genai.models.builder"
_NAMES_CODE = ("auto_map", "custom_pipelines", "attn_implementation", "_attn_implementation")


class NotBuilt(Exception):
    """Why onnxruntime-genai's builder did not make the model."""


def _write_without_code(settings: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps({k: v for k, v in settings.items() if k not in _NAMES_CODE}))


def _stage_without_code(source: Path, tokenizer: Any, folder: Path) -> None:
    """The builder loads the checkpoint in its own way, so it is shown nothing that could run."""
    tokenizer.save_pretrained(folder)
    tokenizer_config = folder / "tokenizer_config.json"
    _write_without_code(json.loads(tokenizer_config.read_bytes()), tokenizer_config)
    config = json.loads((source / "config.json").read_bytes()) | {"dtype": "float32"}
    rope = config.get("rope_parameters") or {}
    if rope.get("rope_type") == "longrope":
        rope["type"] = "longrope"  # the builder reads this older name too
    _write_without_code(config, folder / "config.json")
    for pattern in ("*.safetensors", "*.safetensors.index.json", "generation_config.json"):
        for file in source.glob(pattern):
            try:
                (folder / file.name).symlink_to(file)
            except OSError:  # Windows allows links only to some users
                shutil.copyfile(file, folder / file.name)


def _add_window(path: Path, config: Any) -> None:
    """The builder gives a window only to `layer_types`, which Mistral and Phi-3 do not list."""
    window = getattr(config, "sliding_window", None)
    if not window or getattr(config, "layer_types", None):
        return
    proto = onnx.load(path, load_external_data=False)
    for node in proto.graph.node:
        for attribute in node.attribute:
            if attribute.name == "local_window_size":
                attribute.i = window
    onnx.save(proto, path)


def build(source: Path, config: Any, tokenizer: Any, path: Path, scratch: Path) -> None:
    """Write the checkpoint in `source` to `path`, with onnxruntime-genai's builder."""
    if not find_spec("onnxruntime_genai"):
        raise NotBuilt("it is not installed in that Python")
    staged = scratch / "staged"
    built = scratch / "built"
    _stage_without_code(source, tokenizer, staged)
    folders = ["-i", str(staged), "-o", str(built), "-c", str(scratch / "cache")]
    # A windowed cache needs a buffer of the window's size, however short the text.
    options = ["--extra_options", "hf_token=false", "hf_remote=false", "windowed_kv_cache=false"]
    sys.argv = [_BUILDER, *folders, "-p", "fp32", "-e", "cpu", *options]
    try:
        runpy.run_module(_BUILDER, run_name="__main__", alter_sys=True)
    except NotImplementedError:
        traceback.print_exc()
        raise NotBuilt("it does not know this architecture") from None
    except Exception as error:
        traceback.print_exc()
        raise NotBuilt(f"it failed ({summary(error)})") from None
    for name in ("model.onnx", "model.onnx.data", "genai_config.json"):
        shutil.move(built / name, path.with_name(name))
    _add_window(path, config)


def _freeze_dynamic_rope(model: Any) -> None:
    """It changes only past the model's context, by a branch that cannot be exported."""
    for module in model.modules():
        if getattr(module, "rope_type", None) == "dynamic":
            module.rope_type = "default"


def _every_expert(experts: Any, hidden: Any, chosen: Any, shares: Any) -> Any:
    """Run every expert on every token, and give a share of 0 to those that were not chosen."""

    def project(name: str, values: Any) -> Any:
        weight = getattr(experts, name)
        projected = values @ (weight if experts.is_transposed else weight.transpose(1, 2))
        if experts.has_bias:
            return projected + getattr(experts, f"{name}_bias")[:, None]
        return projected

    if getattr(experts, "has_gate", True):
        inner = experts._apply_gate(project("gate_up_proj", hidden[None]))
    else:
        inner = experts.act_fn(project("up_proj", hidden[None]))
    answers = project("down_proj", inner)
    all_shares = hidden.new_zeros(hidden.shape[0], answers.shape[0]).scatter(1, chosen, shares)
    return (answers * all_shares.T[:, :, None]).sum(0)


def _run_every_expert(model: Any) -> None:
    """transformers' own ways cannot be exported, or copy an expert's weights for each token."""
    for module in model.modules():
        if hasattr(module, "is_transposed") and hasattr(module, "down_proj"):
            module.forward = partial(_every_expert, module)


def _flat(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def export(model: Any, path: Path, opset: int | None) -> None:
    """Write it with PyTorch's exporter, and with the names that the builder and Optimum give."""
    import torch
    from transformers import DynamicCache

    _freeze_dynamic_rope(model)
    _run_every_expert(model)
    taken = inspect.signature(model.forward).parameters
    cache_argument = "cache" if "cache" in taken else "past_key_values"

    def forward(ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for number in range(len(past) // 2):
            cache.update(past[2 * number], past[2 * number + 1], number)
        given = {"attention_mask": mask, cache_argument: cache}
        if "position_ids" in taken:
            given["position_ids"] = positions
        return model(ids, **given, use_cache=True).logits, *_flat(cache)

    # No size is 0 or 1, or equals another, since the exporter would build that in.
    earlier = torch.ones(2, 5, dtype=torch.int64)
    ids = torch.ones(2, 3, dtype=torch.int64)
    mask = torch.ones(2, 8, dtype=torch.int64)
    positions = torch.arange(5, 8).repeat(2, 1)
    with torch.no_grad():
        _, *first = forward(earlier, earlier, torch.arange(5).repeat(2, 1))
    past = [tensor.clone() for tensor in first]
    parts = [f"{n}.{kind}" for n in range(len(past) // 2) for kind in ("key", "value")]
    inputs = {"input_ids": {1: NEW}, "attention_mask": {1: _TOTAL}, "position_ids": {1: NEW}}
    inputs |= {f"past_key_values.{part}": {2: _PAST} for part in parts}
    outputs = {"logits": {1: NEW}, **{f"present.{part}": {2: _TOTAL} for part in parts}}
    wrapper = torch.nn.Module()
    wrapper.model = model
    wrapper.forward = forward
    dynamic = [dict.fromkeys((0, *axes), torch.export.Dim.DYNAMIC) for axes in inputs.values()]
    torch.onnx.export(
        wrapper.eval(),
        (ids, mask, positions, *past),
        dynamo=True,
        input_names=list(inputs),
        output_names=list(outputs),
        opset_version=opset,
        dynamic_shapes=(*dynamic[:3], tuple(dynamic[3:])),
    ).save(path, external_data=True)
    proto = onnx.load(path, load_external_data=False)
    del proto.graph.value_info[:]  # which has the exporter's own names for the sizes
    for value in (*proto.graph.input, *proto.graph.output):
        for axis, name in {0: "batch_size", **(inputs | outputs)[value.name]}.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(proto, path)
