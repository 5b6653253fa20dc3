"""Relay as TVM's versions and passes print it, and as people then paste it."""

import json

import numpy as np
import pytest

import twinvm as tw

X = "%x: Tensor[(2), float32]"
VERSION = '#[version = "0.0.5"]\n'
DEVICE = "VirtualDevice(device_type=1, target=Target(id=7f, kind='llvm', keys={'cpu'}))"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"fn ({X}) -> Tensor[(2), float32] {{ nn.relu(%x) }} /* ty=fn */", [0, 2]),
        (f"{VERSION}%0 = fn (%y, Primitive=1) {{ %y * 2f }};\nfn ({X}) {{ %0(%x) }}", [-2, 4]),
        (f"free_var {X} /* ty=T */;\n%0 = abs(%x);\nadd(%0, %x)", [0, 4]),
        (f"v0.0.4\nfree_var {X}\nnegative(%x)\n// meta data omitted", [1, -2]),
        (f"fn () {{ if (True) {{ free_var {X}; %x }} else {{ -%x }} }}", [-1, 2]),
        (f"def @main() {{ free_var {X}; %x }}", [-1, 2]),
        (f"v0.0.4\ndef @main({X}) {{ nn.pad(%x, pad_value=3f, pad_width=[[1, 0]]) }}", [3, -1, 2]),
        (f"fn ({X}) {{ sum(%x, axis=nullptr) }}", 1),
        (f"fn ({X}) {{ annotation.cast_hint(%x, meta[relay.attrs.CastHintAttrs][0]) }}", [-1, 2]),
        (f"fn ({X}) {{ on_device((%x, %x), virtual_device={DEVICE}).1 }}", [-1, 2]),
        (
            f"fn (%x {{virtual_device={DEVICE}}}: Tensor[(2), float32], virtual_device={DEVICE})"
            "{ device_copy(%x, src_dev_type=1, dst_dev_type=2) }",
            [-1, 2],
        ),
        (
            f"fn ({X}) {{ relay.op.annotation.simulated_quantize(%x, 0.75f, -127f, 2f, kind=1) }}",
            [-0.75, 1.5],
        ),
        (f"fn ({X}) {{ fast_exp(%x) == exp(%x) }}", [True, True]),
    ],
)
def test_it_runs(text, expected):
    module = tw.parse(text)
    assert tw.interpret(module)(x=[-1, 2]).tolist() == expected
    assert tw.interpret(tw.parse(str(module)))(x=[-1, 2]).tolist() == expected


def test_an_old_batch_matmul_transposes_its_second_operand():
    text = "fn (%a: Tensor[(1, 2, 2), float32]) { nn.batch_matmul(%a, %a) }"
    a = np.array([[[1, 2], [3, 4]]])
    assert np.array_equal(tw.interpret(tw.parse(text))(a), a @ a)
    assert np.array_equal(tw.interpret(tw.parse("v0.0.4\n" + text))(a), a @ a.mT)


def test_a_file_without_a_def_can_be_imported(tmp_path):
    (tmp_path / "pasted.relay").write_text(f"free_var {X};\nabs(%x)")
    (tmp_path / "user.relay").write_text(
        f'import "pasted.relay"\ndef @main({X}) {{ @pasted.main(%x) }}'
    )
    assert tw.interpret(tw.load(tmp_path / "user.relay"))([-1, 2]).tolist() == [1, 2]


def with_attributes(call, key, fields, *nodes, mark="#[metadata]"):
    table = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [f"relay.attrs.{key}"], "data": [2]},
        {"type_key": "Array", "data": [3]},
        {"type_key": f"relay.attrs.{key}", "attrs": fields},
        *nodes,
    ]
    body = f"{call}, meta[relay.attrs.{key}][0])"
    metadata = json.dumps({"root": 1, "nodes": table})
    return f"fn (%x: Tensor[(2, 2), float32]) {{ {body} }}\n{mark}\n{metadata}"


