"""The disk cache. A kernel made afresh from its function has nothing in memory, as in a new process."""

import os
import pickle
import runpy
import signal
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tilewright as tw
from tilewright.cli import main
from tilewright.jit import compiler
from tilewright.runtime import assembler
from tilewright.runtime.storage import store, toolchain
from tilewright_lowering.support import files, toolkit

X = tw.spec(64, tw.int32)
STEP = 1


def helper(tile):
    return tile + STEP


def bump(x):
    tw.store(x, (0,), helper(tw.load(x, (0,), (64,))))


def built(function=bump, argument=X, **options):
    return tw.kernel(function, **{"target": "sm_80"} | options).compile(argument)


@pytest.fixture
def work(cache, monkeypatch, tmp_path):
    """What has really been run. The compiler's files are stand-ins, which a test may change."""
    done, lower, assemble = [], compiler.lower_text, assembler._run_ptxas
    monkeypatch.setattr(compiler, "lower_text", lambda *args: done.append("ptx") or lower(*args))
    monkeypatch.setattr(assembler, "_run_ptxas", lambda *args: done.append("cubin") or assemble(*args))
    (tmp_path / "pass.py").write_text("one")
    (tmp_path / "libdevice.bc").write_text("one")
    monkeypatch.setattr(toolchain, "_SOURCE_FOLDERS", [tmp_path])
    monkeypatch.setattr(toolkit, "libdevice_path", lambda: tmp_path / "libdevice.bc")
    monkeypatch.setattr(toolchain, "_IMPORTED_AT", time.time() + 1000)
    return done


def test_a_hit_gives_all_that_compiling_did(work, cache):
    first, second = ((b._program.compiled, b.cubin, b.registers, b.ir("synced")) for b in (built(), built()))
    assert first == second and work == ["ptx", "cubin"]
    assert cache.stat().st_mode & 0o077 == 0


def test_helpers_globals_and_captured_constants_are_in_the_key(work, monkeypatch):
    def adding(amount):
        return lambda tile: tile + amount[0]

    def result():
        with tw.simulate():
            tw.kernel(bump)[1](x := np.zeros(64, np.int32))
        return x[0]

    results = [result()]
    for name, value in ("STEP", 2), ("helper", adding([3])), ("helper", adding([4])), ("helper", adding([3])):
        monkeypatch.setitem(globals(), name, value)
        results.append(result())
    assert results == [1, 2, 3, 4, 3] and len(work) == 4


def test_options_and_kinds_of_argument_are_in_the_key(work):
    variants = [{}, {"target": "sm_89"}, {"warps": 2}, {"debug": True}, {"argument": tw.spec(64, tw.int32, [2])}]
    for options in variants * 2:
        built(**options)
    with tw.simulate():  # which checks promises
        built()
    assert len(work) == len(variants) + 1


@pytest.mark.parametrize(
    ("file", "redone"), [("pass.py", ["ptx", "cubin"]), ("libdevice.bc", ["ptx"]), ("ptxas", ["cubin"])]
)
def test_the_compiler_is_in_the_key(work, tmp_path, monkeypatch, file, redone):
    (ptxas := tmp_path / "ptxas").write_text(f'#!/bin/sh\nexec "{toolchain.ptxas_path()}" "$@"\n')
    ptxas.chmod(0o755)
    monkeypatch.setattr(toolchain, "ptxas_path", lambda: str(ptxas))
    cubin = built().cubin
    (tmp_path / file).write_text((tmp_path / file).read_text() + "#")
    assert built().cubin == cubin and work[2:] == redone


def test_only_the_contents_of_the_compiler_count(work, tmp_path, monkeypatch):
    cubin = built().cubin
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for name in "pass.py", "libdevice.bc":
        os.utime((tmp_path / name).rename(elsewhere / name), (0, 0))
    monkeypatch.setattr(toolchain, "_SOURCE_FOLDERS", [elsewhere])
    monkeypatch.setattr(toolkit, "libdevice_path", lambda: elsewhere / "libdevice.bc")
    assert built().cubin == cubin and work == ["ptx", "cubin"]
    (elsewhere / "libdevice.bc").write_text("two")
    os.utime(elsewhere / "libdevice.bc", (0, 0))
    assert built().cubin == cubin and work[2:] == ["ptx"]


