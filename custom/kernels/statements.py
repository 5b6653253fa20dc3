"""Translates the statements of one call of a kernel. Helpers are inlined."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence

import attrs

from twinvm.base.errors import RunError, TypeCheckError
from twinvm.custom.kernels import markers
from twinvm.custom.kernels.arithmetic import Arithmetic
from twinvm.custom.kernels.clearing import clear_by_rows
from twinvm.custom.kernels.code import Code, Counter
from twinvm.custom.kernels.expressions import Expressions
from twinvm.custom.kernels.functions import Functions
from twinvm.custom.kernels.joins import Join, JoinPlan, JoinPlans, Unreadable
from twinvm.custom.kernels.races import Access, first_conflict
from twinvm.custom.kernels.source import KernelSource, assigned_names
from twinvm.custom.kernels.values import Refusal, Trips, View, describe
from twinvm.ir import dims
from twinvm.ir.loops import nodes
from twinvm.ir.loops.nodes import Spread, Statement
from twinvm.ir.ops.custom_calls import Assertion

_RESULT = "return"
_SPREADS: dict[object, Spread] = {markers.parallel: Spread.THREADS, markers.vectorize: Spread.LANES}


@attrs.define
class _Exit:
    """Where `break`, `continue` or `return` goes."""

    region: str
    join: Join
    is_taken: bool = False

    def around(self, statements: Sequence[Statement]) -> tuple[Statement, ...]:
        return (nodes.Region(self.region, tuple(statements)),) if self.is_taken else (*statements,)


@attrs.frozen
class _Loop:
    broken: _Exit
    continued: _Exit
    is_parallel: bool


class Frame:
    """Methods that translate statements tell whether control can get past them."""

    def __init__(
        self,
        code: Code,
        functions: Functions,
        plans: JoinPlans,
        source: KernelSource,
        callers: tuple[tuple[KernelSource, ast.Call], ...] = (),
    ) -> None:
        self._code = code
        self._functions = functions
        self._plans = plans
        self._source = source
        self._callers = callers
        self._numbers = Arithmetic(code)
        self._scope = Expressions(code, functions, source, self._helper)
        self._loops: list[_Loop] = []
        self._depth = code.depth
        self._result: object = None
        plan = self._plan(source.tree)
        plan.names[_RESULT] = None
        self._returned = _Exit(code.name("call"), Join(code, plan))

    def run(self, arguments: dict[str, object]) -> object:
        self._scope.variables = arguments
        with self._scope.at(self._source.tree), self._code.aside() as statements:
            if self._block(self._source.tree.body):
                self._return(None)
        self._code.extend(self._returned.around(statements))
        self._code.depth = self._depth
        return self._returned.join.values([]).get(_RESULT, self._result)

    def _plan(self, node: ast.stmt) -> JoinPlan:
        return self._plans.setdefault((self._callers, node), JoinPlan())

    def _helper(self, function: object, call: ast.Call) -> Callable[..., object] | None:
        source = getattr(function, "_source", None)
        if not isinstance(source, KernelSource):
            return None
        callers = (*self._callers, (self._source, call))
        if any(source is caller for caller, _ in callers):
            raise Refusal(f"the kernel `{source.name}` cannot call itself")

        def inline(*args: object, **keywords: object) -> object:
            signature = inspect.signature(source.function)
            try:
                given = signature.bind(*args, **keywords).arguments
            except TypeError as error:
                raise Refusal(f"`{source.name}` cannot be called so: {error}") from None
            defaults = {
                k: self._functions.adopted(p.default) for k, p in signature.parameters.items()
            }
            return Frame(self._code, self._functions, self._plans, source, callers).run(
                defaults | given
            )

        return inline

    def _block(self, statements: Sequence[ast.stmt]) -> bool:
        return all(map(self._statement, statements))

    def _statement(self, node: ast.stmt) -> bool:
        scope = self._scope
        with scope.at(node):
            self._code.spend()
            match node:
                case ast.Assign(targets, value):
                    assigned = scope.value(value)
                    for target in targets:
                        self._assign(target, assigned)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, scope.value(value))
                case ast.AugAssign():
                    self._update(node)
                case ast.Expr(value):
                    scope.value(value)
                case ast.Assert():
                    self._assert(node)
                case ast.If():
                    return self._if(node)
                case ast.For():
                    return self._for(node)
                case ast.While():
                    return self._while(node)
                case ast.Return(value):
                    return self._return(value and scope.value(value))
                case ast.Break():
                    self._require_serial("`break`", self._loops[-1:])
                    return self._leave(self._loops[-1].broken, scope.read)
                case ast.Continue():
                    return self._leave(self._loops[-1].continued, scope.read)
        return True

    # Assignments

    def _assign(self, target: ast.expr, value: object) -> None:
        with self._scope.at(target):
            match target:
                case ast.Name(name):
                    self._scope.variables[name] = value
                case ast.Subscript():
                    self._code.write(self._element(target), self._numbers.operand(value))
                case ast.Tuple(targets) | ast.List(targets):
                    if not isinstance(value, tuple) or len(value) != len(targets):
                        raise Refusal(f"{describe(value)} cannot be unpacked into {len(targets)}")
                    for pair in zip(targets, value, strict=True):
                        self._assign(*pair)

    def _update(self, node: ast.AugAssign) -> None:
        scope, target = self._scope, node.target
        if isinstance(target, ast.Subscript):
            with scope.at(target):
                old = self._code.read(element := self._element(target))
            new = self._numbers.operand(scope.binary(node.op, old, scope.value(node.value)))
            with scope.at(target):
                self._code.write(element, new)
        elif isinstance(current := scope.value(target), View):
            raise Refusal("a whole tensor cannot be updated", help="a scalar one is `out[()]`")
        else:
            self._assign(target, scope.binary(node.op, current, scope.value(node.value)))

    def _element(self, target: ast.Subscript) -> View:
        element, name = self._scope.place(target), ast.unparse(target.value)
        if not isinstance(element, View) or not element.writable:
            advice = "write to a tensor from `tw.output_tensor` or `tw.scratch_tensor`"
            raise Refusal(f"`{name}` is read-only", help=advice)
        if element.shape:
            raise Refusal(f"this is {describe(element)}, not one element of `{name}`")
        return element

    def _assert(self, node: ast.Assert) -> None:
        """One on sizes alone is checked with the call's types, or else before the kernel runs."""
        code, condition = self._code, self._scope.condition(node.test)
        said = node.msg and self._scope.value(node.msg)
        text = f"`{ast.unparse(node.test)}`" + (f" ({said})" if isinstance(said, str) else "")
        if condition is True:
            return
        if condition is False and not code.depth:
            raise Refusal(f"`{self._source.name}` needs {text}")
        operand = self._numbers.operand(condition)
        meaning = code.conditions.when(operand, True)
        if (
            meaning.is_exact
            and not code.depth
            and code.sizes.issuperset(dims.symbols_of(*meaning.facts))
        ):
            code.assertions.append(Assertion(meaning.facts, text, code.span))
        else:
            failure = nodes.Fail(code.failure(RunError, f"the assertion {text} does not hold"))
            code.add(nodes.If(operand, (), (failure,)))

    # Control

    def _leave(self, exit_: _Exit, read: Callable[[str], object]) -> bool:
        exit_.join.arrive(read)
        exit_.is_taken = True
        self._code.add(nodes.Leave(exit_.region))
        return False

    def _return(self, value: object) -> bool:
        self._require_serial("`return`", self._loops)
        if self._code.depth == self._depth:
            self._result = value
            return False
        self._code.depth += 1  # What follows is reached only if this return was not.
        return self._leave(self._returned, lambda _: value)

    def _require_serial(self, what: str, loops: list[_Loop]) -> None:
        if any(loop.is_parallel for loop in loops):
            raise Refusal(f"{what} cannot end a parallel loop, whose trips run in any order")

    def _if(self, node: ast.If) -> bool:
        scope, condition = self._scope, self._scope.condition(node.test)
        if isinstance(condition, bool):
            return self._block(node.body if condition else node.orelse)
        before, join = scope.variables, Join(self._code, self._plan(node))
        arms, is_passed = [], False
        for arm in (node.body, node.orelse):
            scope.variables = dict(before)
            with self._code.conditional() as statements:
                if self._block(arm):
                    join.arrive(scope.read)
                    is_passed = True
            arms.append(tuple(statements))
        self._code.add(nodes.If(condition.operand, *arms))
        scope.variables = before | join.values(assigned_names(node))
        return is_passed

    def _enter(self, node: ast.For | ast.While, is_parallel: bool = False) -> _Loop:
        join = Join(self._code, self._plan(node))
        join.arrive(self._scope.read)
        broken, continued = (_Exit(self._code.name(name), join) for name in ("loop", "trip"))
        self._loops.append(_Loop(broken, continued, is_parallel))
        return self._loops[-1]

    def _inside(self, loop: _Loop, node: ast.stmt, *, copied: bool) -> dict[str, object]:
        """The variables that a loop assigns, as they are at the start of a trip or after all."""
        names = assigned_names(node)
        if not loop.is_parallel:
            return loop.broken.join.values(names, copied=copied)
        advice = "keep one result per trip in a tensor, and combine them in a `range` loop"
        message = "`{}` is assigned in a parallel loop, so it cannot be carried from trip to trip"
        return {name: Unreadable(message.format(name), advice) for name in names}

    def _while(self, node: ast.While) -> bool:
        code, scope, loop = self._code, self._scope, self._enter(node)
        before, forever = scope.variables, code.variable(True, "bool")
        with code.conditional() as body:
            scope.variables = before | self._inside(loop, node, copied=True)
            if (condition := scope.condition(node.test)) is not True:
                loop.broken.is_taken = True
                leave = nodes.Leave(loop.broken.region)
                code.add(nodes.If(self._numbers.operand(condition), (), (leave,)))
            if self._block(node.body):
                loop.continued.join.arrive(scope.read)
        code.extend(loop.broken.around([nodes.While(forever, loop.continued.around(body))]))
        scope.variables = before | self._inside(self._loops.pop(), node, copied=False)
        return loop.broken.is_taken

    def _for(self, node: ast.For) -> bool:
        trips = self._functions.trips(self._scope.value(node.iter))
        jumps = any(isinstance(each, ast.Break | ast.Continue) for each in ast.walk(node))
        if trips.marker is not markers.unroll or not isinstance(trips.count, int) or jumps:
            self._counted_loop(node, trips)
            return True
        for trip in range(trips.count):
            self._assign(node.target, trips.item(trip))
            if not self._block(node.body):
                return False
        return True

    def _counted_loop(self, node: ast.For, trips: Trips) -> None:
        code, scope, spread = self._code, self._scope, _SPREADS.get(trips.marker)
        stop, before = self._functions.count(trips), scope.variables
        loop = self._enter(node, spread is Spread.THREADS)
        first_symbol, first_access, old = len(code.symbols), len(code.accesses), set(code.writable)
        code.counters.append(Counter(symbol := code.name("i"), stop, spread))
        with code.conditional() as body:
            scope.variables = before | self._inside(loop, node, copied=True)
            self._assign(node.target, trips.item(dims.symbol(symbol)))
            if self._block(node.body):
                loop.continued.join.arrive(scope.read)
        counter = code.counters.pop()
        shared = [each for each in code.accesses[first_access:] if each.buffer in old]
        if spread and (
            conflict := first_conflict(shared, symbol, set(code.symbols[first_symbol:]))
        ):
            if loop.is_parallel:
                raise _race(*conflict)
            spread = None
        if self._plan(node).names or (not loop.is_parallel and len(code.writable) > len(old)):
            spread = None
        if not code.depth and not loop.broken.is_taken and spread is not Spread.LANES:
            body[:0] = clear_by_rows(code, counter, tuple(body), first_access)
        counted = nodes.For(symbol, 0, stop, loop.continued.around(body), spread=spread)
        code.extend(loop.broken.around([counted]))
        scope.variables = before | self._inside(self._loops.pop(), node, copied=False)


def _race(write: Access, other: Access) -> TypeCheckError:
    action = "write" if other.writes else "read"
    where = "too" if other is write else f"at line {other.span.line}"
    return TypeCheckError(
        f"the trips of a parallel loop might conflict: one writes this element, and another "
        f"may {action} it {where}",
        write.span,
        "give each trip elements of its own, as in `out[i, j]` or `out[2 * i + 1]`, or use `range`",
    )
