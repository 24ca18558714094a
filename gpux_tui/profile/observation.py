"""Finding the inner tensors that can be made outputs, with a target's fault still there.

Keeping a tensor as an output prevents its fusion. That may cure the fault, or give the provider a
graph that it cannot compile.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpux_tui.base.errors import RunError, RunTimeout
from gpux_tui.base.jobs import Job
from gpux_tui.model.graph import Value

Errors = dict[str, float]  # This maps a tensor's name to its relative error.
_MAX_ATTEMPTS = 48


@dataclass
class Observed:
    errors: Errors = field(default_factory=dict)
    cures: set[Value] = field(default_factory=set)  # The fault goes away when these are kept.


def _producer_op(value: Value) -> str | None:
    return value.producer.op_type if value.producer else None


def _role(value: Value) -> tuple[object, ...]:
    """Return a key that matching tensors of repeated layers share, since they are fused alike."""
    inputs = value.producer.inputs if value.producer else []
    input_ops = tuple(_producer_op(source) for source in inputs if source)
    user_ops = frozenset(user.op_type for user in value.users)
    return value.dtype, _producer_op(value), input_ops, user_ops


def _group_by_role(values: Sequence[Value]) -> list[set[Value]]:
    groups: dict[object, set[Value]] = defaultdict(set)
    for value in values:
        groups[_role(value)].add(value)
    return list(groups.values())


def observe(
    values: Sequence[Value],
    output: Value,
    measure: Callable[[Sequence[Value]], Errors | None],
    job: Job,
) -> Observed:
    """Measure all of the values, or else as many groups of them as bisection finds can be kept.

    `measure` gives the errors of some tensors, or None if keeping them cures the fault.
    """
    observed = Observed()
    kept = {output}
    waiting = [_group_by_role(values)]
    failure: RunError | None = None
    for attempt in range(_MAX_ATTEMPTS):
        if not waiting:
            break
        if attempt == 1:
            job.say("Searching for the tensors that can be kept without hiding the fault")
        groups = waiting.pop()
        candidates = kept.union(*groups)
        try:
            errors = measure([value for value in values if value in candidates])
        except RunTimeout:
            raise
        except RunError as error:
            errors = None
            failure = error
        else:
            if errors is None and len(groups) == 1:
                observed.cures |= groups[0]

        if errors is not None:
            observed.errors = errors
            kept = candidates
        elif len(groups) > 1:
            middle = len(groups) // 2
            # In this order, the first half is tried next.
            waiting += [groups[middle:], groups[:middle]]
    if failure and not observed.errors:
        raise failure
    return observed
