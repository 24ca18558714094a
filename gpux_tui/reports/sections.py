"""The sections and phrases that the reports of several commands share."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import PureWindowsPath
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import format_size, plural
from gpux_tui.providers.catalogue import find_provider
from gpux_tui.providers.targets import parse_target
from gpux_tui.reports.report import (
    Block,
    Bullets,
    CodeBlock,
    Facts,
    Paragraph,
    Report,
    ReportSection,
    Tone,
    map_text,
)

REPEAT = "Repeat it"
HASH_DIGITS = 12
_MAX_KEEP_LENGTH = 32


def date_text(created: str | None = None) -> str:
    """Write a time that is in ISO format for people. By default it is the present time."""
    try:
        moment = datetime.fromisoformat(created) if created is not None else datetime.now()
    except ValueError:
        return created or ""
    if moment.tzinfo is None:
        moment = moment.astimezone()
    offset = f"{moment:%z}"
    zone = "UTC" if offset == "+0000" else f"UTC{offset[:3]}:{offset[3:5]}"
    return f"{moment:%Y-%m-%d %H:%M} {zone}"


def list_section(title: str, items: Iterable[str], tone: Tone = "plain") -> ReportSection:
    """Make a section of distinct items, which is left out if there are none."""
    distinct = list(dict.fromkeys(items))
    return ReportSection(title, [Bullets(distinct)] if distinct else [], tone)


def _processor_text(conditions: Mapping[str, Any]) -> str | None:
    processor = conditions.get("processor")
    cores = conditions.get("usable_cores")
    if processor and cores:
        return f"{processor}, {plural(cores, 'usable core')}"
    return processor


def _model_text(model: str, model_hash: str | None) -> str:
    name = PureWindowsPath(model).name  # A stored result may have either kind of slash.
    return f"{name}, hash {model_hash[:HASH_DIGITS]}" if model_hash else name


def runtime_fact(provider: str, version: str, env: str, host: str | None) -> tuple[str, str]:
    """Say which runtime a provider ran in. `host` describes the machine, if it is another one."""
    try:
        known = find_provider(provider)
    except GpuxError:  # A stored row may name a provider that this version does not know.
        return provider, f"{version}, in the environment {env}"
    runtime = "ONNX Runtime" if known.runs_onnx else known.title
    text = f"{runtime} {version}, in the environment {env}"
    return f"Provider {known.title}", f"{text}, on {host}" if host else text


def machine_section(
    conditions: Mapping[str, Any], model: str, runtimes: Iterable[tuple[str, str]]
) -> ReportSection:
    """Describe a race's stored conditions. Any that a result lacks are left out."""
    memory_bytes = conditions.get("memory_bytes")
    facts = {
        "Processor": _processor_text(conditions),
        "Memory": format_size(memory_bytes) if memory_bytes else None,
        "GPU": ", ".join(conditions.get("gpus") or ()),
        "System": conditions.get("system"),
        "gpux-tui": conditions.get("gpux_tui"),
        "Model": _model_text(model, conditions.get("model_hash")),
    }
    known = [(name, str(value)) for name, value in facts.items() if value]
    return ReportSection("Machine and versions", [Facts([*known, *dict.fromkeys(runtimes)])])


def _long_keep_lists(targets: Iterable[str]) -> dict[str, str]:
    """Give each long value of `keep` a short name of its own."""
    names: dict[str, str] = {}
    uses: Counter[str] = Counter()
    for text in targets:
        try:
            target = parse_target(text)
        except GpuxError:  # A stored row may name something that this version does not know.
            continue
        for own in map(target.for_part, target.parts):
            if own.keep and len(own.keep) > _MAX_KEEP_LENGTH and own.keep not in names:
                layers = plural(len(own.kept), "layer")
                uses[layers] += 1
                name = layers if uses[layers] == 1 else f"{layers}, list {uses[layers]}"
                names[own.keep] = f"({name})"
    return names


def with_short_targets(report: Report, targets: Sequence[str]) -> Report:
    """Count the layers of each long `keep`, and list them at the end. Commands stay whole."""
    names = _long_keep_lists(targets)
    if not names:
        return report
    longest_first = sorted(names, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)))

    def shorten_lists(text: str) -> str:
        return pattern.sub(lambda match: names[match[0]], text)

    shortened = map_text(report, shorten_lists, skips_code=True)
    blocks: list[Block] = []
    for keep, name in names.items():
        blocks += [Paragraph(f"keep={name} stands for:", is_aside=True), CodeBlock(keep)]
    lists = ReportSection("Layers kept in higher precision", blocks)
    return replace(shortened, sections=[*shortened.sections, lists])
