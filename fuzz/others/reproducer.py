"""The files that show an ONNX engine's fault to people who have no twinvm."""

import inspect
import io
import platform
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import attrs
import cloudpickle
import numpy as np

from twinvm.base.errors import LoadError
from twinvm.fuzz.bounds.bounded import Known
from twinvm.fuzz.others import adapters
from twinvm.fuzz.others.engines import OnnxEngine
from twinvm.fuzz.others.parts import Part
from twinvm.fuzz.others.trials import OnnxReader, Trial
from twinvm.ir.values.data import Value
from twinvm.ir.values.foreign import for_npy

MODEL_FILE = "model.onnx"
_ENGINE_FILE = "engine.pickle"

_SCRIPT = """\
# Runs model.onnx, and fails for as long as it shows this fault:
{summary}
# Found with {versions}.

from pathlib import Path

import numpy as np
from numpy import inf, nan

here = Path(__file__).parent


{run}


def load(name):
    import ml_dtypes  # noqa: F401  Its dtypes are stored as the name of a field.

    return {{k: x.view(*x.dtype.names or ()) for k, x in np.load(here / name).items()}}


inputs = {{**load("inputs.npz"){sequences}}}
expected = load("expected.npz")
outputs, again = ([*run((here / "model.onnx").read_bytes(), inputs)] for _ in range(2))
tensors, repeated = (
    [np.asarray(x) for each in result for x in (each if isinstance(each, list) else [each])]
    for result in (outputs, again)
)
assert len(tensors) == expected["count"], f"{{len(tensors)}} tensors, not {{expected['count']}}"
for k, found in enumerate(tensors):
    if f"value_{{k}}" not in expected:  # It may be anything.
        continue
    value, radius = expected[f"value_{{k}}"], expected[f"radius_{{k}}"]
    print(f"output {{k}}: expected {{value!r}}\\nfound {{found!r}}")
    assert (found.dtype, found.shape) == (value.dtype, value.shape), "a wrong dtype or shape"
    with np.errstate(all="ignore"):  # Rounding explains a difference of up to `radius`.
        is_near = (radius > 0) & (abs(found.astype(float) - value.astype(float)) <= radius)
    is_same = (found == value) | ((found != found) & (value != value))
    assert np.all(is_same | is_near | np.isinf(radius)), "a wrong value"
    assert found.tobytes() == repeated[k].tobytes(), "another result on a second run"
print("the fault does not show")
"""
_UNPICKLE = f'import pickle\n\nrun = pickle.loads((here / "{_ENGINE_FILE}").read_bytes())'
_ASK_FOR_RUN = 'def run(model, inputs):\n    raise SystemExit("call your engine here, in `run`")'


@attrs.frozen(eq=False)
class Evidence:
    part: Part
    program: str
    """The model as twinvm reads it."""
    expected: bytes

    @staticmethod
    def of(trial: Trial, reader: OnnxReader) -> "Evidence":
        try:
            program = str(reader.module(trial.part.content))
        except LoadError:
            program = f"// See {MODEL_FILE}.\n"
        return Evidence(trial.part, program, _archive(trial.expected))

    def files(self, engine: OnnxEngine, summary: str) -> dict[str, bytes]:
        """Those that go beside the model and its inputs."""
        return {"expected.npz": self.expected, **_script(engine, summary, self.part.inputs)}


def _archive(expected: Sequence[Known]) -> bytes:
    """Each output tensor's `value_K`, and the `radius_K` within which its elements must lie."""
    tensors = [x for each in expected for x in (each if isinstance(each, list) else [each])]
    arrays: dict[str, Value] = {"count": len(tensors)}
    for k, tensor in enumerate(tensors):
        if tensor is not None:
            value = tensor.value.astype(tensor.dtype)
            moved = np.nan_to_num(abs(value.astype(np.float64) - tensor.wide), posinf=np.inf)
            arrays |= {f"value_{k}": for_npy(value), f"radius_{k}": tensor.radii + moved}
    np.savez(archive := io.BytesIO(), **arrays)
    return archive.getvalue()


def _script(engine: OnnxEngine, summary: str, inputs: Mapping[str, Value]) -> dict[str, bytes]:
    """`reproduce.py`, and the engine's `run` beside it unless that is one of ours."""
    files = {}
    if not (run := _adapter_source(engine)):
        run = _ASK_FOR_RUN
        with suppress(Exception):  # Pickling runs the user's code, which may raise anything.
            files[_ENGINE_FILE], run = _pickled_whole(engine), _UNPICKLE
    sequences = (
        f", {name!r}: [{', '.join(map(_array_source, value))}]"
        for name, value in inputs.items()
        if isinstance(value, list)
    )
    versions = ", ".join(f"{name} {number}" for name, number in versions_for(engine).items())
    script = _SCRIPT.format(
        summary="\n".join(f"#   {ascii(line)[1:-1]}" for line in summary.splitlines()),
        versions=ascii(versions)[1:-1],
        run=run,
        sequences="".join(sequences),
    )
    return files | {"reproduce.py": script.encode()}


def versions_for(engine: OnnxEngine) -> dict[str, str]:
    packages = (*engine.packages, "onnx", "numpy")
    versions = attrs.evolve(engine, packages=packages).versions()
    return versions | {"python": platform.python_version(), "platform": platform.platform()}


def _adapter_source(engine: OnnxEngine) -> str | None:
    run = engine.run
    function, options = (run.func, run.keywords) if isinstance(run, partial) else (run, {})
    if getattr(function, "__module__", None) != adapters.__name__:
        return None
    source = inspect.getsource(function).rstrip().replace(function.__name__, "run", 1)
    for name, value in options.items():
        source = source.replace(f"{name}={not value}", f"{name}={value}", 1)
    return source


def _pickled_whole(engine: OnnxEngine) -> bytes:
    """The module that defines an engine imports twinvm, so the pickle must not import that."""
    module = sys.modules[getattr(engine.run, "func", engine.run).__module__]
    with ExitStack() as stack:
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(engine.run))


def _array_source(array: Value) -> str:
    return f"np.array({array.ravel().tolist()}, {array.dtype.name!r}).reshape({array.shape})"