ONE = {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": "1"}}
LIST = {"type_key": "Array", "data": [5]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            with_attributes("sum(%x", "ReduceAttrs", {"axis": "4", "keepdims": "1"}, LIST, ONE),
            [[3], [7]],
        ),
        (with_attributes("sum(%x", "ReduceAttrs", {"axis": "0"}, mark="METADATA:"), 10),
        (with_attributes("reverse(%x", "ReverseAttrs", {"axis": "4"}, ONE), [[2, 1], [4, 3]]),
        (with_attributes("sort(-%x", "ArgsortAttrs", {"axis": "0"}), [[-3, -4], [-1, -2]]),
        (with_attributes("sort(-%x", "ArgsortAttrs", {"axis": "-1"}), [[-2, -1], [-4, -3]]),
        (
            with_attributes("clip(%x", "ClipAttrs", {"a_min": "1.5", "a_max": "3"}),
            [[1.5, 2], [3, 3]],
        ),
    ],
    ids=range(6),
)
def test_an_attribute_in_the_metadata_is_a_value_or_a_node(text, expected):
    assert tw.interpret(tw.parse(text))([[1, 2], [3, 4]]).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @f() { free_var %x: int32; %x }", "`free_var` declares an input of `@main`"),
        (f"free_var {X}; free_var {X}; %x", "`%x` is declared twice"),
        (f"fn ({X}) {{ on_device(%x, %x) }}", "`on_device` takes 1 argument, found 2"),
        (f"fn ({X}) {{ on_device(%x, a=(", "found the end of the text"),
        (f"fn ({X}) {{ vision.non_max_suppression(%x) }}", r"takes \(data, valid_count"),
        (f"fn ({X}) {{\n vision.non_max_suppression(%x, 1, 1, 1, 1f) }}", "<string>:2:2"),
    ],
)
def test_it_is_refused(text, message):
    with pytest.raises(tw.Error, match=message):
        tw.parse(text)


def test_a_users_operator_still_hides_these():
    with tw.Registry():
        tw.register_op("fast_exp", lambda x: x + 1)
        tw.register_op("qnn.add", lambda x: x * 2)
        assert tw.interpret(tw.parse("def @main() { qnn.add(fast_exp(1)) }"))() == 4


# Class, score and corners. The second overlaps the third, and so does the fourth, of another class.
BOXES = [
    [0, 0.5, 9, 9, 10, 10],
    [0, 0.7, 0, 0, 4, 4],
    [0, 0.9, 0, 0, 4, 5],
    [1, 0.8, 4, 4, 0, 0],
    [0, 1.0, 0, 0, 4, 5],
]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ("-1, 0.5f", [2, 3, 0]),
        ("-1, 0.5f, force_suppress=True", [2, 0]),
        ("-1, 0.5f, id_index=-1", [2, 0]),
        ("2, 0.5f", [2, 3]),
        ("-1, 0.9f, top_k=3", [2, 3, 1]),
        ("-1, 0f", [0, 1, 2, 3]),
    ],
)
def test_non_max_suppression(options, chosen):
    call = f"vision.non_max_suppression(%b, tensor([4]), tensor([[0, 1, 2, 3, 4]]), {options}"
    module = tw.parse(f"""fn (%b: Tensor[(1, 5, 6), float32]) {{
        ({call}), {call}, return_indices=False, invalid_to_bottom=True))
    }}""")
    (indices, count), rows = tw.interpret(module)([BOXES])
    spare = 5 - len(chosen)
    assert (indices.tolist(), count.tolist()) == ([chosen + [-1] * spare], [[len(chosen)]])
    assert np.allclose(rows[0], [BOXES[k] for k in chosen] + [[-1] * 6] * spare)


def test_suppression_of_each_class():
    module = tw.parse("""fn (%b: Tensor[(1, n, 4), float32], %s: Tensor[(1, 2, n), float32]) {
        let (%found, %count) = vision.all_class_non_max_suppression(%b, %s, 2i64, 0.5f, 0.15f);
        %found[:%count[0]]
    }""")
    scores = [[[0.5, 0.7, 0.9, 0.8], [0.1, 0.3, 0.2, 0.1]]]
    found = tw.interpret(module)(np.array([BOXES], "float32")[:, :4, 2:], scores)
    assert found.tolist() == [[0, 0, 2], [0, 0, 0], [0, 1, 1]]
