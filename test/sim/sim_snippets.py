"""Pieces of PTX that the hazard programs share."""

import re

from sim_kernels import registers

HOLE = re.compile(r"<<(.*?)(?:~(.*?))?\|([a-z-]+)(\??)>>", re.DOTALL)
PUT, GET = "st.shared.b32 [%mine], %t;", "ld.shared.b32 %r1, [%mine];"
PROXY = "fence.proxy.async.shared::cta;"
ON_BARRIER = "mbarrier::complete_tx::bytes"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
FILL = "st.shared.v4.b32 [%mine], {0, 0, 0, 0}; st.shared.v4.b32 [%mine+2048], {0, 0, 0, 0};"
STORE_TILE = "@%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 2048; cp.async.bulk.commit_group;"
DESCRIPTOR = "bfe.u32 %r2, %tile, 4, 14; cvt.u64.u32 %d0, %r2; or.b64 %d0, %d0, 0x401000080000;"
WGMMA = f"wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {registers(8, 4)}, %d0, %d0, 0, 1, 1, 0, 0;"
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
COPY_TO_TMEM = "tcgen05.cp.cta_group::1.128x256b [%r20+16], %d0;"
COMMIT = "@%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%bar];"


def init(*counts):
    return "".join(f"@%first mbarrier.init.shared.b64 [%bar+{8 * i}], {count};" for i, count in enumerate(counts))


def neighbour(distance):
    return f"xor.b32 %r1, %mine, {16 * distance}; ld.shared.b32 %r1, [%r1];"


def load_tile(size=2048):
    return f"""@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};
        @%first cp.async.bulk.shared::cluster.global.{ON_BARRIER} [%tile], [%in], 2048, [%bar];"""


def allocate(pair=1):
    return f"""@%warp0 tcgen05.alloc.cta_group::{pair}.sync.aligned.shared::cta.b32 [%bar+24], 32;
        {init(1)} {FILL} {PROXY} {DESCRIPTOR} {MEET} ld.shared.b32 %r20, [%bar+24];
        and.b32 %r21, %t, 96; mad.lo.u32 %r21, %r21, 65536, %r20; setp.ne.u32 %p7, %t, %t;"""


def write_map(where):
    """A map of 64 bytes of the input, in zeroed memory."""
    fields = ("global_address.global.b1024.b64 {}, %in", "global_dim.global.b1024.b32 {}, 0, 64")
    fields += ("box_dim.global.b1024.b32 {}, 0, 64", "element_stride.global.b1024.b32 {}, 0, 1")
    return "".join(f"@%first tensormap.replace.tile.{field.format(where)};" for field in fields)


def intact(body):
    return HOLE.sub(r"\1", body)


def program(body, **launch):
    return body, launch
