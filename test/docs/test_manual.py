"""The manual's Python runs, prints what the manual says it does, and its links and paths lead somewhere."""

import ast
import contextlib
import functools
import io
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import tilewright as tw
from tilewright.cli import main

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = ["README.md", "CONTRIBUTING.md", "examples/README.md"]
PAGES += sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))
SOURCE_FOLDERS = (".ci", "benchmarks", "dialect", "docs", "examples", "lowering", "python", "test")


def blocks(page, language):
    """Each block with the number of lines before it."""
    text = (ROOT / page).read_text()
    return [(text.count("\n", 0, found.start(2)), found[2]) for found in BLOCK.finditer(text) if found[1] == language]


def script_of(page, folder, wanted=lambda code: True):
    """A file with a page's blocks, whose lines have the page's numbers."""
    script = ""
    for start, code in blocks(page, "python"):
        script += "\n" * (start - script.count("\n")) + code * wanted(code)
    path = folder / f"{Path(page).stem}.py"
    path.write_text(script)
    return path


def run(page, folder, wanted=lambda code: True, **given):
    """Runs a page's blocks as one script. Gives its names and its output."""
    path = script_of(page, folder, wanted)
    torch.manual_seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        names = runpy.run_path(str(path), given)
    return names, output.getvalue()


def is_quoted_from(quotation, output):
    """Whether its lines stand in the output in order. `...` is any text, and the width of a gap is free."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    patterns = (".*".join(map(re.escape, " ".join(line.split()).split("..."))) for line in quotation.splitlines())
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


def is_triton(code):
    return code.startswith("import triton")


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/pipelining.md", "docs/warp-specialisation.md"])
def test_a_worked_page_runs_and_prints_what_it_quotes(page, tmp_path):
    _, output = run(page, tmp_path)
    quotations = blocks(page, "text")
    assert quotations
    for _, quotation in quotations:
        assert is_quoted_from(quotation, output), f"{quotation}\nis not in\n{output}"


@pytest.mark.gpu
def test_the_tutorial_runs_on_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(tw, "simulate", lambda **_: contextlib.nullcontext())
    with torch.device("cuda"):
        names, _ = run("docs/tutorial.md", tmp_path)
    assert names["total"].is_cuda


def test_the_kernels_for_triton_users_run(tmp_path):
    names, _ = run("docs/triton.md", tmp_path, lambda code: not is_triton(code))
    assert isinstance(names["rms_norm"], tw.Kernel)
    [original] = [code for _, code in blocks("docs/triton.md", "python") if is_triton(code)]
    ast.parse(original)


@pytest.mark.gpu
def test_the_triton_kernel_and_its_port_agree(tmp_path):
    pytest.importorskip("triton")
    names, _ = run("docs/triton.md", tmp_path)
    x, weight = (torch.randn(shape, dtype=torch.float16, device="cuda") for shape in ((5, 600), (600,)))
    theirs, ours = torch.zeros_like(x), torch.ones_like(x)
    names["launch_triton"](x, weight, theirs)
    names["launch"](x, weight, ours)
    torch.testing.assert_close(ours, theirs)


def test_the_pytorch_page_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))  # no C++ compiler
    with tw.simulate():
        check_the_pytorch_page(tmp_path, "cpu")


@pytest.mark.gpu
def test_the_pytorch_page_runs_on_a_gpu(tmp_path):
    check_the_pytorch_page(tmp_path, "cuda")


def check_the_pytorch_page(folder, device):
    names, _ = run("docs/pytorch.md", folder, lambda code: 'device = "cuda"' not in code, device=device)
    x, w = names["x"].float(), names["w"].float()
    gate, up = (x @ w.T).chunk(2, 1)
    torch.testing.assert_close(names["hidden"].float(), torch.nn.functional.silu(gate) * up, rtol=0.03, atol=0.01)
    torch.testing.assert_close(names["v"].grad, 2 * names["v"].detach())
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in names["layer"].parameters())


def test_the_readme_multiplies(tmp_path):
    a, b = (torch.randint(-3, 4, (rows, 136)).half() for rows in (130, 72))
    c = torch.full((130, 72), torch.nan).half()
    with tw.simulate():
        run("README.md", tmp_path, a=a, b=b, c=c)
    assert torch.equal(c.float(), a.float() @ b.float().T)


def test_the_kernels_of_the_language_reference_run(tmp_path, capsys):
    names, _ = run("docs/language.md", tmp_path)
    x, rows, sums = torch.randn(40, 64), torch.empty(2, 64), torch.empty(64)
    x[31, :2] = torch.tensor([1.5, -2])
    with tw.simulate():
        names["softmax"][2](x, rows)
        names["column_sums"][1](x, sums)
        names["split_sum"][3](x, torch.empty(3, 64), torch.zeros(1, dtype=torch.int32), split_sums := torch.empty(64))
        names["normalise"][8](x, units := torch.empty(2, 64))
        names["recurrence"][1](torch.full((64,), 0.5), torch.ones(64), states := torch.empty(64))
        names["count_bits"][1](torch.arange(64).int(), counts := torch.empty(64).int())
        names["checked_gather"][1](x, torch.tensor([31, 0]), torch.empty(2, 2))
    torch.testing.assert_close(rows, x[:2].softmax(1))
    torch.testing.assert_close(sums, x.sum(0))
    torch.testing.assert_close(states, 2 - 0.5 ** torch.arange(64))
    assert counts.tolist() == [n.bit_count() for n in range(64)]
    torch.testing.assert_close(split_sums, x.sum(0))
    torch.testing.assert_close(units, torch.nn.functional.normalize(x[:2]))
    assert is_quoted_from(blocks("docs/language.md", "text")[0][1], capsys.readouterr().err)


def test_the_autotuned_kernel_scales_once(tmp_path, backend):
    x = np.arange(5000, dtype=np.float32)
    backend.launch(lambda x: run("docs/autotune.md", tmp_path, tw=tw, x=x), x)
    assert (x == 2 * np.arange(5000)).all()


def test_a_kernel_is_launched_compiled_and_saved_as_told(tmp_path, monkeypatch):
    @tw.kernel
    def increment(x, out, BLOCK: tw.Const = 32):
        for i in tw.tiles(tw.cdiv(len(x), BLOCK)):
            tw.store(out, (i * BLOCK, 0), tw.load(x, (i * BLOCK, 0), (BLOCK, 8)) + 1)

    x, out = torch.randn(70, 8).half(), torch.zeros(70, 8).half()
    a, c = torch.randint(-3, 4, (8, 16)).half(), torch.zeros(8, 8)
    matmul = runpy.run_path(str(ROOT / "examples/matmul.py"))["matmul"]
    monkeypatch.chdir(tmp_path)
    with tw.simulate():
        given = {"tw": tw, "kernel": increment, "grid": 2, "x": x, "out": out}
        names, _ = run("docs/runtime.md", tmp_path, **given)
        run("docs/deployment.md", tmp_path, tw=tw, matmul=matmul, a=a, b=a, c=c)
    assert torch.equal(out, x + 1) and names["again"].target == "sm_80" and len(names["simulation"].reports) == 1
    assert torch.equal(c, a.float() @ a.float().T)


def test_the_checker_prints_what_its_page_quotes(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    examples = blocks("docs/simulator.md", "console")
    assert examples
    for _, example in examples:
        command, _, output = example.removeprefix("$ tilewright ").partition("\n")
        assert CliRunner().invoke(main, shlex.split(command)).stdout == output


def test_the_blackwell_kernel_has_the_quoted_fences(tmp_path):
    names, _ = run("docs/blackwell.md", tmp_path, tw=tw)
    fp8, scales, indices = tw.float8_e4m3fn, tw.float32, tw.spec(64, tw.int64)
    a, b = (
        (tw.spec((64, 128), fp8), tw.spec((64, 4), scales)),
        (tw.spec((2, 128, 128), fp8), tw.spec((2, 4, 4), scales)),
    )
    built = names["moe_gemm"].options(target="sm_100a").compile(*a, *b, indices, indices, tw.spec((64, 128), scales), 2)
    quotation = re.sub(r"moe_gemm.py:\d+", "...", blocks("docs/blackwell.md", "text")[1][1])
    assert is_quoted_from(quotation, built.explain()), built.explain()


def test_the_gemm_page_multiplies(tmp_path):
    x, w, d = torch.randn(8, 128).bfloat16(), torch.randn(128, 128).bfloat16(), torch.zeros(8, 128).bfloat16()
    with tw.simulate():
        run("docs/gemm.md", tmp_path, lambda code: code.startswith("import"), x=x, w=w, d=d)
    exact = x.float() @ w.float().T
    assert (d - exact).norm() < 0.05 * exact.norm()


@pytest.mark.gpu
def test_the_moe_page_runs_its_layer(tmp_path):
    names, _ = run("docs/moe.md", tmp_path, lambda code: code.startswith("import"))
    assert names["out"].shape == names["x"].shape and names["out"].isfinite().all() and names["out"].any()


def test_the_compiler_can_be_extended_as_told(tmp_path):
    """In a process of its own, since it adds to the compiler's tables."""
    ended = subprocess.run([sys.executable, script_of("docs/extending.md", tmp_path)], capture_output=True, text=True)
    assert (ended.stderr, ended.stdout) == ("", blocks("docs/extending.md", "text")[0][1])


