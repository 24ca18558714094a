"""Converting a checkpoint of Whisper to an encoder and a decoder.

It leaves samples in the request's folder, as from_encoders.py does. The answer of each has the
tokens that transformers starts with and generates, and the log-probabilities of a known text.
"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx

from .cases import save_case
from .errors import ExportError
from .graph_writer import MIN_OPSET, GraphWriter
from .originals import known_architecture
from .pretrained import SAFE_OPTIONS, explaining_load_failure, require_weights, save_tokenizer
from .request import DECODER_FILE, ExportRequest, Result, Say
from .samples import SENTENCES, RawSample
from .sounds import SoundOriginal
from .whisper_graphs import features_shape, write_decoder, write_encoder

_MAX_TOKENS = 24
_MIN_MARGIN = 1e-3  # Rounding may swap two tokens whose logits are closer than this.
_KNOWN_TEXT = f" {SENTENCES[0]} 東京"
# A project lists any other values of these as unsupported, and is checked without them.
_PLAIN_GREEDY = {
    "num_beams": 1,
    "do_sample": False,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "return_timestamps": False,
}


def _generate(network: Any, features: Any, max_tokens: int) -> tuple[list[int], list[int]]:
    """Return the prompt, and the greedy tokens up to the first that nearly ties with another."""
    result = network.generate(
        features,
        max_new_tokens=max_tokens,
        force_unique_generate_call=True,
        return_dict_in_generate=True,
        output_scores=True,
        **_PLAIN_GREEDY,
    )
    sequence = result.sequences[0].tolist()
    prompt = sequence[: -len(result.scores)]
    tokens = []
    for token, scores in zip(sequence[len(prompt) :], result.scores, strict=True):
        best, second = scores[0].topk(2).values
        if best - second < _MIN_MARGIN:
            break
        tokens.append(token)
    return prompt, tokens


def _answer(network: Any, tokenizer: Any, features: Any) -> dict[str, Any]:
    import torch

    max_tokens = min(_MAX_TOKENS, network.config.max_target_positions // 2)
    prompt, tokens = _generate(network, features, max_tokens)
    spelling = tokenizer.encode(_KNOWN_TEXT, add_special_tokens=False)[:max_tokens]
    ids = torch.tensor([prompt + spelling])
    logits = network(features, decoder_input_ids=ids).logits[0, len(prompt) - 1 : -1]
    return {
        "prompt": prompt,
        "tokens": tokens,
        "end": tokenizer.convert_tokens_to_ids("<|endoftext|>"),
        "spelling": spelling,
        "spelled": tokenizer.decode(spelling).strip(),
        "log_probs": logits.log_softmax(-1)[range(len(spelling)), spelling].tolist(),
    }


def _save_samples(original: SoundOriginal, tokenizer: Any, folder: Path) -> None:
    import torch

    entries = []
    for number, item in enumerate(original.single_items()):
        feeds = original.feeds(RawSample(item))
        with torch.no_grad():
            answer = _answer(original.network, tokenizer, torch.tensor(feeds["input_features"]))
        save_case(folder / f"sample{number}.npz", feeds, {})
        entries.append({"item": item, "prompt": None, "answer": answer})
    (folder / "samples.json").write_text(json.dumps(entries))


def _choose_opset(request: ExportRequest) -> int:
    opset = request.opset or MIN_OPSET
    newest = onnx.defs.onnx_opset_version()
    if not MIN_OPSET <= opset <= newest:
        cause = f"Whisper cannot be written in opset {opset}."
        raise ExportError(cause, f"Choose one from {MIN_OPSET} to {newest}.")
    return opset


def _code_of_named_language(network: Any) -> str | None:
    """Return a code such as hi, if the checkpoint fixes its language by a name such as Hindi."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = str(getattr(network.generation_config, "language", None)).lower()
    code: str | None = TO_LANGUAGE_CODE.get(name)
    return code


def convert_whisper(request: ExportRequest, say: Say) -> Result:
    from transformers import AutoTokenizer

    opset = _choose_opset(request)
    with explaining_load_failure():
        original = SoundOriginal(request, known_architecture(request.source))
        require_weights(original.missing_weights)
        tokenizer = AutoTokenizer.from_pretrained(request.source, **SAFE_OPTIONS)
        save_tokenizer(tokenizer, request.tokenizer_file)
    framework = f"transformers {version('transformers')} on torch {version('torch')}"
    say(f"running it in {framework}")
    _save_samples(original, tokenizer, request.folder)

    say("writing ONNX")
    network = original.network
    encoder_path = Path(request.model)
    writers = {encoder_path: write_encoder, encoder_path.with_name(DECODER_FILE): write_decoder}
    for path, write in writers.items():
        graph = GraphWriter(path, opset, has_weights_file=request.data is not None)
        write(graph, network)
        graph.save()
    return {
        "framework": framework,
        "opset": opset,
        "inputs": {"input_features": features_shape(network)},
        "language": _code_of_named_language(network),
    }
