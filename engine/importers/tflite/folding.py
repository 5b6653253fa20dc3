"""Works out at import what shapes depend on, so that their dimensions stay symbolic."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import attrs
import numpy as np

from twinvm.base.errors import RunError
from twinvm.importers.tflite.node import Converter, Node, Operand, Result
from twinvm.interp.interpreter import Interpreter
from twinvm.ir import dims
from twinvm.ir.builder.control import Function
from twinvm.ir.builder.expressions import Expr, const
from twinvm.ir.builder.modules import module
from twinvm.ir.builder.operators import op
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array, DType

_MOST_ELEMENTS = 64
_INDEX_DTYPES = ("int32", "int64")
_ARITHMETIC: dict[str, Callable[[dims.Dim, dims.Dim], dims.Dim]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "FLOOR_DIV": dims.floor_divide,
    "FLOOR_MOD": operator.mod,
    "MAXIMUM": dims.maximum,
    "MINIMUM": dims.minimum,
}
_MOVE_FIRST_INPUT = {"CAST", "EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE"}
_MOVE_FIRST_INPUT |= {"STRIDED_SLICE", "UNPACK"}
_MOVE_EVERY_INPUT = {"CONCATENATION", "PACK"}


def evaluated(constant: Expr) -> Array:
    """The value of a tensor expression that has no variables."""
    return np.asarray(Interpreter(module(Function([], constant)))())


def as_expr(known: Array, dtype: DType) -> Expr:
    if known.dtype != object:
        return const(known)
    return op.reshape(op.dimensions(known.ravel().tolist(), dtype), known.shape, allowzero=True)


def as_known(sizes: Dim | Sequence[Dim] | Array, dtype: DType) -> Array:
    """Dimensions as an array, which is of `dtype` unless some are symbolic."""
    array = np.array(sizes, object)
    return array.astype(dtype) if all(isinstance(size, int) for size in array.flat) else array


def converted(node: Node, converter: Converter) -> list[Result]:
    """The results of `node`: arrays if they are a few integers that follow from known inputs."""
    results = _listed(converter(node))
    known = [each.known for each in node.inputs if each and each.known is not None]
    if len(known) < len(node.exprs) or not all(map(_is_small_index, results)):
        return results
    if node.operator.subgraphs:  # It may never end, and only a run can be stopped.
        return results
    try:
        if all(each.dtype != object for each in known):
            return [evaluated(each) if isinstance(each, Expr) else each for each in results]
        return _with_symbols(node, converter, known) or results
    except (RunError, OverflowError):  # It is left to the run, if there is one.
        return results


def _listed(results: Result | Sequence[Result]) -> list[Result]:
    return [results] if isinstance(results, Expr | np.ndarray) else list(results)


def _is_small_index(result: Result) -> bool:
    if not isinstance(result, Expr) or dims.ANY in result.shape:
        return False
    size = dims.product(result.shape)
    return result.dtype in _INDEX_DTYPES and isinstance(size, int) and size <= _MOST_ELEMENTS


def _combined(name: str, a: Dim, b: Dim) -> Dim:
    """Each step may square the length of a formula."""
    if not dims.is_writable(result := _ARITHMETIC[name](a, b)):
        raise OverflowError
    return result


def _with_symbols(node: Node, converter: Converter, known: list[Array]) -> list[Result]:
    dtype = node.output.dtype
    if node.name in _ARITHMETIC and not node.options["fused_activation_function"]:
        return [as_known(np.frompyfunc(partial(_combined, node.name), 2, 1)(*known), dtype)]
    if node.name == "REDUCE_PROD" and known[0].ndim == 1 and known[1].size:
        factors: list[Dim] = [1, *known[0].tolist()]
        product = reduce(partial(_combined, "MUL"), factors)
        return [as_known([product] if node.options["keep_dims"] else product, dtype)]
    moved = len(known) if node.name in _MOVE_EVERY_INPUT else int(node.name in _MOVE_FIRST_INPUT)
    if any(each.dtype == object for each in known[moved:]):
        return []
    # Move the elements' positions in their place, and then look them up.
    elements = np.concatenate([each.astype(object).ravel() for each in known[:moved]])
    inputs, start = list(node.inputs), 0
    for k, each in enumerate(known[:moved]):
        positions = np.arange(start, start + each.size, dtype=node[k].tensor.dtype)
        inputs[k] = Operand(node[k].tensor, const(positions.reshape(each.shape)))
        start += each.size
    found = _listed(converter(attrs.evolve(node, inputs=tuple(inputs))))
    return [as_known(elements[evaluated(each)], dtype) for each in found if isinstance(each, Expr)]
