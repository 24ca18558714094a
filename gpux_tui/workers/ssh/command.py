"""The ssh command that starts Python on another machine."""

import os
import re
import shlex
import shutil
import sys

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.text import shorten
from gpux_tui.engine.remote.link import SILENCE_SECONDS

_DESTINATION = re.compile(r"(ssh://)?(\w[\w.+@-]*@)?[\w\[:][\w.:%\[\]-]*", re.ASCII)
_MAX_DESTINATION_LENGTH = 255
_OPTIONS = (
    "BatchMode=yes",  # Never ask a question.
    f"ConnectTimeout={SILENCE_SECONDS:.0f}",
    "ClearAllForwardings=yes",  # The user's own session may hold those ports.
    "RemoteCommand=none",
)
_PYTHON_NAMES = (
    "python3",
    "python3.14",
    "python3.13",
    "python3.12",
    "python3.11",
    "python3.10",
    "python",
)
NO_PYTHON = "gpux: no Python"
# This script takes some code and a list of Pythons, and runs the code with the first that is 3.10
# or newer. A Python may also be a virtual environment's folder, or start with ~/.
# The login shell reads the script before sh does. Without ', \ and ! it suits fish and csh too.
_FIND_PYTHON = (
    "code=$1; shift; "
    "for p; do "
    'case $p in "~/"*) p=$HOME/${p#??};; esac; '
    '[ -x "$p/bin/python" ] && p=$p/bin/python; '
    '"$p" -Sc "import sys; sys.exit(sys.version_info < (3, 10))" </dev/null 2>/dev/null '
    '&& exec "$p" -c "$code"; '
    "done; "
    f"echo {NO_PYTHON} >&2; exit 127"
)


def check_destination(destination: str) -> None:
    if len(destination) > _MAX_DESTINATION_LENGTH or not _DESTINATION.fullmatch(destination):
        raise GpuxError(
            f'"{shorten(destination)}" is not an ssh destination.',
            "Write user@host, ssh://user@host:PORT or a name from your ssh config. "
            "Options go into that config, or into GPUX_SSH.",
        )


def _ssh_program() -> list[str]:
    """Return the start of the command: `ssh`, or whatever GPUX_SSH puts in its place."""
    if custom_command := os.environ.get("GPUX_SSH"):
        if sys.platform == "win32":
            return [word.strip('"') for word in shlex.split(custom_command, posix=False)]
        # A shell reads it, as git does with GIT_SSH_COMMAND.
        return ["sh", "-c", f'{custom_command} "$@"', "ssh"]
    if not shutil.which("ssh"):
        raise GpuxError(
            "The ssh program was not found on this machine.", "Install OpenSSH, or set GPUX_SSH."
        )
    return ["ssh"]


def ssh_command(destination: str, python: str | None, source_bytes: int) -> list[str]:
    """Return a command whose remote Python runs the first `source_bytes` of its stdin.

    If `python` is None, any recent enough Python on that machine's PATH is used.
    """
    check_destination(destination)
    # The empty entry of sys.path is dropped, so that nothing is imported from the home folder.
    code = (
        "import sys; sys.path = [p for p in sys.path if p]; "
        f"exec(sys.stdin.buffer.read({source_bytes}))"
    )
    pythons = [python] if python else _PYTHON_NAMES
    remote_command = shlex.join(["sh", "-c", _FIND_PYTHON, "sh", code, *pythons])
    command = [*_ssh_program(), "-T"]
    for option in _OPTIONS:
        command += ["-o", option]
    return [*command, "--", destination, f"exec {remote_command}"]


def ssh_variables() -> dict[str, str]:
    # BatchMode does not reach a jump host's ssh, which could open a window to ask for a password.
    return {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
