"""`tilewright check`, including its verdict on every pair in `cases/`."""

import hashlib
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sim_kernels import kernel, wait

from tilewright.cli.check import check

CASES = Path(__file__).with_name("cases")
DIGESTS = json.loads((CASES / "h100-digests.json").read_text())
GOOD = CASES / "cp_async_no_barrier.good.ptx"


def options(path):
    return shlex.split(re.search(r"// launch: (.*)", path.read_text())[1])


def invoke(path, *arguments):
    return CliRunner().invoke(check, [str(path), *map(str, arguments)], catch_exceptions=False)


def on_kernel(tmp_path, body, *specs, extra=()):
    (tmp_path / "k.ptx").write_text(kernel(body))
    arguments = [f"--arg={spec}" for spec in specs]
    return invoke(
        tmp_path / "k.ptx", "--grid=1", "--block=128", "--shared=4096", f"--save={tmp_path}", *arguments, *extra
    )


@pytest.mark.parametrize("seed", [0, 1, 37])
@pytest.mark.parametrize("path", sorted(CASES.glob("*.ptx")), ids=lambda path: path.stem)
def test_verdict(path, seed, tmp_path):
    result = invoke(path, *options(path), "--json", "--seed", seed, "--save", tmp_path)
    report, expected = json.loads(result.stdout), re.search(r"// expect: (.*)", path.read_text())[1]
    if expected != "clean":
        assert result.exit_code == 1
        assert {hazard["kind"] for hazard in report["hazards"]} & set(expected.split("|"))
        return
    assert (result.exit_code, report) == (0, {"hazards": [], "warnings": []})
    if path.name in DIGESTS:
        assert hashlib.sha256(np.load(max(tmp_path.iterdir())).tobytes()).hexdigest() == DIGESTS[path.name]


def test_tensor_memory_case_computes_its_stated_result(tmp_path):
    path = CASES / "tmem_read_next_mma.good.ptx"
    invoke(path, *options(path), "--save", tmp_path)
    a = np.load(tmp_path / "arg0.npy").astype(float).reshape(16, 2, 8, 8).transpose(0, 2, 1, 3).reshape(128, 16)
    np.testing.assert_array_equal(np.load(tmp_path / "arg1.npy").reshape(2, 128, 4), [a @ a[:4].T, a @ a[16:20].T])


def test_report_names_both_accesses_and_what_is_missing():
    path = CASES / "zero_fill_bulk_store.bad.ptx"
    block, remedy = "block (0, 0, 0)", "in the first thread before it synchronises or in the second after"
    assert invoke(path, *options(path)).output.splitlines() == [
        f"hazard: proxy: generic and async accesses with no proxy fence, at tile+0 in the shared memory of {block}",
        f"  first:   written by st.shared.v4.u32 at PTX line 27, warp 0 lane 0 of {block}",
        f"  second:  read by cp.async.bulk.global.shared::cta.bulk_group at PTX line 30, warp 0 lane 0 of {block}",
        f"  missing: fence.proxy.async.shared::cta between them, {remedy}",
        "",
        "1 hazard, 0 warnings",
    ]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r") + "\0",
        lambda text: text.replace("ret;", "/* d\u00e9j\u00e0 vu; } */ ret; // }"),
        lambda text: "// caf\udce9, in Latin-1\n" + text,
        lambda text: text + '.file 1 "C://a b.py"\n.section .debug_info { .b8 1, 2\n.b64 $L__x }\n',
        lambda text: re.sub(r"//.*", "", text).replace("\n", " ").replace(", ", ","),
    ],
)
def test_reads_ptx_as_people_save_it(rewrite, tmp_path):
    (tmp_path / "k.ptx").write_bytes(rewrite(GOOD.read_text()).encode(errors="surrogateescape"))
    assert invoke(tmp_path / "k.ptx", *options(GOOD), "--save", tmp_path).output == "no hazards\n"
    np.testing.assert_array_equal(np.load(tmp_path / "arg1.npy"), np.arange(128)[::-1])


