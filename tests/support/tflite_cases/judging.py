"""Compares what we and LiteRT make of a case. Integers must be equal, and floats close."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from engines import assert_same_bits
from litert import serialized

import twinvm as tw
from tflite_cases.case import Case
from tflite_cases.departures import DEPARTURES
from twinvm.ir.equality import same_module

PAGE = (Path(__file__).parents[3] / "docs" / "tflite.md").read_text()
AGREED, REFUSED, DEPARTED, DIFFERED = (
    "agreed",
    "refused as listed",
    "departed as listed",
    "DIFFERED",
)

_MOST_DRAWS = 200
_TOLERANCES = {"float16": 2**-10, "float32": 1e-5, "float64": 1e-5}
"""Both relative and absolute."""


class Verdict(NamedTuple):
    kind: str
    detail: str = ""


def listed_refusals():
    """From the docs: pairs of an operator, and words of the error that refuses some form of it."""
    table = PAGE.split("| Operators | The error says |")[1].split("\n\n")[0]
    rows = re.findall(r"^\| (.+?) \| (.+?) \|", table, re.MULTILINE)
    return [(name, words) for names, words in rows for name in names.split(", ")]


def draw(peer, name, *seed):
    """The first case under this seed that LiteRT runs, its file, and LiteRT's results."""
    for attempt in range(_MOST_DRAWS):
        case = Case(name, *seed, attempt)
        content = serialized(*case.graphs)
        expected = peer.stream(content, case.frames, case.resolver)
        if not isinstance(expected, str):
            return case, content, expected
    raise AssertionError(f"LiteRT ran no {name} in {_MOST_DRAWS} draws. The last: {expected}")


def trial(peer, folder, name, *seed, compiles=False):
    """A case, and the verdict on it. With `compiles`, the VM must give the interpreter's bits."""
    path = folder / "case.tflite"
    for _ in range(2):
        case, content, expected = draw(peer, name, *seed)
        path.write_bytes(content)
        verdict = _verdict(case, path, expected, compiles)
        if verdict.kind != DIFFERED:
            break
        peer.restart()
    return case, verdict


def _verdict(case, path, expected, compiles):
    try:
        module = tw.load(path, state="carry" if case.keeps_state else None)
        found = _stream(tw.interpret(module), case)
        if case.keeps_state:
            afresh = tw.interpret(tw.load(path, state="reset"))
            assert_same_bits(as_tuple(afresh(*case.frames[0])), found[0])
        if compiles:
            assert same_module(module, tw.parse(str(module))), "the module's text is another module"
            assert_same_bits(_stream(tw.compile(module), case), found)
    except (tw.Error, AssertionError) as error:
        said = getattr(error, "message", str(error))
        for name, words in listed_refusals():
            if name == case.name and words in said:
                return Verdict(REFUSED, words)
        return _explained(case, None, expected[0], f"{type(error).__name__}: {said}")
    verdicts = [
        _compared(case, ours, theirs, results)
        for frame, results in zip(found, expected, strict=True)
        for ours, theirs in zip(frame, results, strict=True)
    ]
    return max(verdicts, key=lambda each: (AGREED, DEPARTED, DIFFERED).index(each.kind))


def _compared(case, ours, theirs, results):
    ours = ours.view("complex64") if theirs.dtype == "complex64" else ours
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        detail = f"{ours.dtype}{ours.shape}, and LiteRT {theirs.dtype}{theirs.shape}"
        return _explained(case, ours, results, detail)
    wrong = ~close(ours, theirs)
    if not wrong.any():
        return Verdict(AGREED)
    detail = f"{ours[wrong][:4]}, and LiteRT {theirs[wrong][:4]}; {wrong.sum()} of {wrong.size}"
    return _explained(case, ours, results, detail, wrong)


def close(ours, theirs):
    if tolerance := _TOLERANCES.get(theirs.real.dtype.name):
        return np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True)
    return np.asarray(ours == theirs)


def _explained(case, ours, results, detail, wrong=np.True_):
    for departure in DEPARTURES.get(case.name, ()):
        with np.errstate(all="ignore"):
            excused = np.asarray(departure(case, ours, results))
        if not (wrong & ~excused).any():
            return Verdict(DEPARTED, departure.__name__)
    return Verdict(DIFFERED, detail)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def _stream(program, case):
    if not case.keeps_state:
        return [as_tuple(program(*case.frames[0]))]
    results, state = [], program["initial_state"]()
    for inputs in case.frames:
        result, state = program(*inputs, state)
        results.append(as_tuple(result))
    return results


def described(case):
    def tensor(x):
        if x is None:
            return "-"
        text = f"{x.dtype}{list(x.signature or x.shape)}" + "?" * x.is_input
        if x.scale is not None:
            text += f"({np.float32(x.scale).ravel()[:2]}, {np.ravel(x.zero)[:2]})"
        is_setting = x.value is not None and x.dtype in ("int32", "int64") and x.value.size <= 8
        return f"{text}={x.value.tolist()}" if is_setting else text

    operator = case.subject
    inputs, outputs = (" ".join(map(tensor, each)) for each in (operator.inputs, operator.outputs))
    return f"{inputs} -> {outputs} {operator.options[1] if operator.options else ''}"
