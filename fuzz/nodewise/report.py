"""What a check of another engine on a model found."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from twinvm.base.errors import counted
from twinvm.fuzz.bounds.judgement import FaultKind, Judgement

_CHART_WIDTH = 64
_CHART_HEIGHT = 10
_NAME_WIDTH = 48


@attrs.frozen
class Culprit:
    """The first node whose own error rounding does not explain."""

    node: str
    operator: str
    kind: FaultKind
    summary: str
    only_optimized: bool | None = None
    """Whether the fault needs the engine's optimisations, if that is known."""
    fused_with: tuple[str, ...] = ()
    """The nodes before it for whose results it is enough to ask, and the fault is gone."""

    def __str__(self) -> str:
        lines = [f"node {self.node!r} ({self.operator}): {self.summary}"]
        if self.only_optimized is not None:
            how = "only with" if self.only_optimized else "with or without"
            lines.append(f"it shows {how} the engine's optimisations")
        if self.fused_with:
            lines.append(f"it is fused with {', '.join(map(repr, self.fused_with))}")
        return "\n".join(lines)


@attrs.frozen
class Layer:
    """A node, judged on the engine's own inputs to it."""

    node: str
    operator: str
    judgement: Judgement
    drift: float = 0.0
    """Its error with all that it inherits, relative to the greatest size in its result."""


@attrs.frozen(repr=False)
class EngineReport:
    """The verdict of `tw.check` against another engine. It is true when `ok`."""

    engine: str
    judgement: Judgement = attrs.field(factory=Judgement)
    """Of all the elements that the engine gave, in every run."""
    outputs: Judgement = attrs.field(factory=Judgement)
    """Of the outputs of the model as it is."""
    culprit: Culprit | None = None
    layers: Sequence[Layer] = ()
    amplifier: Layer | None = None
    """Where the drift grows most, if nothing is wrong and yet the outputs are far from exact."""
    failure: str | None = None
    """How the engine failed, or what is wrong with its outputs, if no node is to blame."""
    doubt: str | None = None
    """Why finding no fault shows nothing, if it does not."""
    notes: Sequence[str] = ()
    inputs: Mapping[str, object] = attrs.field(factory=dict)

    @property
    def ok(self) -> bool:
        return not (self.culprit or self.failure or self.doubt)

    @property
    def inconclusive(self) -> bool:
        return not (self.culprit or self.failure) and self.doubt is not None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        shown = [each for each in self.layers if each.judgement.error or each.judgement.share < 1]
        shown = [each for each in shown if each.judgement.elements]
        parts = (_table(shown), _chart(self.layers), [*self.notes, *self._verdict()])
        return "\n\n".join(filter(None, map("\n".join, parts)))

    def _verdict(self) -> Iterator[str]:
        if self.judgement.elements:
            yield f"all tensors: {_counts(self.judgement)}"
        if self.outputs.elements:
            yield f"the outputs: {_counts(self.outputs)}"
        if self.culprit or self.failure:
            yield f"wrong: {self.engine}: {self.culprit or self.failure}"
        elif self.doubt:
            yield f"inconclusive: {self.doubt}"
        else:
            nodes = counted(len(self.layers), "node")
            yield f"ok: rounding explains what {self.engine} gives at {nodes}"
        if layer := self.amplifier:
            yield (
                f"the outputs are still far from exact: node {layer.node!r} ({layer.operator}) "
                f"amplifies the difference most, to {layer.drift:.1e}"
            )

    def as_json(self) -> dict[str, Any]:
        def counts(of: Judgement) -> dict[str, Any]:
            measures = {"share": of.share, "error": _finite(of.error), "strain": _finite(of.strain)}
            return {"explained": of.explained, "open": of.open, "wrong": of.wrong, **measures}

        def layer(of: Layer) -> dict[str, Any]:
            names = {"node": of.node, "operator": of.operator}
            return {**names, **counts(of.judgement), "drift": _finite(of.drift)}

        return {
            "ok": self.ok,
            "inconclusive": self.doubt if self.inconclusive else None,
            "engine": self.engine,
            **counts(self.judgement),
            "outputs": counts(self.outputs),
            "culprit": self.culprit and attrs.asdict(self.culprit),
            "failure": self.failure,
            "amplifier": self.amplifier and layer(self.amplifier),
            "notes": list(self.notes),
            "layers": list(map(layer, self.layers)),
        }


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _percent(share: float) -> str:
    return f"{math.floor(share * 1000) / 10:g}%"


def _counts(of: Judgement) -> str:
    kinds = f"{of.explained:,} explained, {of.open:,} open, {of.wrong:,} wrong"
    return f"{_percent(of.share)} of the elements judged: {kinds}"


def _table(layers: Sequence[Layer]) -> Iterator[str]:
    rows = [("node", "operator", "judged", "own error", "of bound", "drift", "")] * bool(layers)
    for layer in layers:
        own = layer.judgement
        name = layer.node if len(layer.node) <= _NAME_WIDTH else "..." + layer.node[-_NAME_WIDTH:]
        figures = _percent(own.share), f"{own.error:.1e}", f"{own.strain:.3g}", f"{layer.drift:.1e}"
        rows.append((name, layer.operator, *figures, "wrong" * bool(own.wrong)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _chart(layers: Sequence[Layer]) -> Iterator[str]:
    """The greatest drift and own error in each run of nodes, in powers of ten."""
    width = min(len(layers), _CHART_WIDTH)
    columns: list[dict[str, int]] = []
    for k in range(width):
        run = layers[k * len(layers) // width : (k + 1) * len(layers) // width]
        own = "X" if any(each.judgement.wrong for each in run) else "."
        errors = {"*": max(x.drift for x in run), own: max(x.judgement.error for x in run)}
        columns.append({mark: round(math.log10(min(e, 10))) for mark, e in errors.items() if e})
    powers = [power for column in columns for power in column.values()]
    if not powers:
        return
    lowest = max(min(powers), max(powers) - _CHART_HEIGHT)
    yield "error against depth: * drift, . own error, X wrong"
    for power in range(max(powers), lowest - 1, -1):
        here = ([m for m, p in column.items() if max(p, lowest) == power] for column in columns)
        marks = "".join(max(each, key=".*X".index, default=" ") for each in here)
        yield f"{10.0**power:.0e} |{marks}".rstrip()
    yield f"      +{'-' * width} {counted(len(layers), 'node')}"
