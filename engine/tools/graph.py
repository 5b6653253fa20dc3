"""Draws a module's dataflow in Graphviz's DOT language. A fused kernel is one box of operators."""

import html
from collections.abc import Sequence
from pathlib import PurePath

from twinvm.base.diagnostics import printable
from twinvm.base.nesting import room_to_nest
from twinvm.base.source import Span
from twinvm.ir import nodes, walk
from twinvm.ir.module import Module
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var
from twinvm.ir.types import UNIT, display_name
from twinvm.vm.kernels.kernel import KernelCall
from twinvm.vm.passes.nodes import Close

_INPUT, _WORK, _PLUMBING, _CONTROL = "#d9ead3", "#cfe2f3", "#f3f3f3", "#fff2cc"
_LONGEST_LABEL = 60


@room_to_nest()
def draw(module: Module) -> str:
    """Constants are left out, and so are the prelude's functions while they are polymorphic."""
    drawing = _Drawing()
    for name, function in module.functions.items():
        if name == display_name(name) or not function.type_params:
            drawing.function(f"@{display_name(name)}", function)
    defaults = [
        'graph [fontname="Helvetica", labeljust=l, color="#999999", style=rounded, ranksep=0.3]',
        'node [fontname="Helvetica", fontsize=11, shape=plain]',
        'edge [color="#555555", arrowsize=0.7]',
    ]
    return "\n".join(["digraph {", *defaults, *drawing.nodes, *drawing.edges, "}\n"])


class _Drawing:
    def __init__(self) -> None:
        self.nodes: list[str] = []
        self.edges: dict[str, None] = {}
        self._node_of: dict[Atom, str] = {}

    def function(self, title: str, function: nodes.Function) -> str:
        return self._cluster(title, function.params, function.body)

    def _cluster(self, title: str, params: Sequence[Var], block: Block) -> str:
        """Draw a block in a frame, and give the node of its result."""
        self.nodes.append(f"subgraph cluster_{len(self.nodes)} {{ label=<{_escaped(title)}>")
        for param in params:
            label = f"%{param.name}" if param.name else "_"
            self._node_of[param] = self._box([label], str(param.type), _INPUT)
        for binding in block.bindings:
            self._binding(binding)
        result = self._box(["result"], "", _INPUT)
        self._connect([block.result], result)
        self.nodes.append("}")
        return result

    def _binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        if isinstance(value, Var) and value in self._node_of:
            self._node_of[var] = self._node_of[value]
        elif not isinstance(value, nodes.Constant) and (var.type != UNIT or walk.operands(value)):
            inner = self._inner_results(value)
            note = "  ".join(filter(None, [str(var.type) * (var.type != UNIT), _place(value.span)]))
            is_work = isinstance(value, KernelCall | nodes.OpCall)
            colour = (
                _WORK
                if is_work
                else _CONTROL
                if inner or isinstance(value, nodes.Call)
                else _PLUMBING
            )
            node = self._node_of[var] = self._box(_labels(value), note, colour)
            self._connect(walk.operands(value), node)
            self.edges.update(dict.fromkeys(f"{each} -> {node} [style=dashed]" for each in inner))

    def _inner_results(self, value: Expr) -> list[str]:
        match value:
            case nodes.If(_, then, otherwise):
                return [self._cluster("then", (), then), self._cluster("else", (), otherwise)]
            case nodes.Function():
                return [self.function("fn", value)]
            case nodes.Match(_, clauses):
                return [
                    self._cluster(
                        c.pattern.constructor.name
                        if isinstance(c.pattern, nodes.ConstructorPattern)
                        else "_",
                        list(walk.pattern_vars(c.pattern)),
                        c.body,
                    )
                    for c in clauses
                ]
        return []

    def _box(self, rows: Sequence[str], note: str, colour: str) -> str:
        cells = [f'<td bgcolor="{colour}">{_escaped(row)}</td>' for row in rows]
        if note:
            cells.append(f'<td><font point-size="9" color="#555555">{_escaped(note)}</font></td>')
        table = '<table border="1" cellborder="0" cellspacing="2" cellpadding="2" color="#777777">'
        node = f"n{len(self.nodes)}"
        self.nodes.append(f"{node} [label=<{table}<tr>{'</tr><tr>'.join(cells)}</tr></table>>]")
        return node

    def _connect(self, atoms: Sequence[Atom], node: str) -> None:
        sources = filter(None, map(self._node_of.get, atoms))
        self.edges.update(dict.fromkeys(f"{source} -> {node}" for source in sources))


def _labels(value: Expr) -> Sequence[str]:
    match value:
        case KernelCall(kernel, origins=origins):
            return origins or [kernel.name]
        case nodes.OpCall(operator):
            return [operator.name]
        case nodes.PrimCall(primitive):
            return [primitive.name]
        case nodes.Call(nodes.Global(name) | nodes.Instance(nodes.Global(name))):
            return [f"@{display_name(name)}"]
        case Close(name):
            return [f"closure @{display_name(name)}"]
        case nodes.Construct(constructor):
            return [constructor.name]
        case nodes.Project(_, index):
            return [f".{index}"]
        case nodes.MakeTuple():
            return ["tuple"]
    return [type(value).__name__.lower()]


def _place(span: Span) -> str:
    return span.label or (f"{PurePath(span.source.name).name}:{span.line}" if span.line else "")


def _escaped(text: str) -> str:
    cut = text[:_LONGEST_LABEL] + "..." * (len(text) > _LONGEST_LABEL)
    return html.escape(printable(cut)).replace("\\", "\\\\") or " "
