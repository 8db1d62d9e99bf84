"""Unchanged Triton and Gluon kernels inside `tw.simulate()`."""

import inspect
import runpy
import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor

import tilewright as tw


def place_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"{__file__}:{first + next(at for at, line in enumerate(lines) if text in line)}"


@triton.jit
def scale(x, y, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < n)
    tl.store(y + i, value * factor, i < n)


def test_a_kernel_is_compiled_for_each_target_and_gives_its_values():
    x = torch.randn(1008)
    for target in "sm_80", "sm_90a":
        y = torch.zeros(1008)
        with tw.simulate(target) as simulation:
            compiled = scale[(4,)](x, y, 1008, 2.5, BLOCK=256)
            scale[(0,)](x, y, 1008, 0.0, BLOCK=256)
        assert torch.equal(y, x * 2.5)
        assert f".target {target}" in compiled.asm["ptx"] and 0 < compiled.n_regs < 64
        assert len(simulation.reports) == 1


def test_a_pointer_ranges_over_its_storage_and_no_further():
    x, y = torch.randn(1024), torch.zeros(1024)
    with tw.simulate():
        scale[(4,)](x[:1], y, 1024, 2.0, BLOCK=256)
        assert torch.equal(y, x * 2)
        with pytest.raises(tw.HazardError) as raised:
            scale[(4,)](x[16:], y, 1024, 2.0, BLOCK=256)
    (hazard,) = raised.value.report.hazards
    assert hazard.kind == "bounds" and "byte 4096 of the storage of argument x" in hazard.message
    assert place_of(scale, "tl.load") in hazard.message


def test_a_race_between_blocks_names_both_lines():
    x = torch.randn(1040)
    with tw.simulate(), pytest.raises(tw.HazardError, match="race") as raised:
        scale[(4,)](x, x[16:], 1024, 2.0, BLOCK=256)
    assert place_of(scale, "tl.load") in str(raised.value) and place_of(scale, "tl.store") in str(raised.value)


def test_the_manual_s_example_raises_at_its_last_launch(pytestconfig, tmp_path):
    code = (pytestconfig.rootpath / "docs/testing.md").read_text().split("```python\n")[1].partition("```")[0]
    (tmp_path / "example.py").write_text(code)
    with pytest.raises(tw.HazardError, match="two blocks") as raised:
        runpy.run_path(str(tmp_path / "example.py"))
    assert any(entry.lineno + 1 == code.count("\n") and entry.path.name == "example.py" for entry in raised.traceback)


def test_tuples_and_scalars_of_every_width():
    @triton.jit
    def gather(out, pair, small: tl.int8, half: tl.float16, brain: tl.bfloat16, wide: tl.float64, flag, absent, one):
        tl.store(out, tl.load(pair[0]) + pair[1][0] + pair[1][1])
        tl.store(out + 1, small)
        tl.store(out + 2, half.to(tl.float64) + brain.to(tl.float64) + wide)
        tl.store(out + 3, flag + one)

    out = torch.zeros(4, dtype=torch.float64)
    with tw.simulate():
        gather[(1,)](out, (torch.tensor([5]), (1, 1 << 40)), -3, 0.5, 0.25, 1e-9, True, None, 1)
    assert out.tolist() == [6 + 2**40, -3, 0.75 + 1e-9, 2]


def test_a_table_of_pointers_reaches_live_tensors_only():
    @triton.jit
    def total(table, out):
        source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        tl.store(out + tl.program_id(0), tl.sum(tl.load(source + tl.arange(0, 128))))

    parts, out = [torch.full((128,), value) for value in (1.0, 2.0, 3.0)], torch.zeros(3)
    with tw.simulate():
        total[(3,)](torch.tensor([part.data_ptr() for part in parts]), out)
        assert out.tolist() == [128, 256, 384]
        with pytest.raises(tw.HazardError, match=r"byte 512 of the tensor at 0x\w+ that argument table points to"):
            total[(1,)](torch.tensor([parts[0].data_ptr() + 4]), out)
        with pytest.raises(tw.HazardError, match="a pointer to no buffer"):
            total[(1,)](torch.tensor([1 << 45]), out)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_descriptors_from_the_host_and_from_scratch_memory(target):
    @triton.jit
    def double(source, y, rows):
        destination = tl.make_tensor_descriptor(y, [rows, 32], [32, 1], [16, 32])
        destination.store([tl.program_id(0) * 16, 0], 2 * source.load([tl.program_id(0) * 16, 0]))

    x, y = torch.randn(40, 32), torch.zeros(40, 32)
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    with tw.simulate(target):
        double[(3,)](TensorDescriptor.from_tensor(x, [16, 32]), y, 40)
    assert torch.equal(y, 2 * x)


def test_autotuning_takes_a_configuration_that_fits_and_remembers_nothing():
    @triton.autotune([triton.Config({"SIZE": size}) for size in (1, 2, 3)], key=[], cache_results=True)
    @triton.jit
    def note(out, SIZE: tl.constexpr):
        tl.static_assert(SIZE > 1)
        tl.atomic_add(out, SIZE)

    for seed, chosen in (0, 2), (2, 3):
        with tw.simulate(seed=seed):
            note[(1,)](out := torch.zeros(1, dtype=torch.int32))
        assert out.item() == note.best_config.kwargs["SIZE"] == chosen
    assert not note.cache


def test_gluon_and_our_own_kernels_share_a_simulation():
    @gluon.jit
    def count(out):
        i = gl.arange(0, 128, layout=gl.BlockedLayout([1], [32], [4], [0]))
        gl.store(out + i, i)

    @tw.kernel
    def negate(x):
        tw.store(x, (0,), -tw.load(x, (0,), (128,)))

    out = torch.zeros(128, dtype=torch.int32)
    with tw.simulate():
        count[(1,)](out)
        negate[1](out)
    assert torch.equal(out, -torch.arange(128, dtype=torch.int32))


def test_other_threads_and_later_code_keep_their_driver(monkeypatch):
    class Real:
        utils = "real"

    monkeypatch.setattr(triton.runtime.driver, "_active", real := Real())
    seen = []
    with tw.simulate(), tw.simulate("sm_80"):
        assert triton.runtime.driver.active.get_current_target().arch == 80
        thread = threading.Thread(target=lambda: seen.append(triton.runtime.driver.active.utils))
        thread.start()
        thread.join()
    assert seen == ["real"] and triton.runtime.driver.active is real
