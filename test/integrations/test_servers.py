"""The plugins of vLLM and SGLang. The tests with the servers' own modules run where those are installed."""

import importlib.util
import re
import sys
import tomllib
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch

import tilewright.compat.deep_gemm as ours
from tilewright.integrations import servers
from tilewright.integrations.simulated_gpu import as_cuda
from tilewright.ops.gemm import settings
from tilewright.runtime import simulation


@pytest.fixture(autouse=True)
def turned_on(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DEEP_GEMM", "1")
    monkeypatch.setattr(settings, "current", settings.Settings())
    monkeypatch.setitem(sys.modules, "deep_gemm", None)  # so that it cannot be imported
    yield
    for name in [each for each in sys.modules if each.startswith("deep_gemm.")]:
        del sys.modules[name]


@pytest.fixture
def theirs(monkeypatch):
    """Stands for DeepGEMM, and lists its calls."""
    module = ModuleType("deep_gemm")
    module.calls = []
    for name in "fp8_gemm_nt", "fp8_mqa_logits", "set_num_sms":
        setattr(module, name, lambda *args, name=name, **kwargs: module.calls.append(name))
    module.get_mk_alignment_for_contiguous_layout = lambda: 64
    monkeypatch.setitem(sys.modules, "deep_gemm", module)
    return module


def problem():
    """Every element of the product is 128."""
    a, b = ours.per_token_cast_to_fp8(torch.ones(4, 128), True), ours.per_block_cast_to_fp8(torch.ones(128, 128), True)
    return a, b, torch.zeros(4, 128, dtype=torch.bfloat16)


def test_the_entry_points_name_the_plugins():
    groups = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["entry-points"]
    for group, plugin in ("vllm.general_plugins", servers.for_vllm), ("sglang.srt.plugins", servers.for_sglang):
        assert groups[group] == {"tilewright": f"{plugin.__module__}:{plugin.__name__}"}


def test_it_is_off_until_it_is_turned_on(theirs, monkeypatch):
    before = dict(vars(theirs))
    monkeypatch.delenv("TILEWRIGHT_DEEP_GEMM")
    servers.for_sglang()
    monkeypatch.setenv("TILEWRIGHT_DEEP_GEMM", "yes")
    with pytest.raises(ValueError, match="TILEWRIGHT_DEEP_GEMM='yes' is neither on nor off"):
        servers.for_sglang()
    assert vars(theirs) == before


def test_without_deep_gemm_the_library_takes_its_name():
    servers.for_sglang()
    servers.for_sglang()
    assert importlib.import_module("deep_gemm") is ours
    assert importlib.import_module("deep_gemm.utils.layout") is ours.utils.layout


def test_deep_gemm_keeps_what_the_library_lacks_or_refuses(simulated, theirs, caplog):
    servers.for_vllm()
    servers.for_vllm()
    a, b, d = problem()
    theirs.fp8_gemm_nt(a, b, d)
    assert (d == 128).all() and not theirs.calls
    for _ in range(2):
        theirs.fp8_gemm_nt(a, b, d, recipe=(1, 32, 32))
    theirs.fp8_mqa_logits()
    assert theirs.calls == ["fp8_gemm_nt", "fp8_gemm_nt", "fp8_mqa_logits"]
    assert caplog.text.count("recipe=(1, 32, 32) is not supported") == 1


def test_both_libraries_hear_of_a_setting(simulated, theirs):
    servers.for_sglang()
    theirs.set_num_sms(2)
    theirs.set_compile_mode(1)
    assert theirs.calls == ["set_num_sms"]
    assert (ours.get_num_sms(), theirs.get_compile_mode(), ours.get_mk_alignment_for_contiguous_layout()) == (2, 1, 64)


def test_the_page(simulated, theirs, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/servers.md").read_text()
    [setting] = set(re.findall(r"^(\w+)=(\S+) ", page, re.M))
    monkeypatch.delenv("TILEWRIGHT_DEEP_GEMM")
    monkeypatch.setenv(*setting)
    servers.for_sglang()
    a, b, d = problem()
    names = {"a": (a[0][None], a[1][None]), "b": (b[0][None], b[1][None]), "d": d[None], "deep_gemm": theirs}
    names |= {"masked_m": torch.tensor([4]).int(), "expected_m": 4, "counters": torch.zeros(1).int()}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    assert (d == 128).all() and (names["block_m"], names["counters"].item()) == (64, names["threshold"])


def test_vllms_own_wrappers(simulated):
    wrappers = pytest.importorskip("vllm.utils.deep_gemm")
    servers.for_vllm()
    (a, a_scales), (b, b_scales), d = problem()
    b_scales = wrappers.transform_sf_into_required_layout(b_scales[None], 128, 128, (1, 128, 128), 1, False)
    wrappers.fp8_gemm_nt((a, a_scales), (b, b_scales[0]), dense := d.clone())
    with wrappers.mk_alignment_scope(wrappers.get_theoretical_mk_alignment_for_contiguous_layout(4, 1)):
        groups = torch.zeros(4, dtype=torch.int32)
        wrappers.m_grouped_fp8_gemm_nt_contiguous((a, a_scales), (b[None], b_scales), grouped := d.clone(), groups)
    wrappers.fp8_m_grouped_gemm_nt_masked((a[None], a_scales[None]), (b[None], b_scales), d[None], groups[:1] + 4, 4)
    assert all((each == 128).all() for each in (dense, grouped, d))


def test_sglangs_own_wrappers_warm_up_and_overlap(simulated, monkeypatch, tmp_path):
    if not importlib.util.find_spec("sglang"):
        pytest.skip("needs SGLang")
    monkeypatch.setenv("SGLANG_DG_CACHE_DIR", str(tmp_path))
    servers.for_sglang()
    with as_cuda(), torch.device("cuda"):
        monkeypatch.setattr(torch.version, "cuda", torch.version.cuda or "13.0")
        wrappers = importlib.import_module("sglang.srt.layers.deep_gemm_wrapper")
        monkeypatch.setattr(wrappers.compile_utils, "_BUILTIN_M_LIST", [1, 2, 3])
        a, b, d = problem()
        wrappers.gemm_nt_f8f8bf16(a, b, dense := d.clone())
        assert len(simulation.active().reports) == 1  # the warm-up launched nothing
        overlap = SimpleNamespace(num_sms=2, signal=torch.zeros(1, dtype=torch.int32))
        a, b, counts = (a[0][None], a[1][None]), (b[0][None], b[1][None]), torch.tensor([4], dtype=torch.int32)
        _, threshold = wrappers.grouped_gemm_nt_f8f8bf16_masked(a, b, d[None], counts, 4, overlap)
        assert (dense == 128).all() and (d == 128).all() and overlap.signal.item() == threshold
