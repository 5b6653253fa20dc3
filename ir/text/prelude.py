"""Hands out the prelude's definitions. Each function is parsed when a program first mentions it."""

import threading
from collections.abc import Mapping
from functools import cache
from importlib import resources

from twinvm.base.host import hold_across_forks
from twinvm.ir.nodes import DataType, Function
from twinvm.ir.text.namespace import Definitions, Namespace
from twinvm.ir.text.read_definitions import DefinitionReader
from twinvm.ir.text.scanner import Scanner
from twinvm.ir.types import PRELUDE

# Nodes compare by identity, so threads that race to read one must all be given the same.
_lock = threading.RLock()
hold_across_forks(_lock)


def _reader() -> DefinitionReader:
    with _lock:
        return _first_reader()


@cache
def _first_reader() -> DefinitionReader:
    text = resources.files(__package__).joinpath("prelude.relay").read_text("utf-8")
    reader = DefinitionReader(Scanner(text, PRELUDE), Namespace(), PRELUDE)
    reader.namespace.add_types(reader.types)  # Lists in brackets need `prelude.List`.
    return reader


def prelude_types() -> Mapping[str, DataType]:
    """The data types, by their names in a module, such as `types.LIST`."""
    return _reader().types


def prelude_names() -> tuple[str, ...]:
    """The names that the functions have in a module, each starting with `PRELUDE`."""
    return _reader().function_names


def prelude_function(name: str) -> Function:
    with _lock:
        return _first_reading(name)


@cache
def _first_reading(name: str) -> Function:
    return _reader().function(name)


def prelude_namespace() -> Namespace:
    """A new one, for the caller to add to."""
    own = _prelude_namespace()
    return Namespace(dict(own.functions), dict(own.types), dict(own.constructors))


@cache
def _prelude_namespace() -> Namespace:
    namespace = Namespace()
    namespace.add_functions(prelude_names())
    namespace.add_types(prelude_types())
    return namespace


def namespace_of(module: Definitions) -> Namespace:
    """The prelude's names, with those of `module` over them."""
    namespace = prelude_namespace()
    names = (*module.functions, *module.generics)
    namespace.add_functions(name for name in names if not name.startswith(PRELUDE))
    namespace.add_types({k: each for k, each in module.types.items() if not k.startswith(PRELUDE)})
    return namespace
