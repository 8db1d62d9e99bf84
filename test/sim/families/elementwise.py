"""Instructions that each thread applies to its own values, on every pair of edge cases."""

from itertools import product

import ml_dtypes
import numpy as np

from families.case import FLOATS, Case, noise

THREADS = 1024
ROUNDINGS, INTEGERS = ("rn", "rz", "rm", "rp"), ("u16", "s16", "u32", "s32", "u64", "s64")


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


def elementwise_cases():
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


def approximate_case():
    specs = [f"{name}.approx.f32 f32 wave" for name in ("ex2", "lg2", "sin", "cos", "tanh", "rcp", "rsqrt", "sqrt")]
    return elementwise([*specs, "div.approx.f32 f32 wave wave", "div.full.f32 f32 wave wave"], tolerance=2e-5)
