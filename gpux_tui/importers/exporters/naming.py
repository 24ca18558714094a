"""Names for dynamic dimensions: one for those that must be equal, and each by its role.

No format keeps the names that its author gave, or every equality. So a loader names each dimension
after its place (`mask_dim0`), and running the model shows which of them can differ.
"""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from .cases import first_sizes, run_case
from .common import WORD, SizeCase, Sizes, SourceModel, plain_axis_name

if TYPE_CHECKING:  # ExecuTorch's Python need not have it
    import onnx

_MOST_SPLITS = 40  # tried for one group; a decoder has dozens of caches, all of one length
_PLUS = " + "
Group = tuple[str, ...]  # dimensions that are equal


def _is_image(shape: Sequence[int | None], channels_first: bool) -> bool:
    channels, height, width = shape[1:] if channels_first else (shape[3], *shape[1:3])
    return channels == 3 or (width is None and (height is None or channels == 1))


def axis_role(name: str, shape: Sequence[int | None], axis: int, channels_first: bool) -> str:
    """The usual meaning of a dynamic axis of an input. In `shape`, those are None."""
    rank, dynamic = len(shape), [index for index, size in enumerate(shape) if size is None]
    if rank > 2 and re.search("past|cache|kv", name, re.IGNORECASE):
        length = rank - 2 if rank - 2 in dynamic else dynamic[-1]
        roles = {dynamic[0]: "batch", length: "past_sequence", 0: "batch"}
    elif rank == 4 and (re.search("attention|attn", name) or not _is_image(shape, channels_first)):
        roles = {0: "batch", 1: "sequence", 2: "sequence", 3: "sequence"}
    elif rank == 4:
        image = ("channels", "height", "width")
        roles = dict(enumerate(("batch", *(image if channels_first else (*image[1:], image[0])))))
    else:
        roles = dict(enumerate(("batch", "sequence") if rank in (2, 3) else ("batch",)))
    return roles.get(axis) or plain_axis_name(name, axis)


def rewrite(formula: str, names: Mapping[str, str]) -> str:
    """A dimension or a formula under other names, which may be formulas themselves."""

    def operand(word: re.Match[str]) -> str:
        name = names.get(word[0], word[0])
        return name if name.isidentifier() else f"({name})"

    text = names.get(formula) or WORD.sub(operand, formula)
    terms = text.split(_PLUS)
    return _PLUS.join(sorted(terms)) if all(map(str.isidentifier, terms)) else text


