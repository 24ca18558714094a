"""A cause and a remedy for each way in which a request to the Hugging Face hub fails."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from gpux_tui.base.errors import Cancelled, GpuxError
from gpux_tui.base.text import shorten

CauseAndRemedy = tuple[str, str]
_MAX_REASON_LENGTH = 200
# The hub gives the same answer for a private repository as for a missing one.
_NO_REPOSITORY = (
    "there is no such repository",
    "Check the name. A private repository needs HF_TOKEN.",
)


def _one_line(text: object) -> str:
    line = " ".join(str(text).split())
    return shorten(line, _MAX_REASON_LENGTH).rstrip(".")


def _explain_status(response: Any, server_message: str | None) -> CauseAndRemedy:
    """Explain an HTTP error for which the hub's client has no class."""
    status = response.status_code
    details = f": {_one_line(server_message)}" if server_message else ""
    if status == HTTPStatus.UNAUTHORIZED:
        if "Authorization" not in response.request.headers:
            return _NO_REPOSITORY  # The client recognizes this case only at an https address.
        return "the hub does not accept your token", "Set HF_TOKEN to a valid token, or unset it."
    if status == HTTPStatus.FORBIDDEN:
        return f"the hub denies access{details}", "Check that your token may read this repository."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        retry_after = response.headers.get("Retry-After", "")
        wait = f"{retry_after} seconds" if retry_after.isdecimal() else "a few minutes"
        return (
            "the hub's rate limit is reached",
            f"Try again in {wait}. Setting HF_TOKEN raises the limit.",
        )
    return f"the hub answered with status {status}{details}", "Try again later."


def _is_disk_full(error: BaseException) -> bool:
    # The client's native downloader gives no error number, so ENOSPC is found by its text.
    if os.strerror(errno.ENOSPC) in str(error):
        return True
    return getattr(error, "errno", None) == errno.EDQUOT


def _is_transport_error(error: BaseException) -> bool:
    # The class is found by name, since the client's HTTP library differs between its versions.
    return any(base.__name__ == "TransportError" for base in type(error).__mro__)


def _explain_local_failure(error: BaseException) -> CauseAndRemedy:
    """Explain a failure of the disk or the network."""
    from huggingface_hub.constants import HF_HUB_CACHE

    move_cache = "set HF_HUB_CACHE to another folder."
    if _is_disk_full(error):
        return (
            f"the disk of the download cache {HF_HUB_CACHE} is full",
            f"Free some disk space, or {move_cache}",
        )
    if isinstance(error, OSError) and error.filename:
        remedy = f"Check that path's permissions, or {move_cache}"
        return f"{error.strerror}: {error.filename}", remedy
    reason = _one_line(error) or type(error).__name__
    if _is_transport_error(error):
        remedy = "Check the network, and HF_ENDPOINT or HTTPS_PROXY if they are set."
        return f"the connection to the hub failed ({reason})", remedy
    return reason, "Try again."


def _explain(error: BaseException, revision: str | None, file: str | None) -> CauseAndRemedy:
    from huggingface_hub import errors

    match error:
        case errors.LocalEntryNotFoundError() if error.__cause__:  # It wraps any other failure.
            return _explain(error.__cause__, revision, file)
        case errors.HFValidationError():
            return "that is not a valid repository name", "Write it like Xenova/all-MiniLM-L6-v2."
        case errors.OfflineModeIsEnabled():
            return "offline mode is on", "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE."
        case errors.GatedRepoError():  # This is a subclass of RepositoryNotFoundError.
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
            return _explain_status(error.response, error.server_message)
    return _explain_local_failure(error)


@contextmanager
def hub_errors(
    repository: str, revision: str | None = None, file: str | None = None
) -> Iterator[None]:
    """Turn any failure in the block into a GpuxError that says what to do."""
    try:
        yield
    except (GpuxError, Cancelled):
        raise
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        cause, remedy = _explain(error, revision, file)
        raise GpuxError(f"Cannot fetch {repository}: {cause}.", remedy) from error
