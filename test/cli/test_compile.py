"""`tilewright compile`."""

import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import tilewright as tw
from tilewright.cli import main

SOURCE = """\
import tilewright as tw

print("loaded")


def double(x):
    return x * 2


@tw.kernel
def scale(x, bias, factor, SIZE: tw.Const = 8, TYPE: tw.Const = tw.float32, FINISH: tw.Const = abs):
    tile = tw.load(x, (0, 0), (SIZE, SIZE)).to(TYPE) * factor
    tw.store(x, (0, 0), FINISH(tile if bias is None else tile + bias).to(x.dtype))


if __name__ == "__main__":
    raise SystemExit("the host code ran")
"""
ARGS = "--target sm_90a --arg x=f16[64,64] --arg bias=none --arg factor=0.5"


@pytest.fixture
def run(own_folder):
    Path("k.py").write_text(SOURCE)
    return lambda line: CliRunner().invoke(main, ["compile", *line.split()], catch_exceptions=False)


def test_the_default_output_is_ptx_and_nothing_else(run):
    result = run(f"k.py {ARGS}")
    assert (result.exit_code, result.stderr) == (0, "loaded\n")
    assert ".target sm_90a" in result.stdout and ".entry scale" in result.stdout and "loaded" not in result.stdout


def test_arguments_and_constants_reach_the_kernel(run):
    options = (
        "--arg x=bf16[8,8]:[1,8] --arg bias=3 --arg factor=2 --const SIZE=16 --const TYPE=i32 --const FINISH=double"
    )
    text = run(f"k.py {options} --emit tile").stdout
    assert "memref<?x?xbf16, strided<[1, ?]>, 1>" in text and "tensor<16x16xi32>" in text and "tile.abs" not in text


def test_tile_ir_compiles_to_what_its_source_does(run):
    assert run(f"k.py {ARGS} --emit tile -o k.mlir").exit_code == 0
    assert run("k.mlir --target sm_90a").stdout == run(f"k.py {ARGS}").stdout
    assert run("k.mlir --target sm_80 --emit cubin -o k.cubin").exit_code == 0
    assert Path("k.cubin").read_bytes().startswith(b"\x7fELF")


def test_the_output_s_name_says_what_it_holds(run):
    for name in ("k.cubin", "k.twk", "k.mlir", "k.c", "k.out"):
        assert run(f"k.py {ARGS} -o {name}").exit_code == 0
    assert Path("k.cubin").read_bytes().startswith(b"\x7fELF") and "k_launch" in Path("k.h").read_text()
    assert tw.Built.load("k.twk").ptx == Path("k.out").read_text() == run("k.twk").stdout == run("k.mlir").stdout
    assert ".target sm_80" in run("k.twk --target sm_80").stdout
    assert "llvm.func" in run("k.twk --emit nvvm").stdout


def test_a_kernel_is_found_under_its_decorators_with_its_first_configuration(run):
    decorators = '@custom_op\n@tw.autotune([tw.Config({"SIZE": 24}, warps=2), {"SIZE": 32}])\n@tw.kernel'
    Path("k.py").write_text(
        "from tilewright.integrations.torch import custom_op\n" + SOURCE.replace("@tw.kernel", decorators)
    )
    text = run(f"k.py {ARGS} --emit tile").stdout
    assert "tensor<24x24xf32>" in text and "tile.warps = 2" in text
    assert "tensor<16x16xf32>" in run(f"k.py {ARGS} --const SIZE=16 --emit tile").stdout


def test_explain_replaces_the_default_output(run):
    alone, beside = run(f"k.py {ARGS} --explain"), run(f"k.py {ARGS} --explain --emit ptx")
    assert alone.stdout.strip() and ".entry" not in alone.stdout
    assert ".entry" in beside.stdout and alone.stdout in beside.stderr


def test_a_byte_order_mark_and_crlf_change_nothing(run):
    clean = run(f"k.py {ARGS} --emit tile").stdout
    Path("k.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    Path("k.mlir").write_text(clean, encoding="utf-8-sig", newline="\r\n")
    assert run(f"k.py {ARGS} --emit tile").stdout == run("k.mlir --emit tile").stdout == clean


def test_an_extension_in_capitals(run):
    Path("K.PY").write_text(SOURCE)
    assert ".entry scale" in run(f"K.PY {ARGS}").stdout


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda *_: os._exit(134), "status 134"),
        (lambda *_: os._exit(0), "status 0"),
        (lambda *_: len(0), "TypeError at"),
    ],
)
def test_a_fault_in_the_compiler_is_one_message_too(run, monkeypatch, fault, cause):
    monkeypatch.setattr("tilewright_lowering.pipeline.compile_module", fault)
    result = run(f"k.py {ARGS} -o k.ptx")
    assert result.exit_code == 1 and not Path("k.ptx").exists()
    assert "k.py: internal error in the compiler" in result.stderr and cause in result.stderr


