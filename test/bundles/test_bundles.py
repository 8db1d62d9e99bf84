"""A bundle has every kernel that its workload launches, serves without the compiler, and never serves stale code."""

import os
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import tilewright as tw
from tilewright import ops
from tilewright.cli import main
from tilewright.runtime.storage import bundle as bundles

PAGE = Path(__file__).parents[2] / "docs/bundles.md"
H100 = {"target": "sm_90a", "sm_count": 132, "progress": False}
LAYER = {"plan_blocks", "up_projection", "down_projection", "sum_rows"}
KERNELS = """
import numpy as np
import tilewright as tw

SETTINGS = {"offset": 1}

def shifted(x):
    return x + SETTINGS["offset"]

@tw.kernel
def scale(x, out, function: tw.Const, BLOCK: tw.Const):
    tw.store(out, (0,), function(shifted(tw.load(x, (0,), (BLOCK,)))))

def workload(size, factor=2, in_place=False):
    x = np.arange(size, dtype=np.float32)
    out = x if in_place else np.zeros_like(x)
    scale[1](x, out, lambda tile: tile * factor, 32 if size <= 32 else 64)
    return out
"""


@pytest.fixture(autouse=True)
def nothing_installed():
    yield
    bundles._installed.cache_clear()


@pytest.fixture
def module(tmp_path):
    """Gives a fresh copy of the kernels, in a file of its own, with some text replaced."""

    def fresh(old="", new=""):
        (path := tmp_path / f"kernels_{len(list(tmp_path.iterdir()))}.py").write_text(KERNELS.replace(old, new))
        return runpy.run_path(str(path), run_name=path.stem)

    return fresh


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_the_page_makes_a_bundle_that_serves_elsewhere_with_no_compiler(tmp_path, monkeypatch):
    workload, making = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(workload + making, names := {})
    assert {each.partition("(")[0] for each in names["bundle"].kernels} == LAYER
    server = f"""
import sys
sys.modules.update(dict.fromkeys(["mlir", "llvm", "cuda.pathfinder", "click", "jinja2"]))
import tilewright as tw
{workload}
with tw.simulate(sm_count=132):
    print(workload(3, "cpu").unique().tolist())
    try:
        workload(100, "cpu")
    except tw.NotBundled as error:
        print(error)
"""
    moved = Path("model.twb").rename("moved.twb")
    settings = {"TILEWRIGHT_BUNDLE": str(moved), "TILEWRIGHT_STRICT": "1", "TILEWRIGHT_CACHE_MIB": "0"}
    ended = subprocess.run([sys.executable, "-c", server], env=os.environ | settings, capture_output=True, text=True)
    assert ended.stderr == ""
    result, refusal = ended.stdout.splitlines()
    assert result == f"[{2.0 * 128 * 256 * 256}]"
    assert re.match(r"strict mode forbids compiling plan_blocks\(ids=int64\[::1\], .*sm_90a with 132 SMs", refusal)


def test_each_variant_is_listed_with_its_sizes(module):
    listed = tw.list_kernels(module()["workload"], range(31, 35), **H100)
    assert [(each.description, each.sizes) for each in listed] == [
        (f"scale(x=float32[::1], out=float32[::1], function=<lambda>, BLOCK={block}) for sm_90a", sizes)
        for block, sizes in [(32, [31, 32]), (64, [33, 34])]
    ]


def test_the_list_follows_the_number_of_sms():
    def gemm(tokens):
        ops.bf16_gemm_nt(meta(tokens, 512), meta(2048, 512), meta(tokens, 2048))

    few, many = (tw.list_kernels(gemm, [256], **H100 | {"sm_count": count})[0].description for count in (4, 132))
    assert few != many


def test_meta_tensors_alias_only_where_real_ones_would():
    a, c, d = meta(64, 64), meta(64, 64), meta(64, 64)
    [apart] = tw.list_kernels(lambda _: ops.bf16_gemm_nt(a, a, d, c), [1], **H100)
    [together] = tw.list_kernels(lambda _: ops.bf16_gemm_nt(a, a, d, d[:]), [1], **H100)
    assert "in_place=False" in apart.description and "in_place=True" in together.description


def test_a_faulty_workload_is_refused_with_its_size():
    with pytest.raises(TypeError, match="'b' has dtype float32") as caught:
        tw.list_kernels(lambda m: ops.bf16_gemm_nt(meta(m, 8), meta(8, 8).float(), meta(m, 8)), [5], **H100)
    assert caught.value.__notes__ == ["That is in a dry run of the workload at size 5."]
    with pytest.raises(ValueError, match="launches no kernel"):
        tw.precompile(lambda size: None, [1], **H100)


