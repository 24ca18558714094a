"""What the failures of ssh, and of the agent at its other end, mean for the user."""

import errno
import re

from gpux_tui.base.errors import HostFiles, HostLost, RunError
from gpux_tui.base.text import shorten
from gpux_tui.workers.ssh.command import NO_PYTHON

_MAX_QUOTE_LENGTH = 300
# Each has a pattern to find in ssh's log, a cause and a remedy.
_FAILURES = (
    (
        "Could not resolve hostname",
        "The host {host} is unknown: its name does not resolve.",
        "Check the name and your ssh config. Write a port as ssh://user@host:PORT.",
    ),
    (
        "REMOTE HOST IDENTIFICATION HAS CHANGED",
        "The host key of {host} has changed, so ssh refuses it.",
        "If you know why, remove the old key with ssh-keygen -R, then run: ssh {host}",
    ),
    (
        "Host key verification failed",
        "The host key of {host} is unknown.",
        "Connect once yourself, and check the key: ssh {host}",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "{host} refused your ssh key, and gpux-tui never asks for a password.",
        "Check the user name. Install a key with ssh-copy-id, or unlock yours with ssh-add.",
    ),
    (
        "Connection refused",
        "{host} refused the connection.",
        "Check the port, and that an ssh server runs there.",
    ),
    (
        "timed out|No route to host|Network is unreachable",
        "{host} cannot be reached.",
        "Check that the machine is on, and that this works: ssh {host}",
    ),
)


class HostSilent(HostLost):
    """A host did not answer, which took a whole timeout to find out."""


class AgentError(RunError):
    """The agent could not carry out a request."""

    def __init__(self, reason: str, error_number: int | None) -> None:
        super().__init__(reason)
        self.error_number = error_number


def quote_last_line(log: str) -> str:
    """Return a sentence to append that quotes the end of a log, or "" if the log is empty."""
    if not log:
        return ""
    last_line = shorten(log.splitlines()[-1], _MAX_QUOTE_LENGTH).rstrip(".")
    return f" It said: {last_line}."


def connection_error(destination: str, python: str | None, log: str) -> HostLost:
    """Explain from ssh's log why a login failed."""
    if NO_PYTHON in log:
        where = f" at {python}" if python else ""
        cause = f"{destination} has no Python 3.10 or newer{where}."
        return HostLost(cause, "Install one there, or give its path to env add --python.", log)
    for pattern, cause, remedy in _FAILURES:
        if re.search(pattern, log):
            return HostLost(cause.format(host=destination), remedy.format(host=destination), log)
    cause = f"Cannot connect to {destination}.{quote_last_line(log)}"
    return HostLost(cause, f"Check that this works: ssh {destination} python3 --version", log)


def file_error(destination: str, root: str, error_number: int | None, reason: str) -> HostFiles:
    """Explain why our folder on a host cannot be used."""
    use_another_folder = "run gpux env add again with --remote-dir FOLDER --force"
    if error_number in (errno.ENOSPC, errno.EFBIG) or "quota" in reason:
        cause = f"The disk of {destination} is full: there is no room in {root} ({reason})."
        return HostFiles(cause, f"Free some space there, or {use_another_folder}.")
    cause = f"Cannot use {root} on {destination}: {reason}."
    return HostFiles(cause, f"Check that folder, or {use_another_folder}.")
