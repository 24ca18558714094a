"""Checking a converted language model against what transformers computed."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpux_tui.base import limits
from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.config.schema import Tolerance
from gpux_tui.generation.completion import Completion, with_settings
from gpux_tui.generation.language_model import LanguageModel, PromptTooLong
from gpux_tui.importers.case_checks import CaseSizes, check_cases
from gpux_tui.importers.conversion import Check
from gpux_tui.model.reading import read_model
from gpux_tui.model.signature.decoders import read_decoder
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.providers.translation import session_spec
from gpux_tui.session.runner import Runner
from gpux_tui.workers.environments import default_environment
from gpux_tui.workers.session import Session

_PROMPTS_SCOPE = "in its prompts"
_ANSWER_SCOPE = "in a generated answer"
_MAX_QUOTED_CHARACTERS = 100


def _score_tokens(session: Session, case: dict[str, Any], job: Job) -> dict[str, Any]:
    scores = session.score(case["tokens"].tolist(), case["picks"], limits.LOAD_SECONDS, job)
    return {"picked": scores["picked"]}


def check_decoder(model: Path, folder: Path, cases: CaseSizes, job: Job) -> list[Check]:
    """Check a decoder's probabilities in the way that it will run: in pieces, through its cache."""
    environment = default_environment()
    spec = session_spec(CPU_TARGET, environment, [model])
    spec = replace(spec, decoder=read_decoder(read_model(model)))
    return check_cases(environment, spec, folder, cases, Tolerance(), job, _score_tokens)


def _prompt_problem(model: LanguageModel, sample: dict[str, Any]) -> str | None:
    """Say how the project's prompt for a text or a conversation is wrong, if it is."""
    # A sample has no tokens if its template refuses it in transformers.
    expected = sample["tokens"]
    content = json.dumps(sample.get("text") or sample["messages"], ensure_ascii=False)
    quoted = shorten(content, _MAX_QUOTED_CHARACTERS)
    try:
        if "text" in sample:
            actual = model.text_prompt(sample["text"])
        else:
            actual = model.chat_prompt(sample["messages"])
    except GpuxError as error:
        if not expected:
            return None
        if isinstance(error, PromptTooLong) and len(expected) >= model.context:
            return None
        return f"{quoted} cannot be made a prompt. {error.cause}"
    if actual != expected:
        return f"the tokenizer or the chat template gives other tokens for {quoted}"
    return None


def check_prompts(model: LanguageModel, samples: list[dict[str, Any]]) -> Check:
    for sample in samples:
        if problem := _prompt_problem(model, sample):
            return Check(dims={}, scope=_PROMPTS_SCOPE, status="differ", reason=problem)
    return Check(dims={}, scope=_PROMPTS_SCOPE, status="match")


def check_generated_answer(model: LanguageModel, expected: dict[str, Any], job: Job) -> Check:
    """Generate as `gpux generate` does, with the model's own settings, and compare the answer."""
    if not expected["tokens"]:
        return Check(dims={}, status="unchecked", reason="its likeliest first tokens are tied")
    settings = with_settings(model.settings, {"max_tokens": len(expected["tokens"])})
    completion = Completion(model, model.checked(expected["prompt"]), settings, continues=False)
    with Runner(model.project, job, CPU_TARGET, strict=True) as runner:
        completion.run(runner, job)
    if completion.token_ids != expected["tokens"]:
        reason = f"it gives the tokens {completion.token_ids}, and not {expected['tokens']}"
        return Check(dims={}, scope=_ANSWER_SCOPE, status="differ", reason=reason)
    text = model.decode(completion.token_ids)
    if text != expected["text"]:
        reason = f"its tokenizer writes {text!r}, and not {expected['text']!r}"
        return Check(dims={}, scope=_ANSWER_SCOPE, status="differ", reason=reason)
    return Check(dims={}, scope=_ANSWER_SCOPE, status="match")
