"""The candidates that a search has seen, and which of them lead."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gpux_tui.providers.targets import CPU_TARGET, GPTQ, Target
from gpux_tui.tune.forms import form_of, has_settings, kept_layers, without_kept_layers
from gpux_tui.tune.result import Candidate, Screening, Standings

# Each of these is a ratio of two candidates' merits.
_MIN_GAIN_TO_REPAIR = 1.05
_MIN_GAIN_IN_SIZE = 1.01
_ABOUT_AS_GOOD = 0.85
CLEAR_GAIN = 1.15  # This is more than the noise of a screening.


def _keeps_more_layers(target: Target, other: Target) -> bool:
    """Return whether two targets have one form, except that the first keeps more layers."""
    is_same_form = without_kept_layers(form_of(target)) == without_kept_layers(form_of(other))
    return is_same_form and kept_layers(target) > kept_layers(other)


class Leaderboard:
    """Maps each target that was tried to its candidate, in the order in which they were tried."""

    def __init__(
        self,
        goal: str,
        limits: dict[str, float],
        on_update: Callable[[Standings], None],
        original: Target = CPU_TARGET,
        has_held_out: bool = False,
    ) -> None:
        self.has_held_out = has_held_out
        self.goal = goal
        self.limits = limits
        self.original = original  # This is the model as it is, on the searched machine's CPU.
        self.present = original  # This is what the config runs.
        self._on_update = on_update
        # A target cannot be hashed, so its text is the key.
        self._targets: dict[str, Target] = {}
        self._screenings: dict[str, Screening] = {}
        self._repaired: set[str] = set()

    def add(self, target: Target, screening: Screening) -> None:
        self._targets[str(target)] = target
        self._screenings[str(target)] = screening
        self.publish()

    def __contains__(self, target: Target) -> bool:
        return str(target) in self._targets

    def __getitem__(self, target: Target) -> Candidate:
        return self.screening(target).candidate

    def __iter__(self) -> Iterator[Target]:
        return iter(list(self._targets.values()))

    def screening(self, target: Target) -> Screening:
        return self._screenings[str(target)]

    @property
    def candidates(self) -> list[Candidate]:
        return [self[target] for target in self]

    def publish(self) -> None:
        copies = [candidate.model_copy() for candidate in self.candidates]
        self._on_update(Standings(goal=self.goal, limits=self.limits, candidates=copies))

    # Who leads

    @property
    def incumbent(self) -> Target:
        """Return what a winner has to beat: the config's target, unless that is rejected."""
        if self[self.present].status == "rejected":
            return self.original
        return self.present

    @property
    def has_challenger(self) -> bool:
        """Return whether anything but the original and the config's target was tried."""
        others = [target for target in self if target not in (self.original, self.present)]
        return any(not self[target].is_untried for target in others)

    def with_baselines(self, leaders: Iterable[Target]) -> list[Target]:
        """Return the original, the incumbent and these targets, each of them once."""
        targets = [self.original, self.incumbent, *leaders]
        by_text = {str(target): target for target in targets}
        return list(by_text.values())

    def merit(self, candidate: Candidate) -> float:
        """Return how well a candidate meets the goal. More is better, and unknown is 0."""
        if self.goal == "size":
            return 1 / candidate.size_bytes if candidate.size_bytes else 0
        return candidate.gain or 0

    def is_clearly_smaller(self, candidate: Candidate, other: Candidate) -> bool:
        return self.merit(candidate) > _MIN_GAIN_IN_SIZE * self.merit(other)

    def _with_status(self, status: str) -> list[Target]:
        return [target for target in self if self[target].status == status]

    def leaders(self) -> list[Target]:
        """Return the accepted targets, best first, without any that keep needless layers."""
        accepted = self._with_status("accepted")
        leaders = []
        for target in accepted:
            if not any(_keeps_more_layers(target, other) for other in accepted):
                leaders.append(target)

        def merit_then_speed(target: Target) -> tuple[float, float]:
            return self.merit(self[target]), self[target].speedup or 0

        return sorted(leaders, key=merit_then_speed, reverse=True)

    def gain_over(self, target: Target, other: Target) -> float:
        other_merit = self.merit(self[other])
        return self.merit(self[target]) / other_merit if other_merit else 0

    def best_so_far(self) -> Target | None:
        """Return the best confirmed target, if even its screening shows that it wins."""
        if self.present not in self:
            return None
        confirmed = []
        for target in [*self._with_status("accepted"), *self._with_status("finalist")]:
            scores = self[target].confirmation
            is_confirmed = scores.passes if scores else not self.has_held_out
            if is_confirmed and self.gain_over(target, self.incumbent) > CLEAR_GAIN:
                confirmed.append(target)
        return max(confirmed, key=lambda target: self.merit(self[target]), default=None)

    # What to repair

    def could_lead(self, candidate: Candidate) -> bool:
        """Return whether a candidate would clearly lead if it passed."""
        if candidate.speedup is None:
            return False
        leader = self[self.leaders()[0]]
        return self.merit(candidate) > _MIN_GAIN_TO_REPAIR * self.merit(leader)

    def _is_outdone_by_gptq(self, target: Target, rejected: Iterable[Target]) -> bool:
        """Return whether the target is int4, and GPTQ gives the same kernels with less error."""
        if target.variant != "int4":
            return False
        for other in rejected:
            is_twin = other == replace(target, variant=GPTQ, data=other.data)
            if is_twin and self[other].error < self[target].error:
                return True
        return False

    def worth_repairing(self) -> list[Target]:
        """Return the rejected forms that could lead, and that no repair has been through.

        Those about as good as the best come first. Within each group the more exact comes first.
        """
        rejected = [target for target in self._with_status("rejected") if not has_settings(target)]
        promising = []
        for target in rejected:
            if self.could_lead(self[target]) and not self._is_outdone_by_gptq(target, rejected):
                promising.append(target)
        best_merit = max((self.merit(self[target]) for target in promising), default=0)

        def priority(target: Target) -> tuple[bool, float]:
            is_far_behind = self.merit(self[target]) < _ABOUT_AS_GOOD * best_merit
            return is_far_behind, self[target].error

        waiting = [target for target in promising if str(target) not in self._repaired]
        return sorted(waiting, key=priority)

    def mark_repaired(self, target: Target) -> None:
        self._repaired.add(str(target))

    def reject(self, target: Target, reason: str) -> None:
        """Reject a target on new evidence, after which it may be repaired again."""
        self[target].status = "rejected"
        self[target].reason = reason
        self._repaired.discard(str(target))
