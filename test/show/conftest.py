"""Pages that are each made once: a plain matmul, a kernel with roles, and one whose every text looks like markup."""

import contextlib
import runpy
import sys
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
from click.testing import CliRunner

import tilewright as tw
from tilewright.cli import main

MATMUL = """\
import tilewright as tw

SECRET = "host code"


@tw.kernel
def matmul(a, b, c):
    acc = tw.zeros((128, 32), tw.float32)
    for k in tw.range(0, a.shape[1], 64, stages=2):
        x = tw.load(a, (0, k), (128, 64))
        y = tw.load(b, (0, k), (32, 64))
        acc = tw.dot(x, y.T, acc)
    tw.store(c, (0, 0), acc.to(c.dtype))
"""
ROLES = """\
import tilewright as tw


@tw.kernel
def roles(x, w, out):
    ring = tw.ring(2, dict(x=((16, 16), x.dtype)))
    with tw.role(warps=2), ring.put() as slot:
        tw.store(slot["x"], (0, 0), tw.load(x, (0, 0), (16, 16)))
    with tw.role(warps=2), ring.take() as slot:
        counts = tw.shared((16, 16), tw.float32)
        tw.clear(counts)
        for _ in tw.range(w.shape[0], stages=2):
            tw.atomic_add(counts, (0, 0), tw.dot(slot["x"], slot["x"]))
        tw.store(out, (0, 0), tw.exp(tw.load(counts, (0, 0), (16, 16)) * 3.0 + 1.0))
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
def matmul(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matmul")
    (folder / "matmul.py").write_text(MATMUL)
    return _page(folder, "matmul.py", "--target=sm_90a", *(f"--arg={name}=f16[128,128]" for name in "abc"))


@pytest.fixture(scope="session")
def profiled(matmul):
    """The page of the same kernel with its timeline, from the simulator."""
    kernel, path = runpy.run_path(str(matmul.path.with_suffix(".py")))["matmul"], matmul.path.with_stem("profiled")
    with tw.simulate("sm_90a"), tw.profile() as profiler:
        kernel[1](*np.ones((3, 128, 128), np.float16))
    profiler.reports[0].save_page(path)
    return SimpleNamespace(path=path)


@pytest.fixture(scope="session")
def roles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roles")
    (folder / "roles.py").write_text(ROLES)
    return _page(folder, "roles.py", "--target=sm_80", "--arg=x=f16[16,16]", "--arg=w=f16[8]", "--arg=out=f32[16,16]")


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
