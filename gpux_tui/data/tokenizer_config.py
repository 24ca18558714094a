"""transformers lays the settings files over a tokenizer.json as it loads it, and so do we."""

from typing import Any

import orjson

from gpux_tui.base.errors import GpuxError
from gpux_tui.config.checkpoint import TOKENIZER_CONFIG, Checkpoint, as_length

Spec = dict[str, Any]
# The classes that build each of these parts anew, whatever the file says.
_BERT_CLASSES = (
    *("Bert", "ConvBert", "DistilBert", "Electra", "Funnel", "LayoutLM", "MobileBert", "MPNet"),
    "SqueezeBert",
)
_LOWERCASING_CLASSES = ("Albert", "DebertaV2", "RemBert", "XLNet")
_BYTE_LEVEL_CLASSES = ("Bart", "CodeGen", "Deberta", "GPT2", "Longformer", "Roberta")
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LOWERCASE = {"type": "Lowercase"}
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


def _splitting(spec: Spec, settings: Spec) -> Spec:
    kind = str(settings.get("tokenizer_class") or "").removesuffix("Fast").removesuffix("Tokenizer")
    normalizer = spec.get("normalizer") or {}
    if normalizer.get("type") == "BertNormalizer" and kind in (*_BERT_CLASSES, ""):
        stated = {ours: settings[name] for name, ours in _BERT_SETTINGS.items() if name in settings}
        defaults = {"lowercase": True} if kind else {}
        return {"normalizer": normalizer | defaults | stated}
    if kind in _LOWERCASING_CLASSES and "do_lower_case" in settings:
        return _lowercased(spec, bool(settings["do_lower_case"]))
    splitter = spec.get("pre_tokenizer") or {}
    is_byte_level = splitter.get("type") == "ByteLevel" and kind in _BYTE_LEVEL_CLASSES
    if is_byte_level and isinstance(settings.get("add_prefix_space"), bool):
        return {"pre_tokenizer": splitter | {"add_prefix_space": settings["add_prefix_space"]}}
    return {}


def _added_tokens(spec: Spec, settings: Spec) -> Spec:
    tokens = list(spec.get("added_tokens") or [])
    known = {token["content"] for token in tokens}
    listed = settings.get("added_tokens_decoder") or {}
    missing = sorted((n for n in listed if listed[n]["content"] not in known), key=int)
    for number in missing:
        flags = {name: bool(listed[number].get(name)) for name in _TOKEN_FLAGS}
        tokens.append({"id": int(number), "content": listed[number]["content"], **flags})
    return {"added_tokens": tokens} if missing else {}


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
    changed = spec | _splitting(spec, settings) | _added_tokens(spec, settings)
    changed |= _truncation(spec, settings) | _padding(changed, pad_id)
    return content if changed == spec else orjson.dumps(changed).decode()


def with_lowercase(content: str) -> str:
    spec = orjson.loads(content)
    return orjson.dumps(spec | _lowercased(spec, True)).decode()
