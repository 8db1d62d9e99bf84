import tilewright as tw


def increment(x, BLOCK: tw.Const):
    tw.static_assert(BLOCK <= 1024, "the block is too long")
    start = tw.block_id(0) * BLOCK
    tw.store(x, (start,), tw.load(x, (start,), (BLOCK,)) + 1)
