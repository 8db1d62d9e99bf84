"""The page in a real browser, with a real mouse and keyboard."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parent))

from chromium import Chromium

PROGRAM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(PROGRAM is None and not os.environ.get("CI"), reason="needs chromium on the PATH")
VISITS = itertools.count()  # a new query makes the browser load the page afresh
NUMBER = "Number(it.dataset.number)"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    assert PROGRAM, "CI must test the page in a browser; install chromium, as .ci/run does"
    browser = Chromium(PROGRAM, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def visit(chromium):
    """Opens a page. It must log nothing, and fetch nothing but itself."""

    def open_page(page, address=""):
        chromium.open(f"{page.path.as_uri()}?{next(VISITS)}{address}")
        return chromium

    yield open_page
    assert chromium.seen("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert len(chromium.seen("Network.requestWillBeSent")) == 1


def test_a_line_is_followed_through_the_tabs_and_back(visit, matmul):
    page = visit(matmul)
    assert page.each("section", "it.id") == ["overview"]
    page.click('#source [data-number="12"]')
    page.click("[aria-controls=ptx]")
    chosen = page.each("#ptx .chosen")
    assert any("wgmma.mma_async" in line for line in chosen) and not any("cp.async" in line for line in chosen)
    assert page.each("[aria-controls=ptx] small") == [str(len(chosen))]
    assert page.each('#source [data-number="12"]', "it.dataset.count") == [str(len(chosen))]
    in_view = "it.getBoundingClientRect().top > 0 && it.getBoundingClientRect().bottom < innerHeight"
    assert page.each(".current", NUMBER) > [100] and page.each(".current", in_view) == [True]

    page.click("#only")
    assert page.each("#ptx .code > div") == chosen
    page.press("Escape")
    [line] = [n for n, text in enumerate(page.each("#ptx code"), 1) if "stmatrix" in text][:1]
    page.click(f'#ptx [data-number="{line}"] code')
    assert page.each("#source .chosen", NUMBER) == [13]

    for key in "kkk":  # to the first load, which has a fast and a slow path
        page.press(key)
    first = page.each(".current", NUMBER)
    page.press("n")
    assert page.each(".current", NUMBER) > first and page.each(".current", in_view) == [True]
    page.press("[")
    page = visit(matmul, page.value("location.hash"))
    assert (page.each("section", "it.id"), page.each("#source .chosen", NUMBER)) == (["nvvm"], [10])


def test_the_pictures_answer_the_mouse(visit, matmul):
    page = visit(matmul, "#/registers")
    assert page.each(".tiles h2")[0].startswith("128 × 32")  # noqa: RUF001
    page.point(".tiles canvas", across=11.5 / 32, down=25.5 / 128)
    # In a wgmma accumulator, a warp has 16 rows; a lane has rows l // 4 and 8 more, and 2 columns of each 8.
    assert page.each(".tiles output")[0] == "[25, 11] is in thread 37 (warp 1, lane 5), register 7"
    assert page.each(".tiles:first-child .held") == ["5"] * 8
    picture = page.each("canvas", "it.toDataURL()")[0]
    page.click("[data-by=register]")
    assert page.each(".tiles:first-child .held") == ["0", "1", "4", "5", "2", "3", "6", "7"]
    assert page.each("canvas", "it.toDataURL()")[0] != picture

    page.click("[aria-controls=memory]")
    page.point(".logical [data-column='2']")
    picked = page.each(".banks:has(.dimmed) .physical .chunk:not(.dimmed)", "it.cellIndex - 1")
    assert picked == [2 ^ row for row in range(8)]


def test_stepping_reaches_every_instruction_of_a_line(visit, matmul):
    page = visit(matmul, "#/ptx")
    page.click('#source [data-number="12"]')
    chosen, in_view = page.each("#ptx .chosen", NUMBER), "it.getBoundingClientRect().bottom < innerHeight"
    for key, expected in (("n", chosen[1:] + chosen[:1]), ("p", chosen[::-1])):
        for number in expected:
            page.press(key)
            assert page.each(".current", f"[{NUMBER}, {in_view}]") == [[number, True]]

    mmas = page.each('#ptx [data-kind="wgmma.mma_async"]', NUMBER)
    position = page.each("#mix button").index(f"wgmma.mma_async {len(mmas)}")
    for number in mmas[:2]:
        page.click(f"#mix button:nth-child({position + 1})")
        assert page.each(".current", NUMBER) == [number]


def test_a_wait_of_the_compilers_ring_names_the_accesses_on_both_sides(visit, matmul):
    page = visit(matmul, "#/sync")
    clauses = "[...it.querySelectorAll('p')].map(p => [...p.children].map(part => part.textContent).join(' '))"
    steps = dict(zip(page.each(".step > b"), page.each(".step", clauses), strict=True))
    assert steps["mbarrier wait"] == ["after a copy writes 'b' line 11", "before an MMA reads 'b' line 12"]
    assert ["after an MMA reads 'b' line 12", "before a copy writes 'b' line 11"] in page.each(".step", clauses)


def test_threads_and_warps_are_the_blocks(visit, roles):
    page = visit(roles)
    assert page.each("#roles td:nth-child(-n+2)") == ["warps 0 to 1", "0 to 63", "warps 2 to 3", "64 to 127"]
    page.click("[aria-controls=registers]")
    page.click('#source [data-number="13"]')
    assert "In warps 2 to 3," in page.each(".tiles.chosen p")[0]
    page.point(".tiles.chosen canvas", across=0.5 / 16, down=1.5 / 16)
    assert page.each(".tiles.chosen output")[0].startswith("[1, 0] is in thread 68 (warp 2, lane 4), register 0")


def test_each_fallback_is_marked_on_its_own_line(visit, matmul):
    page = visit(matmul)
    marks = page.each("#source .flag.fallback", "[Number(it.parentElement.dataset.number), it.title.slice(0, 17)]")
    assert marks == [[10, "Fallback: for 'a'"], [11, "Fallback: for 'b'"], [13, "Fallback: for 'c'"]]
    page.click(".remark.fallback a")
    assert page.each("#source .chosen", NUMBER) == [10]


def test_a_missed_optimisation_has_its_cause_and_remedy_on_lines_of_their_own(visit, roles):
    page = visit(roles)
    page.click(".remark.missed a")
    [line], [flag] = page.each("#source .chosen"), page.each("#source .chosen .flag.missed", "it.title")
    [summary], (cause, remedy) = page.each(".missed.chosen p > :first-child"), page.each(".missed.chosen dd")
    assert "tw.exp" in line and flag == f"Missed: {summary}"
    assert f"{summary}\n    cause:  {cause}\n    remedy: {remedy}" in page.value(
        "document.querySelector('pre').textContent"
    )
    tops = page.each(".missed.chosen :is(p, dd)", "it.getBoundingClientRect().top")
    assert tops[0] < tops[1] < tops[2]


def test_atomics_on_shared_memory_are_listed(visit, roles):
    page = visit(roles, "#/memory")
    page.click('#source [data-number="13"]')
    assert any(each.startswith("line 13: 4 x shared atomic add of 4 bytes, ") for each in page.each(".access.chosen"))


def test_the_overview_names_an_mma_that_works_on_registers(visit, roles):
    page = visit(roles)
    assert {"mma.sync", "shared atomic add"} < set(page.each("#roles td:nth-child(3)")[1].split(", "))
    assert page.each("#mmas td") == ["mma.sync", "16 × 16 × 16", "float16 in registers", "line 13"]  # noqa: RUF001


def test_a_span_of_the_timeline_leads_to_its_line(visit, profiled):
    page = visit(profiled)
    assert page.each("section", "it.id") == ["timeline"]
    [tracks] = page.each("canvas", "JSON.parse(it.dataset.blocks)[0].tracks")
    [number] = page.each("[data-name=wgmma]", "Number(it.dataset.phases)")
    phases, edges = tracks[0]["phases"], tracks[0]["edges"]
    start, end = max(
        (span for phase, *span in zip(phases, edges, edges[1:], strict=False) if phase == number), key=np.ptp
    )
    whole, before = max(track["edges"][-1] for track in tracks), page.each("canvas", "it.toDataURL()")
    page.click("canvas", across=(start + end) / 2 / whole, down=0.25)
    assert page.each("output") == [f"wgmma, {end - start:,} cycles, line 12"]
    assert page.each("#source .chosen", NUMBER) == [12]
    followed = page.each("canvas", "it.toDataURL()")
    page.click("[aria-label='Zoom in']")
    assert before != followed != page.each("canvas", "it.toDataURL()")


def test_text_stays_text_once_it_is_coloured(visit, odd):
    page = visit(odd)
    assert "with" in page.each("#source .keyword")
    assert page.each("#source .code code") == odd.lines
    for tab in page.each("[role=tab]", "it.getAttribute('aria-controls')"):
        page.click(f"[aria-controls={tab}]")
        assert page.each("section", "it.id") == [tab]
    assert page.value("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 1]
