"""`tw.Built`: what compiling gives."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from tilewright.runtime import devices
from tilewright.runtime.arrays import aliasing, nesting
from tilewright.runtime.arrays.arguments import Argument, Array, Nest
from tilewright.runtime.arrays.nesting import label
from tilewright.runtime.guards.checks import Guards
from tilewright.runtime.guards.constants import Unsaved, key_of
from tilewright.runtime.guards.dependencies import guards_for
from tilewright.runtime.launch.calls import Call, arrays_among, broken_promise
from tilewright.runtime.launch.grids import Grid
from tilewright.runtime.launch.launchable import Checked, Launchable
from tilewright.runtime.launch.signature import Signature
from tilewright.runtime.options import KernelOptions, Stream
from tilewright.runtime.program import Program
from tilewright_dialect.errors import CompileError
from tilewright_lowering.interface import STAGES, Parameter

_FILE_NAME = "pickled.twk"


def _check_tensor(parameter: Parameter, array: Argument) -> None:
    name = label(parameter.name)
    if not isinstance(array, Array) or (array.dtype, len(array.shape)) != (parameter.dtype, parameter.rank):
        wanted = f"a {parameter.dtype} tensor of rank {parameter.rank}"
        raise TypeError(f"{name} is {array}, but the kernel was built for {wanted}; pass one, or compile it for this")
    if promise := broken_promise(parameter, array):
        raise ValueError(f"{name} is {array}, but the kernel was built for one {promise}; compile it for this array")


def _unsaved_in(constant: object) -> Unsaved | None:
    if isinstance(constant, tuple):
        return next(filter(None, map(_unsaved_in, constant)), None)
    return constant if isinstance(constant, Unsaved) else None


class Built(Launchable):
    """One compiled variant of a kernel. It launches as the kernel does, on any arguments of the same kinds."""

    _chooses_code = False

    def __init__(self, program: Program, signature: Signature, options: KernelOptions) -> None:
        super().__init__(options)
        self._program = program
        passed = {parameter.name for parameter in program.compiled.parameters} | program.aliases.keys()
        passed |= {name for name, constant in program.constants.items() if isinstance(constant, Nest)}
        self._run_time = tuple(name for name in signature.names if name in passed)
        self._fixed = {name: program.constants.get(name) for name in signature.names if name not in passed}
        self._keys = {name: key_of(label(name), fixed) for name, fixed in self._fixed.items() if not _unsaved_in(fixed)}
        self._guards = {name: guards_for(None, [(name, self._fixed[name])]) for name in self._keys}
        defaults = {**signature.defaults, **self._fixed}
        self._signature = Signature(signature.kernel, signature.names, signature.positional, defaults)
        self._short_signature = Signature(
            signature.kernel, (*self._run_time, *self._fixed), len(self._run_time), defaults
        )

    @property
    def target(self) -> str:
        return self._program.target.name

    @property
    def ptx(self) -> str:
        return self._program.compiled.ptx

    @property
    def cubin(self) -> bytes:
        """The machine code for `target`. It is assembled when it is first needed."""
        return self._program.assembled_for(self.target).cubin

    @property
    def registers(self) -> int:
        """Registers for each thread at launch, before roles share them out."""
        return self._program.assembled_for(self.target).registers

    @property
    def spill_bytes(self) -> int:
        """Bytes that a thread stores to memory for want of registers."""
        return self._program.assembled_for(self.target).spill_bytes

    @property
    def threads(self) -> int:
        """Threads in a block."""
        return self._program.compiled.threads

    @property
    def shared_bytes(self) -> int:
        """Shared memory for a block."""
        return self._program.compiled.shared_bytes

    def ir(self, stage: str = "tile") -> str:
        """The IR after `stage`. That of "tile" is a stored format, which `tw.compile_ir` takes."""
        if stage not in STAGES:
            raise ValueError(f"there is no stage {stage!r}; choose one of {', '.join(STAGES)}")
        return self.ptx if stage == "ptx" else self._program.ir_at(stage)

    def explain(self) -> str:
        """What the compiler decided, each slower path that it left in, and whether `ptxas` ran out of registers."""
        program = self._program
        try:
            spill_bytes = self.spill_bytes
        except (CompileError, RuntimeError):  # a launch will say so, and the rest may show why
            return f"{program.compiled.explanation}\nspills:\n  unknown, as ptxas gives no cubin; .cubin says why\n"
        spills = (
            f"\nspills:\n  a thread stores {spill_bytes} bytes to memory for want of registers; "
            "use smaller tiles, or more warps\n"
        )
        return program.compiled.explanation + (spills if spill_bytes else "")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which `tw.Built.load` launches with neither MLIR nor `ptxas`."""
        from tilewright.runtime.storage import saved

        saved.save(Path(path), self._program, self._signature)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The kernel that `save` wrote. It runs no code from the file until it is launched."""
        from tilewright.runtime.storage import saved

        return cls(*saved.load(Path(path)), KernelOptions())

    def options(self, *, stream: Stream | None) -> Self:
        """The same code, launched on another stream. The other options were settled when it was compiled."""
        return self._with_options({"stream": stream})

    def __repr__(self) -> str:
        return f"<tw.Built {self._program.name} for {self.target}>"

    def __reduce__(self) -> tuple[object, ...]:
        self._portable_options()
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, _FILE_NAME))
            return _unpickled, (path.read_bytes(),)

    def _bind(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> tuple[Signature, dict[str, object]]:
        """What was fixed at compile time may be passed again in its place, or left out."""
        try:
            return self._signature, self._signature.bind(args, kwargs)
        except TypeError:
            if len(args) + sum(name in kwargs for name in self._run_time) != len(self._run_time):
                raise
            return self._short_signature, self._short_signature.bind(args, kwargs)

    def _check(self, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Checked:
        signature, bound = self._bind(args, kwargs)
        given = [name for name in self._fixed if name in kwargs or name in signature.names[: len(args)]]
        for name in given:
            self._check_constant(name, bound[name])
        arguments = nesting.described(bound, self._run_time)
        self._check_structure(arguments)
        self._check_arrays(arguments)
        device = devices.destination(arrays_among(arguments)).device
        guards = Guards(guard for name in given for guard in self._guards[name].all)
        return Checked(Call(self._program, arguments, device), signature.names, bound, guards)

    def _check_constant(self, name: str, given: object) -> None:
        what, fixed = label(name), self._fixed[name]
        if unsaved := _unsaved_in(fixed):
            raise ValueError(f"{what} is or holds a {unsaved.kind}, which a saved kernel cannot compare; leave it out")
        is_equal = given is None if fixed is None else key_of(what, given) == self._keys[name]
        if not is_equal and given is not fixed:
            raise ValueError(f"{what} was {fixed!r} when the kernel was compiled; pass that, or compile it again")
        if not is_equal or self._guards[name].changed():
            raise ValueError(
                f"{what}, or something that it reads, has changed since the kernel was compiled; compile it again"
            )

    def _check_structure(self, arguments: Mapping[str, Argument]) -> None:
        """Each container, and each None in one, is as it was when the kernel was compiled."""
        for name, given in arguments.items():
            fixed = self._program.constants.get(name, given)
            if isinstance(fixed, Nest) and isinstance(given, Nest) and fixed.kind is object:
                given = Nest(object, given.suffixes)
            if given != fixed:
                raise TypeError(
                    f"{label(name)} is {given}, but the kernel was built for {fixed}; pass that, or compile it for this"
                )

    def _check_arrays(self, arguments: Mapping[str, Argument]) -> None:
        for parameter in self._program.compiled.parameters:
            if parameter.rank:
                _check_tensor(parameter, arguments[parameter.name])
        for name, other in self._program.aliases.items():
            pair = {each: array for each in (other, name) if isinstance(array := arguments[each], Array)}
            if not aliasing.identical_to_earlier(pair):
                raise ValueError(
                    f"the kernel was compiled with one array as both '{other}' and '{name}'; "
                    "pass one again, or compile it with two"
                )


def _unpickled(contents: bytes) -> Built:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, _FILE_NAME)).write_bytes(contents)
        return Built.load(path)
