"""Calls that run no Python code: the Python half of `shortcut.ll`."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import PYFUNCTYPE, Structure, addressof, c_char_p, c_int, c_void_p, py_object
from functools import cache, partial

from twinvm.ir.types import TensorType, TupleType, Type
from twinvm.ir.values.conversion import concrete_type
from twinvm.ir.values.data import Value
from twinvm.ir.values.foreign import with_arrays_for_tensors
from twinvm.ir.values.program import Callee
from twinvm.ir.values.routes import Route
from twinvm.ir.values.signature import Arguments, arrange_arguments
from twinvm.vm.boundary.forms import Forms
from twinvm.vm.boundary.runner import Runner
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.bytecode.operands import is_counted
from twinvm.vm.bytecode.records import Record
from twinvm.vm.runtime.layout import Shortcut
from twinvm.vm.runtime.loaded import runtime
from twinvm.vm.runtime.run import Run, words_at

_METH_FASTCALL = 0x80


class _QuickCallee(Callee):
    """Tries the shortcut, and converts the arguments only if they need it."""

    def __init__(self, general: Callee, shortcut: Callable[..., Value]) -> None:
        def invoke(converted: Arguments) -> Value:
            result = _attempt(shortcut, converted.values)
            return general._invoke(converted) if result is NotImplemented else result

        super().__init__(general.signature, invoke)
        self._shortcut = shortcut

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        given = arrange_arguments(self.signature, args, keywords) if keywords else args
        result = _attempt(self._shortcut, given)
        if result is NotImplemented and (arrays := with_arrays_for_tensors(given)):
            result = _attempt(self._shortcut, arrays)
        return super().__call__(*given) if result is NotImplemented else result


def _attempt(shortcut: Callable[..., Value], args: Sequence[object]) -> Value:
    try:
        return shortcut(*args)
    except MemoryError:
        return NotImplemented  # The long way round can say what there was no memory for.


def with_shortcut(callee: Callee, name: str, runner: Runner) -> Callee:
    """`callee`, made quicker if it can be."""
    if not _has_shortcut(name, runner):
        return callee
    type_, forms = callee.signature.type, _forms(name, runner)
    result = forms.of(type_.result) if _holds_only_tensors(type_.result) else 0
    parameters = [*map(forms.of, type_.params)]
    return _QuickCallee(
        callee, _shortcut(name, runner, forms, parameters, Shortcut(result_form=result))
    )


def step_shortcut(route: Route, runner: Runner) -> Callable[..., Value] | None:
    """Takes every argument and then a parked heap. Carried values come and go as their words."""
    type_, outputs = route.function.type, route.outputs_among(route.results)
    is_simple = len(route.carried) + len(outputs) == len(route.results)
    if not (
        is_simple and all(map(_holds_only_tensors, outputs)) and _has_shortcut(route.name, runner)
    ):
        return None
    forms = _forms(route.name, runner)
    parameters = [
        forms.carried(each) if position in route.carried else forms.of(each)
        for position, each in enumerate(type_.params)
    ]
    results = [
        forms.of(each) if position in route.outputs else forms.carried(each)
        for position, each in enumerate(route.results)
    ]
    if isinstance(type_.result, TupleType):
        results = [forms.tuple_of(results, Record.of(route.results).positions)]
    plan = Shortcut(
        result_form=results[0], is_step=True, result_is_counted=is_counted(type_.result)
    )
    return _shortcut(route.name, runner, forms, parameters, plan)


def _has_shortcut(name: str, runner: Runner) -> bool:
    interface = runner.tier.interface
    needs_python = any(each.address is None for each in interface.externals)
    is_native = interface.tag(name) in runner.tier.entries
    return is_native and not needs_python and runner.options.poison is None


def _forms(name: str, runner: Runner) -> Forms:
    return Forms(runner.tier.interface, runner.module.functions[name].dim_params)


def _shortcut(
    name: str, runner: Runner, forms: Forms, parameters: Sequence[int], plan: Shortcut
) -> Callable[..., Value]:
    """`plan` says how to give the result, and this fills in the rest."""
    function = runner.module.functions[name]
    plan.run_settings = runner.settings.address
    plan.code = runner.tier.entries[runner.tier.interface.tag(name)]
    plan.symbol_count = len(function.dim_params)
    plan.parameters = forms.tuple_of(parameters, range(len(parameters)))
    finish = partial(_finish, runner, function.result_type, function.dim_params)
    return _builtin()((forms.keep(plan), finish, forms))


def _finish(runner: Runner, result_type: Type, symbols: tuple[str, ...], context: int) -> Value:
    run = Run(context)
    if run.context.status:
        raise runner.error_of(run)
    sizes = dict(zip(symbols, words_at(run.context.request, len(symbols)), strict=True))
    crossing = Crossing(run, runner.tier.interface, runner)
    return crossing.outward([run.context.result], [concrete_type(result_type, sizes)], last=True)[0]


def _holds_only_tensors(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return all(map(_holds_only_tensors, type_.fields))
    return isinstance(type_, TensorType)


class _MethodDef(Structure):
    _fields_ = (("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p))


@cache
def _builtin() -> Callable[[object], Callable[..., Value]]:
    """Makes built-in functions of `tw_shortcut`, each with its own `self`."""
    definition = _MethodDef(b"shortcut", runtime().addresses["tw_shortcut"], _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(py_object(definition))  # They point to it without counting.
    prototype = PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)
    new = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda state: new(addressof(definition), state, None)
