"""Applying the settings files to a tokenizer.json, as transformers does when it loads one."""

import re
from typing import Any

import orjson

from gpux_tui.base.errors import GpuxError
from gpux_tui.checkpoints.checkpoint import ADDED_TOKENS, TOKENIZER_CONFIG, Checkpoint, as_length

# This is the JSON of a tokenizer.json, or of a part of it.
_Spec = dict[str, Any]
# The classes in each of these lists build that part anew, whatever the file says.
_BERT_CLASSES = (
    "bert",
    "convbert",
    "distilbert",
    "electra",
    "funnel",
    "layoutlm",
    "mobilebert",
    "mpnet",
    "squeezebert",
)
_LOWERCASING_CLASSES = ("albert", "debertav2", "rembert", "xlnet")
_BYTE_LEVEL_CLASSES = (
    "bart",
    "codegen",
    "cohere",
    "deberta",
    "gpt2",
    "gptneox",
    "longformer",
    "qwen2",
    "roberta",
)
_METASPACE_CLASSES = ("albert", "camembert", "llama", "xlmroberta")
# This maps the keys of tokenizer_config.json to those of a BertNormalizer.
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LOWERCASE = {"type": "Lowercase"}
_PUNCTUATION = {"type": "Punctuation", "behavior": "Isolated"}
_DEFAULT_PADDING = {
    "strategy": "BatchLongest",
    "direction": "Right",
    "pad_to_multiple_of": None,
    "pad_type_id": 0,
}
_NO_LIMIT = 2**31


def with_settings(content: str, checkpoint: Checkpoint) -> str:
    """Return the text of a tokenizer.json that splits, cuts and pads as transformers would."""
    settings = checkpoint.read(TOKENIZER_CONFIG)
    if problem := checkpoint.unreadable.get(TOKENIZER_CONFIG):
        raise GpuxError(problem, "Restore it, or delete it.")
    pad_id = checkpoint.config.get("pad_token_id")
    if not settings and not isinstance(pad_id, int):
        return content
    original = orjson.loads(content)
    kind = _tokenizer_kind(checkpoint)
    spec = original.copy()
    spec |= _normalizer_changes(spec, settings, kind)
    spec |= _pre_tokenizer_changes(spec, settings, kind)
    spec |= _added_token_changes(spec, _listed_tokens(checkpoint))
    spec |= _truncation_changes(spec, settings)
    if isinstance(pad_id, int):
        spec |= _padding_changes(spec, pad_id)
    if spec == original:
        return content
    return orjson.dumps(spec).decode()


def with_lowercase(content: str) -> str:
    """Return the text of a tokenizer.json that puts its input in lower case."""
    spec = orjson.loads(content)
    spec |= _lowercase_changes(spec, is_on=True)
    return orjson.dumps(spec).decode()


def _tokenizer_kind(checkpoint: Checkpoint) -> str:
    """Return the tokenizer's class without its suffix, such as "bert", or an empty text."""
    name = (
        checkpoint.read(TOKENIZER_CONFIG).get("tokenizer_class")
        or checkpoint.config.get("tokenizer_class")
        or checkpoint.config.get("model_type")
        or ""
    )
    return re.sub(r"[-_]|tokenizer(fast)?$", "", str(name).lower())


def _steps(part: _Spec | None, key: str) -> list[_Spec]:
    """Return the steps of a part, which is one step, or a sequence that lists them under `key`."""
    if not part:
        return []
    return list(part.get(key, [part]))


# Each function named …_changes returns the top-level keys of the spec that must be replaced.


def _lowercase_changes(spec: _Spec, is_on: bool) -> _Spec:
    steps = _steps(spec.get("normalizer"), "normalizers")
    was_on = _LOWERCASE in steps
    if is_on == was_on:
        return {}
    if is_on:
        steps.insert(0, _LOWERCASE)
    else:
        steps = [step for step in steps if step != _LOWERCASE]
    return {"normalizer": {"type": "Sequence", "normalizers": steps}}


def _normalizer_changes(spec: _Spec, settings: _Spec, kind: str) -> _Spec:
    normalizer = dict(spec.get("normalizer") or {})
    if normalizer.get("type") == "BertNormalizer" and (not kind or kind in _BERT_CLASSES):
        if kind and settings:
            normalizer["lowercase"] = True  # This is the default of these classes.
        for setting, key in _BERT_SETTINGS.items():
            if setting in settings:
                normalizer[key] = settings[setting]
        return {"normalizer": normalizer}
    if kind in _LOWERCASING_CLASSES and "do_lower_case" in settings:
        return _lowercase_changes(spec, is_on=bool(settings["do_lower_case"]))
    return {}


