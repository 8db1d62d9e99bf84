"""Fixtures that let a numerical test be written once and run on both back ends, and that check errors."""

import linecache

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import tilewright as tw
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.arrays.nesting import leaves


class Simulator:
    def launch(self, launcher, *args, **kwargs):
        """Calls `launcher`, such as `kernel[grid]`, on NumPy arrays, which it updates in place."""
        with tw.simulate():
            launcher(*args, **kwargs)


class Gpu:
    def launch(self, launcher, *args, **kwargs):
        """Copies the arrays to the GPU and back, keeping their strides, their alignment and what they share."""
        import torch

        arrays = [arg for arg in leaves((*args, *kwargs.values())) if isinstance(arg, np.ndarray) and arg.size]
        mirrors = []
        for low, high in _merged(byte_bounds(array) for array in arrays):
            host = torch.from_numpy(Array((high - low,), (1,), "uint8", low, -1).as_numpy())
            padded = torch.zeros(tw.cdiv(low % 16 + high - low, 16) * 16, dtype=torch.uint8, device="cuda")
            padded[low % 16 :][: high - low] = host
            mirrors.append((low, high, host, padded))

        def moved(arg):
            if type(arg) in (list, tuple):
                return type(arg)(map(moved, arg))
            if not isinstance(arg, np.ndarray):
                return arg
            if not arg.ndim:
                return moved(arg[None])[0]
            array = describe_array("an argument", arg)
            dtype = getattr(torch, array.dtype_name)
            if not arg.size:
                return torch.empty(arg.shape, dtype=dtype, device="cuda")
            low, _, _, padded = next(mirror for mirror in mirrors if mirror[0] <= array.address < mirror[1])
            offset = array.address - low + low % 16
            if min(array.strides) < 0:  # torch has no such tensors
                return array._replace(address=padded.data_ptr() + offset, device=padded.get_device())
            return padded.view(dtype).as_strided(array.shape, array.strides, offset // arg.itemsize)

        launcher(*map(moved, args), **{name: moved(arg) for name, arg in kwargs.items()})
        torch.cuda.synchronize()  # with no array to copy back, a fault or a print would fall to the next test
        for low, high, host, padded in mirrors:
            host.copy_(padded[low % 16 :][: high - low])


def _merged(spans):
    merged = []
    for low, high in sorted(spans):
        if merged and low < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    return merged


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return Simulator() if request.param == "sim" else Gpu()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def refusal():
    """Compiles a faulty kernel, checks that the error names the line marked `# here`, and gives its text."""

    def compile_faulty(kernel, *args, **kwargs):
        with pytest.raises(tw.CompileError) as caught:
            kernel.options(target="sm_90a").compile(*args, **kwargs)
        error = caught.value
        assert linecache.getline(error.where.file, error.where.line).rstrip().endswith("# here"), str(error)
        assert str(error).startswith(f"{error.where.file}:{error.where.line}:")
        assert error.cause and error.remedy
        return f"{error.summary} | {error.cause} | {error.remedy}"

    return compile_faulty
