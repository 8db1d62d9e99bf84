import tilewright as tw


@tw.kernel
def column_sums(x, out):
    ring = tw.ring(3, {"rows": ((16, 64), x.dtype)})
    with tw.role(warps=1):
        for row in range(0, len(x), 16):
            with ring.put() as slot:
                tw.copy(x, (row, 0), slot.rows)
    with tw.role(warps=4):
        total = tw.zeros((16, 64), x.dtype)
        for _ in range(0, len(x), 16):
            with ring.take() as slot:
                total += tw.load(slot.rows, (0, 0), (16, 64))
        tw.store(out, (0,), tw.sum(total, 0))
