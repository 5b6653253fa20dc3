"""Programs to export: the fuzzer's, and a small convolutional network."""

import itertools

import numpy as np
from c_programs import Case

import twinvm as tw
from twinvm.fuzz.generation.programs import generate
from twinvm.fuzz.judging.exported import can_export
from twinvm.ir.values.signature import arrange_arguments, global_signature

NETWORK = """
def @main(
  %image: Tensor[(1, 3, 20, 20), float32],
  %w1: Tensor[(16, 3, 3, 3), float32], %b1: Tensor[(16), float32],
  %w2: Tensor[(16, 1, 3, 3), float32], %w3: Tensor[(24, 16, 1, 1), float32],
  %w4: Tensor[(10, 24), float32],
) {
  let %x = nn.relu(nn.bias_add(nn.conv2d(%image, %w1, padding=[1, 1]), %b1));
  let %x = nn.max_pool2d(%x, pool_size=[2, 2], strides=[2, 2]);
  let %x = tanh(nn.conv2d(%x, %w2, groups=16, padding=[1, 1])) + %x;
  let %x = nn.global_avg_pool2d(nn.gelu(nn.conv2d(%x, %w3)));
  nn.softmax(nn.dense(nn.batch_flatten(%x), %w4))
}"""


def network_case(toolchain, **options):
    """Its weights are constants, as a model's are, and so are packed for the target."""
    module, random = tw.parse(NETWORK), np.random.default_rng(0)
    types = global_signature(module, "main").type.params
    image, *weights = (random.normal(0, 0.3, each.shape).astype("float32") for each in types)
    literals = ", ".join(f'tensor({each.tolist()}, dtype="float32")' for each in weights)
    main = f"def @main(%image: {types[0]}) {{ @network(%image, {literals}) }}"
    module = tw.parse(NETWORK.replace("@main", "@network") + main)
    return Case.of(module, [image], "network", toolchain, **options)


def fuzzer_cases(seed, toolchain):
    """Without end, the programs of a campaign that take and give no function."""
    for index in itertools.count():
        sample = generate(seed, index)
        module = tw.parse(sample.text)
        signature = global_signature(module, "main")
        if can_export(module):
            args = arrange_arguments(signature, (), sample.inputs)
            yield Case.of(module, args, f"program{index}", toolchain, threads=1 + index % 2)
