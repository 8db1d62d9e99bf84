"""Each GPU gets its target, and code goes only to the GPUs that can run it."""

import os
import warnings

import pytest
import torch

import tilewright as tw
from tilewright.runtime import assembler, devices, driver
from tilewright.runtime.arrays.arguments import Array
from tilewright_dialect.targets import TARGETS

VECTOR = Array((10,), (1,), "float32", 0x1000, 0)
KIB = 1024


def clear(x):
    tw.store(x, (0,), 0.0)


@pytest.fixture
def card(fake, monkeypatch):
    """Sets the stand-in's compute capability. What it loads then ends with the architecture that `ptxas` was given."""
    monkeypatch.setattr(
        assembler,
        "assemble",
        lambda ptx, architecture, *_: assembler.Assembly(f"{ptx}{architecture}".encode(), 0, 0),
    )
    return lambda major, minor, kib=227: fake.attributes.update(MAJOR=major, MINOR=minor, OPTIN=kib * KIB)


def assembled_for(launch):
    return "the driver" if launch.ptx.endswith("\0") else launch.ptx.rpartition("\n")[2]


@pytest.mark.parametrize(
    ("capability", "name", "kib"),
    [
        ((8, 0), "sm_80", 163),
        ((8, 6), "sm_86", 99),
        ((8, 7), "sm_87", 163),
        ((8, 9), "sm_89", 99),
        ((9, 0), "sm_90a", 227),
        ((10, 0), "sm_100a", 227),
        ((10, 3), "sm_100f", 227),
        ((11, 0), "sm_110f", 227),
        ((12, 0), "sm_120a", 99),
        ((12, 1), "sm_120f", 99),
    ],
)
def test_a_known_gpu_gets_its_target_in_silence(card, capability, name, kib):
    card(*capability, kib)
    with warnings.catch_warnings(action="error"):
        target = devices.destination({"x": VECTOR}).target
    assert target is TARGETS[name] and target.shared_bytes == kib * KIB


@pytest.mark.parametrize(
    ("capability", "kib", "name", "architecture"),
    [((8, 8), 99, "sm_86", "the driver"), ((10, 7), 227, "sm_100f", "sm_100f"), ((13, 0), 227, "sm_89", "the driver")],
)
def test_an_unknown_gpu_gets_a_warning_and_code_that_it_can_run(fake, card, capability, kib, name, architecture):
    card(*capability, kib)
    with pytest.warns(RuntimeWarning, match="GPU 0 is an sm_{}{}, which .* compiled for {},".format(*capability, name)):
        tw.kernel(clear)[1](VECTOR)
    assert f".target {name}\n" in fake.launches[0].ptx and assembled_for(fake.launches[0]) == architecture


def test_a_gpu_before_ampere_is_refused(card):
    card(7, 5, 64)
    with pytest.raises(RuntimeError, match="GPU 0 is an sm_75; kernels need sm_80 or later"):
        tw.kernel(clear)[1](VECTOR)


@pytest.mark.parametrize(
    ("target", "capability", "fresh", "saved"),
    [
        ("sm_86", (8, 6), "sm_86", "sm_86"),
        ("sm_80", (8, 7), "sm_87", "the driver"),
        ("sm_89", (12, 1), "sm_121", "the driver"),
        ("sm_100f", (10, 0), "sm_100f", "sm_100f"),
        ("sm_120f", (12, 1), "sm_120f", "sm_120f"),
    ],
)
def test_code_for_another_target_that_the_gpu_can_run(fake, card, tmp_path, target, capability, fresh, saved):
    card(*capability)
    built = tw.kernel(clear, target=target).compile(VECTOR)
    built.save(tmp_path / "clear.twk")
    for each in built, tw.Built.load(tmp_path / "clear.twk"):
        each[1](VECTOR)
    assert list(map(assembled_for, fake.launches)) == [fresh, saved]


@pytest.mark.parametrize(
    ("target", "capability", "better"),
    [
        ("sm_86", (8, 0), "sm_80"),
        ("sm_90a", (10, 0), "sm_100a"),
        ("sm_100a", (10, 3), "sm_100f"),
        ("sm_100f", (11, 0), "sm_110f"),
        ("sm_110f", (12, 0), "sm_120a"),
    ],
)
def test_code_that_the_gpu_cannot_run_is_refused_by_name(fake, card, target, capability, better):
    card(*capability)
    message = "clear was built for {}, and GPU 0 is an sm_{}{}; compile it for {},".format(target, *capability, better)
    with pytest.raises(ValueError, match=message):
        tw.kernel(clear, target=target)[1](VECTOR)
    assert not fake.modules


def test_a_gpus_own_name_leads_to_its_target():
    with pytest.raises(ValueError, match="target='sm_103a' is not a known target; for that GPU choose 'sm_100f'"):
        tw.kernel(clear, target="sm_103a")


@pytest.mark.parametrize("starter", ["tilewright", "torch"])
def test_a_forked_child_never_calls_the_driver_that_its_parent_started(fake, monkeypatch, starter):
    if starter == "torch":
        monkeypatch.setattr(torch._C, "_cuda_isInBadFork", lambda: True, raising=False)
    else:
        assert driver.start_failure() is None
        monkeypatch.setattr(os, "getpid", lambda parent=os.getpid(): parent + 1)  # noqa: B008
    monkeypatch.setattr(driver, "cu", None)
    assert devices.default_target({}).name == "sm_90a"
    with pytest.raises(RuntimeError, match=r"no GPU 0: this process was forked .* 'spawn'"):
        devices.destination({"x": VECTOR})
