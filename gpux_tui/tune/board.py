"""The candidates that a search has seen, and which of them lead."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpux_tui.providers.targets import CPU_TARGET, GPTQ, Target
from gpux_tui.tune.candidates import form_of
from gpux_tui.tune.memo import Screening
from gpux_tui.tune.result import Candidate, Standings

_WORTH_A_REPAIR = 1.05  # times the leader's merit
_SAME_SIZE = 1.01


class Board:
    def __init__(
        self,
        goal: str,
        limits: dict[str, float],
        on_update: Callable[[Standings], None],
        original: Target = CPU_TARGET,
    ) -> None:
        self.goal, self.limits, self._on_update = goal, limits, on_update
        self.original = original  # the model as it is, on the searched machine's default CPU
        self.present = original  # what the config runs
        self._entries: dict[str, tuple[Target, Screening]] = {}

    def add(self, target: Target, look: Screening) -> None:
        self._entries[str(target)] = target, look
        self.publish()

    def __contains__(self, target: Target) -> bool:
        return str(target) in self._entries

    def __getitem__(self, target: Target) -> Candidate:
        return self.look(target).candidate

    def __iter__(self) -> Iterator[Target]:
        return iter([target for target, _ in self._entries.values()])

    def look(self, target: Target) -> Screening:
        return self._entries[str(target)][1]

    @property
    def candidates(self) -> list[Candidate]:
        return [self[target] for target in self]

    @property
    def holder(self) -> Target:
        """What a winner has to beat."""
        return self.present if self[self.present].status != "rejected" else self.original

    @property
    def has_rival(self) -> bool:
        """Whether anything but the original and the config's target was tried."""
        others = (self[target] for target in self if target not in (self.original, self.present))
        return not all(candidate.is_untried for candidate in others)

    def with_baselines(self, leaders: Iterable[Target]) -> list[Target]:
        return list({str(each): each for each in (self.original, self.holder, *leaders)}.values())

    def publish(self) -> None:
        copies = [candidate.model_copy() for candidate in self.candidates]
        self._on_update(Standings(goal=self.goal, limits=self.limits, candidates=copies))

    def merit(self, candidate: Candidate) -> float:
        if self.goal == "size":
            return 1 / (candidate.size_bytes or float("inf"))
        return candidate.speedup or 0

    def is_smaller(self, candidate: Candidate, other: Candidate) -> bool:
        return self.merit(candidate) > _SAME_SIZE * self.merit(other)

    def _keeps_more(self, target: Target, other: Target) -> bool:
        is_alike = replace(form_of(target), keep=None) == replace(form_of(other), keep=None)
        return is_alike and {*target.kept} > {*other.kept}

    def leaders(self) -> list[Target]:
        """The best first, without any that keeps more layers than it has to."""
        accepted = [target for target in self if self[target].status == "accepted"]
        needed = [t for t in accepted if not any(self._keeps_more(t, other) for other in accepted)]
        return sorted(needed, key=lambda t: (-self.merit(self[t]), -(self[t].speedup or 0)))

    def could_lead(self, candidate: Candidate) -> bool:
        leader = self[self.leaders()[0]]
        is_ahead = self.merit(candidate) > _WORTH_A_REPAIR * self.merit(leader)
        return is_ahead and candidate.speedup is not None

    def _outdoes(self, target: Target, other: Target) -> bool:
        """GPTQ gives the kernels of int4 with less error, so int4 needs no repair beside it."""
        is_twin = replace(target, variant=other.variant, data=other.data) == other
        is_better = target.variant == GPTQ and self[target].error < self[other].error
        return other.variant == "int4" and is_twin and is_better

    def worth_repairing(self) -> list[Target]:
        """Rejected forms that would lead. Of those about as good, the more exact comes first."""
        rejected = [t for t in self if self[t].status == "rejected" and t == form_of(t)]
        hopeful = [target for target in rejected if self.could_lead(self[target])]
        hopeful = [t for t in hopeful if not any(self._outdoes(other, t) for other in rejected)]
        most = max((self.merit(self[target]) for target in hopeful), default=0)
        return sorted(hopeful, key=lambda t: (self.merit(self[t]) < 0.85 * most, self[t].error))
