"""The part of a header that makes values of data types, and looks inside them.

They are laid out as on a run's heap, so a call reads them where they lie. `runtime/kept.ll` is
what allocates and frees them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from string import Template

import attrs

from twinvm.ir import dtypes
from twinvm.ir.nodes import Constructor
from twinvm.ir.types import AdtType, TensorType, Type, components, display_name
from twinvm.vm.bytecode.records import Record
from twinvm.vm.export.flatten import Flattened
from twinvm.vm.export.names import Namespace, remark
from twinvm.vm.export.ports import DataPort, Port, Spreader
from twinvm.vm.runtime.layout import WORD
from twinvm.vm.runtime.source import offset_of

SYMBOLS = {
    "tw_keep": "retain",
    "tw_let_go": "release",
    "tw_kept_record": "record_",
    "tw_kept_tensor": "tensor_",
}
"""The functions of the runtime that the header calls, and how their names end there."""

_LONGEST_NAME = 80
_SUPPORT = Template("""\
/* A value never changes, and threads may share it. Each pointer that a constructor, ${name}_run or
   ${name}_retain gives you is yours: release it once, or give it to a constructor.
   - A constructor takes over the values that it is given, and copies tensors. It gives NULL, and
     releases them, if one is NULL, if a shape does not fit, or if there is no memory.
   - Everything else only borrows. What an `is_` function finds lasts as long as the value that it
     looked inside; pass NULL for a field that you do not need. */
void *${name}_retain(const void *value);
void ${name}_release(const void *value);

$declarations

/* These serve the functions below. */
void *${name}_record_(int32_t tag, int32_t children, int64_t count, const uint64_t *words);
void *${name}_tensor_(int64_t rank, const int64_t *shape, int64_t item_size, const void *data);
static inline uint64_t ${name}_word_(const void *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}
static inline const void *${name}_at_(const void *object, size_t offset) {
    return (const char *)object + offset;
}
static inline const void *${name}_follow_(const void *object, size_t offset) {
    return (const void *)(uintptr_t)${name}_word_(${name}_at_(object, offset), sizeof object);
}

