"""Turns a Relax `IRModule` into a module: finds its `main`, and refuses what cannot be imported."""

from collections.abc import Iterator, Sequence
from typing import Any

import tvm
from tvm import relax

from twinvm.base.discovery import import_all
from twinvm.base.errors import LoadError
from twinvm.importers.common import Selection, refuse_unsupported, restated, some_of
from twinvm.importers.options import LoadOptions
from twinvm.importers.tvm import operators
from twinvm.importers.tvm.functions import CLOSURE_OPERATORS, Globals, Translator
from twinvm.importers.tvm.node import CONVERTERS
from twinvm.importers.tvm.structure import Outline, callees, inside, key_of, spelling
from twinvm.ir.builder.expressions import Expr
from twinvm.ir.builder.location import label
from twinvm.ir.builder.modules import module as built
from twinvm.ir.module import Module

import_all(operators)

_SIZE = tvm.ir.PrimType("int64")
_BEFORE_LOWERING = (
    "load the module before `LegalizeOps`, or call the function with `R.call_dps_packed` and "
    "supply it with `tw.register_func`"
)


def translate(module: Any, source: str, options: LoadOptions) -> Module:
    """Every function with a global symbol is imported, and whatever those call."""
    functions = {
        k.name_hint: f for k, f in module.functions.items() if isinstance(f, relax.Function)
    }
    known = Globals(module, source)
    with label("", source):
        if options.outputs is not None or options.shapes is not None:
            if "main" not in functions:
                raise LoadError(
                    f"{source} has no Relax function `main` for the options to apply to"
                )
            return _adapted(known, Outline(functions["main"]), options)
        public = [k for k, f in functions.items() if k == "main" or "global_symbol" in f.attrs]
        _refuse_unsupported(known, [module.get_global_var(k) for k in public] or module.functions)
        for name in sorted(public or functions):
            known.mention(name)
        return built(known.functions)


def _adapted(known: Globals, main: Outline, options: LoadOptions) -> Module:
    """`main`, with other outputs or other shapes for its inputs."""
    tensors = [x.var for x in main.bindings if isinstance(x.var.ty, relax.TensorType)]
    named = {main.names[key_of(each)]: each for each in tensors}
    selection = Selection.of(options.outputs, [], list(named))
    results = [named[name] for name in selection.names]
    bindings, whole = main.bindings, main.function.body.body
    if options.outputs is not None:
        used = main.reads(results, lambda _: False)
        bindings = [each for each in bindings if key_of(each) in used]
    _refuse_unsupported(known, bindings)
    translator = Translator(known)
    given, params = _parameters(translator, main, options)

    def body() -> Any:
        translator.enter(given, params)
        for old, new in zip(main.function.params, given, strict=True):
            translator.values[key_of(old)] = translator.define(
                translator.values[key_of(new)], old.ty
            )
        translator.run(bindings)
        if options.outputs is None:
            return translator.packed(translator.value(whole))
        return selection.result(list(map(translator.value, results)))

    result = translator.bindings.closed(body)
    others = {name: each for name, each in known.functions.items() if name != "main"}
    if "main" in known.functions:
        raise LoadError(f"`main` calls itself in {known.source}, so no option can change it")
    return selection.module(params, result, others=others)


def _parameters(
    translator: Translator, main: Outline, options: LoadOptions
) -> tuple[list[Any], list[Expr]]:
    """Relax's parameters, with a new one for each that is restated, and ours."""
    given = {main.names[key_of(each)]: each for each in main.function.params}
    tensors = [name for name, each in given.items() if isinstance(each.ty, relax.TensorType)]
    symbols: dict[Any, Any] = {}
    for name, shape in restated(options.shapes, tensors).items():
        old = given[name].ty
        sizes = [
            size
            if isinstance(size, int)
            else symbols.setdefault(size or object(), relax.Var(str(size or "size"), _SIZE))
            for size in shape
        ]
        given[name] = relax.Var(name, relax.TensorType(sizes, old.dtype))
    return list(given.values()), translator.parameters(list(given.values()), given, True)


def _refuse_unsupported(known: Globals, roots: Any) -> None:
    nodes = inside(roots, callees(known.module))
    names = (x for x in nodes if isinstance(x, relax.GlobalVar))
    lowered = [x.name_hint for x in names if isinstance(known.module[x], tvm.tirx.PrimFunc)]
    if lowered:
        listed = some_of(f"`{name}`" for name in sorted(lowered))
        message = f"{known.source} uses TIR functions, which are not supported: {listed}"
        raise LoadError(message, help=_BEFORE_LOWERING)
    refuse_unsupported(known.source, _unsupported(nodes))


def _unsupported(nodes: Sequence[Any]) -> Iterator[str]:
    known = {*CONVERTERS.by_name, *CLOSURE_OPERATORS}
    for call in (each for each in nodes if isinstance(each, relax.Call)):
        if isinstance(call.op, relax.ExternFunc):
            yield f"R.call_packed of {call.op.global_symbol!r}"
        elif isinstance(call.op, tvm.ir.Op) and call.op.name not in known:
            yield spelling(call)
