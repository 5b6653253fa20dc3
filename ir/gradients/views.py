"""A pullback takes a view of an input again, where capturing it would store a copy at each call."""

from collections.abc import Mapping

from twinvm.ir import dims, nodes, walk
from twinvm.ir.gradients.code import Code
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var, tensor_type
from twinvm.ir.types import TensorType

SLICINGS = {"subscript", "strided_slice", "split"}
SHAPINGS = {"transpose", "reshape", "expand_dims", "squeeze", "cast"}
_VIEWS = {*SLICINGS, *SHAPINGS, "broadcast_to"}
_SMALLEST_PART = 8
"""A small part must not hold on to its whole, which a loop may be about to update in place."""


def with_views_taken_again(body: Block, code: Code) -> Block:
    """`body` is that of a closure which `code` is about to get."""
    start, again = code.nested(), dict[Atom, Atom]()
    for captured in walk.free_vars(nodes.Function((), body)):
        for var in reversed(_views_down_to_input(captured, code.definitions)):
            if var not in again:
                view = _reading(code.definitions[var], again)
                again[var] = start.keep(start.var(var.type), view)
    body = _renamed(body, again) if again else body
    return Block((*start.bindings, *body.bindings), body.result)


def _views_down_to_input(var: Var, definitions: Mapping[Atom, Expr]) -> list[Atom]:
    """Empty unless `var` shows much of a tensor that no operator here has computed."""
    views: list[Atom] = []
    source: Atom = var
    while _is_view(source, definitions):
        views.append(source)
        source = walk.operands(definitions[source])[0]
    is_computed = isinstance(definitions.get(source), nodes.OpCall)
    if not views or is_computed or not isinstance(var.type, TensorType):
        return []
    shows_much = dims.provably_at_most(tensor_type(source).size, _SMALLEST_PART * var.type.size)
    return views if shows_much else []


def _is_view(atom: Atom, definitions: Mapping[Atom, Expr]) -> bool:
    made = definitions.get(atom)
    if isinstance(made, nodes.Project):
        made = definitions.get(made.value)
    return isinstance(made, nodes.OpCall) and made.operator.name in _VIEWS


def _reading(expr: Expr, again: Mapping[Atom, Atom]) -> Expr:
    expr = walk.map_operands(expr, lambda atom: again.get(atom, atom))
    return walk.map_blocks(expr, lambda block: _renamed(block, again))


def _renamed(block: Block, again: Mapping[Atom, Atom]) -> Block:
    bindings = [Binding(each.var, _reading(each.value, again)) for each in block.bindings]
    return Block(tuple(bindings), again.get(block.result, block.result))