@pytest.mark.parametrize(
    ("statement", "redone"), [("pass", []), ("tw.device_assert(x[0] > 0)", ["cubin"])], ids=["plain", "asserting"]
)
@pytest.mark.parametrize("folder", ["b", 'a "much" longer\\\t\u00e9' + os.fsdecode(b"\xff")], ids=["short", "odd"])
def test_a_moved_tree_hits_and_gives_what_compiling_it_there_would(
    work, tmp_path, monkeypatch, statement, redone, folder
):
    def built_in(tree):
        step = runpy.run_path(str(tree / "lib" / "app.src"))["step"]
        kernel = built(runpy.run_path(str(tree / "app.src"), {"step": step, "tw": tw})["bump"])
        return kernel._program.compiled, kernel.cubin

    (first := tmp_path / 'first "\u00e9').joinpath("lib").mkdir(parents=True)
    (first / "lib" / "app.src").write_text("def step(tile):\n    return tile + 1\n")
    (first / "app.src").write_text(f"def bump(x):\n    {statement}\n    x[1] = step(x[0])\n")
    built_in(first)
    hit = built_in(second := first.rename(tmp_path / folder))
    assert work[2:] == redone
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "0")
    assert hit == built_in(second) and "first" not in hit[0].ptx


def test_the_key_covers_the_lowering_and_mlir(monkeypatch):
    monkeypatch.setattr(toolchain, "_IMPORTED_AT", time.time() + 1000)
    monkeypatch.setattr(toolchain, "_digest", lambda sources: sources)
    identity = repr(toolchain.lowering_identity())
    for file in (
        "patterns/transfers/tma.py",
        "ops/memory.py",
        "runtime/storage/records.py",
        "libMLIRPythonCAPI",
        "libLLVM",
        "libdevice",
    ):
        assert file in identity


def test_a_process_whose_compiler_changed_under_it_stays_out(work, cache, monkeypatch):
    monkeypatch.setattr(toolchain, "_IMPORTED_AT", time.time())
    assert built().cubin and not cache.exists()


def test_a_damaged_entry_is_rebuilt(work, cache):
    ptx = built().ptx
    (entry,) = cache.iterdir()
    built(warps=2)
    (other,) = set(cache.iterdir()) - {entry}
    whole = entry.read_bytes()
    for damaged in b"", whole[:-1], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:], other.read_bytes():
        entry.write_bytes(damaged)
        assert built().ptx == ptx and entry.read_bytes() == whole
    store.write(entry.stem, "ptx", b"sound, and not a kernel")
    assert built().ptx == ptx and len(work) == 7


def test_a_damaged_cubin_is_assembled_again(work, cache):
    cubin = built().cubin
    (entry,) = cache.glob("*.cubin")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert built().cubin == cubin and work == ["ptx", "cubin", "cubin"]


