"""Helpers that use the product as another program does, on files that a release stored."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import httpx
from support import GPUX, gpux


def read_json(path):
    return json.loads(Path(path).read_bytes())


def succeed(*arguments):
    outcome = gpux(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def restore(source, destination):
    """Copy a stored file or folder, with real paths in place of <FOLDER> and <PYTHON>."""
    if source.is_dir():
        for child in source.iterdir():
            restore(child, destination / child.name)
        return
    content = source.read_bytes()
    if source.suffix in (".json", ".yaml"):
        for mark, path in ((b"<FOLDER>", Path.cwd()), (b"<PYTHON>", sys.executable)):
            escaped = json.dumps(str(path))[1:-1]
            content = content.replace(mark, escaped.encode())
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_bytes(content)


def without_new_keys(old, new):
    """Return `new` without the keys that `old` lacks, since a later release may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: without_new_keys(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [without_new_keys(*pair) for pair in zip(old, new, strict=True)]
    return new


def key_paths(value, path=""):
    """Return the path of every key in a JSON value, such as targets[].parity.status."""
    return {entry for entry in paths_and_values(value, path) if "=" not in entry}


def paths_and_values(value, path=""):
    """Return the path of everything in a JSON value, and PATH=VALUE for each plain value."""
    entries = {path}
    if isinstance(value, dict):
        for key, item in value.items():
            entries |= paths_and_values(item, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for item in value:
            entries |= paths_and_values(item, f"{path}[]")
    elif isinstance(value, str):
        entries.add(f"{path}={value}")
    else:
        entries.add(f"{path}={json.dumps(value)}")
    return entries


def _wait_for_url(server):
    log = []
    for line in server.stdout:
        event = json.loads(line)
        if event["event"] == "ready":
            return event["url"]
        log.append(event["message"])
    raise AssertionError(f"The server did not start: {log}")


@contextlib.contextmanager
def serve(project, *flags):
    """Run `gpux serve` on a free port of loopback, and yield a client of it."""
    command = [*GPUX, "serve", project, "--host", "127.0.0.1", "--port", "0", "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            url = _wait_for_url(server)
            with httpx.Client(base_url=url, timeout=90, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
            try:
                server.communicate(timeout=60)
            finally:
                server.kill()
    if sys.platform != "win32":  # Windows has no SIGTERM that a process can handle.
        assert server.returncode == 0
