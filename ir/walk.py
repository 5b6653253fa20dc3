"""The one traversal of the IR. It finds a node's parts in its fields, so new nodes just work.

Straight-line code is walked in a loop. Only nested blocks recurse, and they are at most
`MAX_NESTING` deep.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim, DimExpr
from twinvm.ir.nodes import (
    Ascribe,
    Atom,
    Binding,
    Block,
    Clause,
    Constant,
    Expr,
    Function,
    Global,
    Instance,
    Match,
    Measure,
    OpCall,
    Pattern,
    PrimCall,
    Var,
    Wildcard,
)
from twinvm.ir.symbol_names import ANY_NAME, PositionName
from twinvm.ir.types import type_symbols

E = TypeVar("E", bound=Expr)
ATOMS = (Var, Constant, Global, Instance)
_PLAIN_CALLS = (OpCall, PrimCall)
"""Most of any program, and so worth not searching field by field."""

_PART_NAMES: dict[type, list[str]] = {}


def _part_names(kind: type[Expr]) -> list[str]:
    """The fields that may hold operands, blocks or dimensions. Parameters are binders, not uses."""
    if kind not in _PART_NAMES:
        _PART_NAMES[kind] = [f.name for f in attrs.fields(kind) if f.name not in ("span", "params")]
    return _PART_NAMES[kind]


def _collect(value: object, wanted: type | tuple[type, ...], found: list[Any]) -> None:
    if isinstance(value, wanted):
        found.append(value)
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _collect(item, wanted, found)
    elif isinstance(value, Clause):
        _collect(value.body, wanted, found)


def _parts(expr: Expr, wanted: type | tuple[type, ...]) -> list[Any]:
    found: list[Any] = []
    for name in _part_names(type(expr)):
        _collect(getattr(expr, name), wanted, found)
    return found


def _mapped(value: Any, wanted: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    if isinstance(value, wanted):
        return change(value)
    if isinstance(value, tuple):
        items = tuple([_mapped(item, wanted, change) for item in value])
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, dict) and wanted is DimExpr:
        return {key: _mapped(item, wanted, change) for key, item in value.items()}
    if isinstance(value, Clause) and wanted is Block:
        return Clause(value.pattern, change(value.body))
    return value


def _map_parts(expr: E, wanted: type | tuple[type, ...], change: Callable[[Any], Any]) -> E:
    changed = {}
    for name in _part_names(type(expr)):
        old = getattr(expr, name)
        if (new := _mapped(old, wanted, change)) is not old:
            changed[name] = new
    return attrs.evolve(expr, **changed) if changed else expr


def operands(expr: Expr) -> list[Atom]:
    """The atoms that `expr` reads itself, in order, leaving out those in its blocks."""
    if isinstance(expr, _PLAIN_CALLS):
        return list(expr.args)
    return [expr] if isinstance(expr, ATOMS) else _parts(expr, ATOMS)


def blocks(expr: Expr) -> list[Block]:
    return [] if isinstance(expr, _PLAIN_CALLS) else _parts(expr, Block)


def map_operands(expr: Expr, change: Callable[[Atom], Atom]) -> Expr:
    return change(expr) if isinstance(expr, ATOMS) else _map_parts(expr, ATOMS, change)


def map_blocks(expr: E, change: Callable[[Block], Block]) -> E:
    return expr if isinstance(expr, _PLAIN_CALLS) else _map_parts(expr, Block, change)


def substitute_dims(expr: E, values: Mapping[str, Dim]) -> E:
    """Replace symbols in the attributes, arguments and messages of `expr`, but not in types."""
    # In a `newshape` the numbers up to 0 are codes, which a size must never turn into.
    has_codes = isinstance(expr, OpCall) and "newshape" in expr.attributes

    def substituted(dim: DimExpr) -> Dim:
        size = dims.substitute(dim, values)
        is_like_a_code = has_codes and isinstance(size, int) and size <= 0
        return DimExpr(dims.terms(size)) if is_like_a_code else size

    return _map_parts(expr, DimExpr, substituted)


def formulas_read(expr: Expr) -> list[DimExpr]:
    """The symbolic dimensions in the attributes, arguments and messages of `expr`."""
    return _parts(expr, DimExpr)


def symbols_read(expr: Expr) -> tuple[str, ...]:
    """The symbols in the attributes, arguments and messages of `expr`, or in the type it checks."""
    if isinstance(expr, Ascribe):
        names = type_symbols(expr.type)
        return tuple(name for name in names if name != ANY_NAME and name not in expr.binds)
    names = dims.symbols_of(*formulas_read(expr))
    return tuple(name for name in names if not isinstance(name, PositionName))


def symbols_bound(expr: Expr) -> tuple[str, ...]:
    if isinstance(expr, Measure):
        return (expr.symbol,)
    return expr.binds if isinstance(expr, Ascribe) else ()


def pattern_vars(pattern: Pattern) -> Iterator[Var]:
    if isinstance(pattern, Var):
        yield pattern
    elif not isinstance(pattern, Wildcard):
        for field in pattern.fields:
            yield from pattern_vars(field)


def map_pattern_vars(pattern: Pattern, change: Callable[[Var], Var]) -> Pattern:
    if isinstance(pattern, Var):
        return change(pattern)
    if isinstance(pattern, Wildcard):
        return pattern
    fields = tuple([map_pattern_vars(field, change) for field in pattern.fields])
    return attrs.evolve(pattern, fields=fields)


def all_bindings(block: Block) -> Iterator[Binding]:
    """Every binding in `block` and the blocks inside it, outer ones first."""
    pending = [block]
    while pending:
        for binding in pending.pop().bindings:
            yield binding
            pending.extend(blocks(binding.value))


def atoms_read(expr: Expr) -> Iterator[Atom]:
    """Every atom that `expr` or a block inside it reads, once per use."""
    pending = [expr]
    while pending:
        current = pending.pop()
        yield from operands(current)
        for block in blocks(current):
            yield block.result
            pending.extend(binding.value for binding in reversed(block.bindings))


def mentioned(atom: Atom) -> Var | Global | Constant:
    """The function that `atom` is an instance of, or else `atom`."""
    return atom.function if isinstance(atom, Instance) else atom


def globals_mentioned(function: Function) -> Iterator[str]:
    return (each.name for each in map(mentioned, atoms_read(function)) if isinstance(each, Global))


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` reads and does not bind, each once, in a stable order."""
    bound = set(_binders(expr))
    for block in blocks(expr):
        for binding in all_bindings(block):
            bound.add(binding.var)
            bound.update(_binders(binding.value))
    read = map(mentioned, atoms_read(expr))
    return list(dict.fromkeys(var for var in read if isinstance(var, Var) and var not in bound))


def _binders(expr: Expr) -> Iterable[Var]:
    if isinstance(expr, Match):
        return [var for clause in expr.clauses for var in pattern_vars(clause.pattern)]
    return expr.params if isinstance(expr, Function) else ()
