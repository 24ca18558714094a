"""Scoring settings on labelled images. One run of the model serves every way to read it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError, RunError, WorkerDied
from gpux_tui.base.jobs import Job
from gpux_tui.datasets.box_labels import LabelledBoxes, written_boxes
from gpux_tui.datasets.dataset import Dataset, Row
from gpux_tui.inputs.items import Example
from gpux_tui.project.project import Project
from gpux_tui.tasks.detection.average_precision import MeanAveragePrecision
from gpux_tui.tasks.detection.boxes import Detections
from gpux_tui.tasks.detector_search.recipes import Recipe
from gpux_tui.tasks.metrics.metric import Counts
from gpux_tui.tasks.task import AnyTask
from gpux_tui.workers.session import Outputs, Session

METRIC = MeanAveragePrecision()
MakeTask = Callable[[Project], AnyTask]


@dataclass(frozen=True)
class Reading:
    """A layout, with a way to tell which of the model's classes each labelled box has."""

    layout: str
    numbering: str | None
    labels: Sequence[str] = field(compare=False)
    boxes: Sequence[LabelledBoxes] = field(compare=False)


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    reading: Reading


def labelled_rows(dataset: Dataset, job: Job) -> list[Row]:
    """Return the rows that have labels, in a random order, but those with objects first."""
    rows = list(dataset.rows())
    written = zip(rows, written_boxes(rows, job), strict=True)
    counted = [(row, len(boxes.categories)) for row, boxes in written if boxes]
    if not any(count for _, count in counted):
        raise InputError(
            f"{dataset.path.name} has no labelled boxes, so there is nothing to try settings on.",
            "Give COCO's JSON or YOLO's data.yaml.",
        )
    random.Random(0).shuffle(counted)
    counted.sort(key=lambda pair: pair[1] == 0)
    return [row for row, _ in counted]


class Trials:
    """It remembers what each recipe found in each image, so that no run is repeated."""

    def __init__(
        self,
        project: Project,
        make_task: MakeTask,
        session: Session,
        rows: Sequence[Row],
        layouts: Sequence[str],
        job: Job,
    ) -> None:
        self._project = project
        self._make_task = make_task
        self._session = session
        self._rows = rows
        self._layouts = layouts
        self._job = job
        self._tasks: dict[Recipe, dict[str, AnyTask]] = {}
        self._found: dict[tuple[Recipe, str], list[Detections]] = {}
        self._matches: dict[Candidate, list[Counts]] = {}
        self.errors: list[GpuxError] = []  # Each ruled out a recipe, or a layout for a recipe.
        self.runs = 0

    def _tasks_for(self, recipe: Recipe) -> dict[str, AnyTask]:
        """Return a task for each layout that the recipe's outputs have fitted so far."""
        if recipe not in self._tasks:
            project = recipe.applied_to(self._project)
            self._tasks[recipe] = {}
            for layout in self._layouts:
                task = self._make_task(project.with_keys("postprocessing", {"layout": layout}))
                self._tasks[recipe][layout] = task.for_evaluation()
                self._found[recipe, layout] = []
        return self._tasks[recipe]

    def run(self, recipe: Recipe, index: int) -> tuple[Example, Outputs] | None:
        """Return None, and rule the recipe out, if the model does not take what it makes."""
        tasks = self._tasks_for(recipe)
        item = self._rows[index].item
        if not tasks or item is None:
            return None
        self.runs += 1
        self._job.say(f"Trying settings on the labelled images: run {self.runs:,}")
        try:
            [example] = next(iter(tasks.values())).preprocess(item, self._job.without_warnings())
            timeout = self._project.config.runtime.timeout
            return example, self._session.run(example.feeds, timeout, self._job)[0]
        except WorkerDied:
            raise
        except (RunError, InputError) as error:
            if not self._session.alive:
                raise
            self.errors.append(error.with_traceback(None))
            tasks.clear()
            return None

    def _read(self, recipe: Recipe, part: tuple[Example, Outputs]) -> None:
        tasks = self._tasks_for(recipe)
        for layout, task in list(tasks.items()):
            try:
                self._found[recipe, layout].append(task.predict([part]))
            except GpuxError as error:
                self.errors.append(error.with_traceback(None))
                del tasks[layout]

    def found(self, recipe: Recipe, layout: str, count: int) -> list[Detections] | None:
        """Return the boxes of the first images, or None if the settings do not fit the model."""
        tasks = self._tasks_for(recipe)
        found = self._found[recipe, layout]
        while layout in tasks and len(found) < count:
            if part := self.run(recipe, len(found)):
                self._read(recipe, part)
        return found[:count] if layout in tasks else None

    def matches(self, candidate: Candidate, count: int) -> np.ndarray | None:
        """Return the metric's rows for the first images, or None if the settings do not fit."""
        found = self.found(candidate.recipe, candidate.reading.layout, count)
        if found is None:
            return None
        matches = self._matches.setdefault(candidate, [])
        for index in range(len(matches), count):
            matches.append(METRIC.row(found[index], candidate.reading.boxes[index]))
        return METRIC.stack(matches[:count])

    def score(self, candidate: Candidate, count: int) -> float | None:
        matches = self.matches(candidate, count)
        return None if matches is None else METRIC.value(matches)
