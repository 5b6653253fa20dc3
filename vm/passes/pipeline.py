"""The passes between a typed module and one that is ready to be lowered to kernels."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from twinvm.ir import walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Expr, Function
from twinvm.ir.ops.expansion import expand as own_expansion
from twinvm.ir.transforms.matches import compile_matches
from twinvm.ir.transforms.monomorphise import monomorphise
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rule, Rules
from twinvm.vm.decisions import Decision, is_recording
from twinvm.vm.optimizations import AT_LEVEL, Optimization, Optimizations
from twinvm.vm.passes import common, expand, fold, known, narrow_updates, sizes
from twinvm.vm.passes.dead_code import drop_dead_code
from twinvm.vm.passes.expand import Expander
from twinvm.vm.passes.fields import read_fields_early
from twinvm.vm.passes.inline import Inliner
from twinvm.vm.passes.shape_values import ShapeValues
from twinvm.vm.passes.weights import place_weights

Pass: TypeAlias = tuple[str, Callable[[Module], Module]]


def optimization_passes(
    entries: Sequence[str], enabled: Optimizations, expander: Expander = own_expansion
) -> Iterator[Pass]:
    sweep = partial(_simplify, enabled=enabled, expander=expander)
    drop = partial(drop_dead_code, entries=entries)
    yield "monomorphise", partial(monomorphise, entries=entries)
    yield "compile matches", compile_matches
    yield "expand and simplify", sweep
    if Optimization.INLINING in enabled:
        if Optimization.DEAD_CODE in enabled:
            yield "drop what was inlined", drop
        # Inlining a higher-order function leaves behind closures that now have just one caller.
        yield "simplify again", lambda module: sweep(module) if _has_closures(module) else module
    if Optimization.IN_PLACE in enabled:
        yield "read fields early", read_fields_early
    if Optimization.DEAD_CODE in enabled:
        yield "drop dead code", drop
    if Optimization.FOLDING in enabled:
        yield "place weights", partial(place_weights, entries=entries)


def _simplify(module: Module, enabled: Optimizations, expander: Expander) -> Module:
    """One sweep does it all, so an operator is expanded at the sizes that folding has revealed."""
    inlining = Inliner(module).rules if Optimization.INLINING in enabled else ()
    functions = {}
    for name, function in module.functions.items():
        rules: Rules = (*_rules(enabled, expander), *inlining)
        if is_recording():
            rules = [(kind, partial(_reported, rule)) for kind, rule in rules]
        functions[name] = Rewriter(rules).rewrite(function)
    return Module(functions, module.types)


def _rules(enabled: Optimizations, expander: Expander) -> Rules:
    yield from sizes.CHECK_RULES
    yield from expand.rules(expander)
    optional = {
        Optimization.KNOWN_VALUES: known.RULES,
        Optimization.RESHAPES: sizes.MOVEMENT_RULES,
        Optimization.FOLDING: fold.rules(),
        Optimization.SHAPE_VALUES: ShapeValues().rules,
        Optimization.IN_PLACE: narrow_updates.RULES,
        Optimization.SHARING: common.RULES,
    }
    for optimization, rules in optional.items():
        if optimization in enabled:
            yield from rules


def _name(rule: Rule) -> str:
    return (rule.func if isinstance(rule, partial) else rule).__name__.replace("_", " ")


_EVERY_RULE = (*_rules(AT_LEVEL[-1], own_expansion), *Inliner(Module({}, {})).rules)
_DECISIONS = {name: Decision(f"rule: {name}") for name in {_name(rule) for _, rule in _EVERY_RULE}}


def _reported(rule: Rule, expr: Expr, at: Rewriter) -> Outcome:
    outcome = rule(expr, at)
    _DECISIONS[_name(rule)].made_if(outcome is not None)
    return outcome


def _has_closures(module: Module) -> bool:
    bindings = (b for f in module.functions.values() for b in walk.all_bindings(f.body))
    return any(isinstance(binding.value, Function) for binding in bindings)
