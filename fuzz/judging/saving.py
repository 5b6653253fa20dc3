"""Saves an executable and loads it again, as its users do."""

import mmap
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

import attrs

from twinvm.base.errors import InternalError, LoadError
from twinvm.ir import equality
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.registry import Registry, add_operator, registered_operators
from twinvm.ir.walk import all_bindings
from twinvm.vm.executable import Executable, load_executable
from twinvm.vm.saved.executables import read_executable

_HEADER = 128


def reloaded(executable: Executable) -> Executable:
    """Raises `InternalError` if the program changes on the way, or a damaged file is accepted."""
    with tempfile.TemporaryDirectory(prefix="twinvm-fuzz-") as folder:
        executable.save(path := Path(folder, "saved.twx"))
        load_executable(path)  # Or every damaged one might be refused for another cause.
        _require_operators_by_name(executable, path)
        for number, (damage, contents) in enumerate(_damaged(path.read_bytes())):
            (path := Path(folder, f"{number}.twx")).write_bytes(contents)
            with suppress(LoadError):
                load_executable(path)
                raise InternalError(f"a damaged file is loaded: {damage}")
    # An executable pickles as the bytes of its file, and its options.
    loaded: Executable = pickle.loads(pickle.dumps(executable))
    if change := equality.first_difference(executable.module, loaded.module):
        raise InternalError(f"saving changes the program: {change}")
    if lost := executable.module.generics.keys() - loaded.module.generics.keys():
        raise InternalError(f"saving loses the generic function @{min(lost)}")
    return loaded


def _require_operators_by_name(executable: Executable, path: Path) -> None:
    """A custom operator may be registered anew, before the file is written or before it is read."""
    values = (b.value for f in executable.module.functions.values() for b in all_bindings(f.body))
    called = {each.operator for each in values if isinstance(each, OpCall)}
    if not (custom := called.intersection(registered_operators().values())):
        return
    with path.open("rb") as file:
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    *_, machine_code = read_executable(contents, str(path))
    if machine_code:
        raise InternalError("a file holds machine code for a custom operator")
    with Registry():
        for operator in custom:
            add_operator(attrs.evolve(operator))
        with suppress(LoadError):
            pickle.dumps(executable)
            raise InternalError("a call is saved under a name that now means another operator")


def _damaged(contents: bytes) -> Iterator[tuple[str, bytes]]:
    rng = Random(len(contents))
    for end in (_HEADER, len(contents)):
        place, changed = rng.randrange(end), bytearray(contents)
        changed[place] ^= 1
        yield f"byte {place} is changed", bytes(changed)
        yield f"it ends at byte {place}", contents[:place]
    yield "it is empty", b""
    yield "a byte follows its end", contents + b"\0"
