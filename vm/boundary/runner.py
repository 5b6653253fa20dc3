"""One call from Python, from its converted arguments to its result or error."""

from __future__ import annotations

from functools import partial

from twinvm.base.errors import Error, InternalError, MemoryLimitError
from twinvm.ir.module import Module
from twinvm.ir.types import FunctionType
from twinvm.ir.values.conversion import Callback, concrete_type
from twinvm.ir.values.data import Value
from twinvm.ir.values.program import Callee
from twinvm.ir.values.signature import Arguments, Signature, closure_signature
from twinvm.vm.boundary.failures import Site, limit_error
from twinvm.vm.boundary.frozen import Frozen
from twinvm.vm.boundary.settings import LoadedSettings, RunOptions
from twinvm.vm.boundary.tier import Tier
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.bytecode.operands import is_counted
from twinvm.vm.runtime.layout import Status
from twinvm.vm.runtime.loaded import runtime
from twinvm.vm.runtime.run import EndedError, Run

_UNLIMITED = (1 << 63) - 1


class Runner:
    """A tier with its options. Every callable that a program gives out keeps this alive."""

    def __init__(self, module: Module, tier: Tier, options: RunOptions) -> None:
        self.module = module
        self.tier = tier
        self.options = options
        self.settings = LoadedSettings(tier, options)

    def call_function(self, name: str, type_: FunctionType, arguments: Arguments) -> Value:
        symbols = [arguments.symbols[symbol] for symbol in self.module.functions[name].dim_params]
        return self.call(Frozen(self.tier.interface.tag(name), symbols), type_, arguments)

    def call(self, closure: Frozen, type_: FunctionType, arguments: Arguments) -> Value:
        started = False

        def body(context: int) -> Value:
            nonlocal started
            started = True
            run = Run(context)
            try:
                return self._call(run, closure, type_, arguments)
            except EndedError:
                raise self.error_of(run) from None

        try:
            return runtime().with_context(self.settings.address, body)
        except MemoryError:
            if started:  # It may be a callback's, and must come out intact.
                raise
            raise MemoryLimitError("there is no memory for the run's stack") from None

    def error_of(self, run: Run) -> Error:
        context = run.context
        site = self.tier.site(context.site) if context.site >= 0 else Site()
        if context.status == Status.FAILED:
            return site.filled_in(run.arguments(site.blanks))
        return limit_error(Status(context.status), self.options.limits, site.span)

    def expose(self, closure: Frozen, type_: FunctionType) -> Callee:
        signature, callback = closure_signature(self.module, type_), closure.keeps
        if isinstance(callback, Callback):
            return Callee(signature, lambda given: callback(*given.values))
        return _Returned(self, closure, signature)

    def recognize(self, callback: Callback) -> Frozen | None:
        given = callback.function
        if not isinstance(given, _Returned) or given.runner.tier is not self.tier:
            return None
        return given.closure if given.signature.type == callback.type else None

    def _call(self, run: Run, closure: Frozen, type_: FunctionType, given: Arguments) -> Value:
        crossing, context = Crossing(run, self.tier.interface, self), run.context
        run.borrowed = (closure, given, crossing.closures, self.settings)
        settings = context.settings
        limit, settings.memory_limit = settings.memory_limit, _UNLIMITED  # Arguments are free.
        args = crossing.inward(given.values, type_.params, copy=False)
        settings.memory_limit = limit + context.used
        word = self.tier.call(crossing, closure.address, args)
        result_type = concrete_type(type_.result, given.symbols)
        try:
            (result,) = crossing.outward([word], [result_type], last=True)
        except MemoryError:
            raise MemoryLimitError("there is no memory to copy the result") from None
        if self.options.poison is not None:
            if is_counted(result_type):
                run.release(word)
            _audit(run)
        return result


class _Returned(Callee):
    """A closure that the program made."""

    def __init__(self, runner: Runner, closure: Frozen, signature: Signature) -> None:
        super().__init__(signature, partial(runner.call, closure, signature.type))
        self.runner = runner
        self.closure = closure


def _audit(run: Run) -> None:
    if damaged := run.context.damaged:
        raise InternalError(f"the run wrote outside a buffer, {damaged} time(s)")
    if leaked := len(run.blocks()):
        raise InternalError(f"the run leaked {leaked} object(s)")