@dataclass(frozen=True)
class _Trials:
    """Runs of the model with some dimensions changed from their first sizes."""

    loaded: SourceModel
    sizes: Sizes

    def runs(self, changes: Sizes) -> bool:
        try:
            run_case(self.loaded, self.sizes | changes)
        except Exception:
            return False
        return True

    def resized(self, group: Collection[str]) -> Sizes:
        size = self.sizes[next(iter(group))]
        most = min(self.loaded.ranges.get(name, (1, sys.maxsize))[1] for name in group)
        return dict.fromkeys(group, min(2 * size, most) if size < most else max(size // 2, 2))

    def can_differ(self, part: Group, rest: Group) -> bool:
        """Tried both ways round: a mask that is only indexed may be too large, unnoticed."""
        other = self.resized(part + rest)
        return other[part[0]] != self.sizes[part[0]] and all(
            self.runs({name: other[name] for name in side}) for side in (part, rest)
        )

    def is_sum(self, total: Group, terms: Sequence[Group]) -> bool:
        def follows(term: Group) -> bool:
            changes = self.resized(term)
            size = sum((self.sizes | changes)[each[0]] for each in terms)
            return self.runs(changes | dict.fromkeys(total, size)) and not self.runs(changes)

        adds_up = self.sizes[total[0]] == sum(self.sizes[term[0]] for term in terms)
        return adds_up and all(map(follows, terms))


def _split(group: Group, trials: _Trials) -> Iterator[Group]:
    """The parts of a group that the model takes at different sizes."""
    counts = range(1, len(group) // 2 + 1)
    parts = (part for count in counts for part in itertools.combinations(group, count))
    for part in itertools.islice(parts, _MOST_SPLITS):
        rest = tuple(name for name in group if name not in part)
        if trials.can_differ(part, rest):
            yield part
            yield from _split(rest, trials)
            return
    yield group


def _equal_groups(trials: _Trials) -> list[Group]:
    """Dimensions of one role and size count as equal, until a run shows that they need not be."""
    roles = trials.loaded.roles
    alike: dict[tuple[str, int], Group] = {}
    for name, role in roles.items():
        key = role, trials.sizes[name]
        alike[key] = (*alike.get(key, ()), name)
    groups = [part for group in alike.values() for part in _split(group, trials)]
    return sorted(groups, key=lambda group: list(roles).index(group[0]))


def _sums(groups: list[Group], given: Collection[str], trials: _Trials) -> dict[Group, list[Group]]:
    """Lengths that are the sum of two others, as a decoder's mask is cache plus tokens."""
    lengths = [group for group in groups if trials.loaded.roles[group[0]].endswith("sequence")]
    sums = {}
    for total in sorted(lengths, key=lambda group: trials.sizes[group[0]]):
        free = [group for group in lengths if group != total and group not in sums]
        pairs = itertools.combinations(free, 2) if set(total).isdisjoint(given) else ()
        if terms := next((pair for pair in pairs if trials.is_sum(total, pair)), None):
            sums[total] = list(terms)
    return sums


def _choose_names(trials: _Trials, given: Collection[str]) -> dict[str, str]:
    groups = _equal_groups(trials)
    sums = _sums(groups, given, trials)
    names = {name: name for name in given}
    for group in groups:
        if group not in sums:
            role = trials.loaded.roles[group[0]]
            usual = group[0] if role in names.values() else role
            names = dict.fromkeys(group, next((n for n in group if n in given), usual)) | names
    for total, terms in sums.items():
        names |= dict.fromkeys(total, _PLUS.join(sorted(names[term[0]] for term in terms)))
    return names


def _renamed(
    loaded: SourceModel, old_names: Collection[str], names: Mapping[str, str]
) -> SourceModel:
    def old_size(name: str, sizes: Sizes) -> int:
        return sum(sizes[term] for term in names[name].split(_PLUS))

    def old_formula(size_of: Callable[[Sizes], int], sizes: Sizes) -> int:
        return size_of({name: old_size(name, sizes) for name in old_names})

    derived: dict[str, Callable[[Sizes], int]] = {
        rewrite(text, names): partial(old_formula, size_of)
        for text, size_of in loaded.derived.items()
    }
    derived |= {names[name]: partial(old_size, name) for name in old_names if _PLUS in names[name]}
    ranges: dict[str, tuple[int, int]] = {}
    for name, (least, most) in loaded.ranges.items():
        before = ranges.get(names[name], (least, most))
        ranges[names[name]] = max(least, before[0]), min(most, before[1])
    shapes = {
        name: [rewrite(size, names) if isinstance(size, str) else size for size in spec.shape]
        for name, spec in loaded.inputs.items()
    }
    return replace(
        loaded,
        inputs={name: replace(spec, shape=shapes[name]) for name, spec in loaded.inputs.items()},
        sizes={names[n]: size for n, size in loaded.sizes.items() if names[n] not in derived},
        ranges=ranges,
        derived=derived,
        symbols={symbol: names[name] for symbol, name in loaded.symbols.items()},
        roles={},
    )


def name_inputs(loaded: SourceModel, given: Collection[str], chosen: Sizes) -> SourceModel:
    """The model under its final names. Those `given` by the user stay; `chosen` is --dim."""
    if set(loaded.roles) <= set(given):
        return loaded
    sizes = first_sizes(loaded, {})
    for name, role in loaded.roles.items():
        if name not in loaded.sizes:  # the file has no example, so it may run only at --dim
            wanted = chosen.get(name if name in given else role, sizes[name])
            sizes[name] = max(wanted, 2)  # 1 is broadcast to any size
    return _renamed(loaded, list(sizes), _choose_names(_Trials(loaded, sizes), given))


def name_dimensions(graph: onnx.GraphProto, loaded: SourceModel, cases: list[SizeCase]) -> None:
    """Put our names in place of an exporter's, such as s31 and unk__6."""
    import onnx

    names = dict(loaded.symbols)
    inputs = [value for value in graph.input if value.name in loaded.inputs]
    for value in inputs:
        dims = value.type.tensor_type.shape.dim
        for dim, size in zip(dims, loaded.inputs[value.name].shape, strict=False):
            if isinstance(size, str) and dim.dim_param.isidentifier():
                names[dim.dim_param] = size
    for value in (*graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = rewrite(dim.dim_param, names)

    def declare(value: onnx.ValueInfoProto, shape: Sequence[int | str]) -> None:
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))

    def output_axis(name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        seen = [case.outputs[name].shape[axis] for case in cases]
        if dim.HasField("dim_value") and set(seen) == {dim.dim_value}:
            return int(dim.dim_value)
        if dim.dim_param and set(WORD.findall(dim.dim_param)) <= set(cases[0].sizes):
            return str(dim.dim_param)
        same = [known for known in cases[0].sizes if seen == [c.sizes[known] for c in cases]]
        return same[0] if len(same) == 1 and len(set(seen)) > 1 else plain_axis_name(name, axis)

    for value in inputs:
        declare(value, loaded.inputs[value.name].shape)
    for value in graph.output:
        dims = value.type.tensor_type.shape.dim
        ranks = {c.outputs[value.name].ndim for c in cases if value.name in c.outputs}
        if dims and ranks == {len(dims)}:
            declare(value, [output_axis(value.name, axis, dim) for axis, dim in enumerate(dims)])
