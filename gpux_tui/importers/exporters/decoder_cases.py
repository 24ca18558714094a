"""What transformers answers, for a converted language model to be compared with."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from .common import SENTENCES
from .decoder_configs import rope_switch
from .decoder_graphs import NEW

SHORT = 12
LONG = 300  # tokens, which take more than one run
PAST_THRESHOLD = 40
_COMPARED = 32  # of the likeliest tokens at each position
_NEW_TOKENS = 12
_TIE = 1e-3  # between two logits, which rounding could put in either order
_AWKWARD = ("  Red Bread, two  spaces .\n", "\n\tif x_1 <= 12345:\r\n", "東京は ÉTÉ e\u0301 ﬁ 🙂")
_CONVERSATIONS = (
    [("user", SENTENCES[0])],
    [("user", _AWKWARD[0])],
    [("system", SENTENCES[2]), ("user", _AWKWARD[2])],
    [("user", _AWKWARD[1]), ("assistant", _AWKWARD[0]), ("user", SENTENCES[1])],
)


def prose_tokens(tokenizer: Any) -> list[int]:
    return list(tokenizer(" ".join(SENTENCES * 12))["input_ids"][:LONG])


def _log_probabilities(model: Any, tokens: list[int]) -> Any:
    import torch

    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)


def write_cases(
    folder: Path,
    model: Any,
    start: list[int],
    thresholds: Collection[int],
    context: int,
    decoded: int,
) -> list[dict[str, int]]:
    """Save the next token's probabilities along texts that begin with the tokens `start`.

    The product reads a text in pieces, and its last `decoded` tokens one by one. So one text ends
    just after each threshold, to cross it while decoding, and another ends well after it.
    """
    wanted = {SHORT, LONG, *(n + more for n in thresholds for more in (decoded, PAST_THRESHOLD))}
    lengths = sorted({min(length, context) for length in wanted})
    vocabulary = model.get_input_embeddings().num_embeddings
    text = start + np.random.default_rng(0).integers(vocabulary, size=lengths[-1]).tolist()
    switch = rope_switch(model.config)
    for number, length in enumerate(lengths):
        expected = _log_probabilities(model, text[: length - 1])
        if switch and switch < length - 1 <= switch + decoded:
            expected[:switch] = _log_probabilities(model, text[:switch])
        picked, picks = expected.topk(min(_COMPARED, expected.shape[-1]))
        arrays: dict[str, Any] = {"input:tokens": text[:length], "input:picks": picks.numpy()}
        np.savez(folder / f"case{number}.npz", **arrays, **{"output:picked": picked})
    return [{NEW: length} for length in lengths]


def default_template(source: Path, tokenizer: Any) -> str | None:
    """The tokenizer's template for a plain chat, or else the one that a processor would read."""
    template = tokenizer.chat_template
    if isinstance(template, dict):
        return template.get("default")
    legacy = source / "chat_template.json"
    if not template and legacy.is_file():
        template = json.loads(legacy.read_bytes()).get("chat_template")
    return template if isinstance(template, str) else None


def _chat_prompt(tokenizer: Any, template: str, messages: list[dict[str, str]]) -> list[int] | None:
    """Return None if the template refuses the conversation, as some do a system message."""
    from jinja2 import TemplateError

    try:
        encoded = tokenizer.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True
        )
    except TemplateError:
        return None
    return list(encoded["input_ids"])


def prompts(tokenizer: Any, template: str | None) -> list[dict[str, Any]]:
    """Raw texts and conversations, each with its tokens."""
    texts = [SENTENCES[0], *_AWKWARD, f"Yes{tokenizer.eos_token or ''} and no"]
    found = [{"text": text, "tokens": tokenizer(text)["input_ids"]} for text in texts]
    if template:
        for turns in _CONVERSATIONS:
            messages = [{"role": role, "content": content} for role, content in turns]
            tokens = _chat_prompt(tokenizer, template, messages)
            found.append({"messages": messages, "tokens": tokens})
    return found


def answer(model: Any, tokenizer: Any, context: int) -> dict[str, Any]:
    """A greedy answer under the model's own generation settings, up to its first near tie."""
    import torch

    prompt = tokenizer(SENTENCES[1])["input_ids"][: context // 2]
    ids = torch.tensor([prompt])
    result = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=min(_NEW_TOKENS, context - len(prompt)),
        do_sample=False,
        num_return_sequences=1,
        use_cache=False,
        cache_implementation=None,
        tokenizer=tokenizer,
        output_scores=True,
        return_dict_in_generate=True,
    )
    tokens = []
    for token, scores in zip(result.sequences[0, len(prompt) :], result.scores, strict=True):
        best, second = scores[0].topk(2).values
        if best - second < _TIE:
            break
        tokens.append(int(token))
    text = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return {"prompt": prompt, "tokens": tokens, "text": text}
