"""Turns a function into instructions, with no thought for memory or for who owns what.

Each variable gets a register and each kernel output an allocation. Every label but the one that
ends an `if` or `match` is reached from just one instruction.
"""

import itertools
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

import attrs

from twinvm.base.errors import InternalError
from twinvm.ir import dims, nodes
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Block, Expr, Var
from twinvm.ir.ops.custom_calls import External, ExternalCall
from twinvm.ir.primitives.movement import reshape
from twinvm.ir.types import AdtType, FunctionType, TupleType, Type
from twinvm.vm.bytecode import instructions as op
from twinvm.vm.bytecode.operands import Message, Register, is_counted
from twinvm.vm.bytecode.program import Function
from twinvm.vm.codegen.signatures import buffer_types, check_signature
from twinvm.vm.kernels.kernel import Kernel, KernelCall
from twinvm.vm.passes.common import operand_key
from twinvm.vm.passes.nodes import Append, Close, Compact, Extent, WithGaps

T = TypeVar("T")


@attrs.frozen
class _Table(Generic[T]):
    items: list[T] = attrs.field(factory=list)
    positions: dict[Hashable, int] = attrs.field(factory=dict)

    def position(self, key: Hashable, item: T) -> int:
        if key not in self.positions:
            self.positions[key] = len(self.items)
            self.items.append(item)
        return self.positions[key]


@attrs.frozen
class Tables:
    """What the functions of one program share."""

    module: Module
    constants: _Table[Array] = attrs.field(factory=_Table)
    kernels: _Table[Kernel] = attrs.field(factory=_Table)
    externals: _Table[External] = attrs.field(factory=_Table)


def select_instructions(name: str, tables: Tables) -> Function:
    function = tables.module.functions[name]
    selector = _Selector(tables)
    params = tuple(map(selector.define, function.params))
    selector.block(function.body, None)
    code, count = tuple(selector.code), next(selector.indices)
    return Function(
        name, params, function.dim_params, function.result_type, code, count, function.span
    )