def test_chooses_among_several_entries(tmp_path):
    (tmp_path / "k.ptx").write_text(GOOD.read_text() + ".entry other() { unheard.of; }")
    assert "choose among cp_async_no_barrier, other" in invoke(tmp_path / "k.ptx", *options(GOOD)).output
    assert invoke(tmp_path / "k.ptx", *options(GOOD), "--kernel", "cp_async_no_barrier").exit_code == 0


def test_takes_files_and_tensor_maps(tmp_path):
    data = np.arange(32 * 64, dtype=np.uint16).reshape(32, 64)
    np.save(tmp_path / "in.npy", np.asfortranarray(data).astype(">u2"))
    body = f"""@%first mbarrier.init.shared.b64 [%bar], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2048;
        @%first cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes
            [%tile], [%map, {{0, 8}}], [%bar];
        {wait(0)} ld.shared.v2.b64 {{%d0, %d1}}, [%mine]; st.global.v2.b64 [%my_out], {{%d0, %d1}};"""
    result = on_kernel(tmp_path, body, f"bf16:{tmp_path}/in.npy", "bf16[16,64]", "map(arg0, box=16x64)")
    assert result.exit_code == 0
    np.testing.assert_array_equal(np.load(tmp_path / "arg1.npy"), data[8:24])


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["u32[4]"], "takes 3 arguments but got 1"),
        (["u32=1", "null", "null"], "argument 0 is a 4-byte uint32, but its parameter is .u64 in_ptr"),
        (["u33[4]", "null", "null"], "argument 0 (u33[4]): there is no type u33"),
        (["u8=256", "null", "null"], "does not fit in 8 bits"),
        (["u64=1.5", "null", "null"], "1.5 is not a value"),
        (["missing.npy", "null", "null"], "No such file"),
        (["f32[99999999999]", "null", "null"], "shrink the problem"),
        (["null", "null", "map(f16[8,64], box=8x64, swizzle=64)"], "keep it within the 64-byte swizzle"),
        (["null", "null", "u8[128]"], "pass a tensor map"),
    ],
)
def test_wrong_arguments_exit_2(specs, message, tmp_path):
    result = on_kernel(tmp_path, "", *specs)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GOOD.read_bytes()[:900], "PTX line "),
        (b"", "the file has no statements"),
        (b"Fatbin ptx code:\n" + GOOD.read_bytes(), "starts with 'Fatbin ptx code:', not .version"),
        (GOOD.read_text().replace("    ", "\xa0").encode(), "has the character U+00A0 NO-BREAK SPACE; remove"),
        (b"\x1b[32m" + GOOD.read_bytes(), "PTX line 1: this line has the character U+001B; remove"),
        (GOOD.read_text().encode("utf-16"), "UTF-16"),
    ],
    ids=["truncated", "empty", "a dump's heading", "no-break spaces", "colours", "UTF-16"],
)
def test_unreadable_files_exit_2(data, message, tmp_path):
    (tmp_path / "k.ptx").write_bytes(data)
    result = invoke(tmp_path / "k.ptx", *options(GOOD))
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.gpu
def test_gpu_mode_compares_runs_and_files(tmp_path):
    assert "3 runs of" in invoke(GOOD, *options(GOOD), "--gpu", "--repeat=3", "--against", GOOD).output
    (tmp_path / "other.ptx").write_text(GOOD.read_text().replace("%t, 127", "%t, 1"))
    result = invoke(GOOD, *options(GOOD), "--gpu", "--against", tmp_path / "other.ptx")
    assert result.exit_code == 1
    assert "128 elements of argument 1 differ" in result.output
    timed = "mov.u64 %d0, %globaltimer; st.global.b64 [%my_out], %d0;"
    assert "nondeterminism" in on_kernel(tmp_path, timed, "null", "u32[512]", "null", extra=["--gpu"]).output
