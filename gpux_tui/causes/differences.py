"""Comparing the kernels of two runs, and sorting their differences in time by kind."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpux_tui.engine.spec import CPU
from gpux_tui.model.analysis.macs import COUNTERS
from gpux_tui.model.graph import Node
from gpux_tui.profile.attribution import Kernel

DifferenceKind = Literal[
    "fallback", "conversion", "fusion", "extra", "replaced", "kernel", "overhead"
]
# Each node of either graph has the nodes that stand for it in the other.
Counterparts = Mapping[Node, Sequence[Node]]

CONVERSIONS = (
    "QuantizeLinear",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "Cast",
    "ReorderInput",
    "ReorderOutput",
)
CALL = "(call)"  # This stands for what a call costs even if the model does nothing.
COPY_TO_HOST = "MemcpyToHost"
COPIES = ("MemcpyFromHost", COPY_TO_HOST)
_NOISE = 0.05  # One kernel differs by up to this share between two processes.


@dataclass(frozen=True)
class KernelTimes:
    """What one target spends a run on."""

    provider: str
    kernels: list[Kernel]
    # The provider gave no times, so its kernels are pieces of the graph that were timed alone.
    in_pieces: bool = False
    # For each integer operator, this is the time of the same products in float32.
    float_ms: Mapping[str, float] = field(default_factory=dict)
    problem: str | None = None  # This says why a partition could not be timed in pieces.

    def fell_back(self, kernel: Kernel) -> bool:
        return self.provider != CPU and (kernel.provider == CPU or kernel.op in COPIES)


def total_ms(kernels: Iterable[Kernel]) -> float:
    return sum(kernel.time_ms for kernel in kernels)


@dataclass
class Difference:
    """Kernels that do the same work before and after a change."""

    kind: DifferenceKind = "kernel"
    before: list[Kernel] = field(default_factory=list)
    after: list[Kernel] = field(default_factory=list)

    @property
    def delta_ms(self) -> float:
        return total_ms(self.after) - total_ms(self.before)

    @property
    def is_noise(self) -> bool:
        return abs(self.delta_ms) <= _NOISE * total_ms(self.before)


def main_op(kernels: Sequence[Kernel]) -> str:
    """Return the operator with the most time."""
    times: Counter[str] = Counter()
    for kernel in kernels:
        times.update({kernel.op: kernel.time_ms})
    return max(times, key=times.__getitem__, default="")


def _is_conversion(kernel: Kernel) -> bool:
    is_layout_change = kernel.op == "Transpose" and not kernel.members  # The runtime added it.
    return is_layout_change or kernel.op in CONVERSIONS


def _is_product(kernel: Kernel) -> bool:
    return kernel.op in COUNTERS


def _links(
    kernels: Sequence[Kernel], others: Sequence[Kernel], counterparts: Counterparts
) -> Iterator[tuple[int, int]]:
    """Yield the index of each kernel with that of the other side's which computes its main node."""
    index_of = {node: index for index, other in enumerate(others) for node in other.members}
    for index, kernel in enumerate(kernels):
        nodes = [kernel.owner, *kernel.members] if kernel.owner else kernel.members
        for node in nodes:
            found = [index_of[each] for each in counterparts.get(node, ()) if each in index_of]
            if found:
                yield index, found[0]
                break


def _linked_groups(
    before: Sequence[Kernel], after: Sequence[Kernel], counterparts: Counterparts
) -> list[Difference]:
    """Group the kernels that compute the same nodes, and the others by their operator."""
    offset = len(before)
    neighbours: dict[int, list[int]] = defaultdict(list)
    pairs = [(first, offset + second) for first, second in _links(before, after, counterparts)]
    pairs += [(first, offset + second) for second, first in _links(after, before, counterparts)]
    for first, second in pairs:
        neighbours[first].append(second)
        neighbours[second].append(first)

    kernels = [*before, *after]
    groups: dict[object, Difference] = defaultdict(Difference)
    seen = set()
    for start, first_kernel in enumerate(kernels):
        key = start if neighbours[start] else first_kernel.op
        pending = [start]
        while pending:
            index = pending.pop()
            if index in seen:
                continue
            seen.add(index)
            pending += neighbours[index]
            side = groups[key].before if index < offset else groups[key].after
            side.append(kernels[index])
    return list(groups.values())


