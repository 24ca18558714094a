"""Whether rows may share a run, and be padded. No row's answer may depend on its batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.batching.padding import Padding
from gpux_tui.batching.policy import BatchPolicy, RowShapes, Run, row_count, row_shapes
from gpux_tui.compare.parity import Known, compare_outputs
from gpux_tui.config.schema import Tolerance
from gpux_tui.datasets.dataset import spread
from gpux_tui.inputs.casting import Feeds
from gpux_tui.inputs.text.feeds import padding_values
from gpux_tui.model.analysis.row_mixing import why_rows_mix
from gpux_tui.model.reading import Model
from gpux_tui.model.signature.own_nms import NMS
from gpux_tui.project.project import Project
from gpux_tui.workers.session import Outputs

_TRIAL_ROWS = 4
_LOUDNESS = 1000


class TrialResult(NamedTuple):
    policy: BatchPolicy
    why_unbatched: str | None = None
    why_unpadded: str | None = None


def why_never_batched(model: Model) -> str | None:
    """Return what in the graph itself rules out batches, if anything does."""
    if not model.inputs:
        return "the model takes one shape only"
    for port in model.inputs:
        shape = port.type.shape
        if port.type.container or not shape or isinstance(shape[0], int):
            return f'the input "{port.name}" has no dynamic first dimension'
    if NMS in model.ops:
        # A trial cannot tell, since images with no objects give the same outputs in any order.
        return "the model does NMS, whose outputs need not have one row for each image"
    return why_rows_mix(model)


def _distinct(requests: Sequence[Feeds]) -> list[Feeds]:
    """Return a few requests that differ, since copies would hide that a model mixes its rows."""
    by_content = {}
    for index in spread(len(requests), 4 * _TRIAL_ROWS):
        content = tuple(np.asarray(value).tobytes() for value in requests[index].values())
        by_content[content] = requests[index]
    return list(by_content.values())[:_TRIAL_ROWS]


def _louder(value: Any) -> Any:
    if value.dtype.kind != "f":
        return value
    with np.errstate(over="ignore"):
        return value * value.dtype.type(_LOUDNESS)


def _failed(error: GpuxError) -> str:
    return f"a trial batch failed: {error.cause.rstrip('.')}"


class BatchTrial:
    """Runs some requests together and alone, and compares their outputs.

    Only rounding may differ. The project's own tolerance is for another target's error, and says
    nothing of what one client may do to another's answer.
    """

    def __init__(
        self,
        project: Project,
        model: Model,
        run: Run,
        arithmetic: str | None,
        compares: bool = True,
    ) -> None:
        """`model` is the graph that really runs. Without `compares`, a batch need only run."""
        self._project = project
        self._model = model
        self._run = run
        self._compares = compares
        self._known = {port.name: Known(port.type.dtype, arithmetic) for port in model.outputs}

    def _difference(self, together: Sequence[Outputs], alone: Sequence[Outputs]) -> str | None:
        if not self._compares:
            return None
        for actual, expected in zip(together, alone, strict=True):
            parity = compare_outputs(actual, expected, Tolerance(), known=self._known)
            if parity.status == "differ":
                return f"a request's answer depends on the others in its batch ({parity.reason})"
        return None

    def _together(self, policy: BatchPolicy, requests: Sequence[Feeds]) -> list[Outputs]:
        # The trial's batch may be larger than the policy allows.
        unlimited = replace(policy, max_rows=len(requests))
        sizes = [unlimited.size_of(feeds) for feeds in requests]
        return unlimited.run_together(self._run, requests, sizes)

    def _beside_an_outlier(
        self, policy: BatchPolicy, requests: Sequence[Feeds], alone: Sequence[Outputs]
    ) -> str | None:
        """Add a row of very large values, which shows a model that scales by its whole batch."""
        outlier = {name: _louder(value) for name, value in requests[0].items()}
        if all(outlier[name] is value for name, value in requests[0].items()):
            return None
        try:
            *together, _ = self._together(policy, [*requests, outlier])
        except GpuxError:
            # The model refuses such values, and a batch that fails is run again row by row.
            return None
        return self._difference(together, alone)

    def _why_unbatched(
        self, policy: BatchPolicy, requests: Sequence[Feeds], alone: Sequence[Outputs]
    ) -> str | None:
        try:
            together = self._together(policy, requests)
        except GpuxError as error:
            return _failed(error)
        return self._difference(together, alone) or self._beside_an_outlier(policy, requests, alone)

    def _try_padding(self, policy: BatchPolicy, texts: Sequence[Feeds]) -> TrialResult:
        """`texts` have different lengths, and are sorted by them."""
        fill_values = padding_values(self._project)
        texts = [feeds for feeds in texts if Padding(fill_values, {}).suits(feeds)]
        if not fill_values or len(texts) < 2:
            return TrialResult(policy)
        middle = [texts[1 + index] for index in spread(len(texts) - 2, _TRIAL_ROWS - 2)]
        requests = [texts[0], *middle, texts[-1]]
        lengths = [next(iter(feeds.values())).shape[1] for feeds in requests]
        try:
            alone = [self._run(feeds) for feeds in requests]
            padded = replace(policy, padding=Padding.learn(fill_values, lengths, alone))
            why = self._difference(self._together(padded, requests), alone)
        except GpuxError as error:
            why = _failed(error)
        return TrialResult(policy if why else padded, why_unpadded=why)

    def allow(
        self, wanted: BatchPolicy, samples: Sequence[Feeds], pads: bool = True
    ) -> TrialResult | None:
        """Return as much of the wanted policy as keeps every answer.

        Return None if the samples cannot tell, because no two of them could share a run. Raise the
        error of a sample that does not run alone.
        """
        if why := why_never_batched(self._model):
            return TrialResult(BatchPolicy(), why)
        by_shape: dict[RowShapes, list[Feeds]] = {}
        for feeds in samples:
            if row_count(feeds) == 1 and not feeds.keys() & set(wanted.optional_inputs):
                by_shape.setdefault(row_shapes(feeds), []).append(feeds)

        result = TrialResult(wanted)
        if pads and wanted.tokens:
            one_of_each_length = [by_shape[shapes][0] for shapes in sorted(by_shape)]
            result = self._try_padding(wanted, one_of_each_length)
        if result.policy.padding:
            # Rows that keep their answers in a padded batch keep them in any.
            return result

        requests = _distinct(max(by_shape.values(), key=len, default=[]))
        if len(requests) < 2:
            return None
        alone = [self._run(feeds) for feeds in requests]
        if why := self._why_unbatched(wanted, requests, alone):
            return TrialResult(BatchPolicy(), why)
        return result
