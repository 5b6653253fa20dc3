"""Links exported functions into one C program, runs it, and reads back what each one gave."""

import shutil
from pathlib import Path

import attrs

import twinvm as tw
from twinvm.fuzz.compare.bits import first_difference
from twinvm.fuzz.compare.engines import Outcome
from twinvm.fuzz.judging import exported
from twinvm.fuzz.judging.c_driver import Driver
from twinvm.fuzz.judging.c_values import spread_out
from twinvm.ir.values.signature import bind_arguments, global_signature
from twinvm.vm.export.exporter import Export, export_function
from twinvm.vm.export.status import Status, status_of
from twinvm.vm.llvm.machine import host_machine

STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


@attrs.frozen
class Toolchain:
    """How to build for a target, and run the result here."""

    target: tw.Target = attrs.field(factory=tw.Target)
    compiler: tuple[str, ...] = ("cc",)
    runner: tuple[str, ...] = ()
    features: tuple[str, ...] = ()

    @property
    def lack(self):
        """Why it cannot be used on this machine, if it cannot."""
        programs = [each for each in self.compiler[:1] + self.runner if not shutil.which(each)]
        features = [each for each in self.features if not host_machine().has(each)]
        if programs:
            return f"{' and '.join(programs)} must be installed"
        return f"this CPU has no {features[0]}" if features else None


SANITIZED = Toolchain(compiler=("cc", "-fsanitize=address"))
OTHER_MACHINES = {
    "aarch64": Toolchain(
        tw.Target(triple="aarch64-linux-gnu"),
        ("aarch64-linux-gnu-gcc", "-static"),
        ("qemu-aarch64",),
    ),
    "avx2": Toolchain(tw.Target(cpu="x86-64-v3"), features=("avx2", "fma")),
    "x86-64": Toolchain(tw.Target(cpu="x86-64"), features=("sse2",)),
}


@attrs.frozen
class Case:
    export: Export
    inputs: list
    expected: Outcome

    @classmethod
    def of(cls, module, args, name, toolchain, **options):
        """Exports `@main`, and asks the interpreter what it should give."""
        export = export_function(module, name, target=toolchain.target, **options)
        return cls(export, [], Outcome()).given(module, args)

    def given(self, module, args):
        """The same export on other arguments."""
        export = self.export
        signature = global_signature(module, "main")
        inputs = exported.port_values(export, signature, bind_arguments(signature, args, {}))

        def outputs():
            result = tw.interpret(module)(*args)
            return tuple(spread_out(export.spreader, [result], [signature.result]))

        return Case(export, inputs, Outcome.of(outputs))

    def difference(self, status, outputs):
        error = self.expected.error
        wanted = status_of(type(error)) if error else Status.OK
        if status != wanted:
            return f"{status.name} in place of {wanted.name}"
        return None if error else first_difference(self.expected.value, outputs)


def differences(cases, toolchain, folder):
    """For each case that does not match the interpreter, its name and how."""
    outcomes = run_in_c([(case.export, case.inputs) for case in cases], toolchain, folder)
    found = [(c.export.name, c.difference(*each)) for c, each in zip(cases, outcomes, strict=True)]
    return {name: str(difference) for name, difference in found if difference}


def run_in_c(calls, toolchain, folder: Path):
    """The status and the outputs of each call, given as an export and its input arrays."""
    compiler = (*toolchain.compiler, *STRICT)
    driver = Driver.built([export for export, _ in calls], folder, compiler, seconds=600)
    return driver.run(calls, toolchain.runner)
