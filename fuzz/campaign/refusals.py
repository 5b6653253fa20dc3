"""Learns what an engine does not support, so that later programs go without it.

As with steering, a program learns only from those well before it, and waits for their verdicts.
"""

from collections import Counter
from random import Random

import attrs

from twinvm.fuzz.judging.oracles import Verdict

_SECOND_CHANCE = 0.3
_LEAST_LAG = 4


@attrs.define
class Refusals:
    seed: int
    _learned: int = 0
    _waiting: dict[int, tuple[frozenset[str], bool]] = attrs.field(factory=dict)
    _supported: set[str] = attrs.field(factory=set)
    _refused: Counter[str] = attrs.field(factory=Counter)

    def note(self, index: int, verdict: Verdict) -> None:
        self._waiting[index] = verdict.features, verdict.is_unsupported

    def avoided_by(self, index: int) -> frozenset[str] | None:
        """The features that a program is to avoid, or None if it must wait for a verdict.

        Each that no supported model has had is suspect. It may just have been in bad company, so it
        gets further chances, though ever fewer.
        """
        while self._learned < index * 15 // 16 - _LEAST_LAG:
            if self._learned not in self._waiting:
                return None
            features, is_unsupported = self._waiting.pop(self._learned)
            (self._refused if is_unsupported else self._supported).update(features)
            self._learned += 1
        rng = Random(f"{self.seed}/{index}/avoided")
        suspects = sorted(self._refused.keys() - self._supported)
        return frozenset(x for x in suspects if rng.random() > _SECOND_CHANCE ** self._refused[x])