def test_an_entry_is_only_ever_data(work, cache, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    cubin = built().cubin
    for code in pickle.dumps(Touch()), f"open({str(tmp_path / 'ran')!r}, 'w')".encode():
        for contents in code, zlib.compress(code):
            for entry in cache.iterdir():
                store.write(entry.stem, entry.suffix[1:], contents)
            assert built().cubin == cubin
    assert work == ["ptx", "cubin"] * 5 and not (tmp_path / "ran").exists()


def test_a_directory_that_cannot_be_written_costs_only_speed(work, cache, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError(13, "Permission denied")

    ptx = built().ptx
    with monkeypatch.context() as patch:  # permissions would not stop root
        patch.setattr(files, "replace", refuse)
        patch.setattr(os, "utime", refuse)
        assert built().ptx == ptx != built(warps=2).ptx and len(work) == 2
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(next(cache.iterdir()) / "under a file"))
    assert built().ptx == ptx and "nothing can be added" in CliRunner().invoke(main, ["cache"]).stdout


def test_the_least_recently_used_go_first(cache, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "1")
    for number in range(3):
        store.write(store.key(number), "ptx", bytes(300_000))
        os.utime(cache / f"{store.key(number)}.ptx", (number, number))
    (cache / "notes.txt").write_bytes(bytes(2 << 20))
    store.read(store.key(0), "ptx")
    store.write(store.key(3), "ptx", bytes(300_000))
    store.write(store.key(4), "ptx", bytes(2 << 20))
    assert [number for number in range(5) if store.read(store.key(number), "ptx")] == [0, 2, 3]
    assert (cache / "notes.txt").exists()


def test_many_small_entries_keep_to_the_limit_with_few_listings(cache, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "1")
    listings, entries = [], store.entries
    monkeypatch.setattr(store, "entries", lambda: listings.append(0) or entries())
    for number in range(300):
        store.write(store.key(number), "ptx", b"")
    assert 250 <= len(entries()) <= 256 and len(listings) == 60


def test_a_writer_killed_midway_leaves_nothing_that_is_read(cache):
    script = (
        "import resource, signal; from tilewright.runtime.storage import store\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))\n"
        "store.write(store.key(), 'ptx', bytes(10000))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGXFSZ
    (partial,) = cache.iterdir()
    assert partial.stat().st_size == 5000 and store.read(store.key(), "ptx") is None
    os.utime(partial, (0, 0))
    store.write(store.key(), "ptx", b"whole")
    assert store.read(store.key(), "ptx") == b"whole" and not partial.exists()


EIGHT_AT_ONCE = """
import multiprocessing, sys, tilewright as tw
from tilewright.jit import compiler
from tilewright.runtime.storage import store, toolchain
toolchain._IMPORTED_AT += 1000

def fill(x):
    tw.store(x, (0,), 1)

def build(number=0):
    built = tw.kernel(fill, target="sm_80").compile(tw.spec(4, tw.int32))
    for round in range(50):
        store.write(store.key(round % 7), "tuning", bytes([round % 7]) * 9000)
        assert store.read(store.key(number % 7), "tuning") == bytes([number % 7]) * 9000 or round < 7
    return built.ptx, built.cubin

if sys.argv[1:]:
    import tilewright_lowering.pipeline
    with multiprocessing.get_context("fork").Pool(8) as pool:
        assert len(set(pool.map(build, range(1, 9), chunksize=1))) == 1
else:
    build()
    assert "tilewright_lowering.pipeline" not in sys.modules
"""


def test_eight_processes_at_once_and_then_a_ninth(cache, tmp_path):
    (script := tmp_path / "script.py").write_text(EIGHT_AT_ONCE)
    subprocess.run([sys.executable, script, "eight"], check=True)
    assert sorted(each.suffix for each in cache.iterdir()) == [".cubin", ".ptx", *[".tuning"] * 7]
    subprocess.run([sys.executable, script], check=True)


def test_threads_compile_and_launch_one_kernel(work):
    def launch(x):
        for _ in range(3):
            with tw.simulate():
                kernel[1](x)

    kernel, arrays = tw.kernel(bump), [np.full(64, n, (np.int32, np.int64)[n % 2]) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(launch, arrays))
    assert [set(x) for x in arrays] == [{n + 3} for n in range(8)]


def test_other_tests_really_compile():
    assert store.limit() == 0 and "tilewright-tests-" in store.directory().name


def test_where_it_is(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_CACHE_DIR")
    monkeypatch.setenv("HOME", "/home/me")
    for base, expected in ("/var/c", "/var/c"), ("", "/home/me/.cache"), ("relative", "/home/me/.cache"):
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        assert store.directory() == Path(expected, "tilewright")


def test_the_command_shows_and_clears(work, cache, monkeypatch):
    def run(*options):
        result = CliRunner().invoke(main, ["cache", *options], catch_exceptions=False)
        return result.exit_code, " ".join(result.output.split())

    assert run("--clear") == (0, f"removed 0.0 MiB from {cache}")
    assert built().cubin
    (cache / "notes.txt").touch()
    assert run() == (
        0,
        f"{cache}: 0.0 MiB, at most 512 MiB 1 kernels as PTX 0.0 MiB 1 cubins 0.0 MiB 0 tuned choices 0.0 MiB",
    )
    assert run("--clear")[0] == 0 and [each.name for each in cache.iterdir()] == ["notes.txt"]
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "1G")
    assert run() == (
        1,
        "Error: TILEWRIGHT_CACHE_MIB is '1G'; set it to a whole number of MiB, or to 0 for no disk cache",
    )
