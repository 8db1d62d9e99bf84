"""`tilewright-opt` answers a faulty command line or file with one message and a non-zero status."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from tilewright_dialect.errors import CompileError
from tilewright_lowering.opt import main
from tilewright_lowering.parsing import parse

VALID = "func.func @f() {\n  return\n}\n"
FAULTY = 'func.func @f() {\n  %a = "tile.block_id"() {axis = 3 : i64} : () -> i64\n  return\n}\n'


def opt(*arguments, stdin=b""):
    command = [sys.executable, "-m", "tilewright_lowering.opt", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--tile-verfy"], 2, "'tile-verfy' is neither an option nor a pass; did you mean 'tile-verify'?"),
        (["--nonsense"], 2, "'nonsense' is neither an option nor a pass; --help lists them"),
        (["--tile-verify=strict"], 2, "tile-verify takes no options"),
        (["--canonicalize=speed=11"], 2, "cannot use 'canonicalize{speed=11}': no such option speed"),
        (["--pass-pipeline"], 2, "--pass-pipeline needs a pipeline"),
        (["--pass-pipeline=builtin.module(cse"], 2, "lacks a ')'"),
        (["--pass-pipeline=cse}"], 2, "'}' closes nothing"),
        (["--pass-pipeline=gpu.module(tile-verify)"], 2, "move it out of gpu.module(...)"),
        (["--pass-pipeline=func.func(convert-gpu-to-nvvm)"], 2, "restricted to 'gpu.module'"),
        (["--tile-to-ptx", "--cse"], 2, "put it last"),
        (["--target=sm_75"], 2, "'sm_75' is not one of 'sm_80'"),
        (["a.mlir", "b.mlir"], 2, "there are 2 input files (a.mlir, b.mlir); give one"),
        (["missing.mlir"], 1, "cannot read missing.mlir: No such file"),
        (["."], 1, "cannot read .: Is a directory"),
    ],
)
def test_faulty_command_line(arguments, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == status
    assert message in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ML\xefR\x0d", "is not UTF-8 at byte 2"),
        (b"func.func @f(", "<stdin>:1:"),
        (b"module attributes {a.b = array<index: 1>} {}", "<stdin>:1:"),
        (b"module {" * 100_000, "the IR is nested too deeply"),
    ],
    ids=["bytecode", "truncated", "aborts the parser", "deeply nested"],
)
def test_faulty_text(content, message):
    result = opt(stdin=content)
    assert (result.returncode, result.stdout) == (1, b"")
    assert message in result.stderr.decode()
    assert len(result.stderr.splitlines()) <= 5


@pytest.mark.parametrize(("character", "name"), [("\xa0", "U+00A0 NO-BREAK SPACE"), ("\x1b", "U+001B")])
def test_a_character_that_cannot_be_seen_is_named(character, name):
    with pytest.raises(CompileError) as caught:
        parse(f'// \u00e9\nmodule attributes {{a.b = "\u00e9"}} {character}{{}}')
    assert (caught.value.where.line, caught.value.cause) == (2, f"unexpected character {name}")


def test_our_passes_are_given_only_verified_ir():
    result = opt("--tile-canonicalize", stdin=b"func.func @f(%a: i32) {\n%b = arith.addi %a, %a : i32\nreturn }")
    assert result.returncode == 1 and b"arith.addi is not allowed in a kernel" in result.stderr


def test_a_bom_and_crlf_read_as_clean_text(tmp_path):
    text = f"{VALID}// -----\n// expected-error @+2 {{{{no axis 3}}}}\n{FAULTY}"
    marked = text.replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / "marked.mlir").write_bytes(marked)
    flags = "--split-input-file", "--verify-diagnostics"
    for result in opt(tmp_path / "marked.mlir", *flags), opt(*flags, stdin=marked):
        assert (result.returncode, result.stderr) == (0, b"")
        assert b"func.func @f" in result.stdout


def test_a_failure_leaves_the_output_file_alone(tmp_path):
    (output := tmp_path / "out.mlir").write_text("earlier")
    assert opt("-o", output, stdin=FAULTY.encode()).returncode == 1
    assert output.read_text() == "earlier"


def test_an_output_that_cannot_be_written(tmp_path):
    result = opt("-o", tmp_path / "missing" / "out.mlir", stdin=VALID.encode())
    assert result.returncode == 1
    assert b"No such file or directory; give -o another path" in result.stderr
