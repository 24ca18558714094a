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


def _say(**words: object) -> None:
    print(f"\n{MARK}{json.dumps(words)}", flush=True)


def _base() -> Path:
    if home := os.environ.get("GPUX_HOME"):
        return Path(home, "remote").expanduser()
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "gpux-tui").expanduser()


def _ensure(engine: Path, digest: str, size: int) -> None:
    if engine.is_file() and hashlib.sha256(engine.read_bytes()).hexdigest() == digest:
        return
    _say(needs_engine=True)
    content = sys.stdin.buffer.read(size)
    if hashlib.sha256(content).hexdigest() != digest:
        sys.exit("The engine arrived damaged.")
    engine.parent.parent.mkdir(parents=True, exist_ok=True)
    engine.parent.mkdir(mode=0o700, exist_ok=True)
    draft = engine.with_suffix(f".{os.getpid()}.part")
    try:
        draft.write_bytes(content)
        draft.replace(engine)
    finally:
        draft.unlink(missing_ok=True)


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    root = (_base() / Path(order["root"]).expanduser()).absolute()
    engine = root / f"engine-{order['digest'][:16]}.zip"
    try:
        _ensure(engine, order["digest"], order["size"])
    except OSError as error:
        if root.is_dir() and not any(root.iterdir()):
            root.rmdir()
        _say(errno=error.errno, error=error.strerror, root=str(root))
        return
    sys.path[:0] = [str(engine), str(engine / "libraries")]
    importlib.import_module("gpux_engine.remote.agent").serve(engine, _say)


if __name__ == "__main__":
    main()
