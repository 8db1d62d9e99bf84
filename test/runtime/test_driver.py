"""What the runtime asks of the driver. `test_gpu.py` tries a real one."""

import ctypes
import struct

import pytest
from cuda.bindings import driver as cu

import tilewright as tw
from tilewright.runtime.arrays.arguments import Array


def fill(x, value):
    for i in tw.tiles(len(x)):
        tw.store(x, (i,), value)


def relay(x, out):
    tw.store(out, (0, 0), tw.load(x, (0, 0), (16, 64)))


def vector(address=0x1000, device=0):
    return Array((10,), (1,), "float32", address, device)


def matrix(address, rows=20):
    return Array((rows, 72), (80, 1), "float16", address, 0)


def words(values):
    return [int.from_bytes(value[:8], "little") for value in values]


def test_a_kernel_runs_on_its_tensors_gpu_and_stream_and_restores_the_context(fake):
    kernel, fake.contexts = tw.kernel(fill), [1]
    for device in (1, 0, 1):
        kernel[2](vector(device=device), 1.0)
    kernel.options(stream=0x77)[2](vector(device=1), 1.0)
    assert [each.places for each in fake.launches] == [(1, 1), (0, 0), (1, 1), (1, 1)]
    assert [each.stream for each in fake.launches] == [0x101, 0x100, 0x101, 0x77]
    assert fake.contexts == [1]


def test_tensors_on_two_gpus_are_refused(fake):
    with pytest.raises(ValueError, match="argument 'out' is on GPU 1 and argument 'x' on GPU 0; use one GPU"):
        tw.kernel(relay)[1](vector(), vector(0x2000, device=1))


def test_each_launch_packs_its_own_address_and_number(fake):
    kernel = tw.kernel(fill)
    calls = [(0x1000, 0.0), (0x1000, -0.0), (0x2000, 2.5), (0x1000, 0.0)]
    for address, number in calls:
        kernel[1](vector(address), number)
    expected = [struct.pack("<Qqqf", address, 10, 1, number) for address, number in calls]
    assert [b"".join(each.values) for each in fake.launches] == expected


def test_grids(fake):
    plain, clustered = tw.kernel(fill), tw.kernel(fill, cluster=2, pdl=True)
    for launch in plain[0], plain[3, 0], plain[4, 5], plain, clustered[0], clustered:
        launch(vector(), 1.0)
    assert [each.grid for each in fake.launches] == [(4, 5, 1), (132 * 3, 1, 1), (2 * 60, 1, 1)]
    cluster, early = fake.launches[-1].attributes.values()
    assert (cluster.clusterDim.x, cluster.clusterDim.y, cluster.clusterDim.z) == (2, 1, 1)
    assert early.programmaticStreamSerializationAllowed == 1 and not fake.launches[0].attributes


def test_blocks_that_wait_for_one_another_are_launched_together_or_not_at_all(fake):
    @tw.kernel
    def meet(counter):
        tw.grid_barrier(counter)

    counter = Array((1,), (1,), "int32", 0x1000, 0)
    meet[132, 3](counter)
    with pytest.raises(ValueError, match=r"the grid \(397, 1, 1\) has 397 and this GPU holds 396"):
        meet[397](counter)
    [launch] = fake.launches
    assert launch.attributes["CU_LAUNCH_ATTRIBUTE_COOPERATIVE"].cooperative == 1


def test_a_tensor_map_is_made_once_and_only_where_tma_can_serve(fake):
    kernel = tw.kernel(relay)
    for source in matrix(0x1000), matrix(0x1000), matrix(0x5000), matrix(0x1000, rows=0):
        kernel[1](source, matrix(0x9000))
    assert fake.maps == [(address, [72, 20], [160], [64, 16]) for address in (0x1000, 0x9000, 0x5000)]
    _, _, moved, empty = (words(each.values) for each in fake.launches)
    assert moved == [0x5000, 0x9000, 0x5000, 20, 72, 80, 1, 0x9000, 20, 72, 80, 1, 0b11]
    assert empty[-1] == 0b10


def test_a_map_that_the_driver_refuses_is_a_slow_path_with_a_warning(fake):
    fake.map_status = cu.CUresult.CUDA_ERROR_INVALID_VALUE
    with pytest.warns(RuntimeWarning, match="the driver makes no tensor map for a float16 array of shape"):
        tw.kernel(relay)[1](matrix(0x1000), matrix(0x9000))
    assert words(fake.launches[0].values)[-1] == 0


