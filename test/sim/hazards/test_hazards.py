"""Each program is clean as written. Every `<<needed|kind>>` in it, once deleted, must give a hazard of that kind.

`<<right~wrong|kind>>` swaps in a weaker form instead, and a kind that ends in `?` must be only a warning.
"""

import pytest
from sim_kernels import kinds, registers, run, wait
from sim_pipelines import PIPELINES
from sim_snippets import (
    AFTER,
    BEFORE,
    COMMIT,
    COPY_TO_TMEM,
    DESCRIPTOR,
    FILL,
    GET,
    HOLE,
    MEET,
    ON_BARRIER,
    PROXY,
    PUT,
    STORE_TILE,
    WGMMA,
    allocate,
    init,
    intact,
    load_tile,
    neighbour,
    program,
    write_map,
)

PROGRAMS = {
    "lanes of one warp": program(
        f"{PUT} <<bar.warp.sync -1;~shfl.sync.idx.b32 %r1, %t, 0, 31, -1;|race>> {neighbour(1)}"
    ),
    "warps": program(f"{PUT} <<bar.sync 0;~bar.warp.sync -1;|race>> {neighbour(32)} <<bar.sync 0;|race>> {PUT}"),
    "divergent warp barriers": program(
        f"""{PUT} and.b32 %r2, %t, 1; setp.eq.u32 %p0, %r2, 0; @%p0 bra EVEN;
        <<bar.warp.sync -1;|race>> {neighbour(1)} ret; EVEN: bar.warp.sync -1; {neighbour(1)}"""
    ),
    "one store, two values": program("st.shared.b32 [%tile], <<7~%t|race>>;", block=256),
    "bytes of one word": program(
        "add.u32 %r1, %tile, %t; st.shared.u8 [%r1], %t; ld.shared.u8 %r2, [<<%r1~%tile|race>>];"
    ),
    "a load widened over unused bytes": program(
        f"""st.shared.b32 [%mine+12], %t; xor.b32 %r1, %mine, 512;
        .pragma "used_bytes_mask <<0xfff~0x1fff|race>>"; ld.shared.v4.b32 {registers(4, 4)}, [%r1];"""
    ),
    "named barrier": program(
        f"""setp.ge.u32 %p0, %t, 64; @%p0 ret; @!%warp0 bra TAKE; {PUT} <<bar.arrive 3, 64;|deadlock>> ret;
        TAKE: bar.sync 3, 64; {neighbour(32)}"""
    ),
    "exited warps are not awaited": program(f"@%warp0 ret; {PUT} <<bar.sync 0;|race>> {neighbour(1)}"),
    "one lane arrives for its warp": program(
        f"""{init(4)} <<bar.sync 0;|race>> {PUT} <<bar.warp.sync -1;|race>> elect.sync _|%p0, -1;
        @%p0 mbarrier.arrive<<.release~.relaxed|race>>.cta.shared.b64 _, [%bar]; <<{wait(0)}|race>> {neighbour(64)}"""
    ),
    "wait without a loop": program(
        f"""{init(1)} bar.sync 0; {load_tile()}
        <<{wait(0)}~mbarrier.try_wait.parity.shared.b64 %p0, [%bar], 0;|in-flight>> {GET}"""
    ),
    "too few bytes expected": program(
        f"""{init(1)} bar.sync 0; {load_tile("<<4096~2048|in-flight>>")}
        @%first cp.async.bulk.shared::cluster.global.{ON_BARRIER} [%tile+2048], [%in], 2048, [%bar];
        {wait(0)} {GET} ld.shared.b32 %r1, [%mine+2048];"""
    ),
    "overtaken waiter": program(
        f"""{init(1)} bar.sync 0; @%first mbarrier.arrive.shared.b64 _, [%bar]; {wait(0)} <<bar.sync 0;|race>>
        @%first mbarrier.arrive.shared.b64 _, [%bar];"""
    ),
    "skipped phase": program(
        f"{init(1)} bar.sync 0; {load_tile()} @!%first ret; {wait(0)} {load_tile()} <<{wait(1)}|in-flight>>"
    ),
    "invalidation": program(
        f"{init(1)} bar.sync 0; {load_tile()} {wait(0)} <<bar.sync 0;|race>> @%first mbarrier.inval.shared.b64 [%bar];"
    ),
    "cp.async arrival": program(
        f"""{init(128)} bar.sync 0; cp.async.cg.shared.global [%mine], [%my_in], 16;
        <<cp.async.mbarrier.arrive.noinc.shared.b64~mbarrier.arrive.shared.b64 _,|in-flight>> [%bar];
        {wait(0)} {neighbour(64)}"""
    ),
    "fence follows the wait": program(
        f"""cp.async.cg.shared.global [%mine], [%my_in], 16; <<cp.async.commit_group;|in-flight>> {PROXY}
        cp.async.wait_group 0; <<{PROXY}|proxy>> bar.sync 0; {STORE_TILE}
        <<cp.async.bulk.wait_group.read 0;|in-flight>>"""
    ),
    "consumer-side fence": program(
        f"{FILL} bar.sync 0; <<@%first~@!%first|proxy>> fence.proxy.async<<.shared::cta~.global|proxy>>; {STORE_TILE}"
        "cp.async.bulk.wait_group.read 0;"
    ),
    "reading a bulk store's result": program(
        f"""{FILL} {PROXY} bar.sync 0; {STORE_TILE} cp.async.bulk.wait_group.read 0; cp.async.bulk.commit_group;
        cp.async.bulk.wait_group<< 1~.read 0|in-flight>>; <<bar.sync 0;|race>> ld.global.b32 %r1, [%my_out];"""
    ),
    "bulk load of a global store": program(
        f"""{init(1)} st.global.b32 [%my_in], %t; fence.proxy.async<<.global~.shared::cta|proxy>>; bar.sync 0;
        {load_tile()} {wait(0)}"""
    ),
    "wgmma": program(
        f"""{FILL} {DESCRIPTOR} <<{PROXY}|proxy>> <<bar.sync 0;|race>> <<wgmma.fence.sync.aligned;|race>> {WGMMA}
        <<wgmma.commit_group.sync.aligned;|in-flight>> wgmma.wait_group.sync.aligned <<0~1|in-flight>>;
        add.f32 %r8, %r8, %r8; <<wgmma.fence.sync.aligned;|race>> {WGMMA} wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0; <<bar.sync 0;|race?>> {PUT}"""
    ),
    "two warpgroups": program(
        f"""st.shared.v4.b32 [%mine], {{0, 0, 0, 0}}; {DESCRIPTOR} {PROXY} bar.sync 0; wgmma.fence.sync.aligned; {WGMMA}
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; <<bar.sync 0;|race>> {PUT}""",
        block=256,
    ),
    "remote shared memory": program(
        f"""xor.b32 %r2, %block, 1; mapa.shared::cluster.u32 %r3, %mine, %r2; <<{MEET}|race>>
        st.shared::cluster.b32 [%r3], %t; barrier.cluster.arrive<<~.relaxed|race>>; barrier.cluster.wait;
        {GET} ld.shared::cluster.b32 %r1, [%r3]; <<{MEET}|race>>""",
        grid=2,
        cluster=2,
    ),
    "remote arrival publishes data": program(
        f"""{init(128)} <<fence.mbarrier_init.release.cluster;|race>>
        barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        xor.b32 %r2, %block, 1; mapa.shared::cluster.u32 %r3, %mine, %r2; mapa.shared::cluster.u32 %r4, %bar, %r2;
        st.shared::cluster.b32 [%r3], %t; mbarrier.arrive.release<<.cluster~.cta|race>>.shared::cluster.b64 _, [%r4];
        {wait(0, scope=".acquire<<.cluster~.cta|race>>")} {GET} {MEET}""",
        grid=2,
        cluster=2,
    ),
    "multicast refill": program(
        f"""{init(1)} {PUT} <<{PROXY}|proxy>> {MEET} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2048;
        setp.eq.and.u32 %p0, %block, 0, %first; mov.b16 %h0, <<3~1|deadlock>>;
        @%p0 cp.async.bulk.shared::cluster.global.{ON_BARRIER}.multicast::cluster [%tile], [%in], 2048, [%bar], %h0;
        {wait(0)} {GET} {MEET}""",
        grid=2,
        cluster=2,
    ),
    "a flag between the blocks of a cluster": program(
        """setp.eq.u32 %p0, %block, 0; @%p0 bra SPIN; st.global.b32 [%out], 5; fence.acq_rel<<.cluster~.cta|race>>;
        st.relaxed<<.cluster~.cta|race>>.b32 [%in], 1; ret;
        SPIN: ld.relaxed<<.cluster~.cta|race>>.b32 %r1, [%in]; setp.eq.u32 %p0, %r1, 0; @%p0 bra SPIN;
        fence.acq_rel<<.cluster~.cta|race>>; st.global.b32 [%out], 6;""",
        grid=2,
        cluster=2,
        block=1,
    ),
    "atomics of a block's scope": program(
        "mad.wide.u32 %d0, %block, 4, %in; red.cta.add.u32 [<<%d0~%in|race>>], 1;",
        grid=2,
        cluster=2,
        block=256,
    ),
    "lanes raise a flag each": program(
        f"""mad.wide.u32 %d0, %t, 4, %out; @!%warp0 bra SPIN; st.release.gpu.b32 [%d0+512], 1; {PUT}
        st.release.gpu.b32 [%d0], 1; ret; SPIN: ld.acquire.gpu.b32 %r1, [%out<<~+512|race>>];
        setp.eq.u32 %p0, %r1, 0; @%p0 bra SPIN; {neighbour(32)}""",
        block=64,
    ),
    "a local array": program(
        """{ .local .align 4 .b32 frame[2]; st.local.b32 [frame], %t; <<st.local.b32 [frame+4], 1;|uninitialized>>
        ld.local.b32 %r1, [frame+4]; st.global.b32 [%my_out], %r1; }""",
        grid=2,
    ),
    "blocks": program("st.global.b32 [<<%my_out~%out|race>>], %block;", grid=3, block=1),
    "last block sums": program(
        """st.global.b32 [%my_out], %t; <<bar.sync 0;|race>>
        @%first atom<<.acq_rel~.relaxed|race>>.gpu.add.u32 %r1, [%in], 1;
        @%first st.shared.b32 [%tile], %r1; bar.sync 0; ld.shared.b32 %r1, [%tile]; setp.ne.u32 %p0, %r1, 2; @%p0 ret;
        mad.wide.u32 %d0, %t, 16, %out; ld.global.b32 %r2, [%d0]; ld.global.b32 %r2, [%d0+2048];""",
        grid=3,
    ),
    "waiting for a later block": program(
        """setp.eq.u32 %p0, %block, 0; @%p0 bra SPIN; st.global.b32 [%out], 5; <<membar.gl;|race>>
        <<st.volatile.global.b32 [%in], 1;|deadlock>> ret;
        SPIN: ld.relaxed.gpu.b32 %r1, [%in]; setp.eq.u32 %p0, %r1, 0; @%p0 bra SPIN;
        <<fence.acq_rel.gpu;|race>> ld.global.b32 %r1, [%out];""",
        grid=2,
        block=1,
    ),
    "every thread fences, and one raises the flag": program(
        """st.global.b32 [%my_out], %t; <<membar.gl;~membar.cta;|race>> <<bar.sync 0;|race>>
        @%first atom.add.u32 %r1, [%in], 1; @%first st.shared.b32 [%tile], %r1; bar.sync 0;
        ld.shared.b32 %r1, [%tile]; setp.ne.u32 %p0, %r1, 1; @%p0 ret; <<fence.sc.gpu;~fence.sc.cta;|race>>
        mad.wide.u32 %d0, %t, 16, %out; ld.global.b32 %r2, [%d0]; ld.global.b32 %r2, [%d0+4096];""",
        grid=2,
        block=256,
    ),
    "warps contend for a lock": program(
        """and.b32 %r1, %t, 31; setp.ne.u32 %p0, %r1, 0; @%p0 ret;
        TRY: atom.cas.b32 %r1, [%in], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra TRY; <<fence.acq_rel.gpu;|race>>
        ld.global.b32 %r2, [%out]; st.global.b32 [%out], %t; <<fence.acq_rel.gpu;|race>>
        atom.exch.b32 %r1, [%in], 0;""",
    ),
    "last warp sums": program(
        f"""@%first st.shared.b32 [%bar], 0; bar.sync 0; {PUT} bar.warp.sync -1; elect.sync _|%p0, -1; @!%p0 ret;
        atom.shared<<.acq_rel~.relaxed|race>>.cta.add.u32 %r1, [%bar], 1; setp.ne.u32 %p0, %r1, 3; @%p0 ret;
        {neighbour(32)} {neighbour(64)}"""
    ),
    "a tensor map written by the kernel": program(
        f"""{init(1)} {write_map("[%out]")} <<@%first fence.proxy.tensormap::generic.release.gpu;|proxy>>
        <<bar.sync 0;|race>> setp.ne.u32 %p0, %t, 127; @%p0 ret;
        <<fence.proxy.tensormap::generic.acquire.gpu [%out], 128;|proxy>>
        mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 64;
        cp.async.bulk.tensor.1d.shared::cta.global.{ON_BARRIER} [%tile], [%out, {{0}}], [%bar]; {wait(0)}"""
    ),
    "masked-off rubbish": program(
        f"""@%warp0 {PUT} bar.sync 0; {GET} <<selp.b32 %r1, %r1, 0, %warp0;|uninitialized>>
        shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1; st.global.b32 [%my_out], %r1;"""
    ),
    "register budget": program(
        """setp.lt.u32 %p0, %t, 256; @!%p0 setmaxnreg.dec.sync.aligned.u32 <<40~48|deadlock>>;
        @%p0 setmaxnreg.inc.sync.aligned.u32 232; bar.sync 0;""",
        block=384,
    ),
    "tensor memory": program(
        f"""{allocate()} tcgen05.st.sync.aligned.32x32b.x1.b32 [%r21], {{%t}};
        <<tcgen05.wait::st.sync.aligned;|in-flight>>
        <<{BEFORE}|race?>> <<bar.sync 0;|race>> <<{AFTER}|race?>>
        @%first tcgen05.mma.cta_group::1.kind::f16 [%r20], %d0, %d0, 0x08040010, %p7;
        <<{COMMIT}|deadlock>>
        <<{wait(0)}|in-flight>> <<{AFTER}|race?>> {PUT}
        tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r1}}, [<<%r21~%r20|bounds>>];
        <<tcgen05.wait::ld.sync.aligned;|in-flight>> {BEFORE} bar.sync 0; {AFTER}
        <<@%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r20, 32;|invalid>>""",
        target="sm_100a",
    ),
    "an allocation's word is reused": program(
        f"""@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%tile], 32; {init(1)} bar.sync 0;
        ld.shared.b32 %r20, [%tile]; <<{PROXY}|proxy?>> <<bar.sync 0;|race>> {load_tile()} {wait(0)}
        @%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r20, 32;
        {GET} <<{PROXY}|proxy>> bar.sync 0; {load_tile()} {wait(1)}""",
        target="sm_100a",
    ),
    "recopying behind a multiply": program(
        f"""{allocate()} @!%warp0 ret; @%first {COPY_TO_TMEM}
        @%first tcgen05.mma.cta_group::1.kind::f16 [%r20], [%r20+16], %d0, 0x08040010, %p7; {COMMIT}
        <<{wait(0)} {AFTER} @%first {COPY_TO_TMEM}~@%first {COPY_TO_TMEM} {wait(0)}|in-flight?>>
        bar.warp.sync -1; {COMMIT} {wait(1)} {AFTER} tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r20, 32;""",
        target="sm_100a",
    ),
    "block pair": program(
        f"""{allocate(2)} setp.eq.and.u32 %p0, %block, 0, %first; mov.b16 %h0, <<3~1|deadlock>>;
        {PUT} <<{PROXY}|proxy>> <<{MEET}~bar.sync 0;|race>>
        @%p0 tcgen05.mma.cta_group::2.kind::f16 [%r20], %d0, %d0, <<0x10080010~0x04080010|invalid>>, %p7;
        @%p0 tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%bar], %h0;
        {wait(0)} {AFTER} {MEET} @%warp0 tcgen05.dealloc.cta_group::2.sync.aligned.b32 %r20, 32;""",
        target="sm_100a",
        grid=2,
        cluster=2,
    ),
} | PIPELINES
MUTANTS = [(name, i) for name, (body, _) in PROGRAMS.items() for i in range(len(HOLE.findall(body)))]


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("name", PROGRAMS)
def test_is_clean_as_written(name, seed):
    body, launch = PROGRAMS[name]
    report = run(intact(body), seed=seed, **launch)
    assert not (report.hazards or report.warnings), report


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize(("name", "index"), MUTANTS)
def test_weakening_is_reported(name, index, seed):
    body, launch = PROGRAMS[name]
    hole = list(HOLE.finditer(body))[index]
    report = run(intact(body[: hole.start()] + (hole[2] or "") + body[hole.end() :]), seed=seed, **launch)
    if hole[4]:
        assert not report.hazards and hole[3] in kinds(report.warnings), report
    elif seed and hole[3] in ("race", "in-flight"):  # which of the two it is depends on who went first
        assert kinds(report.hazards) & {"race", "in-flight", "deadlock"}, report
    else:
        assert hole[3] in kinds(report.hazards), report
