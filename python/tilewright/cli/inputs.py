"""From a command line to a built kernel, for the commands that take a .py, a .mlir or a .twk file."""

import contextlib
import importlib.util
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import IO, TypeVar

import click

import tilewright as tw
from tilewright.cli import kernel_arguments
from tilewright.tuning.autotune import Tuned
from tilewright_dialect.targets import TARGETS
from tilewright_lowering.support.isolation import Announce, Crash, isolated
from tilewright_lowering.support.reading import read, read_text

T = TypeVar("T")

SUFFIXES = (".py", ".mlir", ".twk")
_MODULE_NAME = "__kernels__"


def _python_in(path: Path) -> str:
    """Python could run a file with a comment in another encoding, and would then fail to read a kernel's lines."""
    try:
        return importlib.util.decode_source(read(path))  # which follows a `coding:` comment
    except (SyntaxError, UnicodeDecodeError):
        return read_text(path)


def load_module(path: Path) -> ModuleType:
    """Runs the file as a module that is not `__main__`, with its own directory on the path, as Python would."""
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    source = _python_in(path)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the result
            exec(compile(source, path, "exec"), vars(module))
    except tw.CompileError:
        raise
    except SyntaxError as error:
        where = f"{error.filename or path}:{error.lineno or 1}"
        raise click.ClickException(f"{where}: {error.msg}; correct the Python, saved as UTF-8") from None
    except BaseException as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise click.ClickException(
            f"{path}:{lines[-1] if lines else 1}: running the file raised {error!r}; "
            'correct that, or move host code under `if __name__ == "__main__":`'
        ) from None
    return module


def _undecorated(thing: object) -> object:
    # Only a file that has imported the integration can hold one of its ops.
    integration = sys.modules.get("tilewright.integrations.torch.kernels")
    return thing.__wrapped__ if integration and isinstance(thing, integration.CustomOp) else thing


def _find_kernel(module: ModuleType, path: Path, name: str | None) -> tw.Kernel | Tuned:
    found = {key: _undecorated(value) for key, value in vars(module).items()}
    kernels = {key: value for key, value in found.items() if isinstance(value, tw.Kernel | Tuned)}
    if not kernels:
        raise click.ClickException(f"{path} has no kernel; decorate a top-level function with @tw.kernel")
    if name is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if name not in kernels:
        problem = "several kernels" if name is None else f"no kernel '{name}'"
        raise click.ClickException(f"{path} has {problem}; give --kernel one of {', '.join(kernels)}")
    return kernels[name]


def _from_python(
    path: Path, name: str | None, args: Sequence[str], consts: Sequence[str], target: str | None
) -> tw.Built:
    arguments = kernel_arguments.arguments(args)
    module = load_module(path)
    kernel = _find_kernel(module, path, name)
    constants = kernel_arguments.constants(consts, module)
    if twice := arguments.keys() & constants.keys():
        raise click.UsageError(f"{min(twice)} is given by both --arg and --const; give it once")
    if isinstance(kernel, Tuned):
        first = kernel.configs[0]
        kernel = kernel.kernel.options(**first.options)
        constants = {key: value for key, value in first.constants.items() if key not in arguments} | constants
    try:
        return (kernel.options(target=target) if target else kernel).compile(**arguments, **constants)
    except (TypeError, ValueError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith("tilewright.runtime."):
            raise  # no fault of the arguments
        raise click.ClickException(f"{error} (as in --arg a=f16[512,512] --const BM=64)") from None


def _from_saved(path: Path, target: str | None) -> tw.Built:
    try:
        built = tw.Built.load(path)
    except OSError as error:
        raise click.ClickException(f"cannot read {path}: {error.strerror}; give another file") from None
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    return built if target in (None, built.target) else tw.compile_ir(built.ir("tile"), target=target, name=str(path))


def as_saved(built: tw.Built) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        built.save(path := Path(folder, "kernel.twk"))
        return path.read_bytes()


class _Refusal(click.ClickException):
    """Its message starts with a file's name, as a compiler's do."""

    def show(self, file: IO[str] | None = None) -> None:
        click.echo(self.message, file, err=True)


def apart(file: Path, work: Callable[[], T]) -> T:
    """Runs `work` in a child process, so that even an abort inside MLIR or LLVM ends in one message."""

    def outcome(announce: Announce) -> T | Exception:
        announce("the compiler")
        try:
            return work()
        except tw.CompileError as error:
            return _Refusal(str(error))  # here, where the lines of its source are known
        except click.ClickException as error:
            return error
        except RuntimeError as error:
            return click.ClickException(str(error))

    try:
        result = isolated(outcome)
    except Crash as crash:
        raise _Refusal(crash.describe(str(file), "report this input as a bug")) from None
    if isinstance(result, Exception):
        raise result
    return result


_OPTIONS = [
    click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    click.option("--kernel", "name", metavar="NAME", help="Which kernel, if a .py file has several."),
    click.option(
        "--arg", "args", multiple=True, metavar="NAME=SPEC", help="f16[512,512], f32[8,4]:[1,8], x.npy, 3, 0.5 or none."
    ),
    click.option(
        "--const", "consts", multiple=True, metavar="NAME=VALUE", help="A literal, a dtype or a name in FILE."
    ),
    click.option("--target", type=click.Choice(list(TARGETS)), help="By default the kernel's, the GPU's, or sm_90a."),
]


def kernel_options(command: Callable[..., T]) -> Callable[..., T]:
    """Gives a command the parameters of `build`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def check_not_source(output: str | Path, file: Path) -> None:
    if os.path.realpath(output) == os.path.realpath(file):
        raise click.UsageError(f"-o {output} is the kernel's own file; give another path")


def build(file: Path, name: str | None, args: Sequence[str], consts: Sequence[str], target: str | None) -> tw.Built:
    """Call this inside `apart`."""
    if (suffix := file.suffix.lower()) == ".py":
        return _from_python(file, name, args, consts, target)
    if suffix not in SUFFIXES:
        other = ", or run PTX with `tilewright check`" if suffix == ".ptx" else ""
        raise click.UsageError(f"{file} is not a .py, a .mlir or a .twk file; give one of those{other}")
    if name or args or consts:
        raise click.UsageError(f"{file} fixes its kernel and its arguments; leave out --kernel, --arg and --const")
    if suffix == ".mlir":
        return tw.compile_ir(read_text(file), target=target, name=str(file))
    return _from_saved(file, target)
