import numpy as np
import pytest

import twinvm as tw
from twinvm.ir.walk import all_bindings
from twinvm.vm.kernels.kernel import KernelCall
from twinvm.vm.kernels.lowering import lower_to_kernels
from twinvm.vm.llvm.machine import host_machine
from twinvm.vm.llvm.objects import Effort
from twinvm.vm.optimizations import AT_LEVEL
from twinvm.vm.passes.pipeline import optimization_passes


def kernel_calls(params, body, opt_level=2):
    module = tw.parse(f"def @main({params}) {{ {body} }}")
    for _, run_pass in optimization_passes(["main"], AT_LEVEL[opt_level]):
        module = run_pass(module)
    main = lower_to_kernels(module, host_machine(), AT_LEVEL[opt_level]).functions["main"]
    return [b.value for b in all_bindings(main.body) if isinstance(b.value, KernelCall)]


def matrix(rows="8", columns="64"):
    return f"%x: Tensor[({rows}, {columns}), float32], %v: Tensor[({columns}), float32]"


@pytest.mark.parametrize("sizes", [("8", "64"), ("rows", "64"), ("rows", "columns")])
@pytest.mark.parametrize(
    "body",
    [
        "tanh(%x * %v + 1f) - transpose(transpose(%x, axes=None), axes=None)",
        "nn.softmax(%x)",
        "nn.layer_norm(%x, %v, %v)",
        "nn.relu(nn.dense(%x, %x, units=None) * 2f)",
        "mean(%x * %x, axis=[1])",
    ],
)
def test_it_takes_one_kernel(body, sizes):
    calls = kernel_calls(matrix(*sizes), body)
    assert sum(call.kernel.outputs[0].rank > 0 for call in calls) == 1


def test_level_0_keeps_operators_apart():
    calls = kernel_calls(matrix(), "exp(%x + %v)", opt_level=0)
    assert [call.origins for call in calls] == [("add",), ("exp",)]


def test_work_on_a_broadcast_operand_is_done_once():
    first, _ = kernel_calls(matrix(), "%x * exp(%v)")
    assert first.kernel.outputs[0].shape == (64,)


def test_a_centred_tensor_is_not_stored():
    calls = kernel_calls(matrix("64", "64"), "nn.layer_norm(%x, %v, %v, axis=0)")
    assert sum(call.kernel.outputs[0].rank == 2 for call in calls) == 1


def test_a_reshape_needs_no_kernel():
    assert kernel_calls(matrix(), "reshape(%x, newshape=[2, -1])") == []


def test_the_same_work_at_other_symbols_shares_a_kernel():
    params = "%a: Tensor[(n), float32], %b: Tensor[(m), float32]"
    first, second = kernel_calls(params, "(exp(%a), exp(%b))")
    assert first.kernel is second.kernel
    assert first.dim_args != second.dim_args


def test_the_steps_of_an_unrolled_loop_share_a_kernel():
    params = "%x: Tensor[(6, 8, 16), float32], %w: Tensor[(16, 16), float32]"
    body = f"({', '.join(f'%x[{step}] @ %w' for step in range(1, 6))})"
    calls = kernel_calls(params, body)
    assert [call.dim_args for call in calls] == [(128 * step,) for step in range(1, 6)]
    assert len({call.kernel for call in calls}) == 1
    module = tw.parse(f"def @main({params}) {{ {body} }}")
    x = np.random.default_rng(0).standard_normal((6, 8, 16), np.float32)
    args = x, x[:2].reshape(16, 16)
    np.testing.assert_array_equal(tw.compile(module)(*args), tw.interpret(module)(*args))


@pytest.mark.parametrize(
    ("rows", "opt_level", "is_optimised"),
    [("8", 0, False), ("8", 1, True), ("4096", 0, True), ("n", 0, True)],
)
def test_level_0_spares_llvm_the_kernels_with_little_to_do(rows, opt_level, is_optimised):
    (call,) = kernel_calls(matrix(rows), "%x + %x", opt_level)
    assert (call.kernel.effort is not Effort.LEAST) == is_optimised


def test_transposes_cancel_between_convolutions():
    params = "%x: Tensor[(1, 8, 12, 12), float32], %w: Tensor[(8, 8, 3, 3), float32]"
    body = """
        let %a = nn.relu(nn.conv2d(%x, %w, padding=[1, 1]));
        let %b = nn.conv2d(%a, %w, padding=[1, 1]) + %a;
        nn.conv2d(nn.max_pool2d(%b, pool_size=[2, 2], strides=[2, 2]), %w)
    """
    shapes = [call.kernel.outputs[0].shape for call in kernel_calls(params, body)]
    assert shapes == [(1, 12, 12, 8), (1, 12, 12, 8), (1, 6, 6, 8), (1, 4, 4, 8), (1, 8, 4, 4)]


def test_only_an_input_read_in_step_may_be_overwritten():
    (in_step,) = kernel_calls(matrix("64"), "%x * 2f")
    (across,) = kernel_calls(matrix("64"), "%x * transpose(%x, axes=None)")
    assert in_step.kernel.in_place == ((0, 0),)
    assert across.kernel.in_place == ()


def test_two_thousand_tensors_can_be_joined():
    parts = ", ".join(f"%x + {n}" for n in range(2000))
    joined = tw.compile(tw.parse(f"def @main(%x: int32) {{ stack(({parts})) }}"))
    assert np.array_equal(joined(5), np.arange(5, 2005))


def test_work_is_not_put_off_past_a_recursive_call():
    body = "let %twice = %x * 2f; %twice + if (%n == 0) { %x } else { @main(%x, %n - 1) }"
    calls = kernel_calls("%x: Tensor[(4), float32], %n: int32", body)
    assert ("multiply",) in [call.origins for call in calls]
