"""From the checkpoint of a language model to a project that answers as transformers does."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import shorten
from gpux_tui.config.checkpoint import (
    CHAT_TEMPLATE,
    GENAI_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Checkpoint,
)
from gpux_tui.config.decoder_settings import (
    NAMED_TEMPLATES,
    decoding_rules,
    own_context,
    recurrent_setting,
)
from gpux_tui.config.edits import set_key
from gpux_tui.config.storage import read_text, save_text
from gpux_tui.engine.scoring import DECODED
from gpux_tui.generation.completion import Completion, with_settings
from gpux_tui.generation.language_model import UNKNOWN_CONTEXT, LanguageModel, PromptTooLong
from gpux_tui.importers.conversion import (
    Check,
    Conversion,
    ConvertRequest,
    check_shrunken_copy,
    run_exporter,
)
from gpux_tui.importers.formats import TRANSFORMERS
from gpux_tui.importers.project_files import MODEL, write_project
from gpux_tui.project.location import CONFIG_NAMES, Location
from gpux_tui.project.project import open_location
from gpux_tui.providers.targets import Target
from gpux_tui.session.runner import Runner

_WEIGHTS = f"{MODEL}.data"
_ADVICE = "Try a newer transformers and torch, or look for an ONNX export of it."


@dataclass(frozen=True)
class _Export:
    """What one run of the exporter left in its folder."""

    folder: Path
    conversion: Conversion
    samples: dict[str, Any]


def require_decoder(checkpoint: Checkpoint, name: str, keep_program: bool) -> None:
    """Refuse a language model by its settings alone, before any weights are fetched."""
    if keep_program:
        cause = (
            "A language model cannot be kept as a .pt2 program, which would have no key-value "
            "cache."
        )
        raise GpuxError(cause, "Leave out --keep-pt2.")
    if setting := recurrent_setting(checkpoint):
        raise GpuxError(
            f"{name} keeps a recurrent state (its config has {setting}), which is not supported "
            "for generation.",
            "Use a model whose layers have only a key-value cache.",
        )
    decoding_rules(checkpoint)


def _export(
    request: ConvertRequest, python: Path, folder: Path, without_builder: str | None, job: Job
) -> _Export:
    """Export the model, and check it and any shrunken copy through the cache."""
    folder.mkdir()
    context = own_context(Checkpoint(request.source, Job())) or UNKNOWN_CONTEXT
    options = {"context": context, "decoded": DECODED, "without_builder": without_builder}
    order = {"task": "generate", "decoder": options}
    lenient = replace(request, keep=True)
    conversion = run_exporter(
        lenient, TRANSFORMERS, python, folder, folder / MODEL, _WEIGHTS, order, job
    )
    samples = json.loads((folder / "samples.json").read_bytes())
    if cases := samples["shrunken_cases"]:
        copy = folder / "shrunken" / MODEL
        conversion.checks += check_shrunken_copy(copy, cases, job, generates=True)
    return _Export(folder, conversion, samples)


def _best_export(request: ConvertRequest, python: Path, scratch: Path, job: Job) -> _Export:
    """The builder's file is the faster, so PyTorch's is made only if that one is wrong."""
    first = _export(request, python, scratch / "first", None, job)
    failed = first.conversion.failed_check
    if not failed or first.samples["without_builder"]:
        return first
    reason = f"the builder's model {failed.problem('transformers')}"
    try:
        return _export(request, python, scratch / "second", reason, job)
    except GpuxError as error:
        job.check()
        if request.keep:
            return first
        cause = f"PyTorch's exporter was tried, since {reason}. {error.cause}"
        raise GpuxError(cause, _ADVICE) from error


def _adopt_settings(draft: Path, samples: dict[str, Any]) -> LanguageModel:
    """Write down what transformers takes from its classes, or from files that are not copied."""
    if samples["template"]:
        (draft / CHAT_TEMPLATE).write_text(samples["template"], "utf-8", newline="")
    checkpoint = Checkpoint(draft, Job())
    tokens = {n: text for n, text in samples["special_tokens"].items() if isinstance(text, str)}
    if tokens.items() - checkpoint.special_tokens.items():
        written = json.dumps(checkpoint.read(TOKENIZER_CONFIG) | tokens, indent=2)
        (draft / TOKENIZER_CONFIG).write_text(written, "utf-8")
    config = draft / CONFIG_NAMES[0]
    model = LanguageModel(open_location(Location(config), Job()), Job())
    if set(model.end_tokens) == set(samples["end_tokens"]):
        return model
    ending = set_key(read_text(config), ["generation", "end_tokens"], samples["end_tokens"])
    save_text(config, ending)
    return LanguageModel(open_location(Location(config), Job()), Job())


def _prompt_problem(model: LanguageModel, sample: dict[str, Any]) -> str | None:
    """A sample has no tokens if its template refuses it in transformers."""
    expected = sample["tokens"]
    quoted = shorten(json.dumps(sample.get("text") or sample["messages"], ensure_ascii=False), 100)
    try:
        if "text" in sample:
            actual = model.text_prompt(sample["text"])
        else:
            actual = model.chat_prompt(sample["messages"])
    except GpuxError as error:
        if not expected or (isinstance(error, PromptTooLong) and len(expected) >= model.context):
            return None
        return f"{quoted} cannot be made a prompt. {error.cause}"
    if actual != expected:
        return f"the tokenizer or the chat template gives other tokens for {quoted}"
    return None


def _check_prompts(model: LanguageModel, samples: list[dict[str, Any]]) -> Check:
    reason = next(filter(None, (_prompt_problem(model, sample) for sample in samples)), None)
    status = "differ" if reason else "match"
    return Check(dims={}, scope="in its prompts", status=status, reason=reason)


def _check_answer(model: LanguageModel, expected: dict[str, Any], job: Job) -> Check:
    """Generate as `gpux generate` does, with the model's own settings."""
    scope = "in a generated answer"
    if not expected["tokens"]:
        return Check(dims={}, status="unchecked", reason="its likeliest first tokens are tied")
    settings = with_settings(model.settings, {"max_tokens": len(expected["tokens"])})
    completion = Completion(model, model.checked(expected["prompt"]), settings, continues=False)
    with Runner(model.project, job, Target("cpu"), strict=True) as runner:
        completion.run(runner, job)
    text = model.decode(completion.token_ids)
    if completion.token_ids != expected["tokens"]:
        reason = f"it gives the tokens {completion.token_ids}, and not {expected['tokens']}"
    elif text != expected["text"]:
        reason = f"its tokenizer writes {text!r}, and not {expected['text']!r}"
    else:
        return Check(dims={}, scope=scope, status="match")
    return Check(dims={}, scope=scope, status="differ", reason=reason)


