"""The C header of an exported function. Names from a program are made safe to write in it."""

import re
from collections.abc import Iterator
from string import Template

import attrs

from twinvm.ir import dtypes
from twinvm.vm.export.flatten import Flattened, Port
from twinvm.vm.export.status import Status

_HEADER = Template("""\
/* Exported by twinvm for $machine. Link with $name.o$libraries. */
#ifndef ${NAME}_TWINVM_H
#define ${NAME}_TWINVM_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum ${name}_status {
$statuses
};

$sizes/* Tensors are dense and row-major. Only inputs may overlap each other.$notes */
int32_t ${name}_run($parameters);

#ifdef __cplusplus
}
#endif

#endif
""")

_FREE_NOTE = """
   A result whose shape is known only after the run is allocated by it: release it with `free`."""


@attrs.frozen
class Parameter:
    """A parameter of the C function. All are pointers."""

    declaration: str
    note: str


def identifier(name: str) -> str:
    """`name` as the start of C identifiers that are not reserved."""
    safe = _plain(name)
    return safe if safe[:1].isalpha() else f"model_{safe}".rstrip("_")


def header_text(
    name: str, function: Flattened, machine: str, workspace: int | None, threads: bool
) -> str:
    prefix = name.upper()
    ports = list(zip(_port_names(function), function.inputs + function.outputs, strict=True))
    parameters = [
        parameter
        for index, (own, port) in enumerate(ports)
        for parameter in _parameters(own, port, is_input=index < len(function.inputs))
    ]
    sizes = [
        f"#define {prefix}_{own.upper()}_COUNT {port.type.size}"
        for own, port in ports
        if port.is_static
    ]
    if workspace is not None:
        sizes.append(f"#define {prefix}_WORKSPACE_SIZE {workspace}")
        parameters.append(Parameter("void *workspace", "of any alignment, for one call at a time"))
    listed = [
        f"\n    {each.declaration}{',' * (count < len(parameters))} /* {_remark(each.note)} */"
        for count, each in enumerate(parameters, 1)
    ]
    return _HEADER.substitute(
        name=name,
        NAME=prefix,
        machine=_remark(machine),
        libraries=", -lm and -lpthread" if threads else " and -lm",
        statuses=",\n".join(f"    {prefix}_{status.name} = {status.value}" for status in Status),
        sizes="".join(f"{line}\n" for line in sizes) + "\n" * bool(sizes),
        notes="" if all(port.is_static for port in function.outputs) else _FREE_NOTE,
        parameters="".join(listed) + "\n" if listed else "void",
    )


def _parameters(name: str, port: Port, *, is_input: bool) -> Iterator[Parameter]:
    qualifier = "const " if is_input else ""
    stars = "*" if is_input or port.is_static else "**"
    yield Parameter(
        f"{qualifier}{dtypes.FORMATS[port.type.dtype].c_type} {stars}{name}", str(port.type)
    )
    if not port.is_static:
        yield Parameter(f"{qualifier}int64_t *shape_of_{name}", f"its {port.type.rank} size(s)")


def _port_names(function: Flattened) -> Iterator[str]:
    """The prefixes keep clear of keywords and macros. Names differ even in upper case."""
    taken: dict[str, int] = {}
    for prefix, ports in (("in", function.inputs), ("out", function.outputs)):
        for port in ports:
            name = wanted = f"{prefix}_{_plain(port.path)}".rstrip("_")
            while name.upper() in taken:
                taken[wanted.upper()] += 1
                name = f"{wanted}_{taken[wanted.upper()]}"
            taken[name.upper()] = 1
            yield name


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _remark(text: str) -> str:
    """Text that cannot end a comment, open another or form a trigraph."""
    return re.sub(r"[^\w ,()\[\]+*/?.-]|\*/|/\*|\?\?", "_", text, flags=re.ASCII)
