"""Runs another engine in a process of its own, where it can do no harm and come to none.

The process is a new Python, since a fork of one that has used JAX, say, hangs when it uses JAX
again. The engine gets there by cloudpickle, so it may be a closure, or belong to a script or a
notebook. Only one that cannot get there is forked.
"""

import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any, TypeAlias, TypeVar

import attrs
import cloudpickle
import numpy as np
import psutil

from twinvm.base.errors import Error, LimitError
from twinvm.base.nesting import room_to_nest
from twinvm.fuzz.compare.audits import inputs_unchanged
from twinvm.fuzz.others.engines import EngineFailure, ExternalEngine, OnnxEngine, OtherEngine
from twinvm.fuzz.sandbox import Death, Sandbox
from twinvm.ir.gradients import check_module
from twinvm.ir.module import Module, parse_module
from twinvm.ir.ops.registry import has_registrations
from twinvm.ir.values.data import Value, map_leaves

AnEngine = TypeVar("AnEngine", bound=OtherEngine)
_Run: TypeAlias = Callable[[Any, Mapping[str, Value]], Value]
_Request: TypeAlias = tuple[bytes | str, Mapping[str, Value]]
"""A model, or the text of a module, and its inputs."""

_FRAMES_SHOWN = 6


@contextmanager
def isolated(engine: AnEngine, seconds: float | None = None) -> Iterator[AnEngine]:
    """`engine` with a `run` that raises only `NotImplementedError`, `EngineFailure` or `Error`.

    Its process starts with the first run, and again after a crash. A run hangs after `seconds`.
    """
    with ExitStack() as stack:
        changes: dict[str, Any] = {"run": stack.enter_context(closing(_Remote(engine, seconds)))}
        if isinstance(engine, OnnxEngine) and engine.unoptimized:
            changes["unoptimized"] = stack.enter_context(isolated(engine.unoptimized, seconds))
        yield attrs.evolve(engine, **changes)


class _Remote:
    def __init__(self, engine: OtherEngine, seconds: float | None) -> None:
        self._forked = Sandbox(partial(_answer, engine.run), seconds=seconds)
        self._forks_safely = psutil.Process().num_threads() == 1
        self._sandbox = self._forked
        # A module may call registered operators, and only a fork has those.
        if not (isinstance(engine, ExternalEngine) and has_registrations()):
            with suppress(Exception):  # Pickling runs the user's code, which may raise anything.
                self._sandbox = Sandbox(_Sent(cloudpickle.dumps(engine.run)), True, seconds)

    def __call__(self, model: bytes | Module, inputs: Mapping[str, Value]) -> Value:
        answer = self._sandbox.ask((str(model) if isinstance(model, Module) else model, inputs))
        if isinstance(answer, pickle.UnpicklingError):
            self.close()
            self._sandbox = self._forked
            return self(model, inputs)
        if isinstance(answer, Death):
            raise self._failure(answer)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _failure(self, death: Death) -> Exception:
        if death.cause != "hang":
            return EngineFailure("crash", f"the process died ({death.cause})", death.last_words)
        if self._sandbox is self._forked and not self._forks_safely:
            advice = "define it in a module, and let it make its locks and sessions when it runs"
            message = "the engine cannot be pickled, and hung in a fork, which may be to blame"
            return LimitError(message, help=advice)
        return EngineFailure("hang", "the process hung", death.last_words)

    def close(self) -> None:
        self._sandbox.close()


def _module_files() -> dict[str, str | None]:
    return {name: getattr(m, "__dict__", {}).get("__file__") for name, m in [*sys.modules.items()]}


@attrs.define
class _Sent:
    """An engine's `run`, on its way to a new process."""

    pickled: bytes
    files: Mapping[str, str | None] = attrs.field(factory=_module_files)
    _run: _Run | None = None

    def __call__(self, request: _Request) -> Value:
        if self._run is None:
            sys.meta_path.append(self)
            try:
                self._run = pickle.loads(self.pickled)
            except Exception as error:
                return pickle.UnpicklingError(repr(error))
            finally:
                sys.meta_path.remove(self)
        return _answer(self._run, request)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """Finds what the parent loaded from outside `sys.path`, as pytest does with tests."""
        if name not in self.files:
            return None
        file = self.files[name]
        return (
            spec_from_file_location(name, file) if file else ModuleSpec(name, None, is_package=True)
        )


def _answer(run: _Run, request: _Request) -> Value:
    """The result, or an exception that the parent can unpickle without the engine's packages."""
    model, inputs = request
    try:
        if isinstance(model, str):
            with room_to_nest(), inputs_unchanged([*inputs.values()]):
                return map_leaves(run(check_module(parse_module(model)), inputs), _plain)
        outputs = run(model, inputs)
        if not isinstance(outputs, list | tuple):
            raise TypeError(f"`run` must return a list of arrays, found {type(outputs).__name__}")
        return map_leaves(list(outputs), _plain)
    except NotImplementedError as error:
        return NotImplementedError(str(error))
    except Exception as error:
        if isinstance(error, Error) and isinstance(model, str):
            return error  # A program may fail, and the oracles know what to make of that.
        reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
        frames = traceback.format_tb(error.__traceback__)[1:]
        return EngineFailure("exception", reason, "".join(frames[-_FRAMES_SHOWN:]))


def _plain(leaf: Value) -> Value:
    if hasattr(leaf, "__array__"):
        return np.asarray(leaf)
    if isinstance(leaf, dict):  # A row of `ZipMap`.
        return {key: _plain(each) for key, each in leaf.items() if type(key) in (int, str)}
    if callable(leaf):
        return callable  # All functions count as one value, and this one pickles.
    return leaf if isinstance(leaf, bool | int | float | None) else repr(leaf)
