"""Rewrite docs/operators.md, and record the digests of new operators and changed recipes."""

import click
from operator_cases import DIGESTS, digest_lines
from operator_reference import REFERENCE, reference_text

from twinvm.ir.ops.catalogue import built_in_operators


@click.command(help=__doc__)
@click.option("--corrected", multiple=True, metavar="OPERATOR", help="Let its results change.")
def main(corrected):
    REFERENCE.write_text(reference_text(), "utf-8")
    operators = built_in_operators()
    lines = [line for name in sorted(operators) for line in digest_lines(operators[name])]
    before = DIGESTS.read_text().splitlines() if DIGESTS.exists() else []
    results = dict(line.rsplit(" ", 1) for line in before)
    changed = {
        calls.split()[0]
        for calls, result in (line.rsplit(" ", 1) for line in lines)
        if results.get(calls, result) != result
    }
    if unexplained := sorted(changed - set(corrected)):
        raise click.ClickException(
            f"the same inputs now give other bits for: {' '.join(unexplained)}. "
            "If the old results were wrong, name each with --corrected."
        )
    DIGESTS.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main()
