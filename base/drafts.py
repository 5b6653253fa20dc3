"""A file's new contents, kept aside until they are whole, so that a kill leaves no litter.

On Linux a draft has no name while it is written. Elsewhere it has one, and its writer holds a lock
on it, so the next save into that folder can tell that a draft was abandoned and remove it.
"""

import io
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_NAME = ".twinvm-{}.draft"
_DESCRIPTORS = Path("/proc/self/fd")


@contextmanager
def draft_of(path: Path) -> Iterator[io.FileIO]:
    """A file that takes the place and the permissions of `path`, unless there is an exception."""
    if sys.platform == "win32":
        raise OSError("twinvm cannot save files on Windows")
    _remove_abandoned(path.parent)
    name = path.with_name(_NAME.format(secrets.token_hex(8)))
    descriptor = _open_locked(name)
    try:
        with suppress(FileNotFoundError):
            os.fchmod(descriptor, stat.S_IMODE(path.stat().st_mode))
        yield io.FileIO(descriptor, "w", closefd=False)
        os.fsync(descriptor)
        if not name.exists():
            # Only with a `dir_fd`, which goes unused, does Python follow the link.
            os.link(_DESCRIPTORS / str(descriptor), name, src_dir_fd=descriptor)
        os.replace(name, path)
    finally:
        name.unlink(missing_ok=True)
        os.close(descriptor)


def _open_locked(name: Path) -> int:
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.exists():
        with suppress(OSError):  # Not every file system has nameless files.
            return _locked(os.open(name.parent, os.O_WRONLY | os.O_TMPFILE, 0o666))
    while True:
        descriptor = _locked(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        if name.exists():  # Before it was locked, another save may have removed it.
            return descriptor
        os.close(descriptor)


def _locked(descriptor: int) -> int:
    with suppress(OSError):  # Where there are no locks, no draft is removed either.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _remove_abandoned(folder: Path) -> None:
    for draft in filter(Path.is_file, folder.glob(_NAME.format("*"))):
        with suppress(OSError), draft.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            draft.unlink()
