"""A language model of transformers, as a decoder with a key-value cache."""

import json
import runpy
import shutil
import sys
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .common import ExportRequest, summary
from .from_transformers import SENTENCES, load_model, load_tokenizer

_BUILDER = "onnxruntime_genai.models.builder"
_LENGTHS = (12, 300)  # of the checks; the longer takes more than one run
_COMPARED = 32  # of the likeliest tokens at each position
_PAST, _NEW = "past_sequence_length", "sequence_length"
_TOTAL = "total_sequence_length"


def _build(request: ExportRequest) -> str | None:
    """With onnxruntime-genai's builder. Gives the reason, if that did not make the model."""
    if request.opset:
        return "its opset cannot be chosen"
    if not find_spec("onnxruntime_genai"):
        return "it is not installed in that Python"
    built = request.folder / "built"
    folders = ["-i", request.source, "-o", str(built), "-c", str(request.folder / "cache")]
    options = ["--extra_options", "hf_token=false", "hf_remote=false"]
    sys.argv = [_BUILDER, *folders, "-p", "fp32", "-e", "cpu", *options]
    try:
        runpy.run_module(_BUILDER, run_name="__main__", alter_sys=True)
    except NotImplementedError:
        return "it does not know this architecture"
    except Exception as error:
        traceback.print_exc()
        return f"it failed ({summary(error)})"
    for name in ("model.onnx", "model.onnx.data", "genai_config.json"):
        shutil.move(built / name, Path(request.model).with_name(name))
    return None


def _export(request: ExportRequest, model: Any) -> None:
    """With the names that the builder and Optimum give."""
    import torch
    from transformers import DynamicCache

    def flat(cache: Any) -> list[Any]:
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def forward(ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for number in range(len(past) // 2):
            cache.update(past[2 * number], past[2 * number + 1], number)
        given = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
        return model(ids, **given, use_cache=True).logits, *flat(cache)

    # No size is 0 or 1, or equals another, since the exporter would build that in.
    ids, positions = torch.ones(2, 3, dtype=torch.int64), torch.arange(5, 8).repeat(2, 1)
    mask, earlier = torch.ones(2, 8, dtype=torch.int64), torch.ones(2, 5, dtype=torch.int64)
    with torch.no_grad():
        first = model(earlier, past_key_values=DynamicCache(), use_cache=True)
    past = [tensor.clone() for tensor in flat(first.past_key_values)]
    parts = [f"{n}.{kind}" for n in range(len(past) // 2) for kind in ("key", "value")]
    inputs = {"input_ids": {1: _NEW}, "attention_mask": {1: _TOTAL}, "position_ids": {1: _NEW}}
    inputs |= {f"past_key_values.{part}": {2: _PAST} for part in parts}
    outputs = {"logits": {1: _NEW}, **{f"present.{part}": {2: _TOTAL} for part in parts}}
    wrapper = torch.nn.Module()
    wrapper.model, wrapper.forward = model, forward
    dynamic = [dict.fromkeys((0, *axes), torch.export.Dim.DYNAMIC) for axes in inputs.values()]
    torch.onnx.export(
        wrapper.eval(),
        (ids, mask, positions, *past),
        dynamo=True,
        input_names=list(inputs),
        output_names=list(outputs),
        opset_version=request.opset,
        dynamic_shapes=(*dynamic[:3], tuple(dynamic[3:])),
    ).save(request.model, external_data=True)
    proto = onnx.load(request.model, load_external_data=False)
    del proto.graph.value_info[:]  # which has the exporter's own names for the sizes
    for value in (*proto.graph.input, *proto.graph.output):
        for axis, name in {0: "batch_size", **(inputs | outputs)[value.name]}.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(proto, request.model)


def _write_cases(request: ExportRequest, model: Any, tokenizer: Any) -> list[dict[str, int]]:
    import torch

    text = tokenizer(" ".join(SENTENCES * 12))["input_ids"]
    lengths = sorted({min(length, request.max_length or length, len(text)) for length in _LENGTHS})
    for number, length in enumerate(lengths):
        with torch.no_grad():
            logits = model(torch.tensor([text[: length - 1]])).logits[0]
        picked, picks = logits.log_softmax(-1).topk(min(_COMPARED, logits.shape[-1]))
        arrays: dict[str, Any] = {"input:tokens": text[:length], "input:picks": picks.numpy()}
        np.savez(request.folder / f"case{number}.npz", **arrays, **{"output:picked": picked})
    messages = [{"role": "user", "content": SENTENCES[0]}]
    prompt = tokenizer(SENTENCES[0])
    if tokenizer.chat_template:
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    sample = {"messages": messages, "prompt": list(prompt["input_ids"])}
    (request.folder / "samples.json").write_text(json.dumps(sample))
    return [{_NEW: length} for length in lengths]


def convert_decoder(request: ExportRequest, say: Callable[[str], object]) -> dict[str, Any]:
    import torch
    import transformers

    model, tokenizer = load_model(request, takes_images=False), load_tokenizer(request)
    framework = f"transformers {transformers.__version__} on torch {torch.__version__}"
    say(f"running it in {framework}")
    cases = _write_cases(request, model, tokenizer)
    say("writing ONNX")
    if reason := _build(request):
        _export(request, model)
    proto = onnx.load(request.model, load_external_data=False)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in proto.graph.input}
    return {
        "framework": framework,
        "opset": next(o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")),
        "inputs": {n: [d.dim_param or d.dim_value for d in dims] for n, dims in shapes.items()},
        "cases": cases,
        "warning": reason
        and (
            f"PyTorch exported the model in place of onnxruntime-genai's builder, since {reason}. "
            "The exported model copies its cache at each token, so long texts are slower."
        ),
    }
