"""The custom operators that generated programs may call: an external function, and a kernel."""

from collections.abc import Iterator
from contextlib import contextmanager

from twinvm.custom.externals import PythonFunction
from twinvm.fuzz.generation.draft import Scope
from twinvm.fuzz.generation.loops import kernel_registered
from twinvm.fuzz.generation.supply import obtain, random_tensor_type
from twinvm.ir.dtypes import Array
from twinvm.ir.ops.registry import Registry, add_operator
from twinvm.ir.types import TensorType

_EXTERNAL = "fuzz.external"


def external_call(scope: Scope) -> None:
    local = scope.take(lambda type_: isinstance(type_, TensorType))
    local = local or obtain(scope, random_tensor_type(scope))
    scope.bind(f"{_EXTERNAL}({local})", local.type)


@contextmanager
def extensions_registered(text: str) -> Iterator[None]:
    """Inside, the program `text` can be parsed and compiled."""
    with Registry(), kernel_registered(text):
        if _EXTERNAL in text:
            function = PythonFunction(_every_other, inputs=1, outputs=lambda x: x, name=None)
            add_operator(function._as_operator(_EXTERNAL))
        yield


def _every_other(x: Array, out: Array) -> None:
    """The elements left unwritten must read as zero."""
    out.flat[::2] = x.flat[::2]
