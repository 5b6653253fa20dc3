import itertools

import pytest
from engines import plain
from stages import nodes, run_at_every_level, stages

import twinvm as tw
from twinvm.ir.nodes import Match


def test_the_first_clause_that_fits_wins_whichever_column_is_tested_first():
    program = """
    def @pick(%pair: (Option[int32], List[int32])) -> int32 {
      match (%pair) {
        (_, Cons(%a, Cons(%b, Nil))) => %a * %b,
        (Some(%x), Nil) => %x,
        (None, Cons(%y, _)) => 100 + %y,
        (_, Nil) => -1,
        _ => -2,
      }
    }
    def @main(%pairs: List[(Option[int32], List[int32])]) { @map(@pick, %pairs) }"""
    options = [tw.Data("None"), tw.Data("Some", 7)]
    pairs = list(itertools.product(options, [[], [2], [2, 3], [2, 3, 4]]))
    assert plain(run_at_every_level(program, pairs)) == [-1, 102, 6, 102, 7, -2, 6, -2]


def test_a_partial_match_fails_at_its_own_span():
    program = """
    def @main(%xs: List[int32]) {
      match? (%xs) { Cons(_, Cons(%second, _)) => %second }
    }"""
    with pytest.raises(tw.MatchError, match="no clause") as failure:
        run_at_every_level(program, [1])
    assert failure.value.span.line == 3


def test_a_partial_match_with_no_clauses_always_fails():
    with pytest.raises(tw.MatchError):
        run_at_every_level("def @main(%x: int32) { let %y: int32 = match? (%x) {}; [%y] }", 1)


def test_patterns_that_would_blow_up_a_decision_tree_give_one_test_each():
    width = 16
    rows = (["_"] * (2 * width) for _ in range(width))
    clauses = ""
    for index, row in enumerate(rows):
        row[2 * index] = row[2 * index + 1] = "None"
        clauses += f"({', '.join(row)}) => {index},"
    types = ", ".join(["Option[int32]"] * (2 * width))
    program = f"def @main(%t: ({types})) {{ match (%t) {{ {clauses} _ => -1 }} }}"
    assert len(nodes(stages(program, 0).optimized, Match)) == 2 * width
    value = (tw.Data("Some", 0), tw.Data("None")) * (width - 1) + (tw.Data("None"),) * 2
    assert run_at_every_level(program, value) == width - 1


def test_a_call_in_a_later_clause_is_still_a_tail_call():
    program = """
    def @spin(%n: int32, %pair: (Option[int32], Option[int32])) -> int32 {
      match (%pair) {
        (Some(%a), Some(_)) => %a,
        (_, None) => if (%n == 0) { 0 } else { @spin(%n - 1, %pair) },
        _ => -1,
      }
    }
    def @main(%n: int32) { @spin(%n, (Some(1), None)) }"""
    for level in (0, 2):
        assert tw.compile(tw.parse(program), level, limits=tw.Limits(depth=10))(1000) == 0


def test_patterns_compile_up_to_the_limit_and_are_refused_past_it():
    def program(width):
        match = f"match (({'%x,' * width})) {{ ({'Some(_),' * width}) => 1, _ => 0 }}"
        body = "if (True) {" * 240 + match + "} else { 2 }" * 240
        return f"def @main(%x: Option[int32]) {{ {body} }}"

    assert len(nodes(stages(program(500), 0).optimized, Match)) == 500
    with pytest.raises(tw.CompileError, match="more than 500 constructors"):
        tw.compile(tw.parse(program(501)))
