"""`tw.Config`, and the record of a choice among them."""

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple, Unpack, cast

from tilewright.runtime.guards.constants import key_of
from tilewright.runtime.options import TunableOptions, checked_options

_TUNABLE_OPTIONS = tuple(TunableOptions.__annotations__)


class Config:
    """One way to run a kernel: values for some of its constants, and any of the options `warps`, `cluster`, `pdl`."""

    def __init__(self, constants: Mapping[str, object] | None = None, /, **options: Unpack[TunableOptions]) -> None:
        if not isinstance(constants, Mapping | None):
            raise TypeError(f"a configuration is given as {constants!r}; pass a dict of constants, or a tw.Config")
        for name in options:
            if name not in _TUNABLE_OPTIONS:
                raise TypeError(
                    f"'{name}' is no option of a tw.Config, which has {', '.join(_TUNABLE_OPTIONS)}; "
                    f"put a constant in the dict, as in tw.Config({{'{name}': ...}})"
                )
        self.constants: Mapping[str, object] = MappingProxyType(dict(constants or {}))
        self.options = cast(TunableOptions, MappingProxyType(options))
        checked_options(options)
        keys = frozenset((name, key_of(f"constant '{name}'", value)) for name, value in self.constants.items())
        self._key = keys, frozenset((name, repr(value)) for name, value in options.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(Config, **self.options), (dict(self.constants),)

    def __repr__(self) -> str:
        return f"tw.Config({dict(self.constants)}{''.join(f', {name}={v!r}' for name, v in self.options.items())})"


class Tuning(NamedTuple):
    """How one problem got its configuration."""

    best: Config
    origin: Literal["measured", "disk", "simulated"]
    microseconds: Mapping[Config, float]
    dropped: Mapping[Config, str]  # and why
