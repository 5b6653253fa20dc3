"""Keeps object code on disk between processes. Whatever goes wrong here costs only a recompile.

An entry is named by a digest of everything that its code depends on, and starts with a digest of
that name and the code. It appears whole, by renaming. Entries are spread over a fixed number of
folders that each hold a share of the size limit, so making room never reads the whole cache.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import attrs
import platformdirs

from twinvm.base.errors import ArgumentError

_DEFAULT_SIZE = 512 << 20
_SHARDS = 64
_DIGEST_SIZE = hashlib.sha256().digest_size
_SUFFIX = ".twinvm"


@attrs.frozen
class Cache:
    folder: Path
    size: int = _DEFAULT_SIZE

    @staticmethod
    def from_environment() -> "Cache":
        folder = os.environ.get("TWINVM_CACHE_DIR") or platformdirs.user_cache_dir("twinvm")
        size = os.environ.get("TWINVM_CACHE_SIZE") or str(_DEFAULT_SIZE)
        if not size.isdecimal():
            raise ArgumentError(f"TWINVM_CACHE_SIZE must be a number of bytes, found {size!r}")
        return Cache(Path(os.path.expanduser(folder)), int(size))

    def get(self, key: bytes) -> bytes | None:
        path = self._path(key)
        try:
            entry = path.read_bytes() if self.size else b""
        except OSError:
            return None
        code = entry[_DIGEST_SIZE:]
        if entry[:_DIGEST_SIZE] != _seal(key, code):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return code

    def put(self, key: bytes, code: bytes) -> None:
        path, entry = self._path(key), _seal(key, code) + code
        room = self.size // _SHARDS - len(entry)
        if room < 0:
            return
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            _shrink(path.parent, room)
            # A draft that a killed process leaves behind is evicted like any entry.
            descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
            with open(descriptor, "wb") as file:
                file.write(entry)
            os.replace(draft, path)

    def _path(self, key: bytes) -> Path:
        return self.folder / f"{key[0] % _SHARDS:02x}" / (key.hex() + _SUFFIX)


def _seal(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _shrink(shard: Path, size: int) -> None:
    """Keep the most recently used entries that fit. Other processes may be doing the same."""
    entries = []
    for entry in os.scandir(shard):
        if entry.name.endswith(_SUFFIX):
            with contextlib.suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, entry_size, path in sorted(entries, reverse=True):
        size -= entry_size
        if size < 0:
            Path(path).unlink(missing_ok=True)
