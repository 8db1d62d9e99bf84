"""Small programs that exercise each instruction family of an H100, for comparing the simulator with the card.

Run this file on an H100 to record `h100-families.json`, which lets machines with no GPU make the same comparison.
"""

import hashlib
import json
from dataclasses import dataclass, field
from itertools import cycle, product
from pathlib import Path

import ml_dtypes
import numpy as np
from sim_kernels import SHARED, kernel, registers, wait

from tilewright.sim import TensorMap

RECORD = Path(__file__).with_name("h100-families.json")
THREADS = 1024
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
NARROW = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "tf32": np.float32, "s8": np.int8}
ROUNDINGS, INTEGERS = ("rn", "rz", "rm", "rp"), ("u16", "s16", "u32", "s32", "u64", "s64")


@dataclass
class Case:
    """`rows` names the equal parts of the output, and gives the float type whose NaNs count as equal in each."""

    body: str
    source: np.ndarray
    rows: list[tuple[str, str]]
    row_bytes: int
    tolerance: float = 0  # of the absolute difference, relative to max(|expected|, 1)
    launch: dict = field(default_factory=dict)
    make_map: object = None

    def run(self, runner):
        out = np.zeros((len(self.rows), self.row_bytes), np.uint8)
        source = self.source.copy()
        args = [source, out, self.make_map and self.make_map(source, out)]
        report = runner(kernel(self.body), args=args, **{"grid": 1, "block": 128, "shared": SHARED} | self.launch)
        assert report is None or not (report.hazards or report.warnings), report
        for row, (_, kind) in zip(out, self.rows, strict=True):
            if dtype := FLOATS.get(kind.removesuffix("x2")):  # PTX leaves a NaN's payload open
                row.view(dtype)[np.isnan(row.view(dtype).astype(np.float64))] = np.nan
        return out


def digest(out):
    return hashlib.sha256(out.tobytes()).hexdigest()[:24]


def noise(name, dtype, count):
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(count * np.dtype(dtype).itemsize), dtype).copy()


