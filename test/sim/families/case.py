"""A program with its input, and the pieces that many of them share."""

import hashlib
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from sim_kernels import SHARED, kernel, registers

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
NARROW = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "tf32": np.float32, "s8": np.int8}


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
        return self.canonical(out)

    def canonical(self, out):
        """PTX leaves a NaN's payload open."""
        for row, (_, kind) in zip(out, self.rows, strict=True):
            if dtype := FLOATS.get(kind.removesuffix("x2")):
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


def _copy(size, to, source):
    lines = (f"ld.{source[0]}.v4.b32 {registers(0, 4)}, [{source[1]}+{at}]; " for at in range(0, size, 2048))
    return "\n".join(
        f"{line}st.{to[0]}.v4.b32 [{to[1]}+{2048 * i}], {registers(0, 4)};" for i, line in enumerate(lines)
    )


def fill_tile(size):
    return _copy(size, ("shared", "%mine"), ("global", "%my_in")) + "\nfence.proxy.async.shared::cta; bar.sync 0;\n"


def dump_tile(size):
    return "\nbar.sync 0;\n" + _copy(size, ("global", "%my_out"), ("shared", "%mine"))


def store_registers(first, count, row=0):
    return "".join(f"st.global.b32 [%my_out+{(row + i // 4) * 2048 + i % 4 * 4}], %r{first + i};" for i in range(count))
