"""Rules that make a choice now, when the value that decides it is in sight."""

import attrs

from twinvm.ir import nodes
from twinvm.ir.nodes import Var
from twinvm.ir.primitives import elementwise, movement
from twinvm.ir.transforms.rewrite import Outcome, Rewriter, Rules, Splice
from twinvm.ir.types import TensorType


def project_known_tuple(project: nodes.Project, at: Rewriter) -> Outcome:
    made = at.definition(project.value)
    if not isinstance(made, nodes.MakeTuple | nodes.Construct):
        return None
    return made.fields[project.index]


def take_known_branch(branch: nodes.If, at: Rewriter) -> Outcome:
    if not isinstance(branch.condition, nodes.Constant):
        return None
    return Splice(branch.then if branch.condition.value else branch.otherwise, (), at.renaming)


def take_known_clause(match: nodes.Match, at: Rewriter) -> Outcome:
    made = at.definition(match.subject)
    if not isinstance(made, nodes.Construct):
        return None
    for clause in match.clauses:
        pattern = clause.pattern
        if not isinstance(pattern, nodes.ConstructorPattern):
            return Splice(clause.body, (), at.renaming)
        if pattern.constructor.tag == made.constructor.tag:
            pairs = zip(pattern.fields, made.fields, strict=True)
            fields = [(var, field) for var, field in pairs if isinstance(var, Var)]
            return Splice(clause.body, fields, at.renaming)
    return None


def project_only_clause(match: nodes.Match, at: Rewriter) -> Outcome:
    """A match that names the one constructor of its type only reads fields, as if of a tuple."""
    clause, *others = match.clauses
    if others or not isinstance(clause.pattern, nodes.ConstructorPattern):
        return None
    fields = [
        nodes.Binding(var, nodes.Project(match.subject, index, span=match.span))
        for index, var in enumerate(clause.pattern.fields)
        if isinstance(var, Var)
    ]
    block = nodes.Block((*fields, *clause.body.bindings), clause.body.result)
    return Splice(block, (), at.renaming)


def select_known_operand(call: nodes.PrimCall, at: Rewriter) -> Outcome:
    if call.primitive is not elementwise.select:
        return None
    condition, then, otherwise = call.args
    if not isinstance(condition, nodes.Constant) or condition.value.size != 1:
        return None
    chosen = then if condition.value else otherwise
    if chosen.type == at.type:
        return chosen
    assert isinstance(at.type, TensorType)
    attributes = {"shape": at.type.shape, "index": ()}
    return attrs.evolve(call, primitive=movement.remap, args=(chosen,), attributes=attributes)


def decide_check(check: nodes.Check, at: Rewriter) -> Outcome:
    if not isinstance(check.condition, nodes.Constant):
        return None
    if check.condition.value:
        return nodes.MakeTuple(())
    return nodes.Fail(check.error, check.message, span=check.span)


RULES: Rules = (
    (nodes.Project, project_known_tuple),
    (nodes.If, take_known_branch),
    (nodes.Match, take_known_clause),
    (nodes.Match, project_only_clause),
    (nodes.PrimCall, select_known_operand),
    (nodes.Check, decide_check),
)
