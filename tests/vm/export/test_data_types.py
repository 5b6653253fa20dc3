"""Exports that take and give lists and other data types, or keep a state."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_programs import SANITIZED, STRICT, Case, differences, run_in_c

import twinvm as tw
from twinvm.vm.export.status import Status

pytestmark = pytest.mark.skipif(bool(SANITIZED.lack), reason=str(SANITIZED.lack))
EXAMPLE = Path(__file__).parents[3] / "examples/c/count_runs"
MICROCONTROLLER = tw.Target(triple="thumbv7em-none-eabi")


def built(folder, source, *options):
    (folder / "main.c").write_text(source)
    objects = [each.name for each in folder.glob("*.o")]
    command = [*SANITIZED.compiler, *STRICT, *options, "main.c", *objects, "-lm", "-lpthread"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "a.out"


def test_the_example_passes_a_list_and_reads_pairs(tmp_path):
    tw.export(tw.load(EXAMPLE.with_suffix(".relay")), tmp_path, "runs")
    program = built(tmp_path, EXAMPLE.with_suffix(".c").read_text())
    assert subprocess.check_output([program, *"77727"]) == b"3 x 7\n1 x 2\n1 x 7\n"
    assert subprocess.check_output([program]) == b""


def test_every_kind_of_field_goes_in_and_comes_out(tmp_path):
    text = """
    type Point { x: float16, int: Tensor[(2), uint8] }
    type Tree[T] {
      Leaf, Pair((bool, ()), Tree[T], Point, T), Many(List[Tree[T]], Tensor[(?, 1), float64])
    }
    def @main(%t: Tree[Tensor[(n), int64]], %x: Tensor[(m), int8],
              %xs: List[Tensor[(m), int8]], %p: Point) {
      let %more = Pair((True, ()), %t, %p, iota(shape=[n], dtype="int64"));
      let %many = Many([%more, %more, Leaf], tensor([[1.5]], dtype="float64"));
      (%many, Cons(%x, %xs), Some(%p), %p, %t)
    }"""
    point = tw.Data("Point", 0.5, [1, 2])
    inner = tw.Data("Many", [tw.Data("Leaf")], np.zeros((0, 1)))
    tree = tw.Data("Pair", (False, ()), inner, point, [4, 5, 6])
    case = Case.of(tw.parse(text), (tree, [1, 2], [[3, 4]], point), "kinds", SANITIZED)
    assert differences([case], SANITIZED, tmp_path) == {}

    wrong_n = [[*case.inputs[:-1], np.array(n, "int64")] for n in (2, -1)]
    wrong_m = [case.inputs[0], np.int8([1]), *case.inputs[2:]]
    calls = [(case.export, inputs) for inputs in (*wrong_n, wrong_m)]
    assert {status for status, _ in run_in_c(calls, SANITIZED, tmp_path)} == {Status.SHAPE_ERROR}


OWNERSHIP = """
#include <assert.h>
#include <stdlib.h>
#include "m.h"
int main(void) {
    int8_t row[] = {1, 2};
    int64_t fits[] = {1, 2}, misfit[] = {2, 1}, negative[] = {-1, 2};
    m_Tree *tree = m_Tree_Leaf(row, fits), *next = NULL;
    assert(!m_Tree_Node(m_Tree_Leaf(row, misfit), (m_Tree *)m_retain(tree)));
    assert(!m_Tree_Node((m_Tree *)m_retain(tree), m_Tree_Leaf(row, negative)));
    int32_t shared = 200, deep = -300000;
    assert(m_run(NULL, &shared, &next) == M_NULL_VALUE && !next);
    row[0] = 9;

    for (int turn = 0; turn < 2; turn++) {
        assert(m_run(tree, turn ? &deep : &shared, &next) == M_OK);
        const m_Tree *left = next, *right;
        for (int32_t level = 0; level < (turn ? -deep : shared); level++) {
            assert(m_Tree_is_Node(left, &left, &right) && right == (turn ? tree : left));
        }
        assert(left == tree); /* The argument was not copied. */
        m_release(tree);
        tree = next;
    }
    const m_Tree *last = tree;
    const int8_t *data;
    while (m_Tree_is_Node(last, NULL, &last)) {}
    assert(m_Tree_is_Leaf(last, &data, NULL) && data[0] == 1);
    m_release(tree);
    m_release(NULL);
}
"""


def test_values_share_their_parts_and_are_freed_once_at_any_depth(tmp_path):
    text = """
    type Tree { Leaf(Tensor[(?, 2), int8]), Node(Tree, Tree) }
    def @main(%tree: Tree, %n: int32) {
      loop (%t = %tree) for %i in range(abs(%n)) { Node(%t, if (%n < 0) { %tree } else { %t }) }
    }"""
    tw.export(tw.parse(text), tmp_path, "m")
    subprocess.run([built(tmp_path, OWNERSHIP)], check=True)


STATEFUL = """
type Memory { total: Tensor[(2), int32], calls: int8 }
def @initial_state() { Memory(tensor([10, 300], dtype="int32"), -1i8) }
def @main(%x: Tensor[(2), int32], %state: Memory) {
  (sum(%state.total), Memory(%state.total + %x, %state.calls + 1))
}"""
STEPS = """
#include "m.h"
int main(void) {
    static char workspace[M_WORKSPACE_SIZE];
    int32_t x[] = {1, 2}, y, total[2][M_OUT_STATE_TOTAL_COUNT];
    int8_t calls[2];
    m_initial_state(total[0], &calls[0]);
    for (int k = 0; k < 3; k++) {
        int now = k % 2, next = 1 - now;
        if (m_run(x, total[now], &calls[now], &y, total[next], &calls[next], workspace)) return 1;
    }
    return !(y == 316 && calls[1] == 2);
}
"""


def test_a_static_state_is_an_argument_and_needs_no_heap(tmp_path):
    tw.export(tw.parse(STATEFUL), tmp_path / "bare", "m", target=MICROCONTROLLER)
    tw.export(tw.parse(STATEFUL), tmp_path, "m")
    subprocess.run([built(tmp_path, STEPS)], check=True)


def test_a_header_with_awkward_names_is_c_and_cpp(tmp_path):
    text = """
    type run { release, OK(Tensor[(1), bool]), is_release }
    type status { int: run, INT: List[run] }
    def @main(%a: run, %b: status, %c: List[(int8, int8)], %d: List[((int8,), int8)]) { %a }"""
    header, _ = tw.export(tw.parse(text), tmp_path, "m", opt_level=0)
    for language in (["c", "-std=c99"], ["c++"]):
        command = ["cc", *STRICT, "-fsyntax-only", "-x", *language, header]
        done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode or "cc1plus" in done.stderr, done.stderr
