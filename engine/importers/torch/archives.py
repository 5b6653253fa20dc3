"""Reads a `.pt2` file without running code from it.

`torch.export.load` trusts its file. It unpickles weights and sample inputs, loads shared libraries,
evaluates sizes, imports the modules that it names, and writes names into Python source. So it gets
a new archive, of nothing but raw tensors and a graph in which every text has been vetted.
"""

import ast
import io
import json
import re
import zipfile
from typing import Any

import torch
from torch.utils import _pytree as pytree

from twinvm.base.errors import LoadError
from twinvm.importers.torch.results import Names, names_in_file
from twinvm.importers.torch.sizes import FUNCTIONS

_MODEL = "models/model.json"
_HEADERS = ("archive_format", "archive_version", "byteorder", ".data/version")
_TENSORS = {
    "data/weights/": ("model_weights_config.json", r"weight_\d+"),
    "data/constants/": ("model_constants_config.json", r"tensor_\d+"),
}
_NAME, _PATH = re.compile(r"-?\w*"), re.compile(r"[\w.+-]*")
_PATHS = re.compile("target|as_operator|torch_version|(parameter|buffer|tensor_constant)_name")
"""The fields whose texts may have dots."""
_FREE_TEXT = ("as_string", "as_strings")
_CONTROL = ("cond", "wrap_with_autocast", "wrap_with_set_grad_enabled")
_WITH_EFFECTS = ("_print", "from_file")
_SIZE_FUNCTIONS = re.compile(
    "Symbol|Integer|Float|Rational|Add|Mul|Pow|Max|Min|Abs|And|Or|Not|Equality|Unequality"
    "|(Strict)?(Greater|Less)Than|(Floor|Ceil|Clean|IntTrue|FloatTrue)Div|(Python)?Mod|Piecewise"
    "|(Floor|Ceil|Trunc|Round)ToInt|ToFloat|FloatPow|PowByNatural|OpaqueUnaryFn_sqrt|ExprCondPair"
    r"|floor|ceiling|true|false|[a-z]{1,3}\d+"
)


class _Unsafe(Exception):
    """What the file holds that only running code could read."""


def read_program(
    content: bytes, source: str
) -> tuple[torch.export.ExportedProgram, list[str], Names]:
    """The program, the code of its guards, and the names of its results."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            vetted, guards, names = _vetted(archive)
        return torch.export.load(vetted), guards, names
    except _Unsafe as what:
        advice = "if you trust the file, open it with `tw.load(torch.export.load(path))`"
        raise LoadError(
            f"{source} holds {what}, and reading that could run code", help=advice
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        advice = "write it with `torch.export.save`, in PyTorch 2.9 or later"
        raise LoadError(
            f"{source} is not a whole exported program ({cause})", help=advice
        ) from error


def _vetted(archive: zipfile.ZipFile) -> tuple[io.BytesIO, list[str], Names]:
    members = {name.partition("/")[2]: name for name in archive.namelist()}
    if _MODEL not in members and any(name.endswith(".pkl") for name in members):
        raise ValueError("it is a pickle, as `torch.save` and TorchScript write")
    model = json.loads(archive.read(members[_MODEL]))
    guards = list(map(str, model.pop("guards_code", ())))
    names = names_in_file(model["graph_module"])
    model["graph_module"] |= {"module_call_graph": [], "treespec_namedtuple_fields": {}}
    model["verifiers"] = [each for each in model["verifiers"] if each in ("ATEN", "TRAINING")]
    _vet(model)
    _state_signature(model["graph_module"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as vetted:
        vetted.writestr(f"model/{_MODEL}", json.dumps(model))
        vetted.writestr("model/data/sample_inputs/model.pt", b"")
        copied = set(_HEADERS)
        for folder, (listing, raw) in _TENSORS.items():
            if folder + "model.pt" in members:
                raise _Unsafe("pickled tensors")
            config = json.loads(archive.read(members[folder + listing]))
            for name, entry in config["config"].items():
                if entry["use_pickle"] or not re.fullmatch(raw, entry["path_name"]):
                    raise _Unsafe(f"the pickled object {name!r}")
                copied.add(folder + entry["path_name"])
            _vet(list(config["config"].values()))
            vetted.writestr(f"model/{folder}{listing}", json.dumps(config))
        for name in sorted(copied):
            vetted.writestr(f"model/{name}", archive.read(members[name]))
    buffer.seek(0)
    return buffer, guards, names


def _state_signature(module: dict[str, Any]) -> None:
    """As flat tuples. The file's own account of how arguments nest may name modules to import."""
    takes, gives = (module["signature"][each] for each in ("input_specs", "output_specs"))
    names = [
        each["constant_input"]["name"] if "constant_input" in each else _name_of(each["user_input"])
        for each in takes
        if each.keys() & {"user_input", "constant_input"}
    ]
    results = tuple(0 for each in gives if "user_output" in each)
    signature = {
        "inputs": [],
        "outputs": [],
        "in_spec": pytree.treespec_dumps(pytree.tree_structure((tuple(names), {}))),
        "out_spec": pytree.treespec_dumps(pytree.tree_structure(results)),
        "forward_arg_names": names,
    }
    module["module_call_graph"] = [{"fqn": "", "signature": signature}]


def _name_of(given: dict[str, Any]) -> str:
    (argument,) = given["arg"].values()
    return str(argument.get("name") or argument["as_name"])


def _vet(value: Any, field: str = "") -> None:
    """Any text must be a plain name, unless its field is known to be safe or is checked here."""
    if isinstance(value, dict):
        if field == "metadata" and all(isinstance(each, str) for each in value.values()):
            value.clear()
        for key, item in value.items():
            _vet(key)
            _vet(item, key)
    elif isinstance(value, list):
        for item in value:
            _vet(item, field)
    elif not isinstance(value, str) or field in _FREE_TEXT:
        return
    elif field == "expr_str":
        _vet_size(ast.parse(value, mode="eval").body, value)
    elif not (_PATH if _PATHS.fullmatch(field) else _NAME).fullmatch(value):
        raise _Unsafe(f"the name {value[:80]!r}")
    elif field in ("target", "as_operator") and not _is_pure(value):
        raise _Unsafe(f"a call of `{value}`")


def _is_pure(target: str) -> bool:
    match target.split("."):
        case ["torch", "ops", "higher_order", name]:
            return name in _CONTROL
        case ["torch", "ops", "aten" | "prims" as space, name, overload] if (
            name not in _WITH_EFFECTS
        ):
            # TorchScript keeps operators such as `aten.save` here too, but not in the dispatcher.
            whole = f"{space}::{name}" + f".{overload}" * (overload != "default")
            return bool(torch._C._dispatch_has_kernel(whole))
    return target in {f"{each.__module__}.{each.__name__}" for each in FUNCTIONS}


def _vet_size(node: ast.expr, whole: str) -> None:
    match node:
        case ast.Constant(int() | float()):
            return
        case ast.Name(name) if _SIZE_FUNCTIONS.fullmatch(name):
            return
        case ast.Call(ast.Name("Symbol" | "Float"), [ast.Constant(str(text))], flags):
            parts = [each.value for each in flags] if _PATH.fullmatch(text) else None
        case ast.Call(ast.Name() as function, args, []):
            parts = [function, *args]
        case ast.UnaryOp(_, operand):
            parts = [operand]
        case _:
            parts = None
    if parts is None:
        raise _Unsafe(f"the size {whole[:80]!r}")
    for part in parts:
        _vet_size(part, whole)
