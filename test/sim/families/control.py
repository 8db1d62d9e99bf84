"""Branches, local memory and what the lanes of a warp do together."""

import numpy as np

from families.case import Case, noise, store_registers


def control_case():
    """The control flow and storage that compilers use for library functions."""
    body = """ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%my_in];
        { .local .align 16 .b32 frame[4]; st.local.v4.b32 [frame], {%r0, %r1, %r2, %r3};
          mov.u64 %d0, frame; cvta.local.u64 %d0, %d0; and.b32 %r4, %r0, 3; mad.wide.u32 %d0, %r4, 4, %d0;
          ld.b32 %r1, [%d0]; }
        mov.b32 %r2, 0; and.b32 %r5, %r3, 15;
        AGAIN: add.u32 %r2, %r2, %r5; sub.u32 %r5, %r5, 1; setp.gt.s32 %p0, %r5, 0; @%p0 bra AGAIN;
        TABLE: .branchtargets A, B, A, C; brx.idx %r4, TABLE;
        A: mov.b32 %r3, 10; bra C; B: mov.b32 %r3, %laneid; C: shfl.sync.bfly.b32 %r0, %r3, 1, 31, -1;"""
    return Case(body + store_registers(0, 4), noise("control", np.uint8, 2048), [("", "")], 2048)


def warp_cases():
    data, row = noise("warp", np.uint8, 2048), [("", "")]
    start = "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%my_in];"
    body = f"""{start} and.b32 %r4, %t, 1; setp.eq.u32 %p0, %r4, 0; @%p0 bra EVEN;
        shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; st.global.b32 [%my_out], %r0; ret;
        EVEN: shfl.sync.bfly.b32 %r0, %r2, 3, 31, -1; st.global.b32 [%my_out+4], %r0;"""
    yield "shuffles that meet", Case(body, data, row, 2048)
    body = """{ .reg .b128 a, b, c; ld.global.b128 a, [%my_in]; ld.global.v2.b64 {%d0, %d1}, [%my_in];
        cvt.u64.u32 %d2, %t; and.b64 %d2, %d2, 1; xor.b64 %d1, %d1, %d2; mov.b128 b, {%d0, %d1}; mov.b128 c, {%d2, %d0};
        atom.global.exch.b128 b, [%my_out], b; atom.global.cas.b128 b, [%my_out], a, c; }"""
    yield "atomics.b128", Case(body, data, row, 2048)
