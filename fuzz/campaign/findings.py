"""A finding, and the folder that stores one: `program.relay`, `inputs.npz` and `finding.json`."""

from __future__ import annotations

import itertools
import json
import shlex
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np

from twinvm.base.errors import Error, LoadError
from twinvm.base.files import reporting, writing
from twinvm.fuzz.judging.expected import MARK
from twinvm.fuzz.judging.oracles import PROGRAM_FILE
from twinvm.fuzz.judging.setups import VmSetup
from twinvm.fuzz.others.lookup import BUILT_IN
from twinvm.fuzz.others.reproducer import MODEL_FILE
from twinvm.ir.text.scanner import METADATA
from twinvm.ir.text.spelling import tensor_text
from twinvm.ir.values.data import Value, value_text
from twinvm.ir.values.digests import digest
from twinvm.ir.values.foreign import for_npy, from_npy
from twinvm.ir.values.reading import parse_value

FORMAT = 1
_INPUTS_FILE, _RECORD_FILE = "inputs.npz", "finding.json"
_PLUGIN_FLAG = " --plugin FILE.py"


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
    has_plugins: bool = False
    """Whether custom operators or implementations were registered when it was found."""
    kind: str | None = None
    """What it has in common with the faults that count as the same."""
    model: bytes | None = attrs.field(default=None, repr=False)
    """The ONNX model that the engine was given, of which `program` is twinvm's reading."""
    versions: Mapping[str, str] = attrs.field(factory=dict)
    """Of that engine's packages, and the like."""

    @property
    def code(self) -> str:
        """The program without its expected result and its metadata section."""
        return self.program.partition(METADATA)[0].partition(MARK)[0].strip()

    @property
    def command(self) -> str | None:
        """The command that replays it, once it is saved."""
        if self.folder is None:
            return None
        is_built_in = self.model and self.engine in BUILT_IN
        engine = " --engine MODULE:NAME" * bool(self.engine and not is_built_in)
        plugin = _PLUGIN_FLAG * self.has_plugins
        return f"twinvm fuzz --replay {shlex.quote(str(self.folder))}{engine}{plugin}"

    def __str__(self) -> str:
        replay = f"\n\nreplay it with: {self.command}" if self.command else ""
        return f"{self.summary.rstrip()}\n\n{self.code}{replay}"


def save(finding: Finding, out: Path, files: Mapping[str, bytes] | None = None) -> Finding:
    """`finding`, with its folder under `out`: a new one with `files` too, or one that holds it."""
    name = f"{finding.oracle}-{finding.seed}-{finding.index}"
    others = (out / f"{name}-{number}" for number in itertools.count(2))
    folder = out / name
    with reporting("save a finding in", out):
        out.mkdir(parents=True, exist_ok=True)
        while not _holds(folder, finding):
            try:
                folder.mkdir()  # Of two campaigns that want it at once, only one succeeds.
            except FileExistsError:
                folder = next(others)
            else:
                _write(attrs.evolve(finding, folder=folder), folder, files or {})
                break
    return attrs.evolve(finding, folder=folder)


def _holds(folder: Path, finding: Finding) -> bool:
    def contents(of: Finding) -> object:
        inputs = {name: digest(value) for name, value in of.inputs.items()}
        return of.summary, of.program, inputs, of.setups, of.engine, of.has_plugins

    try:
        return contents(load(folder)) == contents(finding)
    except Error:
        return False


def _write(finding: Finding, folder: Path, files: Mapping[str, bytes]) -> None:
    """Tensor inputs go in the archive, which `twinvm run` can read, and others in the JSON."""
    arrays: dict[str, Value] = {
        name: for_npy(v) for name, v in finding.inputs.items() if isinstance(v, np.ndarray)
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
        "kind": finding.kind,
        "versions": finding.versions,
        "inputs": {
            name: value_text(value, tensor_text, sys.maxsize)
            for name, value in finding.inputs.items()
            if name not in arrays
        },
    }
    model = {MODEL_FILE: finding.model} if finding.model else {}
    for name, content in {PROGRAM_FILE: finding.program.encode(), **model, **files}.items():
        with writing(folder / name) as file:
            file.write(content)
    with writing(folder / _INPUTS_FILE) as file:
        np.savez(file, **arrays)
    with writing(folder / _RECORD_FILE) as file:
        file.write(f"{json.dumps(record, indent=2)}\n".encode())


def load_all(folder: Path) -> list[Finding]:
    """Those in `folder`, at any depth."""
    if not folder.is_dir():
        raise LoadError(f"there is no folder {folder}", help="an empty one means no findings")
    return [load(each.parent) for each in sorted(folder.rglob(_RECORD_FILE))]


def load(folder: Path) -> Finding:
    try:
        record = json.loads((folder / _RECORD_FILE).read_text("utf-8-sig"))
        if record["format"] != FORMAT:
            message = f"{folder} holds a finding of format {record['format']}, not {FORMAT}"
            raise LoadError(message, help="a later release of twinvm made it")
        with np.load(folder / _INPUTS_FILE) as archive:
            inputs = {name: from_npy(array) for name, array in archive.items()}
        inputs |= {name: parse_value(text, name) for name, text in record["inputs"].items()}
        program = (folder / PROGRAM_FILE).read_text("utf-8-sig")
        setups = tuple(VmSetup(**fields) for fields in record["setups"])
        fields = {name: record[name] for name in ("oracle", "summary", "seed", "index", "engine")}
        fields["has_plugins"] = (record.get("replay") or "").endswith(_PLUGIN_FLAG)
        fields |= {"kind": record.get("kind"), "versions": record.get("versions", {})}
        fields["model"] = (folder / MODEL_FILE).read_bytes() if fields["versions"] else None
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
