"""The files of a repository on the Hugging Face hub."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.hub import hub_errors
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import format_size
from gpux_tui.config.checkpoint import SETTINGS_FILES, WEIGHTS, Checkpoint


@dataclass(frozen=True)
class Offer:
    repository: str
    revision: str | None
    files: dict[str, int | None]  # with their sizes
    is_pinned: bool = False  # whether the user named the revision

    @property
    def has_weights(self) -> bool:
        """Whether it holds the original model, and not only an export."""
        return any(map(WEIGHTS.fullmatch, self.files))

    @property
    def models(self) -> list[str]:
        """The plainest name first, which by convention is the full-precision model.

        Of a language model's older exports, only the merged one can start and continue a cache.
        """
        names = [name for name in self.files if name.endswith(".onnx")]
        has_encoder = any("encoder_model" in name for name in names)
        usual = ["model.onnx"] if has_encoder else ["model.onnx", "decoder_model_merged.onnx"]
        return sorted(names, key=lambda n: (PurePosixPath(n).name not in usual, len(n), n))


def look_up(repository: str, revision: str | None = None) -> Offer:
    from huggingface_hub import model_info

    repository = repository.removeprefix("https://huggingface.co/").strip("/")
    with hub_errors(repository, revision):
        info = model_info(repository, revision=revision, files_metadata=True, timeout=30)
    files = {file.rfilename: file.size for file in info.siblings or ()}
    return Offer(repository, info.sha or revision, files, revision is not None)


def fetch(offer: Offer, name: str, folder: Path, job: Job, copy: bool = True) -> Path:
    """A file that is kept must be a copy, or an edit of it would damage the hub's cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class Progress(tqdm):
        """Draws nothing, and tells the job."""

        def __init__(self, total: float | None = None, initial: float = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            share = self.n / self.total if self.total else None
            job.say(f"Fetching {name}: {format_size(self.n)}", share)

    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise GpuxError(f'The repository names a file outside its folder: "{name}".')
    job.say(f"Fetching {name}")
    with hub_errors(offer.repository, offer.revision, name):
        cached = hf_hub_download(
            offer.repository, name, revision=offer.revision, tqdm_class=Progress
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not copy:
        with suppress(OSError):  # the cache is on another disk
            path.hardlink_to(Path(cached).resolve())
            return path
    shutil.copyfile(cached, path)
    return path


def fetch_settings(offer: Offer, folder: Path, job: Job, copy: bool = True) -> Checkpoint:
    for name in SETTINGS_FILES:
        if name in offer.files:
            fetch(offer, name, folder, job, copy)
    for name in Checkpoint(folder, Job()).sentence_model.files:
        if name in offer.files:
            fetch(offer, name, folder, job, copy)
    return Checkpoint(folder, Job(), is_original=offer.has_weights)
