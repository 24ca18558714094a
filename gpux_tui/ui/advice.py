"""The core's advice names command-line flags. On screen it names the pane's own keys."""

import re
from collections.abc import Mapping

from gpux_tui.base.advice import Assignment, Command, Reference, worded

# For a flag that no key of the pane sets.
_ANYWHERE = {
    "--runs": "benchmark.runs in gpux.yml",
    "--warmup": "benchmark.warmup in gpux.yml",
    "--dim": "benchmark.dims in gpux.yml",
    "--input": "benchmark.input in gpux.yml",
    "--data": "evaluation.data in gpux.yml",
    "--column": "evaluation.columns in gpux.yml",
    "--label": "evaluation.labels in gpux.yml",
    "--labels-are": "evaluation.labels_are in gpux.yml",
    "--limit": "evaluation.limit in gpux.yml",
    "--max-drop": "evaluation.max_drop in gpux.yml",
    "--max-kl": "evaluation.max_kl in gpux.yml",
    "--min-agreement": "evaluation.min_agreement in gpux.yml",
    "--calibration": "runtime.calibration in gpux.yml",
    "--inputs": "tuning.inputs in gpux.yml",
    "--port": "serving.port in gpux.yml",
    "--host": "serving.host in gpux.yml",
    "--budget": "the budget",
}
_SAMPLE_VALUE = r"(?: (\S+=\S*[^\s.,]|names|numbers)\b)?"
_FLAG = re.compile(rf"(?<![\w\"'=/-])(--[a-z][a-z0-9-]*[a-z0-9]){_SAMPLE_VALUE}")
# What follows one of these is a whole command for a shell, and stays as it is.
_COMMAND = re.compile(r"\b(?:gpux [a-z]+|env add|curl|tf2onnx|ssh|pip|uv) ")
_PLACES = {
    "gpux providers --refresh": "r in the Hardware pane",
    "gpux providers": "the Hardware pane",
}
_SENTENCE_END = re.compile(r"(?<=[.;])(?= )")


def setting(name: str, key: str) -> str:
    return f"the {name} ({key})"


def in_keys(text: str, flags: Mapping[str, str]) -> str:
    """`flags` has the pane's own words for some flags."""

    def replacement(found: re.Match[str]) -> str:
        words = flags.get(found[1]) or _ANYWHERE.get(found[1])
        return f"{words}{f' as {found[2]}' * bool(found[2])}" if words else found[0]

    def reworded(sentence: str) -> str:
        end = command.start() if (command := _COMMAND.search(sentence)) else len(sentence)
        if "--verbose" in sentence[:end]:
            return ""
        return _FLAG.sub(replacement, sentence[:end]) + sentence[end:]

    def as_flag(reference: Reference) -> str:
        if isinstance(reference, Command):
            return reference.value
        if isinstance(reference, Assignment):
            return f"{as_flag(reference.setting)} {reference.value}"
        return "--" + reference.name.lower().replace("_", "-")

    text = worded(text, as_flag)
    if "--" not in text and "gpux providers" not in text:
        return text
    for command, place in _PLACES.items():
        text = re.sub(f":? {command}", f" {place}", text)
    text = "".join(map(reworded, _SENTENCE_END.split(text)))
    return text.removesuffix(";") + "." * text.endswith(";")
