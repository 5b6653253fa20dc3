"""Spectra, detection, recurrent layers, control flow and variables."""

from litert import Operator, Tensor

from tflite_cases.case import NONE, RELU, RELU6, RELU_N1_TO_1, TANH, fixed, recipe
from tflite_cases.layers import weights

REAL = Tensor("float32")


@recipe("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS")
def spectrum(m):
    x = m.input(REAL, [*m.sizes(m.between(0, 2), 2), *m.sizes(2, 9)], -1, 1)
    inputs = [x, fixed([2 ** m.between(0, 3), 2 ** m.between(1, 4)])]
    if m.name == "RFFT2D":
        m.add(inputs, Tensor("complex64"))
    else:
        z = m.step("RFFT2D", inputs, Tensor("complex64"))
        m.add([m.step("RESHAPE", [z, fixed([-1])], z.like())], REAL.like())


@recipe("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(m):
    count, is_soft = m.between(1, 20), m.name.endswith("5")
    inputs = [m.input(REAL, [count, 4], 0, 1), m.input(REAL, [count], 0, 1)]
    inputs.append(m.setting(m.between(0, 25), "int32"))
    limits = [m.pick(0, 1, *m.rng.random(4)), m.pick(-1, 0, *m.rng.random(2))]
    limits += [m.pick(0, m.rng.uniform(0.05, 1))] * is_soft
    inputs += [m.setting(each, "float32") for each in limits]
    m.add(inputs, [Tensor("int32"), *[REAL.like()] * is_soft, Tensor("int32")])


@recipe("TFLite_Detection_PostProcess")
def detection(m):
    count, classes, dtype = m.between(1, 30), m.between(1, 4), m.pick("float32", "uint8")
    options = {"max_detections": m.between(1, 9), "max_classes_per_detection": 1}
    options |= {"detections_per_class": m.between(1, 5), "use_regular_nms": m.chance()}
    options |= {"nms_score_threshold": m.rng.random(), "nms_iou_threshold": m.rng.uniform(0.1, 1)}
    options |= {f"{each}_scale": m.rng.uniform(4, 10) for each in "yxhw"}
    kind = Tensor(dtype, scale=m.rng.uniform(0.01, 0.03), zero=128) if dtype == "uint8" else REAL
    scores = m.input(kind, [1, count, classes + m.between(0, 1)], 0)
    anchors = m.constant(kind, [count, 4], 0.1 if dtype == "float32" else 140)
    inputs = [m.input(kind, [1, count, m.pick(4, 4, 6)]), scores, anchors]
    m.add(inputs, [REAL.like() for _ in range(4)], "custom", num_classes=classes, **options)


def state(m, *shape, kind=REAL):
    m.keeps_state = True
    return kind.like(shape=shape, is_state=True)


def sequence(m, kind=REAL):
    """An input, the size of its batch, and the options that all recurrent operators have."""
    batch, steps, depth = m.sizes(3)
    options = {"fusedActivationFunction": m.pick(*[TANH] * 4, NONE, RELU, RELU6, RELU_N1_TO_1)}
    options["asymmetricQuantizeInputs"] = m.chance()
    sizes = [batch, depth]
    if "SEQUENCE" in m.name:
        options["timeMajor"] = m.chance()
        sizes.insert(0 if options["timeMajor"] else 1, steps)
    if m.name.startswith("BI"):
        options["mergeOutputs"] = m.chance()
    return m.input(kind, sizes), batch, options


def real_outputs(options):
    return [REAL.like() for _ in range(1 + (options.get("mergeOutputs") is False))]


def cell_weights(m, dtype, *shape):
    """Small ones, since large ones would amplify rounding from step to step."""
    if dtype == "float32":
        return weights(m, dtype, shape)
    return m.constant(Tensor(dtype, scale=m.rng.uniform(0.002, 0.004)), shape, -127, 127)


@recipe("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
def rnn(m):
    (x, batch, options), dtype = sequence(m), m.pick("float32", "float32", "int8", "uint8")

    def cell(units):
        matrices = [cell_weights(m, dtype, units, width) for width in (x.shape[-1], units)]
        return [*matrices, weights(m, "float32", [units]), state(m, batch, units)]

    inputs = [x, *cell(m.between(1, 5))]
    if m.name.startswith("BI"):
        inputs += [*cell(m.between(1, 5)), None, None, None]
    table = {"R": "RNN", "U": "SequenceRNN", "B": "BidirectionalSequenceRNN"}[m.name[0]]
    # Two operators that share a state, which the model may also return.
    for _ in range(m.pick(1, 1, 2)):
        m.add(inputs, real_outputs(options), table, **options)
    m.outputs += inputs[4:5] * m.chance(0.3)


def lstm_weights(m, dtype, x, cells, outputs):
    """Inputs 1 to 17. There is a projection if `outputs` is not `cells`."""
    gates, has_peepholes = [m.chance(0.7), True, True, True], m.chance(0.3)

    def bias(size):
        return fixed(m.rng.integers(-999, 999, size)) if x.scale else weights(m, "float32", [size])

    def peephole():
        if x.scale:
            return m.constant(Tensor("int16", scale=2**-16), [cells])
        return cell_weights(m, dtype, cells)

    widths = (x.shape[-1], outputs)
    projection = [cell_weights(m, dtype, outputs, cells), m.pick(None, bias(outputs))]
    return [
        *(cell_weights(m, dtype, cells, n) if each else None for n in widths for each in gates),
        *(peephole() if has_peepholes and each else None for each in gates[:3]),
        *(bias(cells) if each else None for each in gates),
        *([None, None] if cells == outputs else projection),
    ]


@recipe("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(m):
    is_integer = m.name[0] != "B" and m.chance(0.4)
    x, batch, options = sequence(m, m.quantized("int8") if is_integer else REAL)
    options |= {"cellClip": m.pick(0, 0, 0.4, 10), "projClip": m.pick(0, 0, 0.2)}
    dtype = "int8" if is_integer else m.pick("float32", "float32", "int8", "uint8")
    table = m.name.title().replace("_", "").replace("Lstm", "LSTM")
    cells = m.between(1, 5)
    outputs = m.pick(cells, m.between(1, 5))
    inputs = [x, *lstm_weights(m, dtype, x, cells, outputs)]
    if is_integer:
        hidden = m.quantized("int8", 1)
        result = hidden.like() if cells == outputs else m.quantized("int8", 0.5)
        cell = Tensor("int16", scale=2.0 ** m.between(-15, -9))
        inputs += [state(m, batch, outputs, kind=result), state(m, batch, cells, kind=cell)]
        intermediates = [*(Tensor("int16", scale=2**-12) for _ in range(4)), hidden]
        m.add([*inputs, *[None] * 4], result, table, intermediates, **options)
        return
    if m.name[0] == "B":
        inputs += lstm_weights(m, dtype, x, cells, outputs)
        inputs += [*(state(m, batch, n) for n in (outputs, cells) * 2), *[None] * 9]
    else:
        # Normalising one or two cells would amplify rounding without bound.
        has_norms = cells > 2 and m.chance(0.4)
        norms = [weights(m, "float32", [cells]) if has_norms and w else None for w in inputs[1:5]]
        inputs += [state(m, batch, outputs), state(m, batch, cells), *norms]
    m.add(inputs, real_outputs(options), table, **options)


@recipe("SVDF")
def svdf(m):
    x, batch, options = sequence(m, m.quantized(m.pick("float32", "int8")))
    rank, units, length = m.sizes(3, 4)
    dtype = "int8" if x.scale else m.pick("float32", "int8", "uint8")
    features = cell_weights(m, dtype, rank * units, x.shape[1])
    if x.scale:
        options["fusedActivationFunction"] = RELU
        times = m.constant(
            Tensor("int16", scale=m.scale(2**-13)), [rank * units, length], -4000, 4000
        )
        bias, kind = fixed(m.rng.integers(-99999, 99999, units)), m.quantized("int16", 16)
    else:
        times = cell_weights(m, dtype, rank * units, length)
        bias, kind = weights(m, "float32", [units]), REAL
    inputs = [
        x,
        features,
        times,
        m.pick(bias, None),
        state(m, batch, rank * units * length, kind=kind),
    ]
    m.add(inputs, m.rescaled(x), "SVDF", rank=rank, **options)


def vector(size=2):
    return Tensor("float32", (size,), signature=(-1,))


def handle(operators, name="total"):
    made = Tensor("resource")
    operators.append(Operator("VAR_HANDLE", [], [made], ("VarHandle", {"sharedName": name})))
    return made


def initialize(m, **values):
    operators = []
    for name, value in values.items():
        operators.append(Operator("ASSIGN_VARIABLE", [handle(operators, name), value], []))
    m.step("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=m.subgraph(operators, [], []))
    m.keeps_state = True


def changed(m, operators, x, variable):
    """Something that a subgraph may do to a vector, perhaps with a state or a variable."""
    y = vector()
    if m.chance(0.3):
        row, after, matrix = REAL.like(shape=(1, 2)), REAL.like(), weights(m, "float32", [2, 2])
        inputs = [row, matrix, matrix, weights(m, "float32", [2]), state(m, 1, 2)]
        operators.append(Operator("RESHAPE", [x, fixed([1, 2])], [row]))
        operators.append(
            Operator("RNN", inputs, [after], ("RNN", {"fusedActivationFunction": TANH}))
        )
        operators.append(Operator("RESHAPE", [after, fixed([2])], [y]))
    elif variable:
        variable, stored = variable if m.chance() else handle(operators), Tensor("float32", (2,))
        operators.append(Operator("READ_VARIABLE", [variable], [stored]))
        operators.append(Operator("SUB", [x, stored], [y]))
        operators += [Operator("ASSIGN_VARIABLE", [variable, x], [])] * m.chance(0.7)
    else:
        name, inputs = m.pick(("NEG", [x]), ("SIN", [x]), ("PAD", [x, fixed([[0, 1]])]))
        operators.append(Operator(name, inputs, [y]))
    return y


def variables(m):
    """No handle, or one to a variable that the model returns at its end."""
    if m.chance():
        return []
    initialize(m, total=m.constant(REAL, [2]))
    return [handle(m.operators)]


def finish(m, result, handles):
    m.outputs += [result, *(m.step("READ_VARIABLE", [each], vector()) for each in handles)]


@recipe("IF")
def branch(m):
    handles, options = variables(m), {}
    for side in ("then", "else"):
        operators, x, own = [], vector(), [each.like() for each in handles]
        y = changed(m, operators, x, own and own[0])
        options[f"{side}SubgraphIndex"] = m.subgraph(operators, [x, *own], [y])
    inputs = [m.input(Tensor("bool"), m.pick([], [1])), m.input(REAL, [2]), *handles]
    finish(m, m.step("IF", inputs, vector(), "If", **options), handles)


@recipe("WHILE")
def loop(m):
    handles = variables(m)

    def carried():
        return [Tensor("int32"), vector(), *(each.like() for each in handles)]

    before = carried()
    test = m.subgraph([Operator("LESS", [before[0], fixed(3)], [Tensor("bool")])], before)
    (count, x, *own), following = carried(), Tensor("int32")
    operators = [Operator("ADD", [count, fixed(1)], [following])]
    y = changed(m, operators, x, own and own[0])
    body = m.subgraph(operators, [count, x, *own], [following, y, *own])
    inputs = [m.input(Tensor("int32"), [], -2, 4), m.input(REAL, [2]), *handles]
    after = m.step(
        "WHILE", inputs, carried(), "While", condSubgraphIndex=test, bodySubgraphIndex=body
    )
    finish(m, after[1], after[2:])


@recipe("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")
def streaming_buffer(m):
    """A buffer that takes in each frame, and either grows or drops as much, and a constant."""
    kind, (kept, fresh, depth) = m.kind(), m.sizes(3)
    initialize(m, buffer=m.constant(kind, [kept, depth]), table=m.constant(kind, [depth]))
    buffer, x = handle(m.operators, "buffer"), m.input(kind, [fresh, depth])
    # LiteRT resizes what it reads only if the file gives that no shape.
    grows = m.chance(0.3)
    old = m.step("READ_VARIABLE", [buffer], kind.like(shape=() if grows else (kept, depth)))
    new = joined = m.step("CONCATENATION", [old, x], kind.like(), "Concatenation")
    if not grows:
        new = m.step("SLICE", [joined, fixed([fresh, 0]), fixed([-1, -1])], kind.like())
    m.step("ASSIGN_VARIABLE", [buffer, new], [])
    reads = [handle(m.operators, name) for name in ("buffer", "table") if m.chance()]
    m.outputs += [joined, *(m.step("READ_VARIABLE", [each], kind.like()) for each in reads)]
