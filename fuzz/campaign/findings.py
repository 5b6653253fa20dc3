"""A finding, and the folder that stores one: `program.relay`, `inputs.npz` and `finding.json`."""

from __future__ import annotations

import json
import shlex
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np

from twinvm.base.errors import LoadError
from twinvm.base.files import reporting
from twinvm.fuzz.judging.oracles import PROGRAM_FILE
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.ir.ops.registry import has_registrations
from twinvm.ir.text.scanner import METADATA
from twinvm.ir.text.spelling import tensor_text
from twinvm.ir.values.data import Value, value_text
from twinvm.ir.values.reading import parse_value

FORMAT = 1
_INPUTS_FILE, _RECORD_FILE = "inputs.npz", "finding.json"


@attrs.frozen(eq=False)
class Finding:
    """A fault, and the smallest program and inputs that were found to show it."""

    oracle: str
    """Which check objected, such as "result", "formula" or "crash"."""
    summary: str
    program: str
    inputs: Mapping[str, Value]
    seed: int
    index: int
    """The number, in the campaign `seed`, of the program that it was shrunk from."""
    setups: tuple[VmSetup, ...] = ()
    engine: str | None = None
    """The name of the external engine at fault."""
    folder: Path | None = None

    @property
    def code(self) -> str:
        """The program without its metadata section."""
        return self.program.partition(METADATA)[0].strip()

    @property
    def command(self) -> str | None:
        """The command that replays it, once it is saved."""
        if self.folder is None:
            return None
        engine = " --engine MODULE:NAME" * bool(self.engine)
        plugin = " --plugin FILE.py" * has_registrations()
        return f"twinvm fuzz --replay {shlex.quote(str(self.folder))}{engine}{plugin}"

    def __str__(self) -> str:
        replay = f"\n\nreplay it with: {self.command}" if self.command else ""
        return f"{self.summary.rstrip()}\n\n{self.code}{replay}"


def save(finding: Finding) -> None:
    """Tensor inputs go in the archive, which `twinvm run` can read, and others in the JSON."""
    folder = finding.folder
    assert folder
    arrays: dict[str, Value] = {
        name: v for name, v in finding.inputs.items() if isinstance(v, np.ndarray)
    }
    record = {
        "format": FORMAT,
        "oracle": finding.oracle,
        "summary": finding.summary,
        "replay": finding.command,
        "seed": finding.seed,
        "index": finding.index,
        "setups": [attrs.asdict(setup) for setup in finding.setups],
        "engine": finding.engine,
        "inputs": {
            name: value_text(value, tensor_text, sys.maxsize)
            for name, value in finding.inputs.items()
            if name not in arrays
        },
    }
    with reporting("save a finding in", folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / PROGRAM_FILE).write_text(finding.program, "utf-8")
        np.savez(folder / _INPUTS_FILE, **arrays)
        (folder / _RECORD_FILE).write_text(json.dumps(record, indent=2) + "\n", "utf-8")


def load(folder: Path) -> Finding:
    try:
        record = json.loads((folder / _RECORD_FILE).read_text("utf-8-sig"))
        if record["format"] != FORMAT:
            message = f"{folder} holds a finding of format {record['format']}, not {FORMAT}"
            raise LoadError(message, help="a later release of twinvm made it")
        with np.load(folder / _INPUTS_FILE) as archive:
            inputs = dict(archive)
        inputs |= {name: parse_value(text, name) for name, text in record["inputs"].items()}
        program = (folder / PROGRAM_FILE).read_text("utf-8-sig")
        setups = tuple(VmSetup(**fields) for fields in record["setups"])
        fields = {name: record[name] for name in ("oracle", "summary", "seed", "index", "engine")}
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
    ) as error:
        raise LoadError(f"cannot read a finding from {folder}: {error}") from None
    return Finding(program=program, inputs=inputs, setups=setups, folder=folder, **fields)
