"""Compiling without launching: what calls for a new variant, and what a built kernel offers."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.runtime import assembler
from tilewright_dialect.errors import SourceLine
from tilewright_lowering.support import toolkit


@tw.kernel(target="sm_90a", warps=1)
def scaled(x, SETTING: tw.Const, bias, out):
    tile = tw.load(x, (0, 0), (4, 8)) * 2
    tw.store(out, (0, 0), tile if bias is None else tile + bias)


def variant(x, setting=0):
    return scaled.compile(x, setting, None, tw.spec((4, 8), tw.float32))


def test_sizes_never_call_for_another_variant():
    whole = np.zeros((64, 64), np.float32)
    arrays = [whole[:5], whole[:, :7], whole[:1, :3], whole[:9, :1], whole[:0], np.zeros((3, 0), np.float32)]
    others = [torch.zeros(8, 12), torch.zeros(1, 1), torch.empty(8, 8, device="meta"), tw.spec((9, 4), np.float32)]
    assert all(variant(x) is variant(whole) for x in arrays + others)


def test_the_unit_axis_and_the_alignment_do():
    whole = np.zeros((64, 64), np.float32)
    variants = [variant(x) for x in (whole, whole.T, whole[:, 1:], whole[:, ::2])]
    assert len(set(variants)) == 4
    assert variant(tw.spec((8, 7), tw.float32)) is variants[2]
    assert variant(tw.spec((8, 8), tw.float32, strides=(1, 8))) is variants[1]


@dataclass(frozen=True)
class Setting:
    size: float


def test_constants_are_told_apart_by_type_as_well_as_value():
    x = tw.spec((4, 8), tw.float32)

    def times(factor):
        return lambda value: value * factor

    makers = [
        lambda: 1,
        lambda: 1.0,
        lambda: True,
        lambda: Setting(1),
        lambda: Setting(1.0),
        lambda: times(1),
        lambda: times(2),
    ]
    variants = [variant(x, make()) for make in makers]
    assert len(set(variants)) == len(makers)
    assert [variant(x, make()) for make in makers] == variants
    assert variant(x, (np.int64(1), torch.float16)) is variant(x, (1, np.float16)) is variant(x, (1, tw.float16))


def test_a_built_kernel_launches_with_or_without_its_constants(backend):
    x = np.arange(32, dtype=np.float32).reshape(4, 8)
    built = scaled.options(target=None).compile(x, "any", None, x.copy())
    for arguments in (lambda out: (x, "any", None, out), lambda out: (x, out)):
        out = np.zeros_like(x)
        backend.launch(built[1], *arguments(out))
        np.testing.assert_array_equal(out, 2 * x)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (lambda x, out: (x, 1, None, out), ValueError, "argument 'SETTING' was 0 when the kernel was compiled"),
        (lambda x, out: (x, 0, 2.0, out), ValueError, "argument 'bias' was None"),
        (lambda x, out: (x.view(np.int32), out), TypeError, "argument 'x' is .* built for a float32 tensor of rank 2"),
        (lambda x, out: (x.T, out), ValueError, "argument 'x' .* with stride 1 along axis 1"),
        (lambda x, out: (x[:, 1:], out), ValueError, "argument 'x' .* multiples of 16 bytes"),
        (lambda x, out: (x, x), ValueError, "argument 'out' is written, and shares elements with argument 'x'"),
    ],
)
def test_a_built_kernel_refuses_what_it_was_not_built_for(arguments, kind, message):
    x, out = np.zeros((2, 4, 8), np.float32)
    with tw.simulate(), pytest.raises(kind, match=message):
        variant(x)[1](*arguments(x, out))


def test_tile_ir_is_a_stored_format(backend):
    x, out = np.ones((4, 8), np.float32), np.zeros((4, 8), np.float32)
    built = scaled.compile(x, 0, 0.0, out)
    again = tw.compile_ir(built.ir("tile"), target="sm_90a")
    assert (again.ptx, again.ir("tile")) == (built.ptx, built.ir("tile"))
    backend.launch(tw.compile_ir(built.ir("tile"))[1], x, bias=0.5, out=out)
    assert (out == 2.5).all()


def test_malformed_ir_is_an_error_at_its_line():
    with pytest.raises(tw.CompileError, match=r"^mine\.mlir:2:"):
        tw.compile_ir("module {\n  nonsense\n}", target="sm_90a", name="mine.mlir")


def test_every_stage_can_be_read():
    built = variant(tw.spec((4, 8), tw.float32))
    assert "tile.load" in built.ir("tile") and "llvm.func" in built.ir("nvvm") and built.ir("ptx") == built.ptx
    assert ".target sm_90a" in built.ptx and built.cubin.startswith(b"\x7fELF")
    assert (built.threads, built.spill_bytes) == (32, 0) and 0 < built.registers <= 64
    with pytest.raises(ValueError, match="there is no stage 'llvm'; choose one of tile, "):
        built.ir("llvm")


def test_ptx_that_does_not_assemble_is_an_error_at_the_kernel():
    with pytest.raises(tw.CompileError, match=r"(?s)^k\.py:3:.*ptxas cannot assemble this kernel for sm_90a"):
        assembler.assemble(".version 8.7\n.target sm_90a\nnonsense", "sm_90a", SourceLine("k.py", 3))


def test_products_that_ptxas_serialises_for_want_of_registers_are_an_error():
    @tw.kernel(target="sm_90a", warps=4)
    def wide(a, b, out):
        totals = [tw.zeros((64, 256))] * 2  # each fits the registers, and both do not
        for k in range(0, a.shape[1], 16):
            y = tw.load(b, (0, k), (256, 16)).T
            totals = [tw.dot(tw.load(a, (64 * n, k), (64, 16)), y, total) for n, total in enumerate(totals)]
        tw.store(out, (0, 0), totals[0] + totals[1])

    built = wide.compile(*[tw.spec((256, 256), dtype) for dtype in (tw.float16, tw.float16, tw.float32)])
    with pytest.raises(tw.CompileError, match=r"(?s)serialized due to insufficient register.*more warps"):
        _ = built.cubin


def test_serialising_that_the_author_cannot_mend_is_a_warning(monkeypatch, tmp_path):
    note = "(C7515) Potential Performance Loss: wgmma.mma_async instructions are serialized due to non wgmma"
    (ptxas := tmp_path / "ptxas").write_text(f"#!/bin/sh\necho 'ptxas info    : {note}'\nprintf cubin > kernel.cubin\n")
    ptxas.chmod(0o755)
    monkeypatch.setattr("tilewright.runtime.storage.toolchain.ptxas_path", lambda: str(ptxas))
    with pytest.warns(RuntimeWarning, match="right but slow.*C7515") as caught:
        assert assembler.assemble("", "sm_90a", SourceLine("k.py", 3)).cubin == b"cubin"
    assert (caught[0].filename, caught[0].lineno) == ("k.py", 3)


def test_a_register_split_that_ptxas_drops_is_an_error():
    ptx = ".version 8.7\n.target sm_90a\n.visible .entry k() { setmaxnreg.dec.sync.aligned.u32 40; ret; }"
    with pytest.raises(tw.CompileError, match="C7508"):
        assembler.assemble(ptx, "sm_90a", SourceLine("k.py", 3))


def test_explain_reports_spills_and_does_without_ptxas(monkeypatch):
    def iterate(x):
        tile = tw.arange(32 * 288).to(tw.float32)
        for step in range(len(x)):
            tile = tile * tile + x[step]
        x[0] = tile.max()

    def built(warps):
        return tw.kernel(iterate, target="sm_90a", warps=warps).compile(tw.spec(16, tw.float32))

    cramped, roomy = built(1), built(16)
    assert f"spills:\n  a thread stores {cramped.spill_bytes} bytes" in cramped.explain()
    assert "spills" not in roomy.explain()
    monkeypatch.setattr(toolkit, "ptxas_path", lambda: None)
    assert "slow paths:" in (explanation := built(16).explain()) and "spills:\n  unknown" in explanation


def test_a_debug_build_may_lose_its_asynchronous_products():
    @tw.kernel(target="sm_90a", debug=True)
    def square(x, out):
        tile = tw.load(x, (0, 0), (64, 64))
        tw.store(out, (0, 0), tw.dot(tile, tile.T))

    built = square.compile(tw.spec((64, 64), tw.float16), tw.spec((64, 64), tw.float32))
    assert built.cubin.startswith(b"\x7fELF")
    disguised = built.ptx.replace(".extern .func", "/* not at the start of a line */ .extern .func")
    with pytest.raises(tw.CompileError, match="C7510"):
        assembler.assemble(disguised, "sm_90a", SourceLine("k.py", 3))


def test_defining_a_kernel_imports_nothing_heavy():
    script = (
        "import sys, tilewright as tw\n"
        "tw.kernel(lambda x, N=tw.cdiv(3, 2), T=tw.float16: None).options(warps=4)\n"
        "print(sorted({'mlir', 'torch', 'numpy', 'cuda.bindings'} & sys.modules.keys()))\n"
        "print([name for name in tw.__all__ if not hasattr(tw, name)])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n[]\n"
