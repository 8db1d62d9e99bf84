"""A fault in the compiler reaches the author as one message at a line of the kernel."""

import pytest
from mlir import ir

import tilewright as tw
from tilewright_dialect.targets import TARGETS
from tilewright_lowering import pipeline
from tilewright_lowering.interface import Options

# sm_80 has no such instruction, and LLVM's answer to that is to end the process.
UNSELECTABLE = """
gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  llvm.func @k() attributes {nvvm.kernel} {
    llvm.call_intrinsic "llvm.nvvm.wgmma.fence.sync.aligned"() : () -> ()
    llvm.return
  }
} loc("kernel.py":7:1)
"""


def sums(x, out):
    tile = tw.load(x, (0, 0), (32, 64))
    total = tw.sum(tile, 0)  # here
    tw.store(out, (0,), total)


@pytest.mark.parametrize(
    ("function", "step"),
    [
        ("transforms.layouts.insert_scratch_buffers.one_per_warp", "tile-insert-scratch-buffers"),
        ("patterns.memory.loads_stores.planned_addresses", "convert-tile-to-nvgpu"),
    ],
)
def test_an_exception_names_the_line_that_was_being_compiled(refusal, monkeypatch, function, step):
    monkeypatch.setattr(f"tilewright_lowering.{function}", lambda *_: [].pop())
    text = refusal(tw.kernel(sums), tw.spec((32, 64), tw.float32), tw.spec(64, tw.float32))
    assert text.startswith(f"internal error in pass '{step}' | IndexError at test_internal_errors.py:")
    assert "a fault in Tilewright, not in the kernel" in text and "tilewright doctor" in text


def test_invalid_ir_is_one_line_without_the_ir(monkeypatch):
    @tw.kernel
    def count(out, n):
        total = tw.zeros((64,))
        for _ in range(n):
            total += 1
        tw.store(out, (0,), total)

    def spoil(kernel):
        [loop] = [op for op in kernel.regions[0].blocks[0] if op.name == "scf.for"]
        loop.result.set_type(ir.F32Type.get())

    monkeypatch.setattr("tilewright_lowering.transforms.layouts.assign_layouts.remove_dead_code", spoil)
    with pytest.raises(tw.CompileError, match="internal error in pass 'tile-assign-layouts'") as caught:
        count.options(target="sm_90a").compile(tw.spec(64, tw.float32), 3)
    assert "for _ in range(n)" in str(caught.value)
    assert "different type" in caught.value.cause and "tile.add" not in caught.value.cause


def test_the_process_outlives_an_abort_in_llvm():
    module = ir.Module.parse(UNSELECTABLE, ir.Context())
    with pytest.raises(tw.CompileError, match=r"(?s)^kernel.py:7:1: error: internal error.*LLVM ERROR: Cannot select"):
        pipeline.run_passes(module, pipeline.PIPELINES["ptx"][-1:], Options(TARGETS["sm_80"]))
    assert ".entry" in tw.kernel(sums, target="sm_80").compile(tw.spec((32, 64), tw.int32), tw.spec(64, tw.int64)).ptx
