"""Keeps kernels in the cache by their formulas, to spare scheduling and emitting them again.

A schedule sees only its group and its machine. Those and the compiler's own source are the key.
"""

import hashlib
import io
import pickle
from functools import partial
from typing import Any, TypeAlias

import attrs

from twinvm.ir.loops.nodes import Procedure
from twinvm.vm.decisions import made_again, recording
from twinvm.vm.kernels.emit.code import emit
from twinvm.vm.kernels.group import Group
from twinvm.vm.kernels.kernel import Kernel
from twinvm.vm.kernels.schedules.table import schedule
from twinvm.vm.kernels.schedules.writer import Argument
from twinvm.vm.llvm.cache import Cache
from twinvm.vm.llvm.machine import Machine
from twinvm.vm.version import compiler_version

_Entry: TypeAlias = tuple[dict[str, Any], tuple[Argument, ...], set[str]]
"""A kernel's fields, what to pass for its inputs, and the decisions that went into it."""

_VERSION = compiler_version()  # Now, while the files are those that were imported.
_SHORTEST_KEPT = 3000
"""Characters of LLVM text. Fewer are written about as fast as they are read."""


def kernel_for(name: str, group: Group, machine: Machine) -> tuple[Kernel, tuple[Argument, ...]]:
    """What `schedule` gives, with its text."""
    store, key = Cache.from_environment(), _key(group, machine)
    if kept := store.get(key):
        entry: _Entry = pickle.loads(kept)
    else:
        entry = _written(name, group, machine)
        if len(entry[0]["text"].template) >= _SHORTEST_KEPT:
            store.put(key, pickle.dumps(entry))
    fields, arguments, decisions = entry
    made_again(decisions)
    return Kernel(name, write=partial(_procedure, name, group, machine), **fields), arguments


def _written(name: str, group: Group, machine: Machine) -> _Entry:
    decisions: set[str] = set()
    with recording(decisions):
        kernel, arguments = schedule(name, group, machine)
        kernel = attrs.evolve(kernel, text=emit(kernel))
    fields = attrs.asdict(kernel, recurse=False, filter=attrs.filters.exclude("name", "write"))
    return fields, arguments, decisions


def _procedure(name: str, group: Group, machine: Machine) -> Procedure:
    return schedule(name, group, machine)[0].procedure


def _key(group: Group, machine: Machine) -> bytes:
    """Unlike a `repr`, a pickle leaves nothing out: not even a field that is added later."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.fast = True  # It then ignores which of the equal objects are one object.
    pickler.dump((_VERSION, group, machine))
    return hashlib.sha256(file.getvalue()).digest()
