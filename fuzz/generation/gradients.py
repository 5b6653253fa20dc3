"""Programs to differentiate. Some take derivatives themselves, so that those nest."""

from collections.abc import Sequence
from random import Random

import attrs

from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.generation import operations
from twinvm.fuzz.generation.draft import Draft, Scope, Style
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.programs import Sample, any_step, finished, results_of
from twinvm.fuzz.generation.sizes import annotation, is_plain_data, is_sized, loosened
from twinvm.fuzz.generation.supply import (
    is_small,
    make,
    obtain,
    parameter,
    random_dtype,
    random_tensor_type,
)
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.dims import ANY
from twinvm.ir.dtypes import FLOAT, itemsize
from twinvm.ir.gradients.checkpoints import BLOCK, FIRST
from twinvm.ir.gradients.operators.functions import WITHOUT_DERIVATIVE
from twinvm.ir.ops.catalogue import built_in_operators, find_operator
from twinvm.ir.types import FunctionType, TensorType, TupleType

_SLICES = (
    *("{}[0]", "{}[-1, ::-1]", "{}[1:][0]", "{}.T[:, 1]"),
    *("sum({}[:1], 0)", "squeeze(split({}, 2).1, 0)", "{}[1, 0]", "{0}[0] @ {0}.T @ {0}"),
)
_VIEWS = (
    "{}",
    "{}[::-1]",
    "{}[:, ::-1]",
    "tile({}, [2, 1])",
    "nn.pad({}, pad_width=[[1, 0], [0, 0]])",
)
_RECORDED_TURNS = 20
_IN_FLOAT64 = 0.85
"""Finite differences can judge no other dtype."""


@ieee_environment()
def generate_differentiable(
    seed: int, number: int, operators: Sequence[str], graphs_only: bool, palette: Palette
) -> Sample:
    """A small program on floats of one dtype. The arguments are those of `generate`."""
    rng = Random(f"{seed}/gradient {number}")
    floats = palette.among(FLOAT)
    is_wide = "float64" in floats and rng.random() < _IN_FLOAT64
    palette = attrs.evolve(palette, dtypes=("float64" if is_wide else rng.choice(floats),))
    names = sorted(built_in_operators().keys() - WITHOUT_DERIVATIVE.keys())
    style = Style(
        operators=list(map(find_operator, operators))
        or list(filter(palette.suits, map(find_operator, names))),
        edges=Edges.NONE,
        structure=0 if graphs_only else rng.choice((0, 0.5, 0.9)),
        dynamism=0 if palette.static_shapes else rng.choice((0, 0, 0.3, 0.9)),
        constants=0.15,
        large=False,
        may_fail=False,
        palette=palette,
    )
    step = operations.operation if graphs_only else _step
    main = Scope(Draft(rng, style, rng.randint(1, 3), step), in_main=True)
    while main.draft.fuel > 0:
        main.steps(1)
    return finished(main, results_of(main))


def _step(scope: Scope) -> None:
    steps = _derivative, _loop_over_slices, _cheap_turns, _growing_history, any_step
    scope.rng.choices(steps, (8, 4, 1, 3, 84))[0](scope)


def _loop_over_slices(scope: Scope) -> None:
    """Each turn takes the same parts of some weights, which may come in a tuple."""
    rng, dtype, width = scope.rng, random_dtype(scope, FLOAT), scope.rng.randint(1, 3)
    stated = loosened(TensorType((2, width), dtype), rng, scope.draft.style.dynamism / 2)
    weights, row = obtain(scope, stated), TensorType((width,), dtype)
    held, state = (scope.draft.name(stem) for stem in ("%w", "%h"))
    first, read = rng.choice(((weights, held), (f"({weights}, 1)", f"{held}.0")))
    a, b = (rng.choice(_SLICES).format(read) for _ in range(2))
    start = f"{state}: {annotation(row)} = {obtain(scope, row)}, {held} = {first}"
    turns = f"for {scope.draft.name('%i')} in range({rng.randint(0, 3)})"
    scope.bind(f"(loop ({start}) {turns} {{ (sin({state} * {a} + {b}), {held}) }}).0", row)


