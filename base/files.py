"""Reading and writing users' files, with errors that name the file and the cause."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from twinvm.base.errors import ArgumentError, LoadError

TEXT_SUFFIXES = (".relay", ".rly")
_FORMATS = (
    *TEXT_SUFFIXES,
    *(".twx", ".onnx", ".tflite", ".py"),
    *(".npy", ".npz", ".safetensors", ".json", ".svg", ".png", ".pdf"),
)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise ArgumentError(f"expected a path, found {path!r}")
    return Path(path)


def check_suffix(path: Path, what: str, *own: str) -> None:
    """Refuse to write `what` under another format's name, which may well be that of an input."""
    if (suffix := path.suffix.lower()) in _FORMATS and suffix not in own:
        advice = f"end the name in {' or '.join(own)}"
        raise ArgumentError(f"{what} cannot be written as a {suffix} file: {path}", help=advice)


@contextmanager
def reporting(action: str, path: Path) -> Iterator[None]:
    """Turn the system's refusal to `action` the file into a `LoadError`."""
    try:
        yield
    except OSError as error:
        raise LoadError(f"cannot {action} {path}: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    try:
        with reporting("read", path):
            text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"line {line} has the byte 0x{error.object[error.start]:02x}"
    else:
        if "\0" not in text:
            return text
        cause = "it has zero bytes, as UTF-16 does"
    raise LoadError(f"{path} is not UTF-8 text: {cause}", help="save it as UTF-8")


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete."""
    with reporting("write", path):
        if path.exists() and not path.is_file():  # Such as a pipe, which cannot be replaced.
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".twinvm-") as folder:
            draft = Path(folder, path.name)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            os.replace(draft, path)
