"""The page in a real browser, with a real mouse and keyboard."""

import itertools
import os
import shutil
import sys
from pathlib import Path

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


def test_a_line_is_followed_through_the_tabs_and_back(visit, product):
    page = visit(product)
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
    page = visit(product, page.value("location.hash"))
    assert (page.each("section", "it.id"), page.each("#source .chosen", NUMBER)) == (["nvvm"], [10])


def test_the_pictures_answer_the_mouse(visit, product):
    page = visit(product, "#/registers")
    assert page.each(".tiles h2")[0].startswith("128 × 32")  # noqa: RUF001
    page.point(".tiles canvas", across=11.5 / 32, down=25.5 / 128)
    # In a wgmma accumulator, a warp has 16 rows; a lane has rows l // 4 and 8 more, and 2 columns of each 8.
    assert page.each(".tiles output")[0] == "[25, 11] is in warp 1, lane 5, register 7"
    assert page.each(".tiles:first-child .held") == ["5"] * 8
    picture = page.each("canvas", "it.toDataURL()")[0]
    page.click("[data-by=register]")
    assert page.each(".tiles:first-child .held") == ["0", "1", "4", "5", "2", "3", "6", "7"]
    assert page.each("canvas", "it.toDataURL()")[0] != picture

    page.click("[aria-controls=memory]")
    page.point(".logical [data-column='2']")
    picked = page.each(".banks:has(.dimmed) .physical .chunk:not(.dimmed)", "it.cellIndex - 1")
    assert picked == [2 ^ row for row in range(8)]


def test_text_stays_text_once_it_is_coloured(visit, odd):
    page = visit(odd)
    assert "with" in page.each("#source .keyword")
    assert page.each("#source .code code") == odd.lines
    for tab in page.each("[role=tab]", "it.getAttribute('aria-controls')"):
        page.click(f"[aria-controls={tab}]")
        assert page.each("section", "it.id") == [tab]
    assert page.value("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 1]
