"""A kernel's syntax tree, and the names around it."""

import ast
import builtins
import inspect
import linecache
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from tokenize import TokenError
from types import FunctionType

import attrs
import numpy as np

from twinvm.base.errors import CompileError
from twinvm.base.source import Source, Span
from twinvm.ir.builder.location import python_span

_SUPPORTED = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass, ast.Assert, ast.Return),
    *(ast.For, ast.While, ast.If, ast.Break, ast.Continue),
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Starred),
    *(ast.keyword, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)
_NAMES = {
    ast.FunctionDef: "a nested function",
    ast.ListComp: "a comprehension",
    ast.SetComp: "a comprehension",
    ast.DictComp: "a comprehension",
    ast.GeneratorExp: "a generator expression",
    ast.JoinedStr: "an f-string",
    ast.NamedExpr: "`:=`",
    ast.ImportFrom: "`import`",
    ast.ClassDef: "`class`",
    ast.Delete: "`del`",
}


@attrs.frozen(eq=False, repr=False, slots=False)
class KernelSource:
    tree: ast.FunctionDef
    source: Source
    function: FunctionType
    names: Mapping[str, object]
    """What its free names meant when it was defined or, failing that, what they mean now."""

    @classmethod
    def of(cls, function: FunctionType, lines: list[str] | None = None) -> "KernelSource":
        code = function.__code__
        if lines is None:
            linecache.checkcache(code.co_filename)
            lines = linecache.getlines(code.co_filename, function.__globals__)
        source = Source(code.co_filename, "".join(lines))
        tree = _definition_at(lines, code.co_firstlineno)
        if tree is None or tree.name != code.co_name:
            raise CompileError(
                f"cannot find the `def` of the kernel `{code.co_name}`",
                Span(Source(source.name), code.co_firstlineno),
                "define it in a file or a notebook, or give `tw.kernel` its text as a string",
            )
        around = function.__globals__
        captured = {name: around[name] for name in code.co_names if name in around}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                captured[name] = cell.cell_contents
        captured = {name: _snapshot(value) for name, value in captured.items()}
        kernel = cls(tree, source, function, ChainMap(captured, around, vars(builtins)))
        kernel._check_syntax()
        return kernel

    @property
    def name(self) -> str:
        return self.tree.name

    @cached_property
    def local_names(self) -> frozenset[str]:
        return frozenset(self.function.__code__.co_varnames)

    def span(self, node: ast.stmt | ast.expr) -> Span:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return python_span(self.source, node.lineno, node.col_offset, end)

    def nodes(self) -> Iterator[ast.AST]:
        return (node for statement in self.tree.body for node in ast.walk(statement))

    def _check_syntax(self) -> None:
        if self.tree.args.vararg or self.tree.args.kwarg:
            raise CompileError("a kernel cannot take `*` or `**` parameters", self.span(self.tree))
        for node in self.nodes():
            if isinstance(node, ast.stmt | ast.expr) and (what := _unsupported(node)):
                advice = "a kernel is loops, `if` and assignments, over scalars and tensor elements"
                raise CompileError(f"a kernel cannot contain {what}", self.span(node), advice)


def _snapshot(value: object) -> object:
    """A kernel is translated many times, and must find the same constants each time."""
    if isinstance(value, list) or type(value) is tuple:
        return tuple(map(_snapshot, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _unsupported(node: ast.AST) -> str | None:
    match node:
        case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
            return "`else` after a loop"
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return "`@`"
        case ast.Attribute(ctx=ast.Store()) | ast.Starred(ctx=ast.Store()):
            return "this kind of assignment"
        case ast.Subscript(slice=ast.Slice(), ctx=ast.Store()):
            return "a slice of a tensor"
        case ast.Subscript(slice=ast.Tuple(parts)) if any(isinstance(p, ast.Slice) for p in parts):
            return "a slice of a tensor"
        case ast.Call(keywords=keywords) if any(each.arg is None for each in keywords):
            return "`**` in a call"
        case ast.Constant(complex() | bytes()):
            return "this kind of constant"
    if isinstance(node, _SUPPORTED):
        return None
    return _NAMES.get(type(node), f"`{type(node).__name__.lower()}`")


def _definition_at(lines: list[str], first: int) -> ast.FunctionDef | None:
    """Only the definition is parsed, as the rest of a notebook's cell need not be Python."""
    try:
        block = "".join(inspect.getblock(lines[first - 1 :]))
        is_indented = block[:1].isspace()
        tree = ast.parse("if True:\n" * is_indented + block)
    except (SyntaxError, TokenError):
        return None
    ast.increment_lineno(tree, first - 1 - is_indented)
    return next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None)


def assigned_names(*nodes: ast.AST) -> list[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store)))
