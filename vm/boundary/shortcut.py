"""Calls that run no Python code: the Python half of `shortcut.ll`."""

import ctypes
from collections.abc import Callable
from ctypes import PYFUNCTYPE, Structure, addressof, c_char_p, c_int, c_void_p, py_object
from functools import cache, partial

from twinvm.ir.types import TensorType, TupleType, Type
from twinvm.ir.values.conversion import concrete_type
from twinvm.ir.values.data import Value
from twinvm.ir.values.program import Callee
from twinvm.ir.values.signature import arrange_arguments
from twinvm.vm.boundary.forms import Forms
from twinvm.vm.boundary.runner import Runner
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.runtime.layout import Shortcut
from twinvm.vm.runtime.loaded import runtime
from twinvm.vm.runtime.run import Run, words_at

_METH_FASTCALL = 0x80


class _QuickCallee(Callee):
    """Tries the shortcut, and converts the arguments only if they need it."""

    def __init__(self, general: Callee, shortcut: Callable[..., Value]) -> None:
        super().__init__(general.signature, general._invoke)
        self._shortcut = shortcut

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        given = arrange_arguments(self.signature, args, keywords) if keywords else args
        try:
            result = self._shortcut(*given)
        except MemoryError:
            result = NotImplemented  # The long way round can say what there was no memory for.
        return super().__call__(*given) if result is NotImplemented else result


def with_shortcut(callee: Callee, name: str, runner: Runner) -> Callee:
    """`callee`, made quicker if it can be."""
    interface, type_ = runner.tier.interface, callee.signature.type
    tag = interface.tag(name)
    needs_python = any(each.address is None for each in interface.externals)
    if tag not in runner.tier.entries or needs_python or runner.options.poison is not None:
        return callee
    symbols = runner.module.functions[name].dim_params
    forms = Forms(interface, symbols)
    plan = Shortcut(
        run_settings=runner.settings.address,
        code=runner.tier.entries[tag],
        symbol_count=len(symbols),
        parameters=forms.of_parameters(type_.params),
        result_form=forms.of(type_.result) if _holds_only_tensors(type_.result) else 0,
    )
    finish = partial(_finish, runner, type_.result, symbols)
    return _QuickCallee(callee, _builtin()((forms.keep(plan), finish, forms)))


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
