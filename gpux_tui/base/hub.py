"""A cause and a remedy for each way in which a request to the Hugging Face hub fails."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.text import shorten

CauseAndRemedy = tuple[str, str]
# The hub answers the same for a private repository as for none.
_NO_REPOSITORY = (
    "there is no such repository",
    "Check the name. A private repository needs HF_TOKEN.",
)


def _one_line(text: object) -> str:
    return shorten(" ".join(str(text).split()), 200).rstrip(".")


def _refusal(response: Any, words: str | None) -> CauseAndRemedy:
    """For an answer that the hub's client has no class for."""
    said = f": {_one_line(words)}" if words else ""
    status, retry_after = response.status_code, response.headers.get("Retry-After", "")
    if status == 401 and "Authorization" not in response.request.headers:
        return _NO_REPOSITORY  # which the client can tell only at an https address
    if status == 401:
        return "the hub does not accept your token", "Set HF_TOKEN to a valid token, or unset it."
    if status == 403:
        return f"the hub denies access{said}", "Check that your token may read this repository."
    if status == 429:
        wait = f"{retry_after} seconds" if retry_after.isdecimal() else "a few minutes"
        return (
            "the hub's rate limit is reached",
            f"Try again in {wait}. Setting HF_TOKEN raises the limit.",
        )
    return f"the hub answered with status {status}{said}", "Try again later."


def _local_failure(error: BaseException) -> CauseAndRemedy:
    from huggingface_hub.constants import HF_HUB_CACHE

    move = "set HF_HUB_CACHE to another folder."
    # ENOSPC by its words, since the client's native downloader gives no error number.
    if os.strerror(errno.ENOSPC) in str(error) or getattr(error, "errno", None) == errno.EDQUOT:
        return (
            f"the disk of the download cache {HF_HUB_CACHE} is full",
            f"Free some disk space, or {move}",
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}", f"Check that path's permissions, or {move}"
    reason = _one_line(error) or type(error).__name__
    # By its name, since the client's HTTP library differs between its versions.
    if any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
        remedy = "Check the network, and HF_ENDPOINT or HTTPS_PROXY if they are set."
        return f"the connection to the hub failed ({reason})", remedy
    return reason, "Try again; use --verbose for details."


def _advice(error: BaseException, revision: str | None, file: str | None) -> CauseAndRemedy:
    from huggingface_hub import errors

    match error:
        case errors.LocalEntryNotFoundError() if error.__cause__:  # it stands for any other failure
            return _advice(error.__cause__, revision, file)
        case errors.HFValidationError():
            return "that is not a valid repository name", "Write it like Xenova/all-MiniLM-L6-v2."
        case errors.OfflineModeIsEnabled():
            return "offline mode is on", "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE."
        case errors.GatedRepoError():  # a kind of RepositoryNotFoundError
            remedy = "Ask for access on its hub page, then set HF_TOKEN to that account's token."
            return "the repository is gated", remedy
        case errors.DisabledRepoError():
            return "the hub has disabled this repository", "Look for another copy of the model."
        case errors.RepositoryNotFoundError():
            return _NO_REPOSITORY
        case errors.RevisionNotFoundError():
            return f'it has no revision "{revision}"', "Name one of its branches, tags or commits."
        case errors.RemoteEntryNotFoundError():
            return f'it has no file "{file}"', "Choose another model, or another revision."
        case errors.HfHubHTTPError():
            return _refusal(error.response, error.server_message)
    return _local_failure(error)


@contextmanager
def hub_errors(
    repository: str, revision: str | None = None, file: str | None = None
) -> Iterator[None]:
    try:
        yield
    except (GpuxError, Cancelled):
        raise
    except Exception as error:  # the hub's client and its HTTP library share no class
        cause, remedy = _advice(error, revision, file)
        raise GpuxError(f"Cannot fetch {repository}: {cause}.", remedy) from error