def _require_match(conversion: Conversion, request: ConvertRequest) -> None:
    if (failed := conversion.failed_check) and not request.keep:
        raise failed.error("converted model", conversion.framework, _ADVICE)


def export_decoder(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    with staging(draft) as scratch:
        export = _best_export(request, python, scratch, job)
        conversion = export.conversion
        _require_match(conversion, request)
        for file in (MODEL, _WEIGHTS, TOKENIZER, GENAI_CONFIG):
            if (export.folder / file).exists():
                shutil.move(export.folder / file, draft / file)
    write_project(Checkpoint(request.source, Job()), draft, name, job)
    for template in (request.source / NAMED_TEMPLATES).glob("*.jinja"):
        (draft / NAMED_TEMPLATES).mkdir(exist_ok=True)
        shutil.copyfile(template, draft / NAMED_TEMPLATES / template.name)
    model = _adopt_settings(draft, export.samples)
    conversion.checks.append(_check_prompts(model, export.samples["prompts"]))
    if not conversion.failed_check:
        conversion.checks.append(_check_answer(model, export.samples["answer"], job))
    _require_match(conversion, request)
    if reason := export.samples["without_builder"]:
        job.warn(
            f"PyTorch exported the model in place of onnxruntime-genai's builder, since {reason}. "
            "The exported model copies its cache at each token, so long texts are slower."
        )
    return conversion
