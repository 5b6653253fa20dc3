"""Keeps the weights of a large model in unnamed temporary files, mapped into memory.

Most weights are read once, to be packed for a kernel, and a module keeps them only for a later
compile or save. On a shelf they take memory just while they are read. Mapping the model's own file
would do that too, but whoever overwrote it would change our results, or kill us with SIGBUS.
"""

import contextlib
import mmap
import tempfile
from collections.abc import Iterable
from typing import IO, Any, TypeAlias

import numpy as np

_Array: TypeAlias = np.ndarray[Any, Any]

SMALLEST = 16 << 10
"""Fewer bytes are not worth pages of their own."""
_LARGE_FILE = 128 << 20
_SMALLEST_SEGMENT = 64 << 20
_PIECE = 1 << 18


class _Segment(mmap.mmap):
    """A read-only mapping of a file that nobody else can open."""


class Shelf:
    """Its arrays are read-only and outlive it. If the disk has no room, they are in memory."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._segment: _Segment | None = None
        self._used = self._bytes_read = 0
        self._works = hasattr(mmap, "MADV_DONTNEED")

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def read(self, file: IO[bytes], offset: int, size: int) -> _Array:
        """Those bytes of `file`, on the shelf if it is large, or one of many that together are."""
        self._bytes_read += size
        if size >= SMALLEST and max(file.seek(0, 2), self._bytes_read) >= _LARGE_FILE:
            file.seek(offset)
            pieces = (_read(file, min(_PIECE, size - at)) for at in range(0, size, _PIECE))
            if (stored := self._stored(pieces, size)) is not None:
                return stored
        file.seek(offset)
        return _read(file, size)

    def beside(self, sources: Iterable[_Array], result: _Array) -> _Array:
        """A dense `result`, on the shelf if it was computed from what is on one."""
        were_shelved = put_back(sources)
        if not were_shelved or result.nbytes < SMALLEST or _segment_of(result):
            return result
        stored = self._stored([result.reshape(-1).view(np.uint8)], result.nbytes)
        return result if stored is None else stored.view(result.dtype).reshape(result.shape)

    def _stored(self, pieces: Iterable[_Array], size: int) -> _Array | None:
        if self._works:
            with contextlib.suppress(OSError):
                return self._appended(pieces, size)
        self._works = False
        return None

    def _appended(self, pieces: Iterable[_Array], size: int) -> _Array:
        if self._segment is None or self._used + size > len(self._segment):
            self._extend(max(size, _SMALLEST_SEGMENT, 2 * self._used))
        assert self._file
        start = self._file.seek(self._used)
        for piece in pieces:  # Written through the mapping, a full disk would be a SIGBUS.
            if self._file.write(piece.data) < piece.nbytes:
                raise OSError("the disk is full")
        self._used += size + -size % mmap.PAGESIZE
        return np.ndarray(size, np.uint8, self._segment, start)

    def _extend(self, size: int) -> None:
        """Each segment costs a file descriptor, so they double. What is not written is a hole."""
        if self._file:
            self._file.close()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._file.truncate(size)
        self._segment = _Segment(self._file.fileno(), size, access=mmap.ACCESS_READ)
        self._used = 0


def put_back(arrays: Iterable[_Array]) -> bool:
    """Free the memory of those that are on a shelf, until they are next read. Are there any?"""
    segments = set(filter(None, map(_segment_of, arrays)))
    for segment in segments:  # All of it, since reading a page also maps its neighbours.
        with contextlib.suppress(OSError):  # The process has locked its memory.
            segment.madvise(mmap.MADV_DONTNEED)
    return bool(segments)


def _segment_of(array: object) -> _Segment | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, _Segment) else None


def _read(file: Any, size: int) -> _Array:
    content = np.empty(size, np.uint8)
    if file.readinto(content) < size:
        raise OSError("it was cut short while it was being read")
    content.flags.writeable = False
    return content
