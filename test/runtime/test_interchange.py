"""Arrays that are known only through DLPack or `__cuda_array_interface__`."""

import gc
import importlib.util
import os
import subprocess
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cuda.bindings import driver as cu

import tilewright as tw
from tilewright.runtime.arrays import interchange
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright_dialect.dtypes import DTYPES


def double(x, out):
    for i in tw.tiles(tw.cdiv(len(x), 256)):
        tw.store(out, (i * 256,), tw.load(x, (i * 256,), (256,)) * 2)


class Exported:
    """Shows only the DLPack side of an array, perhaps as if it were on a GPU, and notes the streams it is given."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(**options)


class ExportedTheOldWay(Exported):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def with_interface(address=0x1000, **changes):
    interface = {"shape": (10,), "typestr": "<f4", "data": (address, False), "version": 3}
    return SimpleNamespace(__cuda_array_interface__=interface | changes)


@pytest.mark.parametrize("wrapper", [Exported, ExportedTheOldWay])
def test_dlpack_describes_what_torch_does(wrapper):
    for name in DTYPES:
        tensor = torch.zeros(4, 6, 8, dtype=getattr(torch, name)).permute(2, 0, 1)[1::2, :, 3:]
        assert describe_array("x", wrapper(tensor)) == describe_array("x", tensor)


def test_a_dlpack_array_is_launched_and_let_go():
    x, out = np.arange(300, dtype=np.int32), np.zeros(600, np.int32)
    with tw.simulate():
        tw.kernel(double)(Exported(x), Exported(out[::-2]))
    assert (out[::-2] == 2 * x).all() and not out[::2].any()
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


def test_the_interface_gives_the_layout_and_the_driver_the_gpu(fake):
    columns = with_interface(shape=(3, 5), strides=(2, 16), typestr="<u2", data=(0x1000, True))
    assert describe_array("x", columns) == ((3, 5), (1, 8), "uint16", 0x1000, 1, False, None)
    assert describe_array("x", with_interface(shape=(0, 2), typestr="|b1", data=(0, False)))[:3] == (
        (0, 2),
        (2, 1),
        "bool",
    )


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (Exported(np.broadcast_to(np.float32(0), (1,)), (2, 1)), "is read-only"),
        (Exported(np.zeros(4, complex), (2, 1)), "has dtype complex128"),
        (Exported(np.zeros((), np.float32), (2, 1)), "has rank 0"),
        (Exported(np.zeros(4, np.float32)), "is on the CPU"),
        (Exported(np.zeros(4, np.float32), (10, 0)), "neither the CPU nor an NVIDIA GPU"),
        (Exported(torch.zeros(4, requires_grad=True)), "does not share its memory"),
        (Exported(SimpleNamespace(__dlpack__=lambda **_: "no capsule")), "does not share its memory"),
        (with_interface(0x2000, typestr=">f4"), "has dtype >f4"),
        (with_interface(0x2000, strides=(6,)), "its strides are not whole elements"),
        (with_interface(0x2000, mask=1), "it has a mask"),
        (with_interface(0x2000, stream=0), "which the protocol forbids"),
        (with_interface(0x1004), "shares elements with argument 'x'"),
        (SimpleNamespace(__cuda_array_interface__={}), "KeyError: 'data'"),
    ],
)
def test_faulty_arrays(fake, out, message):
    with pytest.raises((TypeError, ValueError), match=f"argument 'out' .*{message}"):
        tw.kernel(double)(with_interface(), out)


def test_a_named_stream_is_waited_for_and_then_waits(fake):
    kernel = tw.kernel(double, stream=0x77)
    kernel(with_interface(stream=0x55), with_interface(0x2000, stream=0x55))
    assert fake.waits == [(0x77, 0x55, 0), (0x55, 0x77, 1)]
    kernel(with_interface(stream=0x77), with_interface(0x2000, stream=0x77))
    kernel.options(stream=0)(with_interface(stream=1), with_interface(0x2000, stream=1))
    fake.capture = 1
    kernel(with_interface(stream=0x55), with_interface(0x2000, stream=0x55))
    assert len(fake.waits) == 2 and [launch.places for launch in fake.launches] == [(1, 1)] * 4


@pytest.mark.parametrize("kind", ["built", "tuned"])
def test_built_and_tuned_kernels_keep_the_same_rules(fake, monkeypatch, kind):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0})
    memory, kernel = np.zeros((2, 16), np.float32), tw.kernel(double, stream=0x77)
    x, out = (with_interface(row.ctypes.data, stream=0x55) for row in memory)
    launcher = kernel.compile(x, out) if kind == "built" else tw.autotune([{}], progress=False)(kernel)
    launcher(x, out)
    assert fake.waits[0] == (0x77, 0x55, 0) and fake.waits[-1] == (0x55, 0x77, len(fake.launches))
    fake.waits, fake.launches = [], []
    launcher(x, out)
    assert fake.waits == [(0x77, 0x55, 0), (0x55, 0x77, 1)]


@pytest.mark.parametrize(("stream", "passed"), [(None, 0x100), (0, 1)])
def test_dlpack_is_given_the_stream_and_its_array_outlives_the_launch(fake, stream, passed):
    has_ended = threading.Event()
    fake.cuEventSynchronize = lambda event: (has_ended.wait(60) and cu.CUresult.CUDA_SUCCESS,)
    x, out = (Exported(np.zeros(8, np.float32), (2, 0)) for _ in range(2))
    tw.kernel(double, stream=stream)(x, out)
    reference, streams = weakref.ref(x.array), x.streams
    del x
    gc.collect()
    was_kept = reference() is not None
    has_ended.set()
    interchange._keeper.submit(gc.collect).result()
    assert streams[-1] == passed and was_kept and reference() is None


def test_no_stream_is_made_to_wait_during_a_capture(fake):
    fake.capture = 1
    x, out = (Exported(np.zeros(8, np.float32), (2, 0)) for _ in range(2))
    tw.kernel(double)(x, out)
    assert set(x.streams + out.streams) == {-1} and len(fake.launches) == 1


def test_a_library_that_takes_minus_one_for_a_handle():
    class Strict(Exported):
        def __dlpack__(self, *, stream=None, **options):
            if stream == -1:
                raise RuntimeError("CUDA_ERROR_INVALID_HANDLE")
            return super().__dlpack__(stream=stream, **options)

    assert describe_array("x", Strict(np.zeros(8, np.float32), (2, 0))).shape == (8,)


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["both", "__cuda_array_interface__"])
def test_cupy_on_a_stream_of_its_own(protocol):
    cupy, kernel = pytest.importorskip("cupy"), tw.kernel(double)

    def shown(array):
        return array if protocol == "both" else SimpleNamespace(**{protocol: getattr(array, protocol)})

    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.zeros(1 << 20, "int32"), cupy.zeros(1 << 20, "int32")
        for value in 1, 21:  # the first round compiles everything
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(100_000_000)
            x.fill(value)
            kernel(shown(x), shown(out))
            assert int(out.min()) == int(out.max()) == 2 * value


WITH_JAX = """
import jax, jax.numpy as jnp, pytest, torch, tilewright as tw
from jax.experimental.buffer_callback import buffer_callback

@tw.kernel
def double(x, out):
    tw.store(out, (0,), tw.load(x, (0,), (128,)) * 2)

@jax.jit
def doubled(x):
    def launch(context, out, x):
        double.options(stream=context.stream)[1](x, out)

    return buffer_callback(launch, jax.ShapeDtypeStruct(x.shape, x.dtype))(x + 1) + 1

for name in "float32", "bfloat16":
    x, out = jnp.arange(100, dtype=name), torch.zeros(100, dtype=getattr(torch, name), device="cuda")
    double[1](x + 1, out)
    assert out.tolist() == list(range(2, 202, 2))
    with pytest.raises(ValueError, match="argument 'out' is read-only"):
        double[1](out, x)
    assert doubled(x).tolist() == list(range(3, 203, 2))
"""


@pytest.mark.gpu
def test_jax_outside_and_inside_jit(tmp_path):
    """In a process of its own, since JAX starts threads and other tests fork."""
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs JAX")
    (script := tmp_path / "with_jax.py").write_text(WITH_JAX)
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([sys.executable, script], env=environment, check=True, timeout=120)
