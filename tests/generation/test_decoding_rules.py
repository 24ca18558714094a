"""A model's own generation settings, and its templates, are honoured or refused by name."""

import json

import numpy as np
import pytest
import tiny_decoder
from support import gpux
from tiny_decoder import END, greedy

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.generation import Generation
from gpux_tui.generation.completion import Completion, with_settings
from gpux_tui.generation.language_model import LanguageModel
from gpux_tui.project.project import open_project
from gpux_tui.session.runner import Runner

PROMPT = [5, 6, 7]
HELLO = [{"role": "user", "content": "Hello"}]


def model_of(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return LanguageModel(open_project(str(folder), Job()), Job())


def penalized(prompt, count, penalty):
    tokens = list(prompt)
    for _ in range(count):
        logits = tiny_decoder.logits_of(tokens)[-1]
        for token in set(tokens):
            logits[token] *= penalty if logits[token] < 0 else 1 / penalty
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]


def test_the_models_own_settings_shape_its_answer(tiny):
    usual = greedy(PROMPT, 8)
    with Runner(model_of(tiny).project, Job()) as runner:

        def answer(own, **given):
            model = model_of(tiny, generation_config=own)
            settings = with_settings(model.settings, {"max_tokens": 8} | given)
            completion = Completion(model, PROMPT, settings, continues=True)
            while not completion.finish_reason:  # in turns, as the chat asks for it
                completion.run(runner, Job(), slot=1, pause_after=3)
            return completion.token_ids

        assert answer({"repetition_penalty": 0.2}) == penalized(PROMPT, 8, 0.2) != usual
        assert answer({"repetition_penalty": 0.2}, repetition_penalty=1) == usual
        assert answer({"do_sample": True, "num_beams": 1, "bad_words_ids": None}) == usual
        assert usual[4] not in answer({"suppress_tokens": [usual[4], 10**9]})
        assert answer({"begin_suppress_tokens": usual[:1]})[0] != usual[0]
        assert answer({"begin_suppress_tokens": usual[3:4]}) == usual
        banned = answer({"bad_words_ids": [usual[2:4], [END, usual[1]]]})
        assert banned[:3] == usual[:3]
        assert banned[3] != usual[3]
        ending = {"eos_token_id": usual[3]}
        assert answer(ending | {"min_new_tokens": 3}) == usual[:4]
        assert len(answer(ending | {"min_new_tokens": 4})) > 4
        assert answer(ending | {"min_length": 6}) == usual[:4]
        assert len(answer(ending | {"min_length": 7})) > 4
        stop = model_of(tiny).decode(usual[:2])
        assert len(answer({"stop_strings": stop})) == 2


@pytest.mark.parametrize(("size", "banned"), [(1, [0, 1, 2, 3]), (2, [2, 3]), (3, [2]), (9, [])])
def test_no_ngram_is_repeated(size, banned):
    generation = Generation([], 1, no_repeat_ngram_size=size)
    logits = generation.penalize(np.zeros(5, np.float16), [0, 1, 2, 1, 3, 0, 1])
    assert np.flatnonzero(np.isinf(logits)).tolist() == banned


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("generation_config", {"num_beams": 4}),
        ("generation_config", {"forced_eos_token_id": 0}),
        ("generation_config", {"sequence_bias": [[[1], 2.0]]}),
        ("generation_config", {"repetition_penalty": "high"}),
        ("config", {"penalty_alpha": 0.6}),
    ],
)
def test_any_other_setting_that_changes_an_answer_is_refused_by_name(tiny, file, settings):
    model_of(tiny, **{file: settings})
    done = gpux("generate", tiny, "Hi")
    assert (done.status, done.out) == (1, "")
    assert next(iter(settings)) in done.err


def test_a_template_is_found_by_its_name_or_in_a_processors_file(tiny):
    (tiny / "chat_template.jinja").unlink()
    model = model_of(tiny, chat_template={"chat_template": "old"})
    assert model.decode(model.chat_prompt(HELLO)) == "old"
    (tiny / "chat_template.json").unlink()
    named = [{"name": "rag", "template": "other"}, {"name": "default", "template": "usual"}]
    model = model_of(tiny, tokenizer_config={"chat_template": named})
    assert model.decode(model.chat_prompt(HELLO)) == "usual"
    model = model_of(tiny, tokenizer_config={"chat_template": named[:1]})
    assert model.chats
    with pytest.raises(GpuxError, match="templates rag, but no default"):
        model.chat_prompt(HELLO)
