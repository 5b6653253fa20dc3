"""What `tw.load` is given, and which format that is in."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import attrs

from twinvm.base.errors import ArgumentError, LoadError
from twinvm.base.files import as_path, note_input, reporting

PACKAGES = {"onnx": "onnx", "tflite": "tflite", "pt2": "torch", "Relax": "tvm"}
"""The package that reads each format of model. An extra and an importer have the same name."""
MODEL_FORMATS = ("onnx", "tflite", "pt2")
FORMATS = ("relay", "rly", "twx", *MODEL_FORMATS)
"""Those of files, by their extension."""

Loadable: TypeAlias = str | os.PathLike[str] | bytes | IO[bytes] | IO[str] | Any
"""The last is an `onnx.ModelProto`, a `torch.export.ExportedProgram` or a `tvm.IRModule`."""

_CLASSES = {
    "onnx": ("onnx", "ModelProto"),
    "pt2": ("torch.export", "ExportedProgram"),
    "Relax": ("tvm", "IRModule"),
}
_STARTS = {b"\x89TWX": "twx", b"PK\x03\x04": "pt2", b"\x08": "onnx"}


def format_of(path: Path) -> str:
    return path.suffix[1:].lower()


@attrs.frozen(eq=False)
class Origin:
    name: str
    """What errors call it."""
    format: str
    """The extension that such a file has, or "Relax"."""
    path: Path | None = None
    """The file, beside which its imports and external data lie."""
    content: Any = None
    """Its bytes, or an object of its format's own package. If None, they are still in the file."""

    @classmethod
    def of(cls, given: Loadable) -> "Origin":
        if isinstance(given, Origin):
            return given
        if isinstance(given, str | os.PathLike):
            path = as_path(given)
            return cls(str(path), format_of(path), path)
        if isinstance(given, bytes | bytearray | memoryview):
            return cls("<bytes>", _recognised(content := bytes(given)), None, content)
        for kind, (package, name) in _CLASSES.items():
            # Whoever has such an object has imported its package.
            if isinstance(given, getattr(sys.modules.get(package), name, ())):
                return cls(f"<{name}>", kind, None, given)
        if hasattr(given, "read"):
            return _opened(given)
        message = "expected a path, bytes, an open file, a ModelProto, an ExportedProgram or an "
        message += f"IRModule, found {type(given).__name__}"
        is_torch = isinstance(given, getattr(sys.modules.get("torch.nn"), "Module", ()))
        raise ArgumentError(
            message, help="pass it to `torch.export.export` first" * is_torch or None
        )

    @property
    def is_object(self) -> bool:
        return not isinstance(self.content, bytes | None)

    def read(self) -> bytes:
        if self.content is not None:
            return bytes(self.content)
        assert self.path
        with reporting("read", self.path):
            return self.path.read_bytes()

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Its bytes, as a file that can seek."""
        if self.content is None and self.path and os.path.isfile(self.path):
            with reporting("read", self.path), self.path.open("rb") as file:
                yield file
        else:
            yield io.BytesIO(self.read())


def _opened(file: IO[Any]) -> Origin:
    """The rest of the file. It stays open."""
    name = getattr(file, "name", None)
    path = Path(name) if isinstance(name, str | os.PathLike) and os.path.isfile(name) else None
    shown = str(path or "<file>")
    try:
        content = file.read()
    except UnicodeDecodeError:
        raise LoadError(f"{shown} is not text", help='open it with the mode "rb"') from None
    except (OSError, ValueError, EOFError) as error:
        cause = (
            "it is not open for reading" if isinstance(error, io.UnsupportedOperation) else error
        )
        raise LoadError(f"cannot read {shown}: {cause}") from None
    if not content:
        raise LoadError(f"there is nothing left to read in {shown}", help="`seek(0)` rewinds it")
    content = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    if path:
        note_input(path)
    is_named = path and format_of(path) in FORMATS
    return Origin(
        shown, format_of(path) if path and is_named else _recognised(content), path, content
    )


def _recognised(content: bytes) -> str:
    if content[4:8] == b"TFL3":
        return "tflite"
    for start, kind in _STARTS.items():
        if content.startswith(start):
            return kind
    return "relay"
