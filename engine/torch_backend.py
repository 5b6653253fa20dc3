"""`torch.compile(model, backend="twinvm")`.

AOTAutograd hands over a pure graph whose inputs include the parameters and buffers. It writes
changed tensors back itself, and keeps the backward pass, which PyTorch runs.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import Graph, GraphModule, Node

from twinvm import api
from twinvm.base.errors import ArgumentError, suggest
from twinvm.base.floatenv import ieee_environment
from twinvm.base.nesting import room_to_nest
from twinvm.base.search import reachable
from twinvm.importers.bindings import Bindings
from twinvm.importers.common import Selection, refuse_unsupported
from twinvm.importers.torch.decompositions import decompositions
from twinvm.importers.torch.graphs import Translator, needed, unsupported
from twinvm.ir.builder.expressions import var
from twinvm.ir.dtypes import Array
from twinvm.ir.module import Module

_SOURCE = "the compiled function"
_OPTIONS = ("opt_level", "threads", "target", "native", "limits")
_LEAVE_IT_OUT = "have PyTorch run that part, by putting `@torch.compiler.disable` on its function"


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """`options` are those of `tw.compile`. No `mode` changes anything."""
    for name in options or ():
        if name not in _OPTIONS:
            advice = suggest(name, _OPTIONS) or f"it has: {', '.join(_OPTIONS)}"
            raise ArgumentError(f"the backend has no option {name!r}", help=advice)
    return aot_autograd(
        fw_compiler=partial(_forward, options or {}),
        bw_compiler=lambda backward, _: make_boxed_func(backward.forward),
        decompositions=decompositions(),
    )(graph, example_inputs)


def _forward(options: Mapping[str, Any], whole: GraphModule, _: Sequence[Any]) -> Any:
    inputs = whole.graph.find_nodes(op="placeholder")
    for device in {each.meta["val"].device for each in whole.graph.nodes if _is_tensor(each)}:
        if device.type != "cpu":
            raise ArgumentError(f"twinvm runs on the CPU, not on {device}", help="use `.cpu()`")
    made, finish = _split(whole)
    module, is_random = _translate(whole.graph, inputs, made)
    program = api.compile(module, **options)
    builders = [_tensor_like(each.meta["val"]) for each in made]

    def run(*args: Any) -> Any:
        given = [each.detach() if isinstance(each, torch.Tensor) else each for each in args]
        seed = [int(torch.randint(2**62, ()))] if is_random else []
        results = program(*given, *seed)
        return finish(*args, *(build(x) for build, x in zip(builders, results, strict=True)))

    return make_boxed_func(run)


@room_to_nest()
@ieee_environment()
def _translate(
    graph: Graph, inputs: Sequence[Node], results: Sequence[Node]
) -> tuple[Module, bool]:
    """The module, and whether it takes a seed."""
    nodes = needed(graph, results, with_checks=True)
    refuse_unsupported(_SOURCE, unsupported(nodes), _LEAVE_IT_OUT)
    translator = Translator(_SOURCE, Bindings(set(), var("seed", "int64")))
    bindings, params = translator.bindings, translator.parameters({n: n.name for n in inputs})

    def body() -> Any:
        translator.enter(inputs, params)
        translator.run(nodes)
        return tuple(translator.read(results))

    result = bindings.closed(body)
    params += [bindings.seed] * bool(bindings.draws)
    selection = Selection(tuple(each.name for each in results), True)
    return selection.module(params, result), bool(bindings.draws)


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _computes(node: Node) -> bool:
    """Whether it gives a tensor of its own, and no view or number."""
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    is_new = node.op == "call_function" and not getattr(maker.target, "is_view", False)
    return (is_new and _is_tensor(node)) or maker.target is torch.ops.higher_order.cond


def _split(whole: GraphModule) -> tuple[list[Node], Callable[..., Any]]:
    """The tensors to compute, and the function from the inputs and those to the graph's results.

    PyTorch takes the last views itself, as it relies on their strides and on what they share.
    """
    graph, rest = whole.graph, Graph()
    last = set(
        reachable([graph.output_node()], lambda n: () if _computes(n) else n.all_input_nodes)
    )
    made = [each for each in graph.nodes if each in last and _computes(each)]
    copies = {
        each: rest.placeholder(each.name) for each in (*graph.find_nodes(op="placeholder"), *made)
    }
    for node in graph.nodes:
        if node in last and node not in copies:
            copies[node] = rest.node_copy(node, copies.__getitem__)
    return made, GraphModule(whole, rest).forward


def _tensor_like(example: Any) -> Callable[[Array], Any]:
    """Gives an array's elements with their axes in the order that `example` has them in memory."""
    if not isinstance(example, torch.Tensor):
        return lambda array: array.item()
    strides = [each if isinstance(each, int) else each.node.hint for each in example.stride()]
    order = list(range(example.dim()))
    if None not in strides:
        order.sort(key=lambda axis: -strides[axis])
    dtype, is_plain = example.dtype, order == sorted(order)

    def build(array: Array) -> torch.Tensor:
        tensor = torch.from_numpy(array.view(f"u{array.itemsize}")).view(dtype)
        if is_plain:
            return tensor
        return torch.empty_permuted(array.shape, order, dtype=dtype).copy_(tensor)

    return build