def test_a_launch_that_fails(fake):
    kernel, fake.launch_status = tw.kernel(fill, stream=0x77), cu.CUresult.CUDA_ERROR_INVALID_HANDLE
    with pytest.raises(ValueError, match="stream=0x77 is no stream of GPU 0"):
        kernel(vector(), 1.0)
    fake.launch_status = cu.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(RuntimeError, match="failed with CUDA_ERROR_ILLEGAL_ADDRESS: as the driver puts it"):
        kernel(vector(), 1.0)
    fake.launch_status = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(RuntimeError, match=r"as the driver puts it\. Free some of the GPU's memory"):
        kernel(vector(), 1.0)
    assert fake.contexts == [0]


@pytest.mark.parametrize(
    ("status", "remedy"),
    [
        ("MISALIGNED_ADDRESS", "tw.simulate()"),
        ("NO_BINARY_FOR_GPU", "The code is for another GPU"),
        ("INVALID_PTX", "The driver may be older"),
        ("STREAM_CAPTURE_INVALIDATED", "A CUDA graph's capture"),
        ("LAUNCH_OUT_OF_RESOURCES", "use fewer warps"),
        ("DEVICE_UNAVAILABLE", "exclusive mode"),
        ("UNKNOWN", "`tilewright doctor` checks"),
    ],
)
def test_only_a_kernels_fault_is_sent_to_the_simulator(fake, status, remedy):
    fake.launch_status = getattr(cu.CUresult, f"CUDA_ERROR_{status}")
    with pytest.raises(RuntimeError, match=status) as caught:
        tw.kernel(fill)(vector(), 1.0)
    assert remedy in str(caught.value) and ("simulate" in str(caught.value)) == ("simulate" in remedy)


def test_a_driver_that_does_not_start_says_why_and_does_not_stop_compiling(fake):
    fake.cuInit, kernel = lambda flags: (cu.CUresult.CUDA_ERROR_NOT_INITIALIZED,), tw.kernel(fill)
    with pytest.raises(RuntimeError, match=r"no GPU 0: cuInit failed with CUDA_ERROR_NOT_INITIALIZED.* 'spawn'"):
        kernel(vector(), 1.0)
    assert kernel.compile(vector(), 1.0).target == "sm_90a"


def test_the_map_of_a_small_tensor_loses_its_large_tensor_bit(fake):
    def all_ones(*arguments):
        ctypes.memset((encoded := cu.CUtensorMap()).getPtr(), 0xFF, 128)
        return cu.CUresult.CUDA_SUCCESS, encoded

    fake.cuTensorMapEncodeTiled = all_ones
    just_under, exactly_128_kib = (Array((2, 64), (n, 1), "float16", n << 20, 0) for n in (65464, 65472))
    tw.kernel(relay)[1](just_under, exactly_128_kib)
    cleared = [(1 << 1024) - 1 - int.from_bytes(each, "little") for each in fake.launches[0].values[:2]]
    assert cleared == [1 << 85, 0]


def test_a_launch_stays_in_a_green_context_and_is_sized_for_its_sms(fake):
    kernel, fake.stream_contexts = tw.kernel(fill), {0x77: fake.GREEN}
    kernel.options(stream=0x77)(vector(), 1.0)
    kernel.options(stream=0x77)[500](vector(), 1.0)
    kernel(vector(), 1.0)
    fake.contexts = [fake.GREEN]
    kernel.options(stream=0)(vector(), 1.0)
    kernel.options(stream=0)(vector(device=1), 1.0)
    seen = [(each.context, each.grid[0]) for each in fake.launches]
    assert seen == [(fake.GREEN, 16 * 3), (fake.GREEN, 500), (1, 132 * 3), (fake.GREEN, 16 * 3), (2, 132 * 3)]


def test_another_librarys_own_context_is_not_followed(fake):
    fake.contexts = [fake.PRIVATE]
    tw.kernel(fill, stream=0)(vector(), 1.0)
    assert fake.launches[0].context == 1 and fake.contexts == [fake.PRIVATE]


def test_a_stream_of_another_gpu_is_refused(fake):
    fake.stream_contexts = {0x77: 2}
    with pytest.raises(ValueError, match="stream=0x77 is no stream of GPU 0"):
        tw.kernel(fill, stream=0x77)(vector(), 1.0)
    assert not fake.launches
