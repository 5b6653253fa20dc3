"""Kernels from text, for where Python keeps no source. Nothing in the text is run."""

import ast
import math
import textwrap
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from twinvm.base.errors import CompileError
from twinvm.base.source import Source, Span
from twinvm.custom.kernels import markers
from twinvm.custom.kernels.definition import LoopKernel
from twinvm.custom.kernels.source import KernelSource
from twinvm.ir.builder.operators import op

K = TypeVar("K", bound=LoopKernel)

_FILE = "<kernel>"
_MARKERS = ("output_tensor", "scratch_tensor", "parallel", "vectorize", "unroll")
_INERT = (ast.arguments, ast.arg, ast.Constant, ast.Tuple, ast.UnaryOp, ast.USub, ast.Load)
_ANNOTATIONS = ("bool", "int", "float", "str")


def kernel_from_text(text: str, kind: type[K]) -> K:
    """The last function in `text`. Those before it are helpers. All see `tw`, `np` and `math`."""
    source = Source(_FILE, textwrap.dedent(text))
    try:
        tree = ast.parse(source.text)
        definitions = [_plain_definition(node, source) for node in tree.body]
        code = compile(tree, _FILE, "exec")
    except SyntaxError as error:
        raise CompileError(error.msg, Span(source, error.lineno or 0, error.offset or 1)) from None
    if not definitions:
        raise CompileError("the text of a kernel must define a function")
    tw = ModuleType("twinvm")
    vars(tw).update(op=op, **{name: getattr(markers, name) for name in _MARKERS})
    names: dict[str, Any] = {"tw": tw, "np": np, "math": math}
    exec(code, names)
    lines = source.text.splitlines(keepends=True)
    for name in dict.fromkeys(each.name for each in definitions):
        names[name] = kind(KernelSource.of(names[name], lines))
    last: K = names[definitions[-1].name]
    return last


def _plain_definition(node: ast.stmt, source: Source) -> ast.FunctionDef:
    """A `def` that runs nothing when it is executed."""
    if isinstance(node, ast.FunctionDef) and not node.decorator_list and not node.returns:
        parts = ast.walk(node.args)
        if all(isinstance(p, _INERT) or getattr(p, "id", None) in _ANNOTATIONS for p in parts):
            return node
    message = "the text of a kernel holds only `def`s, with no decorators and constant defaults"
    raise CompileError(message, Span(source, node.lineno, node.col_offset + 1))
