"""Counts the memory that a run holds, for its limit."""

import math
import weakref
from collections.abc import Sequence

import numpy as np

from twinvm.base.errors import MemoryLimitError
from twinvm.base.source import Span
from twinvm.interp.objects import Object
from twinvm.ir.values.data import tensors

_OBJECT_BYTES = 48  # Each value is charged this much beside its elements.


class Meter:
    """Each value counts from when it is made until Python frees it. Without a limit, none does."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._used = 0
        self._held: dict[int, tuple[weakref.ref[Object], int]] = {}
        self._freed: list[weakref.ref[Object]] = []

    @property
    def room(self) -> float:
        if self._limit is None:
            return math.inf
        while self._freed:
            self._used -= self._held.pop(id(self._freed.pop()))[1]
        return self._limit - self._used

    def count(self, value: Object, span: Span, size: int = 0) -> Object:
        if self._limit is not None:
            reference = weakref.ref(value, self._freed.append)
            self._held[id(reference)] = (reference, size + _OBJECT_BYTES)
            self._used += size + _OBJECT_BYTES
            if self.room < 0:
                message = f"the run needs more than its memory limit of {self._limit:,} bytes"
                raise MemoryLimitError(message, span)
        return value

    def count_result(self, result: Object, args: Sequence[Object], span: Span) -> None:
        """Count an operator's result, except where it is a view of an argument."""
        if self._limit is not None:
            old = {id(_owner(tensor)) for tensor in tensors(args)}
            for owner in map(_owner, tensors(result)):
                if id(owner) not in old:
                    old.add(id(owner))
                    self.count(owner, span, owner.nbytes)


def _owner(tensor: Object) -> Object:
    while isinstance(tensor.base, np.ndarray):
        tensor = tensor.base
    return tensor
