"""Loops, branches and calls on a few tensors of one shape, which hand buffers to each other.

Once its sizes are fixed, an export of such a program has no heap, and must plan every copy itself.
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
    """One of static shapes keeps a state. In C, three of its parameters' names come to the same."""
    size, batch, writer = rng.choice((2, 3, 20, 70)), rng.choice((1, 1, 1, 2)), _Writer(rng)
    stated, shape = rng.choice(
        (
            *[(f"{size}", [size])] * 3,
            *[(f"b, {size}", [batch, size])] * 3,
            ("b, m", [batch, size]),
        )
    )
    tensor, state = f"Tensor[({stated}), int32]", "(%state.0, %state.1)"
    pair, names = f"({tensor}, {tensor})", ["%x", "%State_0", "%state.0", "%state.1"]
    initial = f'def @initial_state() {{ (ones({shape}, "int32"), zeros({shape}, "int32")) }}\n'
    helper = writer.loop(["%x", "%y"], depth=0) if rng.random() < 0.4 else writer.pair(["%x", "%y"])
    again = f"@turns({writer.pair(['%p.0', '%p.1', '%p.1'])}, %n - 1)"
    again = f"let %r = {again}; (%r.1, %r.0 + %p.0)" if rng.random() < 0.15 else again
    text = f"""def @step(%x: {tensor}, %y: {tensor}, %n: int32) -> {pair} {{
if (%n > 3) {{ @turns((%y, %x), %n) }} else {{ {helper} }} }}
def @turns(%p: {pair}, %n: int32) -> {pair} {{
if (%n <= 0) {{ %p }} else if (sum(%p.0) % 5 == 0) {{ (%p.0 - %p.1, %p.0) }} else {{ {again} }} }}
def @main(%x: {tensor}, %State_0: {tensor}, %n: int32, %state_0: bool, %state: {pair}) {{
let %r = {writer.loop(names, depth=1)};
let %s = @turns(%r, %n);
({writer.value([*names, "%r.0"], depth=1)}, {rng.choice(("%s", "%s", "(%s.1, %r.0)", state))})
}}
"""
    x, y, *parts = (random_integers(rng, shape, -999, 999).astype("int32") for _ in range(4))
    given = {"x": x, "State_0": y, "state_0": np.array(True), "state": (*parts,)}
    first, *others = (given | {"n": np.array(n, "int32")} for n in (3, 4, 0))
    return Sample(initial * stated.isdigit() + text, first, others)


@attrs.frozen
class _Writer:
    rng: Random
    _numbers: Iterator[int] = attrs.field(factory=itertools.count)

    def loop(self, names: Sequence[str], depth: int) -> str:
        """It gives two of its variables, whose next values are often each other's."""
        own = [f"%v{next(self._numbers)}" for _ in range(self.rng.choice((2, 3, 3, 4)))]
        first = listed([f"{each} = {self.rng.choice(names)}" for each in own])
        visible, made = [*own, *own, *names], f"%t{next(self._numbers)}"
        before = self.value(visible, depth)
        following = [self.value([*visible, made, made], depth) for _ in own]
        if self.rng.random() < 0.3:  # One copy may overwrite what another is to read.
            following = self.rng.choice(([*own[1:], own[0]], self.rng.choices(own, k=len(own))))
        elif self.rng.random() < 0.75:  # One could be updated in place, but another still needs it.
            updated, other = self.rng.sample(range(len(own)), 2)
            following[updated] = changed = f"{own[updated]} * 3 - {made}"
            reads = f"{own[other]} - {own[updated]}"
            following[other] = self.rng.choice((own[updated], reads, reads, changed))
        body = f"{{\nlet {made} = {before};\n{tupled(following)} }}"
        turns = f"for %i{next(self._numbers)} in range(%n)"
        return f"{{ let %last = loop ({first}) {turns} {body}; (%last.1, %last.0) }}"

    def pair(self, names: Sequence[str]) -> str:
        return tupled([self.value(names, depth=0) for _ in range(2)])

    def value(self, names: Sequence[str], depth: int) -> str:
        a, b = self.rng.choice(names), self.rng.choice(names)
        test, side = f"sum({a}) > sum({b})", self.rng.randrange(2)
        plain = [a, a, a, f"{a} - {b} * 3", f"{a} - {b} * 3", f"{a} + reverse({b})"]
        plain += [
            f"{a}.at[..., %n % 2].add({b}[..., 0])",
            f"if ({test}) {{ {a} }} else {{ {b} + 1 }}",
            f"(if ({test}) {{ ({a}, {b}) }} else {{ ({b} + 1, {a}) }}).{side}",
        ]
        if not depth or self.rng.random() < 0.7:
            return self.rng.choice(plain)
        if self.rng.random() < 0.15:  # This needs the heap after all.
            chosen = f"if ({test}) {{ Some({a}) }} else {{ None }}"
            return f"match ({chosen}) {{ Some(%some) => %some, None => {b} }}"
        both = f"@step({a}, {b}, %n)" if self.rng.random() < 0.7 else self.loop(names, depth - 1)
        return f"({both}).{side}"
