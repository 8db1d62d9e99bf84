"""Runs a kernel for a named target."""

import pytest

GPU_TARGETS = ("sm_80", "sm_89", "sm_90a")  # what an H100 can run


@pytest.fixture
def launch(backend, request):
    """Launches `kernel` for `target`, and gives what was built."""

    def launch_for(target, kernel, grid, *args, **constants):
        if request.node.get_closest_marker("gpu") and target not in GPU_TARGETS:
            pytest.skip(f"{target} runs only in the simulator")
        built = kernel.options(target=target).compile(*args, **constants)
        assert built.cubin
        backend.launch(built[grid] if grid else built, *args)
        return built

    return launch_for
