# mypy: ignore-errors
"""How each built-in engine runs a model.

A finding's script quotes one of these functions, so each stands alone: it imports what it needs,
and has no annotations.
"""


def onnxruntime(model, inputs, optimize=True):
    import os
    import re

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    def run_on_bytes(session):
        """For the element types that NumPy lacks, and so the usual call refuses."""
        import ctypes

        import numpy
        from onnx import helper, numpy_helper

        def given(x):
            code, bits = helper.np_dtype_to_tensor_dtype(x.dtype), x.view(f"u{x.itemsize}")
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, code)

        def read(y):
            raw = ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes())
            return numpy_helper.to_array(
                helper.make_tensor("", y.element_type(), y.shape(), raw, True)
            )

        arrays = {name: numpy.array(each, order="C") for name, each in inputs.items()}
        feeds = {name: given(each) for name, each in arrays.items()}
        return list(map(read, session.run_with_ort_values(None, feeds)))

    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
        types = " ".join(each.type for each in (*session.get_inputs(), *session.get_outputs()))
        if not re.search("bfloat16|float8|int[24]", types):
            return session.run(None, dict(inputs))
        if re.search("seq|map|optional|string", types):
            raise NotImplementedError(f"its Python interface does not support {types}")
        return run_on_bytes(session)
    except Exception as error:
        refusal = "NOT_IMPLEMENTED|not a registered|([Nn]ot |[Nn]ot yet |[Uu]n|[Oo]nly )support"
        if line := re.search(f".*({refusal}).*", str(error)):
            raise NotImplementedError(line[0]) from None
        raise


def openvino(model, inputs):
    import re
    import sys

    sys.modules["openvino_telemetry"] = None  # Or importing OpenVINO would report to its makers.
    import openvino as ov

    if any(isinstance(each, list) for each in inputs.values()):
        raise NotImplementedError("a sequence as an input")
    core = ov.Core()
    float32 = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    try:
        compiled = core.compile_model(core.read_model(model), "CPU", float32)
        read = {name: inputs[name] for p in compiled.inputs for name in p.names & inputs.keys()}
        return list(compiled(read).to_tuple())
    except Exception as error:
        refusal = "No conversion rule|([Nn]ot|n't|[Uu]n) ?(support|implemented)"
        if line := re.search(f".*({refusal}).*", str(error)):
            raise NotImplementedError(line[0]) from None
        raise


def tvm(model, inputs):
    import re
    import traceback

    import numpy
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    def to_numpy(value, declared):
        if isinstance(value, tvm.runtime.ShapeTuple | int | float):  # These have no dtype.
            code = declared.type.tensor_type.elem_type or onnx.TensorProto.INT64
            return numpy.array(value).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
        return value.numpy() if hasattr(value, "numpy") else [each.numpy() for each in value]

    if any(isinstance(each, list) for each in inputs.values()):
        raise NotImplementedError("a sequence as an input")
    proto = onnx.load_from_string(model)
    try:
        executable = tvm.compile(from_onnx(proto), target="llvm")
    except Exception as error:
        refusal = "([Nn]ot|n't|[Uu]n) ?(yet |currently )?support|[Oo]nly supp"
        if line := re.search(f".*({refusal}).*", str(error)):
            raise NotImplementedError(line[0]) from None
        last = traceback.extract_tb(error.__traceback__)[-1]
        if "frontend" in last.filename and last.line.startswith(("raise", "assert")):
            raise NotImplementedError(error) from None  # Its importer declines on purpose.
        raise
    given = [inputs[each.name] for each in proto.graph.input if each.name in inputs]
    machine = tvm.relax.VirtualMachine(executable, tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, given))
    results = [result] if len(proto.graph.output) == 1 else result
    return list(map(to_numpy, results, proto.graph.output))


def onnx_reference(model, inputs):
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, dict(inputs))


def litert(model, inputs, optimize=True):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if optimize else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    given = {each["index"]: inputs[each["name"]] for each in interpreter.get_input_details()}
    for index, value in given.items():
        interpreter.resize_tensor_input(index, value.shape)
    try:
        interpreter.allocate_tensors()
    except RuntimeError as error:
        if "unresolved custom op" in str(error) or "not supported" in str(error):
            raise NotImplementedError(error) from None
        raise
    for index, value in given.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
