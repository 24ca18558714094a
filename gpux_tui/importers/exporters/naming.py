"""Names for dynamic dimensions: one name for those that must be equal, chosen by their role.

No format keeps the names that its author gave, or every equality. So a loader names each dimension
after its tensor and axis (`mask_dim0`), and running the model shows which of them can differ.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .cases import first_sizes, run_case
from .source_model import Sizes, SourceModel

IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
# This many splits are tried for one group. A decoder has dozens of caches, all of one length.
_MAX_SPLITS = 40
_MIN_TRIAL_SIZE = 2  # A size of 1 is broadcast to any other, so it would prove nothing.
_PLUS = " + "
Group = tuple[str, ...]  # These dimensions are equal.


def rewrite(formula: str, names: Mapping[str, str]) -> str:
    """Rename the dimensions in a formula. A new name may be a formula itself."""

    def rename_operand(match: re.Match[str]) -> str:
        name = names.get(match[0], match[0])
        return name if name.isidentifier() else f"({name})"

    renamed = names.get(formula) or IDENTIFIER.sub(rename_operand, formula)
    terms = renamed.split(_PLUS)
    if all(term.isidentifier() for term in terms):
        # Equal sums must be spelled alike.
        return _PLUS.join(sorted(terms))
    return renamed


@dataclass(frozen=True)
class _Trials:
    """Runs of the model with some dimensions changed from their first sizes."""

    model: SourceModel
    sizes: Sizes

    def size_of(self, group: Group) -> int:
        return self.sizes[group[0]]

    def role_of(self, group: Group) -> str:
        return self.model.roles[group[0]]

    def _runs_with(self, changes: Sizes) -> bool:
        try:
            run_case(self.model, self.sizes | changes)
        except Exception:
            return False
        return True

    def _other_size(self, group: Group) -> int:
        size = self.size_of(group)
        max_size = min(self.model.max_size(name) for name in group)
        if size < max_size:
            return min(2 * size, max_size)
        return max(size // 2, _MIN_TRIAL_SIZE)

    def can_differ(self, part: Group, rest: Group) -> bool:
        """Return whether the model runs with `part` at another size than `rest`."""
        other_size = self._other_size(part + rest)
        if other_size == self.size_of(part):
            return False
        # Both sides are resized in turn, since a mask that is only indexed may be too large.
        return all(self._runs_with(dict.fromkeys(side, other_size)) for side in (part, rest))

    def is_sum(self, total: Group, terms: Sequence[Group]) -> bool:
        """Return whether `total` must always be the sum of the `terms`."""
        if self.size_of(total) != sum(self.size_of(term) for term in terms):
            return False
        return all(self._must_grow_with(total, term) for term in terms)

    def _must_grow_with(self, total: Group, term: Group) -> bool:
        term_size = self._other_size(term)
        total_size = self.size_of(total) + term_size - self.size_of(term)
        term_alone = dict.fromkeys(term, term_size)
        both = term_alone | dict.fromkeys(total, total_size)
        return self._runs_with(both) and not self._runs_with(term_alone)


def _subgroups(group: Group) -> Iterator[Group]:
    """Yield the smaller side of each way to split a group in two, the smallest first."""
    for count in range(1, len(group) // 2 + 1):
        yield from itertools.combinations(group, count)


def _split(group: Group, trials: _Trials) -> list[Group]:
    """Split a group into the parts that the model takes at different sizes."""
    for part in itertools.islice(_subgroups(group), _MAX_SPLITS):
        rest = tuple(name for name in group if name not in part)
        if trials.can_differ(part, rest):
            return [part, *_split(rest, trials)]
    return [group]


def _equal_groups(trials: _Trials) -> list[Group]:
    """Group the dimensions of one role and size, unless a run shows that they can differ."""
    alike: dict[tuple[str, int], list[str]] = {}
    for name, role in trials.model.roles.items():
        alike.setdefault((role, trials.sizes[name]), []).append(name)
    groups = []
    for names in alike.values():
        groups += _split(tuple(names), trials)
    input_order = list(trials.model.roles)
    return sorted(groups, key=lambda group: input_order.index(group[0]))


def _find_sums(
    groups: list[Group], given: Collection[str], trials: _Trials
) -> dict[Group, Sequence[Group]]:
    """Find the lengths that are the sum of two others, as a decoder's mask is cache plus tokens."""
    lengths = [group for group in groups if trials.role_of(group).endswith("sequence")]
    sums: dict[Group, Sequence[Group]] = {}
    for total in sorted(lengths, key=trials.size_of):
        if any(name in given for name in total):
            continue
        candidates = [group for group in lengths if group != total and group not in sums]
        for terms in itertools.combinations(candidates, 2):
            if trials.is_sum(total, terms):
                sums[total] = terms
                break
    return sums


