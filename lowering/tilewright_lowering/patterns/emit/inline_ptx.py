"""All the inline PTX: what neither NVGPU nor NVVM can say."""

from collections.abc import Sequence

from mlir import ir

from tilewright_dialect.dtypes import DType
from tilewright_lowering.patterns.emit.emitter import Emitter

_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "f32": "f"}


def _constraint(value: ir.Value) -> str:
    return _CONSTRAINTS.get(str(value.type), "l")


def _operands(first: int, count: int) -> str:
    return "{" + ", ".join(f"${index}" for index in range(first, first + count)) + "}"


def _asm(
    e: Emitter, text: str, updated: Sequence[ir.Value], inputs: Sequence[ir.Value], memory: bool = True
) -> list[ir.Value]:
    """`updated` are operands 0 on, and come back with their new values; `inputs` follow them."""
    constraints = [f"={_constraint(value)}" for value in updated] + [_constraint(value) for value in inputs]
    constraints += [str(index) for index in range(len(updated))] + ["~{memory}"] * memory
    attributes = {
        "asm_string": ir.StringAttr.get(text),
        "constraints": ir.StringAttr.get(",".join(constraints)),
        "has_side_effects": e.attribute("unit"),
    }
    if not updated:
        e.statement("llvm.inline_asm", *inputs, **attributes)
        return []
    element = updated[0].type
    type_ = element if len(updated) == 1 else e.struct_type(element, len(updated))
    result = e.op("llvm.inline_asm", type_, *inputs, *updated, **attributes)
    return [result] if len(updated) == 1 else e.unpack(result, element, len(updated))


def pinned(e: Emitter, values: Sequence[ir.Value]) -> list[ir.Value]:
    """The same values, computed before this point and used after it. It costs no instruction."""
    return _asm(e, "", values, [], memory=False)


def scheduling_barrier(e: Emitter) -> None:
    """`ptxas` moves no instruction across a performance event, which does nothing unless a profiler counts it."""
    _asm(e, "pmevent 0;", [], [], memory=False)


def redefined(e: Emitter, value: ir.Value) -> ir.Value:
    """The same 32 bits, from an instruction that `ptxas` does not take for a copy."""
    return _asm(e, "prmt.b32 $0, $0, 0, 0x3210;", [value], [], memory=False)[0]


def rejoin(e: Emitter) -> None:
    """Keeps the end of a branch on which lanes part from merging with that of a branch around it.

    LLVM would set the outer one's results on both of its sides, which a warp runs one after the other.
    """
    _asm(e, "", [], [], memory=False)


def opaque(e: Emitter, value: ir.Value) -> ir.Value:
    """A copy that LLVM cannot see through, so that nothing computed from it is hoisted to hold a register."""
    return _asm(e, "mov.b32 $0, $1;", [e.undefined(e.i32)], [value], memory=False)[0]


def eviction_policy(e: Emitter, priority: str) -> ir.Value:
    text = ir.StringAttr.get(f"createpolicy.fractional.L2::evict_{priority}.b64 $0, 1.0;")
    return e.pure("llvm.inline_asm", e.i64, asm_string=text, constraints=ir.StringAttr.get("=l"))


def approximate_tanh(e: Emitter, x: ir.Value) -> ir.Value:
    text, constraints = ir.StringAttr.get("tanh.approx.f32 $0, $1;"), ir.StringAttr.get("=f,f")
    return e.pure("llvm.inline_asm", e.f32, x, asm_string=text, constraints=constraints)


def nearest_integer(e: Emitter, x: ir.Value, dtype: DType) -> ir.Value:
    """Of 16 bits or fewer, from float32. It rounds and saturates at once, and gives zero for NaN."""
    text = ir.StringAttr.get(f"cvt.rni.sat.{'s' if dtype.kind == 'int' else 'u'}{dtype.bits}.f32 $0, $1;")
    word = e.pure("llvm.inline_asm", e.i32, x, asm_string=text, constraints=ir.StringAttr.get("=r,f"))
    return e.convert("trunc", word, e.register_type(dtype))


def logical_shift(e: Emitter, direction: str, value: ir.Value, count: ir.Value) -> ir.Value:
    """`shl` or `shr` by a 32-bit count, of which the width or more gives zero.

    LLVM's own shifts need a test for that, which it drops in favour of these even where it has truncated the count.
    """
    [word] = _as_registers(e, [value])
    text = ir.StringAttr.get(f"{direction}.b{ir.IntegerType(word.type).width} $0, $1, $2;")
    constraints = ir.StringAttr.get(f"={_constraint(word)},{_constraint(word)},r")
    shifted = e.pure("llvm.inline_asm", word.type, word, count, asm_string=text, constraints=constraints)
    return e.convert("trunc", shifted, value.type)


