"""Tells whether compiled code that was kept, in the cache or in a file, is this compiler's."""

import hashlib
from functools import cache
from pathlib import Path

import llvmlite

import twinvm.ir
import twinvm.vm


@cache
def compiler_version() -> str:
    """A digest of the compiler's source, so that no change to it can go unannounced."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for folder in (*twinvm.ir.__path__, *twinvm.vm.__path__):
        for path in sorted(Path(folder).rglob("*.*")):
            if path.suffix in (".py", ".ll"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