class _Selector:
    """A `target` is the register that takes a result, or None if the function returns it."""

    def __init__(self, tables: Tables) -> None:
        self.code: list[op.Instruction] = []
        self.indices = itertools.count()
        self._tables = tables
        self._labels = itertools.count()
        self._registers: dict[Atom, Register] = {}
        self._outputs: dict[Atom, tuple[Register, ...]] = {}

    def define(self, var: Var) -> Register:
        self._registers[var] = self._register(var.type, var.name)
        return self._registers[var]

    def block(self, block: Block, target: Register | None) -> None:
        for binding in block.bindings:
            var, value = binding.var, binding.value
            is_result = binding is block.tail
            if isinstance(value, nodes.If | nodes.Match):
                self._branch(value, target if is_result else self.define(var))
            elif isinstance(value, nodes.Call):
                self._call(value, target if is_result else self.define(var))
            else:
                is_result = False
                self._binding(var, value)
            if is_result or not self._is_reachable:
                return
        result = self._read(block.result)
        self.code.append(op.Return(result) if target is None else op.Move(target, result))

    @property
    def _is_reachable(self) -> bool:
        return not self.code or self.code[-1].falls_through

    def _binding(self, var: Var, value: Expr) -> None:
        match value:
            case KernelCall():
                self._kernel(var, value)
            case ExternalCall():
                self._external(var, value)
            case nodes.Project(outputs, index) if outputs in self._outputs:
                self._registers[var] = self._outputs[outputs][index]
            case nodes.Ascribe():
                self._open(var, value)
            case _:
                self.code.append(self._instruction(var, value))

    def _instruction(self, var: Var, value: Expr) -> op.Instruction:
        span = value.span
        match value:
            case nodes.Constant():
                return op.LoadConstant(self.define(var), self._constant(value))
            case Var():
                return op.Move(self.define(var), self._read(value))
            case nodes.PrimCall(primitive, (source,)) if primitive is reshape:
                return op.Reshape(self.define(var), self._read(source), span=span)
            case Append(front, back, axis):
                return op.Append(
                    self.define(var), self._read(front), self._read(back), axis, span=span
                )
            case Compact(source):
                return op.Compact(self.define(var), self._read(source), span=span)
            case Extent(source, axis):
                return op.GetExtent(self.define(var), self._read(source), axis)
            case WithGaps(source):
                return op.View(self.define(var), self._read(source), span=span)
            case nodes.MakeTuple(fields):
                return op.Pack(self.define(var), self._read_all(fields), span=span)
            case nodes.Construct(constructor, fields):
                return op.Pack(self.define(var), self._read_all(fields), constructor.tag, span=span)
            case nodes.Project(source, index):
                return op.GetField(self.define(var), self._read(source), index)
            case Close(name, captures, sizes):
                return op.MakeClosure(
                    self.define(var), name, self._read_all(captures), sizes, span=span
                )
            case nodes.Measure(size, symbol):
                return op.BindScalar(symbol, self._read(size), span=span)
            case nodes.Require(any_zero, message):
                return op.Require(any_zero, self._message(message), span=span)
            case nodes.Check(condition, error, message):
                return op.Check(self._read(condition), error, self._message(message), span=span)
            case nodes.Fail(error, message):
                return op.Fail(error, self._message(message), span=span)
        raise InternalError(f"there is no instruction for {type(value).__name__}", span)

    def _open(self, var: Var, opening: nodes.Ascribe) -> None:
        source, shape = self._read(opening.value), nodes.tensor_type(var).shape
        self.code += [op.BindAxis(s, source, shape.index(dims.symbol(s))) for s in opening.binds]
        self.code.append(op.Move(self.define(var), source))

    def _kernel(self, var: Var, call: KernelCall) -> None:
        check_signature(call, var.type)
        kernel, inputs = call.kernel, self._read_all(call.args)
        outputs = self._define_outputs(var)
        scratch = tuple(map(self._register, buffer_types(call, kernel.scratch)))
        buffers = (register for register in outputs + scratch if is_counted(register.type))
        self.code += [op.Allocate(register, span=call.span) for register in buffers]
        position = self._tables.kernels.position(kernel, kernel)
        self.code.append(
            op.CallKernel(
                position,
                inputs,
                outputs,
                scratch,
                call.dim_args,
                origins=call.origins,
                span=call.span,
            )
        )

    def _external(self, var: Var, call: ExternalCall) -> None:
        inputs, outputs = self._read_all(call.args), self._define_outputs(var)
        self.code += [
            op.Allocate(each, span=call.span) for each in outputs if is_counted(each.type)
        ]
        position = self._tables.externals.position(call.external, call.external)
        self.code.append(op.CallExternal(position, inputs, outputs, span=call.span))

    def _define_outputs(self, var: Var) -> tuple[Register, ...]:
        if not isinstance(var.type, TupleType):
            return (self.define(var),)
        self._outputs[var] = tuple(map(self._register, var.type.fields))
        return self._outputs[var]

    def _call(self, call: nodes.Call, target: Register | None) -> None:
        callee, args, span = call.callee, self._read_all(call.args), call.span
        if isinstance(callee, nodes.Global) and call.once:
            assert isinstance(callee.type, FunctionType)
            result = target or self._register(callee.type.result)
            self.code.append(op.CallOnce(result, callee.name, args, call.dim_args, span=span))
            if target is None:
                self.code.append(op.Return(result))
        elif isinstance(callee, nodes.Global):
            self.code.append(
                op.TailCall(callee.name, args, call.dim_args, span=span)
                if target is None
                else op.Call(target, callee.name, args, call.dim_args, span=span)
            )
        else:
            closure = self._read(callee)
            self.code.append(
                op.TailCallClosure(closure, args, span=span)
                if target is None
                else op.CallClosure(target, closure, args, span=span)
            )

    def _branch(self, choice: nodes.If | nodes.Match, target: Register | None) -> None:
        end = next(self._labels)
        arms = self._if_arms(choice) if isinstance(choice, nodes.If) else self._match_arms(choice)
        is_joined = False
        for arm in arms:
            self.block(arm, target)
            if self._is_reachable:
                self.code.append(op.Jump(end))
                is_joined = True
        if is_joined:
            if isinstance(self.code[-1], op.Jump) and self.code[-1].target == end:
                self.code.pop()
            self.code.append(op.Label(end))

    def _if_arms(self, branch: nodes.If) -> Iterable[Block]:
        """Emits what leads into each arm, and then yields it."""
        otherwise = next(self._labels)
        self.code.append(op.JumpUnless(self._read(branch.condition), otherwise))
        yield branch.then
        self.code.append(op.Label(otherwise))
        yield branch.otherwise

    def _match_arms(self, match: nodes.Match) -> Iterable[Block]:
        subject = self._read(match.subject)
        assert isinstance(subject.type, AdtType)
        labels = {_tag(clause): next(self._labels) for clause in match.clauses}
        tags = range(len(self._tables.module.types[subject.type.name].constructors))
        targets = tuple(labels[tag if tag in labels else None] for tag in tags)
        self.code.append(op.Switch(subject, targets))
        for clause in match.clauses:
            self.code.append(op.Label(labels[_tag(clause)]))
            if isinstance(clause.pattern, nodes.ConstructorPattern):
                tag = clause.pattern.constructor.tag
                for index, field in enumerate(clause.pattern.fields):
                    if isinstance(field, Var):
                        self.code.append(op.GetField(self.define(field), subject, index, tag))
            yield clause.body

    def _read(self, atom: Atom) -> Register:
        if isinstance(atom, nodes.Constant):
            register = self._register(atom.type)
            self.code.append(op.LoadConstant(register, self._constant(atom)))
            return register
        if atom in self._outputs:
            register = self._register(atom.type)
            self.code.append(op.Pack(register, self._outputs[atom]))
            return register
        return self._registers[atom]

    def _read_all(self, atoms: Iterable[Atom]) -> tuple[Register, ...]:
        return tuple(map(self._read, atoms))

    def _message(self, message: nodes.Message) -> Message:
        return tuple(self._read(p) if isinstance(p, Var | nodes.Constant) else p for p in message)

    def _constant(self, constant: nodes.Constant) -> int:
        return self._tables.constants.position(operand_key(constant), constant.value)

    def _register(self, type_: Type, name: str = "") -> Register:
        return Register(next(self.indices), type_, name)


def _tag(clause: nodes.Clause) -> int | None:
    pattern = clause.pattern
    return pattern.constructor.tag if isinstance(pattern, nodes.ConstructorPattern) else None
