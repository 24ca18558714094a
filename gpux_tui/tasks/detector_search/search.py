"""The search itself: a first look at a few images, and then a contest for each choice."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpux_tui.base.errors import GpuxError, InputError, explain
from gpux_tui.base.jobs import Job
from gpux_tui.base.text import plural
from gpux_tui.datasets.box_categories import ModelClasses
from gpux_tui.datasets.box_labels import box_labels, written_boxes
from gpux_tui.datasets.dataset import DataRequest, Dataset, Row
from gpux_tui.model.signature.box_outputs import describe_outputs, find_box_outputs
from gpux_tui.model.signature.images import ImageInput, image_input
from gpux_tui.model.types import Port
from gpux_tui.project.project import Project
from gpux_tui.providers.targets import CPU_TARGET
from gpux_tui.providers.translation import session_spec
from gpux_tui.tasks.catalogue import DETECTION_LAYOUTS
from gpux_tui.tasks.detection.layouts import ports_of
from gpux_tui.tasks.detector_search import wording
from gpux_tui.tasks.detector_search.class_check import NAME_THE_CLASSES, require_own_classes
from gpux_tui.tasks.detector_search.contest import FIRST_IMAGES, Verdict, decide
from gpux_tui.tasks.detector_search.numberings import COCO_ID_COUNT, labels_of, numberings
from gpux_tui.tasks.detector_search.recipes import Recipe, open_choices, usual_recipe
from gpux_tui.tasks.detector_search.trials import (
    Candidate,
    MakeTask,
    Reading,
    Trials,
    labelled_rows,
)
from gpux_tui.tasks.task import FoundSettings
from gpux_tui.workers.environments import default_environment
from gpux_tui.workers.session import Session

_MAX_ROWS_READ = 512
_MAX_IMAGES = 128
_MIN_IMAGES = 32
_SECONDS_FOR_ONE_OPTION = 20  # A slow model gets fewer images.
_MAX_PASSES = 3
_MIN_MAP = 0.03
_LOW_MAP = 0.15
_OWN_TASK = "If the model needs other steps, write them in a task of your own (./task.py)."


def _readable_rows(
    project: Project, make_task: MakeTask, rows: Sequence[Row], job: Job
) -> tuple[list[Row], int]:
    """Return the first rows whose images can be read, and the longest side of any of those."""
    task = make_task(project)
    readable: list[Row] = []
    problems = []
    longest_side = 0
    for row in rows:
        job.check()
        try:
            if row.item is None:
                raise InputError(str(row.problem))
            [example] = task.preprocess(row.item, job.without_warnings())
        except (InputError, OSError) as error:
            problems.append(f"{row.place}: {explain(error)}")
            continue
        readable.append(row)
        longest_side = max(longest_side, *example.context.original)
        if len(readable) == _MAX_IMAGES:
            break
    if not readable:
        raise InputError(f"No image can be given to the model. {problems[0]}")
    if problems:
        job.warn(f"The search leaves out {plural(len(problems), 'image')}, such as {problems[0]}")
    return readable, longest_side


def _first_options(choices: dict[str, list[Any]]) -> Recipe:
    return Recipe(**{name: options[0] for name, options in choices.items()})


class _Search:
    def __init__(
        self,
        project: Project,
        make_task: MakeTask,
        image: ImageInput,
        dataset: Dataset,
        session: Session,
        job: Job,
    ) -> None:
        self._project = project
        self._settings = project.config.postprocessing
        self._image = image
        self._dataset = dataset
        self._session = session
        self._job = job
        plain = _first_options(open_choices(project, image, 0)).applied_to(project)
        self._rows, longest_side = _readable_rows(
            plain, make_task, labelled_rows(dataset, job), job
        )
        self._choices = open_choices(project, image, longest_side)
        self._layouts = [self._settings.layout] if self._settings.layout else [*DETECTION_LAYOUTS]
        self._trials = Trials(project, make_task, session, self._rows, self._layouts, job)
        self._readings: list[Reading] = []

    def _with_each(self, *names: str) -> Iterator[Recipe]:
        """Yield every combination of some choices, with the first options of the others."""
        open_names = [name for name in names if name in self._choices]
        for values in itertools.product(*(self._choices[name] for name in open_names)):
            yield replace(
                _first_options(self._choices), **dict(zip(open_names, values, strict=True))
            )

    def _output_ports(self) -> list[Port]:
        """Run the model, since it may not declare its shapes, nor take every size."""
        for recipe in self._with_each("size"):
            if part := self._trials.run(recipe, 0):
                return ports_of(part[1])
        raise self._trials.errors[0]

    def _label_lists(self, class_count: int | None) -> dict[str | None, list[str]]:
        """Return the model's class names under each numbering that it has room for."""
        if self._settings.labels:
            return {None: self._settings.labels}
        categories = self._dataset.categories
        if not any(categories.values()):
            return {None: []}
        written = filter(None, written_boxes(self._rows, self._job.without_warnings()))
        used = list(dict.fromkeys(each for boxes in written for each in boxes.categories))
        lists: dict[str | None, list[str]] = {}
        for title, numbering in numberings(categories, used).items():
            if class_count is None or max(numbering[each] for each in used) < class_count:
                count = class_count or max(numbering.values()) + 1
                lists[title] = labels_of(title, numbering, categories, count)
        return lists

    def _find_readings(self) -> None:
        ports = self._output_ports()
        quiet = self._job.without_warnings()
        problem = None
        fits_a_layout = False
        for layout in self._layouts:
            names = find_box_outputs(layout, ports, self._settings.output)
            if names is None:
                continue
            fits_a_layout = True
            for numbering, labels in self._label_lists(names.class_count).items():
                classes = ModelClasses(labels, len(labels) or names.class_count)
                try:
                    boxes = box_labels(self._dataset, self._rows, classes, quiet)
                except InputError as error:
                    problem = error
                    continue
                self._readings.append(Reading(layout, numbering, labels, list(filter(None, boxes))))
        if not fits_a_layout:
            raise GpuxError(f"No layout has outputs like {describe_outputs(ports)}.", _OWN_TASK)
        if not self._readings:
            cause = f"{self._dataset.path.name} has more classes than the model."
            raise problem or GpuxError(cause, f"To say which it has, {NAME_THE_CLASSES}.")

    def _first_look(self) -> Candidate:
        """Return settings that find something. Padding and size matter less, so they come later."""
        best_score = 0.0
        looks = [(FIRST_IMAGES, ()), (FIRST_IMAGES, ("size",)), (_MIN_IMAGES, ())]
        for count, more_choices in looks:
            scores = {}
            for recipe in self._with_each("scale", "colour_order", *more_choices):
                for reading in self._readings:
                    candidate = Candidate(recipe, reading)
                    scores[candidate] = self._trials.score(candidate, self._at_most(count)) or 0
            best = max(scores, key=scores.__getitem__)
            best_score = scores[best]
            if best_score >= _MIN_MAP:
                return best
        raise self._nothing_fits(best_score)

    def _nothing_fits(self, best_score: float) -> GpuxError:
        return GpuxError(
            f"No layout, colour order or scale finds the objects of {self._dataset.path.name}: "
            f"the best mAP is {best_score:.3f}.",
            f"Check that the model is for this data. If it has other classes, {NAME_THE_CLASSES}. "
            + _OWN_TASK,
        )

    def _at_most(self, count: int) -> int:
        return min(count, len(self._rows))

    def _options(self, name: str, best: Candidate, count: int) -> dict[Any, Candidate]:
        """Return the candidates that differ from the best one in one choice."""
        if name in self._choices:
            if name == "size" and best.recipe.padding == "none":
                return {}
            recipes = {
                value: replace(best.recipe, **{name: value}) for value in self._choices[name]
            }
            return {value: replace(best, recipe=recipe) for value, recipe in recipes.items()}
        candidates = [replace(best, reading=reading) for reading in self._readings]
        if name == "classes":
            same_layout = [
                each for each in candidates if each.reading.layout == best.reading.layout
            ]
            return {each.reading.numbering: each for each in same_layout if each.reading.numbering}
        if self._settings.layout:
            return {}
        # Each layout enters with the numbering that suits it best.
        candidates.sort(key=lambda each: -(self._trials.score(each, count) or 0))
        options: dict[Any, Candidate] = {}
        for candidate in candidates:
            options.setdefault(candidate.reading.layout, candidate)
        return options

    def _count_error(self, candidate: Candidate, count: int) -> int:
        found = self._trials.found(candidate.recipe, candidate.reading.layout, count) or []
        labelled = sum(len(label.classes) for label in candidate.reading.boxes[:count])
        return abs(sum(len(each.found) for each in found) - labelled)

    def _layout_by_count(self, options: dict[Any, Candidate], count: int) -> str | None:
        """A sigmoid in place of DETR's softmax may rank boxes as well, but finds far too many."""
        scores = {name: self._trials.score(each, count) or 0 for name, each in options.items()}
        close = [name for name in scores if scores[name] >= max(scores.values()) / 2]
        return min(close, key=lambda name: self._count_error(options[name], count), default=None)

    def _usual(self, name: str, best: Candidate, options: dict[Any, Candidate]) -> Any:
        if name == "layout":
            return self._layout_by_count(options, self._at_most(FIRST_IMAGES))
        if name not in self._choices:
            return None
        usual = usual_recipe(self._project, self._image, best.reading.layout, best.recipe.scale)
        return getattr(usual, name)

    def _settle(self, best: Candidate, count: int) -> tuple[Candidate, dict[str, Verdict]]:
        """Decide each choice in turn, and again if another has changed since."""
        verdicts: dict[str, Verdict] = {}
        decided_from: dict[str, Candidate] = {}
        names = ["layout", "classes", *self._choices]
        for name in names * _MAX_PASSES:
            if decided_from.get(name) == best:
                continue
            options = self._options(name, best, self._at_most(FIRST_IMAGES))
            verdicts.pop(name, None)
            if verdict := decide(self._trials, options, self._usual(name, best, options), count):
                verdicts[name] = verdict
                best = options[verdict.value]
            decided_from[name] = best
        return best, {name: verdicts[name] for name in names if name in verdicts}

    def _keys(self, best: Candidate, highest_class: int) -> dict[str, Any]:
        recipe_keys = best.recipe.keys(self._project.config.preprocessing)
        keys = {f"preprocessing.{name}": value for name, value in recipe_keys.items()}
        keys["postprocessing.layout"] = best.reading.layout
        labels = list(best.reading.labels)
        if labels and not self._settings.labels:
            if highest_class >= len(labels):
                # It has more classes than the data, and may not have shown the last of them.
                labels += map(str, range(len(labels), max(highest_class + 1, COCO_ID_COUNT)))
            keys["postprocessing.labels"] = labels
        return keys

    def run(self) -> FoundSettings:
        self._find_readings()
        best = self._first_look()
        affordable = int(_SECONDS_FOR_ONE_OPTION / max(self._session.run_seconds, 1e-6))
        count = self._at_most(max(affordable, _MIN_IMAGES))
        best, verdicts = self._settle(best, count)
        score = self._trials.score(best, count) or 0
        found = self._trials.found(best.recipe, best.reading.layout, count)
        matches = self._trials.matches(best, count)
        if found is None or matches is None or score < _MIN_MAP:
            raise self._nothing_fits(score)
        if not self._settings.labels:
            require_own_classes(matches, best.reading.labels)
        if score < _LOW_MAP:
            self._job.warn(f"An mAP of {score:.3f} is low, so the model may need other settings.")
        highest_class = np.concatenate([each.candidates.classes for each in found]).max()
        return FoundSettings(
            self._keys(best, int(highest_class)),
            wording.sentences(verdicts, score, count),
            wording.as_json(verdicts, score, count),
        )


def search_settings(project: Project, make_task: MakeTask, job: Job) -> FoundSettings:
    """Try the settings that the config lacks on its data. The model runs on the CPU in a worker."""
    image = image_input(project.model.inputs)
    if image is None:
        raise GpuxError("The model has no input that accepts an image.", _OWN_TASK)
    dataset = make_task(project).open_data(DataRequest(limit=_MAX_ROWS_READ), job)
    environment = default_environment()
    spec = session_spec(CPU_TARGET, environment, project.model.files)
    with Session(environment, spec, job) as session:
        return _Search(project, make_task, image, dataset, session, job).run()
