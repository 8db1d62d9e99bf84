"""Matrix products."""

from kernelgen import buffers, tensors, tiles
from kernelgen.draft import SMALL, itemsize

OPERANDS = ("loaded",) * 4 + ("computed", "computed", "shared", "shared part", "reloaded")


def operand_types(d):
    dtype = d.pick("float16", "float16", "bfloat16", "float32", "int8", *d.fp8)
    d.uses("dot", f"dot {dtype}")
    return dtype, d.pick(dtype, *d.fp8) if dtype in d.fp8 else dtype


def sizes(d, dtype, is_plain=False):
    if is_plain:
        return d.pick(64, 128), d.pick(32, 64), d.pick(32, 64, 128) // itemsize(dtype)
    has_tall_instructions = d.target in ("sm_90a", "sm_100a")
    m = d.pick(16, 32, 48, 192, 256, *[64, 128] * (6 if has_tall_instructions else 1))
    n = d.pick(*(n for n in (8, 16, 24, 32, 32, 32, 40, 64, 64, 64, 112) if m * n <= 8192))
    return m, n, d.pick(1, 1, 2, 2, 3, 4) * 32 // itemsize(dtype)


def total_type(dtype):
    return "int32" if dtype == "int8" else "float32"


def new_total(d, shape, operand_type):
    dtype = total_type(operand_type)
    start = tiles.tile_like(d, shape, dtype, SMALL) if d.chance(0.25) else f"tw.zeros({shape}, tw.{dtype})"
    return d.define(start, shape, dtype, 1 << 20)


def call(d, sizes, dtype, lhs, rhs, *acc):
    (m, n, k), function, operands = sizes, "dot", [lhs, rhs, *acc]
    if dtype in d.fp8 and d.chance(0.3):
        a, b = (f"{tiles.tile_like(d, shape, 'uint8')} % 2 + 127" for shape in ((m, k // 32), (k // 32, n)))
        function, operands = "dot_scaled", [lhs, a, rhs, b, *acc]
        d.uses("dot_scaled")
    precision = ['precision="tf32"'] * (dtype == "float32")
    return f"tw.{function}({', '.join(map(str, operands + precision))})"


def operand(d, shape, dtype, depth_axis, kinds=OPERANDS):
    kind, is_turned = d.pick(*kinds), d.chance(0.5)
    inner = depth_axis if d.chance(0.7) else 1 - depth_axis
    d.uses(f"dot operand {kind}", f"dot operand {'K' if inner == depth_axis else 'M or N'}-major")
    suffix = ".T" * is_turned
    if is_turned:
        shape, inner = shape[::-1], 1 - inner
    if kind == "loaded":
        return f"{tiles.load_new(d, shape, dtype, inner)}{suffix}"
    if kind == "computed":
        return f"{tiles.tile_like(d, shape, dtype, SMALL)}{suffix}"
    if kind == "shared":
        return f"{buffers.new_buffer(d, shape, dtype, inner)}{suffix}"
    if kind == "reloaded":  # the tile must keep its value when the buffer changes
        buffer = buffers.new_buffer(d, shape, dtype, inner)
        tile = d.define(f"tw.load({buffer}, (0, 0), {shape})", shape, dtype)
        if d.chance(0.6):
            buffers.write(d, buffer)
        return f"{tile}{suffix}"
    (rows, columns), start = shape, d.pick(1, 4) if d.is_odd() else d.pick(8, 16, 32)
    whole, part = d.pick(
        ((2, rows, columns), f"[{tensors.scalar(d)} % 2]"),
        ((start + rows, columns), f"[{start}:]"),
        ((rows, start + columns), f"[:, {start}:]"),
    )
    return f"{buffers.new_buffer(d, whole, dtype, inner + len(whole) - 2)}{part}{suffix}"


def product(d):
    """One product, whose left operand is often an earlier result."""
    (left, right), acc = operand_types(d), []
    m, n, k = sizes(d, left)
    fitting = [
        t for t in d.scope.tiles if len(t.shape) == 2 and t.shape[0] % 16 == t.shape[1] * itemsize(left) % 32 == 0
    ]
    if (fitting := [t for t in fitting if max(t.shape) <= 128]) and d.chance(0.7):
        lhs = tiles.converted(fitting[-1], left, SMALL)
        (m, k), n = lhs.shape, min(n, 32)
        d.uses("dot operand computed")
    else:
        lhs = operand(d, (m, k), left, 1)
    rhs = operand(d, (k, n), right, 0)
    if d.chance(0.3):
        acc = [tiles.tile_like(d, (m, n), total_type(left), SMALL)]
    total = d.define(call(d, (m, n, k), left, lhs, rhs, *acc), (m, n), total_type(left), k * SMALL**2)
    if d.chance(0.25):
        product(d)
    else:
        finish(d, total)


def accumulate(d, total, k, dtype, lhs, rhs):
    if d.chance(0.5):
        d.line(f"{total} = {call(d, (*total.shape, k), dtype, lhs, rhs, total)}")
    else:
        shape = d.pick((total.shape[0], 1), (total.shape[1],))
        scale = tiles.loaded_scalar(d, total.dtype) if d.chance(0.4) else tiles.tile_like(d, shape, total.dtype, SMALL)
        d.line(f"{total} += {call(d, (*total.shape, k), dtype, lhs, rhs)} * {scale}")
        d.uses("dot times a scale")
    total.is_used = False


def finish(d, total, probability=0.5):
    """Sends a product to memory in the way of a GEMM, or leaves it to later statements."""
    if d.chance(probability):
        value = tiles.converted(total, d.pick(total.dtype, *["float16", "bfloat16"] * 2), limit=total.bound)
        adds = value.dtype == total.dtype and d.chance(0.4)
        tensor, coords = tensors.new_destination(d, value.dtype, value.shape, "small" if adds else "poison")
        d.line(f"tw.{'atomic_add' if adds else 'store'}({tensor}, {coords}, {value})")
