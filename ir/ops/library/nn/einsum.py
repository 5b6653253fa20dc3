"""Einstein summation, as a chain of matrix products from left to right."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

from twinvm.ir import dims
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import NUMERIC
from twinvm.ir.ops.checks import refuse, require_equal
from twinvm.ir.ops.library.nn.products import matmul
from twinvm.ir.ops.registry import operator
from twinvm.ir.ops.tensor import Tensor, broadcast_shape, emit
from twinvm.ir.primitives import reduction

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@attrs.frozen
class _Labelled:
    """A tensor with a different label on each axis."""

    tensor: Tensor
    labels: tuple[str, ...]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        return self.tensor.transpose([self.labels.index(label) for label in labels])

    def summed_to(self, wanted: set[str]) -> "_Labelled":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in wanted)
        total = emit(reduction.blocked_sum, self.tensor, axes=axes) if axes else self.tensor
        return _Labelled(total, tuple(label for label in self.labels if label in wanted))


@operator("einsum", NUMERIC, widens=True, advice='write `einsum((a, b), equation="ij,j->i")`')
def einsum(operands: tuple[Tensor, ...], *, equation: str) -> Tensor:
    """`numpy.einsum`, contracting from left to right.

    Labels that nothing else needs are first summed out of each operand. Those that a pair shares
    form one chain, in the order in which the left one has them.
    """
    if len({operand.dtype for operand in operands}) > 1:
        refuse("needs operands of one dtype", "use `cast`")
    inputs, output = _parse(equation, [operand.rank for operand in operands])
    sizes = _sizes(operands, inputs)
    terms = [_diagonal(x, labels, sizes) for x, labels in zip(operands, inputs, strict=True)]
    result = terms[0].summed_to(set(output).union(*inputs[1:]))
    for done, term in enumerate(terms[1:], 2):
        wanted = set(output).union(*inputs[done:])
        result = _contract(result, term.summed_to(wanted.union(result.labels)), wanted, sizes)
    return result.arranged(output)


def _parse(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. Those of `...` count back from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(ranks):
        refuse(f"has subscripts for {len(parts)} operands, but is given {len(ranks)}")
    inputs = list(map(_labels, parts, ranks))
    uses = Counter(label for labels in inputs for label in labels)
    unnamed = sum(not label.isalpha() for label in uses)
    if not arrow:
        right = "..." + "".join(sorted(c for c in uses if c.isalpha() and uses[c] == 1))
    output = _labels(right, len(right.replace("...", "")) + unnamed * ("..." in right))
    if len(set(output)) < len(output) or not uses.keys() >= set(output):
        refuse(f'needs each label of "{right}" to come from an operand, and to appear once')
    return inputs, output


def _labels(subscripts: str, rank: int) -> list[str]:
    found = _SUBSCRIPTS.fullmatch(subscripts)
    if found is None:
        refuse(f"needs subscripts of letters and at most one `...`, found {subscripts!r}")
    before, ellipsis, after = found.groups()
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not ellipsis):
        refuse(f'cannot use the subscripts "{subscripts}" for a tensor of rank {rank}')
    return [*before, *map(str, range(-unnamed, 0)), *after]


def _sizes(operands: Sequence[Tensor], inputs: Sequence[Sequence[str]]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for operand, labels in zip(operands, inputs, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            require_equal(operand.shape[labels.index(label)], size, f"sizes for `{label}`")
            (sizes[label],) = broadcast_shape((sizes.get(label, 1),), (size,))
    return sizes


def _diagonal(x: Tensor, labels: Sequence[str], sizes: Mapping[str, Dim]) -> _Labelled:
    distinct = tuple(dict.fromkeys(labels))
    diagonal = x.stretch([sizes[label] for label in labels]).remap(
        [sizes[label] for label in distinct],
        lambda *position: [position[distinct.index(label)] for label in labels],
    )
    return _Labelled(diagonal, distinct)


def _contract(a: _Labelled, b: _Labelled, wanted: set[str], sizes: Mapping[str, Dim]) -> _Labelled:
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label in b.labels and label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(x: _Labelled, first: list[str], second: list[str]) -> Tensor:
        groups = [*([label] for label in batch), first, second]
        shape = [dims.product(sizes[label] for label in group) for group in groups]
        return x.arranged(batch + first + second).reshape(shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = matmul(left, right) if inner else left * right
    labels = (*batch, *rows, *columns)
    return _Labelled(product.reshape([sizes[label] for label in labels]), labels)
