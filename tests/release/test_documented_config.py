"""Every piece of gpux.yml that the docs show is one that the schema accepts."""

import re
import textwrap

import pytest
import yaml
from support import ROOT

from gpux_tui.config.document import Document
from gpux_tui.config.file_checks import check_file
from gpux_tui.config.reference import all_keys, keys_at, schema_at

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LEAST = {"name": "demo", "model": {"source": "model.onnx"}}
PATHS = [path for path, _ in all_keys()]
FILE_NAME = re.compile(r"\.(onnx|json|py|pt2|pte|ptd|csv|txt|ya?ml|ort|md|safetensors)\b")


def problems(settings):
    document = Document(yaml.safe_dump(LEAST | settings))
    check_file(document)
    return [each.message for each in document.diagnostics if each.severity != "info"]


def nested(path, value):
    for name in reversed(path):
        value = {name: value}
    return value


def mistakes(page):
    """Those of its YAML blocks, and of each `key: value` and `section.key` in its text."""
    for block in re.findall(r"```ya?ml\n(.*?)```", page, re.DOTALL):
        yield from problems(yaml.safe_load(textwrap.dedent(block)))
    text = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
    for span in re.findall(r"`([^`]+)`", text):
        key, _, value = " ".join(span.split()).partition(": ")
        path = tuple(key.split("."))
        if not re.fullmatch(r"\w+(\.\w+)*", key) or FILE_NAME.search(key):
            continue
        if len(path) > 1 and path[0] in keys_at(()):
            places = [path]
            if path[0] != "metadata" and schema_at(path) is None:  # metadata takes any key
                yield f"{key} is no key"
                continue
        else:  # the text may leave out the sections that a key is in
            places = [each for each in PATHS if each[-len(path) :] == path]
        if value and places:
            found = [problems(nested(place, yaml.safe_load(value))) for place in places]
            yield from min(found, key=len)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_schema_accepts_what_a_page_shows(page):
    assert list(mistakes(page.read_text(encoding="utf-8"))) == []


@pytest.mark.parametrize(
    "text",
    [
        "Set `preprocessing.padding: max_length`.",
        "Set `serving.batchsize`.",
        "Set `threads: many`.",
        "```yaml\nruntime:\n  gpu: {treads: 1}\n```",
    ],
)
def test_a_mistake_in_a_page_is_found(text):
    assert len(list(mistakes(text))) == 1
