"""Takes values of data types to a C program and back, through the functions of an export's header.

On the way, one is its tag and then its constructor's ports. A tensor is its shape, unless that is
static, and then its elements.
"""

import io
import math
from collections.abc import Iterator, Sequence

import numpy as np

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array, DType
from twinvm.ir.types import AdtType, Type, display_name, is_list
from twinvm.ir.values.data import Data, Value, parts
from twinvm.ir.values.descent import Descent
from twinvm.vm.export.constructors import CConstructor, CType
from twinvm.vm.export.exporter import Export
from twinvm.vm.export.ports import DataPort, Port, Spreader, TensorPort


def spread_out(spreader: Spreader, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    """What goes through each port."""
    found = []
    for value, type_ in zip(values, types, strict=True):
        if (fields := spreader.spread(type_)) is None:
            found.append(value)
        else:
            found += spread_out(spreader, parts(value) or (), [field for _, field in fields])
    return found


def assembled(spreader: Spreader, type_: Type, ports: Iterator[Value]) -> Value:
    """The inverse of `spread_out`."""
    if (fields := spreader.spread(type_)) is None:
        return next(ports)
    values = [assembled(spreader, field, ports) for _, field in fields]
    if not isinstance(type_, AdtType):
        return tuple(values)
    return _constructed(type_, spreader.types[type_.name].constructors[0].name, values)


def encoded(export: Export, port: Port, value: Value) -> Iterator[bytes]:
    pending: list[tuple[Port, Value]] = [(port, value)]
    while pending:
        at, value = pending.pop()
        if isinstance(at, TensorPort):
            yield b"" if at.is_static else np.array(value.shape, np.int64).tobytes()
            yield value.tobytes()
            continue
        if isinstance(value, list):
            value = Data("Cons", value[0], value[1:]) if value else Data("Nil")
        every = export.data_types[at.c_type].constructors
        own = next(c for c in every if display_name(c.constructor.name) == value.constructor)
        yield np.int32(own.constructor.tag).tobytes()
        types = [field for _, field in export.spreader.fields(at.type, own.constructor)]
        inside = spread_out(export.spreader, value.fields, types)
        pending += reversed([*zip(own.ports, inside, strict=True)])


def decoded(export: Export, port: Port, shown: io.BytesIO) -> Descent[Value]:
    if isinstance(port, TensorPort):
        shape = (
            port.type.shape if port.is_static else read(shown, "int64", [port.type.rank]).tolist()
        )
        return read(shown, port.type.dtype, [size for size in shape if isinstance(size, int)])
    own = export.data_types[port.c_type].constructors[read(shown, "int32", ()).item()]
    inside = []
    for each in own.ports:
        inside.append((yield decoded(export, each, shown)))
    ports, fields = iter(inside), export.spreader.fields(port.type, own.constructor)
    values = [assembled(export.spreader, field, ports) for _, field in fields]
    return _constructed(port.type, own.constructor.name, values)


def read(shown: io.BytesIO, dtype: DType, shape: Sequence[int]) -> Array:
    size = math.prod(shape) * dtypes.itemsize(dtype)
    return np.frombuffer(shown.read(size), dtype).reshape(shape)


def _constructed(type_: AdtType, constructor: str, fields: Sequence[Value]) -> Value:
    if is_list(type_):
        return [fields[0], *fields[1]] if fields else []
    return Data(display_name(constructor), *fields, type_name=display_name(type_.name))


def readers_and_writers(export: Export) -> str:
    """For each C type `T`, `T *given_T(void)` and `void show_T(const T *)`."""
    types = list(export.data_types.values())
    lines = [f"{heading};" for each in types for heading in _headings(each)]
    for each in types:
        reader, writer = _headings(each)
        lines += [f"{reader} {{", "int32_t tag; if (fread(&tag, 4, 1, stdin) != 1) abort();"]
        lines += [_reading(export, each, own) for own in each.constructors]
        lines += ["abort(); }", f"{writer} {{", "(void)value;"]
        lines += [_showing(export, own) for own in each.constructors]
        lines.append("abort(); }")
    return "".join(f"{line}\n" for line in lines)


def _headings(type_: CType) -> tuple[str, str]:
    name = type_.name
    return f"{name} *given_{name}(void)", f"void show_{name}(const {name} *value)"


def _reading(export: Export, type_: CType, own: CConstructor) -> str:
    before, args, after = [], [], []
    for number, port in enumerate(own.ports):
        field, shape = f"field{number}", f"shape{number}"
        if isinstance(port, DataPort):
            inner = export.data_types[port.type].name
            before.append(f"{inner} *{field} = given_{inner}();")
            args.append(field)
            continue
        args.append(field if port.type.shape else f"*{field}")
        if not port.is_static:
            before.append(f"int64_t *{shape} = given({8 * port.type.rank});")
            args.append(shape)
            after.append(f"free({shape});")
        before.append(f"{element_type(port)} *{field} = given({byte_count(port, shape)});")
        after.append(f"free({field});")
    made = f"{type_.name} *made = {own.maker}({', '.join(args)});"
    return (
        f"if (tag == {own.constructor.tag}) {{ {' '.join([*before, made, *after])} return made; }}"
    )


def _showing(export: Export, own: CConstructor) -> str:
    declared, args, shows = [f"int32_t tag = {own.constructor.tag};"], ["value"], ["show(&tag, 4);"]
    for number, port in enumerate(own.ports):
        field, shape = f"field{number}", f"shape{number}"
        args.append(f"&{field}")
        if isinstance(port, DataPort):
            inner = export.data_types[port.type].name
            declared.append(f"const {inner} *{field};")
            shows.append(f"show_{inner}({field});")
        elif not port.type.shape:
            declared.append(f"{element_type(port)} {field};")
            shows.append(f"show(&{field}, sizeof {field});")
        else:
            declared.append(f"const {element_type(port)} *{field};")
            if not port.is_static:
                declared.append(f"const int64_t *{shape};")
                args.append(f"&{shape}")
                shows.append(f"show({shape}, {8 * port.type.rank});")
            shows.append(f"show({field}, {byte_count(port, shape)});")
    test = f"if ({own.tester}({', '.join(args)})) {{ {' '.join(shows)} return; }}"
    return f"{{ {' '.join(declared)} {test} }}"


def element_type(port: TensorPort) -> str:
    return dtypes.FORMATS[port.type.dtype].c_type


def byte_count(port: TensorPort, shape: str) -> str:
    count = port.type.size if port.is_static else f"count({shape}, {port.type.rank})"
    return f"{count} * {dtypes.itemsize(port.type.dtype)}"
