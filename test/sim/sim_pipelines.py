"""Multi-stage and multi-role programs for `test_hazards.py`, in its notation."""

from sim_kernels import registers, wait
from sim_snippets import (
    AFTER,
    BEFORE,
    COMMIT,
    DESCRIPTOR,
    FILL,
    GET,
    ON_BARRIER,
    PROXY,
    PUT,
    STORE_TILE,
    WGMMA,
    allocate,
    init,
    load_tile,
    neighbour,
    program,
)

# In a loop, %r30 counts laps; %r31 is the stage's tile, %r32 its first barrier, and %r33 the lap's parity.
STAGE = """and.b32 %r34, %r30, 1; mad.lo.u32 %r31, %r34, 2048, %tile; mad.lo.u32 %r32, %r34, 8, %bar;
    bfe.u32 %r33, %r30, 1, 1; xor.b32 %r35, %r33, 1; and.b32 %r36, %t, 127; mad.lo.u32 %r36, %r36, 16, %r31;"""
MULTIPLY = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
BEGIN, END = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
DRAIN = f"{END} wgmma.wait_group.sync.aligned 0;"
SEND = f"{STORE_TILE} cp.async.bulk.wait_group.read 0;"
FREE = f"{BEFORE} bar.sync 0; {AFTER} @%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r20, 32;"
HALF_EMPTY = "setp.lt.u32 %p0, %t, 100; selp.b32 %r5, 16, 0, %p0; <<~@%p0|uninitialized>> cp.async.cg.shared.global"
HALF_EMPTY += " [%mine], [%my_in], 16, %r5; cp.async.wait_all;"


def loop(body, laps=6):
    return f"{{ mov.b32 %r30, 0; L: {STAGE} {body} add.u32 %r30, %r30, 1; setp.lt.u32 %p6, %r30, {laps}; @%p6 bra L; }}"


def producer(empty_wait):
    """The first thread after the consumers fills two stages."""
    return "setp.eq.u32 %p0, %t, 256; @!%p0 ret;" + loop(
        f"""{empty_wait} mbarrier.arrive.expect_tx.shared.b64 _, [%r32], 2048;
        cp.async.bulk.shared::cluster.global.{ON_BARRIER} [%r31], [%in], 2048, [%r32];"""
    )


def roles(consumer, empty_wait, arrivals):
    return f"""{init(1, 1, arrivals, arrivals)} bar.sync 0; setp.lt.u32 %p0, %t, 256; @!%p0 bra LOAD;
        elect.sync _|%p1, -1; {consumer} ret; LOAD: {producer(empty_wait)}"""


def stage_descriptor():
    return DESCRIPTOR.replace("%tile", "%r31")


