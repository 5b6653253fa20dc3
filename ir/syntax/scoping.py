"""What a variable means in an expression graph: the nearest term around it that binds it.

The builder's users may bind one variable in several places, and share terms between those.
"""

from collections.abc import Iterable, Sequence, Set
from functools import cache
from typing import TypeAlias

import attrs

from twinvm.base.search import postorder, reachable
from twinvm.ir.nodes import Var
from twinvm.ir.syntax import graph
from twinvm.ir.syntax.graph import Term
from twinvm.ir.walk import map_pattern_vars, pattern_vars

_Place: TypeAlias = tuple[Term, frozenset[tuple[Var, Var]]]
"""A term, and the new variable for each of those that are bound around it and that it uses."""


def free_variables(root: Term) -> list[Var]:
    """In order of first use. That of a `let` is never one, so a long run of those costs little."""
    terms = reachable([root], graph.parts)
    lets = {term.var for term in terms if isinstance(term, graph.Let)}
    params = {variable for term in terms for variable in _bound_by(term)} - lets
    hidden = lets | (params and params - _free_among(params, root)[root])
    return [term for term in terms if isinstance(term, Var) and term not in hidden]


def binds_twice(terms: Iterable[Term]) -> bool:
    bound = [variable for term in terms for variable in _bound_by(term)]
    return len(set(bound)) < len(bound)


def bound_once(root: Term) -> Term:
    """`root` with a new variable for each binding, and a copy of each term for each meaning."""
    bound = {variable for term in reachable([root], graph.parts) for variable in _bound_by(term)}
    free = _free_among(bound, root)

    @cache
    def opened(place: _Place) -> tuple[Term, list[_Place]]:
        term, around = place[0], dict(place[1])
        renamed = around.get(term, term) if isinstance(term, Var) else _rebound(term)
        inside = []
        for (part, old), (_, new) in zip(_scopes(term), _scopes(renamed), strict=True):
            known = around | dict(zip(old, new, strict=True))
            inside.append((part, frozenset((it, known[it]) for it in free[part] if it in known)))
        return renamed, inside

    start: _Place = root, frozenset()
    copies: dict[_Place, Term] = {}
    for place in postorder(start, lambda place: opened(place)[1]):
        term, inside = opened(place)
        copies[place] = graph.with_parts(term, [copies[each] for each in inside])
    return copies[start]


def _free_among(variables: Set[Var], root: Term) -> dict[Term, frozenset[Var]]:
    """For each term under `root`, those of `variables` that it uses and does not bind."""
    free: dict[Term, frozenset[Var]] = {}
    for term in postorder(root, graph.parts):
        itself = [term] if isinstance(term, Var) and term in variables else []
        used = (free[part].difference(own) for part, own in _scopes(term))
        free[term] = frozenset(itself).union(*used)
    return free


def _scopes(term: Term) -> list[tuple[Term, Sequence[Var]]]:
    """Each part of `term`, with the variables that `term` binds in it."""
    match term:
        case graph.Let(variable, value, body):
            return [(value, [variable] * isinstance(value, graph.Function)), (body, [variable])]
        case graph.Function(params, body):
            return [(body, params)]
        case graph.Match(subject, clauses):
            return [(subject, ()), *((body, [*pattern_vars(each)]) for each, body in clauses)]
    return [(part, ()) for part in graph.parts(term)]


def _bound_by(term: Term) -> Sequence[Var]:
    if isinstance(term, graph.Function | graph.Match):
        return [variable for _, own in _scopes(term) for variable in own]
    return [term.var] if isinstance(term, graph.Let) else ()


def _rebound(term: Term) -> Term:
    """`term` binding new variables, which its parts do not use yet."""
    match term:
        case graph.Let(variable):
            return attrs.evolve(term, var=attrs.evolve(variable))
        case graph.Function(params):
            return attrs.evolve(term, params=tuple(map(attrs.evolve, params)))
        case graph.Match(_, clauses):
            renamed = ((map_pattern_vars(each, attrs.evolve), body) for each, body in clauses)
            return attrs.evolve(term, clauses=tuple(renamed))
    return term
