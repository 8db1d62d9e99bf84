"""Matches a call's arguments with a kernel's parameters, at a fraction of what `inspect` would cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Signature:
    kernel: str
    names: tuple[str, ...]
    positional: int  # how many of `names` may be given without their keyword
    defaults: Mapping[str, object] = field(default_factory=dict)

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        given = dict(zip(self.names, args, strict=False), **kwargs)
        bound = {**self.defaults, **given}
        fits = len(args) <= self.positional and len(given) == len(args) + len(kwargs) and len(bound) == len(self.names)
        if not fits or (kwargs and not all(map(self.names.__contains__, kwargs))):
            raise TypeError(f"{self.kernel}({', '.join(self.names)}) {self._mismatch(args, kwargs, bound)}")
        return bound

    def _mismatch(self, args: Sequence[object], kwargs: Mapping[str, object], bound: Mapping[str, object]) -> str:
        if len(args) > self.positional:
            return f"takes at most {self.positional} positional arguments but is given {len(args)}; remove the rest"
        for name in kwargs:
            if name not in self.names:
                return f"has no parameter '{name}'; correct the name, or if it is a launch option use .options()"
            if name in self.names[: len(args)]:
                return f"is given '{name}' twice; pass it once"
        return f"is not given {', '.join(repr(name) for name in self.names if name not in bound)}; pass every argument"
