"""Chooses tensors to show, so that most fusions stay in place and no bound has far to grow."""

from collections import Counter
from collections.abc import Iterator

from twinvm.fuzz.nodewise.graph import Given, Graph

_MOST_PRODUCTS_IN_A_ROW = 2


def cuts(graph: Graph, inputs: Given) -> list[list[str]]:
    varying = graph.varying(inputs) | graph.random
    visible = [name for name in graph.visible(graph.nodes) if name in varying]
    # Bounds that start from these results say nothing.
    loose = graph.visible(node for node in graph.nodes if node.role in ("quantized", "random"))
    both = ({*loose, *_before_sums(graph)}, {*loose, *_after_weights(graph, varying)})
    distinct = dict.fromkeys(tuple(name for name in visible if name in each) for each in both)
    return list(map(list, distinct))


def _before_sums(graph: Graph) -> Iterator[str]:
    """Keeps each product or reduction with what follows it."""
    for node in graph.nodes:
        if node.role in ("product", "reduction"):
            yield from (_before_dequantizing(graph, name) for name in node.inputs)


def _after_weights(graph: Graph, varying: set[str]) -> Iterator[str]:
    """Keeps each product by weights with what leads up to it, and attention whole."""
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    products_behind: Counter[str] = Counter()
    for node in graph.nodes:
        behind = max((products_behind[name] for name in node.inputs), default=0)
        if node.role == "product":
            has_weights = not varying.issuperset(node.inputs)
            is_cut = behind >= (1 if has_weights else _MOST_PRODUCTS_IN_A_ROW)
            # An operand with other readers, such as a residual stream, is stored anyway.
            shown = (name for name in node.inputs if is_cut or (has_weights and readers[name] > 1))
            yield from (_before_dequantizing(graph, name) for name in shown)
            yield from node.outputs if has_weights else ()
            behind = 0 if has_weights else 1 if is_cut else behind + 1
        products_behind.update(dict.fromkeys(node.outputs, behind))


def _before_dequantizing(graph: Graph, name: str) -> str:
    maker = graph.makers.get(name)
    return maker.inputs[0] if maker and maker.role == "dequantize" else name
