"""From the checkpoint of a language model to a project that answers as transformers does."""

import json
import shutil
from pathlib import Path
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.checkpoints.chat_templates import NAMED_TEMPLATES
from gpux_tui.checkpoints.checkpoint import (
    CHAT_TEMPLATE,
    GENAI_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    Checkpoint,
)
from gpux_tui.checkpoints.decoder_settings import (
    decoding_rules,
    own_context,
    recurrent_setting,
)
from gpux_tui.engine.scoring import DECODED
from gpux_tui.generation.language_model import UNKNOWN_CONTEXT, LanguageModel
from gpux_tui.importers.attempts import export_with_fallback
from gpux_tui.importers.conversion import Conversion, ConvertRequest
from gpux_tui.importers.decoder_checks import check_decoder, check_generated_answer, check_prompts
from gpux_tui.importers.exporters.request import DecoderOptions
from gpux_tui.importers.project_files import (
    MODEL,
    WEIGHTS_FILE,
    open_draft,
    set_config_key,
    write_project,
)


def require_decoder(checkpoint: Checkpoint, name: str, keep_program: bool) -> None:
    """Refuse a language model whose settings show that it cannot be exported or run."""
    if keep_program:
        raise GpuxError(
            "A language model cannot be kept as a .pt2 program, which would have no key-value "
            "cache.",
            "Leave out --keep-pt2.",
        )
    if setting := recurrent_setting(checkpoint):
        raise GpuxError(
            f"{name} keeps a recurrent state (its config has {setting}), which is not supported "
            "for generation.",
            "Use a model whose layers have only a key-value cache.",
        )
    # This raises an error for a rule of decoding that is not supported.
    decoding_rules(checkpoint)


def _copy_named_templates(source: Path, draft: Path) -> None:
    for template in (source / NAMED_TEMPLATES).glob("*.jinja"):
        (draft / NAMED_TEMPLATES).mkdir(exist_ok=True)
        shutil.copyfile(template, draft / NAMED_TEMPLATES / template.name)


def _adopt_special_tokens(draft: Path, special_tokens: dict[str, Any]) -> None:
    checkpoint = Checkpoint(draft, Job())
    written = checkpoint.special_tokens
    tokens = {name: text for name, text in special_tokens.items() if isinstance(text, str)}
    if any(written.get(name) != text for name, text in tokens.items()):
        settings = checkpoint.read(TOKENIZER_CONFIG) | tokens
        (draft / TOKENIZER_CONFIG).write_text(json.dumps(settings, indent=2), "utf-8")


def _adopt_settings(draft: Path, samples: dict[str, Any]) -> LanguageModel:
    """Write down the settings that transformers arrived at, and return the model with them.

    transformers takes some of them from its classes, or from files that a project does not copy.
    """
    if samples["template"]:
        (draft / CHAT_TEMPLATE).write_text(samples["template"], "utf-8", newline="")
    _adopt_special_tokens(draft, samples["special_tokens"])
    model = LanguageModel(open_draft(draft, Job()), Job())
    if set(model.end_tokens) == set(samples["end_tokens"]):
        return model
    set_config_key(draft, ["generation", "end_tokens"], samples["end_tokens"])
    return LanguageModel(open_draft(draft, Job()), Job())


def _require_match(conversion: Conversion, request: ConvertRequest) -> None:
    failed = conversion.failed_check
    if failed and not request.keep:
        remedy = "Try a newer transformers and torch, or look for an ONNX export of it."
        raise failed.as_error("converted model", conversion.framework, remedy)


def export_language_model(
    request: ConvertRequest, python: Path, draft: Path, name: str, job: Job
) -> Conversion:
    """Fill the folder `draft` with the model, its settings and its config."""
    checkpoint = Checkpoint(request.source, Job())
    options = DecoderOptions(context=own_context(checkpoint) or UNKNOWN_CONTEXT, decoded=DECODED)
    fields = {"exporter": "decoder", "options": options}
    with staging(draft) as scratch:
        attempt = export_with_fallback(request, python, scratch, fields, check_decoder, job)
        conversion = attempt.conversion
        _require_match(conversion, request)
        samples = json.loads((attempt.folder / "samples.json").read_bytes())
        for file in (MODEL, WEIGHTS_FILE, TOKENIZER, GENAI_CONFIG):
            if (attempt.model_folder / file).exists():
                shutil.move(attempt.model_folder / file, draft / file)

    write_project(checkpoint, draft, name, job)
    _copy_named_templates(request.source, draft)
    model = _adopt_settings(draft, samples)
    conversion.checks.append(check_prompts(model, samples["prompts"]))
    if not conversion.failed_check:
        conversion.checks.append(check_generated_answer(model, samples["answer"], job))
    _require_match(conversion, request)
    if attempt.fallback_reason:
        job.warn(
            "PyTorch exported the model in place of onnxruntime-genai's builder, since "
            f"{attempt.fallback_reason}. The exported model copies its cache at each token, so "
            "long texts are slower."
        )
    return conversion
