"""The files of a repository on the Hugging Face hub."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.hub import hub_errors
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_size
from gpux_tui.checkpoints.checkpoint import SETTINGS_FILES, WEIGHTS, Checkpoint

_LOOK_UP_SECONDS = 30
# An ONNX file can name any file as its external data.
_CODE_OR_CONFIG = re.compile(r"(\.py[cw]?|(^|/)gpux\.ya?ml)$", re.IGNORECASE)


@dataclass(frozen=True)
class HubRepository:
    """A repository at one revision."""

    name: str
    revision: str | None
    files: dict[str, int | None]  # It gives the size of each file, by its path.
    is_pinned: bool = False  # It is true if the user named the revision.

    @property
    def has_weights(self) -> bool:
        """Return whether it holds the original model, and not only an export."""
        return any(WEIGHTS.fullmatch(file) for file in self.files)

    @property
    def onnx_files(self) -> list[str]:
        """The ONNX files, the plainest name first, which by convention has full precision."""
        files = [file for file in self.files if file.endswith(".onnx")]
        preferred_names = ["model.onnx"]
        if not any("encoder_model" in file for file in files):
            # Of a language model's older exports, only this one can start and continue a cache.
            preferred_names.append("decoder_model_merged.onnx")

        def rank(file: str) -> tuple[int, int, str]:
            group = 0 if PurePosixPath(file).name in preferred_names else 1
            return group, len(file), file

        return sorted(files, key=rank)


def look_up(name: str, revision: str | None = None) -> HubRepository:
    """List the files of a repository, which is given by its name or its address."""
    from huggingface_hub import model_info

    name = name.removeprefix("https://huggingface.co/").strip("/")
    with hub_errors(name, revision):
        info = model_info(name, revision=revision, files_metadata=True, timeout=_LOOK_UP_SECONDS)
    files = {file.rfilename: file.size for file in info.siblings or ()}
    return HubRepository(name, info.sha or revision, files, is_pinned=revision is not None)


def _download(repository: HubRepository, file: str, job: Job) -> Path:
    """Download a file into the hub's cache, and return its path there."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class JobProgress(tqdm):
        """A progress bar that draws nothing, and reports to the job."""

        def __init__(self, total: float | None = None, initial: float = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            fraction = self.n / self.total if self.total else None
            job.say(f"Fetching {file}: {format_size(self.n)}", fraction)

    job.say(f"Fetching {file}")
    with hub_errors(repository.name, repository.revision, file):
        cached = hf_hub_download(
            repository.name, file, revision=repository.revision, tqdm_class=JobProgress
        )
    return Path(cached)


def fetch(
    repository: HubRepository, file: str, folder: Path, job: Job, may_link: bool = False
) -> Path:
    """Put one file of the repository into `folder`, and return its path.

    Only a temporary file may be a link, since an edit of it would damage the hub's cache.
    """
    path = folder / file
    if not path.resolve().is_relative_to(folder.resolve()):
        raise GpuxError(f'The repository names a file outside its folder: "{file}".')
    if _CODE_OR_CONFIG.search(file):
        raise GpuxError(
            f'The repository names "{file}" as a part of its model.',
            "Code and a project's config are never fetched. Look for another export of it.",
        )
    cached = _download(repository, file, job)
    path.parent.mkdir(parents=True, exist_ok=True)
    # An earlier link to the cache must be neither copied onto nor written through.
    path.unlink(missing_ok=True)
    if may_link:
        with suppress(OSError):  # The cache may be on another disk.
            path.hardlink_to(cached.resolve())
            return path
    shutil.copyfile(cached, path)
    return path


def fetch_settings(
    repository: HubRepository, folder: Path, job: Job, may_link: bool = False
) -> Checkpoint:
    """Fetch the settings files, and then the further files that those call for."""
    for file in SETTINGS_FILES:
        if file in repository.files:
            fetch(repository, file, folder, job, may_link)
    for file in Checkpoint(folder, Job()).further_files:
        if file in repository.files:
            fetch(repository, file, folder, job, may_link)
    return Checkpoint(folder, Job(), is_original=repository.has_weights)
