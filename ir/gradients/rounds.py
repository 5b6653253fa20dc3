"""Takes the derivatives in a module, innermost first."""

from collections.abc import Mapping

import attrs

from twinvm.base.errors import TypeCheckError, memory_to
from twinvm.base.nesting import room_to_nest
from twinvm.base.search import reachable
from twinvm.ir.gradients.activity import Analysis
from twinvm.ir.gradients.additions import Additions
from twinvm.ir.gradients.code import Code
from twinvm.ir.gradients.deltas import Deltas
from twinvm.ir.gradients.forward import Forward
from twinvm.ir.gradients.hoisting import hoist_slices
from twinvm.ir.gradients.reverse import Reverse
from twinvm.ir.gradients.specialiser import Site, Specialiser
from twinvm.ir.gradients.survey import Survey, first_derivative
from twinvm.ir.inference import infer
from twinvm.ir.inference.templates import copied
from twinvm.ir.module import INSTANCE_OF, Module, with_prelude
from twinvm.ir.nodes import Function, Var
from twinvm.ir.syntax.derivatives import VJP, UnseenFunction
from twinvm.ir.types import PRELUDE
from twinvm.ir.walk import globals_mentioned


@memory_to("differentiate the program")
@room_to_nest()
def take_derivatives(module: Module, entry: str) -> Module:
    left_to_callers: set[str] = set()
    while span := first_derivative(module):
        additions = Additions(module, span)
        survey, deltas, changed = Survey(additions), Deltas(additions), {}
        for name, function in module.functions.items():
            if name not in survey.differentiating or name in left_to_callers:
                continue
            is_copy = INSTANCE_OF in function.attributes and not survey.stands_alone(name)
            if function.type_params or is_copy:
                continue
            try:
                changed[name] = _with_innermost_taken(function, survey, deltas)
            except UnseenFunction:
                if name == entry:
                    raise
                left_to_callers.add(name)
        if not changed:
            break
        module = _updated(module, changed, additions)
    return module


def _with_innermost_taken(function: Function, survey: Survey, deltas: Deltas) -> Function:
    additions = deltas.additions
    specialiser = Specialiser(additions, survey)
    function, sites = specialiser.entry(function), {s.name: s for s in specialiser.sites}
    inside = {name: _reached({name: additions.functions[name]}, additions) for name in sites}
    refusal: TypeCheckError | None = None
    has_taken_one = not sites
    for site in sites.values():
        if inside[site.name].keys().isdisjoint(sites):
            try:
                _take(site, all(site.name not in each for each in inside.values()), deltas)
                has_taken_one = True
                continue
            except UnseenFunction as error:  # It may be the pullback that another site gives.
                refusal = error
        _postpone(site, additions)
    if not has_taken_one:
        message = "this derivative may be of a function that takes it, and so has no fixed order"
        advice = "nest `grad` a fixed number of times, and keep its results out of data"
        raise refusal or TypeCheckError(message, specialiser.sites[-1].span, advice)
    return function


def _take(site: Site, is_outermost: bool, deltas: Deltas) -> None:
    additions = deltas.additions
    function = additions.functions[site.name]
    x = function.params[-1 if site.mode == VJP else -2]
    root = Analysis(additions).of(site.name, x)
    if site.mode == VJP and hoist_slices(root, additions):
        root = Analysis(additions).of(site.name, x)
    mode = Reverse(deltas, is_outermost) if site.mode == VJP else Forward(deltas)
    mode.write(root, site.result)


def _postpone(site: Site, additions: Additions) -> None:
    """Ask for the derivative again, of the function that specialising has made."""
    function, code = additions.functions[site.name], Code(additions, site.span)
    place = len(function.params) - (1 if site.mode == VJP else 2)
    given = [code.var(param.type, param.name) for param in function.params[place:]]
    inner = code.closure([function.params[place]], function.body, function.result_type)
    body = code.block(code.call(site.mode, [inner, *given], site.result))
    additions.define(site.name, [*function.params[:place], *given], body, site.result)


def _reached(roots: Mapping[str, Function], additions: Additions) -> dict[str, Function]:
    """The added functions that `roots` lead to."""
    added = additions.functions

    def mentioned(function: Function) -> list[str]:
        return [name for name in globals_mentioned(function) if name in added]

    first = [name for function in roots.values() for name in mentioned(function)]
    return {name: added[name] for name in reachable(first, lambda name: mentioned(added[name]))}


def _updated(module: Module, changed: Mapping[str, Function], additions: Additions) -> Module:
    new = {**changed, **{k: _on_its_own(f) for k, f in _reached(changed, additions).items()}}
    types = {name: each for name, each in additions.types.items() if name not in module.types}
    whole = infer(Module(new, types), module)
    # Like a module that is read from text, it holds only the prelude's functions that it uses.
    own = {name: each for name, each in whole.functions.items() if not name.startswith(PRELUDE)}
    used = with_prelude(Module({**module.generics, **own})).functions
    names = [name for name in {**module.functions, **whole.functions} if name in used]
    functions = {name: whole.functions[name] for name in names if name in whole.functions}
    return attrs.evolve(module, functions=functions, types=whole.types)


def _on_its_own(function: Function) -> Function:
    """A derivative shares variables with its function, and its parameters' names may clash."""
    params: dict[str, Var] = {}
    for index, param in enumerate(function.params):
        name = param.name or "x"
        while name in params:
            name += f"_{index}"
        params[name] = attrs.evolve(param, name=name)
    return copied(function, list(params.values()))
