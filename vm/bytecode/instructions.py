"""Every instruction, declared once. A docstring here is its entry in the bytecode reference."""

from typing import Any, ClassVar, get_args

import attrs

from twinvm.base.errors import RunError
from twinvm.base.source import NOWHERE, Span
from twinvm.vm.bytecode.operands import (
    AllConsumed,
    Borrowed,
    Bound,
    Buffer,
    Consumed,
    Defined,
    Inputs,
    Message,
    Outputs,
    Role,
    Size,
    Sizes,
    Target,
    Targets,
)

INSTRUCTIONS: list[type["Instruction"]] = []


@attrs.frozen(eq=False)
class Instruction:
    span: Span = attrs.field(default=NOWHERE, kw_only=True, repr=False)

    falls_through: ClassVar[bool] = True
    roles: ClassVar[dict[str, Role | None]]
    """The operands' names in order, each with its role unless it is an immediate."""
    _names_by_role: ClassVar[dict[Role, list[str]]]

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        cls.roles = {
            field.name: next((arg for arg in get_args(field.type) if isinstance(arg, Role)), None)
            for field in attrs.fields(cls)
            if not field.kw_only
        }
        cls._names_by_role = {role: [n for n in cls.roles if cls.roles[n] is role] for role in Role}
        INSTRUCTIONS.append(cls)

    def operands(self, role: Role) -> tuple[Any, ...]:
        """The operands that play `role`, with sequences flattened."""
        found: tuple[Any, ...] = ()
        for name in self._names_by_role[role]:
            value = getattr(self, name)
            found += value if isinstance(value, tuple) else (value,)
        return found


def mnemonic(kind: type[Instruction]) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in kind.__name__)[1:]


# Registers


@attrs.frozen(eq=False)
class LoadConstant(Instruction):
    """Load an entry of the program's constants."""

    dst: Defined
    constant: int


@attrs.frozen(eq=False)
class Move(Instruction):
    """Hand a value to another register, whose type may know more or less about its sizes."""

    dst: Defined
    src: Consumed


@attrs.frozen(eq=False)
class Retain(Instruction):
    """Give the register one more reference to its value."""

    src: Borrowed


@attrs.frozen(eq=False)
class Release(Instruction):
    """Drop a reference. The last one frees the value, and releases whatever it holds."""

    src: Consumed


# Tensors


@attrs.frozen(eq=False)
class Allocate(Instruction):
    """Make an uninitialised tensor of the type of `dst`. An arena is one of these, of bytes."""

    dst: Defined


@attrs.frozen(eq=False)
class Recycle(Instruction):
    """Share the buffer of `donor` if nothing else refers to it, and otherwise allocate its like."""

    dst: Defined
    donor: Borrowed


@attrs.frozen(eq=False)
class View(Instruction):
    """Name the bytes of `src` from `offset` on. A view owns nothing, and is only ever a buffer."""

    dst: Defined
    src: Buffer
    offset: Size = 0


@attrs.frozen(eq=False)
class Reshape(Instruction):
    """Make a tensor of the type of `dst` that shares the elements of `src`."""

    dst: Defined
    src: Consumed


@attrs.frozen(eq=False)
class Append(Instruction):
    """Join two tensors along `axis`, in the room beside the larger if it has any."""

    dst: Defined
    front: Borrowed
    back: Borrowed
    axis: int


@attrs.frozen(eq=False)
class Compact(Instruction):
    """Hand a tensor on if it has no gaps, and otherwise a dense copy of it."""

    dst: Defined
    src: Consumed


@attrs.frozen(eq=False)
class GetExtent(Instruction):
    """Give the size that a tensor would have along an inner `axis` if its gaps were elements."""

    dst: Defined
    src: Borrowed
    axis: int


@attrs.frozen(eq=False)
class CallKernel(Instruction):
    """Run one of the program's kernels. `origins` names the operators that were fused into it."""

    kernel: int
    inputs: Inputs
    outputs: Outputs
    scratch: Outputs = ()
    dims: Sizes = ()
    origins: tuple[str, ...] = attrs.field(default=(), kw_only=True)


@attrs.frozen(eq=False)
class CallExternal(Instruction):
    """Zero the outputs, then call one of the program's external functions to fill them."""

    external: int
    inputs: Inputs
    outputs: Outputs


# Symbols


@attrs.frozen(eq=False)
class BindAxis(Instruction):
    """Bind a symbol to the size that a tensor has along `axis`."""

    symbol: Bound
    src: Borrowed
    axis: int


@attrs.frozen(eq=False)
class BindScalar(Instruction):
    """Bind a symbol to an int64 scalar that is not negative."""

    symbol: Bound
    src: Borrowed


# Tuples, data types and closures


@attrs.frozen(eq=False)
class Pack(Instruction):
    """Make a tuple or, if `dst` is of a data type, a value of its constructor number `tag`."""

    dst: Defined
    fields: AllConsumed
    tag: int = 0


@attrs.frozen(eq=False)
class GetField(Instruction):
    """Take a new reference to a field of a tuple, or of a value made by constructor `tag`."""

    dst: Defined
    src: Borrowed
    index: int
    tag: int = 0


@attrs.frozen(eq=False)
class MakeClosure(Instruction):
    """Apply a function to its leading parameters, `captures`, and to all of its dimensions."""

    dst: Defined
    function: str
    captures: AllConsumed = ()
    dims: Sizes = ()


# Calls


@attrs.frozen(eq=False)
class Call(Instruction):
    """Call a function of the program."""

    dst: Defined
    function: str
    args: AllConsumed
    dims: Sizes = ()


@attrs.frozen(eq=False)
class CallOnce(Call):
    """Call, or reuse what this outermost `call_once` already got for the same last argument."""


@attrs.frozen(eq=False)
class CallClosure(Instruction):
    """Call a closure, which may be a Python callable."""

    dst: Defined
    closure: Consumed
    args: AllConsumed


@attrs.frozen(eq=False)
class TailCall(Instruction):
    """Replace this frame with a call to a function. This is the only way to loop."""

    function: str
    args: AllConsumed
    dims: Sizes = ()

    falls_through = False


@attrs.frozen(eq=False)
class TailCallClosure(Instruction):
    """Replace this frame with a call to a closure."""

    closure: Consumed
    args: AllConsumed

    falls_through = False


@attrs.frozen(eq=False)
class Return(Instruction):
    """Hand the result to the caller."""

    src: Consumed

    falls_through = False


# Branches, all of which go forwards


@attrs.frozen(eq=False)
class Label(Instruction):
    """Mark a place to continue at. Every path to it must hold the same references."""

    number: int


@attrs.frozen(eq=False)
class Jump(Instruction):
    """Continue at a label."""

    target: Target

    falls_through = False


@attrs.frozen(eq=False)
class JumpUnless(Instruction):
    """Continue at a label if a bool scalar is false."""

    condition: Borrowed
    target: Target


@attrs.frozen(eq=False)
class Switch(Instruction):
    """Continue at the label for the constructor that made `src`."""

    src: Borrowed
    targets: Targets

    falls_through = False


# Failures, which end the run and free all that it holds


@attrs.frozen(eq=False)
class Require(Instruction):
    """Raise `ShapeError` unless at least one of `any_zero` is 0."""

    any_zero: Sizes
    message: Message


@attrs.frozen(eq=False)
class Check(Instruction):
    """Raise `error` unless a bool scalar is true."""

    condition: Borrowed
    error: type[RunError]
    message: Message


@attrs.frozen(eq=False)
class Fail(Instruction):
    """Raise `error`."""

    error: type[RunError]
    message: Message

    falls_through = False
