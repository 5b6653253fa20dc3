"""The callable interface that every engine gives a module."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from twinvm.base.errors import ArgumentError, MemoryLimitError
from twinvm.ir.module import Module
from twinvm.ir.values.data import Value
from twinvm.ir.values.signature import (
    Arguments,
    Signature,
    bind_arguments,
    entry_points,
    global_signature,
)


class Callee:
    """A program's function, or a closure that it returned, as a Python callable."""

    def __init__(self, signature: Signature, invoke: Callable[[Arguments], Value]) -> None:
        self.signature = signature
        self._invoke = invoke
        self._origin: tuple[Program, str] | None = None
        """The program and the name that give this, unless it is a closure."""

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        try:
            arguments = bind_arguments(self.signature, args, keywords)
        except MemoryError:
            raise MemoryLimitError("there is no memory to convert the arguments") from None
        return self._invoke(arguments)

    def __reduce__(self) -> tuple[object, ...]:
        if self._origin is None:
            advice = "pickle the program, and make the closure again where it is needed"
            raise ArgumentError("a closure that a program returned cannot be pickled", help=advice)
        return operator.getitem, self._origin

    def __repr__(self) -> str:
        return f"<twinvm function {self.signature}>"


class Program(ABC):
    """`program(...)` calls `@main`, and `program["f"](...)` calls `@f`, by position or by name."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._callees: dict[str, Callee] = {}

    @abstractmethod
    def _callee(self, name: str, signature: Signature) -> Callee:
        """The function `module.functions[name]`."""

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        return self["main"](*args, **keywords)

    def __getitem__(self, name: str) -> Callee:
        if name not in self._callees:
            signature = global_signature(self.module, str(name))
            callee = self._callee(signature.name[1:], signature)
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
        return iter(entry_points(self.module))

    @property
    def signature(self) -> Signature:
        """The signature of `@main`."""
        return global_signature(self.module, "main")

    def __repr__(self) -> str:
        return f"<twinvm {type(self).__name__} of {', '.join(f'@{name}' for name in self)}>"