def _access(space: str, words: Sequence[ir.Value]) -> str:
    vector = f".v{len(words)}" if len(words) > 1 else ""
    return f"{space}{vector}.b{ir.IntegerType(words[0].type).width}"


def _as_registers(e: Emitter, words: Sequence[ir.Value]) -> list[ir.Value]:
    return [e.convert("zext", word, e.i16) if word.type == e.i8 else word for word in words]


def load_if(
    e: Emitter,
    flag: ir.Value,
    space: str,
    pointer: ir.Value,
    offset: int,
    otherwise: list[ir.Value],
    policy: ir.Value | None = None,
) -> list[ir.Value]:
    """A branch around each load would keep `ptxas` from having many in flight, and slow LLVM down."""
    n, inputs = len(otherwise), [flag, pointer]
    source = f"[${n + 1}+{offset}]"
    if policy is not None:
        space, source, inputs = f"{space}.L2::cache_hint", f"{source}, ${n + 2}", [*inputs, policy]
    text = f"@${n} ld.{_access(space, otherwise)} {_operands(0, n) if n > 1 else '$0'}, {source};"
    return [e.convert("trunc", word, otherwise[0].type) for word in _asm(e, text, _as_registers(e, otherwise), inputs)]


def store_if(e: Emitter, flag: ir.Value, space: str, pointer: ir.Value, offset: int, words: list[ir.Value]) -> None:
    text = f"@$0 st.{_access(space, words)} [$1+{offset}], {_operands(2, len(words)) if len(words) > 1 else '$2'};"
    _asm(e, text, [], [flag, pointer, *_as_registers(e, words)])


def copy_async(e: Emitter, target: ir.Value, source: ir.Value, size: int, read: ir.Value, evict: str) -> None:
    """`cp.async` of `size` bytes, with zeros for those not read. `read` counts them, or is a flag that skips all."""
    place, hints = e.convert("ptrtoint", target, e.i32), [] if evict == "normal" else [eviction_policy(e, evict)]
    form = f"{'cg' if size == 16 else 'ca'}.shared.global{'.L2::cache_hint' * len(hints)}"
    # With a uniform register in the target's address, `ptxas` 13.0 encodes a hint as an illegal instruction.
    inputs = [redefined(e, place) if hints else place, source, read, *hints]
    _asm(e, f"cp.async.{form} [$0], [$1], {size}, $2{', $3' * len(hints)};", [], inputs)


def write_tensor_map(e: Emitter, pointer: ir.Value, fields: Sequence[tuple[str, ir.Value | int]]) -> None:
    """Sets fields, each named with its axis if it has one, of a map in global memory. This thread can then use it."""
    for name, value in fields:
        field, *axis = name.split()
        bits, inputs = (32, []) if isinstance(value, int) else (ir.IntegerType(value.type).width, [value])
        operands = ", ".join(["[$0]", *axis, "$1" if inputs else str(value)])
        _asm(e, f"tensormap.replace.tile.{field}.global.b1024.b{bits} {operands};", [], [pointer, *inputs])
    _asm(e, "fence.proxy.tensormap::generic.release.gpu;", [], [])
    generic = e.convert("addrspacecast", pointer, e.type("!llvm.ptr"))
    _asm(e, "fence.proxy.tensormap::generic.acquire.gpu [$0], 128;", [], [generic])


def add_if(e: Emitter, flag: ir.Value, kind: str, pointer: ir.Value, offset: int, words: list[ir.Value]) -> None:
    """LLVM has neither `red` nor vectors of atomics. `kind` is the type of one word, such as `bf16x2`."""
    form = "noftz." * ("f16" in kind) + f"v{len(words)}." * (len(words) > 1) + kind
    text = (
        f"@$0 red.relaxed.gpu.global.add.{form} [$1+{offset}], {_operands(2, len(words)) if len(words) > 1 else '$2'};"
    )
    _asm(e, text, [], [flag, pointer, *words])


def wgmma_from_registers(
    e: Emitter, form: str, acc: list[ir.Value], lhs: list[ir.Value], rhs: ir.Value, immediates: Sequence[int]
) -> list[ir.Value]:
    """NVVM's op takes A only from shared memory."""
    n = len(acc)
    operands = [_operands(0, n), _operands(n, 4), f"${n + 4}", *map(str, immediates)]
    text = f"wgmma.mma_async.sync.aligned.{form} {', '.join(operands)};"
    return _asm(e, text, acc, [*lhs, rhs])


def mask_and_set(e: Emitter, x: ir.Value, mask: ir.Value, bits: ir.Value, flips: bool) -> ir.Value:
    """`x & mask | bits`, or with `flips` `x & mask ^ bits`."""
    text = ir.StringAttr.get(f"lop3.b32 $0, $1, $2, $3, {0x6A if flips else 0xEA};")
    return e.pure("llvm.inline_asm", e.i32, x, mask, bits, asm_string=text, constraints=ir.StringAttr.get("=r,r,r,r"))
