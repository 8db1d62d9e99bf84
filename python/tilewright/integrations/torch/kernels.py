"""`@custom_op`: a user's kernel, which launches as ever and which torch traces as one op."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tilewright.integrations.torch.launches import LaunchOperator
from tilewright.jit.kernel import Kernel
from tilewright.ops.core.tracing import is_for_the_op, is_traced
from tilewright.runtime.built import Built
from tilewright.runtime.launch.grids import NO_GRID, Grid
from tilewright.tuning.autotune import Tuned


class CustomOp:
    """Has the attributes of its kernel too, such as `compile` and `tunings`."""

    def __init__(self, operator: LaunchOperator, options: Mapping[str, Any], origin: "CustomOp | None" = None) -> None:
        self._operator, self._options, self._origin = operator, options, origin
        # Dynamo cannot trace the copying of a kernel. The op does it instead, as does an eager call of this object.
        self._kernel: Any = None if is_traced() else operator.configured(options)

    def options(self, **changes: object) -> "CustomOp":
        """The same, with other options for the kernel."""
        return CustomOp(self._operator, {**self._options, **changes}, self)

    def _launch(self, grid: Grid, /, *args: object, **kwargs: object) -> None:
        if not is_traced():
            try:
                return self._configured()[grid](*args, **kwargs)
            except (TypeError, RuntimeError):
                if not is_for_the_op(args, kwargs):
                    raise
        self._operator.call(self._options, grid, args, kwargs)

    def _configured(self) -> Any:
        return self._operator.configured(self._options) if self._kernel is None else self._kernel

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        return functools.partial(self._launch, grid)

    def __call__(self, /, *args: object, **kwargs: object) -> None:
        self._launch(NO_GRID, *args, **kwargs)

    __iter__ = None  # with only `__getitem__`, Python would iterate for ever

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a custom_op has no attribute '{name}'")
        return getattr(self._configured(), name)

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name, as a function is pickled, if it is the one that its module holds."""
        if self._origin is not None:
            return functools.partial(CustomOp.options, **self._options), (self._origin,)
        name = vars(self).get("__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return str(name)
        return custom_op, (self._operator.kernel,)

    def __deepcopy__(self, memo: object) -> "CustomOp":
        return self

    def __repr__(self) -> str:
        return f"<custom_op of {self._operator.kernel!r}>"


def custom_op(kernel: Kernel | Tuned | Built) -> CustomOp:
    """Above `@tw.kernel` and any `@tw.autotune`, lets a kernel be launched inside `torch.compile`.

    It becomes the op `torch.ops.tilewright.launch_<name>`. The tensors that a launch writes are read from its IR.
    """
    if not isinstance(kernel, Kernel | Tuned | Built):
        raise TypeError(f"custom_op is given a {type(kernel).__name__}; put it above @tw.kernel and any @tw.autotune")
    decorated = CustomOp(LaunchOperator(kernel), {})
    functools.update_wrapper(decorated, kernel, updated=())
    return decorated
