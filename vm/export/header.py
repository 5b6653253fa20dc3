"""The C header of an exported function."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from string import Template

import attrs

from twinvm.ir import dtypes
from twinvm.ir.dtypes import Array
from twinvm.ir.types import AdtType, TensorType
from twinvm.vm.export.constructors import SYMBOLS, CType, c_types, constructors_text
from twinvm.vm.export.flatten import Flattened
from twinvm.vm.export.names import Namespace, remark
from twinvm.vm.export.ports import DataPort, Port
from twinvm.vm.export.status import Status

_HEADER = Template("""\
/* Exported by twinvm for $machine. Link with $name.o$libraries. */
#ifndef ${NAME}_TWINVM_H
#define ${NAME}_TWINVM_H

$includes

#ifdef __cplusplus
extern "C" {
#endif

enum ${name}_status {
$statuses
};

$sizes$data_types/* Tensors are dense and row-major. Only inputs may overlap each other.$notes */
int32_t ${name}_run($parameters);
$initial_state
#ifdef __cplusplus
}
#endif

#endif
""")

_FREE_NOTE = """
   A result whose shape is known only after the run is allocated by it: release it with `free`."""
_INITIAL_STATE = Template("""
/* The state for the first call. Each later one takes the state that the last gave. */
static inline void ${name}_initial_state($parameters) {
$body
}
""")


@attrs.frozen
class Parameter:
    """A parameter of a C function. All are pointers."""

    declaration: str
    note: str


@attrs.frozen
class Header:
    name: str
    function: Flattened
    machine: str
    workspace_size: int | None
    threads: int
    initial_state: Sequence[Array] = ()
    """The tensors of its first state, if the function keeps one."""

    @cached_property
    def types(self) -> Mapping[AdtType, CType]:
        names = Namespace()
        own = ["run", "status", "initial_state", "TWINVM_H", "WORKSPACE_SIZE", *SYMBOLS.values()]
        counts = [f"{port}_COUNT" for port, _ in self._ports]
        names.reserve(f"{self.name}_{each}" for each in (*own, *counts, *Status.__members__))
        return c_types(self.name, self.function, names)

    def text(self) -> str:
        name, prefix, function = self.name, self.name.upper(), self.function
        parameters = [
            parameter
            for index, (own, port) in enumerate(self._ports)
            for parameter in self._parameters(own, port, is_input=index < len(function.inputs))
        ]
        sizes = [
            f"#define {prefix}_{own.upper()}_COUNT {port.type.size}"
            for own, port in self._ports
            if not isinstance(port, DataPort) and port.is_static
        ]
        if self.workspace_size is not None:
            sizes.append(f"#define {prefix}_WORKSPACE_SIZE {self.workspace_size}")
            note = "of any alignment, for one call at a time"
            parameters.append(Parameter("void *workspace", note))
        includes = ["stdbool", "stdint", *["string"] * bool(self.types or self._has_static_state)]
        uses_threads = self.threads > 1 or self.workspace_size is None
        allocates = any(not isinstance(p, DataPort) and not p.is_static for p in function.outputs)
        return _HEADER.substitute(
            name=name,
            NAME=prefix,
            machine=remark(self.machine),
            libraries=", -lm and -lpthread" if uses_threads else " and -lm",
            includes="\n".join(f"#include <{each}.h>" for each in includes),
            statuses=",\n".join(f"    {prefix}_{each.name} = {each.value}" for each in Status),
            sizes="".join(f"{line}\n" for line in sizes) + "\n" * bool(sizes),
            data_types=constructors_text(name, function.spreader, self.types) if self.types else "",
            notes=_FREE_NOTE if allocates else "",
            parameters=_listed(parameters),
            initial_state=self._initial_state() if self._has_static_state else "",
        )

    @cached_property
    def _ports(self) -> list[tuple[str, Port]]:
        names = Namespace()
        groups = ("in", self.function.inputs), ("out", self.function.outputs)
        return [(names.new(prefix, port.path), port) for prefix, ports in groups for port in ports]

    def _parameters(self, name: str, port: Port, *, is_input: bool) -> Iterator[Parameter]:
        qualifier = "const " if is_input else ""
        stars = "*" if is_input or port.is_static else "**"
        if isinstance(port, DataPort):
            yield Parameter(
                f"{qualifier}{self.types[port.c_type].name} {stars}{name}", str(port.type)
            )
            return
        element = dtypes.FORMATS[port.type.dtype].c_type
        yield Parameter(f"{qualifier}{element} {stars}{name}", str(port.type))
        if not port.is_static:
            yield Parameter(f"{qualifier}int64_t *shape_of_{name}", f"its {port.type.rank} size(s)")

    @property
    def _has_static_state(self) -> bool:
        first = [TensorType(each.shape, dtypes.dtype_of(each)) for each in self.initial_state]
        return bool(first) and first == [port.type for port in self.function.state]

    def _initial_state(self) -> str:
        ports = self._ports[-len(self.initial_state) :]
        parameters = [each for port in ports for each in self._parameters(*port, is_input=False)]
        filling = map(_filling, (name for name, _ in ports), self.initial_state)
        return _INITIAL_STATE.substitute(
            name=self.name, parameters=_listed(parameters), body="\n".join(filling)
        )


def _filling(name: str, value: Array) -> str:
    data = value.tobytes()
    if len(set(data)) <= 1:
        return f"    memset({name}, {max(data, default=0)}, {len(data)});"
    numbers = textwrap.indent(textwrap.fill(", ".join(map(str, data)), 92), " " * 8)
    table = f"    static const uint8_t first_{name}[] = {{\n{numbers}\n    }};"
    return f"{table}\n    memcpy({name}, first_{name}, {len(data)});"


def _listed(parameters: Sequence[Parameter]) -> str:
    lines = [
        f"\n    {each.declaration}{',' * (count < len(parameters))} /* {remark(each.note)} */"
        for count, each in enumerate(parameters, 1)
    ]
    return "".join(lines) + "\n" if lines else "void"
