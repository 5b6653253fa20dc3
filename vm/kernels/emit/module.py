"""What the functions of one kernel share."""

import attrs

from twinvm.vm.llvm.machine import CACHE_LINE
from twinvm.vm.llvm.text import Reg, byte_array, pointer

_WIDEST_VECTOR = 1024  # Bytes.


@attrs.frozen
class ModuleText:
    """Every name in it starts with `symbol`."""

    symbol: str
    converts_halves: bool
    definitions: list[str] = attrs.field(factory=list)

    def table(self, data: bytes) -> Reg:
        name = f"@{self.symbol}.table{len(self.definitions)}"
        constant = f"{byte_array(data)}, align {CACHE_LINE}"
        self.definitions.append(f"{name} = private unnamed_addr constant {constant}")
        return pointer(name)

    def zeros(self) -> Reg:
        """Memory that a vector of any width may be read from, in place of an invalid address."""
        name, array = f"@{self.symbol}.zeros", f"[{_WIDEST_VECTOR} x i8]"
        definition = f"{name} = internal constant {array} zeroinitializer, align {CACHE_LINE}\n"
        if definition not in self.definitions:
            self.definitions.append(definition)
        return pointer(name)
