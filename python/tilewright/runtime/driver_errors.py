"""What to do about each status that the CUDA driver can give. Names are `CUresult`'s, less `CUDA_ERROR_`."""

from typing import NamedTuple

_FAULTS = (
    "HARDWARE_STACK_ERROR",
    "ILLEGAL_ADDRESS",
    "ILLEGAL_INSTRUCTION",
    "INVALID_ADDRESS_SPACE",
    "INVALID_PC",
    "LAUNCH_FAILED",
    "LAUNCH_TIMEOUT",
    "MISALIGNED_ADDRESS",
    "TENSOR_MEMORY_LEAK",
)
_REMEDIES = {
    _FAULTS: "The fault may be that of an earlier launch; run the kernels under tw.simulate() to find it",
    ("ASSERT",): "An assertion failed in an earlier launch, whose message is on standard error; restart the process",
    ("OUT_OF_MEMORY",): "Free some of the GPU's memory, as with torch.cuda.empty_cache()",
    ("NOT_INITIALIZED",): "A forked process cannot use its parent's GPU; start it with multiprocessing's 'spawn'",
    ("NO_DEVICE",): "Check nvidia-smi and CUDA_VISIBLE_DEVICES; in a container, pass --gpus",
    ("STUB_LIBRARY",): "The libcuda that was loaded is the toolkit's stub; take its folder off LD_LIBRARY_PATH",
    ("SYSTEM_DRIVER_MISMATCH", "COMPAT_NOT_SUPPORTED_ON_DEVICE"): (
        "libcuda does not match the driver's kernel module; reboot after an upgrade, or remove the cuda-compat package"
    ),
    ("DEVICE_UNAVAILABLE",): "Another process may hold the GPU in exclusive mode; nvidia-smi shows which",
    ("NO_BINARY_FOR_GPU",): "The code is for another GPU; compile it for the target that `tilewright doctor` names",
    ("UNSUPPORTED_PTX_VERSION", "INVALID_IMAGE", "INVALID_PTX"): (
        "The driver may be older than the code; `tilewright doctor` gives the versions"
    ),
    ("JIT_COMPILER_NOT_FOUND", "JIT_COMPILATION_DISABLED"): (
        "The driver will not assemble PTX here; compile the kernel for the target that `tilewright doctor` names"
    ),
    ("LAUNCH_OUT_OF_RESOURCES",): "A block needs more registers or threads than an SM has; use fewer warps",
    ("COOPERATIVE_LAUNCH_TOO_LARGE",): (
        "The blocks wait for one another, and the stream's SMs cannot hold them all; use tw.tiles, and give no grid"
    ),
    ("INVALID_CLUSTER_SIZE",): "The stream's SMs cannot hold such a cluster; use a smaller one",
    ("ECC_UNCORRECTABLE",): "The GPU's memory has failed; nvidia-smi -q says more",
}
_IN_A_CAPTURE = (
    "A CUDA graph's capture forbids this, or has already failed; launch once before the capture, and inside it use "
    "only the capturing stream"
)
_OTHERWISE = "`tilewright doctor` checks the driver and the GPU"


class Failure(NamedTuple):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


NO_DRIVER = Failure("no CUDA driver was found", "Install version 580 or later, or use tw.simulate() to run on the CPU")
FORKED = Failure("this process was forked after its parent had started CUDA", _REMEDIES["NOT_INITIALIZED",])


def is_fault(status: str) -> bool:
    """Whether a kernel did something wrong as it ran."""
    return status.removeprefix("CUDA_ERROR_") in _FAULTS


def remedy_for(status: str) -> str:
    name = status.removeprefix("CUDA_ERROR_")
    if "CAPTURE" in name:
        return _IN_A_CAPTURE
    return next((remedy for names, remedy in _REMEDIES.items() if name in names), _OTHERWISE)
