"""`tilewright compile --emit c`. The C must ask of the driver exactly what the Python runtime would."""

import ctypes
import itertools
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from cuda import pathfinder
from cuda.bindings import driver as cu

import tilewright as tw
from tilewright.cli import c_launcher, main
from tilewright.runtime.arrays.arguments import Array, Scalar
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.launch import abi
from tilewright.runtime.launch.calls import broken_promise

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
DRIVER = Path(__file__).parent / "Inputs" / "driver.c"
INVALID_VALUE = int(cu.CUresult.CUDA_ERROR_INVALID_VALUE)


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint64), ("shape", ctypes.c_int64 * 5), ("strides", ctypes.c_int64 * 5))


def in_c(argument):
    if isinstance(argument, Array):
        return Tensor(argument.address, argument.shape, argument.strides)
    return {bool: ctypes.c_bool, int: ctypes.c_int64, float: ctypes.c_float}[type(argument)](argument)


class Library:
    def __init__(self, source, stand_in=True):
        include = ["-isystem", pathfinder.find_nvidia_header_directory("cudart"), "-fPIC"]
        built = source.with_suffix(".o")
        subprocess.run(["gcc", "-std=c11", *STRICT, *include, "-c", source, "-o", built], check=True)
        linking = [DRIVER, "-Wl,-Bsymbolic"] if stand_in else []
        subprocess.run(["gcc", "-shared", *include, built, *linking, "-o", source.with_suffix(".so")], check=True)
        self.library, self.prefix = ctypes.CDLL(source.with_suffix(".so")), source.stem.replace("-", "_")
        self.kernel = (ctypes.c_uint64 * 3)()

    def call(self, name, *arguments):
        return self.library[f"{self.prefix}_{name}"](self.kernel, *arguments)

    def launch(self, grid, *arguments, stream=0x77):
        return self.call("launch", ctypes.c_void_p(stream), grid and (ctypes.c_uint * 3)(*grid), *map(in_c, arguments))

    def check(self, *arguments):
        function = self.library[f"{self.prefix}_check"]
        function.restype = ctypes.c_char_p
        return function(*map(in_c, arguments))

    def variable(self, name, kind):
        return kind.in_dll(self.library, name)


def library_for(built, folder, stem="my-kernel"):
    for suffix, text in c_launcher.write(built, stem).items():
        (folder / (stem + suffix)).write_text(text, encoding="ascii")
    return Library(folder / f"{stem}.c")


def noted_map(request, address):
    array, size = request.array, request.array.dtype.itemsize
    element = getattr(cu.CUtensorMapDataType, abi.map_element(array.dtype, request.typed))
    words = [address, element, getattr(cu.CUtensorMapSwizzle, abi.map_swizzle(request.swizzle)), *array.shape[::-1]]
    words += [stride * size for stride in array.strides[-2::-1]] + [*request.box[::-1]]
    return struct.pack("<16Q", *words, *[0] * (16 - len(words)))


@tw.kernel(target="sm_90a", cluster=2, pdl=True)
def product(x, flag, out, count, factor, row):
    columns = tw.shared((64, 64), out.dtype)
    tw.copy(out.T, (0, 0), columns)
    for i in tw.tiles(count):
        tile = tw.load(x, (i * 64, 0), (64, 64))
        tw.store(out, (0, 0), (tw.dot(tile, columns.T) * factor).to(out.dtype))
        tw.store(row, (0,), flag.to(tw.int32))


def test_it_packs_what_python_packs(tmp_path):
    out, row = Array((64, 70), (1, 72), "float16", 0x9000, 0), Array((3,), (-3,), "int32", 0x5004, 0)
    built = product.compile(tw.spec((64, 64), tw.float16), True, out, 1, 1.0, row)
    c, compiled = library_for(built, tmp_path), built._program.compiled
    assert c.call("load") == 0 and c.variable("entry", ctypes.c_char * 256).value == b"product_kernel"
    assert len(compiled.tensor_maps) == 3 and c.variable("image", ctypes.c_char * 4).raw == built.cubin[:4]
    shapes, strides = [(64, 64), (1, 9), (5, 1), (0, 8), (1 << 31, 8)], [(72, 1), (3, 1), (-8, 1), (1 << 40, 1), (8, 2)]
    launches = 0
    for shape, steps, address in itertools.product(shapes, strides, [0x1000, 0x1008, 0]):
        arguments = [x := Array(shape, steps, "float16", address, 0), True, out, -(1 << 40), 0.1, row]
        if broken_promise(compiled.parameters[0], x) or not (address or x.is_empty):
            assert c.launch((4, 2, 1), *arguments) == INVALID_VALUE
            assert c.check(*arguments).startswith(b"argument 'x' does not suit the code; pass a float16 tensor")
            continue
        passed = [each if isinstance(each, Array) else Scalar(each) for each in arguments]
        expected = abi.entry_arguments(compiled, passed, noted_map, abi.pointer_bytes)
        c.variable("sizes", ctypes.c_int * len(expected))[:] = [*map(len, expected)]
        assert c.launch((4, 2, 1), *arguments) == 0 and c.check(*arguments) is None
        assert c.variable("values", ctypes.c_char * sum(map(len, expected))).raw == b"".join(expected)
        launches += 1
    noted = c.variable("launch", ctypes.c_uint64 * 9)
    assert launches > 20 and noted[:] == [launches, 4, 2, 1, built.threads, built.shared_bytes, 0x77, 2, 1]
    arguments[0] = Array((8, 8), (8, 1), "float16", 0x1000, 0)
    assert c.launch((4, 0, 1), *arguments) == c.launch(None, *arguments) == c.call("unload") == 0
    assert noted[:4] == [launches + 1, 2 * 60, 1, 1]


