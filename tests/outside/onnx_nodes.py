"""Runs all of ONNX's node tests: `python -m tests.outside.onnx_nodes`.

A test passes if the VM's results are within its tolerance and the interpreter gives the same bits.
Any other must be refused at import, or be a known difference. ONNX Runtime runs the same tests.
"""

import multiprocessing
import re
from collections import Counter

import click
import onnxruntime

from tests.support.onnx_node_cases import KNOWN_DIFFERENCES, compare, node_cases, plain, refusal


def ours(case):
    try:
        reason = refusal(case)
    except Exception as error:
        if isinstance(error, AssertionError) and case.name in KNOWN_DIFFERENCES:
            return "differs", KNOWN_DIFFERENCES[case.name]
        return "FAILS", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return (
        ("refused", " ".join(reason.split()).removeprefix(case.name)) if reason else ("passes", "")
    )


def peer_passes(case):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        for inputs, expected in map(plain, case.data_sets):
            feed = dict(zip((each.name for each in case.model.graph.input), inputs, strict=True))
            compare(session.run(None, feed), expected, case)
    except Exception:
        return False
    return True


def outcome(name):
    case = node_cases()[name]
    return name, *ours(case), peer_passes(case)


@click.command(help=__doc__)
@click.option("--only", default="", metavar="REGEX", help="Just the tests whose names match.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="Processes to run them in.")
@click.option("--verbose", is_flag=True, help="Say why each refused test is.")
def main(only, jobs, verbose):
    names = [name for name in node_cases() if re.search(only, name)]
    verdicts, peer = Counter(), 0
    # Forked, so that the workers share the tests, some of which draw random data.
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        for name, verdict, reason, peer_passed in pool.imap(outcome, names, chunksize=8):
            verdicts[verdict] += 1
            peer += peer_passed
            if verdict != "passes" and (verbose or verdict != "refused"):
                remark = " (ONNX Runtime passes)" * peer_passed
                click.echo(f"{name} {verdict}: {reason.strip()}{remark}")
    counts = ", ".join(f"{verdict}: {count}" for verdict, count in verdicts.most_common())
    click.echo(f"Of {len(names)} tests, {counts}. ONNX Runtime {onnxruntime.__version__}: {peer}.")
    raise SystemExit(verdicts["FAILS"] > 0 or not verdicts["passes"])


if __name__ == "__main__":
    main()
