"""What only a real card can show: streams, threads, graphs and other targets."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cuda.bindings import driver as cu

import tilewright as tw

pytestmark = pytest.mark.gpu


@tw.kernel
def increment(x):
    for i in tw.tiles(tw.cdiv(len(x), 1024)):
        tw.store(x, (i * 1024,), tw.load(x, (i * 1024,), (1024,)) + 1)


def zeros():
    return torch.zeros(1 << 20, dtype=torch.int32, device="cuda")


@pytest.mark.parametrize("explicit", [False, True])
def test_a_launch_is_ordered_on_its_stream(explicit):
    x, stream = zeros(), torch.cuda.Stream()
    increment(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x.fill_(10)
        if not explicit:
            increment(x)
    if explicit:
        increment.options(stream=stream)(x)
    torch.cuda.synchronize()
    assert (x == 11).all()


def test_a_launch_is_captured_in_a_graph():
    x, graph = zeros(), torch.cuda.CUDAGraph()
    increment(x)
    with torch.cuda.graph(graph):
        increment(x)
    graph.replay()
    graph.replay()
    assert (x == 3).all()


def test_threads_that_have_never_used_the_gpu_can_launch():
    tensors = [zeros() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, tensors))
    assert all((x == 1).all() for x in tensors)


def test_threads_launch_one_kernel_at_once():
    def launch(x):
        for _ in range(500):
            increment(x)

    tensors = [zeros() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(launch, tensors))
    assert all((x == 500).all() for x in tensors)


@pytest.mark.parametrize("is_default", [True, False], ids=["the default stream", "another"])
def test_a_repeated_call_from_another_context_runs_once_in_its_own(is_default):
    x, stream = zeros(), torch.cuda.default_stream() if is_default else torch.cuda.Stream()
    kernel = increment.options(stream=stream)
    torch.cuda.synchronize()
    kernel(x)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        x.fill_(10)
    _, other = cu.cuCtxCreate(None, 0, 0)
    try:
        kernel(x)
        assert int(cu.cuCtxGetCurrent()[1]) == int(other)
    finally:
        cu.cuCtxDestroy(other)
    torch.cuda.synchronize()
    assert (x == 11).all()


def test_a_repeated_call_still_refuses_a_tensor_on_the_cpu():
    x = zeros()
    increment(x)
    with pytest.raises(ValueError, match="argument 'x' is on the CPU"):
        increment(x.cpu())


@pytest.mark.parametrize("options", [{"target": "sm_80"}, {"cluster": 2}, {"pdl": True}, {"debug": True}], ids=str)
def test_options_do_not_change_the_result(options):
    x = zeros()
    for _ in range(20):
        increment.options(**options)(x)
    assert (x == 20).all()


def test_a_target_of_another_card_is_refused():
    other = "sm_100a" if torch.cuda.get_device_capability() == (9, 0) else "sm_90a"
    with pytest.raises(ValueError, match=f"increment was built for {other}, and GPU 0 is an sm_"):
        increment.options(target=other)(zeros())


def test_the_simulator_refuses_gpu_tensors():
    with tw.simulate(), pytest.raises(ValueError, match="argument 'x' is on a GPU"):
        increment(zeros())


def test_a_repeated_call_follows_the_current_stream():
    x, graph = zeros(), torch.cuda.CUDAGraph()
    increment(x)
    with torch.cuda.graph(graph):  # which has a stream of its own
        increment(x)
    increment(x)
    assert (x == 2).all()


def test_sizes_addresses_and_numbers_may_change_from_call_to_call():
    @tw.kernel
    def shift(x, out, by):
        for i in tw.tiles(tw.cdiv(len(x), 256)):
            tw.store(out, (i * 256,), tw.load(x, (i * 256,), (256,)) + by)

    x = torch.arange(5000, device="cuda")
    for start, stop in (0, 4096), (16, 1000), (3, 777), (5, 5), (1, 2), (32, 5000):
        out = torch.zeros_like(x)
        shift(x[start:stop], out[start:stop], stop)
        assert out.tolist() == [n + stop if start <= n < stop else 0 for n in range(5000)]


@pytest.mark.filterwarnings("error:the driver makes no tensor map")
def test_tensor_maps_follow_their_tensors():
    @tw.kernel
    def relay(x, out):
        tw.store(out, (0, 0), tw.load(x, (0, 0), (16, 64)))

    x = torch.randn(40, 16, 64, dtype=torch.float16, device="cuda")
    out = torch.zeros_like(x)
    for source, target in zip(x, out, strict=True):
        relay[1](source, target)
    assert torch.equal(out, x)


def driver_call(function, *arguments):
    status, *results = function(*arguments)
    assert status == cu.CUresult.CUDA_SUCCESS, function.__name__
    return results[0] if results else None


@pytest.fixture
def green():
    """A green context with 16 SMs, and a stream in it."""
    torch.cuda.synchronize()
    device = driver_call(cu.cuDeviceGet, torch.cuda.current_device())
    whole = driver_call(cu.cuDeviceGetDevResource, device, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    description = driver_call(
        cu.cuDevResourceGenerateDesc, driver_call(cu.cuDevSmResourceSplitByCount, 1, whole, 0, 16), 1
    )
    made = driver_call(cu.cuGreenCtxCreate, description, device, cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
    stream = driver_call(cu.cuGreenCtxStreamCreate, made, cu.CUstream_flags.CU_STREAM_NON_BLOCKING, 0)
    yield driver_call(cu.cuCtxFromGreenCtx, made), int(stream)
    driver_call(cu.cuStreamDestroy, stream)
    driver_call(cu.cuGreenCtxDestroy, made)


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("way", ["its stream", "made current"])
def test_a_resident_grid_counts_the_sms_of_a_green_context(green, way, cluster):
    @tw.kernel(cluster=cluster)
    def count_blocks(count):
        for i in tw.tiles(2):
            tw.store(count, (i,), tw.num_blocks(0).to(tw.int32))

    (context, stream), count = green, zeros()

    def blocks(is_green):
        torch.cuda.synchronize()
        is_pushed, on = is_green and way == "made current", stream if is_green and way == "its stream" else 0
        if is_pushed:
            driver_call(cu.cuCtxPushCurrent, context)
        try:
            count_blocks.options(stream=on)(count)
            driver_call(cu.cuStreamSynchronize, on)
        finally:
            if is_pushed:
                driver_call(cu.cuCtxPopCurrent)
        return int(count[0])

    few, whole = blocks(True), blocks(False)
    assert 0 < few < whole // 2
    if way == "its stream":
        assert [blocks(True), blocks(True), blocks(False)] == [few, few, whole]


def test_autograd_sees_a_write():
    weight, saved = torch.ones(1024, device="cuda", requires_grad=True), torch.ones(1024, device="cuda")
    increment(saved)
    loss = (weight * saved).sum()
    increment(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(RuntimeError, match="is a leaf that requires grad"):
        increment(weight)
    assert (saved == 3).all() and (weight == 1).all()
