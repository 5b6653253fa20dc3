"""The text of one LLVM function, written an instruction at a time.

Kernels, translated bytecode and exports are all written with this.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from twinvm.ir import dtypes
from twinvm.ir.dtypes import DType

_ELEMENTS = {"bool": "i1", "float32": "float", "float64": "double"}
_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 2000}'


def element_type(dtype: DType) -> str:
    """A narrow float is held as its bits."""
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
        name, element, width = self  # Not through `type`: this runs for every operand written.
        return f"{element} {name}" if width == 1 else f"<{width} x {element}> {name}"


def integer(value: int, element: str = "i64") -> Reg:
    return Reg(str(int(value)), element)


def pointer(name: str) -> Reg:
    return Reg(name, "ptr")


NULL = pointer("null")
CONTEXT = pointer("%context")
"""What every generated function calls its first parameter."""


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def byte_array(data: bytes) -> Reg:
    escaped = "\\" + data.hex("\\") if data else ""
    return Reg(f'c"{escaped}"', f"[{len(data)} x i8]")


def constant_vector(element: str, values: Sequence[object]) -> Reg:
    return Reg(f"<{', '.join(f'{element} {value}' for value in values)}>", element, len(values))


class FunctionText:
    def __init__(self) -> None:
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._serial = 0
        self._computed: dict[str, Reg] | None = None
        self._preheaders: list[dict[str, Reg]] = []
        self._depths: dict[str, int] = {}
        self.block = "entry"

    @property
    def body(self) -> str:
        return "\n".join(["entry:", *self._allocas, *self._lines])

    def definition(self, heading: str) -> str:
        return f"define {heading} {{\n{self.body}\n}}\n"

    def fresh(self, prefix: str) -> str:
        self._serial += 1
        return f"{prefix}{self._serial}"

    def line(self, text: str) -> None:
        self._lines.append("  " + text)

    def define(self, text: str, element: str, width: int = 1, name: str | None = None) -> Reg:
        name = name or self.fresh("%t")
        self._lines.append(f"  {name} = {text}")
        self._depths[name] = len(self._preheaders)
        return Reg(name, element, width)

    def depth(self, value: Reg) -> int:
        """How many loops lie around its definition."""
        return self._depths.get(value.name, 0)

    @contextmanager
    def loop(self) -> Iterator[None]:
        """For a loop and the branch into it. Arithmetic that is alike on every trip goes ahead."""
        start = len(self._lines)
        self._preheaders.append({})
        yield
        ahead = self._preheaders.pop()
        self._lines[start:start] = [f"  {value.name} = {text}" for text, value in ahead.items()]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code with one way in, where no arithmetic is written twice: LLVM is slow to find it.

        Whatever may be skipped inside it needs a scope of its own.
        """
        outer, self._computed = self._computed, self._computed or {}
        known = len(self._computed)
        yield
        while len(self._computed) > known:
            self._computed.popitem()
        self._computed = outer

    def _pure(self, text: str, element: str, width: int, *operands: Reg) -> Reg:
        """An instruction that cannot trap, and so may run where it would have been skipped."""
        if (depth := max(map(self.depth, operands))) < len(self._preheaders):
            ahead = self._preheaders[depth]
            if text not in ahead:
                ahead[text] = Reg(self.fresh("%t"), element, width)
                self._depths[ahead[text].name] = depth
            return ahead[text]
        if self._computed is None:
            return self.define(text, element, width)
        if text not in self._computed:
            self._computed[text] = self.define(text, element, width)
        return self._computed[text]

    # Memory

    def alloca(self, type_: str, alignment: int | None = None, name: str | None = None) -> Reg:
        name = name or self.fresh("%slot")
        self._allocas.append(f"  {name} = alloca {type_}{_aligned(alignment)}")
        return pointer(name)

    def at(self, base: Reg, index: Reg | int, element: str = "i8") -> Reg:
        """The address of an element, or a vector of them for a vector of indices."""
        index = integer(index) if isinstance(index, int) else index
        if index.name == "0":
            return base
        width = max(base.width, index.width)
        return self._pure(f"getelementptr {element}, {base}, {index}", "ptr", width, base, index)

    def load(
        self,
        element: str,
        address: Reg,
        width: int = 1,
        alignment: int | None = None,
        volatile: bool = False,
    ) -> Reg:
        opcode = "load volatile" if volatile else "load"
        text = f"{opcode} {vector_type(element, width)}, {address}{_aligned(alignment)}"
        return self.define(text, element, width)

    def store(self, value: Reg, address: Reg, alignment: int | None = None) -> None:
        self.line(f"store {value}, {address}{_aligned(alignment)}")

    def copy(self, target: Reg, source: Reg, size: Reg) -> None:
        self.call("llvm.memcpy.p0.p0.i64", [target, source, size, integer(0, "i1")])

    def clear(self, target: Reg, size: Reg) -> None:
        self.call("llvm.memset.p0.i64", [target, integer(0, "i8"), size, integer(0, "i1")])

    def prefetch(self, address: Reg) -> None:
        read_data_soon = [integer(flag, "i32") for flag in (0, 3, 1)]
        self.call("llvm.prefetch.p0", [address, *read_data_soon])

    # Control

    def start(self, label: str) -> None:
        self._lines.append(label + ":")
        self.block = label

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    def branch(self, condition: Reg, then: str, otherwise: str) -> None:
        self.line(f"br {condition}, label %{then}, label %{otherwise}")

    def ret(self, value: Reg) -> None:
        self.line(f"ret {value}")

    def leave_if(self, condition: Reg, label: str) -> None:
        """Go to `label` in the rare case that `condition` holds."""
        rest = self.fresh("go")
        self.line(f"br {condition}, label %{label}, label %{rest}, {_UNLIKELY}")
        self.start(rest)

    @contextmanager
    def only_if(self, condition: Reg) -> Iterator[None]:
        then, rest = self.fresh("then"), self.fresh("go")
        self.branch(condition, then, rest)
        self.start(then)
        with self.scope():
            yield
        self.jump(rest)
        self.start(rest)

    @contextmanager
    def failing_if(self, condition: Reg) -> Iterator[None]:
        """Write the block that runs in the rare case that `condition` holds. It must leave."""
        cold, rest = self.fresh("fail"), self.fresh("go")
        self.line(f"br {condition}, label %{cold}, label %{rest}, {_UNLIKELY}")
        self.start(cold)
        yield
        self.start(rest)

    # Values

    def binary(self, opcode: str, a: Reg, b: Reg | int) -> Reg:
        b = a.constant(b) if isinstance(b, int) else b
        return self._pure(f"{opcode} {a}, {b.name}", a.element, a.width, a, b)

    def compare(self, predicate: str, a: Reg, b: Reg | int) -> Reg:
        b = a.constant(b) if isinstance(b, int) else b
        return self._pure(f"{predicate} {a}, {b.name}", "i1", a.width, a, b)

    def select(self, condition: Reg, then: Reg, otherwise: Reg) -> Reg:
        text = f"select {condition}, {then}, {otherwise}"
        return self._pure(text, then.element, then.width, condition, then, otherwise)

    def convert(self, opcode: str, value: Reg, element: str, width: int | None = None) -> Reg:
        width = width or value.width
        text = f"{opcode} {value} to {vector_type(element, width)}"
        return self._pure(text, element, width, value)

    def extract(self, structure: Reg, index: int, element: str) -> Reg:
        return self.define(f"extractvalue {structure}, {index}", element)

    def call(
        self,
        callee: str | Reg,
        args: Iterable[Reg],
        element: str = "void",
        width: int = 1,
        attribute: str = "",
    ) -> Reg:
        """An intrinsic needs no declaration. An argument's `name` may start with its attributes."""
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        text = f"call {vector_type(element, width)} {name}({listed(args)}) {attribute}".rstrip()
        if element != "void":
            return self.define(text, element, width)
        self.line(text)
        return Reg("", element)

    def overloaded(self, name: str, *args: Reg) -> Reg:
        """Call an intrinsic whose result has the type of its first argument."""
        text = f"call {args[0].type} @llvm.{name}.{args[0].suffix}({listed(args)})"
        return self._pure(text, args[0].element, args[0].width, *args)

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
        one = self._pure(f"insertelement {wide}, {value}, i32 0", value.element, width, value)
        text = f"shufflevector {one}, {wide}, <{width} x i32> zeroinitializer"
        return self._pure(text, value.element, width, one)


def _aligned(alignment: int | None) -> str:
    return f", align {alignment}" if alignment else ""
