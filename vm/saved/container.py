"""The outer layer of a `.twx` file: a header, then four sections that each have a checksum."""

import enum
import itertools
import mmap
import struct
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from twinvm.base.errors import LoadError

VERSION = 1
ALIGNMENT = 64

_MAGIC = b"\x89TWX\r\n\x1a\n"
_PREAMBLE = struct.Struct("<8sI")
"""The magic number and the version. With their checksum, they start a file of any version."""
_CHECKSUM = struct.Struct("<I")
_TABLE = struct.Struct("<" + "QI" * 4 + "60x")
_TABLE_START = _PREAMBLE.size + _CHECKSUM.size
_HEADER_SIZE = _TABLE_START + _TABLE.size + _CHECKSUM.size
_CHUNK = 4 << 20


class Section(enum.IntEnum):
    """In file order. Those with arrays come first, and are whole multiples of the alignment."""

    MODULE_ARRAYS = 0
    COMPILED_ARRAYS = 1
    MODULE = 2
    COMPILED = 3


def write_container(file: IO[bytes], sections: Mapping[Section, Sequence[memoryview]]) -> None:
    table: list[int] = []
    for section in Section:
        checksum = 0
        for piece in sections[section]:
            checksum = zlib.crc32(piece, checksum)
        table += (sum(piece.nbytes for piece in sections[section]), checksum)
    for fields in (_PREAMBLE.pack(_MAGIC, VERSION), _TABLE.pack(*table)):
        file.write(fields + _CHECKSUM.pack(zlib.crc32(fields)))
    for section in Section:
        for piece in sections[section]:
            file.write(piece)


def read_container(contents: mmap.mmap, name: str) -> list[memoryview]:
    """The sections, verified and read-only, as views of `contents`."""
    table = _read_table(contents, name)
    edges = list(itertools.accumulate(table[::2], initial=_HEADER_SIZE))
    if len(contents) < edges[-1]:
        raise LoadError(f"{name} is truncated: it has {len(contents)} of its {edges[-1]} bytes")
    if len(contents) > edges[-1]:
        raise LoadError(f"{name} is damaged: {len(contents) - edges[-1]} bytes follow its end")
    with ThreadPoolExecutor(2) as pool:
        checksums = list(
            pool.map(lambda at: _checksum(contents, edges[at], edges[at + 1]), Section)
        )
    for section, found, recorded in zip(Section, checksums, table[1::2], strict=True):
        if found != recorded:
            raise _damaged(name, section.name.lower().replace("_", " ") + " section")
    whole = memoryview(contents).toreadonly()
    return [whole[start:end] for start, end in itertools.pairwise(edges)]


def _read_table(contents: mmap.mmap, name: str) -> tuple[int, ...]:
    if not _MAGIC.startswith(contents[: len(_MAGIC)]):
        raise LoadError(
            f"{name} is not a saved executable: it does not start as a `.twx` file does"
        )
    _, version = _PREAMBLE.unpack(_header_fields(contents, 0, _PREAMBLE.size, name))
    if version > VERSION:
        message = (
            f"{name} has format version {version}, which is newer than this twinvm's {VERSION}"
        )
        raise LoadError(message, help="upgrade twinvm")
    return _TABLE.unpack(_header_fields(contents, _TABLE_START, _TABLE.size, name))


def _header_fields(contents: mmap.mmap, start: int, size: int, name: str) -> bytes:
    if len(contents) < start + size + _CHECKSUM.size:
        raise LoadError(f"{name} is truncated: it ends inside its header")
    fields = contents[start : start + size]
    if _CHECKSUM.unpack_from(contents, start + size) != (zlib.crc32(fields),):
        raise _damaged(name, "header")
    return fields


def _checksum(contents: mmap.mmap, start: int, end: int) -> int:
    checksum = 0
    for first in range(start, end, _CHUNK):
        last = min(first + _CHUNK, end)
        checksum = zlib.crc32(memoryview(contents)[first:last], checksum)
        # Much of the file may never be read again, so do not leave it resident.
        page = first - first % mmap.PAGESIZE
        contents.madvise(mmap.MADV_DONTNEED, page, last - page)
    return checksum


def _damaged(name: str, part: str) -> LoadError:
    return LoadError(f"{name} is damaged: its {part} does not match its checksum")
