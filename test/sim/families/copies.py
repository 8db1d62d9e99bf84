"""Asynchronous copies, and the mbarriers that they signal."""

import numpy as np
from sim_kernels import registers, wait
from sim_snippets import MEET, ON_BARRIER

from families.case import FLOATS, Case, dump_tile, fill_tile, noise, small_integers, store_registers
from tilewright.sim import TensorMap


def copy_cases():
    data, row = noise("copy", np.uint8, 65536), [("", "")]
    start = f"@%first mbarrier.init.shared.b64 [%bar], 1; {fill_tile(8192)}"
    finish = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    body = f"{fill_tile(2048)} rem.u32 %r0, %t, 17; cp.async.cg.shared.global [%mine], [%my_in+4096], 16, %r0;"
    yield "cp.async", Case(f"{body} cp.async.wait_all; {dump_tile(2048)}", data, row, 2048)

    boxes = [
        ((16, max(swizzle, 48 * (not swizzle)) // 2), (-3, 72), {"swizzle": swizzle}) for swizzle in (0, 32, 64, 128)
    ]
    boxes += [((16, 16), (1, 8), {"swizzle": 128}), ((8, 32), (36, -8), {"fill_nan": True})]
    boxes += [((15, 32), (2, 0), {"element_strides": (2, 1)}), ((3, 4, 64), (1, 18, 64), {"swizzle": 128})]
    for box, at, options in boxes:

        def over(array, box=box, options=options):
            shape = (40, 96) if len(box) == 2 else (2, 20, 96)
            return TensorMap(array.ravel()[:7680].view(np.float16).reshape(shape)[..., :88], box, **options)

        size = 2 * int(np.prod(-(-np.array(box) // options.get("element_strides", 1))))
        name, where = f"{'x'.join(map(str, box))}.{'.'.join(map(str, *options.items()))}", ", ".join(map(str, at[::-1]))
        body = f"{start} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size};"
        body += f"@%first cp.async.bulk.tensor.{len(box)}d.shared::cluster.global.{ON_BARRIER} "
        body += f"[%tile], [%map, {{{where}}}], [%bar]; {wait(0)} {dump_tile(8192)}"
        yield f"tma.load.{name}", Case(body, data, row, 8192, make_map=lambda source, out, over=over: over(source))
        body = f"{start} @%first cp.async.bulk.tensor.{len(box)}d.global.shared::cta.bulk_group "
        body += f"[%map, {{{where.replace('-', '')}}}], [%tile]; {finish}"
        yield f"tma.store.{name}", Case(body, data, row, 8192, make_map=lambda source, out, over=over: over(out))

    def ragged(source, out):
        return TensorMap(out.view(np.float16).reshape(-1, 64)[:, :35], (8, 64))

    body = f"{start} @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {{0, 1}}], [%tile]; {finish}"
    yield "tma.store.ragged", Case(body, data, row, 8192, make_map=ragged)
    body = f"{start} @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group "
    yield (
        "tma.reduce.ragged",
        Case(f"{body} [%map, {{0, 1}}], [%tile]; {finish}", data, [("", "f16")], 8192, make_map=ragged),
    )
    body = f"{start} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 1024; @%first cp.async.bulk.tensor.2d."
    body += f"shared::cluster.global.{ON_BARRIER} [%tile], [%map, {{0, 1}}], [%bar]; {wait(0)} {dump_tile(2048)}"
    yield "tma.load.ragged", Case(body, data, row, 2048, make_map=lambda source, out: ragged(out, source))

    for operation, kind in [("add", "f32"), ("add", "bf16"), ("max", "f16"), ("min", "s32"), ("xor", "u32")]:

        def flat(source, out, dtype=(FLOATS | {"s32": np.int32, "u32": np.uint32})[kind]):
            return TensorMap(out.view(dtype).reshape(8, -1), (8, 256 // np.dtype(dtype).itemsize))

        suffix = {"u32": "b32", "bf16": "noftz.bf16"}.get(kind, kind)
        body = f"{start} @%first cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation}.{suffix} "
        body += f"[%out], [%tile], 2048; {finish} @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta."
        body += f"{operation}.bulk_group [%map, {{0, 0}}], [%tile+2048]; {finish}"
        yield f"reduce.{operation}.{kind}", Case(body, data, [("", kind)], 2048, make_map=flat)

    body = f"""@%first mbarrier.init.shared.b64 [%bar], 1; fence.mbarrier_init.release.cluster; {MEET}
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2560;
        mad.lo.u32 %r4, %block, 1024, %tile; mad.wide.u32 %d0, %block, 4096, %in; mov.b16 %h0, 3;
        @%first cp.async.bulk.shared::cluster.global.{ON_BARRIER}.multicast::cluster [%r4], [%d0], 1024, [%bar], %h0;
        xor.b32 %r5, %block, 1; mapa.shared::cluster.u32 %r6, %mine, %r5; mapa.shared::cluster.u32 %r7, %bar, %r5;
        st.async.weak.shared::cluster.{ON_BARRIER}.b32 [%r6+2048], %r6, [%r7];
        {wait(0, scope=".acquire.cluster")} {MEET} ld.shared::cluster.v4.b32 {registers(0, 4)}, [%r6];
        ld.shared.b32 %r3, [%mine+2048]; {store_registers(0, 4)} {MEET}"""
    yield "cluster", Case(body, data, row, 4096, launch={"grid": 2, "cluster": 2})


def signal_cases():
    data, row = noise("signal", np.uint8, 65536), [("", "")]
    start = f"@%first mbarrier.init.shared.b64 [%bar], 1; fence.mbarrier_init.release.cluster; {fill_tile(4096)}"
    expect, pair = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar],", {"grid": 2, "cluster": 2}

    probe = "mbarrier.test_wait.parity.shared.b64 %p0, [%bar], 0; selp.b32 %r{}, 1, 2, %p0;"
    body = f"""mbarrier.init.shared.b64 [%bar], 9; mbarrier.arrive.noComplete.shared.b64 %d0, [%bar], 2;
        mbarrier.arrive_drop.noComplete.shared.b64 %d1, [%bar], 3; mbarrier.pending_count.b64 %r0, %d1;
        mbarrier.expect_tx.shared.b64 [%bar], 48; mbarrier.arrive.shared.b64 %d0, [%bar], 4; {probe.format(1)}
        mbarrier.complete_tx.shared.b64 [%bar], 48; mbarrier.test_wait.shared.b64 %p0, [%bar], %d0;
        selp.b32 %r2, 1, 2, %p0; mbarrier.arrive.noComplete.shared.b64 %d0, [%bar], 1;
        mbarrier.pending_count.b64 %r3, %d0; {store_registers(0, 4)}"""
    yield "mbarrier", Case(body, data, row, 16, launch={"block": 1})

    body = f"""@%first mbarrier.init.shared.b64 [%bar], 128; {fill_tile(2048)} and.b32 %r0, %t, 7;
        setp.eq.u32 %p0, %r0, 3; cp.async.ca.shared.global [%mine], [%my_in+4096], 4, %p0;
        cp.async.ca.shared.global [%mine+8], [%my_in+8], 8, %r0;
        cp.async.mbarrier.arrive.noinc.shared.b64 [%bar]; {wait(0)} {dump_tile(2048)}"""
    yield "cp.async.narrow", Case(body, data, row, 2048)

    for shape, box in [((4096,), (200,)), ((3, 5, 7, 24), (2, 3, 2, 16)), ((2, 3, 4, 5, 16), (2, 2, 3, 2, 16))]:

        def over(source, out, shape=shape, box=box):
            return TensorMap(source.view(np.uint32)[: np.prod(shape)].reshape(shape), box)

        where = ", ".join(["12", "4", "-1", "2", "1"][: len(box)])
        body = f"{start} {expect} {4 * np.prod(box)}; @%first cp.async.bulk.tensor.{len(box)}d.shared::cta.global."
        body += f"{ON_BARRIER} [%tile], [%map, {{{where}}}], [%bar]; {wait(0)} {dump_tile(4096)}"
        yield f"tma.load.rank{len(box)}", Case(body, data, row, 4096, make_map=over)

    body = f"""{start} {MEET} {expect} 2048; mad.lo.u32 %r4, %block, 1024, %tile; mul.lo.u32 %r5, %block, 20;
        mov.b16 %h0, 3; @%first cp.async.bulk.tensor.2d.shared::cluster.global.{ON_BARRIER}.multicast::cluster
        [%r4], [%map, {{16, %r5}}], [%bar], %h0; {wait(0)} {dump_tile(2048)} {MEET}"""
    make_map = lambda source, out: TensorMap(source[:6144].reshape(24, 256), (8, 128), 128)  # noqa: E731
    yield "tma.multicast", Case(body, data, row, 4096, launch=pair, make_map=make_map)

    body = f"""{start} {MEET} {expect} 1536; xor.b32 %r5, %block, 1; mapa.shared::cluster.u32 %r6, %tile, %r5;
        mapa.shared::cluster.u32 %r7, %bar, %r5; mapa.shared::cluster.u32 %r8, %mine, %r5;
        @%first cp.async.bulk.shared::cluster.shared::cta.{ON_BARRIER} [%r6], [%tile+1024], 1024, [%r7];
        red.async.relaxed.cluster.shared::cluster.{ON_BARRIER}.add.u32 [%r8+2048], %t, [%r7];
        {wait(0, scope=".acquire.cluster")} ld.shared.v4.b32 {registers(0, 4)}, [%mine];
        ld.shared.b32 %r3, [%mine+2048]; {store_registers(0, 4)} {MEET}"""
    yield "cluster.copies", Case(body, data, row, 4096, launch=pair)

    fields = [
        "global_address.b64 %in",
        "rank.b32 1",
        "elemtype.b32 6",
        "swizzle_mode.b32 2",
        "global_stride.b64 0, 256",
    ]
    extents = {"global_dim": (96, 12), "box_dim": (32, 16), "element_stride": (1, 1)}
    fields += [f"{name}.b32 {axis}, {size}" for name, sizes in extents.items() for axis, size in enumerate(sizes)]
    body = f"{start} st.shared.v4.b32 [%mine], {{0, 0, 0, 0}}; bar.sync 0; @!%warp0 bra WAIT;"
    for name, value in (each.split(" ", 1) for each in fields):
        body += f"@%first tensormap.replace.tile.{name.replace('.', '.shared::cta.b1024.')} [%tile], {value};"
    body += f"""bar.warp.sync -1; add.u64 %d0, %in, 32768;
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%d0], [%tile], 128;
        fence.proxy.tensormap::generic.acquire.gpu [%d0], 128; {expect} 1024;
        @%first cp.async.bulk.tensor.2d.shared::cta.global.{ON_BARRIER} [%tile+2048], [%d0, {{80, 3}}], [%bar];
        WAIT: {wait(0)} ld.shared.v4.b32 {registers(0, 4)}, [%mine+2048]; {store_registers(0, 4)}"""
    yield "tensormap.replace", Case(body, data, row, 2048)

    body = f"ld.global.v4.b32 {registers(0, 4)}, [%my_in];" + 2 * f"red.global.add.v4.f32 [%my_out], {registers(0, 4)};"
    yield "atomics.vector", Case(body, data, [("", "f32")], 2048)
    body = "ld.global.v2.b64 {%d0, %d1}, [%my_in]; mov.b64 %d2, %d0; mov.b64 %d3, %d1;"
    body += "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%d2, %d3}, {%d0}, {%d1}, {%d2, %d3};"
    yield (
        "mma.m8n8k4.f64",
        Case(body + "st.global.v2.b64 [%my_out], {%d2, %d3};", small_integers("f64", 2048), row, 2048),
    )
    names = ("lanemask_gt", "lanemask_le", "cluster_ctarank", "nclusterid.x")
    body = "".join(f"mov.u32 %r{i}, %{name};" for i, name in enumerate(names)) + store_registers(0, 4)
    yield "special registers", Case(body, data, row, 4096, launch=pair)
