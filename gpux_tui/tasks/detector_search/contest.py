"""Deciding one choice: its options meet on ever more images, and those that clearly lose leave."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpux_tui.compare.scores import Interval
from gpux_tui.tasks.detector_search.trials import METRIC, Candidate, Trials

FIRST_IMAGES = 8
# After so many images, an option leaves if it is surely behind by this share of the leader's mAP.
_EARLY_MARGINS = {FIRST_IMAGES: 0.3, 32: 0.05}
# Few images make a tie of any difference, so the usual option also needs this share of the best.
_NEARLY_AS_GOOD = 0.9
# Fewer images than the first round's give no interval, and then only this share is a clear lead.
_LEAD_WITHOUT_INTERVAL = 0.8


@dataclass(frozen=True)
class Rival:
    """An option that was not chosen, as it did against the one that led on the same images."""

    value: Any
    images: int
    map: float
    leader_map: float
    lead_interval: Interval | None
    is_beaten: bool


class Verdict(NamedTuple):
    value: Any
    is_usual: bool
    rivals: list[Rival]  # The closest is first. Options that do not fit the model are left out.

    @property
    def ties(self) -> list[Rival]:
        return [rival for rival in self.rivals if not rival.is_beaten]


def _compare(
    trials: Trials, leader: Candidate, value: Any, other: Candidate, count: int, margin: float
) -> Rival:
    leader_rows = trials.matches(leader, count)
    other_rows = trials.matches(other, count)
    assert leader_rows is not None and other_rows is not None
    leader_map = METRIC.value(leader_rows)
    other_map = METRIC.value(other_rows)
    if count < FIRST_IMAGES:
        is_beaten = leader_map - other_map > _LEAD_WITHOUT_INTERVAL * leader_map
        return Rival(value, count, other_map, leader_map, None, is_beaten)
    interval = METRIC.drop_interval(leader_rows, other_rows)
    return Rival(value, count, other_map, leader_map, interval, interval[0] > margin * leader_map)


def decide(
    trials: Trials, options: Mapping[Any, Candidate], usual: Any, count: int
) -> Verdict | None:
    """Choose the best option on up to `count` images, or the usual one if that is not beaten.

    Return None if no option fits the model.
    """
    remaining = dict(options)
    rounds = {images: margin for images, margin in _EARLY_MARGINS.items() if images < count}
    beaten: list[Rival] = []
    for images, margin in (rounds | {count: 0}).items():
        scores = {value: trials.score(candidate, images) for value, candidate in remaining.items()}
        fitting = {value: score for value, score in scores.items() if score is not None}
        if not fitting:
            return None
        best = max(fitting, key=fitting.__getitem__)
        rivals = []
        for value, score in fitting.items():
            # An interval takes time, and cannot show more of a lead than there is.
            may_leave = images == count or fitting[best] - score > margin * fitting[best]
            if value != best and may_leave:
                rivals.append(
                    _compare(trials, options[best], value, options[value], images, margin)
                )
        beaten += [rival for rival in rivals if rival.is_beaten]
        gone = {rival.value for rival in beaten}
        remaining = {value: options[value] for value in fitting if value not in gone}

    chosen = best
    if usual in remaining and fitting[usual] >= _NEARLY_AS_GOOD * fitting[best]:
        chosen = usual
    ties = [rival for rival in rivals if not rival.is_beaten]
    if chosen != best:
        others = [value for value in remaining if value != chosen]
        ties = [_compare(trials, options[chosen], each, options[each], count, 0) for each in others]
    rivals = sorted([*ties, *beaten], key=lambda one: (one.is_beaten, one.leader_map - one.map))
    return Verdict(chosen, chosen == usual, rivals)
