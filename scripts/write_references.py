"""Write the parts of docs/ that come from the schema of gpux.yml. --check only compares."""

import argparse
import sys
from pathlib import Path

from gpux_tui.base.records import to_json
from gpux_tui.config.reference import json_schema, markdown_table

DOCS = Path(__file__).parent.parent / "docs"
START = "<!-- keys: written by scripts/write_references.py -->"
END = "<!-- end of keys -->"


def references() -> dict[Path, str]:
    page = DOCS / "config.md"
    before, rest = page.read_text(encoding="utf-8").split(START)
    _, after = rest.split(END)
    return {
        page: f"{before}{START}\n\n{markdown_table()}\n\n{END}{after}",
        DOCS / "gpux.schema.json": to_json(json_schema()).decode(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for path, text in references().items():
        if not check:
            path.write_text(text, encoding="utf-8", newline="\n")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"docs/{path.name} is out of date. Run: python scripts/write_references.py")


if __name__ == "__main__":
    main()
