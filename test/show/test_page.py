"""What `tilewright show` writes, read without a browser."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tilewright.show.memory import Arrangement
from tilewright.show.registers import Tiles
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_lowering.interface import STAGES


def text_of(element):
    return "".join(element.itertext())


def words(element):
    return " ".join(" ".join(element.itertext()).split())


def by_id(page, name):
    return page.root.find(f".//*[@id='{name}']")


def code_lines(page, name):
    return by_id(page, name).findall(".//*[@data-number]")


def code_from(page, source, stage):
    """The lines of a stage that are linked to the one line of source that has this text."""
    [place] = [line.get("data-place") for line in code_lines(page, "source") if source in text_of(line)]
    return "\n".join(text_of(line) for line in code_lines(page, stage) if place in line.get("data-at", "").split())


@pytest.mark.parametrize("stage", ["nvvm", "ptx"])
def test_a_listing_is_what_compile_emits(matmul, run, stage):
    emitted = run(matmul.path.parent, "compile", *matmul.inputs, "--emit", stage).stdout
    assert list(map(text_of, code_lines(matmul, stage))) == emitted.rstrip("\n").split("\n")


@pytest.mark.parametrize(
    ("stage", "loop", "load", "dot"),
    [
        ("tile", "scf.for", '"tile.load"', '"tile.dot"'),
        ("scheduled", "scf.for", '"tile.tma_load"', '"tile.wgmma"'),
        ("synced", "scf.for", '"tile.tma_load"', '"tile.wgmma"'),
        ("nvvm", "scf.for", "cp.async.bulk.tensor", "wgmma.mma_async"),
        ("ptx", "bra", "cp.async.bulk.tensor", "wgmma.mma_async"),
    ],
)
def test_code_is_linked_to_its_own_line(matmul, stage, loop, load, dot):
    assert loop in code_from(matmul, "for k in", stage)
    of_load, of_dot = code_from(matmul, "y = tw.load", stage), code_from(matmul, "tw.dot", stage)
    assert load in of_load and dot not in of_load
    assert dot in of_dot and load not in of_dot


def test_every_link_has_a_line_and_every_op_a_link(matmul, odd):
    for page in (matmul, odd):
        places = {line.get("data-place") for line in code_lines(page, "source")}
        links = [each.get(name, "") for each in page.root.iter() for name in ("data-at", "data-go")]
        assert set(" ".join(links).split()) == places - {None}
        assert all(line.get("data-at") for stage in STAGES[:3] for line in code_lines(page, stage))


@pytest.mark.parametrize("stage", STAGES)
def test_a_call_has_its_helpers_code_and_never_another_calls(odd, stage):
    assert "sqrt" in code_from(odd, "return tw.sqrt", stage)
    assert "sqrt" in code_from(odd, "tile = root(", stage)
    assert len(re.findall(r"\bmul", code_from(odd, "tile = halved(", stage))) == (stage in STAGES[:3])


def test_only_the_kernels_functions_are_shown(matmul):
    assert [line.get("data-number") for line in code_lines(matmul, "source")] == list(map(str, range(6, 14)))
    assert "host code" not in matmul.path.read_text()


def test_text_stays_text(odd):
    assert list(map(text_of, code_lines(odd, "source"))) == odd.lines
    assert [text_of(each) for each in by_id(odd, "source").iter("h2")] == [odd.inputs[0], *["show_helper.py"] * 2]
    assert all(odd.markup in words(by_id(odd, tab)) for tab in ("arguments", "sync", "memory"))
    assert len(list(odd.root.iter("script"))) == 1 and not list(odd.root.iter("img"))


def test_the_steps_are_those_of_explain(matmul):
    explanation = text_of(matmul.root.find(".//pre")).replace("matmul.py:", "line ")
    outline = explanation.partition("no hazard:")[2].partition("slow paths:")[0]
    assert "wgmma wait" in outline and "proxy fence" in outline
    assert "".join(text_of(by_id(matmul, "sync")).split()) == "".join(outline.replace(":", "").split())


def test_the_map_is_to_scale(matmul):
    used = int(re.search(r"shared memory, (\d+)", text_of(matmul.root.find(".//pre")))[1])
    a, b, *_ = (each.get("style") for each in by_id(matmul, "shared-map").findall(".//*[@class='region']"))
    assert f"left: 0.0%; width: {100 * 2 * 128 * 128 / used}%" in a and "--copies: 2;" in a
    assert f"left: {100 * 2 * 128 * 128 / used}%; width: {100 * 2 * 32 * 128 / used}%" in b


def test_blackwell_has_a_map_of_tensor_memory(matmul, page_of, tmp_path):
    page = page_of(tmp_path, str(matmul.path.with_suffix(".py")), *matmul.inputs[2:], "--target=sm_100a")
    assert re.search(r"\d+ of 512 columns .* accumulator 0 \d+ 128 x 32 float32", words(by_id(page, "tensor-map")))
    assert by_id(matmul, "tensor-map") is None


SCRATCH = """\
import tilewright as tw

