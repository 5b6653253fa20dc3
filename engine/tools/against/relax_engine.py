"""Relax's VM as an engine for the judge. It runs in a fork, which has the user's module as it is
and the functions that they registered with TVM. Its "model" only names the tensors to return.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import attrs
import numpy as np
import tvm
from tvm import relax

from twinvm.base.errors import ArgumentError
from twinvm.fuzz.others.engines import OnnxEngine
from twinvm.importers.tvm.structure import inside
from twinvm.ir.dtypes import Array


def relax_engine(module: Any, returning: Callable[[Sequence[str]], Any]) -> OnnxEngine:
    """`returning` gives the module with other results."""
    for each in inside(module.functions.values()):
        name = each.global_symbol if isinstance(each, relax.ExternFunc) else None
        if name and not tvm.get_global_func(name, allow_missing=True):
            advice = "register it there too, with `tvm.register_global_func`"
            raise ArgumentError(f"TVM has no function named '{name}' to call", help=advice)
    return OnnxEngine("tvm", _Run(module, returning), packages=("apache-tvm",))


def request(names: Sequence[str] | None) -> bytes:
    """For these tensors, or else for the module's own results."""
    return json.dumps(names).encode()


@attrs.frozen(eq=False)
class _Run:
    module: Any
    returning: Callable[[Sequence[str]], Any]

    def __call__(self, model: bytes, inputs: Mapping[str, Any]) -> list[Array]:
        names = json.loads(model)
        return run_on_tvm(
            self.module if names is None else self.returning(names), [*inputs.values()]
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("it must be forked: TVM 0.27 can crash as it pickles a module")


def run_on_tvm(module: Any, args: Sequence[Array]) -> list[Array]:
    """The leaves of the result of `main`, from TVM's default pipeline after `LambdaLift`."""
    executable = tvm.compile(relax.transform.LambdaLift()(module), target="llvm")
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    # A thread has a pool of its own, and the workers of the forking thread's are gone.
    with ThreadPoolExecutor(1) as thread:
        return _leaves(thread.submit(main, *map(_argument, module["main"].params, args)).result())


def _argument(param: Any, value: Array) -> Any:
    if isinstance(param.ty, relax.ShapeType):
        return tvm.runtime.ShapeTuple(value.tolist())
    return value.item() if isinstance(param.ty, tvm.ir.PrimType) else tvm.runtime.tensor(value)


def _leaves(value: Any) -> list[Array]:
    if isinstance(value, tvm.runtime.ShapeTuple):
        return [np.array(value, "int64")]
    if isinstance(value, tvm.runtime.Tensor | int | float):
        return [value.numpy() if isinstance(value, tvm.runtime.Tensor) else np.array(value)]
    return [leaf for each in value or () for leaf in _leaves(each)]
