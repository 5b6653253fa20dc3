"""Type inference, in three steps.

`drafting` gives everything a type that may hold unknowns, and notes where values flow. `solver`
finds the least types that the flows allow. `elaboration` then checks the program at those types,
trusting none of them, and makes each run-time check on a shape explicit.

A program is first tried with each literal at its default dtype. That is the cheaper way, and all
that models and printed programs need. Only if it fails do the literals adapt.
"""

import contextlib

from twinvm.base.errors import ParseError, TypeCheckError, memory_to
from twinvm.base.nesting import room_to_nest
from twinvm.ir.inference.drafting import Drafter
from twinvm.ir.inference.elaboration import Elaborator
from twinvm.ir.module import Module


@memory_to("check the program")
@room_to_nest()
def infer(module: Module, within: Module | None = None) -> Module:
    """`module` with every type filled in and checked, or a `TypeCheckError`.

    It may use what the checked module `within` defines, which is not checked again. The result
    then holds the definitions of both, and those of `module` where they share a name.
    """
    within = within or Module({})
    whole = Module({**within.functions, **module.functions}, {**within.types, **module.types})

    def checked(adapts: bool) -> Module:
        draft = Drafter(whole, adapts=adapts).draft(module)
        draft.solver.solve()
        return Module({**within.functions, **Elaborator(draft).functions()}, whole.types)

    with contextlib.suppress(TypeCheckError, ParseError):
        return checked(adapts=False)
    return checked(adapts=True)
