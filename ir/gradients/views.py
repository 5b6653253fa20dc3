"""A pullback takes a view again, or one cheap step, where to capture it would store a copy."""

from collections.abc import Container, Mapping

from twinvm.ir import dims, nodes, walk
from twinvm.ir.gradients.code import Code
from twinvm.ir.nodes import Atom, Binding, Block, Expr, Var, tensor_type
from twinvm.ir.types import TensorType

SLICINGS = {"subscript", "strided_slice", "split"}
SHAPINGS = {"transpose", "reshape", "expand_dims", "squeeze", "cast"}
_VIEWS = {*SLICINGS, *SHAPINGS, "broadcast_to"}
_CHEAP = {"add", "subtract", "multiply", "negative"}
_SMALLEST_PART = 8
"""A small part must not hold on to its whole, which a loop may be about to update in place."""
_LARGEST_TRANSPOSED = 128 * 128


def repays_transposing(weights: TensorType) -> bool:
    """Whether a loop should keep them both ways round. Longer rows make good dot products."""
    return dims.provably_at_most(weights.size, _LARGEST_TRANSPOSED)


def only_unpacks(expr: Expr | None) -> bool:
    """Whether it is a match that gives the fields of one constructor."""
    match expr:
        case nodes.Match(_, (clause,)):
            return all(isinstance(each.value, nodes.MakeTuple) for each in clause.body.bindings)
    return False


def with_views_taken_again(body: Block, kept: Container[Atom], code: Code) -> Block:
    """`body` is that of a closure which `code` is about to get. Nothing updates what is `kept`."""
    start, again = code.nested(), dict[Atom, Atom]()
    captures = dict.fromkeys(walk.free_vars(nodes.Function((), body)))
    for captured in captures:
        views = _views_down_to_input(captured, kept, code)
        for var in [captured] if _is_one_step_from(captures, captured, code) else reversed(views):
            if var not in again:
                view = _reading(code.definitions[var], again)
                again[var] = start.keep(start.var(var.type), view)
    body = _renamed(body, again) if again else body
    return Block((*start.bindings, *body.bindings), body.result)


def _is_one_step_from(captures: Container[Atom], var: Var, code: Code) -> bool:
    """Whether it is the like of `1 - gate`, where `gate` is captured anyway."""

    def source(atom: Atom) -> Atom | None:
        made = code.definitions.get(atom)
        if not isinstance(made, nodes.OpCall) or made.operator.name not in _CHEAP:
            return None
        varying = [arg for arg in made.args if not isinstance(arg, nodes.Constant)]
        return varying[0] if len(varying) == 1 and varying[0] in captures else None

    return (kept := source(var)) is not None and source(kept) is None


def _views_down_to_input(var: Var, kept: Container[Atom], code: Code) -> list[Atom]:
    """Empty unless `var` shows what is `kept`, or much of what no operator here has computed."""
    views, definitions = list[Atom](), code.definitions
    source: Atom = var
    while _is_view(source, definitions):
        views.append(source)
        source = walk.operands(definitions[source])[0]
    is_computed = isinstance(definitions.get(source), nodes.OpCall)
    if not views or is_computed or not isinstance(var.type, TensorType):
        return []
    shows_much = dims.provably_at_most(tensor_type(source).size, _SMALLEST_PART * var.type.size)
    while isinstance(field := definitions.get(source), nodes.Project):
        source = field.value
    return views if shows_much or (var.type.shape and source in kept) else []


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
