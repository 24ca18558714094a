"""Write the parts of docs/ that come from the code. --check only compares."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

from gpux_tui.base.records import to_json
from gpux_tui.cli import app
from gpux_tui.config import reference
from gpux_tui.ui.actions import MOVING, all_actions
from gpux_tui.ui.app import Workbench

DOCS = Path(__file__).parent.parent / "docs"
SHARED_OPTIONS = ("--verbose", "--json", "--help")


def command_rows(command: Any, name: str = "") -> Iterator[str]:
    for inner_name, inner in getattr(command, "commands", {}).items():
        yield from command_rows(inner, f"{name} {inner_name}".strip())
    if not hasattr(command, "commands"):
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        words = [p.name.upper() if p.required else f"[{p.name.upper()}]" for p in arguments]
        flags = [p.opts[0] for p in command.params if p not in arguments]
        options = " ".join(f"`{flag}`" for flag in flags if flag not in SHARED_OPTIONS)
        yield f"| `{' '.join([name, *words])}` | {command.help} | {options} |"


def config_rows() -> Iterator[str]:
    for path, node in reference.all_keys():
        choices = f" One of: {', '.join(node['enum'])}." if len(node.get("enum", [])) > 1 else ""
        default = reference.default_of(node)
        yield f"| `{'.'.join(path)}` | {default} | {node['description']}{choices} |"


def table(headers: str, rows: Iterable[str]) -> str:
    return "\n".join([f"| {headers} |", "|---|---|---|", *rows])


def filled(page: str, **parts: str) -> tuple[Path, str]:
    """A page with each part put between its two marker comments."""
    text = (DOCS / page).read_text(encoding="utf-8")
    for name, content in parts.items():
        start, end = re.search(f"<!-- {name}: .*?-->", text), f"<!-- end of {name} -->"
        text = f"{text[: start.end()]}\n\n{content}\n\n{text[text.index(end) :]}"
    return DOCS / page, text


def references() -> list[tuple[Path, str]]:
    commands = table("Command | Does | Options", command_rows(typer.main.get_command(app)))
    rows = (f"| {a.scope.title()} | `{a.keys}` | {a.meaning} |" for a in all_actions(Workbench))
    keys = f"{table('Where | Keys | Action', rows)}\n\n{MOVING}"
    return [
        filled("config.md", keys=table("Key | Default | Meaning", config_rows())),
        filled("commands.md", commands=commands, keys=keys),
        (DOCS / "gpux.schema.json", to_json(reference.json_schema()).decode()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for path, text in references():
        if not check:
            path.write_text(text, encoding="utf-8", newline="\n")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"docs/{path.name} is out of date. Run: make references")


if __name__ == "__main__":
    main()
