"""Tiny random checkpoints of common language models, each with transformers' own answers.

`python decoder_checkpoints.py FOLDER` reads FOLDER/wanted.json, which gives each checkpoint's
`model_type`, `config`, `generation` settings and prompt `lengths`. It writes FOLDER/NAME/source and
FOLDER/NAME/right.json.
"""

import json
import string
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from reported_checkpoints import DECODER, TURNS, sentence_pieces

NEW_TOKENS = 12
QUESTION = "  Where is 東京?\n"


def write_checkpoint(source, model_type, config, generation):
    tokenizer = sentence_pieces(chat_template=TURNS)
    kind = transformers.CONFIG_MAPPING[model_type]
    # Some tokenizer classes add tokens of their own as they load.
    common = DECODER | {"vocab_size": len(tokenizer) + 12, "pad_token_id": 0}
    usual = kind()
    known = {name: value for name, value in common.items() if hasattr(usual, name)}
    known = {kind.attribute_map.get(name, name): value for name, value in known.items()}
    model = transformers.AutoModelForCausalLM.from_config(kind(**known | config))
    model.generation_config.update(**generation)
    model.save_pretrained(source)
    tokenizer.save_pretrained(source)


def answers(source, lengths):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager")
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(list(string.ascii_lowercase), n - 1)) for n in lengths]
    prompts = [(text, True, tokenizer(text, return_tensors="pt")) for text in texts]
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )
    for text, raw, encoded in [*prompts, (QUESTION, False, chat)]:
        ids = encoded["input_ids"]
        whole = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            use_cache=False,
        )
        yield {"prompt": text, "raw": raw, "token_ids": whole[0, ids.shape[1] :].tolist()}


def main(folder):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name, wanted in json.loads((folder / "wanted.json").read_text()).items():
        torch.manual_seed(0)
        source = folder / name / "source"
        write_checkpoint(source, wanted["model_type"], wanted["config"], wanted["generation"])
        right = list(answers(source, wanted["lengths"]))
        (folder / name / "right.json").write_text(json.dumps(right))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