PIPELINES = {
    "ring read with ld.shared": program(
        roles(
            loop(
                f"""{wait("<<%r33~0|in-flight>>", "%r32")} ld.shared.b32 %r1, [%r36]; <<{PROXY}|proxy>>
                <<bar.warp.sync -1;|race>> @%p1 mbarrier.arrive.shared.b64 _, [%r32+16];"""
            ),
            f"<<{wait('%r35', '%r32+16')}|race>>",
            8,
        ),
        block=288,
    ),
    "ring released before the read": program(
        roles(
            loop(
                f"""{wait("%r33", "%r32")} <<ld.shared.b32 %r1, [%r36]; {PROXY} mbarrier.arrive.shared.b64 _, [%r32+16];
                ~mbarrier.arrive.shared.b64 _, [%r32+16]; ld.shared.b32 %r1, [%r36]; {PROXY}|race>>"""
            ),
            wait("<<%r35~%r33|deadlock>>", "%r32+16"),
            256,
        ),
        block=288,
    ),
    "ring released by one of two warpgroups": program(
        roles(
            loop(
                f"""{wait("%r33", "%r32")} ld.shared.b32 %r1, [%r36]; {PROXY} <<bar.sync 1, 256;|race>>
                @%first mbarrier.arrive.shared.b64 _, [%r32+16];"""
            ),
            wait("%r35", "%r32+16"),
            "<<1~2|deadlock>>",
        ),
        block=288,
    ),
    "ring read by wgmma, one step behind": program(
        roles(
            loop(
                f"""{wait("%r33", "%r32")} {stage_descriptor()} {BEGIN} {WGMMA} {END}
                wgmma.wait_group.sync.aligned <<1~2|in-flight>>; setp.ne.and.u32 %p2, %r30, 0, %p1;
                xor.b32 %r3, %r32, 8; @%p2 mbarrier.arrive.shared.b64 _, [%r3+16];"""
            )
            + "<<wgmma.wait_group.sync.aligned 0;|in-flight>> st.global.b32 [%my_out], %r8;",
            wait("%r35", "%r32+16"),
            8,
        ),
        block=288,
    ),
    "cp.async double buffer": program(
        "cp.async.cg.shared.global [%mine], [%my_in], 16; cp.async.commit_group;"
        + loop(
            """setp.lt.u32 %p0, %r30, 5; xor.b32 %r2, %r34, 1; mad.lo.u32 %r2, %r2, 2048, %mine;
            @%p0 cp.async.cg.shared.global [%r2], [%my_in], 16; <<~@%p0|in-flight>> cp.async.commit_group;
            cp.async.wait_group <<1~2|in-flight>>; <<bar.sync 0;~bar.warp.sync -1;|race>> xor.b32 %r3, %r36, 512;
            ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%r3]; <<bar.sync 0;|race>>"""
        )
    ),
    "two cp.async to one place": program(
        """cp.async.cg.shared.global [%mine], [%my_in], 16; <<cp.async.wait_all;~bar.sync 0;|in-flight>>
        cp.async.ca.shared.global [%mine+4], [%my_in], 4; <<cp.async.wait_all;|in-flight>>
        st.shared.b32 [%mine+4], 0;"""
    ),
    "staging double buffer": program(
        loop(
            f"""<<@%first~@!%first|in-flight>> cp.async.bulk.wait_group.read <<1~2|in-flight>>; <<bar.sync 0;|race>>
            stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r36], {{%t, %t, %t, %t}}; <<~@%warp0|proxy>> {PROXY}
            <<bar.sync 0;|race>> mad.wide.u32 %d0, %r30, 2048, %out;
            @%first cp.async.bulk.global.shared::cta.bulk_group [%d0], [%r31], 2048;
            <<cp.async.bulk.commit_group;|in-flight>>"""
        )
        + "<<cp.async.bulk.wait_group.read 0;|in-flight>>"
    ),
    "one byte written after the fence": program(
        f"""setp.eq.u32 %p0, %t, 77; {FILL} {PROXY} @%p0 st.shared.u8 [%mine+15], 1; <<{PROXY}|proxy>>
        bar.sync 0; {SEND}"""
    ),
    "a histogram is reduced into global memory": program(
        f"""{FILL} <<bar.sync 0;|race>> {PROXY} red.shared.add.u32 [%tile+64], 1; <<{PROXY}|proxy>> bar.sync 0;
        @%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [%tile], 2048;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;""",
        grid=2,
    ),
    "st.bulk under a bulk load": program(
        f"""{init(1)} setp.eq.u32 %p0, %t, 40; @%p0 st.bulk.weak.shared::cta [%tile], 4096, 0;
        <<@%p0~@!%p0|proxy>> {PROXY} bar.sync 0; {load_tile()} <<{wait(0)}|in-flight>> {SEND}""",
        target="sm_120a",
    ),
    "a fault in one block on one lap": program(
        loop(
            f"""{PUT} setp.eq.u32 %p0, %r30, 4; setp.eq.and.u32 %p0, %block, 2, %p0; <<~@!%p0|race>> bar.sync 0;
            {neighbour(64)} bar.sync 0;"""
        ),
        grid=4,
    ),
    "tables that each thread indexes by its data": program(
        loop(
            """mad.lo.u32 %r1, %r30, 128, %t; mul.lo.u32 %r1, %r1, %r1; mul.lo.u32 %r1, %r1, 2654435761;
            shr.u32 %r1, %r1, 30; mad.lo.u32 %r1, %r1, 4, %mine; setp.eq.and.u32 %p0, %r30, 58, %first;
            @%p0 add.u32 %r1, %r1, <<0~16|race>>; ld.shared.b32 %r2, [%r1]; st.shared.b32 [%r1], %r30;""",
            laps=60,
        )
        + f"<<bar.sync 0;|race>> {neighbour(32)}"
    ),
    "a count that is too low": program(
        f"""{init("<<4~3|race>>")} {PUT} bar.sync 0; {GET} {PROXY} bar.warp.sync -1; elect.sync _|%p0, -1;
        @%p0 mbarrier.arrive.shared.b64 _, [%bar]; @%first bra REFILL; ret;
        REFILL: {wait(0)} st.shared.b32 [%tile+2032], 0;"""
    ),
    "lanes extend a phase that one of them ends": program(
        f"""{init(4)} bar.sync 0; cp.async.cg.shared.global [%mine], [%my_in], 16;
        cp.async.mbarrier.arrive.shared.b64 [%bar]; <<bar.warp.sync -1;|race>> elect.sync _|%p0, -1;
        @%p0 mbarrier.arrive.shared.b64 _, [%bar]; {wait(0)} {neighbour(64)}"""
    ),
    "a second commit is never awaited": program(
        f"""{allocate()} @!%warp0 ret; @%first mbarrier.init.shared.b64 [%bar+8], 1; bar.warp.sync -1;
        @%first tcgen05.mma.cta_group::1.kind::f16 [%r20], %d0, %d0, 0x08040010, %p7; {COMMIT}
        {COMMIT.replace("%bar", "%bar+8")} {wait(0)} <<{wait(0, "%bar+8")}|in-flight?>> bar.warp.sync -1;
        @%first mbarrier.inval.shared.b64 [%bar+8]; {AFTER} tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r20, 32;""",
        target="sm_100a",
    ),
    "bytes expected too late": program(
        f"""{init(1)} bar.sync 0; <<@%first mbarrier.expect_tx.shared.b64 [%bar], 2048;|in-flight>>
        @%first mbarrier.arrive.shared.b64 _, [%bar];
        @%first cp.async.bulk.shared::cluster.global.{ON_BARRIER} [%tile], [%in], 2048, [%bar]; {wait(0)} {GET}"""
    ),
    "every warp expects the bytes": program(
        f"""{init(4)} bar.sync 0; <<elect.sync _|%p0, -1;~setp.lt.u32 %p0, %t, 5;|race>>
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%bar], <<512~2048|deadlock>>;
        @%first cp.async.bulk.shared::cluster.global.{ON_BARRIER} [%tile], [%in], 2048, [%bar]; {wait(0)} {GET}"""
    ),
    "a skipped tail is sent by a bulk store": program(f"{HALF_EMPTY} {PROXY} bar.sync 0; {SEND}"),
    "a skipped tail meets a zero in a product": program(
        f"""{HALF_EMPTY} {PROXY} bar.sync 0; {DESCRIPTOR} add.u64 %d0, %d0, 112; mov.b32 %r4, 0; {BEGIN}
        {MULTIPLY} {registers(8, 4)}, {{%r4, %r4, %r4, %r4}}, %d0, 0, 1, 1, 0; {DRAIN}
        st.global.b32 [%my_out], %r8;"""
    ),
    "a skipped tail enters a maximum": program(
        f"{HALF_EMPTY} {GET} max.f32 %r1, %r1, 0f3F800000; red.global.max.u32 [%out], %r1;"
    ),
    "a skipped tail decides a branch": program(
        f"{HALF_EMPTY} {GET} setp.eq.u32 %p1, %r1, 0; @%p1 ret; st.global.b32 [%my_out], 1;"
    ),
    "wgmma's A registers": program(
        f"""{FILL} {PROXY} bar.sync 0; {DESCRIPTOR} ld.global.v4.b32 {registers(4, 4)}, [%my_in]; {BEGIN}
        {MULTIPLY} {registers(8, 4)}, {registers(4, 4)}, %d0, 0, 1, 1, 0; {END} {BEGIN}
        {MULTIPLY} {registers(12, 4)}, %d0, %d0, 0, 1, 1, 0, 0; {END}
        <<wgmma.wait_group.sync.aligned 1;|in-flight>> ld.global.b32 %r6, [%my_in];
        st.global.b32 [%my_out], <<%r9~%r13|in-flight>>; wgmma.wait_group.sync.aligned 0;"""
    ),
    "two accumulators in tensor memory": program(
        f"""{allocate()} @%first mbarrier.init.shared.b64 [%bar+8], 1; bar.sync 0;"""
        + loop(
            f"""mul.lo.u32 %r4, %r34, 16; add.u32 %r5, %r20, %r4; add.u32 %r6, %r21, %r4;
            @%first tcgen05.mma.cta_group::1.kind::f16 [%r5], %d0, %d0, 0x08040010, %p7;
            {COMMIT.replace("%bar", "%r32")}
            {wait("%r33", "%r32")} {AFTER} tcgen05.wait::ld.sync.aligned; {BEFORE} <<bar.sync 0;|race>> {AFTER}
            tcgen05.ld.sync.aligned.32x32b.x2.b32 {{%r1, %r2}}, [%r6];"""
        )
        + f"<<tcgen05.wait::ld.sync.aligned;|in-flight>> {FREE}",
        target="sm_100a",
    ),
    "a multiply issued after the commit": program(
        f"""{allocate()} @%first tcgen05.mma.cta_group::1.kind::f16 [%r20], %d0, %d0, 0x08040010, %p7;
        setp.eq.u32 %p0, %t, 32; {COMMIT.replace("@%first", "<<@%first~@%p0|in-flight>>")}
        <<~@%first tcgen05.mma.cta_group::1.kind::f16 [%r20+16], %d0, %d0, 0x08040010, %p7;|in-flight>>
        {wait(0)} {AFTER} {PUT} {FREE}""",
        target="sm_100a",
    ),
    "an accumulator that was never cleared": program(
        f"""{allocate()} @%first tcgen05.mma.cta_group::1.kind::f16 [%r20], %d0, %d0, 0x08040010,
            <<%p7~!%p7|uninitialized>>;
        {COMMIT} {wait(0)} {AFTER} tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r1}}, [%r21];
        tcgen05.wait::ld.sync.aligned; st.global.b32 [%my_out], %r1; {FREE}""",
        target="sm_100a",
    ),
    "scales in every quarter of tensor memory": program(
        f"""{allocate()} mov.b32 %r4, <<0x7F7F7F7F~%t|invalid>>;
        tcgen05.st.sync.aligned.32x32b.x4.b32 [%r21+16], {{%r4, %r4, %r4, %r4}};
        tcgen05.wait::st.sync.aligned; {BEFORE} bar.sync 0; {AFTER}
        @%first tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale.block32
            [%r20], %d0, %d0, 0x08840000, [%r20+16], [%r20+16], %p7;
        {COMMIT} {wait(0)} {AFTER} {FREE}""",
        target="sm_100a",
    ),
}
