"""The first code that another machine runs. It comes through stdin, and starts the agent.

It asks for the engine unless a whole copy is there. Each answer is a line that starts with MARK.
"""

import hashlib
import importlib
import json
import os
import sys
from pathlib import Path

MARK = "gpux-link "


def _report(**fields: object) -> None:
    print(f"\n{MARK}{json.dumps(fields)}", flush=True)


def _data_folder() -> Path:
    if home := os.environ.get("GPUX_HOME"):
        return Path(home, "remote").expanduser()
    data_home = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(data_home, "gpux-tui").expanduser()


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _fetch_engine(engine: Path, digest: str, size: int) -> None:
    """Ask the parent for the engine's zip file and store it, unless it is here already."""
    if engine.is_file() and _sha256(engine.read_bytes()) == digest:
        return
    _report(needs_engine=True)
    content = sys.stdin.buffer.read(size)
    if _sha256(content) != digest:
        sys.exit("The engine arrived damaged.")
    root = engine.parent
    root.parent.mkdir(parents=True, exist_ok=True)
    root.mkdir(mode=0o700, exist_ok=True)
    draft = engine.with_suffix(f".{os.getpid()}.part")
    try:
        draft.write_bytes(content)
        draft.replace(engine)
    finally:
        draft.unlink(missing_ok=True)


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    # An absolute root replaces the data folder, and a relative one goes inside it.
    root = (_data_folder() / Path(request["root"]).expanduser()).absolute()
    engine = root / f"engine-{request['digest'][:16]}.zip"
    try:
        _fetch_engine(engine, request["digest"], request["size"])
    except OSError as error:
        if root.is_dir() and not any(root.iterdir()):
            root.rmdir()
        _report(errno=error.errno, error=error.strerror, root=str(root))
        return
    sys.path = [str(engine), str(engine / "libraries"), *sys.path]
    agent = importlib.import_module("gpux_engine.remote.agent")
    agent.serve(engine, _report)


if __name__ == "__main__":
    main()
