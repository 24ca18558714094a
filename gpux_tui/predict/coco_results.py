"""A detector's predictions as the entries of COCO's list of results, one for each box."""

from collections.abc import Iterator
from typing import Any

from gpux_tui.base.jobs import Job
from gpux_tui.datasets.boxes.image_sets import Id, id_of_file
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.predict.answering import Answered
from gpux_tui.predict.predictions import file_name
from gpux_tui.tasks.task import AnyTask

_DECIMALS = 2


class CocoResults:
    """It uses the data's own ids where there are any, so that COCO's tools can score the list."""

    def __init__(self, task: AnyTask, dataset: Dataset | None, job: Job) -> None:
        self._task = task
        self._category_ids = task.category_ids(dataset, job) if dataset else {}
        categories = dataset.categories if dataset else {}
        # A class that the data lacks must not get the id of one that it has.
        numbers = [each for each in categories if isinstance(each, int)]
        self._first_free_id = max(numbers, default=-1) + 1
        self._image_ids: set[Id] = set()

    def _image_id(self, row: Row, name: str) -> Id:
        if row.image_id is not None:
            return row.image_id
        image_id = id_of_file(name) if name else len(self._image_ids) + 1
        while image_id in self._image_ids:
            image_id = f"{image_id}-{len(self._image_ids) + 1}"
        self._image_ids.add(image_id)
        return image_id

    def entries(self, answered: Answered) -> Iterator[dict[str, Any]]:
        """The format has no place for an image without objects, or for a bad row."""
        name = file_name(answered.row)
        image_id = self._image_id(answered.row, name)
        if answered.error:
            return
        for box in self._task.boxes(answered.prediction):
            x1, y1, x2, y2 = box.corners
            free_id = self._first_free_id + box.class_index
            yield {
                "image_id": image_id,
                "file_name": name,
                "category_id": self._category_ids.get(box.class_index, free_id),
                "category_name": box.label,
                "bbox": [x1, y1, round(x2 - x1, _DECIMALS), round(y2 - y1, _DECIMALS)],
                "score": box.score,
            }
