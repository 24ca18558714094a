"""A difference between kernels, in words and with what to try."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gpux_tui.base.advice import Advice, Setting
from gpux_tui.base.text import format_ms, listing, plural
from gpux_tui.causes.differences import COPIES, Difference, main_op, total_ms
from gpux_tui.causes.explanation import Cause
from gpux_tui.causes.places import place_of
from gpux_tui.causes.splitting import Split
from gpux_tui.causes.steps import Step
from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.profile.attribution import Kernel
from gpux_tui.providers.catalogue import PROVIDERS

_MAX_LISTED_OPS = 4
_DYNAMIC_INT8 = ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger")
_QDQ = ("QuantizeLinear", "DequantizeLinear")
_MIN_INTEGER_GAIN = 1.2  # Integer products that are not this much faster gain next to nothing.


def _counted(kernels: Sequence[Kernel]) -> str:
    """List the operators with their counts, the slowest first."""
    counts = Counter(kernel.op for kernel in kernels)
    times = {op: total_ms(kernel for kernel in kernels if kernel.op == op) for op in counts}
    ops = sorted(counts, key=times.__getitem__, reverse=True)
    return listing([f"{op} ×{counts[op]:,}" for op in ops], _MAX_LISTED_OPS)


def _time(kernels: Sequence[Kernel]) -> str:
    return format_ms(total_ms(kernels))


@dataclass(frozen=True)
class _Words:
    name: str
    finding: str
    remedy: str  # This is for a difference that costs time.


@dataclass(frozen=True)
class _Subject:
    difference: Difference
    split: Split
    step: Step

    @property
    def before(self) -> list[Kernel]:
        return self.difference.before

    @property
    def after(self) -> list[Kernel]:
        return self.difference.after

    @property
    def provider(self) -> str:
        return PROVIDERS[self.step.after.target.provider].title

    @property
    def changes_provider(self) -> bool:
        return self.step.before.target.provider != self.step.after.target.provider

    @property
    def earlier_kernels(self) -> str:
        earlier = PROVIDERS[self.step.before.target.provider].title
        where = f"On {earlier}" if self.changes_provider else "In the reference"
        return f"{where}, that work ({_counted(self.before)})"

    @property
    def times(self) -> str:
        return f"{_time(self.after)} instead of {_time(self.before)}"

    @property
    def place(self) -> str:
        """Return words that say where most of the difference is, if it is in one place."""
        place = place_of(self.difference, self.split.counterparts)
        return f' The difference is mostly in "{place}".' if place else ""


def _fallback(subject: _Subject) -> _Words:
    split = subject.split
    fallen = [kernel for kernel in subject.after if split.after.fell_back(kernel)]
    is_gone = subject.difference.delta_ms < 0 or not fallen
    earlier = [kernel for kernel in subject.before if split.before.fell_back(kernel)]
    if is_gone and earlier:
        nodes = [kernel for kernel in earlier if kernel.op not in COPIES] or earlier
        finding = f"Before, {_counted(nodes)} fell back to CPU. That work takes {subject.times}."
        return _Words(main_op(nodes), finding, "Keep those nodes on CPU, or use the cpu provider.")
    copies = [kernel for kernel in fallen if kernel.op in COPIES]
    nodes = [kernel for kernel in fallen if kernel.op not in COPIES] or copies
    finding = f"{subject.provider} leaves {_counted(nodes)} to the CPU"
    if copies:
        finding += f", with {plural(len(copies), 'copy')} ({_time(copies)})"
    finding += f". That work takes {subject.times}."
    remedy = f"Export the model with operators that {subject.provider} takes, or run it all on cpu."
    return _Words(main_op(nodes), finding, remedy)


def _conversion_remedy(op: str) -> str:
    if op in _DYNAMIC_INT8:
        return "Use the float model, or variant=int8-minmax, whose scales are fixed beforehand."
    if op in _QDQ:
        return "Quantize whole runs of nodes, or leave these in float with keep=."
    if op == "Cast":
        return "Use a precision that this provider has kernels for, such as float32."
    return "Try optimize=extended, which keeps the model's own layout."


def _conversion(subject: _Subject) -> _Words:
    is_slower = subject.difference.delta_ms > 0
    kernels = subject.after if is_slower else subject.before
    finding = f"Conversions of precision or layout ({_counted(kernels)}) take {subject.times}."
    op = main_op(kernels)
    return _Words(op, finding + subject.place, _conversion_remedy(op))


def _fusion(subject: _Subject) -> _Words:
    if len(subject.after) > len(subject.before):
        finding = f"A fusion was lost: {_counted(subject.before)} became {_counted(subject.after)}"
        remedy = "Try variant=fused, and look for an output or a node in the middle of the pattern."
        name = main_op(subject.before)
    else:
        finding = f"{_counted(subject.before)} are fused into {_counted(subject.after)}"
        remedy = "This fusion does not pay here, so try the model without it."
        name = main_op(subject.after)
    return _Words(name, f"{finding}. They take {subject.times}.{subject.place}", remedy)


def _extra(subject: _Subject) -> _Words:
    op = main_op([*subject.before, *subject.after])
    if not subject.before:
        finding = f"Only the target runs {_counted(subject.after)}."
    elif not subject.after:
        finding = f"The target does without {_counted(subject.before)}."
    else:
        finding = f"{op} runs {plural(len(subject.after), 'time')} instead of "
        finding += f"{len(subject.before):,}, and takes {subject.times}."
    remedy = "Remove those nodes from the model if its answers do not need them."
    return _Words(op, finding + subject.place, remedy)


def _replaced(subject: _Subject) -> _Words:
    finding = f"{_counted(subject.after)} in place of {_counted(subject.before)}: {subject.times}."
    remedy = f"{subject.provider} is faster with the other form, so leave these nodes alone."
    return _Words(main_op(subject.after), finding + subject.place, remedy)


def _work_name(subject: _Subject) -> str:
    """Name the same work on two sides by its product, or else by a kernel that really ran."""
    op = main_op(subject.after)
    if op in COUNTERS or subject.split.before.in_pieces:
        return op
    return main_op(subject.before)


def _integer_products(subject: _Subject, op: str) -> _Words | None:
    float_ms = subject.split.after.float_ms.get(op)
    products = [kernel for kernel in subject.split.after.kernels if kernel.op == op]
    if not float_ms or _MIN_INTEGER_GAIN * total_ms(products) < float_ms:
        return None
    finding = (
        f"{subject.provider} gains nothing from 8 bits in {_counted(products)}. They take "
        f"{_time(subject.after)}, and the same products in float32 take {format_ms(float_ms)} "
        f"there. {subject.earlier_kernels} takes {_time(subject.before)}."
    )
    remedy = (
        f"Run this file on cpu, or give {subject.provider} the float model, as it is or with "
        "variant=int8-minmax."
    )
    return _Words(op, finding, remedy)


def _kernel(subject: _Subject) -> _Words:
    other_remedy: str = Advice("Try another provider, or other sizes with ", Setting.DIM, ".")
    if any(kernel.partition for kernel in (*subject.before, *subject.after)):
        finding = f"The work that {subject.provider} does itself takes {subject.times}."
        return _Words(subject.step.name, finding, other_remedy)
    op = _work_name(subject)
    if words := _integer_products(subject, op):
        return words
    finding = f"{op} takes {subject.times}."
    if {kernel.op for kernel in subject.before} != {op}:
        finding = f"{op} takes {_time(subject.after)}. "
        finding += f"{subject.earlier_kernels} takes {_time(subject.before)}."
    if subject.changes_provider:
        finding = f"On {subject.provider}, {finding}"
        remedy = f"{subject.provider} has slower kernels for it here. " + other_remedy
    elif any(change.kind == "model" for change in subject.step.changes):
        remedy = "Compare the shapes, types and attributes of those nodes in the two models."
    else:
        remedy = f"Try it without {subject.step.name}."
    return _Words(op, finding + subject.place, remedy)


def _overhead(subject: _Subject) -> _Words:
    if subject.before and subject.after:
        finding = f"A call with a model that does nothing takes {subject.times}."
    else:
        stage = subject.step.after if subject.after else subject.step.before
        title = PROVIDERS[stage.target.provider].title
        time = _time(subject.after or subject.before)
        finding = f"A call of {title} takes {time} even with a model that does nothing."
    return _Words("each call", finding, "Put more rows in each run, or use cpu for this model.")


_WORDING = {
    "overhead": _overhead,
    "fallback": _fallback,
    "conversion": _conversion,
    "fusion": _fusion,
    "extra": _extra,
    "replaced": _replaced,
    "kernel": _kernel,
}


def _method(split: Split) -> str:
    return "pieces" if split.before.in_pieces or split.after.in_pieces else "kernels"


def kernel_cause(difference: Difference, split: Split, step: Step) -> Cause:
    words = _WORDING[difference.kind](_Subject(difference, split, step))
    delta_ms = difference.delta_ms
    remedy = words.remedy if delta_ms > 0 else "This saves time, so leave it."
    return Cause(
        difference.kind, words.name, delta_ms, words.finding, remedy, step.name, _method(split)
    )


def minor_cause(differences: Sequence[Difference], split: Split, step: Step) -> Cause:
    """Return one cause for differences that are each too small to list."""
    ops = dict.fromkeys(main_op(each.after or each.before) for each in differences)
    finding = f"Smaller differences, in {listing(list(ops), _MAX_LISTED_OPS)}."
    remedy = "See them by profiling both targets."
    delta_ms = sum(each.delta_ms for each in differences)
    return Cause("other", "other kernels", delta_ms, finding, remedy, step.name, _method(split))