def test_blocks_that_wait_for_one_another_are_launched_cooperatively(tmp_path):
    def meet(counter):
        tw.grid_barrier(counter)

    counter = Array((1,), (1,), "int32", 0x1000, 0)
    c = library_for(tw.kernel(meet, target="sm_90a", cluster=2, pdl=True).compile(counter), tmp_path)
    assert c.call("load") == c.launch((4, 1, 1), counter) == 0
    assert c.variable("cooperative", ctypes.c_int).value == 1
    assert c.variable("launch", ctypes.c_uint64 * 9)[7:] == [2, 0]


def test_small_tensors_green_contexts_and_other_gpus(tmp_path):
    def relay(x, out):
        for i in tw.tiles(2):
            tw.store(out, (i * 16, 0), tw.load(x, (i * 16, 0), (16, 64)))

    small, large = (Array((2, 64), (stride, 1), "float16", 0x100000, 0) for stride in (65464, 65472))
    built = tw.kernel(relay, target="sm_120f").compile(small, large._replace(address=0x900000))
    c = library_for(built, tmp_path)
    c.variable("marks_large", ctypes.c_int).value, c.variable("green_sms", ctypes.c_int).value = 1, 16
    c.variable("sizes", ctypes.c_int * 2)[:] = [128, 128]
    assert c.call("load") == c.launch(None, small, large) == 0
    maps = c.variable("values", ctypes.c_uint64 * 16 * 2)
    assert [each[1] >> 21 for each in maps] == [0, 1] and c.variable("launch", ctypes.c_uint64 * 2)[1] == 16 * 3

    check = c.library.my_kernel_check_device
    check.restype = ctypes.c_char_p
    for card in (9, 0), (12, 0), (12, 1), (13, 0):
        c.variable("card", ctypes.c_int * 2)[:] = card
        assert check(0) is None if card[0] == 12 else b"built for sm_120f, which this GPU cannot run" in check(0)
    c.variable("card", ctypes.c_int * 3)[:] = 12, 1, built.shared_bytes - 1
    assert f"needs {built.shared_bytes} bytes of shared memory" in check(0).decode()


def test_names_stay_text(tmp_path):
    def copy(first, second, third):
        tw.store(second, (0,), tw.load(first, (0,), (8,)))

    vector, hostile = tw.spec(8, tw.int8), '*/ "); ??/\n#error \\ $x %s \u00e9'
    text = tw.kernel(copy, target="sm_80").compile(vector, vector, 1).ir()
    text = text.replace('"first"', '"' + "".join(f"\\{byte:02X}" for byte in hostile.encode()) + '"')
    c = library_for(
        tw.compile_ir(text.replace('"second"', '"a-b"').replace('"third"', '"a.b"'), target="sm_80"), tmp_path
    )
    good = vector._replace(address=0x1000)
    assert c.check(vector, good, 1).decode().startswith(f"argument '{hostile}' does not suit")
    c.variable("refuses_cubins", ctypes.c_int).value = 1  # as a later GPU does
    assert c.call("load") == 0 and c.variable("image", ctypes.c_char * 2).raw == b"//"
    assert [c.launch(grid, good, good, 1) for grid in (None, (1, 1, 1))] == [INVALID_VALUE, 0]


def test_a_kernel_with_no_parameters(tmp_path):
    def nothing():
        pass

    c = library_for(tw.kernel(nothing, target="sm_90a").compile(), tmp_path)
    assert c.call("load") == c.launch((3, 1, 1)) == 0 and c.variable("launch", ctypes.c_uint64 * 2)[:] == [1, 3]


def emit(pytestconfig, *options):
    matrices = [f"--arg={name}=f16[512,512]" for name in "abc"]
    return ["compile", str(pytestconfig.rootpath / "examples" / "matmul.py"), *matrices, "--emit=c", *map(str, options)]


def test_the_command_writes_a_header_that_suits_c_plus_plus(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for options in [], ["-o", tmp_path / "1st.c"], ["-o", tmp_path / 'a"b.c']:
        result = CliRunner().invoke(main, emit(pytestconfig, *options))
        assert result.exit_code == 2 and "give -o NAME.c" in result.stderr
    assert CliRunner().invoke(main, emit(pytestconfig, "--target=sm_90a", "-o", tmp_path / "gemm.h")).exit_code == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == ["gemm.c", "gemm.h"]
    include = pathfinder.find_nvidia_header_directory("cudart")
    subprocess.run(["g++", *STRICT, "-isystem", include, "-fsyntax-only", "-x", "c++", tmp_path / "gemm.h"], check=True)


@pytest.mark.gpu
def test_on_a_gpu(pytestconfig, tmp_path):
    a, b = (torch.randint(-2, 3, (rows, 200), device="cuda").half() for rows in (300, 136))
    out = torch.zeros(300, 136, dtype=torch.float16, device="cuda")
    subprocess.run([sys.executable, "-m", "tilewright.cli", *emit(pytestconfig, "-o", tmp_path / "gemm.c")], check=True)
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    c = Library(tmp_path / "gemm.c", stand_in=False)
    assert c.call("load") == 0
    assert c.launch(None, *(describe_array("", each) for each in (a, b, out)), stream=0) == 0
    assert torch.equal(out.float(), a.float() @ b.float().T) and c.call("unload") == 0
