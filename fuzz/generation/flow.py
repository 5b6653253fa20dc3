"""Loops, branches and calls on a few tensors of one static shape, which hand buffers to each other.

Such a program keeps a state, so an export of it has no heap, and must plan every copy itself.
"""

import itertools
from collections.abc import Iterator, Sequence
from random import Random

import attrs
import numpy as np

from twinvm.fuzz.generation.draft import listed, tupled
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.operators.values import random_integers


def static_flow(rng: Random) -> Sample:
    size, writer = rng.choice((2, 3, 20, 70)), _Writer(rng)
    tensor, pair = f"Tensor[({size}), int32]", "(%state.0, %state.1)"
    names = ["%x", "%state.0", "%state.1"]
    helper = writer.loop(["%x", "%y"], depth=0) if rng.random() < 0.6 else writer.pair(["%x", "%y"])
    text = f"""def @initial_state() {{ (ones([{size}], "int32"), zeros([{size}], "int32")) }}
def @step(%x: {tensor}, %y: {tensor}, %n: int32) -> ({tensor}, {tensor}) {{
if (%n > 3) {{ @again(%y, %x) }} else {{ {helper} }} }}
def @again(%x: {tensor}, %y: {tensor}) -> ({tensor}, {tensor}) {{ (%x - %y, %x) }}
def @main(%x: {tensor}, %n: int32, %state: ({tensor}, {tensor})) {{
let %r = {writer.loop(names, depth=1)};
({writer.value([*names, "%r.0"], depth=0)}, {rng.choice(("%r", "%r", "(%r.1, %r.0)", pair))})
}}
"""
    x, *state = (random_integers(rng, [size], -999, 999).astype("int32") for _ in range(3))
    first, *others = ({"x": x, "n": np.array(n, "int32"), "state": (*state,)} for n in (3, 4))
    return Sample(text, first, others)


@attrs.frozen
class _Writer:
    rng: Random
    _numbers: Iterator[int] = attrs.field(factory=itertools.count)

    def loop(self, names: Sequence[str], depth: int) -> str:
        """It gives two of its variables, whose next values are often each other's."""
        own = [f"%v{next(self._numbers)}" for _ in range(self.rng.randint(2, 3))]
        first = listed([f"{each} = {self.rng.choice(names)}" for each in own])
        visible, made = [*own, *own, *names], f"%t{next(self._numbers)}"
        before = self.value(visible, depth)
        following = [self.value([*visible, made, made], depth) for _ in own]
        if self.rng.random() < 0.4:  # One could be updated in place, but another is to keep it.
            updated, delayed = self.rng.sample(range(len(own)), 2)
            following[updated], following[delayed] = f"{own[updated]} * 3 - {made}", own[updated]
        body = f"{{\nlet {made} = {before};\n{tupled(following)} }}"
        turns = f"for %i{next(self._numbers)} in range(%n)"
        return f"{{ let %last = loop ({first}) {turns} {body}; (%last.1, %last.0) }}"

    def pair(self, names: Sequence[str]) -> str:
        return tupled([self.value(names, depth=0) for _ in range(2)])

    def value(self, names: Sequence[str], depth: int) -> str:
        a, b = self.rng.choice(names), self.rng.choice(names)
        plain = [a, a, a, f"{a} - {b} * 3", f"{a} - {b} * 3", f"{a} + reverse({b})"]
        plain += [
            f"{a}.at[%n % 2].add({b}[0])",
            f"if ({a}[0] > {b}[1]) {{ {a} }} else {{ {b} + 1 }}",
        ]
        if not depth or self.rng.random() < 0.75:
            return self.rng.choice(plain)
        both = f"@step({a}, {b}, %n)" if self.rng.random() < 0.6 else self.loop(names, depth - 1)
        return f"({both}).{self.rng.randrange(2)}"
