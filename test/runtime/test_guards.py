"""A launch runs the code and the values that Python holds at that moment, or is refused."""

import collections
import dataclasses
import functools
import gc
import importlib
import linecache
import os
import sys
import types
import weakref

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.jit import compiler
from tilewright.runtime.guards.dependencies import guards_for

SCALE = 2
THIS = sys.modules[__name__]


def stored(kernel, *args):
    out = np.zeros(1, np.int64)
    with tw.simulate():
        kernel[1](out, *args)
    return out.item()


def scaling(factor):
    """A kernel that stores its argument times `factor()`."""

    @tw.kernel(warps=1)
    def kernel(out, n):
        out[0] = n * factor()

    return kernel


def apply(out, n, F: tw.Const):
    out[0] = F(n)


@pytest.fixture
def calls(monkeypatch):
    """Counts the translations and the lowerings."""
    counts = collections.Counter()

    def counted(function, *args):
        counts[function.__name__] += 1
        return function(*args)

    for function in compiler.translated, compiler.program_for:
        monkeypatch.setattr(compiler, function.__name__, functools.partial(counted, function))
    return counts


class Settings:
    shared = 2

    def __init__(self, factor=2):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor

    def read(self):
        return self.factor

    @property
    def derived(self):
        return self.factor

    @classmethod
    def of_class(cls):
        return cls.shared


class Slotted:
    __slots__ = ("factor",)


class Layer(torch.nn.Module):
    factor = 2

    def forward(self):
        return self.factor


def identity(x):
    return x


def setter(owner, name="factor"):
    return lambda patch: patch.setattr(owner, name, 3, raising=False)


def item_setter(owner, key):
    return lambda patch: owner.__setitem__(key, 3)


