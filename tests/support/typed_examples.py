"""Has mypy check the Python examples in the docs, and the mistakes that the stubs must catch."""

import subprocess
import sys
import tempfile
from pathlib import Path

from pages import BLOCK

ROOT = Path(__file__).parents[2]
# Examples carry no annotations.
LENIENCY = "# mypy: allow-untyped-defs, allow-untyped-calls"

# Strict mypy reports an `ignore` that hides no error.
MISTAKES = """\
import twinvm as tw

x = tw.var("x")
tw.op.nn.conv2d(x, x, strids=(2, 2))  # type: ignore[call-arg]
tw.op.nn.conv2d(x, x, strides="2")  # type: ignore[arg-type]
tw.op.nn.rellu(x)  # type: ignore[attr-defined]
tw.op.summ(x)  # type: ignore[operator]
tw.prelude.fold(x)  # type: ignore[attr-defined]
"""


def python_of(page):
    """Its Python blocks, each at its own line."""
    text, code = page.read_text("utf-8"), LENIENCY
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mistakes.py").write_text(MISTAKES, "utf-8")
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
            name = f"{page.stem.replace('-', '_')}_md.py"
            Path(folder, name).write_text(python_of(page), "utf-8")
        sys.exit(subprocess.run([sys.executable, "-m", "mypy", folder], cwd=ROOT).returncode)
