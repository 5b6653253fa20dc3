"""The flags for limits and the target, apart from the others so the REPL starts without NumPy."""

import click

target_option = click.option(
    "--target", default="host", metavar="NAME", help="Whose operator implementations to prefer."
)
timeout_option = click.option(
    "--timeout", type=float, metavar="SECONDS", help="Limit a run's time."
)
memory_option = click.option("--memory", type=int, metavar="BYTES", help="Limit a run's memory.")
depth_option = click.option("--depth", type=int, metavar="CALLS", help="Limit the depth of calls.")
