"""`built.save` and `tw.Built.load`."""

import json
import math
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.runtime import assembler
from tilewright.runtime.arrays.arguments import Array

# `scale` below, as format 1 was first written. Never write it again: every later version must load it, or refuse it.
SAMPLE = Path(__file__).parent / "Inputs" / "format_1.twk"
MATRIX = tw.spec((32, 64), tw.float16)


@tw.kernel(target="sm_90a")
def scale(x, bias, out, factor=2.0, SHAPE: tw.Const = (16, 64), TYPE: tw.Const = tw.float32, FINISH: tw.Const = abs):
    at = (tw.block_id(0) * SHAPE[0], 0)
    buffer = tw.shared(SHAPE, x.dtype)
    tw.copy(x, at, buffer)
    tile = tw.load(buffer, (0, 0), SHAPE).to(TYPE) * factor
    tw.store(out, at, FINISH(tile if bias is None else tile + bias).to(out.dtype))


@pytest.fixture
def reloaded(tmp_path):
    return lambda built: built.save(tmp_path / "k.twk") or tw.Built.load(str(tmp_path / "k.twk"))


def test_the_stored_sample_runs(backend, rng):
    if type(backend).__name__ == "Gpu" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the sample is for sm_90a")
    x = rng.integers(-9, 9, (30, 64)).astype(np.float16)
    out = np.zeros_like(x)
    backend.launch(tw.Built.load(SAMPLE)[lambda SHAPE: tw.cdiv(30, SHAPE[0])], x, None, out, TYPE=np.float32)
    assert (out == abs(2 * x)).all()


def test_all_of_a_kernel_comes_back(reloaded, tmp_path):
    built = scale.options(cluster=2, pdl=True).compile(MATRIX, 1.0, MATRIX, 3.0)
    loaded = reloaded(built)
    for read in "ptx", "cubin", "target", "registers", "spill_bytes", "threads", "shared_bytes":
        assert getattr(loaded, read) == getattr(built, read)
    assert loaded._program.compiled == built._program.compiled and loaded.ir() == built.ir()
    loaded.save(tmp_path / "again.twk")
    assert (tmp_path / "again.twk").read_bytes() == (tmp_path / "k.twk").read_bytes()
    with pytest.raises(ValueError, match=r"a saved kernel has no 'nvvm' IR; get it from tw\.compile_ir"):
        loaded.ir("nvvm")


def test_a_loaded_kernel_checks_its_arguments():
    loaded, x = tw.Built.load(SAMPLE), np.zeros((32, 64), np.float16)
    for arguments, message in [
        ({"SHAPE": (8, 64)}, r"argument 'SHAPE' was \(16, 64\)"),
        ({"bias": 1.0}, "argument 'bias' was None"),
        ({"FINISH": abs}, "which a saved kernel cannot compare; leave it out"),
        ({"x": x.T}, "with stride 1 along axis 1"),
    ]:
        with tw.simulate(), pytest.raises(ValueError, match=message):
            loaded[1](**{"x": x, "out": x.copy()} | arguments)


def test_constants_and_a_tensor_passed_twice(reloaded):
    @tw.kernel
    def bump(x, out, SETTING: tw.Const):
        tw.store(out, (0,), tw.load(x, (0,), (4,)) + 1)

    x, setting = np.zeros(4, np.int32), (-math.inf, -0.0, True, 1 << 70, 'a"\n\u00e9', None, (tw.int8,))
    with tw.simulate():
        loaded = reloaded(bump.compile(x, x, setting))
        loaded[1](x, x, setting)
        with pytest.raises(ValueError, match="one array as both 'x' and 'out'"):
            loaded[1](x, x.copy())
    assert (x == 1).all()


def test_it_launches_with_no_mlir_and_no_ptxas():
    script = f"""
import sys, subprocess
sys.modules.update(dict.fromkeys(["mlir", "llvm", "cuda.pathfinder", "torch", "click", "tqdm", "jinja2"]))
import numpy as np, tilewright as tw
subprocess.Popen = None
x = np.full((32, 64), -3, np.float16)
built, out = tw.Built.load({str(SAMPLE)!r}), np.zeros_like(x)
with tw.simulate():
    built[2](x, None, out)
print(built.cubin[1:4].decode(), out.min(), out.max())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "ELF 6.0 6.0\n"


@pytest.mark.gpu
def test_it_launches_on_a_gpu_with_no_mlir_and_no_ptxas(tmp_path):
    scale.options(target=None).compile(MATRIX, None, MATRIX).save(tmp_path / "k.twk")
    script = """
import sys, subprocess, torch
x = torch.full((32, 64), -3, dtype=torch.float16, device="cuda")
sys.modules.update(dict.fromkeys(["mlir", "llvm", "click", "tqdm", "jinja2"]))
import tilewright as tw
subprocess.Popen = None
built, out = tw.Built.load(sys.argv[1]), torch.zeros_like(x)
built[2](x, None, out)
built[2](out, None, x)
print(x.unique().tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "k.twk"], text=True) == "[12.0]\n"


@pytest.mark.parametrize(("target", "start"), [("sm_90a", "the cubin"), ("sm_80", "//")])
def test_the_driver_gets_the_cubin_or_for_a_later_gpu_the_ptx(fake, reloaded, monkeypatch, target, start):
    monkeypatch.setattr(assembler, "assemble", lambda ptx, *_, **__: assembler.Assembly(b"the cubin", 0, 0))
    loaded = reloaded(scale.options(target=target).compile(MATRIX, None, MATRIX))
    monkeypatch.setattr(assembler, "assemble", None)
    loaded[2](*(Array((32, 64), (64, 1), "float16", address, 0) for address in (0x1000, 0x9000)), factor=2.0)
    assert fake.launches[0].ptx.startswith(start)


@pytest.mark.gpu
def test_code_for_an_earlier_gpu_runs(reloaded):
    x = torch.full((32, 64), -3, dtype=torch.float16, device="cuda")
    reloaded(scale.options(target="sm_80").compile(x, None, out := torch.zeros_like(x)))[2](x, None, out)
    assert (out == 6).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "more": 1}, "is a kernel in format 3, and this Tilewright reads formats 1 to 2"),
        ({"positional": "7"}, "'positional' is malformed"),
        ({"more": 1}, "'more' is not a known field"),
        ({"aliases": [{"name": "x"}]}, "'value' is missing"),
        ({"target": "sm_1"}, "not a known target"),
        ({"parameters": []}, "contradicts itself"),
        ({"constants": [{"name": "TYPE", "value": {"pickle": ""}}]}, "a constant is malformed"),
    ],
)
def test_a_faulty_manifest(tmp_path, change, message):
    with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(tmp_path / "k.twk", "w") as changed:
        for name in sample.namelist():
            data = sample.read(name)
            changed.writestr(name, json.dumps(json.loads(data) | change) if name == "manifest.json" else data)
    with pytest.raises(ValueError, match=f"k.twk .*{message}"):
        tw.Built.load(tmp_path / "k.twk")


def test_damage_is_refused_or_harmless(tmp_path):
    whole, sound, path, refused = SAMPLE.read_bytes(), tw.Built.load(SAMPLE), tmp_path / "k.twk", 0
    places = [*range(0, len(whole), 97), *range(len(whole) - 250, len(whole))]
    for data in b"", whole[:-30], *(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in places):
        path.write_bytes(data)
        try:
            loaded = tw.Built.load(path)
        except ValueError as error:
            refused += "k.twk is not a sound saved kernel" in str(error)
        else:
            assert (loaded._program.compiled, loaded.cubin) == (sound._program.compiled, sound.cubin)
    assert refused > len(places) / 2
