"""A model with no task: its answers are right when its tensors are close to the reference's."""

from collections.abc import Collection, Sequence

import numpy as np

from gpux_tui.compare.parity import Known, Parity, compare_outputs, worst_of
from gpux_tui.project.project import Project
from gpux_tui.workers.session import Outputs


def _is_one_row(answers: Sequence[Outputs], name: str) -> bool:
    shapes: set[tuple[int, ...]] = {getattr(outputs[name], "shape", ()) for outputs in answers}
    return len(shapes) == 1 and len(shape := shapes.pop()) == 2 and shape[0] == 1


def compare_answers(
    project: Project,
    answers: Sequence[Outputs],
    expected: Sequence[Outputs],
    unstable: Collection[str],
    arithmetic: str | None,
) -> Parity:
    """Of several answers, the reason is that of the one with the lowest cosine."""
    classes = {name: len(out.labels) for name, out in project.config.outputs.items() if out.labels}
    known = {
        port.name: Known(port.type.dtype, arithmetic, classes.get(port.name))
        for port in project.model.outputs
    }

    def compare(ours: Outputs, theirs: Outputs) -> Parity:
        return compare_outputs(ours, theirs, project.config.tolerance, unstable, known)

    parts = [compare(*pair) for pair in zip(answers, expected, strict=True)]
    if len(parts) == 1:
        return parts[0]
    if all(part.status != "differ" for part in parts):
        # Only side by side does it show whether the answers follow the inputs.
        names = [name for name in expected[0] if name not in unstable]
        names = [name for name in names if _is_one_row(expected, name)]
        sides = (
            {n: np.vstack([each[n] for each in side]) for n in names}
            for side in (answers, expected)
        )
        together = compare(*sides)
        says_more = together.compared and not any(part.compared for part in parts)
        parts += [together] if together.status == "differ" or says_more else []
    return worst_of(sorted(parts, key=lambda part: part.cosine or 0))
