"""Checks every `.tflite` model in a folder against LiteRT's reference kernels.

    python tests/outside/tflite_models.py FOLDER [--inputs N]

On random inputs, the VM's integer results must be LiteRT's and its floats within 1e-5 of them,
relative to the result's largest value if that is above 1. On the first input, the interpreter must
give the VM's bits, and for a quantised model so must LiteRT at every layer.
"""

import sys
from pathlib import Path

import click
import numpy as np

import twinvm as tw

sys.path.append(str(Path(__file__).parents[1] / "support"))
from litert import invoke, random_array, reference_interpreter

TOLERANCE = 1e-5


def fields(result):
    return result if isinstance(result, tuple) else (result,)


def distance(found, expected):
    """0 for equal integers, and infinite for any others."""
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return np.inf
    if found.dtype.kind != "f":
        return 0 if np.array_equal(found, expected) else np.inf
    error = np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1)
    return np.inf if np.isnan(error) else error


def draw_inputs(rng, oracle):
    details = oracle.get_input_details()
    return [random_array(rng, tuple(each["shape"]), each["dtype"]) for each in details]


def differing_layers(path, inputs):
    oracle = reference_interpreter(path, experimental_preserve_all_tensors=True)
    invoke(oracle, inputs)
    indices = {each["name"]: each["index"] for each in oracle.get_tensor_details()}
    module = tw.load(path, outputs="*", state="reset")
    for name, found in zip(module.output_names, tw.compile(module)(*inputs), strict=True):
        if found.dtype.kind != "f" and distance(found, oracle.get_tensor(indices[name])):
            yield f"the tensor {name!r} differs"


def check(path, count):
    """The worst distance from LiteRT, and what else is wrong."""
    module, oracle, rng = (
        tw.load(path, state="reset"),
        reference_interpreter(path),
        np.random.default_rng(0),
    )
    compiled, cases = tw.compile(module), [draw_inputs(rng, oracle) for _ in range(count)]
    worst = max(
        distance(*pair)
        for inputs in cases
        for pair in zip(fields(compiled(*inputs)), invoke(oracle, inputs), strict=True)
    )
    faults = ["too far from LiteRT"] * int(worst > TOLERANCE)
    if tw.digest(tw.interpret(module)(*cases[0])) != tw.digest(compiled(*cases[0])):
        faults.append("the interpreter and the VM differ")
    if any(each["quantization"][0] for each in oracle.get_tensor_details()):
        faults += list(differing_layers(path, cases[0]))[:1]
    return worst, faults


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--inputs", default=100, type=click.IntRange(min=1), help="For each model.")
def main(folder, inputs):
    paths = sorted(folder.glob("*.tflite"))
    failed = 0
    for path in paths:
        try:
            worst, faults = check(path, inputs)
            verdict = "; ".join([f"worst distance {worst:.2g}", *faults])
        except tw.Error as error:
            faults = verdict = str(error)
        failed += bool(faults)
        print(f"{'FAIL' if faults else 'ok  '} {path.name}: {verdict}", flush=True)
    if failed or not paths:
        raise click.ClickException(f"{len(paths) - failed} of {len(paths)} models pass")


if __name__ == "__main__":
    main()
