"""Wraps a few lines of PTX in a kernel, so that a test shows only what it is about."""

import numpy as np

from tilewright import sim

_TEMPLATE = """.version 8.8
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 tile[];
{before}
.visible .entry kernel(.param .u64 in_ptr, .param .u64 out_ptr, .param .align 64 .b8 map[128])
{{
    .shared .align 8 .b64 bars[4];
    .reg .pred %p<8>, %first, %warp0;
    .reg .b8 %c<8>;
    .reg .b16 %h<8>;
    .reg .b32 %r<160>, %t, %block, %tile, %mine, %bar;
    .reg .b64 %d<16>, %in, %out, %my_in, %my_out, %map;
    ld.param.u64 %in, [in_ptr]; ld.param.u64 %out, [out_ptr];
    mov.u64 %map, map; cvta.param.u64 %map, %map;
    mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %tile, tile; mov.u32 %bar, bars;
    setp.eq.u32 %first, %t, 0; setp.lt.u32 %warp0, %t, 32;
    mad.lo.u32 %mine, %t, 16, %tile;
    mov.u32 %r0, %ntid.x; mad.lo.u32 %r0, %block, %r0, %t;
    mad.wide.u32 %my_in, %r0, 16, %in; mad.wide.u32 %my_out, %r0, 16, %out;
{body}
    ret;
}}
"""
SHARED = 32768


def kernel(body, target="sm_90a", before=""):
    """Each thread owns 16 bytes of the input, the output and the tile: at %my_in, %my_out and %mine."""
    return _TEMPLATE.format(target=target, body=body, before=before)


def run(body, *, target="sm_90a", before="", source=None, out=None, tensor_map=None, **launch):
    source = np.arange(8192, dtype=np.uint32) if source is None else source
    out = np.zeros(8192, np.uint32) if out is None else out
    launch = {"grid": 1, "block": 128, "shared": SHARED} | launch
    return sim.run(kernel(body, target, before), args=[source, out, tensor_map], **launch)


def kinds(findings):
    return {finding.kind for finding in findings}


def wait(parity, barrier="%bar", scope=""):
    return (
        f"{{ .reg .pred p; W: mbarrier.try_wait.parity{scope}.shared::cta.b64 p, [{barrier}], {parity}; @!p bra W; }}"
    )


def registers(first, count):
    return "{" + ", ".join(f"%r{first + i}" for i in range(count)) + "}"
