"""The core names a setting with `Setting`, so that each front can word it for itself."""

import ast
import re

import pytest
from support import ROOT, gpux
from task_models import sentiment, write_rows

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.cli.advice import flag_of, in_flags

PACKAGE = ROOT / "gpux_tui"
# These are the command line, and code whose messages only `gpux convert` can reach.
COMMAND_LINE_ONLY = (
    "cli/",
    "importers/convert.py",
    "importers/exporters/",
    "importers/shape_options.py",
)
FLAG = re.compile(rf"(?<![\w-])({'|'.join(map(flag_of, Setting))})(?![\w-])")
SHELL_COMMAND = re.compile(r"\b(gpux [a-z]+|env add|uv pip) ")
SENTENCE_END = re.compile(r"[.;] ")


def is_exempt(node):
    """Return whether a node is a docstring, or words that only the command line shows."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "CommandLineHint"


def is_argument_of_a_process(node, parent):
    is_one_flag = isinstance(node, ast.Constant) and FLAG.fullmatch(str(node.value))
    if isinstance(parent, ast.Dict):  # A report's command is made from flags with their values.
        return is_one_flag and node in parent.keys
    return is_one_flag and isinstance(parent, ast.List | ast.Tuple)


def strings_in(parent):
    """Yield each string with its line. An f-string is one string, with {} for each value."""
    for node in ast.iter_child_nodes(parent):
        if is_exempt(node) or is_argument_of_a_process(node, parent):
            continue
        if isinstance(node, ast.JoinedStr):
            parts = [part.value if isinstance(part, ast.Constant) else "{}" for part in node.values]
            yield node.lineno, "".join(parts)
            for part in node.values:
                yield from strings_in(part)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.lineno, node.value
        else:
            yield from strings_in(node)


def spelled_flags(source):
    """Yield each flag that has a `Setting` with its line, unless it is in a shell command."""
    for line, text in strings_in(ast.parse(source)):
        for sentence in SENTENCE_END.split(text):
            before_any_command = SHELL_COMMAND.split(sentence)[0]
            for flag in FLAG.findall(before_any_command):
                yield line, flag


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ('fail("Raise --budget or --runs.")', ["--budget", "--runs"]),
        ('remedy = f"--column {name}"', ["--column"]),
        ('fail(Advice("Give ", "--data"))', ["--data"]),
        ('fail("Run gpux check first. Then give --data.")', ["--data"]),
        ('fail(f"Run: gpux env add {name} --force")', []),
        ('fail("Give --database, or --shape.")', []),
        ('run(["serve", "--port", port])', []),
        ('flags = {"--limit": 5, "remedy": "--data"}', ["--data"]),
        ('fail(CommandLineHint(", or use --force"))', []),
        ('"""This reads --data."""', []),
    ],
)
def test_a_flag_is_found_only_where_a_message_spells_it(source, flags):
    assert [flag for _, flag in spelled_flags(source)] == flags


def test_the_core_spells_no_flag_that_has_a_setting():
    found = []
    for file in sorted(PACKAGE.rglob("*.py")):
        name = file.relative_to(PACKAGE).as_posix()
        if not name.startswith(COMMAND_LINE_ONLY):
            source = file.read_text(encoding="utf-8")
            found += [f"{name}:{line} {flag}" for line, flag in spelled_flags(source)]
    assert not found, "Name these with a Setting in an Advice:\n" + "\n".join(found)


def test_a_command_names_only_flags_that_it_has_and_names_them_in_json_too():
    advice = Advice("Set ", Setting.DIM, ".")
    assert in_flags(advice, {"--dim"}) == "Set --dim."
    assert in_flags(advice, {"--data"}) == "Set benchmark.dims in gpux.yml."
    sentiment()
    data = write_rows([("good", "POS")], header="text,gold")
    notes = gpux("eval", "--data", data, "-t", "cpu", "--budget", 0.01, "--json").json["notes"]
    assert any("--column label=gold" in note for note in notes)
