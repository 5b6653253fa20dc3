"""The text of one LLVM function, written an instruction at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType

_ELEMENTS = {"bool": "i1", "float32": "float", "float64": "double"}
_WIDEST = 1024  # Bytes.


def element_type(dtype: DType) -> str:
    """A float16 is held as its bits."""
    return _ELEMENTS.get(dtype) or f"i{dtypes.bits(dtype)}"


def memory_type(dtype: DType) -> str:
    return "i8" if dtype == "bool" else element_type(dtype)


def vector_type(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


class Reg(NamedTuple):
    """An LLVM register or constant, which prints with its type."""

    name: str
    element: str
    width: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.width)

    @property
    def suffix(self) -> str:
        """How its type is spelled in the name of an intrinsic."""
        scalar = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return scalar if self.width == 1 else f"v{self.width}{scalar}"

    def constant(self, value: object) -> "Reg":
        """`value` in every lane of this type."""
        name = str(value) if self.width == 1 else f"splat ({self.element} {value})"
        return Reg(name, self.element, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant_vector(element: str, values: Sequence[object]) -> Reg:
    return Reg(f"<{', '.join(f'{element} {value}' for value in values)}>", element, len(values))


@attrs.define
class ModuleText:
    """What the functions of one kernel share. Every name in it starts with `symbol`."""

    symbol: str
    definitions: list[str] = attrs.field(factory=list)


class FunctionText:
    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._serial = 0
        self.block = "entry"

    def fresh(self, prefix: str) -> str:
        self._serial += 1
        return f"{prefix}{self._serial}"

    def line(self, text: str) -> None:
        self._lines.append("  " + text)

    def start(self, label: str) -> None:
        self._lines.append(label + ":")
        self.block = label

    def define(self, text: str, element: str, width: int = 1) -> Reg:
        name = self.fresh("%t")
        self._lines.append(f"  {name} = {text}")
        return Reg(name, element, width)

    def alloca(self, type_: str, alignment: int = 8) -> Reg:
        name = self.fresh("%slot")
        self._allocas.append(f"  {name} = alloca {type_}, align {alignment}")
        return Reg(name, "ptr")

    def zeros(self) -> Reg:
        """Memory that a vector of any width may be read from, in place of an invalid address."""
        name = f"@{self.module.symbol}.zeros"
        definition = f"{name} = internal constant [{_WIDEST} x i8] zeroinitializer, align 64\n"
        if definition not in self.module.definitions:
            self.module.definitions.append(definition)
        return Reg(name, "ptr")

    def binary(self, opcode: str, a: Reg, b: Reg) -> Reg:
        return self.define(f"{opcode} {a}, {b.name}", a.element, a.width)

    def compare(self, predicate: str, a: Reg, b: Reg) -> Reg:
        return self.define(f"{predicate} {a}, {b.name}", "i1", a.width)

    def select(self, condition: Reg, then: Reg, otherwise: Reg) -> Reg:
        return self.define(f"select {condition}, {then}, {otherwise}", then.element, then.width)

    def convert(self, opcode: str, value: Reg, element: str, width: int | None = None) -> Reg:
        width = width or value.width
        return self.define(f"{opcode} {value} to {vector_type(element, width)}", element, width)

    def call(self, name: str, args: Sequence[Reg], element: str = "void", width: int = 1) -> Reg:
        """Call an intrinsic. An argument's `name` may start with its attributes."""
        result = vector_type(element, width)
        text = f"call {result} @{name}({', '.join(map(str, args))})"
        if element != "void":
            return self.define(text, element, width)
        self.line(text)
        return Reg("", element)

    def overloaded(self, name: str, *args: Reg) -> Reg:
        """Call an intrinsic whose result has the type of its first argument."""
        return self.call(f"llvm.{name}.{args[0].suffix}", args, args[0].element, args[0].width)

    def shuffle(self, picks: Sequence[int], first: Reg, second: Reg | None = None) -> Reg:
        if first.width == 1:
            return self.splat(first, len(picks))
        second = second or first._replace(name="zeroinitializer")
        if len(picks) == 1:
            source, lane = (first, second)[picks[0] // first.width], picks[0] % first.width
            return self.define(f"extractelement {source}, i32 {lane}", first.element)
        mask = constant_vector("i32", picks)
        return self.define(f"shufflevector {first}, {second}, {mask}", first.element, len(picks))

    def splat(self, value: Reg, width: int) -> Reg:
        if value.width == width:
            return value
        wide = Reg("poison", value.element, width)
        if not value.name.startswith("%"):
            return wide.constant(value.name)
        one = self.define(f"insertelement {wide}, {value}, i32 0", value.element, width)
        text = f"shufflevector {one}, {wide}, <{width} x i32> zeroinitializer"
        return self.define(text, value.element, width)

    def finish(self, heading: str) -> None:
        lines = [heading + " {", "entry:", *self._allocas, *self._lines, "}", ""]
        self.module.definitions.append("\n".join(lines))