def _with_prefix_space(step: _Spec, settings: _Spec, kind: str) -> _Spec:
    """Return a step of the pre-tokenizer as the setting add_prefix_space makes it."""
    adds_space = settings.get("add_prefix_space")
    if not isinstance(adds_space, bool):
        return step
    if step["type"] == "ByteLevel" and kind in _BYTE_LEVEL_CLASSES:
        return step | {"add_prefix_space": adds_space}
    if step["type"] != "Metaspace" or kind not in _METASPACE_CLASSES:
        return step
    if not adds_space:
        scheme = "never"
    elif kind == "llama" and not settings.get("legacy"):
        scheme = "first"
    else:
        scheme = "always"
    step = step | {"prepend_scheme": scheme}
    step.pop("add_prefix_space", None)  # Older files have this key in place of the scheme.
    return step


def _pre_tokenizer_changes(spec: _Spec, settings: _Spec, kind: str) -> _Spec:
    old_steps = _steps(spec.get("pre_tokenizer"), "pretokenizers")
    steps = [_with_prefix_space(step, settings, kind) for step in old_steps]
    if kind == "debertav2" and settings.get("split_by_punct") and _PUNCTUATION not in steps:
        steps.insert(0, _PUNCTUATION)
    if steps == old_steps:
        return {}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def _listed_tokens(checkpoint: Checkpoint) -> list[_Spec]:
    """Return the tokens that the settings add, in the order in which they get their ids."""
    settings = checkpoint.read(TOKENIZER_CONFIG)
    if "added_tokens_decoder" in settings:
        by_id = settings["added_tokens_decoder"]
        tokens = [by_id[token_id] for token_id in sorted(by_id, key=int)]
    else:
        ids = checkpoint.read(ADDED_TOKENS)
        tokens = [{"content": text, "normalized": True} for text in sorted(ids, key=ids.get)]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
    if isinstance(extra, list):
        tokens += [{"content": text, "special": True} for text in extra if isinstance(text, str)]
    return tokens


def _added_token_changes(spec: _Spec, listed: list[_Spec]) -> _Spec:
    tokens = {token["content"]: token for token in spec.get("added_tokens") or []}
    missing = {token["content"]: token for token in listed if token["content"] not in tokens}
    if not missing:
        return {}
    vocabulary = spec["model"]["vocab"]
    if isinstance(vocabulary, list):  # A unigram model lists its pieces with their scores.
        vocabulary = {piece: index for index, (piece, _) in enumerate(vocabulary)}
    last_added_id = max((token["id"] for token in tokens.values()), default=-1)
    next_id = max(len(vocabulary), last_added_id + 1)
    for text, token in missing.items():
        if text in vocabulary:
            token_id = vocabulary[text]
        else:
            token_id = next_id
            next_id += 1
        flags = {name: bool(token.get(name)) for name in _TOKEN_FLAGS}
        tokens[text] = {"id": token_id, "content": text, **flags}
    return {"added_tokens": list(tokens.values())}


def _truncation_changes(spec: _Spec, settings: _Spec) -> _Spec:
    side = settings.get("truncation_side")
    if side not in ("left", "right"):
        return {}
    truncation = spec.get("truncation")
    if not truncation:
        if side == "right":  # That is the default side.
            return {}
        max_length = as_length(settings.get("model_max_length")) or _NO_LIMIT
        truncation = {"max_length": max_length, "strategy": "LongestFirst", "stride": 0}
    return {"truncation": truncation | {"direction": side.title()}}


def _token_with_id(spec: _Spec, token_id: int) -> str | None:
    for token in spec.get("added_tokens") or []:
        if token["id"] == token_id:
            return str(token["content"])
    vocabulary = spec["model"].get("vocab")
    if isinstance(vocabulary, dict):
        for text, candidate in vocabulary.items():
            if candidate == token_id:
                return str(text)
    return None


def _padding_changes(spec: _Spec, pad_id: int) -> _Spec:
    """Pad with the network's own id, by which a decoder's classifier finds the last token."""
    pad_token = _token_with_id(spec, pad_id)
    if pad_token is None:
        return {}
    padding = spec.get("padding")
    if not padding:
        if pad_token in ("[PAD]", "<pad>"):  # These are found by their names.
            return {}
        padding = _DEFAULT_PADDING
    return {"padding": padding | {"pad_id": pad_id, "pad_token": pad_token}}
