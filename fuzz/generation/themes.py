"""Small programs on one theme each, which a program of the whole language seldom dwells on."""

import itertools
from collections.abc import Callable, Sequence
from random import Random
from typing import TypeAlias

import numpy as np

from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.generation import functions, structures
from twinvm.fuzz.generation.decided import decided, doomed
from twinvm.fuzz.generation.draft import BOOL, INT, Draft, Local, Scope, Style, listed, tupled
from twinvm.fuzz.generation.extensions import exchange, spread
from twinvm.fuzz.generation.flow import static_flow
from twinvm.fuzz.generation.generics import generic_definition
from twinvm.fuzz.generation.loops import kernel_program
from twinvm.fuzz.generation.marathons import marathon
from twinvm.fuzz.generation.networks.miniatures import EXPORTED_MINIATURES
from twinvm.fuzz.generation.networks.models import generate_miniature
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.passing import continuations, gapped_readers, nested_state
from twinvm.fuzz.generation.programs import FUEL, Sample, any_step, finished, results_of
from twinvm.fuzz.generation.sizes import hidden, is_plain_data, sizes_of
from twinvm.fuzz.generation.slips import slipping_kernel
from twinvm.fuzz.generation.stateful import stateful_program
from twinvm.fuzz.generation.supply import make, parameter, random_data_type, random_type
from twinvm.fuzz.operators.values import Edges, random_values
from twinvm.ir.ops.catalogue import find_operator
from twinvm.ir.types import LIST, AdtType, FunctionType, TensorType, TupleType
from twinvm.ir.values.data import Data

_CHEAP_OPERATORS = ("add", "negative", "reshape", "concatenate", "take", "shape_of", "split")
_EXACTLY = "def @exactly(%xs: List[Tensor[(?), int8]]) -> List[Tensor[(2), int8]] { %xs }"
_SCALARS = ("int32", "int64", "uint8", "float32", "float32", "float64", "float64", "float16")


def _main(rng: Random, steps: int, is_known: bool = False) -> Scope:
    style = Style(
        operators=list(map(find_operator, _CHEAP_OPERATORS)),
        edges=Edges.MILD,
        structure=0.9,
        dynamism=rng.choice((0, 0.5, 1.5)),
        constants=0.9 if is_known else 0.15,
        large=False,
        may_fail=rng.random() < 0.3,
        palette=Palette(),
    )
    main = Scope(Draft(rng, style, steps, any_step), in_main=True)
    while main.draft.fuel > 0:
        main.steps(1)
    return main


def control(rng: Random) -> Sample:
    """Branches, data and calls, with little to compute."""
    main = _main(rng, steps=rng.randint(2, 4))
    generic_definition(main)
    # A scalar lies in a register, so these reshapes move it to the heap and back.
    for before, after in itertools.permutations(((), (1,) * rng.randint(1, 2))):
        dtype = rng.choice(_SCALARS)
        given = parameter(main, TensorType(before, dtype))
        main.bind(f"reshape({given}, {list(after)})", TensorType(after, dtype))
    return finished(main, main.unused)


def known_values(rng: Random) -> Sample:
    """Much of it is decided as it is compiled: branches, matches, and checks that may fail."""
    main = _main(rng, steps=rng.randint(2, 4), is_known=True)
    for test in rng.sample(("1 < 2", "2 < 1", "True", "False"), 2):
        (then, otherwise), type_ = structures.arm_bodies([main.nested(), main.nested()])
        main.bind(f"if ({test}) {then} else {otherwise}", type_)
    structures.construction(main)
    structures.matching(main)
    table, late = parameter(main, TensorType((3,), "int32")), parameter(main, BOOL)
    main.bind(f"if ({late}) {{ {table}[1 + {rng.randint(1, 2)}] }} else {{ 0 }}", INT)
    return finished(main, results_of(main))


def closures_for_the_host(rng: Random) -> Sample:
    """It returns a closure, and another that calls whatever function of that type it is given."""
    main = _main(rng, steps=rng.randint(0, 1))
    params = tuple(random_type(main) for _ in range(rng.randint(1, 2)))
    own = make(main, FunctionType(params, random_type(main)))
    body = main.nested()
    given = body.declare(own.type)
    calls = [functions.apply(body, each) for each in (given, given, own)]
    passed_on = rng.choice((f"{given}", f"fn () {{ ({given}, {own}, {calls[0]}) }}"))
    caller = f"fn ({body.parameter_text(given)}) {body.braced(tupled([*calls, passed_on]))}"
    return finished(main, [*main.unused, own, Local(caller, TupleType(()))])


