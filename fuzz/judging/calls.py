"""What else a host may ask of a compiled program. A call costs far less than compiling did."""

from collections.abc import Sequence
from contextlib import suppress
from random import Random

import attrs
import numpy as np

from twinvm.base.errors import ArgumentError, MemoryLimitError
from twinvm.fuzz.compare.engines import Engine, Outcome
from twinvm.fuzz.compare.inputs import InputRecipe
from twinvm.ir.module import Module
from twinvm.ir.types import TensorType, TupleType, Type, type_symbols
from twinvm.ir.values.data import Data, Value, holds_function, map_leaves, preorder, value_text
from twinvm.ir.values.digests import outline
from twinvm.ir.values.limits import Limits
from twinvm.ir.values.program import Callee
from twinvm.ir.values.signature import Signature, entry_points, global_signature

_SIZES = (0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 8, 9, 17)
_MOST_ELEMENTS = 5000
_PLAIN_CALLS = 3
_DEEPEST_CLOSURE = 2
_MOST_PIECES = 20


@attrs.frozen
class Call:
    module: Module
    function: str
    args: Sequence[object]

    def on(self, engine: Engine, limits: Limits) -> Outcome:
        return engine.run(self.module, self.args, self.function, limits, _with_closures_called)

    def __str__(self) -> str:
        given = (value_text(each, outline, _MOST_PIECES) for each in self.args)
        return f"@{self.function}({', '.join(given)})"


def made_up_calls(module: Module, few: bool) -> list[Call]:
    """Calls of each function, at other sizes and down other paths. Some do not fit its type."""
    calls = []
    for name in entry_points(module):
        signature = global_signature(module, name)
        if name == "main" and not any(map(_can_steer, signature.type.params)):
            continue
        rng = Random(str(signature))
        for change in (*[None] * (0 if few else _PLAIN_CALLS), _unusual, _misfit):
            with suppress(ArgumentError, MemoryLimitError):
                args = tuple(_arguments(signature, rng))
                calls.append(Call(module, name, change(args) if change else args))
    return calls


def _with_closures_called(result: Value, depth: int = _DEEPEST_CLOSURE) -> Value:
    """`result`, with what each of its closures gives in place of the closure.

    One that takes a function is given a Python callable, and then another closure if any fits.
    """
    if not depth or not holds_function(result):
        return result
    closures = {x.signature.type: x for x in preorder(result) if isinstance(x, Callee)}

    def called(leaf: Value) -> Value:
        if not isinstance(leaf, Callee):
            return leaf
        signature, rng = leaf.signature, Random(str(leaf.signature))
        own = {n: closures[of] for n, of in signature.parameters.items() if of in closures}
        try:
            calls = [_arguments(signature, rng), _arguments(signature, rng, **own)]
        except (ArgumentError, MemoryLimitError):
            return leaf
        return tuple(_with_closures_called(leaf(*args), depth - 1) for args in calls)

    return map_leaves(result, called)


def _can_steer(type_: Type) -> bool:
    """Whether another value may take another path. A tensor of one shape seldom does."""
    return not isinstance(type_, TensorType) or not type_.shape or bool(type_symbols(type_))


def _arguments(signature: Signature, rng: Random, /, **given: object) -> Sequence[object]:
    sizes = {name: rng.choice(_SIZES) for name in type_symbols(TupleType(signature.type.params))}
    recipe = InputRecipe(signature, given, seed=rng.getrandbits(32), sizes=sizes)
    return recipe.arguments(_MOST_ELEMENTS)


def _unusual(value: Value) -> Value:
    """As a host may hold it: with items that are shared, strided arrays and any byte for true."""
    if isinstance(value, np.ndarray):
        if value.dtype == bool:
            return np.asarray(value * np.uint8(6)).view(bool)
        return np.asfortranarray(value) if value.ndim > 1 else value
    if isinstance(value, Data):
        return Data(value.constructor, *map(_unusual, value.fields))
    if isinstance(value, list):
        return list(map(_unusual, value)) * 2
    return tuple(map(_unusual, value)) if isinstance(value, tuple) else value


def _misfit(args: Value) -> Value:
    """With one axis of one tensor a little longer or shorter."""
    arrays = [x for x in preorder(args) if isinstance(x, np.ndarray) and x.ndim]
    if not arrays:
        raise ArgumentError("no size can be changed")
    rng = Random(str([each.shape for each in arrays]))
    chosen = rng.choice(arrays)
    shape, axis = list(chosen.shape), rng.randrange(chosen.ndim)
    shape[axis] = abs(shape[axis] + rng.choice((1, -1)))
    return map_leaves(args, lambda leaf: np.resize(leaf, shape) if leaf is chosen else leaf)
