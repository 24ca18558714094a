"""transformers lays the settings files over a tokenizer.json as it loads it, and so do we."""

import re
from typing import Any

import orjson

from gpux_tui.base.errors import GpuxError
from gpux_tui.config.checkpoint import ADDED_TOKENS, TOKENIZER_CONFIG, Checkpoint, as_length

Spec = dict[str, Any]
# The classes that build each of these parts anew, whatever the file says.
_BERT_CLASSES = (
    *("bert", "convbert", "distilbert", "electra", "funnel", "layoutlm", "mobilebert", "mpnet"),
    "squeezebert",
)
_LOWERCASING_CLASSES = ("albert", "debertav2", "rembert", "xlnet")
_BYTE_LEVEL_CLASSES = (
    *("bart", "codegen", "cohere", "deberta", "gpt2", "gptneox", "longformer", "qwen2"),
    "roberta",
)
_METASPACE_CLASSES = ("albert", "camembert", "llama", "xlmroberta")
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LOWERCASE = {"type": "Lowercase"}
_PUNCTUATION = {"type": "Punctuation", "behavior": "Isolated"}
_NO_LIMIT = 2**31


def _steps(normalizer: Spec | None) -> list[Spec]:
    if normalizer is None:
        return []
    return list(normalizer.get("normalizers", [normalizer]))


def _lowercased(spec: Spec, is_on: bool) -> Spec:
    steps = _steps(spec.get("normalizer"))
    if is_on == (_LOWERCASE in steps):
        return {}
    steps = [_LOWERCASE, *steps] if is_on else [step for step in steps if step != _LOWERCASE]
    return {"normalizer": {"type": "Sequence", "normalizers": steps}}


def _class_name(checkpoint: Checkpoint) -> str:
    """Return the tokenizer's class without its suffix, such as "bert"."""
    config = checkpoint.config
    named = checkpoint.read(TOKENIZER_CONFIG).get("tokenizer_class") or config.get(
        "tokenizer_class"
    )
    name = str(named or config.get("model_type") or "").lower()
    return re.sub(r"[-_]|tokenizer(fast)?$", "", name)


def _normalizing(spec: Spec, settings: Spec, kind: str) -> Spec:
    normalizer = spec.get("normalizer") or {}
    if normalizer.get("type") == "BertNormalizer" and kind in (*_BERT_CLASSES, ""):
        stated = {ours: settings[name] for name, ours in _BERT_SETTINGS.items() if name in settings}
        defaults = {"lowercase": True} if kind and settings else {}
        return {"normalizer": normalizer | defaults | stated}
    if kind in _LOWERCASING_CLASSES and "do_lower_case" in settings:
        return _lowercased(spec, bool(settings["do_lower_case"]))
    return {}


def _with_prefix_space(step: Spec, settings: Spec, kind: str) -> Spec:
    is_added = settings.get("add_prefix_space")
    if not isinstance(is_added, bool):
        return step
    if step["type"] == "ByteLevel" and kind in _BYTE_LEVEL_CLASSES:
        return step | {"add_prefix_space": is_added}
    if step["type"] != "Metaspace" or kind not in _METASPACE_CLASSES:
        return step
    scheme = "never"
    if is_added:
        scheme = "first" if kind == "llama" and not settings.get("legacy") else "always"
    newer = {name: value for name, value in step.items() if name != "add_prefix_space"}
    return newer | {"prepend_scheme": scheme}


def _splitting(spec: Spec, settings: Spec, kind: str) -> Spec:
    splitter = spec.get("pre_tokenizer")
    own = splitter.get("pretokenizers", [splitter]) if splitter else []
    steps = [_with_prefix_space(step, settings, kind) for step in own]
    if kind == "debertav2" and settings.get("split_by_punct") and _PUNCTUATION not in steps:
        steps.insert(0, _PUNCTUATION)
    if steps == own:
        return {}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def _listed_tokens(checkpoint: Checkpoint) -> list[Spec]:
    """Return the tokens that the settings add, in the order in which they get their ids."""
    settings = checkpoint.read(TOKENIZER_CONFIG)
    if "added_tokens_decoder" in settings:
        by_id = settings["added_tokens_decoder"]
        tokens = [by_id[number] for number in sorted(by_id, key=int)]
    else:
        ids = checkpoint.read(ADDED_TOKENS)
        tokens = [{"content": text, "normalized": True} for text in sorted(ids, key=ids.get)]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
    if isinstance(extra, list):
        tokens += [{"content": text, "special": True} for text in extra if isinstance(text, str)]
    return tokens


def _added_tokens(spec: Spec, listed: list[Spec]) -> Spec:
    tokens = {token["content"]: token for token in spec.get("added_tokens") or []}
    missing = {token["content"]: token for token in listed if token["content"] not in tokens}
    if not missing:
        return {}
    ids = spec["model"]["vocab"]
    if isinstance(ids, list):  # of pieces with their scores
        ids = {piece: number for number, (piece, _) in enumerate(ids)}
    free = max([len(ids), *(token["id"] + 1 for token in tokens.values())])
    for text, token in missing.items():
        flags = {name: bool(token.get(name)) for name in _TOKEN_FLAGS}
        tokens[text] = {"id": ids.get(text, free), "content": text, **flags}
        if text not in ids:
            free += 1
    return {"added_tokens": list(tokens.values())}


def _truncation(spec: Spec, settings: Spec) -> Spec:
    side = settings.get("truncation_side")
    own = spec.get("truncation")
    if side not in ("left", "right") or (side == "right" and not own):
        return {}
    length = as_length(settings.get("model_max_length")) or _NO_LIMIT
    usual = {"max_length": length, "strategy": "LongestFirst", "stride": 0}
    return {"truncation": (own or usual) | {"direction": side.title()}}


def _padding(spec: Spec, pad_id: object) -> Spec:
    """The network's own id counts, since a decoder's classifier finds the last token by it."""
    tokens = {token["id"]: token["content"] for token in spec.get("added_tokens") or []}
    vocabulary = spec["model"].get("vocab") or {}
    if pad_id not in tokens and isinstance(vocabulary, dict):
        tokens = {number: text for text, number in vocabulary.items() if number == pad_id}
    own = spec.get("padding")
    if pad_id not in tokens or (not own and tokens[pad_id] in ("[PAD]", "<pad>")):
        return {}
    usual = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
    chosen = {"pad_id": pad_id, "pad_token": tokens[pad_id]}
    return {"padding": (own or usual | {"pad_type_id": 0}) | chosen}


def with_settings(content: str, checkpoint: Checkpoint) -> str:
    """Return the text of a tokenizer.json that splits, cuts and pads as transformers would."""
    settings = checkpoint.read(TOKENIZER_CONFIG)
    if problem := checkpoint.unreadable.get(TOKENIZER_CONFIG):
        raise GpuxError(problem, "Restore it, or delete it.")
    pad_id = checkpoint.config.get("pad_token_id")
    if not isinstance(pad_id, int):
        pad_id = None
    if not settings and pad_id is None:
        return content
    spec = orjson.loads(content)
    kind = _class_name(checkpoint)
    changed = spec | _normalizing(spec, settings, kind) | _splitting(spec, settings, kind)
    changed |= _added_tokens(spec, _listed_tokens(checkpoint))
    changed |= _truncation(spec, settings) | _padding(changed, pad_id)
    return content if changed == spec else orjson.dumps(changed).decode()


def with_lowercase(content: str) -> str:
    spec = orjson.loads(content)
    return orjson.dumps(spec | _lowercased(spec, True)).decode()
