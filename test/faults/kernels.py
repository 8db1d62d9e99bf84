"""Kernels that invite a known fault each. None says a word about synchronisation."""

import tilewright as tw


@tw.kernel(warps=4)
def zero_padding(x, out, count):
    """Threads zero the padding of a row, or all of it past `count`, and a bulk store then reads it."""
    row = tw.shared((1, 640), x.dtype)
    for i in range(len(out)):
        tw.clear(row)
        if i < count:
            tw.copy(x, (i, 0), row[:, 256:512])
        tw.store(out, (i, 0), row[:, 128:])


@tw.kernel(warps=2)
def ragged_tail(x, out):
    """The last tile hangs over the edge, into a stage that holds an earlier one."""
    total = tw.zeros((16, 16), tw.float32)
    for k in tw.range(0, x.shape[1], 32, stages=3):
        tile = tw.load(x, (0, k), (16, 32))
        total = tw.dot(tile, tile.T, total)
    tw.store(out, (0, 0), total)


@tw.kernel(warps=2)
def two_groups(x, y, out):
    """Each iteration starts two copies, at different distances ahead of their use."""
    xs, ys = tw.shared((3, 16, 16), x.dtype), tw.shared((2, 16, 16), y.dtype)
    tw.copy(x, (0, 0), xs[0])
    tw.copy(y, (0, 0), ys[0])
    tw.copy(x, (16, 0), xs[1])
    total = tw.zeros((16, 16), x.dtype)
    for i in range(tw.cdiv(len(x), 16)):
        tw.copy(y, ((i + 1) * 16, 0), ys[(i + 1) % 2])
        total += tw.load(xs[i % 3].T, (0, 0), (16, 16))
        tw.copy(x, ((i + 2) * 16, 0), xs[(i + 2) % 3])
        total -= tw.load(ys[i % 2].T, (0, 0), (16, 16))
    tw.store(out, (0, 0), total)


@tw.kernel(warps=2)
def copy_then_transpose(x, out):
    """Each thread reads what others copied."""
    tile = tw.shared((32, 32), x.dtype)
    tw.copy(x, (0, 0), tile)
    tw.store(out, (0, 0), tw.load(tile.T, (0, 0), (32, 32)) + 1)


@tw.kernel(warps=4)
def staged_output(a, b, c):
    """An accumulator goes out through a buffer, which is written by `stmatrix` and read by TMA."""
    tw.store(c, (0, 0), tw.dot(tw.load(a, (0, 0), (64, 32)), tw.load(b, (0, 0), (64, 32)).T).to(c.dtype))


@tw.kernel(warps=4)
def routed_fp8(tokens, routes, weights, scales, out):
    """One expert of a mixture: gathered FP8 rows feed the matrix unit, and each step's dot is scaled."""
    rows = tw.load(routes, (0,), (64,), fill=-1)
    total = tw.zeros((64, 32), tw.float32)
    for k in tw.range(tw.cdiv(tokens.shape[1], 64), stages=2):
        x = tw.load(tokens, (rows, k * 64), (64, 64))
        total += tw.dot(x, tw.load(weights, (0, k * 64), (32, 64)).T) * tw.load(scales, (k,))
    tw.store(out, (0, 0), total)


@tw.kernel(warps=4)
def gather_into_dot(a, index, b, c):
    """One role writes an operand with `cp.async`, and the matrix unit reads it."""
    rows, x = tw.load(index, (0,), (64,)), tw.shared((64, 32), a.dtype)
    tw.copy(a, (rows, 0), x)
    tw.store(c, (0, 0), tw.dot(x, tw.load(b, (0, 0), (32, 32)).T))


@tw.kernel(warps=4)
def moving_descriptors(a, b, c):
    """The operands of each dot start at another offset in their buffers."""
    x, y = tw.shared((64, 128), a.dtype), tw.shared((16, 128), b.dtype)
    tw.copy(a, (0, 0), x)
    tw.copy(b, (0, 0), y)
    acc = tw.zeros((64, 16), tw.float32)
    for k in tw.range(4, stages=1):
        acc = tw.dot(tw.load(x, (0, k * 32), (64, 32)), tw.load(y, (0, k * 32), (16, 32)).T, acc)
    tw.store(c, (0, 0), acc)


@tw.kernel(warps=2)
def read_then_refill(x, out):
    """Threads read a buffer, and the next copy overwrites it."""
    tile, total = tw.shared((16, 16), x.dtype), tw.zeros((16, 16), x.dtype)
    for row in range(0, len(x), 16):
        tw.copy(x, (row, 0), tile)
        total += tw.load(tile.T, (0, 0), (16, 16))
    tw.store(out, (0, 0), total)


@tw.kernel(warps=2)
def staging_rewritten(out):
    """Threads write a buffer that the last bulk store may still be reading."""
    tile = tw.shared((16, 16), out.dtype)
    for row in range(0, len(out), 16):
        tw.store(tile.T, (0, 0), tw.full((16, 16), row, out.dtype) + tw.arange(16, dtype=out.dtype))
        tw.store(out, (row, 0), tile)


