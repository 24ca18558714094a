"""Whether a target's output tensors are close to the reference's, on several inputs."""

from collections.abc import Collection, Sequence

import numpy as np

from gpux_tui.base.errors import GpuxError
from gpux_tui.batching.policy import split_rows
from gpux_tui.compare.parity import Known, Parity, compare_outputs, worst_of
from gpux_tui.project.project import Project
from gpux_tui.tasks.opening import task_of
from gpux_tui.workers.session import Outputs


def _is_one_row(runs: Sequence[Outputs], name: str) -> bool:
    shapes: set[tuple[int, ...]] = {getattr(outputs[name], "shape", ()) for outputs in runs}
    if len(shapes) != 1:
        return False
    shape = shapes.pop()
    return len(shape) == 2 and shape[0] == 1


def _stacked(runs: Sequence[Outputs], names: Sequence[str]) -> Outputs:
    return {name: np.vstack([outputs[name] for outputs in runs]) for name in names}


def _reordered(
    project: Project, actual: Outputs, expected: Outputs, rows: int
) -> list[tuple[Outputs, Outputs]]:
    """Return what to compare for each row, or nothing unless the task finds another order."""
    task = task_of(project)
    pairs = [(actual, expected)]
    try:
        if rows > 1:
            sizes = [1] * rows
            pairs = list(zip(split_rows(actual, sizes), split_rows(expected, sizes), strict=True))
        reordered = [task.in_same_order(*pair) for pair in pairs]
    except GpuxError:  # The task cannot read these outputs, so they differ as tensors do.
        return []
    if not any(reordered):
        return []
    return [new or old for new, old in zip(reordered, pairs, strict=True)]


def compare_runs(
    project: Project,
    actual: Sequence[Outputs],
    expected: Sequence[Outputs],
    unstable: Collection[str],
    arithmetic: str | None,
    rows: int = 1,
) -> Parity:
    """Compare each run with the reference's. The reason is that of the lowest cosine."""
    sections = project.config.outputs
    class_counts = {
        name: len(section.labels) for name, section in sections.items() if section.labels
    }
    known = {
        port.name: Known(port.type.dtype, arithmetic, class_counts.get(port.name))
        for port in project.model.outputs
    }

    def compare(actual: Outputs, expected: Outputs) -> Parity:
        return compare_outputs(actual, expected, project.config.tolerance, unstable, known)

    def compare_in_any_order(actual: Outputs, expected: Outputs) -> Parity:
        parity = compare(actual, expected)
        if parity.status != "differ" or parity.is_broken:
            return parity
        pairs = _reordered(project, actual, expected, rows)
        if not pairs:
            return parity
        dtype = next((each.dtype for each in known.values() if "float" in str(each.dtype)), None)
        names = [name for _, outputs in pairs for name in outputs]
        of_all = dict.fromkeys(names, Known(dtype, arithmetic)) | known
        tolerance = project.config.tolerance
        reordered = worst_of(compare_outputs(*pair, tolerance, unstable, of_all) for pair in pairs)
        return reordered if reordered.status == "match" else parity

    parities = [compare_in_any_order(*pair) for pair in zip(actual, expected, strict=True)]
    if len(parities) == 1:
        return parities[0]
    if all(parity.status != "differ" for parity in parities):
        # Only side by side does it show whether the outputs follow the inputs.
        names = [
            name for name in expected[0] if name not in unstable and _is_one_row(expected, name)
        ]
        together = compare(_stacked(actual, names), _stacked(expected, names))
        says_more = together.compared and not any(parity.compared for parity in parities)
        if together.status == "differ" or says_more:
            parities.append(together)
    return worst_of(sorted(parities, key=lambda parity: parity.cosine or 0))
