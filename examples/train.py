"""Train a small network from a seed, and print its accuracy and the digest of its weights.

    python examples/train.py digits     # a CNN, on the digits that come with scikit-learn
    python examples/train.py phrases    # a TreeLSTM

Each is one call of a program beside this file. The digest is the same whatever the options, and on
any machine. For the digits, first run `pip install scikit-learn`.
"""

from pathlib import Path

import click
import numpy as np

import twinvm as tw

STEPS = {"digits": 800, "phrases": 4000}


def digits() -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Images and labels to train on, and others to test on: every fifth."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    both = np.float32(pixels.reshape(-1, 1, 8, 8) / 16), np.int32(labels)
    is_held_out = np.arange(len(labels)) % 5 == 0
    return [each[~is_held_out] for each in both], [each[is_held_out] for each in both]


def load(task: str) -> tw.Module:
    return tw.load(Path(__file__).with_name(f"train_{task}.relay"))


def arguments(task: str, seed: int, steps: int) -> list[object]:
    return [*(digits()[0] if task == "digits" else []), seed, steps]


def accuracy(task: str, program: tw.Program, weights: object) -> float:
    if task == "phrases":
        return float(program["accuracy"](weights))
    images, labels = digits()[1]
    return float(np.mean(program["scores"](weights, images).argmax(axis=1) == labels))


@click.command(help=__doc__)
@click.argument("task", type=click.Choice(list(STEPS)))
@click.option("--seed", default=0)
@click.option("--steps", type=click.IntRange(0))
@click.option("--threads", type=click.IntRange(1))
@click.option("-O", "--opt-level", type=click.IntRange(0, 2), default=2)
@click.option("--cpu", help="Compile for this CPU, such as x86-64.")
def main(
    task: str, seed: int, steps: int | None, threads: int | None, opt_level: int, cpu: str | None
) -> None:
    program = tw.compile(
        load(task), opt_level=opt_level, threads=threads, target=tw.Target(cpu=cpu)
    )
    weights = program(*arguments(task, seed, STEPS[task] if steps is None else steps))
    print(f"accuracy on held-out data: {accuracy(task, program, weights):.1%}")
    print("digest of the weights:", tw.digest(weights))


if __name__ == "__main__":
    main()
