"""Reading and writing users' files, with errors that name the file and the cause."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from twinvm.base.drafts import draft_of
from twinvm.base.errors import ArgumentError, LoadError, memory_to

TEXT_SUFFIXES = (".relay", ".rly")
_FORMATS = (
    *TEXT_SUFFIXES,
    *(".twx", ".onnx", ".tflite", ".pt2", ".py"),
    *(".npy", ".npz", ".safetensors", ".json", ".svg", ".png", ".pdf"),
)
_inputs: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)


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
def protecting_inputs() -> Iterator[None]:
    """Inside, a file that has been read cannot be written, under any of its names."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: Path) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.add(path)


def check_not_input(path: Path) -> None:
    for each in _inputs.get() or ():
        if is_same_file(path, each):
            message = f"writing {path} would replace the input {each}"
            raise ArgumentError(message, help="give the output another name")


def is_same_file(first: Path, second: Path) -> bool:
    with suppress(OSError, ValueError):
        return first.is_file() and first.samefile(second)
    return False


@contextmanager
def reporting(action: str, path: Path) -> Iterator[None]:
    """Turn the system's refusal to `action` the file into an error. Reading makes it an input."""
    if action.startswith("read"):
        note_input(path)
    try:
        with memory_to(f"{action} {path}"):
            yield
    except OSError as error:
        raise LoadError(f"cannot {action} {path}: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    with reporting("read", path):
        return as_text(path.read_bytes(), str(path))


def as_text(content: bytes, name: str) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"line {line} has the byte 0x{error.object[error.start]:02x}"
    else:
        if "\0" not in text:
            return text
        cause = "it has zero bytes, as UTF-16 does"
    raise LoadError(f"{name} is not UTF-8 text: {cause}", help="save it as UTF-8")


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete."""
    check_not_input(path)
    with reporting("write", path):
        if path.exists() and not path.is_file():  # Such as a pipe, which cannot be replaced.
            with _CheckedWriter(io.FileIO(path, "w")) as file:
                yield file
            return
        with draft_of(Path(os.path.realpath(path))) as draft, _CheckedWriter(draft) as file:
            yield file


class _CheckedWriter(io.BufferedWriter):
    """Hides its descriptor, through which NumPy would write and then overlook a full disk."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")
