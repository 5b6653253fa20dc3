"""What a gradient costs beside its function, and how that grows with the turns of a loop."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

import twinvm as tw
from benchmarks.bench import Bench, Row

SINGLE_THREADED = True
SHORT, LONG = 10_000, 100_000


class Work(NamedTuple):
    """The body of a function of `%p` and `%data`, which are tuples of tensors, and of `%turns`."""

    body: str
    params: list[tuple[int, ...]]
    data: list[tuple[int, ...]]
    definitions: str = ""


STRAIGHT = {
    "MLP 784-256-10, batch 128": Work(
        "-sum(nn.log_softmax(nn.relu(%data.0 @ %p.0 + %p.1) @ %p.2) * %data.1)",
        [(784, 256), (256,), (256, 10)],
        [(128, 784), (128, 10)],
    ),
    "two convolutions and a pool": Work(
        """let %h = nn.relu(nn.conv2d(%data.0, %p.0, padding=1));
           sum(square(nn.conv2d(nn.max_pool2d(%h, pool_size=2, strides=2), %p.1, padding=1)))""",
        [(16, 3, 3, 3), (32, 16, 3, 3)],
        [(16, 3, 32, 32)],
    ),
    "attention, layer norm and GELU": Work(
        """let %x = nn.layer_norm(%data.0, %p.3, %p.3);
           let %mixed = nn.softmax((%x @ %p.0) @ (%x @ %p.1).T / 16) @ %x;
           sum(square(nn.gelu(%mixed @ %p.2) + %x))""",
        [(256, 256), (256, 256), (256, 256), (256,)],
        [(128, 256)],
    ),
    "elementwise, 1M": Work("sum(tanh(%p.0) * exp(-square(%p.0)))", [(2**20,)], []),
}
IMAGES, MAPS, PHOTOS = (4, 64, 56, 56), (4, 64, 28, 28), (2, 3, 112, 112)
IDS = "(iota([2048]) * 7919 + %turns) % 2000"
LAYERS = {
    name: Work(f"sum(square({{ {layer} }}))", params, [])
    for name, layer, *params in [
        ("a convolution", "nn.conv2d(%p.0, %p.1, padding=1)", MAPS, (64, 64, 3, 3)),
        ("a strided convolution", "nn.conv2d(%p.0, %p.1, 2, 1)", MAPS, (128, 64, 3, 3)),
        ("a first convolution, 7x7", "nn.conv2d(%p.0, %p.1, 2, 3)", PHOTOS, (64, 3, 7, 7)),
        ("a first convolution, 3x3", "nn.conv2d(%p.0, %p.1, 2, 1)", PHOTOS, (32, 3, 3, 3)),
        ("a depthwise convolution", "nn.conv2d(%p.0, %p.1, 1, 1, groups=64)", MAPS, (64, 1, 3, 3)),
        (
            "a strided depthwise convolution",
            "nn.conv2d(%p.0, %p.1, 2, 1, groups=64)",
            MAPS,
            (64, 1, 3, 3),
        ),
        ("a grouped convolution", "nn.conv2d(%p.0, %p.1, 1, 1, groups=16)", MAPS, (64, 4, 3, 3)),
        ("a transposed convolution", "nn.conv2d_transpose(%p.0, %p.1, 2, 1)", MAPS, (64, 32, 4, 4)),
        ("a max pool, 2x2", "nn.max_pool2d(%p.0, pool_size=2, strides=2)", IMAGES),
        ("a max pool, 3x3", "nn.max_pool2d(%p.0, pool_size=3, strides=2, padding=1)", IMAGES),
        (
            "a max pool, 3x3, channels last",
            'nn.max_pool2d(%p.0, pool_size=3, strides=2, padding=1, layout="NHWC")',
            (4, 56, 56, 64),
        ),
        ("an average pool", "nn.avg_pool2d(%p.0, pool_size=3, strides=2, padding=1)", IMAGES),
        (
            "a batch norm in training",
            """let %mean = mean(%p.0, [0, 2, 3], True);
               let %variance = variance(%p.0, %mean, [0, 2, 3]);
               nn.batch_norm(%p.0, %p.1, %p.2, squeeze(%mean), %variance).0""",
            *(MAPS, (64,), (64,)),
        ),
        ("a group norm", "nn.group_norm(%p.0, %p.1, %p.2, num_groups=8)", MAPS, (64,), (64,)),
        ("a layer norm", "nn.layer_norm(%p.0, %p.1, %p.2)", (512, 512), (512,), (512,)),
        ("a linear resize", "image.resize2d(%p.0, size=56)", MAPS),
        ("a nearest resize", "nn.upsampling(%p.0, scale_h=2, scale_w=2)", MAPS),
        ("an embedding", f"%p.0[{IDS}]", (2000, 256)),
        ("a gather of columns", f"%p.0[:, {IDS}]", (256, 2000)),
    ]
}
"""One operator, differentiated by all its operands, under a loss that costs next to nothing."""
LOOPS = {
    "a scalar loop": Work(
        "let %k = %p.0; loop (%x = %k) for %i in range(%turns) { sin(%x) * %k + 0.5 }", [()], []
    ),
    "a pendulum of 256 angles": Work(
        """let (%angle, _) = loop (%angle = %p.0, %speed = %p.1) for %i in range(%turns) {
             (%angle + 0.001 * %speed, %speed - 0.001 * sin(%angle)) };
           sum(%angle)""",
        [(256,), (256,)],
        [],
    ),
    "a recurrent cell of 64 units": Work(
        """sum(loop (%h = %p.1) for %i in range(%turns) { tanh(%h @ %p.0 + %data.0[%i]) })""",
        [(64, 64), (64,)],
        [(LONG, 64)],
    ),
    "a gated cell that slices its weights": Work(
        """sum(loop (%h = %p.1) for %i in range(%turns) {
             let %gate = sigmoid(%h @ %p.0[:, :64] + %data.0[%i]);
             %gate * %h + (1 - %gate) * tanh(%h @ %p.0[:, 64:]) })""",
        [(64, 128), (64,)],
        [(LONG, 64)],
    ),
    "a recurrent cell, in sequences of 10": Work(
        """sum(loop (%h = %p.1) for %k in range(%turns / 10) {
             loop (%h = %h) for %i in range(10) { tanh(%h @ %p.0 + %data.0[10 * %k + %i]) } })""",
        [(64, 64), (64,)],
        [(LONG, 64)],
    ),
    "a sum of squares, element by element": Work(
        "loop (%s = 0.0) for %i in range(%turns) { 0.99 * %s + square(%p.0[%i]) }", [(LONG,)], []
    ),
    "a branch on each turn": Work(
        """sum(loop (%h = %p.1) for %i in range(%turns) {
             0.5 * if (%i % 3 == 0) { %h * %p.0 } else { %h + %data.0[%i] } })""",
        [(64,), (64,)],
        [(LONG, 64)],
    ),
    "a while loop on 8 floats": Work(
        """sum((loop (%x = %p.0 + 1, %k = 0) while (%k < %turns) {
             (%x - 0.01 * (%x * %x - %p.1 - 1), %k + 1) }).0)""",
        [(8,), (8,)],
        [],
    ),
    "a scalar product": Work(
        "loop (%s = 1.0) for %i in range(%turns) { %s * (1 + 0.001 * %p.0[%i]) }", [(LONG,)], []
    ),
    "a multiply-add on 1,024 floats": Work(
        "sum(loop (%x = %p.0) for %i in range(%turns) { %x * (1 - 0.00001 * %p.1) + 0.5 })",
        [(1024,), (1024,)],
        [],
    ),
    "256 oscillators": Work(
        """let (%x, _) = loop (%x = %p.0, %v = %p.1) for %i in range(%turns) {
             let %v = %v - 0.001 * (1 + %p.2) * %x;
             (%x + 0.001 * %v, %v) };
           sum(square(%x))""",
        [(256,), (256,), (256,)],
        [],
    ),
    "heat on a ring of 1,024": Work(
        """sum(square(loop (%u = %p.0 + 1) for %i in range(%turns) {
             %u + (0.2 + 0.1 * %p.1) * (roll(%u, 1, 0) - 2 * %u + roll(%u, -1, 0)) }))""",
        [(1024,), (1024,)],
        [],
    ),
    "appending rows": Work(
        """sum(square(loop (%seen = %p.0[:1]) for %i in range(1, %turns) {
             concatenate((%seen, tanh(%seen[-1] + %p.0[%i])[None])) }))""",
        [(LONG, 64)],
        [],
    ),
    "a moving average of rows": Work(
        "sum(loop (%m = zeros([64])) for %i in range(%turns) { 0.9 * %m + 0.1 * %p.0[%i] })",
        [(LONG, 64)],
        [],
    ),
    "reading rows of a table": Work(
        "loop (%s = 0.0) for %i in range(%turns) { %s + sum(tanh(%p.0[%i * 7 % %turns])) }",
        [(LONG, 64)],
        [],
    ),
    "writing rows of a table": Work(
        """sum(loop (%t = %p.0) for %i in range(1, %turns) {
             %t.at[%i].set(tanh(%t[%i - 1] + %t[%i])) })""",
        [(LONG, 64)],
        [],
    ),
    "mapping and folding a list": Work(
        """let %items = @map(fn (%row) { tanh(%row * %p.0) }, @take(@unstack(%data.0), %turns));
           @foldl(fn (%total, %item) { %total + sum(%item) }, 0.0, %items)""",
        [(64,)],
        [(LONG, 64)],
    ),
}


def _prepared(work: Work, turns: int) -> tuple[tw.Module, list[object]]:
    def sized(shapes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        return [tuple(turns if size == LONG else size for size in shape) for shape in shapes]

    rng, shapes = np.random.default_rng(0), [sized(work.params), sized(work.data)]
    values = [tuple(np.float32(rng.normal(0, 0.1, shape)) for shape in each) for each in shapes]
    p, data = (tw.TupleType(tuple(tw.TensorType(s, "float32") for s in each)) for each in shapes)
    params = f"%p: {p}, %data: {data}, %turns: int32"
    text = f"""def @f({params}) {{ {work.body} }}
               def @main({params}) {{ value_and_grad(@f)(%p, %data, %turns) }}"""
    return tw.parse(text), [*values, turns]


def _least_memory(module: tw.Module, args: list[object]) -> float:
    """The lowest limit, to within 3%, under which the gradient can be computed."""
    low, high = 2.0**10, 2.0**31
    while high > 1.03 * low:
        middle = (low * high) ** 0.5
        try:
            tw.compile(module, threads=1, limits=tw.Limits(memory=int(middle)))(*args)
            high = middle
        except tw.MemoryLimitError:
            low = middle
    return high


def rows(bench: Bench) -> Iterator[Row]:
    for name, work in (STRAIGHT | LAYERS | LOOPS).items():
        if not bench.wants(title := f"Gradient of {name}"):
            continue
        module, args = _prepared(work, SHORT)
        program = tw.compile(module, threads=1)
        short = partial(program, *args)
        short_function = partial(program["f"], *args)
        yield bench.compare(title, short, {"the function": short_function}, at_most=4)
        if name in LOOPS:
            long_module, long_args = _prepared(work, LONG)
            long_program = tw.compile(long_module, threads=1)
            long, function = (partial(long_program[name], *long_args) for name in ("main", "f"))
            title, peer, times = f"{title}, {LONG:,} turns", f"10 x {SHORT:,} turns", LONG / SHORT
            ours, theirs, alone, before = bench.method.race(long, short, function, short_function)
            yield Row(title, ours, "the function", alone, at_most=4)
            note = f"the function: {alone / before / times:.2f}"
            yield Row(f"{title}, growth", ours, peer, theirs * times, at_most=1.5, note=note)
            ours, theirs = _least_memory(long_module, long_args), _least_memory(module, args)
            yield Row(f"{title}, memory", ours, peer, theirs * times, at_most=1.2, unit="B")
