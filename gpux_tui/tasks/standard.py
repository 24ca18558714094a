"""The base of tasks whose items become tensors just as `preprocessing` says."""

import itertools
from collections.abc import Sequence

from gpux_tui.base.jobs import Job
from gpux_tui.inputs.items import Example, Item, encode_items, with_text_read
from gpux_tui.tasks.metrics.metric import Label, Prediction
from gpux_tui.tasks.task import Task


class StandardTask(Task[Prediction, Label]):
    def split(self, item: Item) -> list[Item]:
        """Return the parts of an item that the model is run on one by one."""
        return [item]

    def preprocess(self, item: Item, job: Job) -> list[Example]:
        return self.preprocess_all([item], job)[0]

    def preprocess_all(self, items: Sequence[Item], job: Job) -> list[list[Example]]:
        parts = [self.split(with_text_read(self.project, item)) for item in items]
        examples = iter(encode_items(self.project, list(itertools.chain(*parts)), job))
        return [list(itertools.islice(examples, len(of_item))) for of_item in parts]
