"""`tw.profile` with the stand-in driver, whose kernels leave records and take times that each test chooses."""

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.runtime.arrays.arguments import Array
from tilewright_lowering.profiling.records import END, START, buffer_shape

BLOCKS, ROW = 2560, 1024


def double(x):
    at = tw.block_id(0) * ROW
    tw.store(x, (at,), tw.load(x, (at,), (ROW,)) * 2)


def leave_records(fake, clocks, marks):
    [buffer] = [each for each in fake.memory.values() if len(each) == 4 * np.prod(buffer_shape(1))]
    table = np.frombuffer(buffer, np.int32).reshape(buffer_shape(1))
    table[: len(marks), :20, 0, :2] = np.array([clocks, marks]).T[:, None]


@pytest.mark.parametrize(
    ("blocks", "microseconds", "bound", "reach"),
    [
        (BLOCKS, 10, "memory bandwidth", "2,097 GB/s, 70%"),
        (BLOCKS, 100, "the latency of its loads (70% of the time of warps 0 to", "210 GB/s, 7%"),
        (80, 100, "its grid, which fills 80 of 132 SMs", "7 GB/s, 0%"),
        (80, 3, "the cost of a launch", "218 GB/s, 7%"),
    ],
)
def test_the_summary_names_the_bound(fake, blocks, microseconds, bound, reach):
    fake.attributes |= {"RATE": 1_500_000, "WIDTH": 8000}
    fake.cuMemcpyDtoH = lambda *arguments: fake.cuMemcpyDtoDAsync(*arguments, 0)
    x = np.zeros(BLOCKS * ROW, np.float32)

    def run(launch):
        x[0] += 1
        if "%clock" not in launch.ptx:
            return microseconds
        clocks = [-500, -500, 200, 400, 500]  # the counter wraps on the way
        leave_records(fake, clocks, [START, 0, 1, 2, END])
        return microseconds * 1.02

    fake.run = run
    with tw.profile() as profiler:
        tw.kernel(double)[blocks](Array(x.shape, (1,), "float32", x.ctypes.data, 0))
    [report] = profiler.reports
    assert report.summary.startswith(f"double is bound by {bound}")
    assert report.summary.endswith(f"it reaches {reach} of the peak of the Stand-in.")
    assert (report.microseconds, report.overhead) == pytest.approx((microseconds, 0.02))
    assert x[0] == 1 and "%clock" not in fake.launches[-1].ptx and not fake.memory


def square(x, y):
    tile = tw.load(x, (0, 0), (16, 16))
    tw.store(y, (0, 0), tw.dot(tw.dot(tile, tile).to(tw.float16) * 2, tile))


def test_probes_that_cost_too_much_give_way_to_coarser_ones(fake):
    fake.attributes |= {"RATE": 1_500_000, "WIDTH": 8000}
    fake.cuMemcpyDtoH = lambda *arguments: fake.cuMemcpyDtoDAsync(*arguments, 0)
    x, y, counts = np.zeros((16, 16), np.float16), np.zeros((16, 16), np.float32), []

    def run(launch):
        if count := launch.ptx.count("%clock"):
            counts.append(count)
            leave_records(fake, [0, 0, 10], [START, 0, END])
        return 100 if not count else 120 if count == counts[0] else 103

    fake.run = run
    with tw.profile() as profiler:
        tw.kernel(square, warps=1)[1](*(Array((16, 16), (16, 1), str(a.dtype), a.ctypes.data, 0) for a in (x, y)))
    assert counts[-1] < counts[0] and profiler.reports[0].overhead == pytest.approx(0.03)


def test_a_launch_into_a_graph_is_left_alone(fake):
    fake.capture = 1
    with tw.profile() as profiler:
        tw.kernel(double)[1](Array((ROW,), (1,), "float32", 0x1000, 0))
    assert not profiler.reports and len(fake.launches) == 1


@pytest.mark.gpu
def test_a_kernel_that_is_already_on_the_fast_path_is_profiled_on_a_gpu():
    x, kernel = torch.ones(65536 * ROW, device="cuda"), tw.kernel(double)
    kernel[65536](x)
    with tw.profile() as profiler:
        kernel[65536](x)
    [report] = profiler.reports
    assert (x == 4).all() and "bound by memory bandwidth" in report.summary
