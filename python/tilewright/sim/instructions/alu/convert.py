"""`cvt`, between every two of the integer, float, packed and narrow float types."""

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.accessors import side_by_side
from tilewright.sim.instructions.alu.floating import clamped
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.machine.state import Step
from tilewright.sim.ptx.formats import F32, F64, ROUNDINGS, TO_INTEGER, format_of, sticky_sum
from tilewright.sim.ptx.scalars import DTYPES, FLOATS, INTEGERS, UNSIGNED

_NARROW = ("tf32", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2", "ue8m0x2")
_TYPES = (*INTEGERS, *FLOATS, *_NARROW)
_TO_WHOLE = ("rni", "rzi", "rmi", "rpi")


@instruction("cvt")
def _convert(ins: Decoder) -> Step:
    to, source = ins.need(*_TYPES), ins.need(*_TYPES)
    is_pair = to.endswith("x2") and source == "f32"
    if to.endswith("x2") != source.endswith("x2") and not is_pair:
        raise ins.error(f"there is no conversion from .{source} to .{to}")
    destination, *operands = ins.expect(3 if is_pair else 2)
    readers = [ins.read_each(operand, source, may_truncate=True) for operand in operands]
    write = ins.write(destination, to, may_extend=True)
    conversion, ins.is_pure = _Conversion(ins, to, source), True
    if is_pair:
        high, low = readers
        return lambda group: write(group, conversion.pair(low(group), high(group)))
    from_integer = conversion.between_integers if to in INTEGERS else conversion.integer_to_float
    from_float = conversion.float_to_integer if to in INTEGERS else conversion.between_floats
    convert, read = from_integer if source in INTEGERS else from_float, readers[0]
    return lambda group: write(group, convert(read(group)))


class _Conversion:
    def __init__(self, ins: Decoder, to: str, source: str) -> None:
        self.to, self.source, self.dtype = to, source, DTYPES[to]
        self.whole = ins.take(*_TO_WHOLE) if source not in INTEGERS else None
        self.rounding = ins.take(*ROUNDINGS, "rna") if to not in INTEGERS else None
        self.flushes, self.stays_finite, self.clamp = ins.flag("ftz"), ins.flag("satfinite"), ins.take("sat", "relu")
        if to in INTEGERS and source not in INTEGERS and not self.whole:
            raise ins.error("a conversion to an integer needs .rni, .rzi, .rmi or .rpi")
        is_default = self.rounding in (None, "rn") and not (
            self.whole or self.flushes or self.stays_finite or self.clamp
        )
        # NumPy and ml_dtypes round to nearest from float32, and from float64 to float32.
        self.is_native = is_default and to.removesuffix("x2") in ("f16", "bf16", "f32", "f64")
        self.is_native &= source != "f64" or to == "f32"

    def between_integers(self, values: Array) -> Array:
        if self.clamp:
            to, source = np.iinfo(self.dtype), np.iinfo(values.dtype)
            values = np.clip(values, max(to.min, source.min), min(to.max, source.max))
        return values.astype(self.dtype)

    def integer_to_float(self, values: Array) -> Array:
        if values.itemsize < 8:
            return self._finish(values.astype(np.float64), self.is_native and self.to == "f32")
        high, low = (values >> 32 << 32).astype(np.float64), (values & 0xFFFFFFFF).astype(np.float64)
        if self.to != "f64":
            return self._finish(sticky_sum(high, low, "rn"), False)
        nearest = high + low
        error = low - (nearest - high)
        direction = -np.sign(nearest) if self.rounding == "rz" else {"rm": -1, "rp": 1}.get(self.rounding or "", 0)
        return self._finish(np.where(error * direction > 0, np.nextafter(nearest, direction * np.inf), nearest), False)

    def float_to_integer(self, raw: Array) -> Array:
        values, limits = self._decode(raw), np.iinfo(self.dtype)
        inside = np.clip(np.nan_to_num(values), limits.min, np.nextafter(limits.max + 1.0, 0)).astype(self.dtype)
        result = np.where(values >= limits.max, self.dtype.type(limits.max), inside)
        if "64" in self.to + self.source:  # NaN becomes zero only between the narrower types
            result.view(UNSIGNED[self.dtype.itemsize])[np.isnan(values)] = 1 << limits.bits - 1
        return result

    def pair(self, low: Array, high: Array) -> Array:
        both = side_by_side([low, high]).view(np.float32)
        return self.between_floats(both.reshape(*both.shape[:-2], -1))

    def between_floats(self, raw: Array) -> Array:
        if self.source == "e2m1x2":
            raw = np.stack([raw & 15, raw >> 4], axis=-1).reshape(*raw.shape[:-1], -1)
        if self.is_native and self.source == "f32":
            return self._finish(raw, True)
        return self._finish(self._decode(raw), self.is_native)

    def _decode(self, raw: Array) -> Array:
        values = format_of(self.source).decode(raw)
        if self.flushes and self.source == "f32":
            values = F32.flush(values)
        return TO_INTEGER[self.whole[:2]](values) if self.whole else values

    def _finish(self, values: Array, is_native: bool) -> Array:
        form = format_of(self.to)
        if self.to == "ue8m0x2":
            values = np.maximum(np.abs(values), form.smallest_normal)
        if not is_native and form is not F64 and self.to != self.source:
            values = form.round(values, self.rounding or "rn", self.stays_finite)
        if self.flushes and form is F32:
            values = F32.flush(values)
        raw = form.encode(clamped(values, self.clamp))
        return raw[..., ::2] | raw[..., 1::2] << 4 if self.to == "e2m1x2" else raw.view(self.dtype)


@instruction("cvt.pack.sat")
def _convert_and_pack(ins: Decoder) -> Step:
    found = ins.need_match(r"([us])(16|8|4|2)", "a narrow integer type")
    ins.need("s32")
    width = int(found[2])
    lowest = -(1 << width - 1) if found[1] == "s" else 0

    def pack(high: Array, low: Array, rest: Array | int = 0) -> Array:
        high, low = (np.clip(x, lowest, lowest + (1 << width) - 1) & (1 << width) - 1 for x in (high, low))
        packed: Array = (high << width | low).view(np.uint32) | rest << 2 * width
        return packed

    return ins.compute(pack, "b32", "s32", "s32", *["b32"] * ins.flag("b32"))
