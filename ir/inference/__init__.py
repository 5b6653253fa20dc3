"""Type inference, in three steps.

`drafting` gives everything a type that may hold unknowns, and notes where values flow. `solver`
finds the least types that the flows allow. `elaboration` then checks the program at those types,
trusting none of them, and makes each run-time check on a shape explicit.

A program is first tried with each literal at its default dtype, and each function at one type. That
is the cheaper way, and all that models need. Only if it fails do `literals` adapt, and do generic
functions get `instances`.
"""

import contextlib
from collections.abc import Mapping

import attrs

from twinvm.base.errors import Error, ParseError, TypeCheckError, memory_to
from twinvm.base.nesting import room_to_nest
from twinvm.base.search import reachable
from twinvm.ir.inference.drafting import Drafter
from twinvm.ir.inference.elaboration import Elaborator
from twinvm.ir.inference.templates import is_generic
from twinvm.ir.module import INSTANCE_OF, Module, with_prelude
from twinvm.ir.nodes import Function
from twinvm.ir.types import PRELUDE
from twinvm.ir.walk import globals_mentioned


@memory_to("check the program")
@room_to_nest()
def infer(module: Module, within: Module | None = None) -> Module:
    """`module` with every type filled in and checked, or a `TypeCheckError`.

    It may use what the checked module `within` defines, which is not checked again. The result
    then holds the definitions of both, and those of `module` where they share a name.
    """
    within = within or Module({})
    # The drafter takes a generic function of the prelude from the prelude itself.
    own = {
        name: function
        for name, function in module.functions.items()
        if not (name.startswith(PRELUDE) and is_generic(function))
    }
    module = attrs.evolve(module, functions=own)
    generics = {name: f for name, f in within.generics.items() if name not in module.functions}
    generics |= {name: function for name, function in own.items() if is_generic(function)}
    types = {**within.types, **module.types}
    whole = Module({**within.functions, **module.functions}, types, generics)
    kept = {name: f for name, f in within.functions.items() if name not in module.functions}
    with contextlib.suppress(TypeCheckError, ParseError):
        return _checked(module, whole, kept, adapts=False)
    return _checked(module, whole, kept, adapts=True)


def _checked(module: Module, whole: Module, kept: dict[str, Function], *, adapts: bool) -> Module:
    drafter = Drafter(whole, adapts=adapts)
    try:
        draft = drafter.draft(module)
        draft.solver.solve()
        functions = kept | Elaborator(draft).functions()
    except Error as error:
        if drafter.solver.origin:
            error.notes = drafter.solver.origin.notes()
        raise
    return attrs.evolve(whole, functions=_without_idle_instances(functions, whole.generics))


def _without_idle_instances(
    functions: dict[str, Function], generics: Mapping[str, Function]
) -> dict[str, Function]:
    """A call leaves an instance behind when its sizes widen, or when its function is replaced.

    An instance may also have no use for a part of the prelude that its generic function mentions.
    """
    roots = [name for name, f in functions.items() if INSTANCE_OF not in f.attributes]
    if len(roots) == len(functions):
        return functions
    for_later_instances = with_prelude(Module(dict(generics))).functions
    roots = [name for name in roots if not name.startswith(PRELUDE) or name in for_later_instances]
    used = set(reachable(roots, lambda name: list(globals_mentioned(functions[name]))))
    return {name: function for name, function in functions.items() if name in used}