@pytest.mark.parametrize(
    ("line", "content", "message"),
    [
        ("absent.py", None, "'absent.py' does not exist"),
        ("bad.txt", b"", "is not a .py, a .mlir or a .twk file"),
        ("bad.py", b"", "bad.py has no kernel"),
        ("bad.py", b"\ndef f(:\n", "bad.py:2: invalid syntax"),
        ("bad.py", SOURCE.encode("utf-16"), "bad.py is UTF-16; save it as UTF-8"),
        ("bad.py", SOURCE.encode() + b"# caf\xe9", f"bad.py is not UTF-8 at byte {len(SOURCE) + 5}"),
        ("bad.mlir", "module {}".encode("utf-16"), "bad.mlir is UTF-16"),
        ("bad.mlir", "module {}".encode("utf-16-le"), "it has a zero byte, as a binary or UTF-16 file does"),
        ("bad.mlir", b"module {\n  func.func @f(\n", "check that the file is whole"),
        ("bad.py", b"\nimport absent_module\n", "bad.py:2: running the file raised ModuleNotFoundError"),
        ("bad.py", b"raise SystemExit(0)", "bad.py:1: running the file raised SystemExit"),
        (
            "bad.py",
            (SOURCE + "other = tw.kernel(double)").encode(),
            "several kernels; give --kernel one of scale, other",
        ),
        ("bad.mlir", b"\xff", "bad.mlir is not UTF-8 at byte 0"),
        ("bad.mlir", b"\n}", "bad.mlir:2:1: error: the IR is malformed"),
        ("bad.mlir", b"", "bad.mlir:1:"),
        ("bad.mlir", b'module {\n} loc("\\E9.py":1:1)', "bad.mlir:2:1: error: the IR is malformed"),
        ("bad.twk", b"PK", "bad.twk is not a sound saved kernel"),
        ("bad.ptx", b"", "run PTX with `tilewright check`"),
        (f"k.py {ARGS} -o ./k.py", None, "is the kernel's own file"),
        ("bad.mlir --arg x=1", b"", "leave out --kernel, --arg and --const"),
        ("k.py --kernel shift", None, "no kernel 'shift'; give --kernel one of scale"),
        ("k.py", None, "is not given 'x', 'bias', 'factor'"),
        ("k.py --arg x", None, "--arg x: give each parameter once, as NAME=VALUE"),
        ("k.py --arg x=f80[4]", None, "'f80' is not a dtype"),
        ("k.py --arg x=f16(4)", None, "write a tensor as f16[512,512]"),
        ("k.py --arg x=f16[4,4]:[1]", None, "each with a stride"),
        (f"k.py {ARGS} --const SIZE=0", None, "k.py:12:12: error: a tile's extent is out of range"),
        (f"k.py {ARGS} --const SIZE=[8]", None, "argument 'SIZE' is or holds a list"),
        (f"k.py {ARGS} --arg SIZE=f32[8]", None, "argument 'SIZE' is or holds a tensor"),
        (f"k.py {ARGS} -o absent/k.ptx", None, "cannot write absent/k.ptx"),
    ],
)
def test_bad_input_gets_one_message(run, line, content, message):
    if content is not None:
        Path(line.split()[0]).write_bytes(content)
    result = run(line)
    assert result.exit_code != 0 and result.stdout == ""
    assert message in result.stderr and result.stderr.lower().count("error:") == 1


@pytest.mark.parametrize("stage", ["scheduled", "synced", "nvgpu", "nvvm"])
def test_later_stages_are_refused_as_such(run, stage):
    assert run(f"k.py {ARGS} --emit {stage} -o k.mlir").exit_code == 0
    assert "error: this IR is from a later stage than 'tile'" in run("k.mlir").stderr


def test_names_that_are_not_utf_8(run):
    kernel, stored = (os.fsdecode(b"caf\xe9" + suffix) for suffix in (b".py", b".mlir"))
    Path(kernel).write_text(SOURCE)
    assert run(f"{kernel} {ARGS} --emit tile -o {stored}").exit_code == 0
    assert run(f"{stored} --emit cubin -o k.cubin").exit_code == 0
    assert r"caf\udce9.py:12" in run(f"{kernel} {ARGS} --explain").stdout
    assert "12 |     tile = tw.load(" in run(f"{kernel} {ARGS} --const SIZE=0").stderr
    Path(stored).write_text("nonsense")
    assert "1 | nonsense" in run(stored).stderr