def test_an_autotuned_kernel_is_refused(module):
    tuned, x = tw.autotune([{"BLOCK": 32}])(module()["scale"]), meta(8)
    with pytest.raises(TypeError, match=r"launch scale\.kernel with"):
        tw.list_kernels(lambda _: tuned[1](x, x, abs), [1], **H100)


def test_a_users_kernel_is_served_from_another_file_and_in_place(module):
    made = module()["workload"]
    tw.precompile(lambda size: made(size, in_place=True), [8], jobs=1, **H100).install(strict=True)
    served = module("import numpy", "\n# moved\nimport numpy")["workload"]
    with tw.simulate():
        assert served(5).tolist() == served(5, in_place=True).tolist() == [2, 4, 6, 8, 10]


@pytest.mark.parametrize(
    ("old", "new", "cause", "first"),
    [
        ('"offset": 1', '"offset": 3', "a helper or a global that it reads has changed", 6),
        ("x + SETTINGS", "x - SETTINGS", "a helper or a global that it reads has changed", -2),
        ("factor=2", "factor=2.5", "from a workload that has this launch", 2.5),
        ("tile * factor", "tile + factor", "from a workload that has this launch", 3),
        ("(BLOCK,)))))", "(BLOCK,)))) * 4)", "this kernel's present code", 8),
    ],
)
def test_a_changed_kernel_is_never_served(module, old, new, cause, first):
    bundle = tw.precompile(module()["workload"], [8], **H100).install(strict=True)
    changed = module(old, new)["workload"]
    with tw.simulate():
        with pytest.raises(tw.NotBundled, match=cause):
            changed(8)
        bundle.install(strict=False)
        assert changed(8)[0] == first


def test_a_global_that_changes_after_serving_is_followed(module):
    tw.precompile(module()["workload"], [8], **H100).install()
    names = module()
    with tw.simulate():
        assert names["workload"](8)[0] == 2
        names["SETTINGS"]["offset"] = 5
        assert names["workload"](8)[0] == 10


def test_a_damaged_or_foreign_bundle_is_refused(module, tmp_path, monkeypatch):
    tw.precompile(module()["workload"], [8], **H100).save(path := tmp_path / "kernels.twb")
    (short := tmp_path / "short.twb").write_bytes(path.read_bytes()[:-40])
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(hollow := tmp_path / "hollow.twb", "w") as archive:
        archive.writestr("manifest.json", whole.read("manifest.json"))
    for damaged in short, hollow:
        with pytest.raises(ValueError, match="is not a sound bundle"):
            tw.Bundle.load(damaged)
    python, _ = bundles._identity()
    monkeypatch.setattr(bundles, "_identity", lambda: (python, "other sources"))
    with pytest.raises(ValueError, match="made by another version of Tilewright"):
        tw.Bundle.load(path)


def test_the_command_lists_and_bundles(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "model.py").write_text(KERNELS)

    def run(*options):
        return CliRunner().invoke(main, ["bundle", str(file), "--target", "sm_80", "--sms", "108", *options])

    listing = run("--sizes", "1-40,50", "--list").stdout
    assert [line.partition("\t")[0] for line in listing.splitlines()] == ["1-32", "33-40,50"]
    assert run("--sizes", "1-32", "-o", str(output := tmp_path / "model.twb")).exit_code == 0
    assert repr(tw.Bundle.load(output)) == "<tw.Bundle of 1 kernels for sm_80 with 108 SMs>"
    assert "no size or rising range" in run("--sizes", "9-1", "--list").stderr
    assert "has no function 'step'" in run("--sizes", "1", "--list", "--function", "step").stderr


@pytest.mark.gpu
def test_nothing_is_compiled_after_the_warm_up_at_any_token_count():
    most = 16384

    def layer_on(device):
        with torch.device(device):
            x, d = torch.randn(most, 512).bfloat16(), torch.empty(most, 512).bfloat16()
            w1, w2 = torch.randn(64, 256, 512).bfloat16(), torch.randn(64, 512, 128).bfloat16()
            weights, ids = torch.rand(most, 64).topk(4)

        def layer(tokens):
            ops.bf16_gemm_nt(x[:tokens], w1[0].repeat(2, 1), d[:tokens])
            return ops.fused_experts(x[:tokens], w1, w2, weights[:tokens], ids[:tokens])

        return layer

    tw.precompile(layer_on("meta"), range(1, most + 1), progress=False).install(strict=True)
    layer = layer_on("cuda")
    for tokens in range(1, most + 1):
        out = layer(tokens)
    assert np.isfinite(out.float().sum().item()) and out.any()