def data_for_the_host(rng: Random) -> Sample:
    """Values of data types come in, are taken apart, and go out again."""
    main = _main(rng, steps=0)
    types = (random_data_type(main, levels=2) for _ in range(rng.randint(2, 3)))
    given = [parameter(main, each) for each in types if is_plain_data(each)]
    structures.matching(main)
    _checked_sizes(main)
    structures.construction(main)
    results = [*given, *(each for each in main.unused if is_plain_data(each.type))]
    main.draft.definitions.append(_EXACTLY)
    if rng.random() < 0.4:  # C is given its fields one by one.
        main.draft.definitions.append("type Reading { at: int32, values: Tensor[(2), int8] }")
        main.draft.params.append("%reading: Reading")
        fields = np.array(3, "int32"), random_values(rng, (2,), "int8", Edges.NONE)
        main.draft.inputs["reading"] = Data("Reading", *fields)
        results.append(Local("Reading(%reading.at + 1, -%reading.values)", TupleType(())))
    if rng.random() < 0.7:  # No tensor shows this size, so C is asked for it.
        main.draft.params.append("%rows: List[Tensor[(2, width), int32]]")
        main.draft.inputs["rows"] = [
            random_values(rng, (2, rng.randint(1, 3)), "int32", Edges.NONE)
        ]
        results.append(Local("(%rows, width + 0)", TupleType(())))
    return finished(main, results)


def _checked_sizes(main: Scope) -> None:
    """Checks of a list whose parts are shared, and of a tuple. Now and then they find a misfit."""
    size = main.rng.randint(1, 3)
    vague, exact = (
        AdtType(LIST, (AdtType(LIST, (TensorType((each,), "int32"),)),))
        for each in (hidden(size), size)
    )
    row = parameter(main, vague.args[0])
    rows = main.bind(f"[{row}, {row}]", vague, annotated=True)
    main.bind(str(main.use(rows)), exact, annotated=True)
    vague_pair, exact_pair = (
        TupleType((INT, TensorType((n, 2), "int8"))) for n in (hidden(size), size)
    )
    main.bind(str(main.use(parameter(main, vague_pair))), exact_pair, annotated=True)


def externals(rng: Random) -> Sample:
    main = _main(rng, steps=0)
    if main.flag():
        spread(main)
    for _ in range(3):
        exchange(main)
    return finished(main, main.unused)


def recursion(rng: Random) -> Sample:
    """Two functions that hand each other more scalars than there are registers to pass them in."""
    dtypes = rng.choices(_SCALARS, k=rng.choice((1, 3, 6, 10, 16, 20)))
    names = [f"%p{number}" for number in range(len(dtypes))]
    params = listed([f"{name}: {dtype}" for name, dtype in zip(names, dtypes, strict=True)])
    state, is_deep = tupled(dtypes), rng.random() < 0.5

    def definition(name: str) -> str:
        def alike(dtype: str) -> str:
            return rng.choice([n for n, other in zip(names, dtypes, strict=True) if other == dtype])

        args = [
            f"{each} - {alike(dtype)}" if rng.random() < 0.2 else alike(dtype)
            for each, dtype in zip(names, dtypes, strict=True)
        ]
        callee = rng.choice(("@f", "@g", "@g", "(if (%left > 1) { @f } else { @g })"))
        again = f"{callee}(%left - 1, {listed(args)})"
        if is_deep:
            again = f"let %r = {again}; if (%left > 2) {{ %r }} else {{ {tupled(args)} }}"
        body = f"if (%left <= 0) {{ {tupled(names)} }} else {{ {again} }}"
        return f"def {name}(%left: int32, {params}) -> {state} {{\n{body}\n}}\n"

    main = f"def @main(%{FUEL}: int32, {params}) {{ @f(%{FUEL}, {listed(names)}) }}\n"
    values = (random_values(rng, (), dtype, Edges.NONE) for dtype in dtypes)
    inputs = {name[1:]: value for name, value in zip(names, values, strict=True)}
    fuel = np.array(rng.randint(3, 6), "int32")
    return Sample(definition("@f") + definition("@g") + main, {FUEL: fuel} | inputs)


def tree_recursion(rng: Random) -> Sample:
    """A short function that calls itself twice, and so has a copy of itself inlined."""
    dtype = rng.choice(_SCALARS)
    type_ = TensorType(rng.choice(((), (), (3,))), dtype)
    left, right = (f"@f(%n - {rng.randint(1, 2)}, {x})" for x in ("%x", "%x + %x"))
    text = f"""def @f(%n: int32, %x: {type_}) -> {type_} {{
if (%n <= 0) {{ %x }} else {{ {left} {rng.choice("+-")} {right} }} }}
def @main(%n: uint8, %x: {type_}) {{ @f(cast(%n % 8, "int32"), %x) }}
"""
    x = random_values(rng, sizes_of(type_), dtype, Edges.NONE)
    return Sample(text, {"n": np.array(rng.randint(3, 7), "uint8"), "x": x})