def small_integers(kind, size):
    """Sums of products of these are exact, so matrix instructions can be compared bit for bit."""
    dtype = (FLOATS | NARROW)[kind]
    return (noise(kind, np.uint8, size // np.dtype(dtype).itemsize).astype(int) % 7 - 3).astype(dtype)


def width(kind):
    if kind in ("pred", "count", "wave"):
        return 1 if kind == "pred" else 32
    pair = {"f16x2": 32, "bf16x2": 32, "u16x2": 32, "s16x2": 32, "e4m3x2": 16, "e5m2x2": 16}
    return pair.get(kind) or int(kind.lstrip("bfstu"))


def operand_values(kind, position):
    """Every pair of edge cases, then random values, in 16 bytes per thread."""
    element = kind.removesuffix("x2")
    bits = width(element) if element in FLOATS else max(width(kind), 8)
    count = THREADS * max(width(kind), 8) // bits
    values = noise(f"{kind}{position}", f"u{bits // 8}", count)
    if kind in ("pred", "count"):
        values %= 2 if kind == "pred" else 72
    elif kind == "wave":
        values = (values / 2**32 * 6 - 3).astype(np.float32)
    else:
        if element in FLOATS:
            info = ml_dtypes.finfo(FLOATS[element])
            edges = [0, 1, 1 + float(info.eps), 0.5, 2.5, 464, 2.0**31, info.max, info.tiny, info.smallest_subnormal]
            edges = np.array([*edges, np.inf, *(-float(edge) for edge in edges), -np.inf, np.nan], np.float64)
            moderate = noise(f"{position}", np.int64, count // 4) / 2.0**60
            values[-count // 4 :] = moderate.astype(FLOATS[element]).view(values.dtype)
            edges = edges.astype(FLOATS[element]).view(values.dtype)
        else:
            top = 1 << bits - 1
            edges = np.array([e % (2 * top) for e in (0, 1, 2, 7, 255, 256, -1, -2, -129, top, top - 1)], values.dtype)
        index = np.arange(len(edges) ** 2)
        values[index] = edges[(index // len(edges), index, index + index // len(edges), -index)[position] % len(edges)]
    padded = np.zeros((THREADS, 16), np.uint8)
    raw = values.view(np.uint8).reshape(THREADS, -1)
    padded[:, : raw.shape[1]] = raw
    return padded


def elementwise(specs, tolerance=0):
    """A spec is an opcode, then the type of its result and of each operand. Other words are passed as they are."""
    tables, lines = {}, []
    for row, spec in enumerate(specs):
        opcode, result, *words = spec.split()
        where, bits = f"[%my_out+{row * THREADS * 16}]", max(width(result), 8)
        names = {1: "%p", 8: "%h", 16: "%h", 32: "%r", 64: "%d"}
        operands = [f"{names[width(result)]}7"]
        for position, word in enumerate(words):
            if not word[0].isalpha():
                operands.append(word)
                continue
            at = f"[%my_in+{tables.setdefault((word, position), len(tables)) * THREADS * 16}]"
            operands.append(f"{names[width(word)]}{position}")
            load = f"ld.global.u8 %h6, {at}; setp.ne.u16 %p{position}, %h6, 0;"
            lines.append(load if word == "pred" else f"ld.global.b{width(word)} {operands[-1]}, {at};")
        if opcode.startswith("atom"):  # on the output, which starts as the first operand; a pair of results is kept
            memory = where if ".global" in opcode else "[%mine]"
            space = "global" if ".global" in opcode else "shared"
            lines.append(f"st.{space}.b{bits} {memory}, {operands[1]};")
            lines.append(f"{opcode} {operands[0]}, {memory}, {', '.join(operands[2:])};")
            lines.append(
                f"st.global.b{bits} {where[:-1]}+8], {operands[0]}; ld.{space}.b{bits} {operands[0]}, {memory};"
            )
        else:
            lines.append(f"{opcode} {', '.join(operands)};")
        store = f"selp.u16 %h7, 1, 0, %p7; st.global.u8 {where}, %h7;"
        lines.append(store if result == "pred" else f"st.global.b{bits} {where}, {operands[0]};")
    with np.errstate(all="ignore"):
        source = np.array([operand_values(*key) for key in tables])
    rows = [(spec, spec.split()[1]) for spec in specs]
    return Case("\n".join(lines), source, rows, THREADS * 16, tolerance, {"grid": THREADS // 128})


def same(operations, types, arity):
    return [f"{operation}.{kind}" + f" {kind}" * (arity + 1) for operation, kind in product(operations, types)]


def _elementwise_cases():
    rounded = lambda *names: [f"{name}.{mode}" for name, mode in product(names, ROUNDINGS)]  # noqa: E731
    words, halves = INTEGERS[2:], ("f16", "f16x2", "bf16", "bf16x2")
    wide = {"u16": "u32", "s16": "s32", "u32": "u64", "s32": "s64"}
    tests = ("eq", "ne", "lt", "le", "gt", "ge")
    yield (
        "integer",
        [
            *same(("add", "sub", "mul.lo", "mul.hi", "min", "max", "div", "rem"), INTEGERS, 2),
            *same(("mad.lo", "mad.hi", "sad"), INTEGERS, 3),
            *same(("abs", "neg"), INTEGERS[1::2], 1),
            *same(("add.sat", "sub.sat", "max.relu", "mul24.lo", "mul24.hi"), ["s32"], 2),
            *same(("add", "min", "max"), ("u16x2", "s16x2"), 2),
            *same(("add.cc", "addc.cc", "addc", "sub.cc", "subc.cc", "subc"), ("u32",), 2),
            *same(("mad.lo.cc", "madc.hi", "mad24.lo", "dp4a.s32", "dp2a.hi.s32", "dp2a.lo.u32"), ["u32"], 3),
            *(f"mul.wide.{a} {b} {a} {a}" for a, b in wide.items()),
            *(f"mad.wide.{a} {b} {a} {a} {b}" for a, b in wide.items()),
        ],
    )
    yield (
        "bits",
        [
            *same(("and", "or", "xor"), ("pred", "b16", "b32", "b64"), 2),
            *same(("not", "cnot", "brev"), ("b32", "b64"), 1),
            *(f"{op} {op[4:]} {op[4:]} {n}" for op in ["shl.b16", "shl.b32", "shl.b64"] for n in ("count", "5")),
            *(f"shr.{k} {k} {k} {n}" for k in INTEGERS for n in ("count", "5")),
            *(f"shf.{side}.{mode}.b32 b32 b32 b32 count" for side in "lr" for mode in ("wrap", "clamp")),
            *(f"{op}.{k} u32 {k}" for op in ("popc", "clz") for k in ("b32", "b64")),
            *(f"{op}.{k} u32 {k}" for op in ("bfind", "bfind.shiftamt") for k in words),
            *(f"bfe.{k} {k} {k} count count" for k in words),
            *(f"bfi.{k} {k} {k} {k} count count" for k in ("b32", "b64")),
            *(f"bmsk.{mode}.b32 b32 count count" for mode in ("wrap", "clamp")),
            *(f"szext.{mode}.{k} {k} {k} count" for mode in ("wrap", "clamp") for k in words[:2]),
            *(f"prmt.b32{mode} b32 b32 b32 b32" for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16")),
            *(f"lop3.b32 b32 b32 b32 b32 {table}" for table in (0x96, 0xE8, 0x1A)),
            *(f"fns.b32 b32 b32 13 {offset}" for offset in (0, 2, -3)),
        ],
    )
    yield (
        "float",
        [
            *same(rounded("add", "sub", "mul", "div"), ("f32", "f64"), 2),
            *same(rounded("fma"), ("f32", "f64"), 3),
            *same(rounded("sqrt", "rcp"), ("f32", "f64"), 1),
            *same(("add.rn.ftz", "mul.rn.ftz", "div.rn.ftz", "add.rn.sat", "min.NaN", "max.ftz"), ["f32"], 2),
            *same(("min", "max", "copysign"), ("f32", "f64"), 2),
            *same(("max.xorsign.abs", "max.NaN"), ("f32", "bf16x2"), 2),
            *same(("abs", "neg"), ("f32", "f64", *halves), 1),
            *same(("add.rn", "sub.rn", "mul.rn", "min", "max"), halves, 2),
            *same(("fma.rn", "fma.rn.relu"), halves, 3),
            *same(("fma.rn.ftz", "fma.rn.sat"), ("f16", "f32"), 3),
        ],
    )
    yield (
        "compare",
        [
            *(f"setp.{test}.{k} pred {k} {k}" for test in tests for k in ("u16", "s32", "u64", "f32", "bf16")),
            *(
                f"setp.{test}.{k} pred {k} {k}"
                for test in (*(t + "u" for t in tests), "num", "nan")
                for k in ("f16", "f64")
            ),
            *(f"setp.lt.{logic}.ftz.f32 pred f32 f32 pred" for logic in ("and", "or", "xor")),
            *(
                f"set.lt.{to}.{k} {to} {k} {k}"
                for to, k in (("u32", "f32"), ("f32", "s32"), ("f16x2",) * 2, ("u32", "f16x2"))
            ),
            *(f"testp.{test}.f32 pred f32" for test in ("finite", "infinite", "number", "normal", "subnormal")),
            *("selp.b64 b64 b64 b64 pred", "slct.b32.s32 b32 b32 b32 s32", "slct.ftz.b32.f32 b32 b32 b32 f32"),
        ],
    )
    every = ("u8", "s8", *INTEGERS)
    narrowing = [("f32", "f64"), ("f16", "f64"), ("bf16", "f64"), ("f16", "f32"), ("bf16", "f32")]
    yield (
        "convert",
        [
            *(f"cvt.{a}.{b} {a} {b}" for a, b in product(every, every)),
            *(f"cvt.sat.{a}.{b} {a} {b}" for a, b in product(every[:4], words)),
            *(f"cvt.{mode}.{f}.{i} {f} {i}" for mode, f, i in product(ROUNDINGS, ("f16", "f32", "f64"), words)),
            *(f"cvt.{mode}i.{i}.{f} {i} {f}" for mode, f, i in product(("rn", "rz"), ("f16", "f32", "f64"), every)),
            *(f"cvt.{mode}i.{f}.{f} {f} {f}" for mode, f in product(ROUNDINGS, FLOATS)),
            *(f"cvt.{mode}.{a}.{b} {a} {b}" for mode in ROUNDINGS for a, b in narrowing),
            *(f"cvt.{b}.{a} {b} {a}" for a, b in narrowing),
            *(f"cvt.{mode}.{k}.f32 {k} f32 f32" for mode in ("rn", "rz.relu", "rn.satfinite") for k in halves[1::2]),
            *(f"cvt.rn.satfinite{r}.{k}.f32 {k} f32 f32" for r in ("", ".relu") for k in ("e4m3x2", "e5m2x2")),
            *(f"cvt.rn.satfinite.{k}.f16x2 {k} f16x2" for k in ("e4m3x2", "e5m2x2")),
            *(f"cvt.rn.f16x2.{k} f16x2 {k}" for k in ("e4m3x2", "e5m2x2")),
            *(f"cvt.{mode}.tf32.f32 f32 f32" for mode in ("rna", "rn", "rz")),
            *(
                "cvt.sat.f32.f32 f32 f32",
                "cvt.ftz.f64.f32 f64 f32",
                "cvt.rmi.s32.f32 s32 f32",
                "cvt.rn.bf16.s32 bf16 s32",
            ),
            *("cvt.pack.sat.s16.s32 b32 s32 s32", "cvt.pack.sat.u8.s32.b32 b32 s32 s32 b32"),
        ],
    )
    yield (
        "warp",
        [
            *(
                f"shfl.sync.{m}.b32 b32 b32 count {c} -1"
                for m in ("up", "down", "bfly", "idx")
                for c in (0, 31, 0x181F)
            ),
            *(f"vote.sync.{mode}.pred pred pred -1" for mode in ("any", "all", "uni")),
            *(
                f"redux.sync.{op} b32 b32 -1"
                for op in ("add.s32", "min.s32", "max.u32", "and.b32", "or.b32", "xor.b32")
            ),
            *("vote.sync.ballot.b32 b32 pred -1", "match.any.sync.b32 b32 count -1", "match.all.sync.b32 b32 count -1"),
            *(
                "movmatrix.sync.aligned.m8n8.trans.b16 b32 b32",
                "bar.red.popc.u32 u32 1 pred",
                "bar.red.or.pred pred 2 pred",
            ),
        ],
    )
    yield (
        "atomics",
        [
            spec
            for space in ("atom.global", "atom.shared")
            for spec in (
                *same([f"{space}.{op}" for op in ("add", "min", "max", "inc", "dec")], ["u32"], 2),
                *same([f"{space}.{op}" for op in ("and", "or", "xor", "exch")], ("b32", "b64"), 2),
                *same([f"{space}.add"], ("u64", "f32", "f64"), 2),
                *same([f"{space}.add.noftz"], halves, 2),
                *same([f"{space}.cas"], ("b16", "b32", "b64"), 3),
            )
        ],
    )


def _copy(size, to, source):
    lines = (f"ld.{source[0]}.v4.b32 {registers(0, 4)}, [{source[1]}+{at}]; " for at in range(0, size, 2048))
    return "\n".join(
        f"{line}st.{to[0]}.v4.b32 [{to[1]}+{2048 * i}], {registers(0, 4)};" for i, line in enumerate(lines)
    )


def fill_tile(size):
    return _copy(size, ("shared", "%mine"), ("global", "%my_in")) + "\nfence.proxy.async.shared::cta; bar.sync 0;\n"


def _dump_tile(size):
    return "\nbar.sync 0;\n" + _copy(size, ("global", "%my_out"), ("shared", "%mine"))


def _store(first, count, row=0):
    return "".join(f"st.global.b32 [%my_out+{(row + i // 4) * 2048 + i % 4 * 4}], %r{first + i};" for i in range(count))


def _matrix_cases():
    data = noise("tile", np.uint8, 2048)
    for count, transpose in product((1, 2, 4), ("", ".trans")):
        suffix, held = f".sync.aligned.m8n8.x{count}{transpose}.shared.b16", registers(0, count)
        body = f"{fill_tile(2048)} ldmatrix{suffix} {held}, [%mine]; {_store(0, count)}"
        yield f"ldmatrix.x{count}{transpose}", Case(body, data, [("", "")], 2048)
        body = f"{fill_tile(2048)} stmatrix{suffix} [%mine], {held}; {_dump_tile(2048)}"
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
            body += 2 * f"mma.sync.aligned.m{m}n8k{k}.row.col.{output}.{kind}.{kind}.{output} {operands}" + _store(8, 4)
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
        body = "mov.b32 %r7, 0;" + body.replace("rn.s32", "s32") + _store(8, count)  # adding zero clears a zero's sign
        name = f"wgmma.{output}.{kind}.swizzle{swizzle}.major{major}{'.registers' * held}"
        yield name, Case(body, source, [("", "")], 16384)
        if kind in ("bf16", "e4m3") and not held:
            dense = (noise("dense", np.int16, source.size) / 2**15).astype(source.dtype)
            yield f"wgmma.rounding.{kind}", Case(body, dense, [("", "f32")], 16384, 1e-5 if kind == "bf16" else 5e-3)


def _copy_cases():
    data, row = noise("copy", np.uint8, 65536), [("", "")]
    start = f"@%first mbarrier.init.shared.b64 [%bar], 1; {fill_tile(8192)}"
    on_barrier, finish = "mbarrier::complete_tx::bytes", "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    body = f"{fill_tile(2048)} rem.u32 %r0, %t, 17; cp.async.cg.shared.global [%mine], [%my_in+4096], 16, %r0;"
    yield "cp.async", Case(f"{body} cp.async.wait_all; {_dump_tile(2048)}", data, row, 2048)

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
        body += f"@%first cp.async.bulk.tensor.{len(box)}d.shared::cluster.global.{on_barrier} "
        body += f"[%tile], [%map, {{{where}}}], [%bar]; {wait(0)} {_dump_tile(8192)}"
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
    body += f"shared::cluster.global.{on_barrier} [%tile], [%map, {{0, 1}}], [%bar]; {wait(0)} {_dump_tile(2048)}"
    yield "tma.load.ragged", Case(body, data, row, 2048, make_map=lambda source, out: ragged(out, source))

    for operation, kind in [("add", "f32"), ("add", "bf16"), ("max", "f16"), ("min", "s32"), ("xor", "u32")]:

        def flat(source, out, dtype=(FLOATS | {"s32": np.int32, "u32": np.uint32})[kind]):
            return TensorMap(out.view(dtype).reshape(8, -1), (8, 256 // np.dtype(dtype).itemsize))

        suffix = {"u32": "b32", "bf16": "noftz.bf16"}.get(kind, kind)
        body = f"{start} @%first cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation}.{suffix} "
        body += f"[%out], [%tile], 2048; {finish} @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta."
        body += f"{operation}.bulk_group [%map, {{0, 0}}], [%tile+2048]; {finish}"
        yield f"reduce.{operation}.{kind}", Case(body, data, [("", kind)], 2048, make_map=flat)

    meet = "barrier.cluster.arrive; barrier.cluster.wait;"
    body = f"""@%first mbarrier.init.shared.b64 [%bar], 1; fence.mbarrier_init.release.cluster; {meet}
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2560;
        mad.lo.u32 %r4, %block, 1024, %tile; mad.wide.u32 %d0, %block, 4096, %in; mov.b16 %h0, 3;
        @%first cp.async.bulk.shared::cluster.global.{on_barrier}.multicast::cluster [%r4], [%d0], 1024, [%bar], %h0;
        xor.b32 %r5, %block, 1; mapa.shared::cluster.u32 %r6, %mine, %r5; mapa.shared::cluster.u32 %r7, %bar, %r5;
        st.async.weak.shared::cluster.{on_barrier}.b32 [%r6+2048], %r6, [%r7];
        {wait(0, scope=".acquire.cluster")} {meet} ld.shared::cluster.v4.b32 {registers(0, 4)}, [%r6];
        ld.shared.b32 %r3, [%mine+2048]; {_store(0, 4)} {meet}"""
    yield "cluster", Case(body, data, row, 4096, launch={"grid": 2, "cluster": 2})


def _signal_cases():
    data, row = noise("signal", np.uint8, 65536), [("", "")]
    on_barrier, meet = "mbarrier::complete_tx::bytes", "barrier.cluster.arrive; barrier.cluster.wait;"
    start = f"@%first mbarrier.init.shared.b64 [%bar], 1; fence.mbarrier_init.release.cluster; {fill_tile(4096)}"
    expect, pair = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar],", {"grid": 2, "cluster": 2}

    probe = "mbarrier.test_wait.parity.shared.b64 %p0, [%bar], 0; selp.b32 %r{}, 1, 2, %p0;"
    body = f"""mbarrier.init.shared.b64 [%bar], 9; mbarrier.arrive.noComplete.shared.b64 %d0, [%bar], 2;
        mbarrier.arrive_drop.noComplete.shared.b64 %d1, [%bar], 3; mbarrier.pending_count.b64 %r0, %d1;
        mbarrier.expect_tx.shared.b64 [%bar], 48; mbarrier.arrive.shared.b64 %d0, [%bar], 4; {probe.format(1)}
        mbarrier.complete_tx.shared.b64 [%bar], 48; mbarrier.test_wait.shared.b64 %p0, [%bar], %d0;
        selp.b32 %r2, 1, 2, %p0; mbarrier.arrive.noComplete.shared.b64 %d0, [%bar], 1;
        mbarrier.pending_count.b64 %r3, %d0; {_store(0, 4)}"""
    yield "mbarrier", Case(body, data, row, 16, launch={"block": 1})

    body = f"""@%first mbarrier.init.shared.b64 [%bar], 128; {fill_tile(2048)} and.b32 %r0, %t, 7;
        setp.eq.u32 %p0, %r0, 3; cp.async.ca.shared.global [%mine], [%my_in+4096], 4, %p0;
        cp.async.ca.shared.global [%mine+8], [%my_in+8], 8, %r0;
        cp.async.mbarrier.arrive.noinc.shared.b64 [%bar]; {wait(0)} {_dump_tile(2048)}"""
    yield "cp.async.narrow", Case(body, data, row, 2048)

    for shape, box in [((4096,), (200,)), ((3, 5, 7, 24), (2, 3, 2, 16)), ((2, 3, 4, 5, 16), (2, 2, 3, 2, 16))]:

        def over(source, out, shape=shape, box=box):
            return TensorMap(source.view(np.uint32)[: np.prod(shape)].reshape(shape), box)

        where = ", ".join(["12", "4", "-1", "2", "1"][: len(box)])
        body = f"{start} {expect} {4 * np.prod(box)}; @%first cp.async.bulk.tensor.{len(box)}d.shared::cta.global."
        body += f"{on_barrier} [%tile], [%map, {{{where}}}], [%bar]; {wait(0)} {_dump_tile(4096)}"
        yield f"tma.load.rank{len(box)}", Case(body, data, row, 4096, make_map=over)

    body = f"""{start} {meet} {expect} 2048; mad.lo.u32 %r4, %block, 1024, %tile; mul.lo.u32 %r5, %block, 20;
        mov.b16 %h0, 3; @%first cp.async.bulk.tensor.2d.shared::cluster.global.{on_barrier}.multicast::cluster
        [%r4], [%map, {{16, %r5}}], [%bar], %h0; {wait(0)} {_dump_tile(2048)} {meet}"""
    make_map = lambda source, out: TensorMap(source[:6144].reshape(24, 256), (8, 128), 128)  # noqa: E731
    yield "tma.multicast", Case(body, data, row, 4096, launch=pair, make_map=make_map)

    body = f"""{start} {meet} {expect} 1536; xor.b32 %r5, %block, 1; mapa.shared::cluster.u32 %r6, %tile, %r5;
        mapa.shared::cluster.u32 %r7, %bar, %r5; mapa.shared::cluster.u32 %r8, %mine, %r5;
        @%first cp.async.bulk.shared::cluster.shared::cta.{on_barrier} [%r6], [%tile+1024], 1024, [%r7];
        red.async.relaxed.cluster.shared::cluster.{on_barrier}.add.u32 [%r8+2048], %t, [%r7];
        {wait(0, scope=".acquire.cluster")} ld.shared.v4.b32 {registers(0, 4)}, [%mine];
        ld.shared.b32 %r3, [%mine+2048]; {_store(0, 4)} {meet}"""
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
        @%first cp.async.bulk.tensor.2d.shared::cta.global.{on_barrier} [%tile+2048], [%d0, {{80, 3}}], [%bar];
        WAIT: {wait(0)} ld.shared.v4.b32 {registers(0, 4)}, [%mine+2048]; {_store(0, 4)}"""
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
    body = "".join(f"mov.u32 %r{i}, %{name};" for i, name in enumerate(names)) + _store(0, 4)
    yield "special registers", Case(body, data, row, 4096, launch=pair)


def _libdevice_shapes():
    """The control flow and storage that compilers use for library functions."""
    body = """ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%my_in];
        { .local .align 16 .b32 frame[4]; st.local.v4.b32 [frame], {%r0, %r1, %r2, %r3};
          mov.u64 %d0, frame; cvta.local.u64 %d0, %d0; and.b32 %r4, %r0, 3; mad.wide.u32 %d0, %r4, 4, %d0;
          ld.b32 %r1, [%d0]; }
        mov.b32 %r2, 0; and.b32 %r5, %r3, 15;
        AGAIN: add.u32 %r2, %r2, %r5; sub.u32 %r5, %r5, 1; setp.gt.s32 %p0, %r5, 0; @%p0 bra AGAIN;
        TABLE: .branchtargets A, B, A, C; brx.idx %r4, TABLE;
        A: mov.b32 %r3, 10; bra C; B: mov.b32 %r3, %laneid; C: shfl.sync.bfly.b32 %r0, %r3, 1, 31, -1;"""
    return Case(body + _store(0, 4), noise("control", np.uint8, 2048), [("", "")], 2048)


def _warp_cases():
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


def _approximate_case():
    specs = [f"{name}.approx.f32 f32 wave" for name in ("ex2", "lg2", "sin", "cos", "tanh", "rcp", "rsqrt", "sqrt")]
    return elementwise([*specs, "div.approx.f32 f32 wave wave", "div.full.f32 f32 wave wave"], tolerance=2e-5)


CASES = {name: elementwise(specs) for name, specs in _elementwise_cases()}
CASES |= {"approximate": _approximate_case(), "control": _libdevice_shapes()}
CASES |= dict(_matrix_cases()) | dict(_copy_cases()) | dict(_warp_cases()) | dict(_signal_cases())

if __name__ == "__main__":
    from tilewright.cli.check_gpu import run_on_gpu

    digests = {name: digest(case.run(run_on_gpu)) for name, case in CASES.items() if not case.tolerance}
    RECORD.write_text(json.dumps(digests, indent=1) + "\n")
