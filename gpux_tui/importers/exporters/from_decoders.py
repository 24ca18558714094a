"""A language model of transformers, through that library's own classes and never the checkpoint's.

Besides the model and its cases, it leaves `samples.json` in the request's folder. Where the config
has a length that is too long to check, it also leaves a shrunken copy with cases in `shrunken/`.
"""

import gc
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

from . import decoder_cases, decoder_graphs
from .common import ExportRequest, Refusal, summary
from .decoder_configs import SHRUNKEN_CONTEXT, shrunken, thresholds
from .pretrained import SAFELY, model_options, require_savable, require_weights

_LONGEST_CHECKED = 1100  # tokens; attention takes memory by the square
_MOST_WORK = 2 * 10**12  # parameters times tokens, of one text
_OTHER_EXPORT = "Look for an ONNX export of it."


def _require_supported(source: Path) -> None:
    """Refuse what transformers lacks, and what needs more than a key-value cache."""
    import transformers
    from transformers.cache_utils import DynamicCache

    written = json.loads((source / "config.json").read_bytes())
    architecture = str((written.get("architectures") or [written["model_type"]])[0])
    lacking = Refusal(
        f"transformers {transformers.__version__} has no {architecture}, so the checkpoint needs "
        "its own code, which is never run.",
        "Try a newer transformers, or look for an ONNX export of it.",
    )
    if written["model_type"] not in transformers.CONFIG_MAPPING:
        raise lacking
    config = transformers.AutoConfig.from_pretrained(source, **SAFELY)
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if kind is None or ("auto_map" in written and kind.__name__.lower() != architecture.lower()):
        raise lacking
    layers = {type(layer).__name__ for layer in DynamicCache(config=config).layers}
    if any("LinearAttention" in layer or "Compressed" in layer for layer in layers):
        raise Refusal(
            f"{architecture} keeps a recurrent or compressed state, which is not supported for "
            "generation.",
            "Use a model whose layers have only a key-value cache.",
        )


def _load_model(source: Path) -> Any:
    import transformers

    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        source, output_loading_info=True, **model_options(), **SAFELY
    )
    require_weights(loading["missing_keys"])
    return model.eval()


def _load_tokenizer(source: Path) -> Any:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(source, **SAFELY)
    require_savable(tokenizer)
    return tokenizer


def _load(source: Path) -> tuple[Any, Any]:
    try:
        _require_supported(source)
        tokenizer = _load_tokenizer(source)
        return _load_model(source), tokenizer
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(
            f"Cannot load the checkpoint: {summary(error)}.",
            "Check that its files are complete, and that transformers can load it without "
            "trust_remote_code.",
        ) from error


def _write_shrunken(folder: Path, config: Any, context: int, decoded: int) -> list[dict[str, int]]:
    """Save a small copy of the architecture with random weights, and return its cases."""
    import torch
    import transformers

    torch.manual_seed(0)
    try:
        small = shrunken(config, context)
        transformers.AutoModelForCausalLM.from_config(
            small, dtype=torch.float32, attn_implementation="eager", trust_remote_code=False
        ).save_pretrained(folder / "source")
        model = _load_model(folder / "source")
        lengths = thresholds(model.config, SHRUNKEN_CONTEXT)
        return decoder_cases.write_cases(folder, model, [], lengths, SHRUNKEN_CONTEXT, decoded)
    except Exception as error:
        raise Refusal(
            f"The model behaves differently past {thresholds(config, context)[-1]:,} tokens, and "
            f"no shrunken copy could be made to check that: {summary(error)}.",
            _OTHER_EXPORT,
        ) from error


def _samples(source: Path, model: Any, tokenizer: Any, context: int) -> dict[str, Any]:
    template = decoder_cases.default_template(source, tokenizer)
    end = model.generation_config.eos_token_id
    return {
        "template": template,
        "special_tokens": tokenizer.special_tokens_map,
        "end_tokens": [end] if isinstance(end, int) else list(end or []),
        "prompts": decoder_cases.prompts(tokenizer, template),
        "answer": decoder_cases.answer(model, tokenizer, context),
    }


def _write_graphs(request: ExportRequest, tokenizer: Any, has_copy: bool) -> str | None:
    """Write the model and its copy by one exporter. Return why that was not the builder."""
    import transformers

    models = [(Path(request.source), Path(request.model), request.folder)]
    if has_copy:
        folder = request.folder / "shrunken"
        models.insert(0, (folder / "source", folder / "model.onnx", folder))
    reason: str | None = request.decoder.get("without_builder")
    if request.opset:
        reason = "its opset cannot be chosen"
    if not reason:
        try:
            for source, path, scratch in models:
                config = transformers.AutoConfig.from_pretrained(source, **SAFELY)
                decoder_graphs.build(source, config, tokenizer, path, scratch)
            return None
        except decoder_graphs.NotBuilt as error:
            reason = str(error)
    for source, path, _ in models:
        decoder_graphs.export(_load_model(source), path, request.opset)
    return reason


def convert_decoder(request: ExportRequest, say: Callable[[str], object]) -> dict[str, Any]:
    """`request.decoder` has `context` and `decoded`, and any reason to go `without_builder`."""
    import torch
    import transformers

    source = Path(request.source)
    context = request.decoder["context"]
    decoded = request.decoder["decoded"]
    model, tokenizer = _load(source)
    tokenizer.backend_tokenizer.save(str(Path(request.model).with_name("tokenizer.json")))
    framework = f"transformers {transformers.__version__} on torch {torch.__version__}"
    say(f"running it in {framework}")
    longest = max(min(_LONGEST_CHECKED, _MOST_WORK // model.num_parameters()), decoder_cases.LONG)
    lengths = thresholds(model.config, context)
    near = [length for length in lengths if length + decoder_cases.PAST_THRESHOLD <= longest]
    start = decoder_cases.prose_tokens(tokenizer)
    cases = decoder_cases.write_cases(request.folder, model, start, near, context, decoded)
    samples = _samples(source, model, tokenizer, context)
    samples["shrunken_cases"] = []
    if near != lengths:
        say("running a shrunken copy")
        folder = request.folder / "shrunken"
        samples["shrunken_cases"] = _write_shrunken(folder, model.config, context, decoded)
    del model  # each exporter loads its own
    gc.collect()
    say("writing ONNX")
    samples["without_builder"] = _write_graphs(request, tokenizer, near != lengths)
    (request.folder / "samples.json").write_text(json.dumps(samples))
    proto = onnx.load(request.model, load_external_data=False)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in proto.graph.input}
    return {
        "framework": framework,
        "opset": next(o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")),
        "inputs": {n: [d.dim_param or d.dim_value for d in dims] for n, dims in shapes.items()},
        "cases": cases,
    }