def _like_for_like(before: list[Kernel], after: list[Kernel]) -> Difference:
    is_same = {kernel.op for kernel in before} == {kernel.op for kernel in after}
    return Difference("kernel" if is_same else "replaced", before, after)


def _sorted_work(
    before: list[Kernel], after: list[Kernel], in_pieces: tuple[bool, bool]
) -> Iterator[tuple[str, Difference]]:
    """Yield the differences in one group, each with the name that others like it share."""
    if not before or not after:
        for kernel in before:
            yield kernel.op, Difference("extra", [kernel], [])
        for kernel in after:
            yield kernel.op, Difference("extra", [], [kernel])
        return
    names = f"{main_op(before)} {main_op(after)}"
    ops = {kernel.op for kernel in (*before, *after)}
    if all(in_pieces):  # How a piece is fused cannot be seen.
        yield names, Difference("kernel", before, after)
    elif any(in_pieces):
        yield main_op(before if in_pieces[0] else after), Difference("kernel", before, after)
    elif len(before) == len(after):
        yield names, _like_for_like(before, after)
    elif len(ops) == 1:
        yield main_op(after), Difference("extra", before, after)
    else:
        yield from _sorted_fusion(before, after)


def _sorted_fusion(before: list[Kernel], after: list[Kernel]) -> Iterator[tuple[str, Difference]]:
    """Yield a fusion, apart from its product if that is another kind of kernel as well."""
    fused = min(before, after, key=len)
    products_before = [kernel for kernel in before if _is_product(kernel)]
    products_after = [kernel for kernel in after if _is_product(kernel)]
    is_one_product = len(products_before) == len(products_after) == 1
    if not is_one_product or _is_quantized(products_before[0]) == _is_quantized(products_after[0]):
        yield f"{main_op(fused)} {fused is before}", Difference("fusion", before, after)
        return
    # The work around the product counts with it, since quantizing is what moved that work.
    names = f"{main_op(products_before)} {main_op(products_after)}"
    yield names, Difference("replaced", before, after)


def _is_quantized(kernel: Kernel) -> bool:
    op = kernel.op
    return op.startswith("Q") or any(word in op for word in ("Integer", "Quantize", "Bits", "Bnb"))


def _sorted_group(
    group: Difference, before: KernelTimes, after: KernelTimes
) -> Iterator[tuple[str, Difference]]:
    if any(map(before.fell_back, group.before)) or any(map(after.fell_back, group.after)):
        yield "", Difference("fallback", group.before, group.after)
        return
    if main_op(group.after or group.before) == CALL:
        yield "", Difference("overhead", group.before, group.after)
        return
    conversions = Difference("conversion")
    work = Difference()
    for kernel in group.before:
        (conversions if _is_conversion(kernel) else work).before.append(kernel)
    for kernel in group.after:
        (conversions if _is_conversion(kernel) else work).after.append(kernel)
    yield "", conversions
    yield from _sorted_work(work.before, work.after, (before.in_pieces, after.in_pieces))


def find_differences(
    before: KernelTimes, after: KernelTimes, counterparts: Counterparts
) -> list[Difference]:
    """Return the differences, the largest first. Every kernel is in exactly one of them."""
    merged: dict[tuple[str, str], Difference] = {}
    for group in _linked_groups(before.kernels, after.kernels, counterparts):
        for name, part in _sorted_group(group, before, after):
            if part.before or part.after:
                whole = merged.setdefault((part.kind, name), Difference(part.kind))
                whole.before += part.before
                whole.after += part.after
    return sorted(merged.values(), key=lambda each: abs(each.delta_ms), reverse=True)