@tw.kernel(warps=1)
def scratch(x, out):
    first = tw.shared((32, 32), tw.float32)
    tw.store(first, (0, 0), tw.load(x, (0, 0), (32, 32)))
    column = tw.load(first, (0, 0), (32, 1))
    second = tw.shared((32, 1), tw.float32)
    tw.store(second, (0, 0), column)
    tw.store(out, (0, 0), tw.load(second, (0, 0), (32, 1)))
"""


def test_shared_bytes_and_bank_conflicts_are_shown(page_of, tmp_path):
    (tmp_path / "scratch.py").write_text(SCRATCH)
    page = page_of(tmp_path, "scratch.py", "--target=sm_80", "--arg=x=f32[32,32]", "--arg=out=f32[32,1]")
    regions = [each.get("style") for each in page.root.findall(".//*[@class='region']")]
    assert [re.search(r"--track: (\d).*left: (.*?)%", each, re.DOTALL).groups() for each in regions] == [
        ("0", "0.0"),
        ("1", "0.0"),
    ]
    # The swizzle spreads a column of 32 words over 8 banks.
    assert "line 7 : 1 x ld.shared of 4 bytes, 3 extra passes" in words(by_id(page, "memory"))
    assert "line 6 : 8 x st.shared of 16 bytes, no bank conflicts" in words(by_id(page, "memory"))


@pytest.mark.parametrize(
    ("shape", "text", "copies"),
    [
        ((64, 112), "reg[2x1@1, 2x8@0, 14x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]", 1),
        ((3, 10, 50), "reg[2x1@2, 3x4@1, 3x1@0] lane[32x2@2] warp[4x1@1]", 1),
        ((48,), "reg[2x8@0] lane[4, 8x1@0] warp[2, 3x16@0]", 8),
    ],
)
def test_each_element_is_drawn_in_a_register_that_holds_it(shape, text, copies):
    tiles, coordinates = Tiles(shape, Layout.parse(text, len(shape))), np.indices(shape)
    warp, lane, register = (
        sum(np.array(shares)[at] for shares, at in zip(axes, coordinates, strict=True))
        for axes in tiles.holders.values()
    )
    np.testing.assert_array_equal(tiles.layout.table()[:, warp * 32 + lane, register], coordinates)
    assert tiles.copies == copies


@pytest.mark.parametrize(
    ("columns", "panel", "banks", "passes"),
    [
        (64, 128, [0, 4, 8, 12, 16, 20, 24, 28], 1),
        (32, 64, [0, 16, 4, 20, 8, 24, 12, 28], 1),
        (64, 0, [0] * 8, 8),
        (72, 0, [0, 4, 8, 12, 16, 20, 24, 28], 1),
        (32, 0, [0, 16] * 4, 4),
    ],
)
def test_the_banks_of_a_column(columns, panel, banks, passes):
    arrangement = Arrangement(SharedLayout((16, columns), 2, 1, panel))
    assert ([row[0].bank for row in arrangement.rows], arrangement.column_passes) == (banks, passes)
    drawn = {
        start + 16 * index: chunk
        for start, line in arrangement.lines.items()
        for index, chunk in enumerate(line)
        if chunk
    }
    assert drawn == {chunk.offset: chunk for row in arrangement.rows for chunk in row}


TILE_IR = """\
module attributes {tile.version = 1 : i64} {
  func.func @first(%x: memref<?xf32, strided<[1]>, 1>) {
    %at = "tile.block_id"() {axis = 0 : i64} : () -> i64 loc("notes.txt":1:1)
    %one = "tile.constant"() {value = 1.0 : f32} : () -> f32
    "tile.store"(%one, %x, %at) : (f32, memref<?xf32, strided<[1]>, 1>, i64) -> ()
    return
  }
}"""


def test_tile_ir_is_its_own_source_and_brings_in_no_other_kind_of_file(run, page_of, tmp_path):
    (tmp_path / "first.mlir").write_text(TILE_IR)
    (tmp_path / "notes.txt").write_text("private\n")
    page = page_of(tmp_path, "first.mlir", "--target=sm_80")
    assert list(map(text_of, code_lines(page, "source"))) == [*TILE_IR.split("\n"), "# this line could not be read"]
    assert "st.global" in code_from(page, '"tile.store"', "ptx")
    assert run(tmp_path, "show", *page.inputs, "-o", "-").stdout_bytes == page.path.read_bytes()


def test_a_fault_is_one_message_and_writes_nothing(matmul, run, tmp_path):
    source = matmul.path.with_suffix(".py").read_text().replace(".to(c.dtype)", "")
    (tmp_path / "matmul.py").write_text(source)
    result = run(tmp_path, "show", *matmul.inputs)
    assert result.exit_code == 1 and result.stderr.startswith("matmul.py:13:") and not result.stdout
    result = run(tmp_path, "show", *matmul.inputs, "-o", "./matmul.py")
    assert result.exit_code == 2 and "is the kernel's own file" in result.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "matmul.py"] and (tmp_path / "matmul.py").read_text() == source


def test_other_commands_do_not_import_the_templating_library():
    check = "import sys, tilewright.cli; assert not {'jinja2', 'tilewright.show'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