def changes():
    """Each is a function that gives 2, and a change after which it gives 3."""
    yield "global", lambda: SCALE, setter(THIS, "SCALE")
    yield "global in a comprehension", lambda: sum(SCALE for _ in "x"), setter(THIS, "SCALE")
    yield "globals()", eval("lambda: globals()['N'.lower()]", names := {"n": 2}), item_setter(names, "n")
    yield "sys.modules", lambda: sys.modules[__name__].SCALE, setter(THIS, "SCALE")
    yield "shadowed builtin", lambda: len("ab"), lambda patch: patch.setitem(globals(), "len", lambda _: 3)
    yield "module attribute", lambda: THIS.SCALE, setter(THIS, "SCALE")
    yield "module passed on", lambda: identity(THIS).SCALE, setter(THIS, "SCALE")
    yield "attribute that appears", lambda: 3 if hasattr(THIS, "LATER") else 2, setter(THIS, "LATER")
    yield "class attribute", lambda: Settings.shared, setter(Settings, "shared")
    yield "class method", lambda: Settings.of_class(), setter(Settings, "shared")
    yield "new object", lambda: Settings().shared, setter(Settings, "shared")
    yield "method replaced", lambda: Settings().read(), lambda patch: patch.setattr(Settings, "read", lambda _: 3)
    for name, read in {
        "attribute": lambda s: lambda: s.factor,
        "method": lambda s: lambda: s.read(),
        "bound method": lambda s: s.read,
        "property": lambda s: lambda: s.derived,
        "callable": lambda s: lambda: s(1),
        "computed name": lambda s: lambda: getattr(s, "FACTOR".lower()),
        "inside a tuple": lambda s: functools.partial(lambda pair: pair[0].factor, (s, 0)),
        "default": lambda s: lambda given=s: given.factor,
    }.items():
        yield name, read(settings := Settings()), setter(settings)
    yield "hidden by the instance", lambda: identity(plain).shared, setter(plain := Settings(), "shared")
    (slotted := Slotted()).factor = 2
    yield "slot", lambda: identity(slotted).factor, setter(slotted)
    yield "namespace", lambda: identity(space).factor, setter(space := types.SimpleNamespace(factor=2))
    yield "torch module", lambda: layer(), setter(layer := Layer())
    yield "list item", lambda: items[0], item_setter(items := [2], 0)
    yield "long list", lambda: max(many), item_setter(many := [2] * 20, 13)
    yield "list length", lambda: len(pair), lambda patch, pair=(pair := [0, 0]): pair.append(0)
    yield "dict.get", lambda: table.get("factor", 2), item_setter(table := {}, "factor")
    yield "nested", lambda: sum(each["a"] for each in rows), item_setter((rows := [{"a": 2}])[0], "a")
    yield "set", lambda: len(members), lambda patch, members=(members := {0, 1}): members.add(2)
    yield "deque", lambda: queue[0], item_setter(queue := collections.deque([2]), 0)
    yield "array", lambda: int(array[1]), item_setter(array := np.full(3, 2), 1)
    yield "tensor", lambda: int(tensor.sum()), item_setter((tensor := torch.tensor([2])).data, 0)
    yield "environment", lambda: int(os.getenv("A_FACTOR", "2")), lambda patch: patch.setenv("A_FACTOR", "3")
    moved = type("First", (), {"factor": 2})()
    other = type("Other", (), {"factor": 3})
    yield "class replaced", lambda: identity(moved).factor, lambda patch: patch.setattr(moved, "__class__", other)
    cell = 2
    yield "cell", (read_cell := lambda: cell), setter(read_cell.__closure__[0], "cell_contents")
    yield "code", (two := lambda: 2), lambda patch: patch.setattr(two, "__code__", (lambda: 3).__code__)
    yield "defaults", (first := lambda n=2: n), lambda patch: patch.setattr(first, "__defaults__", (3,))
    yield "keyword defaults", (named := lambda *, n=2: n), item_setter(named.__kwdefaults__, "n")
    yield "partial", (partial := functools.partial(identity, x=2)), item_setter(partial.keywords, "x")
    yield "decorated", torch.no_grad()(lambda: SCALE), setter(THIS, "SCALE")

    def imports():
        from a_settings_module import factor

        return factor

    yield "import", imports, lambda patch: patch.setattr(sys.modules["a_settings_module"], "factor", 3)


@pytest.mark.parametrize(("read", "change"), [pytest.param(*case, id=name) for name, *case in changes()])
def test_a_change_to_what_a_helper_reads_is_noticed(monkeypatch, read, change):
    monkeypatch.setitem(sys.modules, "a_settings_module", module := types.ModuleType("a_settings_module"))
    module.factor = 2
    assert read() == 2
    guards = guards_for(lambda: read(), [])
    assert guards.changed() is None
    change(monkeypatch)
    assert read() == 3 and guards.changed() is not None


@pytest.mark.parametrize(("before", "after"), [(1, 1.0), (1, True), (0.0, -0.0), ((1,), (1.0,))], ids=repr)
def test_equal_numbers_of_other_types_differ(before, after):
    held = [before]
    guards = guards_for(lambda: identity(held), [])
    held[0] = after
    assert guards.changed() == "held"


def test_a_setting_of_torch():
    guards = guards_for(lambda: torch.is_grad_enabled(), [])
    with torch.no_grad():
        assert guards.changed() == "torch"
    assert guards.changed() is None


def test_a_change_made_during_translation_is_not_missed(monkeypatch):
    def translated(*args, translate=compiler.translated):
        source = translate(*args)
        monkeypatch.setattr(THIS, "SCALE", 3)  # as another thread might
        return source

    monkeypatch.setattr(compiler, "translated", translated)
    kernel = scaling(lambda: SCALE)
    assert [stored(kernel, 5) for _ in range(2)] == [10, 15]


def test_what_the_kernel_cannot_read_may_change(monkeypatch):
    settings, log, large = Settings(), [], 1000
    guards = guards_for(lambda: log.append(settings.read() + large), [])
    settings.steps, large = 1, int("1000")
    log.append(0)
    monkeypatch.setattr(Settings, "shared", 5)
    assert guards.changed() is None


