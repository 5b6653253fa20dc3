"""The callable interface that every engine gives a module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from twinvm.base.errors import MemoryLimitError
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

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        try:
            arguments = bind_arguments(self.signature, args, keywords)
        except MemoryError:
            raise MemoryLimitError("there is no memory to convert the arguments") from None
        return self._invoke(arguments)

    def __repr__(self) -> str:
        return f"<twinvm function {self.signature}>"


class Program(ABC):
    """`program(...)` calls `@main`, and `program["f"](...)` calls `@f`, by position or by name."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._callees: dict[str, Callee] = {}

    @abstractmethod
    def _callee(self, name: str, signature: Signature) -> Callee:
        """The function `module.functions[name]`. It is asked for once."""

    def __call__(self, /, *args: object, **keywords: object) -> Value:
        return self["main"](*args, **keywords)

    def __getitem__(self, name: str) -> Callee:
        if name not in self._callees:
            signature = global_signature(self.module, str(name))
            self._callees[name] = self._callee(signature.name[1:], signature)
        return self._callees[name]

    def __iter__(self) -> Iterator[str]:
        """The names of the functions that can be called."""
        return iter(entry_points(self.module))

    @property
    def signature(self) -> Signature:
        """The signature of `@main`."""
        return global_signature(self.module, "main")

    def __repr__(self) -> str:
        return f"<twinvm {type(self).__name__} of {', '.join(f'@{name}' for name in self)}>"
