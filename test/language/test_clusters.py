"""Buffers and reductions that span the blocks of a cluster."""

import numpy as np
import pytest

import tilewright as tw

ROWS = tw.spec((4, 128), tw.float32)


def cluster_barriers(kernel, *arguments):
    return kernel.options(target="sm_90a").compile(*arguments).ptx.count("barrier.cluster.wait")


@pytest.mark.sweep
@pytest.mark.parametrize(("blocks", "width"), [(1, 8), (3, 8), (4, 512)])
def test_reductions_and_gathers_in_a_persistent_loop(backend, rng, blocks, width):
    @tw.kernel(cluster=blocks, warps=2)
    def combine(x, out, firsts):
        rank = tw.cluster_rank()
        for i in tw.tiles(len(x), per_cluster=True):
            own = tw.load(x, (i, rank, 0), (width,))
            for row, reduce in enumerate((tw.cluster_sum, tw.cluster_max, tw.cluster_min)):
                tw.store(out, (i, rank, row, 0), reduce(own))
            gathered = tw.cluster_gather(x[i, rank, 0])
            if rank == tw.cluster_size() - 1:
                tw.store(firsts, (i, 0), gathered)

    x = rng.integers(-99, 99, (3, blocks, width)).astype(np.float16)
    out, firsts = np.zeros((3, blocks, 3, width), np.float16), np.zeros((3, blocks), np.float16)
    backend.launch(combine[2 * blocks], x, out, firsts)
    np.testing.assert_array_equal(out, np.stack([np.stack([x.sum(1), x.max(1), x.min(1)], 1)] * blocks, 1))
    np.testing.assert_array_equal(firsts, x[:, :, 0])


def test_a_histogram_too_large_for_one_block_meets_only_around_its_atomics(backend, rng):
    @tw.kernel(cluster=4, warps=2)
    def histogram(x, out):
        bins, rank = tw.cluster_shared((64,), tw.int32), tw.cluster_rank()
        tw.store(bins, (rank, 0), tw.zeros((64,), tw.int32))
        for start in range(rank * 64, len(x), 256):
            tw.atomic_add(bins.reshape(-1), (tw.load(x, (start,), (64,), fill=-1),), 1)
        tw.store(out, (rank * 64,), tw.load(bins, (rank, 0), (64,)))

    x, out = rng.integers(0, 256, 600), np.zeros(256, np.int32)
    backend.launch(histogram[4], x, out)
    np.testing.assert_array_equal(out, np.bincount(x, minlength=256))
    assert cluster_barriers(histogram, x, out) == 2


def test_one_block_reads_every_part_and_finds_the_fill_outside(backend, rng):
    @tw.kernel(cluster=(2, 2))
    def collect(x, out):
        parts, rank = tw.cluster_shared((128,), x.dtype), tw.cluster_rank()
        tw.store(parts, (rank, 0), tw.load(x, (rank, 0), (128,)))
        if rank == 0:
            tw.store(out, (0, 0), tw.load(parts, (-1, 0), (8, 128), fill=7))

    x, out = rng.standard_normal((4, 128), np.float32), np.zeros((8, 128), np.float32)
    backend.launch(collect[2, 2], x, out)
    np.testing.assert_array_equal(out, np.pad(x, [(1, 3), (0, 0)], constant_values=7))


@tw.kernel(cluster=2, warps=4)
def split_product(a, b, out):
    total, half = tw.zeros((64, 32), tw.float32), a.shape[1] // 2
    for k in tw.range(tw.cluster_rank() * half, (tw.cluster_rank() + 1) * half, 32, stages=2):
        total = tw.dot(tw.load(a, (0, k), (64, 32)), tw.load(b, (0, k), (32, 32)).T, total)
    total = tw.cluster_sum(total)
    if tw.cluster_rank() == 0:
        tw.store(out, (0, 0), total)


def test_a_pipelined_product_split_along_k(backend, rng):
    a, b = (rng.integers(-3, 4, (rows, 192)).astype(np.float16) for rows in (64, 32))
    out = np.zeros((64, 32), np.float32)
    backend.launch(split_product[2], a, b, out)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b.astype(np.float32).T)


def test_a_kernel_without_clusters_needs_none():
    @tw.kernel
    def alone(x):
        part = tw.cluster_shared((128,), x.dtype)
        tw.store(part, (tw.cluster_rank(), 0), tw.cluster_sum(tw.load(x, (0, 0), (128,))) + 1)
        tw.store(x, (0, 0), tw.load(part, (0, 0), (1, 128)))

    x = np.ones((1, 128), np.float32)
    with tw.simulate("sm_80"):
        alone[1](x)
    np.testing.assert_array_equal(x, 2)


def reduction_in_some_blocks(x):
    if tw.block_id(0) < len(x):
        x[0, tw.block_id(0)] = tw.cluster_sum(x[1, 0])  # here


def reduction_in_a_loop_over_blocks(x):
    for i in tw.tiles(len(x)):
        x[i, 0] = tw.cluster_max(x[i, 1])  # here


def reduction_beside_another_role(x):
    with tw.role(warps=4):
        x[0, 0] = tw.cluster_max(x[1, 1])  # here
    with tw.role(warps=1):
        x[2, 0] = 1.0


def reduction_of_a_tensor(x):
    tw.cluster_sum(x)  # here


def copy_to_another_block(x):
    tw.copy(x, (0, 0), tw.cluster_shared((4, 128), x.dtype)[1])  # here


def too_many_axes(x):
    tw.cluster_shared((2,) * 16, x.dtype)  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (reduction_in_some_blocks, "cannot wait for one another here"),
        (reduction_in_a_loop_over_blocks, "per_cluster=True"),
        (reduction_beside_another_role, "a kernel with several roles"),
        (reduction_of_a_tensor, "takes a scalar or a tile"),
        (copy_to_another_block, "a copy cannot use a cluster's buffer"),
        (too_many_axes, "axes"),
    ],
)
def test_misuse(refusal, function, message):
    assert message in refusal(tw.kernel(function, cluster=2), ROWS)
