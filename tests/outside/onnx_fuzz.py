"""Compares random ONNX nodes with ONNX Runtime: `python -m tests.outside.onnx_fuzz`.

It fails on a difference or a refusal that docs/onnx.md does not list, and if it compared too
little.
"""

import click

from tests.support.onnx_fuzz.campaign import run_campaign
from tests.support.onnx_fuzz.cases import case_for
from tests.support.onnx_fuzz.drafts import RECIPES


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--cases", type=click.IntRange(1), default=20_000, help="How many to compare.")
@click.option("--only", type=click.Choice(sorted(RECIPES)), multiple=True, metavar="OPERATOR")
@click.option("--show", type=int, metavar="NUMBER", help="Print this case, and run nothing.")
def main(seed, cases, only, show):
    if show is not None:
        click.echo(case_for(seed, show, only))
        return
    tally = run_campaign(seed, cases, only)
    for name, count in tally.listed.most_common():
        click.echo(f"{count:6} listed: {name}")
    for fault in (faults := tally.faults()):
        click.echo(fault)
    click.echo(
        f"Compared {tally.compared} of {tally.drawn} nodes, {tally.on_the_vm} on the VM too: "
        f"{tally.agreed.total()} agree, over {len(tally.agreed)} operators; "
        f"{tally.listed.total()} are listed; {len(tally.differences)} differ."
    )
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
