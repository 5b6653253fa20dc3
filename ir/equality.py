"""Whether two modules are the same program, spans and the names of local variables aside."""

from collections.abc import Mapping

import attrs
import numpy as np

from twinvm.base.source import NOWHERE, Span
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module
from twinvm.ir.nodes import Binding, Block, Clause, Constructor, DataType, Node, Var
from twinvm.ir.types import AdtType, FunctionType, Hole, TupleType

_STRUCTURES = (
    Node,
    Block,
    Binding,
    Clause,
    TupleType,
    FunctionType,
    AdtType,
    DataType,
    Constructor,
)
_ASIDE = ("span", "once")
"""Fields that do not bear on what a program computes, and that its text does not spell."""


def same_module(a: Module, b: Module) -> bool:
    return first_difference(a, b) is None


def first_difference(a: Module, b: Module) -> str | None:
    """Where and how the modules differ, in words, or None if they do not."""
    comparison = _Comparison()
    signatures = [
        {name: [p.name for p in f.params] for name, f in m.functions.items()} for m in (a, b)
    ]
    return (
        comparison.run(a.types, b.types)
        or comparison.run(*signatures)
        or comparison.run(a.functions, b.functions)
    )


class _Comparison:
    def __init__(self) -> None:
        self._partner: dict[Var, Var] = {}
        self._partnered: set[Var] = set()

    def run(self, a: object, b: object) -> str | None:
        pending: list[tuple[object, object, Span]] = [(a, b, NOWHERE)]
        while pending:
            a, b, span = pending.pop()
            span = a.span if isinstance(a, Node) and a.span != NOWHERE else span
            parts = self._parts(a, b)
            if parts is None:
                where = "" if span == NOWHERE else f"at {span}: "
                return f"{where}{_describe(a)} against {_describe(b)}"
            pending += [(left, right, span) for left, right in reversed(parts)]
        return None

    def _parts(self, a: object, b: object) -> list[tuple[object, object]] | None:
        """The pairs that remain to be compared, or None if `a` and `b` differ already."""
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            return [(a[key], b[key]) for key in a] if a.keys() == b.keys() else None
        if type(a) is not type(b):
            return None
        if isinstance(a, Var) and isinstance(b, Var):
            if a in self._partner or b in self._partnered:
                return [] if self._partner.get(a) is b else None
            self._partner[a] = b
            self._partnered.add(b)
            return [] if a.type == b.type else [(a.type, b.type)]
        if isinstance(a, tuple | list) and isinstance(b, tuple | list):
            return list(zip(a, b, strict=True)) if len(a) == len(b) else None
        if isinstance(a, _STRUCTURES):
            names = [field.name for field in attrs.fields(type(a)) if field.name not in _ASIDE]
            return [(getattr(a, name), getattr(b, name)) for name in names]
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return [] if _same_array(a, b) else None
        same = repr(a) == repr(b) if isinstance(a, float) else isinstance(a, Hole) or a == b
        return [] if same else None


def _same_array(a: Array, b: Array) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    same = a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")
    return bool(same.all() or (same | ((a != a) & (b != b))).all())


def _describe(value: object) -> str:
    match value:
        case Var(name):
            return f"%{name}" if name else "a temporary"
        case Node():
            return f"a {type(value).__name__}"
        case Mapping():
            return f"the names {sorted(value)}"
        case tuple() | list():
            return f"{len(value)} items"
    return str(value)
