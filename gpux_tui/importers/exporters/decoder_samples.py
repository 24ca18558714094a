"""What transformers makes of prompts and conversations, and one answer that it generates."""

import json
from pathlib import Path
from typing import Any

from .samples import SENTENCES

_NEW_TOKENS = 12
_TIE_MARGIN = 1e-3  # Rounding could put two logits that are this close in either order.
_SPACES = "  Red Bread, two  spaces .\n"
_CODE = "\n\tif x_1 <= 12345:\r\n"
_UNICODE = "東京は ÉTÉ e\u0301 ﬁ 🙂"
_CONVERSATIONS = (
    [("user", SENTENCES[0])],
    [("user", _SPACES)],
    [("system", SENTENCES[2]), ("user", _UNICODE)],
    [("user", _CODE), ("assistant", _SPACES), ("user", SENTENCES[1])],
)


def _default_template(source: Path, tokenizer: Any) -> str | None:
    """Return the tokenizer's template for a plain chat, or else the one that a processor reads."""
    template = tokenizer.chat_template
    if isinstance(template, dict):
        return template.get("default")
    processor_file = source / "chat_template.json"
    if not template and processor_file.is_file():
        template = json.loads(processor_file.read_bytes()).get("chat_template")
    return template if isinstance(template, str) else None


def _chat_tokens(tokenizer: Any, template: str, messages: list[dict[str, str]]) -> list[int] | None:
    """Return a conversation's tokens, or None if the template refuses it.

    Some templates refuse a system message.
    """
    from jinja2 import TemplateError

    try:
        encoded = tokenizer.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True
        )
    except TemplateError:
        return None
    return list(encoded["input_ids"])


def _prompts(tokenizer: Any, template: str | None) -> list[dict[str, Any]]:
    """Return raw texts and conversations, each with its tokens."""
    with_end_token = f"Yes{tokenizer.eos_token or ''} and no"
    texts = [SENTENCES[0], _SPACES, _CODE, _UNICODE, with_end_token]
    prompts = [{"text": text, "tokens": tokenizer(text)["input_ids"]} for text in texts]
    if template:
        for turns in _CONVERSATIONS:
            messages = [{"role": role, "content": content} for role, content in turns]
            tokens = _chat_tokens(tokenizer, template, messages)
            prompts.append({"messages": messages, "tokens": tokens})
    return prompts


def _generate_answer(model: Any, tokenizer: Any, context: int) -> dict[str, Any]:
    """Generate greedily with the model's own settings, up to the first near tie."""
    import torch

    prompt = tokenizer(SENTENCES[1])["input_ids"][: context // 2]
    input_ids = torch.tensor([prompt])
    result = model.generate(
        input_ids,
        attention_mask=torch.ones_like(input_ids),
        max_new_tokens=min(_NEW_TOKENS, context - len(prompt)),
        do_sample=False,
        num_return_sequences=1,
        use_cache=False,
        cache_implementation=None,
        tokenizer=tokenizer,
        output_scores=True,
        return_dict_in_generate=True,
    )
    generated = result.sequences[0, len(prompt) :]
    tokens = []
    for token, scores in zip(generated, result.scores, strict=True):
        best, second_best = scores[0].topk(2).values
        if best - second_best < _TIE_MARGIN:
            break
        tokens.append(int(token))
    text = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return {"prompt": prompt, "tokens": tokens, "text": text}


def _end_tokens(model: Any) -> list[int]:
    tokens = model.generation_config.eos_token_id
    if isinstance(tokens, int):
        return [tokens]
    return list(tokens or [])


def write_samples(folder: Path, source: Path, model: Any, tokenizer: Any, context: int) -> None:
    """Write samples.json, which also has the settings that transformers arrived at."""
    template = _default_template(source, tokenizer)
    samples = {
        "template": template,
        "special_tokens": tokenizer.special_tokens_map,
        "end_tokens": _end_tokens(model),
        "prompts": _prompts(tokenizer, template),
        "answer": _generate_answer(model, tokenizer, context),
    }
    (folder / "samples.json").write_text(json.dumps(samples))
