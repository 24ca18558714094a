"""Predictions as a folder of pictures: each input image, with its boxes drawn on it."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from PIL import Image

from gpux_tui.base.errors import GpuxError, InputError
from gpux_tui.base.files import staging
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.dataset import Dataset
from gpux_tui.inputs.items import files_of
from gpux_tui.inputs.originals import original_image
from gpux_tui.predict.answering import Answered
from gpux_tui.predict.drawing import draw_boxes
from gpux_tui.predict.predictions import file_name
from gpux_tui.tasks.task import AnyTask

# Each picture has this comment, by which a later run knows that it may replace it.
_COMMENT = b"Drawn by gpux predict"
_HEADER_BYTES = 64  # The comment follows the JFIF header, which has 20 bytes.
_JPEG_QUALITY = 90
_MAX_JPEG_SIDE = 65_500
_MAX_WAITING = 64
_MAX_STEM_LENGTH = 60  # Even at four bytes each, this many characters fit in a file's name.
_UNSAFE_IN_NAME = re.compile(r"^[.-]|[^\w.-]")


def _safe_stem(name: str, number: int) -> str:
    """Make one plain name of a path. Its end is kept, since that tells photos apart."""
    without_suffix = name.removesuffix(PurePosixPath(name).suffix)
    return _UNSAFE_IN_NAME.sub("_", without_suffix[-_MAX_STEM_LENGTH:]) or str(number)


def _is_earlier_picture(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK | os.W_OK):
        return False
    with path.open("rb") as file:
        return _COMMENT in file.read(_HEADER_BYTES)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_in_data(folder: Path, dataset: Dataset) -> bool:
    if folder.is_relative_to(dataset.path.resolve()):
        return True
    images = dataset.image_set.images if dataset.image_set else ()
    image_folders = {image.path.parent for image in images}
    return folder in map(Path.resolve, image_folders)


class PictureFolder:
    """The pictures appear once all are drawn. They replace only pictures of an earlier run."""

    def __init__(self, folder: Path, task: AnyTask, dataset: Dataset | None, job: Job) -> None:
        if os.path.lexists(folder) and not folder.is_dir():
            raise GpuxError(f"{folder} is not a folder.", "Name another folder for the pictures.")
        if dataset and _is_in_data(folder.resolve(), dataset):
            raise GpuxError(
                f"Pictures in {folder} would become part of the data in {dataset.path}.",
                "Name a folder outside the data.",
            )
        self._folder = folder
        self._task = task
        self._job = job
        self._inputs: set[tuple[int, int]] = set()
        self._taken: set[str] = set()
        self._copies: Counter[str] = Counter()

    def write(self, results: Iterable[Answered]) -> None:
        # The drafts must be on the folder's own disk, and a failure must leave no new folder.
        beside = self._folder / "*.jpg" if self._folder.is_dir() else self._folder
        with staging(beside) as drafts:
            stems = self._draw_all(results, drafts)
            self._folder.mkdir(exist_ok=True)
            for draft, stem in stems.items():
                draft.replace(self._free_path(stem))

    def _draw_all(self, results: Iterable[Answered], drafts: Path) -> dict[Path, str]:
        """Draw on a second thread, while the model works. Return the stem for each draft."""
        stems = {}
        waiting: deque[Future[None]] = deque()
        pool = ThreadPoolExecutor(1)
        try:
            for number, answered in enumerate(results, 1):
                files = filter(os.path.isfile, files_of(answered.row.item))
                self._inputs.update(map(_identity, files))
                if answered.error:
                    continue
                draft = drafts / str(number)
                stems[draft] = _safe_stem(file_name(answered.row), number)
                waiting.append(pool.submit(self._draw, answered, draft))
                if len(waiting) > _MAX_WAITING:
                    waiting.popleft().result()
            for drawing in waiting:
                drawing.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return stems

    def _draw(self, answered: Answered, draft: Path) -> None:
        self._job.check()
        image = original_image(self._task.project, answered.row.item, self._job)
        if image is None:
            cause = f"{answered.row.place or 'The input'} is not an image, so it cannot be drawn."
            raise InputError(cause, "Write the boxes to a .json or .jsonl file.")
        draw_boxes(image, self._task.boxes(answered.prediction))
        image.thumbnail((_MAX_JPEG_SIDE, _MAX_JPEG_SIDE), Image.Resampling.BOX)
        image.save(draft, "JPEG", quality=_JPEG_QUALITY, comment=_COMMENT)

    def _is_free(self, path: Path) -> bool:
        # Some file systems ignore the case of names.
        if path.name.casefold() in self._taken:
            return False
        if not os.path.lexists(path):
            return True
        return _is_earlier_picture(path) and _identity(path) not in self._inputs

    def _free_path(self, stem: str) -> Path:
        """Return STEM.jpg, or else the first free one of STEM-2.jpg, STEM-3.jpg and so on."""
        while True:
            self._copies[stem] += 1
            copy = self._copies[stem]
            path = self._folder / (f"{stem}.jpg" if copy == 1 else f"{stem}-{copy}.jpg")
            if self._is_free(path):
                self._taken.add(path.name.casefold())
                return path
