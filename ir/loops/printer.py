"""Loop IR as text, for people to read."""

from collections.abc import Iterator

from twinvm.ir.dims import Dim
from twinvm.ir.loops import nodes
from twinvm.ir.loops.nodes import Body, Literal, Operand, Procedure, Statement, Value


def print_procedure(procedure: Procedure) -> str:
    roles = {"in": procedure.inputs, "out": procedure.outputs, "scratch": procedure.scratch}
    lines = [f"{role} {each.name}: {each.type}" for role in roles for each in roles[role]]
    return "\n".join([*lines, *_Printer().lines(procedure.body, "")])


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def lines(self, body: Body, indent: str) -> Iterator[str]:
        for statement in body:
            yield indent + self._heading(statement)
            if isinstance(statement, nodes.WithBody):
                yield from self.lines(statement.body, indent + "  ")
            elif isinstance(statement, nodes.If):
                yield from self.lines(statement.then, indent + "  ")
                if statement.otherwise:
                    yield indent + "else:"
                    yield from self.lines(statement.otherwise, indent + "  ")

    def _heading(self, statement: Statement) -> str:
        match statement:
            case nodes.Compute(target, primitive, operands):
                return self._define(target, f"{primitive.name}({self._show(*operands)})")
            case nodes.Index(target, position):
                return self._define(target, str(position))
            case nodes.Bind(symbol, value):
                return f"{symbol} = {self._show(value)}"
            case nodes.Assign(target, value):
                return self._define(target, self._show(value), ":=")
            case nodes.Shuffle(target, first, second, picks):
                return self._define(target, f"shuffle({self._show(first, second)}, {list(picks)})")
            case nodes.Intrinsic(target, name, operands):
                return self._define(target, f"{name}({self._show(*operands)})")
            case nodes.Load(target, buffer, offset, count, valid):
                guard = "" if valid is None else f" if {self._show(valid)}"
                place = f"{buffer.name}[{offset}]{_partial(target.width, count)}"
                return self._define(target, place + guard)
            case nodes.Store(buffer, offset, value, lanes):
                place = f"{buffer.name}[{offset}]{_partial(lanes.width, lanes.count)}"
                return f"{place} = {self._show(value)}"
            case nodes.Prefetch(buffer, offset):
                return f"prefetch {buffer.name}[{offset}]"
            case nodes.Copy(target, source):
                return f"copy {source.name} to {target.name}"
            case nodes.Local(buffer):
                return f"local {buffer.name}: {buffer.type}"
            case nodes.For(symbol, start, stop, _, grain):
                threads = "" if grain is None else f" on threads, {grain} at a time"
                return f"for {symbol} in [{start}, {stop}){threads}:"
            case nodes.While(condition):
                return f"while {self._show(condition)}:"
            case nodes.If(condition):
                return f"if {self._show(condition)}:"
            case nodes.Table(buffer):
                return f"table {buffer.name}: {buffer.type}"
            case nodes.Region(name):
                return f"{name}:"
            case nodes.Leave(region):
                return f"leave {region}"
            case nodes.Subroutine():
                return "subroutine:"
            case nodes.Guard(position, extent, index):
                return f"fail {index} unless {position} is in [0, {extent})"
            case nodes.Poll():
                return "poll"
            case nodes.Fail(index):
                return f"fail {index}"

    def _define(self, target: Value, text: str, sign: str = "=") -> str:
        width = f" x {target.width}" if target.width > 1 else ""
        return f"{self._show(target)}: {target.dtype}{width} {sign} {text}"

    def _show(self, *operands: Operand) -> str:
        return ", ".join(
            str(operand.value)
            if isinstance(operand, Literal)
            else self._names.setdefault(operand, f"v{len(self._names)}")
            for operand in operands
        )


def _partial(width: int, count: Dim) -> str:
    return "" if count == width else f" (first {count})"