$functions
""")


@attrs.frozen
class CConstructor:
    constructor: Constructor
    ports: Sequence[Port]
    maker: str
    tester: str


@attrs.frozen
class CType:
    name: str
    constructors: Sequence[CConstructor]


def c_types(name: str, function: Flattened, names: Namespace) -> dict[AdtType, CType]:
    """What C calls each data type, and its functions."""
    spreader = function.spreader
    own = {each: names.new(name, _spelling(each)[:_LONGEST_NAME]) for each in function.data_types}

    def constructors(type_: AdtType) -> Iterator[CConstructor]:
        for each in spreader.types[type_.name].constructors:
            shown = display_name(each.name)
            maker, tester = names.new(own[type_], shown), names.new(f"{own[type_]}_is", shown)
            yield CConstructor(each, spreader.constructor_ports(type_, each), maker, tester)

    return {type_: CType(own[type_], list(constructors(type_))) for type_ in own}


def constructors_text(name: str, spreader: Spreader, types: Mapping[AdtType, CType]) -> str:
    declarations = [
        f"typedef struct {each.name} {each.name}; /* {remark(str(type_))} */"
        for type_, each in types.items()
    ]
    writers = [
        _Writer(name, spreader, types, type_, constructor)
        for type_, each in types.items()
        for constructor in each.constructors
    ]
    functions = [f"{writer.maker()}\n{writer.tester()}\n" for writer in writers]
    return _SUPPORT.substitute(
        name=name, declarations="\n".join(declarations), functions="\n".join(functions)
    )


def _spelling(type_: Type) -> str:
    if isinstance(type_, TensorType):
        sizes = "x".join(str(size) if isinstance(size, int) else "N" for size in type_.shape)
        return f"{type_.dtype} {sizes}"
    head = [display_name(type_.name)] if isinstance(type_, AdtType) else []
    return " ".join([*head, *map(_spelling, components(type_))])


@attrs.frozen
class _Writer:
    """The two functions of one constructor. Both meet its ports in order, depth first."""

    name: str
    spreader: Spreader
    types: Mapping[AdtType, CType]
    type: AdtType
    own: CConstructor

    def maker(self) -> str:
        lines: list[str] = []
        made = self._record(self.own.constructor.tag, self._fields(), self._ports(), lines)
        c_type = self.types[self.type].name
        heading = f"{c_type} *{self.own.maker}({', '.join(self._parameters('')) or 'void'})"
        return _function(heading, [*lines, f"return ({c_type} *){made};"])

    def tester(self) -> str:
        tag = f"{self.name}_word_({self.name}_at_(value, {offset_of('tag')}), 4)"
        refusal = f"if (!value || {tag} != {self.own.constructor.tag}) return false;"
        reads = self._reads("value", self._fields(), self._ports())
        parameters = [f"const {self.types[self.type].name} *value", *self._parameters("*")]
        heading = f"bool {self.own.tester}({', '.join(parameters)})"
        return _function(heading, [refusal, *reads, "return true;"])

    def _fields(self) -> list[Type]:
        return [field for _, field in self.spreader.fields(self.type, self.own.constructor)]

    def _ports(self) -> Iterator[tuple[str, Port]]:
        names = Namespace()
        return ((names.new("field", port.path), port) for port in self.own.ports)

    def _parameters(self, star: str) -> Iterator[str]:
        for name, port in self._ports():
            if isinstance(port, DataPort):
                yield f"{'const ' * bool(star)}{self.types[port.type].name} *{star}{name}"
                continue
            element = dtypes.FORMATS[port.type.dtype].c_type
            yield f"const {element} *{star}{name}" if port.type.shape else f"{element} {star}{name}"
            if not port.is_static:
                yield f"const int64_t *{star}shape_of_{name}"

    def _record(
        self, tag: int, fields: Sequence[Type], ports: Iterator[tuple[str, Port]], lines: list[str]
    ) -> str:
        """An expression that makes a record, after the `lines` that this adds."""
        words, record, array = [self._word(f, ports, lines) for f in fields], Record.of(fields), "0"
        if words:
            array = f"words{len(lines)}"
            lines.append(f"uint64_t {array}[] = {{{', '.join(words[i] for i in record.order)}}};")
        return f"{self.name}_record_({tag}, {record.children}, {len(words)}, {array})"

    def _word(self, type_: Type, ports: Iterator[tuple[str, Port]], lines: list[str]) -> str:
        if (spread := self.spreader.spread(type_)) is not None:
            return f"(uintptr_t){self._record(0, [field for _, field in spread], ports, lines)}"
        name, port = next(ports)
        if isinstance(port, DataPort):
            return f"(uintptr_t){name}"
        shape = f"shape_of_{name}"
        if not port.type.shape:
            return f"{self.name}_word_(&{name}, sizeof {name})"
        made = f"(uintptr_t){self.name}_tensor_({port.type.rank}, {shape}, sizeof *{name}, {name})"
        if port.is_static:
            lines.append(f"int64_t {shape}[] = {{{', '.join(map(str, port.type.shape))}}};")
            return made
        sizes = enumerate(port.type.shape)
        fits = " && ".join(f"{shape}[{axis}] == {n}" for axis, n in sizes if isinstance(n, int))
        return f"{fits} ? {made} : 0" if fits else made

    def _reads(
        self, record: str, fields: Sequence[Type], ports: Iterator[tuple[str, Port]]
    ) -> Iterator[str]:
        at, follow = f"{self.name}_at_", f"{self.name}_follow_"
        for type_, position in zip(fields, Record.of(fields).positions, strict=True):
            place = f"{record}, {offset_of('words') + WORD * position}"
            child = f"{follow}({place})"
            if (spread := self.spreader.spread(type_)) is not None:
                yield from self._reads(child, [field for _, field in spread], ports)
                continue
            name, port = next(ports)
            if isinstance(port, DataPort):
                yield f"if ({name}) *{name} = (const {self.types[port.type].name} *){child};"
            elif not port.type.shape:
                yield f"if ({name}) memcpy({name}, {at}({place}), sizeof *{name});"
            else:
                data = f"{follow}({child}, {offset_of('data')})"
                c_type = dtypes.FORMATS[port.type.dtype].c_type
                yield f"if ({name}) *{name} = (const {c_type} *){data};"
                if not port.is_static:
                    shape, sizes = f"shape_of_{name}", f"{at}({child}, {offset_of('shape')})"
                    yield f"if ({shape}) *{shape} = (const int64_t *){sizes};"


def _function(heading: str, lines: Sequence[str]) -> str:
    return "\n".join([f"static inline {heading} {{", *(f"    {line}" for line in lines), "}"])
