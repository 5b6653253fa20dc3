"""One call from Python, from its converted arguments to its result or error."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from twinvm.base.errors import Error, MemoryLimitError
from twinvm.ir.module import Module
from twinvm.ir.types import FunctionType
from twinvm.ir.values.conversion import Callback, concrete_type
from twinvm.ir.values.data import Value
from twinvm.ir.values.program import Callee
from twinvm.ir.values.signature import Arguments, Signature, closure_signature
from twinvm.vm.boundary.audit import audit
from twinvm.vm.boundary.failures import Site, limit_error
from twinvm.vm.boundary.frozen import Frozen
from twinvm.vm.boundary.settings import LoadedSettings, RunOptions
from twinvm.vm.boundary.tier import Tier
from twinvm.vm.boundary.values import Crossing
from twinvm.vm.bytecode.operands import is_counted
from twinvm.vm.runtime.layout import Status
from twinvm.vm.runtime.loaded import runtime
from twinvm.vm.runtime.run import EndedError, Run

T = TypeVar("T")

_UNLIMITED = (1 << 63) - 1


class Runner:
    """A tier with its options. Every callable that a program gives out keeps this alive."""

    def __init__(self, module: Module, tier: Tier, options: RunOptions) -> None:
        self.module = module
        self.tier = tier
        self.options = options
        self.settings = LoadedSettings(tier, options)

    def call_function(self, name: str, type_: FunctionType, arguments: Arguments) -> Value:
        return self.call(self.closure_of(name, arguments.symbols), type_, arguments)

    def call(self, closure: Frozen, type_: FunctionType, arguments: Arguments) -> Value:
        return self.in_a_run(partial(self._call, closure, type_, arguments))

    def closure_of(self, name: str, symbols: Mapping[str, int]) -> Frozen:
        sizes = [symbols[symbol] for symbol in self.module.functions[name].dim_params]
        return Frozen(self.tier.interface.tag(name), sizes)

    def in_a_run(self, work: Callable[[Crossing], T]) -> T:
        """`work`, on a heap that is freed after it. The memory limit holds from `enter` on."""
        started = False

        def body(context: int) -> T:
            nonlocal started
            started = True
            run = Run(context)
            run.context.settings.memory_limit = _UNLIMITED
            try:
                return work(Crossing(run, self.tier.interface, self))
            except EndedError:
                raise self.error_of(run) from None

        try:
            result: T = runtime().with_context(self.settings.address, body)
        except MemoryError:
            if started:  # It may be a callback's, and must come out intact.
                raise
            raise MemoryLimitError("there is no memory for the run's stack") from None
        return result

    def enter(self, crossing: Crossing, closure: Frozen, args: Sequence[int], lent: object) -> int:
        """Run the program. `lent` keeps alive the arrays that `args` borrow."""
        run = crossing.run
        run.borrowed = (closure, lent, crossing.closures, self.settings)
        run.context.settings.memory_limit = self.settings.memory_limit + run.context.used
        return self.tier.call(crossing, closure.address, args)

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

    def _call(
        self, closure: Frozen, type_: FunctionType, given: Arguments, crossing: Crossing
    ) -> Value:
        run = crossing.run
        args = crossing.inward(given.values, type_.params, run.borrow_array)
        word = self.enter(crossing, closure, args, given)
        result_type = concrete_type(type_.result, given.symbols)
        (result,) = crossing.results([word], [result_type], last=True)
        if self.options.poison is not None:
            if is_counted(result_type):
                run.release(word)
            audit(run)
        return result


class _Returned(Callee):
    """A closure that the program made."""

    def __init__(self, runner: Runner, closure: Frozen, signature: Signature) -> None:
        super().__init__(signature, partial(runner.call, closure, signature.type))
        self.runner = runner
        self.closure = closure
