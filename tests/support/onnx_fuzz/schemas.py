"""The schema of any operator that is fuzzed. ONNX Runtime's own come from it, not from twinvm."""

from functools import cache
from types import SimpleNamespace

import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from twinvm.importers.onnx.survey import NEWEST_OPSET, OLDEST_OPSET

_OPSETS = {
    "": range(OLDEST_OPSET, NEWEST_OPSET + 1),
    "ai.onnx.ml": range(2, 6),
    "com.microsoft": [1],
}


@cache
def opsets_by_version(name):
    versions = {}
    for opset in _OPSETS[name.rpartition(".")[0]]:
        if schema := schema_at(name, opset):
            versions.setdefault(schema.since_version, []).append(opset)
    return list(versions.values())


@cache
def schema_at(name, opset):
    """None where the operator is not yet, or no longer, part of its domain."""
    domain, _, op_type = name.rpartition(".")
    if domain == "com.microsoft" or name == "SimplifiedLayerNormalization":
        return _of_the_runtime(domain, op_type)
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    return None if schema.deprecated else schema


@cache
def _registered():
    return runtime.get_all_operator_schema(), runtime.get_all_opkernel_def()


def _of_the_runtime(domain, op_type):
    """In the form of ONNX's, with just the dtypes that have a kernel for the CPU."""
    schemas, kernels = _registered()
    (schema,) = (each for each in schemas if (each.domain, each.name) == (domain, op_type))
    own = [each for each in kernels if (each.domain, each.op_name) == (domain, op_type)]

    def formal(each):
        types = {t for kernel in own for t in kernel.type_constraints.get(each.typeStr, ())}
        return SimpleNamespace(type_str=each.typeStr, types=types or each.types, option=each.option)

    def attribute(each):
        default = onnx.AttributeProto.FromString(each._default_value)
        return SimpleNamespace(type=each.type, default_value=default)

    return SimpleNamespace(
        since_version=schema.since_version,
        inputs=list(map(formal, schema.inputs)),
        outputs=list(map(formal, schema.outputs)),
        attributes={name: attribute(each) for name, each in schema.attributes.items()},
        max_input=schema.max_input,
        min_output=schema.min_output,
    )
