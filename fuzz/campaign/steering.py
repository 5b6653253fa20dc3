"""Hands out a campaign's programs, and returns to the networks that made rare decisions.

A program learns only from those well before it, and waits for all of their verdicts. So the order
in which verdicts arrive decides nothing.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from random import Random

import attrs

from twinvm.fuzz.campaign.workers import CampaignPlan, Turn

FIRST_STEERED = 420
"""By then nearly every model has had a turn."""
_STEERED_PERIOD = 4
_EXAMPLES = 16


@attrs.define
class Steering:
    plan: CampaignPlan
    _next: int = 0
    _learned: int = 0
    """How many programs, from the first, the counts take in."""
    _waiting: dict[int, tuple[Turn, Collection[str]]] = attrs.field(factory=dict)
    _counts: Counter[str] = attrs.field(factory=Counter)
    _examples: dict[str, deque[int]] = attrs.field(
        factory=lambda: defaultdict(lambda: deque(maxlen=_EXAMPLES))
    )
    """For each decision, the latest networks that made it."""

    @property
    def handed_out(self) -> int:
        return self._next

    def note(self, turn: Turn, decisions: Collection[str]) -> None:
        if self.plan.is_steered:
            self._waiting[turn.index] = turn, decisions

    def next_turn(self) -> Turn | None:
        """None if it must wait for a verdict."""
        index, like = self._next, None
        number = self.plan.network_number(index)
        if number is not None and self.plan.is_steered and index >= FIRST_STEERED:
            # The lag grows, so that ever more workers can be kept busy.
            if not self._learn_up_to(index * 3 // 4):
                return None
            if number % _STEERED_PERIOD == 0:
                like = self._favourite(Random(f"{self.plan.seed}/{index}/favourite"))
        self._next += 1
        return Turn(index, like)

    def _learn_up_to(self, end: int) -> bool:
        while self._learned < end:
            if self._learned not in self._waiting:
                return False
            turn, decisions = self._waiting.pop(self._learned)
            self._counts.update(decisions)
            if (number := self.plan.network_number(turn.index)) is not None:
                for name in decisions:
                    self._examples[name].append(number if turn.like is None else turn.like)
            self._learned += 1
        return True

    def _favourite(self, rng: Random) -> int | None:
        if not (names := sorted(self._examples)):
            return None
        (rare,) = rng.choices(names, [self._counts[name] ** -2 for name in names])
        return rng.choice(self._examples[rare])
