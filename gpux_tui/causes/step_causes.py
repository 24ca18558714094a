"""The causes of one step of the race: the change itself, or the kernels that it changed."""

from collections.abc import Sequence
from dataclasses import replace

from gpux_tui.base.advice import join_advice
from gpux_tui.base.text import format_ms
from gpux_tui.causes.explanation import Cause
from gpux_tui.causes.kernel_causes import kernel_cause, minor_cause
from gpux_tui.causes.splitting import Split
from gpux_tui.causes.steps import Step
from gpux_tui.providers.catalogue import PROVIDERS

_MIN_SHARE = 0.05  # A smaller share of a step is not listed by itself.
_MAX_CAUSES = 10
_MAX_DETAILS = 2
# These act on every kernel alike, or outside them.
_NOT_BY_KERNELS = ("threads", "setting")
# Naming these changes would explain nothing, so their kernels are the causes.
_KERNELS_ARE_CAUSES = ("provider", "model", "variant")


def has_kernel_causes(step: Step) -> bool:
    if step.before.row.machine != step.after.row.machine:
        return False
    return any(change.kind not in _NOT_BY_KERNELS for change in step.changes)


def _environment_cause(step: Step, times: str) -> Cause:
    before = step.before.row
    after = step.after.row
    faster = before if step.delta_ms > 0 else after
    if before.machine != after.machine:
        name = after.host or "this machine"
        finding = f"On {name}, a run takes {times} on {before.host or 'this machine'}."
        if before.runtime != after.runtime:
            finding += f" The runtime differs too: {after.runtime} instead of {before.runtime}."
        remedy = f"Use {faster.host or 'this machine'} if you can."
        return Cause("machine", name, step.delta_ms, finding, remedy)
    if before.runtime != after.runtime:
        finding = (
            f"With version {after.runtime} of the runtime, in the environment {after.env}, a run "
            f"takes {times} with {before.runtime}."
        )
        remedy = f"Use version {faster.runtime} where the provider allows."
        return Cause("runtime", str(after.runtime), step.delta_ms, finding, remedy)
    finding = f"In the environment {after.env}, a run takes {times} in {before.env}."
    remedy = "Both have the same runtime, so compare their variables and packages."
    return Cause("environment", str(after.env), step.delta_ms, finding, remedy)


def change_cause(step: Step) -> Cause:
    """Return the whole step as one cause."""
    times = f"{format_ms(step.after_ms)} instead of {format_ms(step.before_ms)}"
    kinds = [change.kind for change in step.changes]
    if kinds == ["environment"]:
        return replace(_environment_cause(step, times), change=step.name)
    if "provider" in kinds:
        before = PROVIDERS[step.before.target.provider].title
        after = PROVIDERS[step.after.target.provider].title
        finding = f"On {after}, a run takes {times} on {before}."
        if step.before.row.machine != step.after.row.machine:
            finding += " The machine differs too."
        remedy = f"Use {before if step.delta_ms > 0 else after} for this model."
        return Cause("provider", step.name, step.delta_ms, finding, remedy, step.name)
    finding = f"With {step.name}, a run takes {times}."
    remedy = "Keep it if the answers are right."
    if step.delta_ms > 0:
        remedy = "Set it as the reference has it."
    if step.delta_ms > 0 and kinds == ["threads"]:
        remedy = "Set it as the reference has it, unless other work needs those cores."
    return Cause(kinds[-1], step.name, step.delta_ms, finding, remedy, step.name)


def _kernel_causes(step: Step, split: Split) -> list[Cause]:
    min_ms = _MIN_SHARE * abs(step.delta_ms)
    real = [each for each in split.differences if not each.is_noise]
    major = [each for each in real if abs(each.delta_ms) >= min_ms][:_MAX_CAUSES]
    causes = [kernel_cause(each, split, step) for each in major]
    minor = real[len(major) :]
    if abs(sum(each.delta_ms for each in minor)) >= min_ms:
        causes.append(minor_cause(minor, split, step))
    return [replace(cause, part=split.part) for cause in causes]


def _with_details(cause: Cause, parts: list[Cause]) -> Cause:
    alike = [part for part in parts if part.delta_ms * cause.delta_ms > 0]
    details = [part.finding for part in alike[:_MAX_DETAILS]]
    return replace(cause, finding=join_advice([cause.finding, *details]))


def _undone_by_option(part: Cause, step: Step) -> Cause:
    if part.delta_ms < 0:
        return part
    return replace(part, remedy=f"This comes from {step.name}, so set that as the reference does.")


def causes_of(step: Step, splits: Sequence[Split]) -> list[Cause]:
    whole = change_cause(step)
    parts = [cause for split in splits for cause in _kernel_causes(step, split)]
    if not parts:
        return [whole]
    if whole.kind == "option" and parts[0].kind in ("fallback", "fusion"):
        return [_undone_by_option(part, step) for part in parts]
    if any(change.kind in _KERNELS_ARE_CAUSES for change in step.changes):
        return parts
    return [_with_details(whole, parts)]