def _cheap_turns(scope: Scope) -> None:
    """They keep so much that the later ones are taken twice. Each also keeps one same tensor."""
    rng, dtype = scope.rng, random_dtype(scope, FLOAT)
    row, rows = TensorType((2,), dtype), FIRST.size // (_RECORDED_TURNS * 2 * itemsize(dtype))
    start, rate = (f"broadcast_to(sin({obtain(scope, row)}), [{rows}, 2])" for _ in range(2))
    state, steady, turn = (scope.draft.name(stem) for stem in ("%h", "%w", "%i"))
    step = f"{state} * (1 + 0.03 * {steady}) + 0.01"
    step = rng.choice((step, f"if ({turn} % 3 == 0) {{ -{state} * {steady} }} else {{ {step} }}"))
    turns = f"for {turn} in range({_RECORDED_TURNS + rng.randint(-1, 3 * BLOCK.fewest)})"
    loop = f"loop ({state} = {start}) {turns} {{ {step} }}"
    scope.bind(f"{{ let {steady} = {rate}; ({loop})[0] }}", row)


def _growing_history(scope: Scope) -> None:
    """Each turn reads rows through views of what the earlier ones made, and joins one more."""
    rng, dtype, axis = scope.rng, random_dtype(scope, FLOAT), scope.rng.randrange(2)
    row, (history, turn) = TensorType((3,), dtype), (scope.draft.name(s) for s in ("%h", "%i"))
    flip, stated = (".T", (3, ANY)) if axis else ("", (ANY, 3))
    views = (rng.choice(_VIEWS).format(history + flip) for _ in range(2))
    reads = (f"{view}[{rng.choice((0, -1, turn, f'{turn} / 2'))}]" for view in views)
    parts = [history, f"sin({obtain(scope, row)} + {' * '.join(reads)})[None]{flip}"]
    joined = f"concatenate(({', '.join(rng.sample(parts, 2))}), {axis})"
    start = f"{history}: {annotation(TensorType(stated, dtype))} = {obtain(scope, row)}[None]{flip}"
    loop = f"loop ({start}) for {turn} in range({rng.randint(0, 9)}) {{ {joined} }}"
    scope.bind(rng.choice((f"sum({loop}, {axis})", f"({loop}){flip}[-1]")), row)


def _derivative(scope: Scope) -> None:
    x = scope.take(lambda type_: is_plain_data(type_) and is_small(type_))
    x = x or (parameter if scope.in_main else make)(scope, random_tensor_type(scope))
    form = scope.rng.choice(("grad", "value_and_grad", "vjp", "jvp", "stop_gradient"))
    if form == "stop_gradient":
        scope.bind(f"stop_gradient({x})", x.type)
        return
    scalar = TensorType((), random_dtype(scope, FLOAT))
    result = scalar if "grad" in form else random_tensor_type(scope)
    function = make(scope, FunctionType((x.type,), result))
    if form == "grad":
        scope.bind(f"grad({function})({x})", x.type)
    elif form == "value_and_grad":
        scope.bind(f"value_and_grad({function})({x})", TupleType((result, x.type)))
    elif form == "jvp":
        is_free = isinstance(x.type, TensorType) and is_sized(x.type)
        dx = obtain(scope, x.type) if is_free else x
        scope.bind(f"jvp({function}, {x}, {dx})", TupleType((result, result)))
    else:
        y, pullback = scope.declare(result), scope.draft.name("%f")
        scope.lines.append(f"let ({y}, {pullback}) = vjp({function}, {x});")
        scope.bind(f"{pullback}({obtain(scope, result) if is_sized(result) else y})", x.type)