@tw.kernel
def ring_across_tiles(x, out):
    """A tile's steps are no multiple of the stages, so each tile starts at another stage and parity."""
    ring = tw.ring(3, {"part": ((8, 16), x.dtype)})
    for i in tw.tiles(tw.cdiv(len(x), 8)):
        with tw.role(warps=1):
            for k in range(0, x.shape[1], 16):
                with ring.put() as slot:
                    tw.copy(x, (i * 8, k), slot.part)
        with tw.role(warps=2):
            total = tw.zeros((8, 16), x.dtype)
            for _ in range(0, x.shape[1], 16):
                with ring.take() as slot:
                    total += tw.load(slot.part, (0, 0), (8, 16))
            tw.store(out, (i * 8, 0), total)


@tw.kernel
def uneven_slots(x, y, out):
    """How many bytes fill a slot depends on the iteration, and some boxes lie partly outside their tensor."""
    ring = tw.ring(2, {"x": ((8, 16), x.dtype), "y": ((4, 16), y.dtype)})
    steps = tw.cdiv(len(x), 8)
    with tw.role(warps=1):
        for i in range(steps):
            with ring.put() as slot:
                tw.copy(x, (i * 8, 0), slot.x)
                if i % 3 != 1:
                    tw.copy(y, (i * 4, 0), slot.y)
    with tw.role(warps=1):
        total = tw.zeros((16,), x.dtype)
        for i in range(steps):
            with ring.take() as slot:
                total += tw.sum(tw.load(slot.x, (0, 0), (8, 16)), 0)
                if i % 3 != 1:
                    total += tw.sum(tw.load(slot.y, (0, 0), (4, 16)), 0)
        tw.store(out, (0,), total)


@tw.kernel(warps=4)
def running_maximum(a, b, out):
    """The accumulator is read between the dots that add to it."""
    acc, highest = tw.zeros((64, 16), tw.float32), tw.zeros((64, 16), tw.float32)
    for k in tw.range(0, a.shape[1], 32, stages=3):
        acc = tw.dot(tw.load(a, (0, k), (64, 32)), tw.load(b, (0, k), (16, 32)).T, acc)
        highest = tw.maximum(highest, acc)
    tw.store(out, (0, 0), highest)


@tw.kernel(warps=4)
def dot_after_dot(a, b, out):
    """Each dot overwrites the accumulator that every warp has just read."""
    x, highest = tw.load(a, (0, 0), (64, 32)), tw.zeros((64, 16), tw.float32)
    for row in tw.range(0, len(b), 16, stages=1):
        highest = tw.maximum(highest, tw.dot(x, tw.load(b, (row, 0), (16, 32)).T))
    tw.store(out, (0, 0), highest)


@tw.kernel(warps=2)
def store_then_reload(x, scratch, out):
    """Global memory is written in bulk and read by threads, then written by threads and read in bulk."""
    tile, again = tw.shared((16, 16), x.dtype), tw.shared((16, 16), x.dtype)
    tw.store(tile.T, (0, 0), tw.load(x, (0, 0), (16, 16)))
    tw.store(scratch, (0, 0), tile)
    tw.store(scratch, (16, 0), tw.load(scratch, (8, 0), (8, 16)) + 1)
    tw.copy(scratch, (6, 0), again)
    tw.store(out, (0, 0), tw.load(again.T, (0, 0), (16, 16)) + 1)


@tw.kernel(warps=2)
def reused_bytes(x, out):
    """Two buffers that are never needed together share their bytes."""
    first = tw.shared((16, 16), x.dtype)
    tw.store(first, (0, 0), tw.load(x, (0, 0), (16, 16)) + 1)
    turned = tw.load(first.T, (0, 0), (16, 16))
    second = tw.shared((16, 16), x.dtype)
    tw.copy(x, (16, 0), second)
    tw.store(out, (0, 0), turned + tw.load(second.T, (0, 0), (16, 16)))


@tw.kernel
def around_the_roles(x, out):
    """The code before the roles fills a table that they read, and the code after them reads what they wrote."""
    table, halves = tw.shared((64,), x.dtype), tw.shared((2, 64), x.dtype)
    tw.store(table, (0,), tw.load(x, (0,), (64,)))
    for half in tw.static_range(2):
        with tw.role(warps=2 - half):
            tw.store(halves, (half, 0), tw.load(table, (63 - tw.arange(64),)) * (half + 1))
    tw.store(out, (0,), tw.load(halves, (0, 63 - tw.arange(64))) + tw.load(halves, (1, 0), (64,)))


