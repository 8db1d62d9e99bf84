"""Pages for two kernels, each made once: a plain one, and one whose every piece of text looks like markup."""

import contextlib
import sys
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from xml.etree.ElementTree import TreeBuilder

import pytest
from click.testing import CliRunner

from tilewright.cli import main

PRODUCT = """\
import tilewright as tw

SECRET = "host code"


@tw.kernel
def product(a, b, c):
    acc = tw.zeros((128, 32), tw.float32)
    for k in tw.range(0, a.shape[1], 64, stages=2):
        x = tw.load(a, (0, k), (128, 64))
        y = tw.load(b, (0, k), (32, 64))
        acc = tw.dot(x, y.T, acc)
    tw.store(c, (0, 0), acc.to(c.dtype))
"""
MARKUP = """</code></script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'> &amp; {{ 7 * 7 }} é"""
ODD_FILE = """<img src=x onerror=ran=1> "é\\ &lt;.py"""
ODD = f'''\
import tilewright as tw
from show_helper import halved, root


@tw.kernel
def odd(x, out, NOTE: tw.Const):
    """{MARKUP}
    """
    ring = tw.ring(2, {{"""{MARKUP}""": ((8, 32), x.dtype)}})  # <!-- \f
    with tw.role(warps=1), ring.put() as slot:
        tw.copy(x, (0, 0), slot["""{MARKUP}"""])
    with tw.role(warps=1), ring.take() as slot:
        tile = root(tw.load(slot["""{MARKUP}"""], (0, 0), (8, 32)))
        tile = halved(tile)
        tw.store(out, (0, 0), halved(tw.floor(tile)))
'''
HELPER = """\
import tilewright as tw


def root(tile):
    return tw.sqrt(tile)


def halved(tile):
    return tile * 0.5
"""


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()
        self.handle_data = self.builder.data

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("meta", "br", "input"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag


def _run(folder, *arguments):
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        return CliRunner().invoke(main, arguments, catch_exceptions=False)


def _page(folder, file, *arguments):
    result = _run(folder, "show", file, *arguments)
    assert result.exit_code == 0, result.output
    path, tree = folder / f"{Path(file).stem}.html", _Tree()
    assert result.stdout == f"{path.as_uri()}\n"
    tree.feed(path.read_text("utf-8"))
    return SimpleNamespace(path=path, root=tree.builder.close(), inputs=(file, *arguments))


@pytest.fixture(scope="session")
def run():
    """Runs `tilewright` in a folder."""
    return _run


@pytest.fixture(scope="session")
def page_of():
    """Runs `tilewright show` in a folder, and parses the page."""
    return _page


@pytest.fixture(scope="session")
def product(tmp_path_factory):
    folder = tmp_path_factory.mktemp("product")
    (folder / "product.py").write_text(PRODUCT)
    return _page(folder, "product.py", "--target=sm_90a", *(f"--arg={name}=f16[128,128]" for name in "abc"))


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """Saved as on Windows."""
    folder = tmp_path_factory.mktemp("odd")
    (folder / ODD_FILE).write_text(ODD, "utf-8-sig", newline="\r\n")
    (folder / "show_helper.py").write_text(HELPER)
    page = _page(
        folder, ODD_FILE, "--target=sm_80", "--arg=x=f32[8,32]", "--arg=out=f32[8,32]", f"--const=NOTE={MARKUP}"
    )
    page.markup, page.lines = MARKUP, ODD.split("\n")[4:-1] + HELPER.split("\n")[3:5] + HELPER.split("\n")[7:9]
    return page