def test_the_language_needs_one_guard_and_the_library_none():
    from tilewright.ops.moe.gemm import __dict__ as module

    assert len(guards_for(lambda x: tw.store(x, (0,), tw.exp(tw.load(x, (0,), (8,)))), []).all) == 2  # and its code
    [kernel] = [each for each in module.values() if isinstance(each, tw.Kernel)]
    assert guards_for(kernel.__wrapped__, []).all == ()


def test_an_installed_package_is_followed_only_if_it_holds_helpers(monkeypatch):
    monkeypatch.setitem(sys.modules, "installed", module := types.ModuleType("installed"))
    module.__file__ = "/venv/site-packages/installed.py"
    exec("factor = 2\ndef read(): return factor", vars(module))
    host = guards_for(lambda: module.read(), [])
    module.tw = tw
    helper = guards_for(lambda: module.read(), [])
    module.factor = 3
    assert (host.changed(), helper.changed()) == (None, "factor")


def test_a_value_that_comes_back_compiles_nothing(monkeypatch, calls):
    kernel = scaling(lambda: SCALE)
    for scale in 2, 3, 2, 3:
        monkeypatch.setattr(THIS, "SCALE", scale)
        assert stored(kernel, 5) == 5 * scale
    assert calls == {"translated": 2, "program_for": 2}


def test_a_change_that_leaves_the_ir_as_it_was_lowers_nothing(calls):
    kernel, settings = tw.kernel(apply, warps=1), Settings()
    for settings.steps in range(3):
        assert stored(kernel, 5, settings) == 10
    assert calls == {"translated": 3, "program_for": 1}


def test_fresh_lambdas_that_capture_a_loops_variable_are_translated_once(calls):
    def sweep():
        return [stored(kernel, 5, lambda x: x * factor) for factor in (2, 3)]  # noqa: B023

    kernel = tw.kernel(apply, warps=1)
    assert sweep() == sweep() == [10, 15] and calls["translated"] == 2


def test_callables_that_call_themselves_equal_are_told_apart():
    @dataclasses.dataclass(unsafe_hash=True)
    class Times:
        factor: int = dataclasses.field(compare=False)

        def __call__(self, x):
            return x * self.factor

    kernel = tw.kernel(apply, warps=1)
    assert [stored(kernel, 5, Times(factor)) for factor in (2, 3)] == [10, 15]


def test_a_kernels_own_code_and_defaults_are_replaced():
    def function(out, n=1):
        out[0] = n

    def other(out, m, SHIFT: tw.Const = 1):
        out[0] = m + SHIFT

    kernel = tw.kernel(function, warps=1)
    assert stored(kernel) == 1
    function.__defaults__ = (4,)
    assert stored(kernel) == 4
    function.__code__, function.__annotations__ = other.__code__, other.__annotations__
    assert stored(kernel, 5) == 9


def test_a_value_that_never_stops_changing_is_named(monkeypatch):
    monkeypatch.setattr("tilewright.jit.kernel._MOST_RECOMPILES", 2)
    kernel = scaling(lambda: SCALE)
    with pytest.raises(tw.CompileError, match="it reads 'SCALE', which keeps changing"):
        for scale in range(2, 5):
            monkeypatch.setattr(THIS, "SCALE", scale)
            assert stored(kernel, 1) == scale


def test_a_built_kernel_refuses_a_constant_that_has_changed():
    kernel, settings = tw.kernel(apply, warps=1, target="sm_90a"), Settings()
    built = kernel.compile(tw.spec(1, tw.int64), 5, settings)
    assert stored(built, 5, settings) == 10
    settings.factor = 3
    with pytest.raises(ValueError, match="argument 'F', or something that it reads, has changed"):
        stored(built, 5, settings)
    assert (stored(built, 5), stored(kernel.compile(tw.spec(1, tw.int64), 5, settings), 5, settings)) == (10, 15)


