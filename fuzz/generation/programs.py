"""Puts steps together into whole programs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from random import Random

import attrs

from twinvm.base.floatenv import ieee_environment
from twinvm.fuzz.generation import forms, functions, operations, structures
from twinvm.fuzz.generation.draft import Draft, Local, Scope, Style, listed, tupled
from twinvm.fuzz.generation.extensions import external_call
from twinvm.fuzz.generation.generics import generic_definition
from twinvm.fuzz.generation.palette import Palette
from twinvm.fuzz.generation.sizes import is_plain_data
from twinvm.fuzz.operators.values import Edges
from twinvm.ir.operator import Operator
from twinvm.ir.ops.catalogue import built_in_operators, find_operator
from twinvm.ir.text.metadata import metadata_text
from twinvm.ir.types import FunctionType, TypeParam, leaves
from twinvm.ir.values.data import Value

FUEL = "fuel"
"""A parameter of `@main` by this name bounds its work and its depth, and may be any `int32`."""

_DEEPEST_BLOCK = 3
_PRINT_PERIOD = 29
_EDGES = (Edges.NONE, Edges.MILD, Edges.MILD, Edges.NONFINITE, Edges.ALL)
_FINITE_EDGES = (Edges.NONE, Edges.MILD)
_STRUCTURAL_STEPS: Mapping[Callable[[Scope], None], int] = {
    structures.packing: 1,
    structures.projection: 1,
    structures.construction: 1,
    structures.size_check: 1,
    structures.branch: 4,
    structures.matching: 4,
    forms.indexing: 4,
    forms.shapes: 1,
    forms.symbols: 1,
    forms.loop: 3,
    forms.record: 1,
    forms.list_item: 1,
    functions.call: 4,
    functions.definition: 3,
    functions.polymorphic_definition: 1,
    generic_definition: 2,
    functions.loop: 3,
    functions.structural_recursion: 2,
    functions.growth: 1,
    functions.prelude_call: 4,
    operations.unsized_operation: 2,
}


@attrs.frozen(eq=False)
class Sample:
    """A program's text, and arguments for its `@main` by name."""

    text: str
    inputs: Mapping[str, Value]
    further_inputs: Sequence[Mapping[str, Value]] = ()
    """Arguments of other sizes, which cost little to try once the program is compiled."""


@ieee_environment()
def generate(
    seed: int,
    index: int,
    operators: Sequence[str] = (),
    graphs_only: bool = False,
    extensions: bool = False,
    palette: Palette | None = None,
) -> Sample:
    """Program number `index` of the campaign `seed`, which nothing else influences.

    It draws on `operators`, or on all. With `graphs_only` it is one straight line of their calls.
    With `extensions` it may print, or call a custom operator and so need `extensions_registered`.
    It leans towards `palette`, but may stray from it.
    """
    rng = Random(f"{seed}/{index}")
    style = _style(
        rng, [find_operator(name) for name in operators], graphs_only, palette or Palette()
    )
    step = operations.operation if graphs_only else any_step
    if extensions and index % _PRINT_PERIOD == _PRINT_PERIOD - 1:
        step = _printing_step
    draft = Draft(rng, style, rng.randint(1, 2 if style.large else 4), step)
    main = Scope(draft, in_main=True)
    while draft.fuel > 0:
        main.steps(1)
    if extensions and main.flag(0.02):
        external_call(main)
        main.draft.step(main)
    results = results_of(main)
    if not graphs_only and main.flag(0.2) and (also := main.pick(is_plain_data)):
        results.append(also)
    return finished(main, results)


def results_of(main: Scope) -> list[Local]:
    """All that nothing has used yet, once the functions among it have been called."""
    while function := next((v for v in main.unused if isinstance(v.type, FunctionType)), None):
        functions.apply(main, function)
    return [local for local in main.unused if is_plain_data(local.type)]


def finished(main: Scope, results: Sequence[Local]) -> Sample:
    draft, body = main.draft, main.braced(results[0] if len(results) == 1 else tupled(results))
    text = "\n".join([*draft.definitions, f"def @main({listed(draft.params)}) {body}\n"])
    constants = draft.speller.constants
    return Sample(text + (metadata_text(constants) if constants else ""), draft.inputs)


def _style(rng: Random, focus: Sequence[Operator], graphs_only: bool, palette: Palette) -> Style:
    large = rng.random() < 0.1
    return Style(
        operators=focus or _operators(rng, palette),
        edges=rng.choice(_FINITE_EDGES if palette.finite else _EDGES),
        structure=0 if graphs_only or large else rng.choice((0, 0, 0.2, 0.5, 0.9)),
        dynamism=0 if palette.static_shapes else rng.choice((0, 0, 0, 0.3, 0.9)),
        constants=rng.choice((0, 0.15, 0.15, 0.5)),
        large=large,
        may_fail=rng.random() < 0.15,
        palette=palette,
    )


def _operators(rng: Random, palette: Palette) -> list[Operator]:
    """All operators, or those of a few families, so that like meets like."""
    operators = [each for _, each in sorted(built_in_operators().items()) if palette.suits(each)]
    families = defaultdict(list)
    for operator in operators:
        families[operator.definition.__module__].append(operator)
    if rng.random() < 0.4:
        return operators
    return [each for family in rng.sample(list(families.values()), 2) for each in family]


def any_step(scope: Scope) -> None:
    style = scope.draft.style
    if style.may_fail and scope.flag(0.16):
        (operations.size_mismatch if scope.flag(0.6) else operations.overdrawn_size)(scope)
    elif scope.depth < _DEEPEST_BLOCK and scope.flag(style.structure):
        scope.rng.choices(list(_STRUCTURAL_STEPS), list(_STRUCTURAL_STEPS.values()))[0](scope)
    elif style.large and scope.flag(0.25):
        operations.long_reduction(scope)
    elif scope.flag(0.15):
        (operations.identities if scope.flag(0.2) else operations.arithmetic)(scope)
    else:
        operations.operation(scope)


def _printing_step(scope: Scope) -> None:
    any_step(scope)
    if shown := scope.pick(lambda type_: not any(isinstance(t, TypeParam) for t in leaves(type_))):
        scope.lines.append(f'print("line {len(scope.lines)}", {shown});')
