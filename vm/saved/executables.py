"""What is saved of an executable. The module lasts; the machine code is dropped when stale."""

import hashlib
import mmap
from typing import IO

from twinvm.base.collector import collector_paused
from twinvm.base.errors import memory_to
from twinvm.base.nesting import room_to_nest
from twinvm.ir.module import Module
from twinvm.ir.nodes import OpCall
from twinvm.ir.ops.catalogue import built_in_operators
from twinvm.ir.target import Target
from twinvm.ir.walk import all_bindings
from twinvm.vm.llvm.machine import Machine, host_machine, machine_for
from twinvm.vm.native.image import Image
from twinvm.vm.saved.container import Section, read_container, write_container
from twinvm.vm.saved.kinds import DISPOSABLE, LASTING, Saved
from twinvm.vm.saved.recipe import Recipe
from twinvm.vm.saved.records import ArrayStore, decode, encode
from twinvm.vm.version import compiler_version


@memory_to("save the executable")
@room_to_nest()
@collector_paused()
def write_executable(file: IO[bytes], module: Module, recipe: Recipe, image: Image | None) -> None:
    if image and (
        image.interface.externals
        or recipe.has_users_implementations
        or _has_custom_operators(module)
    ):
        image = None  # Their code is the loading process's to supply.
    built_by = _builder(machine_for(recipe.target.triple, recipe.target.cpu)) if image else ""
    store = ArrayStore()
    store.start(Section.MODULE_ARRAYS)
    lasting = encode(Saved(module, recipe.opt_level, recipe.target.name, built_by), LASTING, store)
    store.start(Section.COMPILED_ARRAYS)
    compiled = encode(image, DISPOSABLE, store) if image else b""
    records = {Section.MODULE: [memoryview(lasting)], Section.COMPILED: [memoryview(compiled)]}
    write_container(file, store.sections | records)


@room_to_nest()
@collector_paused()
def read_executable(contents: mmap.mmap, name: str) -> tuple[Module, Recipe, Image | None]:
    """There is an image only if this compiler made it, for this CPU."""
    sections = read_container(contents, name)
    saved = decode(sections[Section.MODULE], LASTING, sections, Saved, name)
    image = None
    if saved.built_by == _builder(host_machine()):
        image = decode(sections[Section.COMPILED], DISPOSABLE, sections, Image, name)
    return saved.module, Recipe(saved.opt_level, Target(saved.target)), image


def _has_custom_operators(module: Module) -> bool:
    values = (each.value for f in module.functions.values() for each in all_bindings(f.body))
    operators = {value.operator for value in values if isinstance(value, OpCall)}
    return not operators <= set(built_in_operators().values())


def _builder(machine: Machine) -> str:
    return hashlib.sha256(f"{compiler_version()} {machine!r}".encode()).hexdigest()
