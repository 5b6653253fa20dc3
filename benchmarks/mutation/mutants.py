"""Every small mechanical change to the VM's source, and a seeded sample of them."""

import ast
import copy
from collections.abc import Iterator
from pathlib import Path
from random import Random

import attrs

# These only check, print or report what the others did.
_SPARED = (
    "vm/bytecode/disassembler.py",
    "vm/bytecode/type_rules.py",
    "vm/bytecode/verifier.py",
    "vm/decisions.py",
    "vm/passes/check.py",
)
_OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
_PAIRS = {"min": "max", "minimum": "maximum", "any": "all", "ceil_divide": "floor_divide"}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}


@attrs.frozen
class Mutant:
    file: str
    node: ast.expr
    replacement: str
    lines: range
    """A program that runs none of these cannot meet it."""

    def applied_to(self, source: bytes) -> bytes:
        lines, node = source.splitlines(keepends=True), self.node
        before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(
            lines[node.end_lineno :]
        )
        return before + f"({self.replacement})".encode() + after

    def __str__(self) -> str:
        return f"{self.file}:{self.node.lineno}: `{ast.unparse(self.node)}` -> `{self.replacement}`"


def sample(package: Path, seed: int, count: int, under: str = "vm") -> list[Mutant]:
    """Places are drawn evenly, and then one change at each."""
    files = sorted(path.relative_to(package).as_posix() for path in (package / under).rglob("*.py"))
    places = [
        [Mutant(file, node, ast.unparse(change), lines) for change in changes]
        for file in files
        if file not in _SPARED
        for node, lines, is_test in _expressions(ast.parse((package / file).read_bytes()), 1)
        if (changes := list(_changes(node, is_test)))
    ]
    rng = Random(seed)
    rng.shuffle(places)
    return [rng.choice(each) for each in places[:count]]


def _expressions(parent: ast.AST, first_line: int) -> Iterator[tuple[ast.expr, range, bool]]:
    """Each with its statement's lines up to its own, and whether it decides a branch."""
    first_line = parent.lineno if isinstance(parent, ast.stmt) else first_line
    for field, value in ast.iter_fields(parent):
        if field in ("annotation", "returns", "decorator_list", "pattern"):
            continue
        for node in value if isinstance(value, list) else [value]:
            if not isinstance(node, ast.AST) or isinstance(
                node, ast.Assert | ast.Raise | ast.JoinedStr
            ):
                continue
            if isinstance(node, ast.expr):
                yield node, range(first_line, node.end_lineno + 1), field in ("test", "ifs")
            yield from _expressions(node, first_line)


def _changes(node: ast.expr, is_test: bool) -> Iterator[ast.expr]:
    def with_(**fields: object) -> ast.expr:
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    if is_test:
        yield from map(ast.Constant, (True, False))
    match node:
        case ast.Constant(value) if type(value) is int:
            yield from map(ast.Constant, (value + 1, value - 1))
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            yield with_(op=_OPERATORS[type(op)]())
        case ast.Compare(ops=[op, *rest]) if type(op) in _OPERATORS:
            yield with_(ops=[_OPERATORS[type(op)](), *rest])
        case ast.UnaryOp(ast.Not() | ast.USub(), operand):
            yield operand
        case ast.BoolOp(values=values):
            yield from (with_(values=[v for v in values if v is not gone]) for gone in values)
        case ast.Name(name, ast.Load()) if name in ("min", "max", "any", "all"):
            yield with_(id=_OPPOSITES[name])
        case ast.Attribute(attr=name, ctx=ast.Load()) if name in _OPPOSITES:
            yield with_(attr=_OPPOSITES[name])
        case ast.Call(keywords=keywords):
            for gone in (each for each in keywords if each.arg != "strict"):
                yield with_(keywords=[each for each in keywords if each is not gone])
