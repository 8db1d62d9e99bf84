"""`tw.profile` in the simulator, which checks that probes race with nothing, and gives the order of the phases."""

import contextlib
import json
import re
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import tilewright as tw
from tilewright.cli import main
from tilewright.profiling import limits, recording
from tilewright_lowering.interface import Options
from tilewright_lowering.profiling import records

H100 = limits.Card("H100", (9, 0), 132, 2e9, 3e12)
SYNCHRONISING = re.compile(r"\b(?:bar|barrier|mbarrier|fence|membar|wgmma\.(?:wait|fence))\b[\w.:]*")


@tw.kernel
def matmul(a, b, c):
    row = tw.block_id(0) * 128
    acc = tw.zeros((128, 32), tw.float32)
    for k in tw.range(0, a.shape[1], 64, stages=2):
        acc = tw.dot(tw.load(a, (row, k), (128, 64)), tw.load(b, (0, k), (32, 64)).T, acc)
    tw.store(c, (row, 0), acc)


@tw.kernel(warps=1)
def accumulate(x, y):
    at = (tw.block_id(1) * tw.num_blocks(0) + tw.block_id(0)) * 128
    for _ in range(3):
        tw.store(y, (at,), tw.load(x, (at,), (128,)).to(tw.float32) + tw.load(y, (at,), (128,)))


def sequence(report, role):
    timeline = report._timeline
    return [timeline.probes.phases[number].name for number in timeline.blocks[0].tracks[role].phases]


@pytest.fixture(scope="module", params=["sm_80", "sm_90a", "sm_100a"])
def profiled(request):
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 192)).astype(np.float16) for rows in (256, 32))
    c = np.zeros((256, 32), np.float32)
    with tw.simulate(request.param), tw.profile() as profiler:
        matmul[2](a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T)
    [report] = profiler.reports
    return report


def test_each_role_records_its_phases_in_order(profiled):
    full, empty = (f"wait for {state} slot of 'stages'" for state in ("a full", "an empty"))
    match profiled._program.target.name:
        case "sm_80":
            names = [name for name in sequence(profiled, 0) if name in ("wait for cp.async", "mma.sync")]
            assert names[:6] == ["wait for cp.async", "mma.sync"] * 3
        case "sm_90a":
            assert sequence(profiled, 0)[:6] == [full, "wgmma"] * 3
            assert sequence(profiled, 1) == [empty, "TMA load"] * 3
        case _:
            assert sequence(profiled, 2)[1:] == [full, "tcgen05.mma"] * 3
    assert all(0 <= track.edges[0] < track.edges[-1] == track.end < 10**7 for track in profiled._timeline.tracks)


def test_probes_add_no_synchronisation_and_leave_wgmma_asynchronous(profiled):
    program = profiled._program
    probed, _ = recording.with_probes(program, Options(program.target), False)
    assert set(SYNCHRONISING.findall(probed.compiled.ptx)) == set(SYNCHRONISING.findall(program.compiled.ptx))
    assert probed.compiled.shared_bytes == program.compiled.shared_bytes
    assert not probed.assembled_for(program.target.name).slowdown


def test_the_work_is_counted(profiled):
    sizes = 256 * 192 * 2, 32 * 192 * 2, 256 * 32 * 4
    rates = limits.rates_of(profiled._timeline, limits.Measurement(H100, 2, sizes, 1e6, 0.0))
    assert rates.flops == 2 * 256 * 32 * 192
    assert rates.bytes == sum(sizes)  # both blocks read `b`, which counts once
    assert rates.of_tensor_peak == pytest.approx(rates.flops / (132 * 4096 * rates.hertz))


def test_the_trace_has_each_span_of_each_role(profiled, tmp_path):
    profiled.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["args"]["name"] for each in events if each["name"] == "process_name"] == ["block 0", "block 1"]
    threads = [each["tid"] for each in events if each["name"] == "thread_name" and each["pid"] == 1]
    for role, thread in enumerate(threads):
        spans = [each for each in events if each["ph"] == "X" and each["tid"] == thread]
        assert [each["name"] for each in spans] == sequence(profiled, role)
        assert [each["ts"] + each["dur"] for each in spans[:-1]] == pytest.approx([each["ts"] for each in spans[1:]])


def test_a_launch_has_its_effect_once_and_only_new_shapes_are_profiled():
    x, y = np.ones(128 * 80, np.float16), np.zeros(128 * 80, np.float32)
    with tw.simulate(), tw.profile() as profiler:
        for _ in range(2):
            accumulate[8, 10](x, y)
        with tw.profile("another") as other:
            accumulate[8, 10](x, y)
    assert (y == 9).all() and (len(profiler.reports), other.reports) == (1, [])
    [report] = profiler.reports
    assert [block.number for block in report._timeline.blocks] == list(range(0, 80, 3))
    # The conversion gets no probe, which would keep the second load from starting until the first had arrived.
    assert sequence(report, 0)[:3] == ["global load", "compute", "global store"]
    assert report.microseconds is None and "simulator" in report.summary


def test_an_empty_kernel_has_no_profile():
    def nothing(x):
        pass

    with tw.simulate() as simulation, tw.profile() as profiler:
        tw.kernel(nothing)[1](1)
    assert (len(simulation.reports), profiler.reports) == (1, [])


def test_a_role_that_runs_out_of_records_still_has_its_end(monkeypatch):
    monkeypatch.setattr(records, "CAPACITY", 5)
    x, y = np.ones(128, np.float16), np.zeros(128, np.float32)
    with tw.simulate(), tw.profile() as profiler:
        tw.kernel(accumulate.__wrapped__, warps=1)[1](x, y)
    [report] = profiler.reports
    [track] = report._timeline.tracks
    assert len(track.phases) == 3 and track.end > track.edges[-1] and "records ran out" in str(report)


@pytest.mark.parametrize("grid", [(1, 1, 1), (132, 1, 1), (32, 64, 1), (2, 4096, 3), (1 << 20, 1, 1)])
def test_the_sample_is_spread_over_the_grid(grid):
    blocks = range(0, np.prod(grid), recording.sampling_step(grid))
    assert min(np.prod(grid), 24) <= len(blocks) <= records.SAMPLED_BLOCKS
    assert len({block % grid[0] for block in blocks}) == min(grid[0], len(blocks))


SCRIPT = """\
import sys
import numpy as np
import tilewright as tw

@tw.kernel
def double(x):
    tw.store(x, (0,), tw.load(x, (0,), (128,)) * 2)

if __name__ == "__main__":
    for size in sys.argv[2:]:
        double[1](np.ones(int(size), np.float32))
    sys.exit(sys.argv[1] == "--fail")
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    with contextlib.chdir(tmp_path), tw.simulate():
        yield lambda *arguments: CliRunner().invoke(main, ["profile", *arguments], catch_exceptions=False)


def test_the_command_runs_a_script_and_reports_even_if_that_fails(command, tmp_path):
    result = command("-o", "out", "script.py", "--fail", "128", "128", "64")
    assert result.exit_code == 1 and re.search(r"% +\w[\w ]+ 1 x +\d+ cycles  script.py:7\n", result.stdout)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"double{number}.{kind}" for number in ("-2", "") for kind in ("profile.html", "trace.json")
    ]


def test_the_command_says_when_there_is_nothing_to_profile(command):
    result = command("--kernel", "triple", "script.py", "--pass", "128")
    assert result.exit_code == 1 and "launched no kernel named 'triple'" in result.stderr
