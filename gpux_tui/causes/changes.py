"""The way from one target to another, as changes of one thing at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpux_tui.providers.catalogue import PROVIDERS, SESSION_PREFIXES
from gpux_tui.providers.targets import KEYS, PARTS, Target, as_setting, with_settings

ChangeKind = Literal[
    "environment", "provider", "model", "variant", "optimization", "threads", "option", "setting"
]
# Two providers in two environments are compared through one that runs in the other's.
Route = Literal["same environment", "environment first", "provider first", "together"]

_VARIANT_KEYS = ("variant", "precision", "keep", "block", "data")
_PART_VARIANT_KEYS = ("variant", "keep", "block")
_THREAD_KEYS = ("threads", "spin")
_KIND_OF_KEY: dict[str, ChangeKind] = {
    "model": "model",
    "optimize": "optimization",
    "threads": "threads",
    "spin": "threads",
}
_MAX_SEPARATE_OPTIONS = 4  # Every change costs a worker in each round of the race.


@dataclass(frozen=True)
class Change:
    kind: ChangeKind
    name: str  # This is what the change sets, such as "threads=1".
    target: Target  # This is the target after the change.


def _describe(before: Mapping[str, object], after: Mapping[str, object]) -> str:
    words = []
    for key in {**after, **before}:
        if key not in after:
            words.append(f"no {key}={as_setting(before[key])}")
        elif before.get(key) != after[key]:
            words.append(f"{key}={as_setting(after[key])}")
    return ", ".join(words)


def _all_settings(target: Target) -> dict[str, object]:
    return target.settings | target.part_settings


def _keys_of(part: str, keys: Sequence[str]) -> list[str]:
    return [f"{part}.{key}" for key in keys]


def _with_keys(current: Target, goal: Target, keys: Sequence[str]) -> Target:
    wanted = _all_settings(goal)
    changed = with_settings(current, {key: wanted.get(key) for key in keys})
    if changed.stand_ins != current.stand_ins:  # Trust belongs to whoever named the file.
        return replace(changed, trusted=goal.trusted)
    return changed


def _with_options(current: Target, goal: Target, names: Sequence[str]) -> Target:
    options = {name: value for name, value in current.options.items() if name not in names}
    options.update({name: goal.options[name] for name in names if name in goal.options})
    return replace(current, options=options)


def _key_groups() -> Iterator[tuple[ChangeKind, Sequence[str]]]:
    """Yield the keys that change together. The file comes first, since the others act on it."""
    yield "model", ["model"]
    for part in PARTS:
        yield "model", _keys_of(part, ["model"])
    yield "variant", _VARIANT_KEYS
    for part in PARTS:
        yield "variant", _keys_of(part, _PART_VARIANT_KEYS)
    for key in KEYS:
        if key != "model" and key not in _VARIANT_KEYS:
            yield _KIND_OF_KEY.get(key, "setting"), [key]


def _option_groups(current: Target, goal: Target) -> list[list[str]]:
    all_names = {**current.options, **goal.options}
    names = [name for name in all_names if current.options.get(name) != goal.options.get(name)]
    if len(names) > _MAX_SEPARATE_OPTIONS:
        return [names]
    return [[name] for name in names]


def _setting_changes(current: Target, goal: Target) -> list[Change]:
    """Return the changes of keys and options that lead to a goal on the same provider."""
    changes = []
    for kind, keys in _key_groups():
        changed = _with_keys(current, goal, keys)
        if changed != current:
            name = _describe(_all_settings(current), _all_settings(changed))
            changes.append(Change(kind, name, changed))
            current = changed
    for names in _option_groups(current, goal):
        changed = _with_options(current, goal, names)
        changes.append(Change("option", _describe(current.options, changed.options), changed))
        current = changed
    return changes


def _shared_settings(reference: Target, target: Target) -> Target:
    """Return the reference with only those settings that it keeps on the target's provider."""
    both_run_onnx = all(PROVIDERS[each.provider].runs_onnx for each in (reference, target))
    shared = Target(reference.provider, reference.env, trusted=reference.trusted)
    shared = _with_keys(shared, reference, [*_THREAD_KEYS, "size"])
    if not PROVIDERS[reference.provider].runs_onnx:
        return _with_keys(shared, reference, ["model"])
    if not both_run_onnx:
        return shared
    shared = _with_keys(shared, reference, ["model", "optimize", "arena"])
    for part in PARTS:
        shared = _with_keys(shared, reference, _keys_of(part, ["model"]))
    if not reference.precision:  # A precision means something else on each provider.
        shared = _with_keys(shared, reference, _VARIANT_KEYS)
        for part in PARTS:
            shared = _with_keys(shared, reference, _keys_of(part, _PART_VARIANT_KEYS))
    entries = [name for name in reference.options if name.startswith(SESSION_PREFIXES)]
    return _with_options(shared, reference, entries)


def _on_provider(current: Target, target: Target, env: str | None) -> Change:
    moved = replace(current, provider=target.provider, env=env)
    if PROVIDERS[current.provider].suffix != PROVIDERS[target.provider].suffix:
        moved = replace(moved, model=target.model, trusted=target.trusted)
    return Change("provider", target.provider, moved)


def _moves(
    current: Target, target: Target, route: Route, environments: tuple[str, str]
) -> list[Change]:
    """Return the changes of provider and environment."""
    reference_env, target_env = environments
    name = f"@{target_env}"
    if current.provider == target.provider:
        if route == "same environment":
            return []
        return [Change("environment", name, replace(current, env=target.env))]
    if route == "environment first":
        moved = Change("environment", name, replace(current, env=target_env))
        return [moved, _on_provider(current, target, target.env)]
    if route == "provider first":
        moved = _on_provider(current, target, reference_env)
        return [moved, Change("environment", name, replace(moved.target, env=target.env))]
    return [_on_provider(current, target, target.env)]


def changes_between(
    reference: Target, target: Target, route: Route, environments: tuple[str, str]
) -> list[Change]:
    """Return the changes that turn the reference into the target.

    The target's settings come after its provider, so that each is measured where it really acts.
    `environments` has the names of those in which the two targets run.
    """
    changes = []
    current = reference
    if reference.provider != target.provider:
        current = _shared_settings(reference, target)
        changes += _setting_changes(reference, current)
    moves = _moves(current, target, route, environments)
    if moves:
        current = moves[-1].target
    changes += moves
    changes += _setting_changes(current, target)
    if changes:
        changes[-1] = replace(changes[-1], target=target)
    return changes
