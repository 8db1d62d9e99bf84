"""Acts on another package once the program imports it, without importing it sooner."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType


def is_imported(name: str) -> bool:
    return sys.modules.get(name) is not None


# As `torch.compiler.assume_constant_result` marks it. Dynamo would otherwise iterate over `sys.modules`, which grows.
vars(is_imported)["_dynamo_marked_constant"] = True


@contextmanager
def when_imported(name: str, action: Callable[[], object]) -> Iterator[None]:
    """Calls `action` at once if the module is loaded, or else right after it is, should that be inside the block."""
    if is_imported(name):
        action()
        yield
        return
    sys.meta_path.insert(0, watcher := _Watcher(name, action))
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)


class _Watcher:
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action, self._is_searching = name, action, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            spec.loader = _Announcing(spec.loader, self._action)
        return spec


class _Announcing(Loader):
    def __init__(self, loader: Loader, action: Callable[[], object]) -> None:
        self._loader, self._action = loader, action

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action()