def _group_name(group: Group, role: str, given: Collection[str], taken: Collection[str]) -> str:
    """Name a group as the user did, else by its role, else after its first dimension."""
    for name in group:
        if name in given:
            return name
    return group[0] if role in taken else role


def _choose_names(trials: _Trials, given: Collection[str]) -> dict[str, str]:
    """Return the final name of each dimension, by its first name."""
    groups = _equal_groups(trials)
    sums = _find_sums(groups, given, trials)
    names = {name: name for name in given}
    for group in groups:
        if group in sums:
            continue
        group_name = _group_name(group, trials.role_of(group), given, taken=names.values())
        for name in group:
            names.setdefault(name, group_name)
    for total, terms in sums.items():
        term_names = sorted(names[term[0]] for term in terms)
        names |= dict.fromkeys(total, _PLUS.join(term_names))
    return names


def _rename_derived(
    model: SourceModel, old_names: Collection[str], names: Mapping[str, str]
) -> dict[str, Callable[[Sizes], int]]:
    """Return the model's formulas under the new names, and one more for each sum that was found."""

    def old_size(old_name: str, sizes: Sizes) -> int:
        return sum(sizes[term] for term in names[old_name].split(_PLUS))

    def compute_from_old_sizes(compute: Callable[[Sizes], int], sizes: Sizes) -> int:
        return compute({old_name: old_size(old_name, sizes) for old_name in old_names})

    derived: dict[str, Callable[[Sizes], int]] = {}
    for formula, compute in model.derived.items():
        derived[rewrite(formula, names)] = partial(compute_from_old_sizes, compute)
    for old_name in old_names:
        if _PLUS in names[old_name]:
            derived[names[old_name]] = partial(old_size, old_name)
    return derived


def _rename_ranges(model: SourceModel, names: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    """Give each new name the range that all of its dimensions allow."""
    ranges: dict[str, tuple[int, int]] = {}
    for old_name, (min_size, max_size) in model.ranges.items():
        name = names[old_name]
        min_so_far, max_so_far = ranges.get(name, (min_size, max_size))
        ranges[name] = (max(min_size, min_so_far), min(max_size, max_so_far))
    return ranges


def _rename(
    model: SourceModel, old_names: Collection[str], names: Mapping[str, str]
) -> SourceModel:
    derived = _rename_derived(model, old_names, names)
    inputs = {}
    for input_name, spec in model.inputs.items():
        shape = [rewrite(size, names) if isinstance(size, str) else size for size in spec.shape]
        inputs[input_name] = replace(spec, shape=shape)
    example_sizes = {
        names[old_name]: size
        for old_name, size in model.example_sizes.items()
        if names[old_name] not in derived
    }
    return replace(
        model,
        inputs=inputs,
        example_sizes=example_sizes,
        ranges=_rename_ranges(model, names),
        derived=derived,
        symbols={symbol: names[old_name] for symbol, old_name in model.symbols.items()},
        roles={},
    )


def name_inputs(model: SourceModel, given: Collection[str], chosen: Sizes) -> SourceModel:
    """Return the model with the final names for the dimensions of its inputs.

    The names in `given` are the user's, and stay. `chosen` holds the sizes from --dim.
    """
    if all(name in given for name in model.roles):
        return model
    sizes = first_sizes(model, {})
    for name, role in model.roles.items():
        # A model whose file has no example may run only at the sizes that the user chose.
        if name not in model.example_sizes:
            likely_name = name if name in given else role
            sizes[name] = max(chosen.get(likely_name, sizes[name]), _MIN_TRIAL_SIZE)
    names = _choose_names(_Trials(model, sizes), given)
    return _rename(model, list(sizes), names)
