"""`tilewright check` on Tilewright's own kernels."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tilewright.cli import main

SOURCE = """\
import tilewright as tw


@tw.kernel
def scale(x, out, factor, ROWS: tw.Const = 2):
    first = tw.block_id(0) * 2
    tw.store(out, (first, 0), tw.load(x, (first, 0), (ROWS, 8)) * factor + first)


@tw.kernel
def hinted(out, start):
    for i in tw.tiles(3):
        out[i] = tw.multiple_of(start, 4)
"""
FIRST = np.float32([[0], [0], [2], [2]])
SCALE = "k.py --kernel scale --arg out=f32[4,8] --arg factor=3"


@pytest.fixture
def run(own_folder):
    Path("k.py").write_text(SOURCE)
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_a_sound_kernel_is_clean_and_its_results_are_saved_by_name(run):
    result = run(f"check {SCALE} --arg x=f32[4,8]:[1,4] --grid 2 --target sm_80 --save .")
    assert (result.exit_code, result.stdout) == (0, "no hazards\n")
    np.testing.assert_array_equal(np.load("out.npy"), np.arange(32).reshape(8, 4).T * 3 + FIRST)


def test_a_race_names_the_argument_and_the_line(run):
    result = run(f"check {SCALE} --arg x=f32[4,8] --grid 2 --const ROWS=3 --json")
    [hazard, *_] = json.loads(result.stdout)["hazards"]
    assert (result.exit_code, hazard["kind"]) == (1, "race")
    assert "argument 'out'" in hazard["message"] and "k.py:7" in hazard["message"]


@pytest.mark.parametrize("file", ["k.twk", "k.mlir"])
def test_a_stored_kernel_takes_arrays_from_files(run, file):
    np.save("x.npy", x := np.linspace(-1, 1, 32, dtype=np.float32).reshape(4, 8))
    assert run(f"compile {SCALE} --arg x=x.npy -o {file}").exit_code == 0
    assert run(f"check {file} --arg x=x.npy --arg out=f32[4,8] --arg factor=2 --grid 2 --save .").exit_code == 0
    np.testing.assert_array_equal(np.load("out.npy"), x * 2 + FIRST)


def test_a_loop_of_tiles_needs_no_grid_and_hints_are_checked(run):
    statuses = [run(f"check k.py --kernel hinted --arg out=s64[3] --arg start={start}").exit_code for start in (8, 6)]
    assert statuses == [0, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SCALE} --arg x=f32[4,8]", "has no tw.tiles loop; give --grid"),
        (f"{SCALE} --arg x=f32[4,8] --grid 0", "nothing was checked"),
        (f"{SCALE} --arg x=f32[4,8] --grid 1 --block 128", "--block is for PTX"),
        (f"{SCALE} --arg x=f32[65536,65536] --grid 1", "argument 'x': the buffer has"),
        (f"{SCALE} --arg x=absent.npy --grid 1", "--arg x=absent.npy: cannot load it"),
        (f"{SCALE} --arg x=f32[4] --grid 1", "k.py:7:31: error: the access does not match"),
        ("k.py --kernel scale --arg x=f32[4,8] --arg out=f32[4,8]:[0,1] --arg factor=3 --grid 1", "repeat elements"),
        ("k.py --grid 1", "several kernels"),
    ],
)
def test_what_cannot_run_is_not_taken_for_a_hazard(run, line, message):
    result = run(f"check {line}")
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.replace(b"}", b" "), "its header is damaged"),
        (lambda data: data[:-9], "it is shorter than its header says"),
        (lambda data: b"1, 2, 3, 4", "the magic string is not correct"),
    ],
)
def test_a_damaged_array(own_folder, damage, cause):
    np.save(path := Path("x.npy"), np.zeros(64, np.float32))
    path.write_bytes(damage(path.read_bytes()))
    Path("k.py").touch()
    result = CliRunner().invoke(main, ["check", "k.py", "--arg", "x=x.npy"], catch_exceptions=False)
    assert result.exit_code == 2 and f"x.npy: cannot load it ({cause}" in result.stderr
