"""Keeping home folders, user names, hosts and rows of data out of a report."""

import getpass
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpux_tui.compare.scores import Scores
from gpux_tui.providers.catalogue import PROVIDERS
from gpux_tui.reports.report import Report, map_text
from gpux_tui.workers.environments import list_environments

_USER = "USER"  # This stands for a user's name.
_PATH_START = r"(?<![\w.~/\\-])"
_NAME_END = r"(?![\w-]|\.\w)"
_ANY_HOME = re.compile(r"(?P<parent>[/\\](?:home|Users)[/\\]+)[^/\\]*[^/\\.)]")
# A name in a relative path, such as data/rows.csv, says nothing about a user who is called data.
_OUTER_PATH = re.compile(rf"{_PATH_START}(?:~|\.\.|[A-Za-z]:)?[/\\][^\s'\",:;]*")
_SSH_ADDRESS = re.compile(r"\b(?P<before>host|to|by|from|hostname) \S+(?= port \d)")
_UNANSWERED = "it has no answer for"

_Change = Callable[[str], str]


def private_rows(all_scores: Iterable[Scores]) -> dict[str, str]:
    """Return the parts of the scores' reasons that name or quote a row, with their replacements."""
    private = {}
    for scores in all_scores:
        for finding in (*scores.class_changes, scores.where_labelled, scores.where_unlabelled):
            if finding:
                private[f" (such as {finding.example})"] = ""
        if scores.reason and scores.reason.startswith(_UNANSWERED):
            private[scores.reason] = scores.reason.partition(" (")[0]
    return private


def private_hosts(hosts: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Given ssh destinations with their environments, call each host by its environment's name."""
    private = {}
    for destination, env in hosts:
        address = re.sub(r"^ssh://|:\d+$", "", destination)
        for spelling in (destination, address, address.rpartition("@")[-1]):
            if spelling not in PROVIDERS:  # A host that is called cuda must not rename targets.
                private[spelling] = env
    return private


def _registered_hosts() -> list[tuple[str, str]]:
    return [(env.ssh.destination, env.name) for env in list_environments() if env.ssh]


def _as_whole_word(text: str) -> str:
    before = r"(?<![\w.-])" if text[0].isalnum() else ""
    after = _NAME_END if text[-1].isalnum() else ""
    return before + re.escape(text) + after


def _replacer(replacements: Mapping[str, str]) -> _Change:
    longest_first = sorted(filter(None, replacements), key=len, reverse=True)
    if not longest_first:
        return str
    pattern = re.compile("|".join(map(_as_whole_word, longest_first)))
    return lambda text: pattern.sub(lambda match: replacements[match[0]], text)


def _folder_pattern(folder: Path) -> str:
    """Match a folder with either kind of slash, as written and as its links resolve."""
    spellings = {str(folder), str(folder.resolve())}
    patterns = [r"[/\\]+".join(map(re.escape, re.split(r"[/\\]", text))) for text in spellings]
    return f"{_PATH_START}(?:{'|'.join(patterns)})"


def _path_shortener(folder: Path) -> _Change:
    """Write paths from the command's folder, or else from ~. Either still names the same file."""
    home = Path.home()
    rules = []
    if folder in home.parents:
        from_folder = re.escape(home.relative_to(folder).as_posix())
        rules.append((re.compile(rf"{_PATH_START}(?:\./)?{from_folder}(?=/)"), "~"))
    elif len(folder.parents) > 1:  # A folder such as /model is also how the names of nodes start.
        rules.append((re.compile(_folder_pattern(folder) + r"[/\\]+(?=[\w.])"), ""))
    if home != home.parent:
        rules.append((re.compile(_folder_pattern(home) + _NAME_END), "~"))

    def shorten_paths(text: str) -> str:
        for pattern, replacement in rules:
            text = pattern.sub(replacement, text)
        return text

    return shorten_paths


def _user_names(hosts: Iterable[tuple[str, str]]) -> set[str]:
    names = {destination.removeprefix("ssh://").rpartition("@")[0] for destination, _ in hosts}
    with suppress(KeyError, OSError):  # A container may run as a user who has no name.
        names.add(getpass.getuser())
    return names - {""}


def _user_hider(names: Iterable[str]) -> _Change:
    """Hide users in the folders of paths. Elsewhere, a name such as "test" is only a word."""
    patterns = [re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])") for name in names]

    def hide_in_path(path: re.Match[str]) -> str:
        text = _ANY_HOME.sub(rf"\g<parent>{_USER}", path[0])
        name_start = max(text.rfind("/"), text.rfind("\\"))
        folders = text[:name_start]
        for pattern in patterns:
            folders = pattern.sub(_USER, folders)
        return folders + text[name_start:]

    return lambda text: _OUTER_PATH.sub(hide_in_path, text)


def without_private(report: Report) -> Report:
    hosts = _registered_hosts()
    replace_private = _replacer({**private_hosts(hosts), **report.private})
    shorten_paths = _path_shortener(Path(report.folder or Path.cwd()))
    hide_users = _user_hider(_user_names(hosts))

    def hide_in_messages(text: str) -> str:
        return replace_private(_SSH_ADDRESS.sub(r"\g<before> HOST", text))

    # A command names no host and quotes no row, and must stay true.
    report = map_text(report, hide_in_messages, skips_code=True)
    return map_text(report, lambda text: hide_users(shorten_paths(text)))
