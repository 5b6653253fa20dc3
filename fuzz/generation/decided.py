"""Short functions whose outcome the compiler can tell, in part or in whole. Many must fail.

A failure ends a call, so each is a function of its own, which gets made-up arguments.
"""

from random import Random

import numpy as np

from twinvm.fuzz.generation.programs import Sample

_DRAWN = 8
# Only inlining shows the sizes that these are given.
_HELPERS = """type Shape { Dot, Line(int32, int32), Box(int32, Shape) }
def @vague(%x: Tensor[(?), int32]) -> Tensor[(?), int32] { %x }
def @less(%x: Tensor[(n), int32]) { ones([n - 3], "int32") }
def @head(%x: Tensor[(n), int32]) -> Tensor[(?), int32] { reshape(%x, [2, -1])[0] }
"""


def decided(rng: Random) -> Sample:
    """The first is `@main`, which is all that an export has."""
    inputs = {name: np.arange(rng.randint(1, 4), dtype="int32") for name in "xy"}
    params = f"%x: Tensor[({len(inputs['x'])}), int32], %y: Tensor[(n), int32], %k: int32"
    names = ["main", *(f"f{number}" for number in range(1, _DRAWN))]
    bodies = zip(names, rng.sample(_bodies(rng), _DRAWN), strict=True)
    functions = "".join(f"def @{name}({params}) {{ {body} }}\n" for name, body in bodies)
    return Sample(_HELPERS + functions, inputs | {"k": np.array(rng.randint(0, 3), "int32")})


def doomed(rng: Random) -> Sample:
    """It fails on some paths or on all, with a result that is static."""
    failure = rng.choice(("%x[3 + 1]", "sum((@vague(%x): Tensor[(2), int32]))", "%x[%k + 3]"))
    body = rng.choice((failure, failure, f"if (%k > 1) {{ {failure} }} else {{ %k }}"))
    text = f"{_HELPERS}def @main(%x: Tensor[(3), int32], %k: int32) {{ (%x + 1, {body}) }}\n"
    given = [{"x": np.arange(3, dtype="int32"), "k": np.array(k, "int32")} for k in (2, -1)]
    return Sample(text, given[0], given[1:])


def _bodies(rng: Random) -> list[str]:
    def size() -> int:
        return rng.randint(1, 4)

    def ramp(*shape: int) -> str:
        values = [rng.randint(-9, 9) for _ in range(np.prod(shape))]
        return f"reshape(tensor({values}), {list(shape)})"

    def made() -> str:
        return rng.choice(("Dot", "Line(%k, %x[0])", "Box(%k, Dot)", "Box(7, Line(1, %k))"))

    known, count = rng.choice(("True", "False")), 'cast(%k % 4, "int64")'
    vast = f"{rng.choice((2**31, 2**62))} * n * {rng.choice(('n', 2, 4))}"
    tangled = "n"
    for _ in range(rng.randint(4, 7)):
        tangled = f"(({tangled}) * (n + {size()}) + {size()}) / (n + {size()})"
    clauses = rng.sample(
        ("Dot => 1", "Line(_, %b) => %b", "Box(%a, _) => %a + 2"), rng.randint(1, 2)
    )
    parts = ", ".join(rng.sample(("%x", "%y", "%x[:0]", "%y[:0]"), rng.randint(2, 4)))
    return [
        f"@vague(%x) + @vague({ramp(size())})",
        f"(@vague(%x): Tensor[({size()}), int32])",
        f"(@vague(concatenate((%y, %x))): Tensor[({rng.choice(('n', size(), 'n + 2'))}), int32])",
        "@less(%x)",
        "sum(@less(@vague(%x))) + %k",
        "@head(%x)",
        f"if (%k % 2 == 0) {{ %x[{size() - 1} + {size() - 3}] }} else {{ %k }}",
        f"match ({made()}) {{ {', '.join(clauses)}, _ => -%k }}",
        f"if (%k % 2 == 0) {{ %x[{rng.choice((4, -5))} + 0] }} else {{ %k }}",
        f"match ({made()}) {{ Box(_, Line(%a, _)) => %a, Line(%a, %b) => %a - %b, _ => 5 }}",
        f"where({known}, %k, %y) - where({known}, %x[0] + %y, 3)",
        f"concatenate(({parts}))",
        f"(arange(1 + {size()}, 3 * {size()}), random.permutation(%k, 1 + {size()}))",
        f"%y[:{rng.choice(('', 'n'))}][None, :][:, ::{rng.choice((1, 1, -1))}] + %k",
        f"let %unused = if (%k % 2 == 0) {{ %y[%k % 5] }} else {{ {size()} }}; %x",
        f"let %unused = match ({made()}) {{ Line(%a, _) => %y[%a % 3], _ => 0 }}; %k",
        f"nn.conv1d({ramp(1, 2, 5)}, {ramp(3, 2, 2)})[0, 1, :1] + %x",
        f"({ramp(2, 3)} @ {ramp(3, 4)})[1, :1] * %y",
        f'let %n = {count}; zeros([%n], "int32") + ones([%n], "int32") * %k',
        f'shape_of(zeros([0, {vast}], "int8"), "int64")',
        f'let %z: Tensor[(m), int32] = @vague(ones([{tangled}], "int32")); %z[: m / 2] + %k',
    ]