@pytest.mark.parametrize("is_tuned", [False, True], ids=["plain", "tuned"])
def test_the_fast_path_follows_a_global(fake, on_gpu, monkeypatch, is_tuned):
    @tw.kernel(warps=1)
    def kernel(out, UNUSED: tw.Const = 0):
        out[0] = SCALE

    launched = tw.autotune([{"UNUSED": 1}], progress=False)(kernel) if is_tuned else kernel
    out, checks, check = on_gpu(torch.zeros(4, dtype=torch.int32)), [], type(launched)._check
    monkeypatch.setattr(type(launched), "_check", lambda *given: checks.append(SCALE) or check(*given))
    for scale in 1234, 1234, 5678, 1234, 5678:
        monkeypatch.setattr(THIS, "SCALE", scale)
        launched[1](out)
        assert str(scale) in fake.launches[-1].ptx
    assert checks == [1234, 5678] and (not is_tuned or len(launched.tunings) == 2)


def test_old_values_are_let_go(fake, on_gpu):
    holder = types.SimpleNamespace(settings=Settings())
    kernel, first = scaling(lambda: identity(holder.settings).factor), weakref.ref(holder.settings)
    for _ in range(12):
        kernel[1](on_gpu(torch.zeros(1, dtype=torch.int64)), 5)
        holder.settings = Settings()
    gc.collect()
    assert first() is None and len(fake.modules) == 1


SOURCE = """import tilewright as tw
def scale(x):
    return x * {} if x > 0 else 0
def make():
    @tw.kernel(warps=1)
    def kernel(out, n):
        out[0] = n * {}
    return kernel
"""


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """A module that doubles, and a function that rewrites its file, leaving its size and time as they were."""

    def write(factor):
        (path := tmp_path / "edited.py").write_text(SOURCE.format(factor, factor))
        os.utime(path, (1, 1))

    write(2)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("edited"), write
    del sys.modules["edited"]


def test_a_reloaded_module_runs_and_so_does_what_is_kept_of_the_old_one(edited):
    module, write = edited
    old, kernel = module.scale, tw.kernel(apply, warps=1)

    @tw.kernel(warps=1)
    def through_module(out, n):
        out[0] = module.scale(n)

    assert stored(through_module, 5) == 10
    write(3)
    importlib.reload(module)
    assert (stored(through_module, 5), stored(module.make(), 5), stored(kernel, 5, old)) == (15, 15, 10)


def test_a_kernel_that_is_made_after_an_edit_has_the_text_that_was_imported(edited):
    module, write = edited
    module.make()
    write(100)
    assert stored(module.make(), 5) == 10


def test_text_that_python_never_ran_is_refused(edited):
    module, write = edited
    write(3)
    with pytest.raises(tw.CompileError, match=r"edited\.py:5"):
        stored(module.make(), 5)
    with pytest.raises(tw.CompileError):
        stored(tw.kernel(apply), 5, module.scale)


def test_a_cell_that_is_compiled_a_statement_at_a_time(monkeypatch):
    """IPython does so, and Python then picks other instructions for `tw.store`."""
    lines = ["import tilewright as tw\n", "def kernel(out): tw.store(out, (0,), 7)\n"]
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, lines, "<cell>"))
    exec(compile("\n" + lines[1], "<cell>", "exec"), namespace := {"tw": tw})
    assert stored(tw.kernel(namespace["kernel"], warps=1)) == 7


def test_a_kernel_whose_assert_pytest_has_rewritten():
    @tw.kernel(warps=1)
    def kernel(out, n, LIMIT: tw.Const):
        for _ in range(2):
            if n > 0:
                assert LIMIT > 0 and LIMIT < 9, "out of range"
                n += 1
        out[0] = n
        assert LIMIT

    assert stored(kernel, 5, 1) == 7
