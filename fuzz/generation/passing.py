"""Loops that hand closures, nested tuples and growing tensors from one turn to the next."""

from random import Random

import numpy as np

from twinvm.fuzz.generation.draft import listed, tupled
from twinvm.fuzz.generation.extensions import EXTERNAL
from twinvm.fuzz.generation.programs import Sample
from twinvm.fuzz.operators.values import random_integers


def _inputs(rng: Random, *shape: int) -> dict[str, np.ndarray]:
    x = random_integers(rng, shape, -999, 999).astype("int32")
    return {"x": x, "n": np.array(rng.randint(3, 6), "int32")}


def continuations(rng: Random) -> Sample:
    """Each turn wraps the closure so far in another, as a derivative does. It is called twice."""
    size = rng.choice((3, 70, 300))
    tensor = f"Tensor[({rng.choice((size, 'm'))}), int32]"
    names = [f"%c{number}" for number in range(rng.choice((1, 3, 34)))]
    scalars = "".join(f"let {name} = %i * {number + 2}; " for number, name in enumerate(names))
    type_ = f"fn ({tensor}, int32) -> {tensor}"

    def link() -> str:
        passed = rng.choice(("%d - %y", "%d * 3", "%y", "%helper(%d)"))
        return f"fn (%d: {tensor}, %s: int32) {{ %k({passed} + %s, %s ^ {' ^ '.join(names)}) }}"

    wrapped = rng.choice((link(), f"if (%i % 3 == 1) {{ {link()} }} else {{ {link()} }}"))
    text = f"""def @twice(%f, %x) {{ %f(%f(%x, 1), 2) }}
def @wrap(%k: {type_}, %x: {tensor}, %i: int32) -> {type_} {{
if (%i <= 0) {{ %k }} else {{
{scalars}let %y = %x + %i;
let %helper = fn (%d: {tensor}) {{ if (%i > 2) {{ %d }} else {{ %d + {" + ".join(names)} }} }};
@wrap({wrapped}, %helper(%y), %i - 1) }} }}
def @last(%d: Tensor[(?), int32], %s: int32) {{ %d - %s }}
def @main(%x: {tensor}, %n: int32) {{
@twice(@wrap(fn (%d: {tensor}, %s: int32) -> {tensor} {{ @last(%d, %s) }}, %x, %n % 8), %x) }}
"""
    return Sample(text, _inputs(rng, size))


def nested_state(rng: Random) -> Sample:
    """Fields of fields are read before and after one of them is updated in place."""
    paths: list[str] = []

    def shape(path: str, depth: int) -> str:
        """With `{}` for each tensor."""
        if not depth or (path.count(".") and rng.random() < 0.3):
            paths.append(path)
            return "{}"
        return tupled([shape(f"{path}.{n}", depth - 1) for n in range(rng.choice((2, 2, 3)))])

    def following(path: str) -> str:
        other = rng.choice(paths)
        updates = f"{path}.at[%i % 3].add({other}[1])", f"{path}.at[1].set(%i) - {other}"
        return rng.choice((path, other, *updates, f"if (%i > 1) {{ {other} }} else {{ {path} }}"))

    form = shape("%s", rng.choice((2, 2, 3)))
    first = form.format(*(f"%x * {number + 1}" for number, _ in enumerate(paths)))
    turn = f"let %first = {paths[0]}.at[0].add(%i);\n"
    turn += form.format("%first", *map(following, paths[1:]))
    text = f"""def @main(%x: Tensor[(3), int32], %n: int32) {{
loop (%s = {first}) for %i in range(%n % 8) {{\n{turn} }} }}
"""
    return Sample(text, _inputs(rng, 3))


def gapped_readers(rng: Random) -> Sample:
    """A tensor grows along an inner axis, at either end, and is then read in every way there is."""
    rows, axis = rng.choice((1, 2, 2, 3)), rng.choice((1, 1, 2))
    sizes = [rng.choice((rows, "r")), *("?" if each == axis else 2 for each in (1, 2))]
    tensor, cut = f"Tensor[({listed(sizes)}), int32]", ":, " * axis
    parts = [f"%c[{cut}{rng.choice((':1', '-1:'))}] + %i * {n}" for n in range(rng.randint(1, 3))]
    parts.insert(rng.choice((0, len(parts))), "%c")
    readers = (
        *[f"{EXTERNAL}(%c)"] * 3,
        *("%c.at[0].add(%n)", "%c.at[-1, 0].set(7)", "reshape(%c, [-1])"),
        *("reshape(%c, [0, 0, -1])", "reshape(%c, [0, 1, -1])", "reshape(%c, [-1, 2])[::2]"),
        *("@grow(%c, 1)", "@grow(%c.at[0].add(1), 2)", "cumsum(%c, 1)", "%c.T", "%c", "[%c]"),
        *(f"concatenate((%c, %c), {rng.randrange(3)})", f"sum(%c, {rng.randrange(3)})"),
    )
    results = [f"{{ let %c = @grow(%x, %n % 8); {each} }}" for each in rng.sample(readers, 3)]
    text = f"""def @grow(%c: {tensor}, %i: int32) -> {tensor} {{
if (%i <= 0 || %i > 8) {{ %c }} else {{ @grow(concatenate({tupled(parts)}, {axis}), %i - 1) }} }}
def @main(%x: {tensor}, %n: int32) {{
let %c = @grow(%x, %n % 8);
{tupled([*results, *rng.sample(readers, 2)])} }}
"""
    return Sample(text, _inputs(rng, rows, 2, 2))