@functools.cache
def source_paths():
    found = [*ROOT.iterdir(), *(path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))]
    return [f"/{path.relative_to(ROOT)}" for path in found if "__pycache__" not in path.parts]


def missing_paths(text):
    """A page may leave out a path's first folders. A word in capitals, as in `ops/FAMILY.py`, stands for any name."""
    quoted = re.findall(r"`([\w./-]+)`", BLOCK.sub("", text))
    named = [word for word in quoted if re.search(r"\w/|\w\.(py|toml|yml)$", word)]
    named += re.findall(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, SOURCE_FOLDERS))})/[\w./-]*\w", text)

    def exists(path):
        pattern = re.compile(re.sub(r"\b[A-Z]{2,}\b", ".+", re.escape(f"/{path.rstrip('/')}")) + "$")
        return any(map(pattern.search, source_paths()))

    return sorted({path for path in named if not path.startswith("build/") and not exists(path)})


def test_a_path_that_does_not_exist_is_noticed():
    text = "`sync/infer/`, `ops/FAMILY.py`, `sync/moved/`, `moved.py` and\n```sh\npython test/moved.py\n```\n"
    assert missing_paths(text) == ["moved.py", "sync/moved/", "test/moved.py"]


@pytest.mark.parametrize("page", PAGES)
def test_paths_exist(page):
    assert missing_paths((ROOT / page).read_text()) == []


@pytest.mark.parametrize("index", ["README.md", "mkdocs.yml"])
def test_every_page_is_listed(index):
    listed = (ROOT / index).read_text()
    assert [page for page in PAGES if page not in listed and page != index] == []


@pytest.mark.parametrize("page", PAGES)
def test_names_and_links_exist(page):
    text = (ROOT / page).read_text()
    assert [name for name in re.findall(r"\btw\.(\w+)", text) if name not in dir(tw)] == []
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", BLOCK.sub("", text)))
    for file, anchor in links:
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
