"""Translates the expressions of one call of a kernel."""

import ast
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from twinvm.base.errors import TypeCheckError, suggest
from twinvm.custom.kernels.arithmetic import Arithmetic
from twinvm.custom.kernels.code import MAX_STATEMENTS, Code
from twinvm.custom.kernels.functions import Functions
from twinvm.custom.kernels.joins import LeftBehind, Restart, Unreadable
from twinvm.custom.kernels.source import KernelSource
from twinvm.custom.kernels.values import (
    BOOL,
    Refusal,
    Scalar,
    Trips,
    View,
    describe,
    is_number,
    kind_of,
    promoted,
)
from twinvm.ir import dims, dtypes
from twinvm.ir.builder.operators import OperatorName
from twinvm.ir.dims import DimExpr
from twinvm.ir.loops import nodes
from twinvm.ir.loops.nodes import Variable
from twinvm.ir.ops.catalogue import known_operators

BINARY = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "floor_mod",
    ast.Pow: "power",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
}
_ORDERINGS = {ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"}
_HYBRID_SCRIPT = {
    **{name: f"tw.{name}" for name in ("output_tensor", "parallel", "vectorize", "unroll")},
    **{name: f"np.{name}" for name in dtypes.IN_NUMPY},
    "allocate": "tw.scratch_tensor",
    "const_range": "tw.unroll",
}
"""The names that TVM's hybrid script has without an import, and ours for them."""


def cannot_call(node: ast.Call, function: object) -> tuple[str, str]:
    """A message and advice."""
    message = f"a kernel cannot call `{ast.unparse(node.func)}`"
    if function in (np.zeros, np.empty, np.zeros_like, np.empty_like):
        return message, "make a tensor with `tw.output_tensor` or `tw.scratch_tensor`"
    return message, "it may call scalar maths, `tw.op`, and functions marked `@tw.kernel`"


class Expressions:
    """`helper` gives the translation of a call of another kernel, or None for any other value."""

    def __init__(
        self,
        code: Code,
        functions: Functions,
        source: KernelSource,
        helper: Callable[[object, ast.Call], Callable[..., object] | None],
    ) -> None:
        self.variables: dict[str, object] = {}
        self._code = code
        self._functions = functions
        self._source = source
        self._helper = helper
        self._numbers = Arithmetic(code)

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        outer, self._code.span = self._code.span, self._source.span(node)
        try:
            yield
        except Refusal as refusal:
            raise TypeCheckError(refusal.message, self._code.span, refusal.help) from None
        self._code.span = outer

    def read(self, name: str) -> object:
        if name not in self._source.local_names:
            if name not in self._source.names:
                known = [*self._source.local_names, *self._source.names]
                raise Refusal(f"there is nothing named `{name}`", help=_spelling(name, known))
            return self._functions.adopted(self._source.names[name])
        value = self.variables.get(name, Unreadable(f"`{name}` may be read before it is assigned"))
        if isinstance(value, Unreadable):
            raise Refusal(value.message, help=value.advice)
        if isinstance(value, LeftBehind):
            value.plan.names[name] = None
            raise Restart
        return value

    def value(self, node: ast.expr) -> object:
        with self.at(node):
            return self._value(node)

    def condition(self, node: ast.expr) -> bool | Scalar:
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                parts = [partial(self.condition, part) for part in node.values]
                return self._lazily(isinstance(node.op, ast.And), parts)
            return self._numbers.truth(self._value(node))

    def place(self, node: ast.Subscript) -> object:
        """A subscript, without reading the element that it names."""
        container, name = self.value(node.value), ast.unparse(node.value)
        if isinstance(part := node.slice, ast.Slice):
            bounds: list[Any] = [
                each and self.value(each) for each in (part.lower, part.upper, part.step)
            ]
            if not isinstance(container, tuple) or not all(
                isinstance(b, int | None) for b in bounds
            ):
                raise Refusal("only a tuple can be sliced, and only at constant positions")
            return container[slice(bounds[0], bounds[1], bounds[2] or None)]
        index = self.value(node.slice)
        for each in index if isinstance(index, tuple) else (index,):
            container = self._functions.item(container, each, name)
        return container

    def _value(self, node: ast.expr) -> object:
        numbers = self._numbers
        match node:
            case ast.Constant(constant):
                return self._functions.adopted(constant)
            case ast.Name(name):
                return self.read(name)
            case ast.Tuple(items) | ast.List(items):
                return self._values(items)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript():
                return self._functions.loaded(self.place(node))
            case ast.BinOp(left, op, right):
                return self.binary(op, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return numbers.negation(self.condition(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(op, operand):
                name = "negative" if isinstance(op, ast.USub) else "bitwise_not"
                return numbers.unary(name, self.value(operand))
            case ast.BoolOp(op, parts):
                return self._either(isinstance(op, ast.And), parts)
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp():
                return self._choice(node)
        assert isinstance(node, ast.Call), node
        return self._call(node)

    def binary(self, op: ast.operator, a: object, b: object) -> object:
        if isinstance(op, ast.Add) and isinstance(a, tuple) and isinstance(b, tuple):
            return a + b
        items, times = (a, b) if isinstance(a, tuple) else (b, a)
        if isinstance(op, ast.Mult) and isinstance(items, tuple) and isinstance(times, int):
            if len(items) * times > MAX_STATEMENTS:
                raise Refusal("this tuple is too long", help="use a `tw.scratch_tensor`")
            return items * times
        return self._numbers.binary(BINARY[type(op)], a, b)

    def _values(self, items: Sequence[ast.expr]) -> tuple[object, ...]:
        values: list[object] = []
        for item in items:
            if not isinstance(item, ast.Starred):
                values.append(self.value(item))
            elif isinstance(spread := self.value(item.value), tuple):
                values += spread
            else:
                raise Refusal(f"only a tuple can be spread, found {describe(spread)}")
        return tuple(values)

    def _attribute(self, owner: object, name: str) -> object:
        known: dict[str, Any]
        if isinstance(owner, View):
            shape, dtype = owner.shape, np.dtype(owner.buffer.type.dtype)
            known = {
                "shape": shape,
                "dtype": dtype,
                "ndim": len(shape),
                "size": dims.product(shape),
            }
        elif isinstance(owner, Scalar):
            known = {"dtype": np.dtype(owner.operand.dtype)}
        elif not isinstance(owner, Trips | DimExpr | tuple) and hasattr(owner, name):
            return self._functions.adopted(getattr(owner, name))
        else:
            known = dict.fromkeys(
                dir(owner) if isinstance(owner, ModuleType | OperatorName) else ()
            )
        if name not in known:
            is_module = isinstance(owner, ModuleType)
            advice = _spelling(name, known) if is_module else suggest(name, known)
            raise Refusal(f"{describe(owner)} has no `{name}` in a kernel", help=advice)
        return known[name]

    def _call(self, node: ast.Call) -> object:
        function = self.value(node.func)
        translate = self._helper(function, node) or self._functions.find(function)
        if translate is None:
            message, advice = cannot_call(node, function)
            raise Refusal(message, help=advice)
        args = self._values(node.args)
        keywords = {str(each.arg): self.value(each.value) for each in node.keywords}
        try:
            inspect.signature(translate).bind(*args, **keywords)
        except TypeError as error:
            raise Refusal(f"`{ast.unparse(node.func)}` cannot be called so: {error}") from None
        return translate(*args, **keywords)

    def _comparison(self, node: ast.Compare) -> object:
        operands = [self.value(node.left)]

        def step(op: ast.cmpop, right: ast.expr) -> object:
            operands.append(self.value(right))
            return self._compare(op, *operands[-2:])

        pairs = zip(node.ops, node.comparators, strict=True)
        return self._lazily(True, [partial(step, *pair) for pair in pairs])

    def _compare(self, op: ast.cmpop, a: object, b: object) -> object:
        if type(op) in _ORDERINGS:
            return self._numbers.compare(_ORDERINGS[type(op)], a, b)
        found: object
        if isinstance(op, ast.In | ast.NotIn):
            if not isinstance(b, tuple):
                raise Refusal(f"`in` needs a tuple, found {describe(b)}")
            found = False
            for each in b:
                found = self._numbers.binary("bitwise_or", found, self._equal(a, each))
        elif isinstance(op, ast.Is | ast.IsNot):
            if a is not None and b is not None:
                raise Refusal("in a kernel, `is` only compares with `None`")
            found = a is b
        elif isinstance(op, ast.NotEq) and is_number(a) and is_number(b):
            return self._numbers.compare("not_equal", a, b)
        else:
            found = self._equal(a, b)
        return found if isinstance(op, ast.Eq | ast.In | ast.Is) else self._numbers.negation(found)

    def _equal(self, a: object, b: object) -> object:
        if isinstance(a, tuple) and isinstance(b, tuple):
            pairs = [partial(self._equal, *pair) for pair in zip(a, b, strict=False)]
            return len(a) == len(b) and self._lazily(True, pairs)
        if (is_number(a) and is_number(b)) or isinstance(a, View) or isinstance(b, View):
            return self._numbers.compare("equal", a, b)
        return not (is_number(a) or is_number(b)) and bool(a == b)

    def _either(self, is_and: bool, parts: Sequence[ast.expr]) -> object:
        """`and` or `or` as a value. Python would give one of the operands, not a bool."""

        def checked(value: object) -> object:
            if kind_of(value) != BOOL:
                raise Refusal("`and` and `or` need bools here", help="write `a if a else b`")
            return value

        first = self.value(parts[0])
        if len(parts) == 1:
            return first
        if not isinstance(first, Scalar | DimExpr | View):
            return self._either(is_and, parts[1:]) if bool(first) == is_and else first
        rest = partial(self._either, is_and, parts[1:])
        return self._lazily(is_and, [lambda: checked(first), lambda: checked(rest())])

    def _lazily(self, is_and: bool, parts: Sequence[Callable[[], object]]) -> bool | Scalar:
        """`and` or `or`. A part that cannot fail is computed anyway, which keeps loops simple."""
        code, numbers = self._code, self._numbers
        first = numbers.truth(parts[0]()) if parts else is_and
        if len(parts) <= 1 or first is (not is_and):
            return first
        if isinstance(first, bool):
            return self._lazily(is_and, parts[1:])
        with code.conditional() as statements:
            rest = numbers.operand(self._lazily(is_and, parts[1:]))
        if _is_harmless(statements):
            code.extend(statements)
            return numbers.function(
                "logical_and" if is_and else "logical_or", [first, Scalar(rest)]
            )
        result = code.variable(first.operand, "bool")
        arm = (*statements, nodes.Assign(result, rest))
        code.add(nodes.If(first.operand, *((arm, ()) if is_and else ((), arm))))
        return Scalar(result)

    def _choice(self, node: ast.IfExp) -> object:
        code, condition = self._code, self.condition(node.test)
        if isinstance(condition, bool):
            return self.value(node.body if condition else node.orelse)
        arms, values = [], []
        for part in (node.body, node.orelse):
            with code.conditional() as statements:
                values.append(self._functions.loaded(self.value(part)))
            arms.append(statements)
        if all(map(_is_harmless, arms)):
            code.extend(arms[0] + arms[1])
            return self._numbers.choice(condition, *values)
        kind = promoted(map(kind_of, values))
        result = Variable(kind.dtype)
        for arm, value in zip(arms, values, strict=True):
            with code.aside() as assignment:
                code.assign(result, self._numbers.operand(value, kind.dtype))
            arm += assignment
        code.add(nodes.If(condition.operand, *map(tuple, arms)))
        return Scalar(result, kind.weak)


def _spelling(name: str, known: Iterable[str]) -> str | None:
    if name in _HYBRID_SCRIPT:
        return f"write `{_HYBRID_SCRIPT[name]}`"
    if name in known_operators():
        return f"write `tw.op.{name}`"
    return f"write `math.{name}`" if hasattr(math, name) else suggest(name, known)


def _is_harmless(statements: Sequence[nodes.Statement]) -> bool:
    return all(isinstance(each, nodes.Compute | nodes.Index) for each in statements)