@tw.kernel(cluster=2)
def shared_between_blocks(x, out):
    """Each block fetches half of every slot for both, and frees it in both, up to the moment that it ends."""
    ring = tw.ring(2, {"rows": ((16, 32), x.dtype)})
    with tw.role(warps=1):
        for row in range(0, len(x), 16):
            with ring.put() as slot:
                tw.copy(x, (row, 0), slot.rows, multicast=True)
    with tw.role(warps=2):
        total = tw.zeros((16, 32), x.dtype)
        for _ in range(0, len(x), 16):
            with ring.take() as slot:
                total += tw.load(slot.rows, (0, 0), (16, 32))
        tw.store(out, (tw.cluster_rank() * 16, 0), total)


@tw.kernel(cluster=2)
def paired_dot(a, b, c):
    """Where two blocks can make one dot, one of them starts it, on the buffers of both."""
    ring = tw.ring(2, {"x": ((128, 32), a.dtype), "y": ((32, 32), b.dtype)})
    for i in tw.tiles(tw.cdiv(len(c), 256), per_cluster=True):
        row = (2 * i + tw.cluster_rank()) * 128
        with tw.role(warps=1):
            for k in range(0, a.shape[1], 32):
                with ring.put() as slot:
                    tw.copy(a, (row, k), slot.x)
                    tw.copy(b, (0, k), slot.y, multicast=True)
        with tw.role(warps=4):
            acc = tw.zeros((128, 32), tw.float32)
            for _ in range(0, a.shape[1], 32):
                with ring.take() as slot:
                    acc = tw.dot(slot.x, slot.y.T, acc)
            tw.store(c, (row, 0), acc)


@tw.kernel(warps=4)
def scales_rewritten(a, b, scales, c):
    """Each step writes new block scales where the dot before may still be reading the old."""
    acc = tw.zeros((128, 32), tw.float32)
    for k in tw.range(tw.cdiv(a.shape[1], 128), stages=2):
        x, y = tw.load(a, (0, k * 128), (128, 128)), tw.load(b, (0, k * 128), (32, 128))
        by_row, by_column = tw.load(scales, (0, k * 4), (128, 4)), tw.load(scales, (0, k * 4), (32, 4))
        acc = tw.dot_scaled(x, by_row, y.T, by_column.T, acc)
    tw.store(c, (0, 0), acc)


@tw.kernel(warps=4)
def running_sum_of_a_block(a, b, sums):
    """Each tile loads the sum that the block's last tile stored, perhaps in bulk, and moves it up by a warp's rows."""
    own = tw.block_id(0)
    for i in tw.tiles(tw.cdiv(len(a), 64)):
        x = tw.load(a, (i * 64, 0), (64, 32))
        tw.store(sums, (own, 0, 0), tw.dot(x, tw.load(b, (0, 0), (32, 32)).T, tw.load(sums, (own, 16, 0), (64, 32))))


@tw.kernel(warps=2)
def last_block(x, parts, arrived, out):
    """Each block writes its part with a bulk store. The last to arrive reads them all with a bulk copy."""
    row, rows = tw.shared((1, 256), x.dtype), tw.shared((4, 256), x.dtype)
    tw.store(row, (0, 0), 2 * tw.load(x, (tw.block_id(0), 0), (1, 256)))
    tw.store(parts, (tw.block_id(0), 0), row)
    if tw.arrive(arrived, (0,), tw.num_blocks(0)):
        tw.copy(parts, (0, 0), rows)
        tw.store(out, (0,), sum(tw.load(rows, (i, 0), (256,)) for i in tw.static_range(4)))


@tw.kernel(warps=2)
def two_phases(x, middle, counter, out):
    """Threads write a row, and after a grid barrier another block's bulk copy reads it."""
    block, row = tw.block_id(0), tw.shared((1, 256), x.dtype)
    tw.store(middle, (block, 0), tw.load(x, (block, 0), (256,)) + 1)
    tw.grid_barrier(counter)
    tw.copy(middle, ((block + 1) % tw.num_blocks(0), 0), row)
    tw.store(out, (block, 0), 2 * tw.load(row, (0, 64), (256,)))


@tw.kernel(warps=2)
def counted_wait(x, middle, count, out):
    """The first block waits until all the others have counted themselves in."""
    block = tw.block_id(0)
    if block > 0:
        tw.store(middle, (block - 1, 0), tw.load(x, (block - 1, 0), (256,)) + 1)
        tw.arrive(count, (0,))
    else:
        tw.wait(count, (0,), at_least=tw.num_blocks(0) - 1)
        tw.store(out, (0, 0), 2 * tw.load(middle, (0, 0), (2, 256)))


@tw.kernel(warps=2, cluster=2)
def neighbour_rows(x, out):
    """Each block refills its part of a buffer while the other may still read it, and may end before the other has."""
    rows, rank = tw.cluster_shared((256,), x.dtype), tw.cluster_rank()
    for i in range(0, len(x), 2):
        tw.store(rows, (rank, 0), tw.load(x, (i + rank, 0), (256,)))
        tw.store(out, (i + rank, 0), tw.load(rows, (1 - rank, 0), (256,)))
