"""The callable interface that every engine gives a module."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import attrs

from twinvm.base.cancellation import cancellable
from twinvm.base.errors import ArgumentError
from twinvm.ir.module import Module
from twinvm.ir.types import Type
from twinvm.ir.values.carrier import Carrier
from twinvm.ir.values.data import Value
from twinvm.ir.values.evident import CALLER, argument_types, calling_module
from twinvm.ir.values.routes import Route
from twinvm.ir.values.signature import (
    Arguments,
    Signature,
    arrange_arguments,
    bind_arguments,
    global_signature,
    has_one_type,
    own_functions,
    written_signature,
)

_INSTANCES_KEPT = 64


class Callee:
    """A program's function, or a closure that it returned, as a Python callable."""

    def __init__(self, signature: Signature, invoke: Callable[[Arguments], Value]) -> None:
        self.signature = signature
        self._invoke = invoke
        self._origin: tuple[Program, str] | None = None
        """The program and the name that give this, unless it is a closure."""

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        return self._invoke(bind_arguments(self.signature, args, keywords))

    async def call_async(self, /, *args: object, **keywords: object) -> Value:
        """The same call on another thread. Cancelling it stops the run."""
        return await cancellable(partial(self, *args, **keywords))

    def __reduce__(self) -> tuple[object, ...]:
        if self._origin is None:
            advice = "pickle the program, and make the closure again where it is needed"
            raise ArgumentError("a closure that a program returned cannot be pickled", help=advice)
        return operator.getitem, self._origin

    def __repr__(self) -> str:
        return f"<twinvm function {self.signature}>"


class _GenericCallee(Callee):
    """Checks and prepares its function anew for each combination of types that it is given."""

    def __init__(self, signature: Signature, program: Program, typed: Callee | None) -> None:
        self.signature = signature
        self._typed = typed
        """The function at the type that the program's own calls give it, if they give just one."""
        self._instance = lru_cache(_INSTANCES_KEPT)(partial(_instance, program, signature))

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        given = arrange_arguments(self.signature, args, keywords)
        if self._typed and _accepts(self._typed.signature, given):
            return self._typed(*given)
        written = self.signature.module.generics.get(self.signature.name[1:])
        signature = attrs.evolve(self.signature, type=written.type) if written else self.signature
        return self._instance(argument_types(signature, given))(*given)


def _accepts(signature: Signature, args: Sequence[object]) -> bool:
    try:
        bind_arguments(signature, args, {})
    except ArgumentError:
        return False
    return True


def _instance(program: Program, generic: Signature, types: tuple[Type, ...]) -> Callee:
    module = calling_module(generic, types)
    signature = attrs.evolve(global_signature(module, CALLER), name=generic.name)
    return program._running(module)._callee(CALLER, signature)


class Program(ABC):
    """`program(...)` calls `@main`, and `program["f"](...)` calls `@f`, by position or by name."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._callees: dict[str, Callee] = {}

    @abstractmethod
    def _callee(self, name: str, signature: Signature) -> Callee:
        """The function `module.functions[name]`."""

    def _running(self, module: Module) -> Program:
        """`module` on this engine, with these options."""
        raise ArgumentError("this engine cannot call generic functions")

    def _carrier(self, route: Route) -> Carrier:
        """What keeps the state of a stream."""
        raise ArgumentError("this engine cannot run a stream")

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        return self["main"](*args, **keywords)

    async def call_async(self, /, *args: object, **keywords: object) -> Value:
        """Call `@main` on another thread. Cancelling it stops the run."""
        return await self["main"].call_async(*args, **keywords)

    def __getitem__(self, name: str) -> Callee:
        if name not in self._callees:
            signature = written_signature(self.module, str(name))
            own = signature.name[1:]
            callee = self._callee(own, signature) if has_one_type(self.module, own) else None
            if not callee or own in self.module.generics:
                callee = _GenericCallee(signature, self._uncached(), callee)
            callee._origin = (self._uncached(), name)
            self._callees.setdefault(name, callee)
        return self._callees[name]

    def _uncached(self) -> Program:
        """A twin for a function to refer to. A cycle would delay the unloading of the code."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _callees={})
        return twin

    def __iter__(self) -> Iterator[str]:
        """The names of the functions that can be called."""
        return iter(own_functions(self.module))

    @property
    def signature(self) -> Signature:
        """The signature of `@main`."""
        return written_signature(self.module, "main")

    def __repr__(self) -> str:
        return f"<twinvm {type(self).__name__} of {', '.join(f'@{name}' for name in self)}>"
