"""Translates a graph of ATen operators node by node. PyTorch has noted each result's type."""

import operator
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import torch
from torch.fx.node import map_arg

from twinvm.base.discovery import import_all
from twinvm.base.search import reachable
from twinvm.importers.bindings import Bindings
from twinvm.importers.common import blaming
from twinvm.importers.formulas import cast, reshaped, with_sizes
from twinvm.importers.scalars import as_tensor, computed
from twinvm.importers.torch import operators
from twinvm.importers.torch.node import CONVERTERS, Node, dtype_for
from twinvm.importers.torch.sizes import FUNCTIONS, dim_of, symbol_of
from twinvm.ir import dims
from twinvm.ir.builder.control import If
from twinvm.ir.builder.derivatives import stop_gradient
from twinvm.ir.builder.expressions import Expr, const, var
from twinvm.ir.dims import Dim
from twinvm.ir.dtypes import Array

import_all(operators)

_COND = torch.ops.higher_order.cond
_SCALAR_DTYPES = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}


def array_of(tensor: torch.Tensor) -> Array:
    """A read-only copy, so that no later change to `tensor` is seen."""
    dtype = dtype_for(tensor.dtype)
    raw = tensor.detach().cpu().clone(memory_format=torch.contiguous_format).reshape(-1)
    array: Array = raw.view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)
    array.flags.writeable = False
    return array


def needed(graph: torch.fx.Graph, results: Iterable[Any], with_checks: bool) -> list[torch.fx.Node]:
    roots = [each for each in results if isinstance(each, torch.fx.Node)]
    roots += [each for each in graph.nodes if with_checks and "_assert" in str(each.target)]
    used = set(reachable(roots, lambda node: node.all_input_nodes))
    return [each for each in graph.nodes if each in used and each.op != "placeholder"]


def unsupported(nodes: Iterable[torch.fx.Node]) -> Iterator[str]:
    for node in nodes:
        if node.op == "get_attr" and isinstance(inner := _attribute(node), torch.fx.GraphModule):
            yield from unsupported(inner.graph.nodes)
        is_known = node.target in (operator.getitem, _COND, *FUNCTIONS)
        if (
            node.op == "call_function"
            and not is_known
            and str(node.target) not in CONVERTERS.by_name
        ):
            yield _operator_name(node)


def _attribute(node: torch.fx.Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def _operator_name(node: torch.fx.Node) -> str:
    """With the operator that the program calls, if this is a part of that."""
    name = str(node.target) if hasattr(node.target, "_schema") else node.target.__name__
    whole = str(node.meta.get("original_aten") or name)
    return name if whole == name else f"{whole}, which needs {name}"


@attrs.define
class Translator:
    source: str
    bindings: Bindings
    detached: Container[torch.fx.Node] = ()
    """The nodes that no gradient passes through."""
    values: dict[torch.fx.Node, Any] = attrs.field(factory=dict)
    symbols: dict[str, Dim] = attrs.field(factory=dict)
    """What PyTorch's symbols stand for."""

    def parameters(self, named: Mapping[torch.fx.Node, str]) -> list[Expr]:
        """A parameter for each placeholder. `enter` binds them, once a block is open."""
        examples = {node: node.meta["val"] for node in named}
        for size in (n for each in examples.values() for n in getattr(each, "shape", ())):
            if name := symbol_of(size):
                self.symbols[name] = dims.symbol(name)
                self.bindings.taken.add(name)
        return [self._parameter(name, examples[node]) for node, name in named.items()]

    def _parameter(self, name: str, example: Any) -> Expr:
        with blaming(f"the input {name!r}", name, self.source):
            if not isinstance(example, torch.Tensor):
                return var(name, _SCALAR_DTYPES[type(example)])
            stated = (dim_of(size, self.symbols) for size in example.shape)
            shape = [dims.symbol(self.bindings.fresh()) if n is None else n for n in stated]
            return var(name, shape=shape, dtype=dtype_for(example.dtype))

    def enter(self, placeholders: Iterable[torch.fx.Node], params: Iterable[Expr]) -> None:
        for node, param in zip(placeholders, params, strict=True):
            example = node.meta["val"]
            size = dim_of(example, self.symbols) if isinstance(example, torch.SymInt) else None
            self.values[node] = param if size is None else size
            if size is not None:
                is_same = as_tensor(computed("equal", param, size))
                self.bindings.require(is_same, f"found that `{node.name}` is not the size {size}")

    def run(self, nodes: Iterable[torch.fx.Node]) -> None:
        for node in nodes:
            subject = f"`{_operator_name(node)}`" if node.op == "call_function" else node.name
            whole = str(node.meta.get("original_aten") or "")
            with blaming(subject, node.name, self.source, whole):
                value = self._value(node)
                if node in self.detached and isinstance(value, Expr):
                    value = stop_gradient(value)
                self.values[node] = self._typed(value, node.meta.get("val"), node.name)

    def read(self, args: Any) -> Any:
        return map_arg(args, self.values.__getitem__)

    def _value(self, node: torch.fx.Node) -> Any:
        if node.op == "get_attr":
            found = _attribute(node)
            return const(array_of(found)) if isinstance(found, torch.Tensor) else found
        args, keywords = self.read(node.args), self.read(node.kwargs)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if node.target is _COND:
            return self._branch(*args)
        if node.target in FUNCTIONS:
            return FUNCTIONS[node.target](*args)
        return CONVERTERS.by_name[str(node.target)](Node(node, self.bindings), *args, **keywords)

    def _branch(self, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
        def side(module: torch.fx.GraphModule) -> tuple[Expr, ...]:
            graph, inner = module.graph, attrs.evolve(self, symbols=dict(self.symbols))
            inner.values.update(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
            (results,) = graph.output_node().args
            inner.run(needed(graph, results, with_checks=True))
            return tuple(map(as_tensor, inner.read(results)))

        sides = [self.bindings.closed(partial(side, each)) for each in (then, otherwise)]
        choice = reshaped(as_tensor(condition, "bool"), [])
        return list(self.bindings.bind(If(choice, *sides)))

    def _typed(self, value: Any, example: Any, name: str) -> Any:
        """`value` with PyTorch's dtype and sizes. What those assume is checked."""
        if isinstance(value, list):
            return [self._typed(*pair, name) for pair in zip(value, example, strict=True)]
        if not isinstance(value, Expr):
            return value
        if not isinstance(example, torch.Tensor):
            return self.bindings.bind(value, name)
        value = cast(value, dtype_for(example.dtype))
        if len(value.shape) != example.dim():
            raise ValueError(f"it would have rank {len(value.shape)}, and not {example.dim()}")
        stated = zip(value.shape, (dim_of(n, self.symbols) for n in example.shape), strict=True)
        shape = tuple(own if size is None else size for own, size in stated)
        if shape != value.shape:
            value = with_sizes(value, shape)
        value = self.bindings.bind(value, name)
        for size, own in zip(example.shape, value.shape, strict=True):
            if symbol := symbol_of(size):
                self.symbols.setdefault(symbol, own)
        return value
