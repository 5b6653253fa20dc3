import operator
import random

import pytest

from twinvm.ir import dims

n, m = map(dims.symbol, "nm")


def test_equal_polynomials_have_one_form():
    assert (n + 1) * (m - 2) == m * n + m - 2 * n - 2
    assert n + 3 - n == 3
    assert n * m != n + m


def test_division_cancels_what_it_can():
    assert (12 * n * m) // (4 * m) == 3 * n
    assert (n * m + m) // (n + 1) == m
    assert (n // 4) // 3 == n // 12
    assert (2 * n + 1) // 4 == n // 2
    assert 4 * (n // 4) + n % 4 == n


def test_a_quotient_is_the_same_when_its_own_parts_are_divided_again():
    inner = (n * (n + 4) + 4) // (n + 1)
    outer = (inner * (n + 3) + 4) // (n + 4)
    for factor in dims.factors(outer):
        if isinstance(factor, dims.Quotient):
            assert [*dims.factors(factor.numerator // factor.denominator)] == [factor]
    assert dims.substitute(outer, {"n": 5}) == ((5 * 9 + 4) // 6 * 8 + 4) // 9


def test_extrema_know_that_symbols_are_not_negative():
    assert dims.maximum(n, 0) == n
    assert dims.minimum(n + 2, 1) == 1
    assert dims.maximum(n - 1, 0) != n - 1
    assert dims.broadcast(n, dims.broadcast(m, n), 1) == dims.broadcast(n, m)


def test_clamps_and_strides_merge():
    tail = dims.maximum(n - 1, 0)
    assert dims.maximum(tail - 2, 0) == dims.maximum(n - 3, 0)
    assert (tail + 1) // 2 == n // 2
    assert dims.broadcast(dims.maximum(n - 3, 0), tail - 2) == dims.maximum(n - 3, 0)
    assert dims.broadcast(tail, n - 1) == dims.broadcast(n - 1, tail) == n - 1
    assert not dims.same_size(tail, n)


def test_a_formula_is_measured_by_its_structure():
    for each in (n, dims.symbol("a/b" * 100)):
        assert dims.measures(each // 3 + 7 * m) == (4, 1, 7)


@pytest.mark.parametrize(("a", "b", "size"), [(1, 0, 0), (1, 5, 5), (5, 5, 5), (1, 1, 1)])
def test_a_symbolic_broadcast_has_numpys_size(a, b, size):
    assert dims.substitute(dims.broadcast(n, m), {"n": a, "m": b}) == size


def _expression(pick, values, depth):
    """A random dimension, and its value by plain integer arithmetic."""
    if depth == 0:
        name = pick.choice([*values, None])
        return (dims.symbol(name), values[name]) if name else (pick.randint(-9, 9),) * 2
    (a, x), (b, y) = (_expression(pick, values, pick.randrange(depth)) for _ in range(2))
    choices = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    choices += [(dims.maximum, max), (dims.minimum, min)]
    if y > 0:
        choices += [(operator.floordiv,) * 2, (operator.mod,) * 2] * 2
    symbolic, plain = pick.choice(choices)
    return symbolic(a, b), plain(x, y)


def test_normalising_keeps_the_value_and_bounds_hold_it():
    pick = random.Random(0)
    for _ in range(3000):
        values = {name: pick.randrange(13) for name in "nmk"}
        dim, expected = _expression(pick, values, 4)
        assert dims.substitute(dim, values) == expected, (dim, values)
        low, high = dims.bounds(dim)
        assert low <= expected <= high, (dim, values)


def test_bounds_hold_a_quotient_whose_divisor_may_be_negative():
    least = dims.maximum(n // (n - m) + 4, 0)
    assert dims.substitute(dims.minimum(least, 3), {"n": 4, "m": 5}) == 0


def test_substituting_in_two_steps_keeps_the_value_where_a_divisor_is_zero():
    k = dims.symbol("k")
    pick = random.Random(0)
    sizes = (n, m, 2 * n, n * m, n + m, n * m + n)
    for _ in range(1000):
        quotient = pick.choice((k, k * m, k + n, 3 * k + 1)) // pick.choice((n, m, n - m, n * m))
        learnt = {"k": pick.choice(sizes), "m": pick.choice((m, n))}
        values = {name: pick.randrange(3) for name in "nm"}
        at_once = values | {name: dims.substitute(size, values) for name, size in learnt.items()}
        in_steps = dims.substitute(dims.substitute(quotient, learnt), values)
        assert in_steps == dims.substitute(quotient, at_once), (quotient, learnt, values)


def test_a_quotient_comes_back_from_any_renaming():
    k = dims.symbol("k")
    swap = {"n": k, "k": n}
    for quotient in ((k + 1) // (k + 1 - n), (n + 1) // (n + 1 - k), (k * k + k * n) // (k + n)):
        assert dims.substitute(dims.substitute(quotient, swap), swap) == quotient