_FORGET = """def @forget(%x: Tensor[(?), int8], %turns: int32) -> Tensor[(?), int8] {
if (%turns > 0) { @forget(%x, %turns - 1) } else { %x } }
"""


def sizes(rng: Random) -> Sample:
    """Formulas over sizes, some of which only the run learns, and checks that relate them."""

    def formula(names: str, depth: int = 2) -> str:
        if not depth:
            return rng.choice([*names * 2, str(rng.randint(1, 4))])
        a, b = formula(names, depth - 1), formula(names, rng.randrange(depth))
        forms = [f"({a} {symbol} {b})" for symbol in "+--*"] + [f"min({a}, {b})", f"max({a}, {b})"]
        name = rng.choice(names)
        divisor = rng.choice(
            (name, name, f"({name} + 1)", "2", "3", "(2 * n - 2 * m + 1)", "(k - n)")
        )
        return rng.choice([*forms, *[f"({a} / {divisor})"] * 3, "broadcast(n, m)"])

    def hidden(size: str) -> str:
        return f'@forget(ones(shape=[{size}], dtype="int8"), 1)'

    def shape() -> str:
        rows, columns = formula("nmjk"), formula("nmjk")
        return f"[min(max({rows} + 4, 0), 9), min(max({columns} + 4, 0), 9)]"

    first, gap = rng.choice(("n", "n + m", "2 * n", "n / 2")), rng.choice(("0", "1", "2", "m"))
    slip = rng.choice((0, 0, 0, 0, 1))
    related = rng.choice(
        (
            f"(%v: Tensor[(j + {gap} + {slip}), int8])",
            f"(%u: Tensor[(k - {gap} + {slip}), int8])",
            f"concatenate((%u, {hidden(gap)})) + %v",
        )
    )
    closures = [
        f'fn () -> Tensor[(?, ?), int8] {{ ones(shape={shape()}, dtype="int8") }}' for _ in "ab"
    ]
    text = f"""{_FORGET}def @main(%a: Tensor[(n), int8], %b: Tensor[(m), int8], %c: bool) {{
let %u: Tensor[(j), int8] = {hidden(first)};
let %v: Tensor[(k), int8] = {hidden(f"{first} + {gap}")};
let %w = {related};
let %f = if (%c) {{ {closures[0]} }} else {{ {closures[1]} }};
({rng.choice(("%f", "%f()", "fn () { %f() }"))}, shape_of(ones(shape={shape()}), dtype="int64"))
}}
"""
    inputs = {name: np.ones(rng.randint(0, 6), "int8") for name in "ab"}
    return Sample(text, inputs | {"c": np.array(rng.random() < 0.5)})


def custom_kernel(rng: Random) -> Sample:
    return Sample(*kernel_program(rng))


def stateful(rng: Random) -> Sample:
    return Sample(*stateful_program(rng))


def network(rng: Random) -> Sample:
    number = rng.getrandbits(32)
    return generate_miniature(0, number, models=EXPORTED_MINIATURES) or stateful(rng)


Theme: TypeAlias = Callable[[Random], Sample]

# A prime number, so that each gets all of the places that themes have in a campaign's rota.
THEMES: tuple[Theme, ...] = (
    *(control, custom_kernel, closures_for_the_host, sizes, externals, stateful),
    *(data_for_the_host, custom_kernel, recursion, slipping_kernel, marathon),
    *(known_values, tree_recursion, externals, control, closures_for_the_host, stateful),
    *(decided, continuations, gapped_readers, nested_state, decided, gapped_readers),
    *(custom_kernel, marathon, slipping_kernel, sizes, custom_kernel, recursion),
)
THEMES_FOR_C: tuple[Theme, ...] = (
    *(static_flow, data_for_the_host, static_flow, stateful, static_flow, control, stateful),
    *(network, data_for_the_host, static_flow, network, nested_state, doomed),
)


@ieee_environment()
def generate_on_a_theme(seed: int, number: int, themes: Sequence[Theme] = THEMES) -> Sample:
    """The themes take turns. Some need `extensions_registered`."""
    theme = themes[number % len(themes)]
    return theme(Random(f"{seed}/{theme.__name__} {number} of {len(themes)}"))
