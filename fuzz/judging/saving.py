"""Saves an executable and loads it again, as its users do."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

from twinvm.base.errors import InternalError, LoadError
from twinvm.ir import equality
from twinvm.vm.executable import Executable, load_executable

_HEADER = 128


def reloaded(executable: Executable) -> Executable:
    """Raises `InternalError` if the program changes on the way, or a damaged file is accepted."""
    with tempfile.TemporaryDirectory(prefix="twinvm-fuzz-") as folder:
        executable.save(path := Path(folder, "saved.twx"))
        for number, (damage, contents) in enumerate(_damaged(path.read_bytes())):
            (path := Path(folder, f"{number}.twx")).write_bytes(contents)
            with suppress(LoadError):
                load_executable(path)
                raise InternalError(f"a damaged file is loaded: {damage}")
    # An executable pickles as the bytes of its file, and its options.
    loaded: Executable = pickle.loads(pickle.dumps(executable))
    if change := equality.first_difference(executable.module, loaded.module):
        raise InternalError(f"saving changes the program: {change}")
    return loaded


def _damaged(contents: bytes) -> Iterator[tuple[str, bytes]]:
    rng = Random(len(contents))
    for end in (_HEADER, len(contents)):
        place, changed = rng.randrange(end), bytearray(contents)
        changed[place] ^= 1
        yield f"byte {place} is changed", bytes(changed)
        yield f"it ends at byte {place}", contents[:place]
    yield "a byte follows its end", contents + b"\0"
