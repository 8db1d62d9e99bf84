"""What a case is: a kernel, a shape, the configurations that both sides try, and what torch says the results are."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

import tilewright as tw

Config = Mapping[str, int]  # a kernel's constants, and "warps"
Shape = Mapping[str, int]
Grid = tuple[int, ...] | Callable[[Config], tuple[int, ...]]

# Of an element's magnitude plus its row's root mean square. Integers must be equal.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-6, torch.float8_e4m3fn: 2**-3}


@dataclass
class Problem:
    """The data of one launch. `expected` maps each tensor that is written to what it must then hold."""

    grid: Grid
    arguments: tuple[object, ...]
    expected: dict[torch.Tensor, torch.Tensor]
    tolerance: dict[torch.Tensor, float] = field(default_factory=dict)  # where a result's type does not set it
    persistent: bool = False  # ours loops over `tw.tiles`, so only the twin takes the grid

    def __post_init__(self) -> None:
        self._initial = {out: out.clone() for out in self.expected}

    def check(self, launch: Callable[[], object], who: str = "the kernel") -> None:
        for out, initial in self._initial.items():
            out.copy_(initial)
        launch()
        for place, (out, expected) in enumerate(self.expected.items()):
            tolerance, expected = self.tolerance.get(out, _TOLERANCES.get(out.dtype, 0)), expected.float()
            scale = expected.abs() + expected.square().mean(-1, keepdim=True).sqrt()
            close = (out.float() - expected).abs() <= tolerance * scale
            if not close.all():
                raise ArithmeticError(f"{who}: {(~close).sum()} of result {place}'s {close.numel()} elements are wrong")


@dataclass(frozen=True)
class Case:
    name: str
    kernel: tw.Kernel
    configs: Sequence[Config]
    shape: Shape
    small_shape: Shape  # for the CPU; it compiles to the same code
    make: Callable[..., Problem]

    def shrunk(self) -> "Case":
        return replace(self, shape=self.small_shape)

    def problem(self, device: str) -> Problem:
        torch.manual_seed(0)
        with torch.device(device):
            return self.make(**self.shape)

    def named(self, problem: Problem) -> dict[str, object]:
        return dict(zip(inspect.signature(self.kernel).parameters, problem.arguments, strict=False))

    def compile(self, problem: Problem, config: Config) -> tuple[tw.Built, Callable[[], object]]:
        """Our code, and a function that launches it."""
        constants = dict(config)
        kernel = self.kernel.options(warps=constants.pop("warps", None))
        built = kernel.compile(*problem.arguments, **constants)
        return built, partial(built if problem.persistent else built[problem.grid], *problem.arguments, **constants)


CASES: list[Case] = []


def case(
    kernel: tw.Kernel, configs: Sequence[Config], *, friendly: Shape, awkward: Shape, small: Shape
) -> Callable[[Callable[..., Problem]], None]:
    """Above a function from a shape to a `Problem`, adds two cases. `awkward` holds what differs from `friendly`.

    On the CPU, each extent that `small` names shrinks to that size plus its remainder, and so stays as ragged.
    """

    def add(make: Callable[..., Problem]) -> None:
        for kind, shape in (("friendly", friendly), ("awkward", {**friendly, **awkward})):
            shrunk = {name: min(shape[name], size + shape[name] % size) for name, size in small.items()}
            CASES.append(Case(f"{kernel.__name__}/{kind}", kernel, configs, shape, {**shape, **shrunk}, make))

    return add


def configs(names: str, *rows: int | tuple[int, ...]) -> list[Config]:
    return [dict(zip(names.split(), row if isinstance(row, tuple) else (row,), strict=True)) for row in rows]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16, pad: int = 0, scale: float = 1) -> torch.Tensor:
    """`pad` unused elements follow each row."""
    return (torch.randn(*shape[:-1], shape[-1] + pad) * scale).to(dtype)[..., : shape[-1]]


def matrix(rows: int, columns: int, transposed: bool, scale: float = 1) -> torch.Tensor:
    return normal(columns, rows, scale=scale).T if transposed else normal(rows, columns, scale=scale)


def blank(*shape: int, dtype: torch.dtype = torch.bfloat16, pad: int = 0) -> torch.Tensor:
    """A result's tensor, in which an element that is not written shows."""
    unwritten = torch.nan if dtype.is_floating_point else -128
    return torch.full((*shape[:-1], shape[-1] + pad), unwritten).to(dtype)[..., : shape[-1]]


def gradients(function: Callable[..., torch.Tensor], dy: torch.Tensor, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
    leaves = [each.float().detach().requires_grad_() for each in inputs]
    return torch.autograd.grad(function(*leaves), leaves, dy.float())


def whole_row(width: int) -> int:
    """The extent of a tile that holds a row."""
    return tw.cdiv(width, 1024) * 1024


ROW_CONFIGS = configs("warps", 4, 8, 16)
FLAT_CONFIGS = configs("BLOCK warps", (1024, 4), (2048, 4), (4096, 8))
