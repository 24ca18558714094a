"""Converting the checkpoint of a language model to a decoder with a key-value cache.

Besides the model and its cases, it leaves `samples.json` in the request's folder. If the config
has a threshold that is too long to check, it also leaves a shrunken copy with cases of its own.
"""

import gc
from pathlib import Path
from typing import Any

import onnx

from .decoder_cases import LONG_LENGTH, PAST_THRESHOLD, prose_tokens, write_cases
from .decoder_graphs import export_decoder
from .decoder_samples import write_samples
from .errors import ExportError, summarize
from .genai_builder import NotBuilt, build_decoder
from .pretrained import (
    SAFE_OPTIONS,
    architecture_of,
    explaining_load_failure,
    load_network,
    read_config,
    require_weights,
    save_tokenizer,
)
from .request import DecoderOptions, ExportRequest, Result, Say
from .shrinking import DECODER_CONTEXT, shrink_decoder_config
from .source_model import Shape, Sizes
from .thresholds import decoder_thresholds
from .to_onnx import opset_of

_MAX_CHECKED_TOKENS = 1100  # Attention takes memory by the square of the length.
_MAX_WORK = 2 * 10**12  # This limits the parameters times the tokens of one text.


def _require_supported(source: Path) -> None:
    """Refuse a model that transformers lacks, or that needs more than a key-value cache."""
    import transformers
    from transformers.cache_utils import DynamicCache

    written = read_config(source)
    architecture = architecture_of(written) or str(written["model_type"])
    needs_its_code = ExportError(
        f"transformers {transformers.__version__} has no {architecture}, so the checkpoint needs "
        "its own code, which is never run.",
        "Try a newer transformers, or look for an ONNX export of it.",
    )
    if written["model_type"] not in transformers.CONFIG_MAPPING:
        raise needs_its_code
    config = transformers.AutoConfig.from_pretrained(source, **SAFE_OPTIONS)
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if model_class is None:
        raise needs_its_code
    if "auto_map" in written and model_class.__name__.lower() != architecture.lower():
        raise needs_its_code
    layer_classes = {type(layer).__name__ for layer in DynamicCache(config=config).layers}
    if any("LinearAttention" in name or "Compressed" in name for name in layer_classes):
        raise ExportError(
            f"{architecture} keeps a recurrent or compressed state, which is not supported for "
            "generation.",
            "Use a model whose layers have only a key-value cache.",
        )


def _load_model(source: Path) -> Any:
    model, missing_weights = load_network(source, "AutoModelForCausalLM")
    require_weights(missing_weights)
    return model


def _max_checked_length(model: Any) -> int:
    affordable = min(_MAX_CHECKED_TOKENS, _MAX_WORK // int(model.num_parameters()))
    return max(affordable, LONG_LENGTH)


def _write_shrunken_checkpoint(folder: Path, config: Any, options: DecoderOptions) -> list[Sizes]:
    """Save a shrunken copy in folder/source, and return the sizes of the cases saved for it."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    try:
        AutoModelForCausalLM.from_config(
            shrink_decoder_config(config, options["context"]),
            dtype=torch.float32,
            attn_implementation="eager",
            trust_remote_code=False,
        ).save_pretrained(folder / "source")
        model = _load_model(folder / "source")
        thresholds = decoder_thresholds(model.config, DECODER_CONTEXT)
        short_options = DecoderOptions(context=DECODER_CONTEXT, decoded=options["decoded"])
        return write_cases(folder, model, [], thresholds, short_options)
    except Exception as error:
        longest = max(decoder_thresholds(config, options["context"]))
        raise ExportError(
            f"The model behaves differently past {longest:,} tokens, and no shrunken copy could "
            f"be made to check that: {summarize(error)}.",
            "Look for an ONNX export of it.",
        ) from error


def _write_graphs(request: ExportRequest, tokenizer: Any, has_shrunken_copy: bool) -> str | None:
    """Write the model and any shrunken copy, both by the same exporter.

    Return the reason for which that was PyTorch's exporter, or None if it was the builder.
    """
    destinations = {}
    if has_shrunken_copy:
        destinations[request.shrunken_folder / "source"] = request.shrunken_folder / "model.onnx"
    destinations[Path(request.source)] = Path(request.model)
    fallback_reason = request.fallback_reason
    if request.opset:
        fallback_reason = "its opset cannot be chosen"
    if not fallback_reason:
        try:
            for source, path in destinations.items():
                build_decoder(source, tokenizer, path)
            return None
        except NotBuilt as error:
            fallback_reason = str(error)
    for source, path in destinations.items():
        export_decoder(_load_model(source), path, request.opset)
    return fallback_reason


def _input_shapes(proto: onnx.ModelProto) -> dict[str, Shape]:
    shapes = {}
    for value in proto.graph.input:
        dims = value.type.tensor_type.shape.dim
        shapes[value.name] = [dim.dim_param or dim.dim_value for dim in dims]
    return shapes


def convert_decoder(request: ExportRequest, say: Say) -> Result:
    import torch
    import transformers

    source = Path(request.source)
    options: DecoderOptions = request.options
    with explaining_load_failure():
        _require_supported(source)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **SAFE_OPTIONS)
        save_tokenizer(tokenizer, request.tokenizer_file)
        model = _load_model(source)

    framework = f"transformers {transformers.__version__} on torch {torch.__version__}"
    say(f"running it in {framework}")
    thresholds = decoder_thresholds(model.config, options["context"])
    max_threshold = _max_checked_length(model) - PAST_THRESHOLD
    reachable = [length for length in thresholds if length <= max_threshold]
    cases = write_cases(request.folder, model, prose_tokens(tokenizer), reachable, options)
    write_samples(request.folder, source, model, tokenizer, options["context"])
    shrunken_cases = []
    if reachable != thresholds:
        say("running a shrunken copy")
        shrunken_cases = _write_shrunken_checkpoint(request.shrunken_folder, model.config, options)

    # Each exporter loads the model for itself.
    del model
    gc.collect()
    say("writing ONNX")
    fallback_reason = _write_graphs(request, tokenizer, has_shrunken_copy=bool(shrunken_cases))
    proto = onnx.load(request.model, load_external_data=False)
    return {
        "framework": framework,
        "opset": opset_of(proto),
        "inputs": _input_shapes(proto),
        "cases": cases,
        "shrunken_cases": shrunken_cases,
        "fallback_reason": fallback_reason,
    }
