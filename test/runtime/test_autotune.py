"""`tw.autotune`, with the stand-in driver's clock, in the simulator, and on a GPU."""

import json
import os
import sys

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.jit import compiler
from tilewright.runtime import assembler, driver
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.storage import store
from tilewright_lowering import pipeline

BLOCKS = [{"BLOCK": 32}, {"BLOCK": 64}, {"BLOCK": 128}]


def increment(x, BLOCK: tw.Const = 32, SCRATCH: tw.Const = 0):
    tw.static_assert(BLOCK <= 1024, "the block is too long")
    start = tw.block_id(0) * BLOCK
    if SCRATCH:
        tw.clear(tw.shared((SCRATCH, 1024), tw.float32))
    tw.store(x, (start,), tw.load(x, (start,), (BLOCK,)) + 1)


def grid(BLOCK):
    return 1024 // BLOCK


def tuned(configs=BLOCKS, **options):
    return tw.autotune(configs, **{"progress": False} | options)(tw.kernel(increment))


def on_gpu(array, device=0):
    return describe_array("x", array)._replace(device=device)


@pytest.fixture
def x(fake, monkeypatch):
    """An array that each launch increments. A launch takes the least time with 16 blocks."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0})  # no workers, which are slow to start
    array, fake.seen = np.zeros(1000, np.int32), []

    def run(launch):
        fake.seen.append(int(array[0]))
        array[:] += 1
        return 10.0 + abs(launch.grid[0] - 16)

    fake.run = run
    return array


def test_the_fastest_is_chosen_and_the_arguments_see_one_launch(fake, x, capsys):
    kernel = tuned(progress=True)
    kernel[grid](on_gpu(x, device=1))
    (tuning,) = kernel.tunings
    assert (tuning.best, tuning.origin) == (tw.Config({"BLOCK": 64}), "measured")
    assert list(tuning.microseconds.values()) == pytest.approx([26, 10, 18])
    assert (x == 1).all() and set(fake.seen) == {0}
    grids = [launch.grid[0] for launch in fake.launches]
    assert (grids[-1], grids.count(32), grids.count(16)) == (16, 4, 27)  # the slow ones are given up early
    assert {(each.places, each.stream) for each in fake.launches} == {((1, 1), 0x101)}
    assert not fake.memory and fake.contexts == [0]
    progress = capsys.readouterr().err
    assert "increment: compiling" in progress and "increment: timing" in progress
    assert progress.endswith("increment: chose tw.Config({'BLOCK': 64}) at 10.0 us; 3 timed, 0 dropped\n")


def test_an_interrupted_search_restores_the_arguments(fake, x):
    run, kernel = fake.run, tuned(BLOCKS[:1])
    fake.run = lambda launch: run(launch) / (3 - len(fake.seen))
    with pytest.raises(ZeroDivisionError):
        kernel[grid](on_gpu(x[::-3]))
    assert not x[::-3].any() and not fake.memory and not kernel.tunings


def test_each_problem_is_tuned_once(fake, x):
    kernel = tuned(BLOCKS[:1])
    for view, problems in (x, 1), (x, 1), (x[:513], 1), (x[:512], 2), (x[1:], 3), (x.view(np.float32), 4), (x, 4):
        kernel[grid](on_gpu(view))
        assert len(kernel.tunings) == problems
    fake.launches.clear()
    kernel.options(stream=0x77)[grid](x=on_gpu(x))
    assert [launch.stream for launch in fake.launches] == [0x77]


def test_a_key_function_says_what_a_problem_is(fake, x):
    kernel = tuned(BLOCKS[:1], key=lambda x: x.shape[0] % 2)
    for length, problems in (1000, 1), (2, 1), (999, 2):
        kernel[grid](on_gpu(x[:length]))
        assert len(kernel.tunings) == problems
    with pytest.raises(TypeError, match="the key function gives <object"):
        tuned(key=lambda x: object())[grid](on_gpu(x))


def test_what_does_not_fit_is_dropped_at_the_first_step_that_shows_it(fake, x, monkeypatch):
    fake.attributes["OPTIN"] = 100_000
    steps, run_passes, assemble = [], pipeline.run_passes, assembler.assemble
    monkeypatch.setattr(pipeline, "run_passes", lambda *args: steps.extend(args[1]) or run_passes(*args))
    monkeypatch.setattr(assembler, "assemble", lambda *args, **k: steps.append("ptxas") or assemble(*args, **k))
    kernel = tuned([{"BLOCK": 2048}, tw.Config(cluster=3), {"SCRATCH": 64}, {"SCRATCH": 32}, tw.Config(warps=1)])
    kernel[grid](on_gpu(x))
    (tuning,) = kernel.tunings
    causes = ["the block is too long", "not a whole number of clusters", "too much shared memory", "100000 for a block"]
    assert [cause in reason for cause, reason in zip(causes, tuning.dropped.values(), strict=True)] == [True] * 4
    assert [steps.count(step) for step in ("tile-verify", "convert-tile-to-nvgpu", "ptxas")] == [3, 2, 1]
    assert list(tuning.microseconds) == [tw.Config(warps=1)]
    assert fake.launches[-1].ptx == tw.kernel(increment, warps=1).compile(on_gpu(x)).ptx


def test_if_nothing_fits_the_first_error_is_raised(fake, x):
    with pytest.raises(tw.CompileError, match="the block is too long") as caught:
        tuned([{"BLOCK": 2048}, {"SCRATCH": 64}])[grid](on_gpu(x))
    assert "No other configuration of increment fits" in caught.value.__notes__[0] and not fake.launches


def test_other_processes_compile_the_same_code(fake, x, monkeypatch):
    expected = [tw.kernel(increment).compile(on_gpu(x), **constants).ptx for constants in BLOCKS]
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1})
    monkeypatch.setattr(compiler, "lower_text", None)
    kernel = tuned([*BLOCKS, {"SCRATCH": 64}])
    kernel[grid](on_gpu(x))
    assert [launch.ptx for launch in fake.launches[:3]] == expected
    assert "too much shared memory" in kernel.tunings[0].dropped[tw.Config({"SCRATCH": 64})]


def test_a_worker_that_dies_is_an_error_and_no_hang(fake, x, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1})
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(tw.CompileError, match="its process ended with status"):
        tuned()[grid](on_gpu(x))


def test_the_choice_is_kept_on_disk_for_each_kind_of_gpu(fake, x, cache):
    def origin(configs=BLOCKS[:2], array=x):
        kernel = tuned(configs)
        kernel[grid](on_gpu(array))
        assert fake.launches[-1].grid[0] == 16
        return kernel.tunings[0].origin

    assert origin() == "measured"
    fake.launches.clear()
    assert origin() == "disk" and len(fake.launches) == 1
    (entry,) = cache.glob("*.tuning")
    stored = json.loads(store.read(entry.stem, "tuning"))
    assert stored == {"format": 1, "best": 1, "microseconds": pytest.approx([26, 10]), "dropped": [None, None]}
    for change in {"format": 2}, {"best": 7}, {"best": "1"}:
        store.write(entry.stem, "tuning", json.dumps(stored | change).encode())
        assert origin() == "measured"
    assert [origin(BLOCKS[1::-1]), origin(array=x[:8])] == ["measured"] * 2
    fake.card = b"Another"
    driver.device.cache_clear()
    assert [origin(), origin()] == ["measured", "disk"]


def test_nothing_is_timed_while_a_graph_is_captured(fake, x):
    kernel, fake.capture = tuned(BLOCKS[:1]), 1
    with pytest.raises(RuntimeError, match="launch it once before the capture"):
        kernel[grid](on_gpu(x))
    assert not fake.launches


def test_the_seed_picks_the_configuration_in_the_simulator(cache):
    kernel, x = tuned([{"BLOCK": 512}, {"BLOCK": 2048}, {"BLOCK": 1024}]), np.zeros(1000, np.int32)
    for seed in 0, 0, 1, 2, 3:
        with tw.simulate(seed=seed):
            kernel[grid](x)
    assert (x == 5).all() and not list(cache.glob("*.tuning"))
    assert [each.best.constants["BLOCK"] for each in kernel.tunings] == [512, 1024, 1024, 512]
    assert {each.origin for each in kernel.tunings} == {"simulated"}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: tw.autotune(tw.kernel(increment)), "is given a Kernel; pass a list"),
        (lambda: tw.autotune(BLOCKS)(increment), "put it directly above @tw.kernel"),
        (lambda: tuned([]), "is given no configuration"),
        (lambda: tuned([64]), "pass a dict of constants"),
        (lambda: tuned([{"warps": 4}]), r"sets 'warps', which is no tw.Const parameter of increment"),
        (lambda: tuned([{"BLOCK": [1]}]), "constant 'BLOCK' is or holds a list"),
        (lambda: tw.Config(BLOCK=4), "put a constant in the dict"),
        (lambda: tw.Config(warps=99), "choose from 1 to 32"),
        (lambda: tuned(key=["x"]), "is not a function"),
        (lambda: tuned(key=lambda y: y), "the key function takes 'y'; name its parameters after some of x, SCRATCH"),
        (lambda: tuned()[grid](np.zeros(4), BLOCK=32), "argument 'BLOCK' is tuned, and is also given"),
        (lambda: tuned()[grid](np.zeros(4, np.int32)), "argument 'x' is on the CPU"),
        (lambda: tuned()[grid]({1}), "argument 'x' is a set"),
        (lambda: tuned()[grid](), "is not given 'x'"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()


@pytest.mark.gpu
def test_on_a_gpu(cache):
    def repeat(x, count, ROUNDS: tw.Const):
        start = tw.block_id(0) * 128
        tw.store(x, (start, 0), tw.load(x, (start, 0), (128, 8)) + 1)
        for _ in tw.range(ROUNDS):
            tw.atomic_add(count, (0,), tw.full((32,), 1, tw.int32))

    configs = [{"ROUNDS": 5000}, tw.Config({"ROUNDS": 1}, warps=2), {"ROUNDS": 2000}]
    for origin in "measured", "disk":
        kernel, graph = tw.autotune(configs)(tw.kernel(repeat)), torch.cuda.CUDAGraph()
        matrix, count = (torch.full(shape, 7, dtype=torch.int32, device="cuda") for shape in [(1024, 16), (32,)])
        kernel[8](matrix[:, :8], count)
        with torch.cuda.graph(graph):
            kernel[8](matrix[:, :8], count)
        graph.replay()
        assert [(each.best, each.origin) for each in kernel.tunings] == [(configs[1], origin)]
        assert (matrix[:, :8] == 9).all() and (matrix[:, 8:] == 7).all() and (count == 7 + 16).all()
