"""Matrix moves and products."""

from itertools import cycle, product

import numpy as np
from sim_kernels import SHARED, registers

from families.case import FLOATS, Case, dump_tile, fill_tile, noise, small_integers, store_registers


def matrix_cases():
    data = noise("tile", np.uint8, 2048)
    for count, transpose in product((1, 2, 4), ("", ".trans")):
        suffix, held = f".sync.aligned.m8n8.x{count}{transpose}.shared.b16", registers(0, count)
        body = f"{fill_tile(2048)} ldmatrix{suffix} {held}, [%mine]; {store_registers(0, count)}"
        yield f"ldmatrix.x{count}{transpose}", Case(body, data, [("", "")], 2048)
        body = f"{fill_tile(2048)} stmatrix{suffix} [%mine], {held}; {dump_tile(2048)}"
        yield f"stmatrix.x{count}{transpose}", Case(body, data, [("", "")], 2048)
    shapes = [(16, 16, "f16"), (16, 8, "f16"), (16, 16, "bf16"), (16, 8, "tf32"), (16, 4, "tf32"), (16, 32, "e4m3")]
    for m, k, kind in [*shapes, (16, 32, "e5m2"), (16, 32, "s8"), (16, 16, "s8"), (8, 16, "s8")]:
        source = small_integers(kind, 4096)
        steps = k * source.itemsize // 16
        for output in ["s32"] if kind == "s8" else ["f32", "f16"] if kind == "f16" else ["f32"]:
            held = registers(8, m // (8 if output == "f16" else 4))
            body = f"ld.global.v4.b32 {registers(0, 4)}, [%my_in]; ld.global.v2.b32 {registers(4, 2)}, [%my_in+2048];"
            body += "mov.b32 %r8, 0; mov.b32 %r9, 0; mov.b32 %r10, 0; mov.b32 %r11, 0;"
            operands = f"{held}, {registers(0, steps * m // 8)}, {registers(4, steps)}, {held};"
            body += (
                2 * f"mma.sync.aligned.m{m}n8k{k}.row.col.{output}.{kind}.{kind}.{output} {operands}"
                + store_registers(8, 4)
            )
            yield f"mma.m{m}n8k{k}.{output}.{kind}", Case(body, source, [("", "")], 2048)
            if (k, kind) == (16, "bf16"):
                source = (noise("dense", np.int16, 2048) / 2**15).astype(FLOATS[kind])
                yield "mma.rounding", Case(body, source, [("", "f32")], 2048, 1e-5)

    forms = [("f16", "f32", swizzle, major, False) for swizzle in range(4) for major in range(2)]
    forms += [(kind, "f32", 1, 0, held) for kind in ("bf16", "tf32", "e4m3", "e5m2") for held in (False, True)]
    for kind, output, swizzle, major, held in [*forms, ("s8", "s32", 2, 0, True), ("f16", "f16", 3, 1, True)]:
        source = small_integers(kind, SHARED)
        count, tail = 16 if output == "f16" else 32, "" if kind == "s8" else ", 1, -1"
        tail += f", {major}" * (2 - held) if source.itemsize == 2 else ""
        bits = swizzle << 62 | 1024 >> 4 << 32 | 8192 >> 4 << 16
        body = f"{fill_tile(SHARED)} bfe.u32 %r4, %tile, 4, 14; cvt.u64.u32 %d0, %r4; or.b64 %d0, %d0, {bits:#x};"
        body += f"add.u64 %d1, %d0, {128 + 2 * (swizzle in (1, 2) and not major)}; wgmma.fence.sync.aligned;"
        for accumulates in range(2):
            body += f"wgmma.mma_async.sync.aligned.m64n64k{32 // source.itemsize}.{output}.{kind}.{kind} "
            body += f"{registers(8, count)}, {registers(0, 4) if held else '%d0'}, %d1, {accumulates}{tail};"
        body += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        body += "".join(f"add.rn.{output}{'x2' * (count == 16)} %r{i}, %r{i}, %r7;" for i in range(8, 8 + count))
        body = (
            "mov.b32 %r7, 0;" + body.replace("rn.s32", "s32") + store_registers(8, count)
        )  # adding zero clears a zero's sign
        name = f"wgmma.{output}.{kind}.swizzle{swizzle}.major{major}{'.registers' * held}"
        yield name, Case(body, source, [("", "")], 16384)
        if kind in ("bf16", "e4m3") and not held:
            dense = (noise("dense", np.int16, source.size) / 2**15).astype(source.dtype)
            yield f"wgmma.rounding.{kind}", Case(body, dense, [("", "f32")], 16384, 1e-5 if kind == "bf16" else 5e-3)


def wmma_cases():
    row = [("", "")]
    # A shape, the input type, and the registers of A, B and the accumulator.
    forms = [("m16n16k16", "f16", 8, 8, 8), ("m32n8k16", "f16", 8, 8, 8), ("m8n32k16", "bf16", 2, 8, 8)]
    forms += [("m16n16k8", "tf32", 4, 4, 8), ("m32n8k16", "s8", 4, 1, 8)]
    for (shape, kind, a, b, c), (left, right) in zip(forms, cycle([("row", "col"), ("col", "row")])):
        total, stride = "s32" if kind == "s8" else "f32", 32
        types = f"{total}.{total}" if kind == "f16" else f"{total}.{kind}.{kind}.{total}"
        body = f"""@!%warp0 ret;
            wmma.load.a.sync.aligned.{left}.{shape}.global.{kind} {registers(0, a)}, [%in], {stride};
            wmma.load.b.sync.aligned.{right}.{shape}.{kind} {registers(8, b)}, [%in+4096], {stride};
            wmma.load.c.sync.aligned.row.{shape}.{total} {registers(16, c)}, [%out]; bar.warp.sync -1;"""
        held = registers(16, c)
        operands = f"{held}, {registers(0, a)}, {registers(8, b)}, {held}"
        body += 2 * f"wmma.mma.sync.aligned.{left}.{right}.{shape}.{types} {operands};"
        body += f"wmma.store.d.sync.aligned.{left}.{shape}.global.{total} [%out], {held};"
        yield f"wmma.{shape}.{kind}", Case(body, small_integers(kind, 8192), row, 1024)
