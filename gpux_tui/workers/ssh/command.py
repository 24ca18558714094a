"""The ssh command, and what its failures mean."""

import errno
import os
import re
import shlex
import shutil
import sys

from gpux_tui.base.errors import GpuxError, HostFiles, HostLost
from gpux_tui.base.text import shorten
from gpux_tui.engine.remote.link import SILENCE_SECONDS

_DESTINATION = re.compile(r"(ssh://)?(\w[\w.+@-]*@)?[\w\[:][\w.:%\[\]-]*", re.ASCII)
_OPTIONS = (
    "BatchMode=yes",  # no question is ever asked
    f"ConnectTimeout={SILENCE_SECONDS:.0f}",
    "ClearAllForwardings=yes",  # the user's own session may hold those ports
    "RemoteCommand=none",
)
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(14, 9, -1)), "python")
_NO_PYTHON = "gpux: no Python"
# The login shell reads this before sh does. Without ', \ and ! it suits fish and csh too.
_FIND_PYTHON = (
    'code=$1; shift; for p; do case $p in "~/"*) p=$HOME/${p#??};; esac; '
    '[ -x "$p/bin/python" ] && p=$p/bin/python; '
    '"$p" -Sc "import sys; sys.exit(sys.version_info < (3, 10))" </dev/null 2>/dev/null '
    f'&& exec "$p" -c "$code"; done; echo {_NO_PYTHON} >&2; exit 127'
)
_FAILURES = (
    (
        "Could not resolve hostname",
        "The host {0} is unknown: its name does not resolve.",
        "Check the name and your ssh config. Write a port as ssh://user@host:PORT.",
    ),
    (
        "REMOTE HOST IDENTIFICATION HAS CHANGED",
        "The host key of {0} has changed, so ssh refuses it.",
        "If you know why, remove the old key with ssh-keygen -R, then run: ssh {0}",
    ),
    (
        "Host key verification failed",
        "The host key of {0} is unknown.",
        "Connect once yourself, and check the key: ssh {0}",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "{0} refused your ssh key, and gpux-tui never asks for a password.",
        "Check the user name. Install a key with ssh-copy-id, or unlock yours with ssh-add.",
    ),
    (
        "Connection refused",
        "{0} refused the connection.",
        "Check the port, and that an ssh server runs there.",
    ),
    (
        "timed out|No route to host|Network is unreachable",
        "{0} cannot be reached.",
        "Check that the machine is on, and that this works: ssh {0}",
    ),
)


def check_destination(destination: str) -> None:
    if len(destination) > 255 or not _DESTINATION.fullmatch(destination):
        raise GpuxError(
            f'"{shorten(destination)}" is not an ssh destination.',
            "Write user@host, ssh://user@host:PORT or a name from your ssh config. "
            "Options go into that config, or into GPUX_SSH.",
        )


def _program() -> list[str]:
    """As git does with GIT_SSH_COMMAND, a shell reads GPUX_SSH."""
    if own := os.environ.get("GPUX_SSH"):
        if sys.platform == "win32":
            return [word.strip('"') for word in shlex.split(own, posix=False)]
        return ["sh", "-c", f'{own} "$@"', "ssh"]
    if not shutil.which("ssh"):
        raise GpuxError(
            "The ssh program was not found on this machine.", "Install OpenSSH, or set GPUX_SSH."
        )
    return ["ssh"]


def ssh_command(destination: str, python: str | None, source_bytes: int) -> list[str]:
    """It runs Python there, on a program of this length from stdin."""
    check_destination(destination)
    code = "import sys; sys.path = [p for p in sys.path if p]; "  # not the home folder
    code += f"exec(sys.stdin.buffer.read({source_bytes}))"
    there = shlex.join(["sh", "-c", _FIND_PYTHON, "sh", code, *([python] if python else _PYTHONS)])
    options = [word for option in _OPTIONS for word in ("-o", option)]
    return [*_program(), "-T", *options, "--", destination, f"exec {there}"]


def ssh_variables() -> dict[str, str]:
    """BatchMode does not reach a jump host's ssh, which could open a window to ask."""
    return {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}


def last_words(log: str) -> str:
    return f" It said: {shorten(log.splitlines()[-1], 300).rstrip('.')}." if log else ""


def connection_error(destination: str, python: str | None, log: str) -> HostLost:
    if _NO_PYTHON in log:
        cause = f"{destination} has no Python 3.10 or newer" + (f" at {python}." if python else ".")
        return HostLost(cause, "Install one there, or give its path to env add --python.", log)
    for pattern, cause, remedy in _FAILURES:
        if re.search(pattern, log):
            return HostLost(cause.format(destination), remedy.format(destination), log)
    cause = f"Cannot connect to {destination}.{last_words(log)}"
    return HostLost(cause, f"Check that this works: ssh {destination} python3 --version", log)


def file_error(destination: str, root: str, number: int | None, reason: str) -> HostFiles:
    elsewhere = "add the environment again with --remote-dir FOLDER --force"
    if number in (errno.ENOSPC, errno.EFBIG) or "quota" in reason:
        cause = f"The disk of {destination} is full: there is no room in {root} ({reason})."
        return HostFiles(cause, f"Free some space there, or {elsewhere}.")
    return HostFiles(
        f"Cannot use {root} on {destination}: {reason}.", f"Check that folder, or {elsewhere}."
    )
