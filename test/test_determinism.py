"""The same source gives the same bytes, whatever the process, its hash seed and what it compiled before."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PAIRS = [
    ("matmul", "sm_80"),
    ("matmul", "sm_90a"),
    ("matmul_roles", "sm_100a"),
    ("gather_rows", "sm_120a"),
    ("fp8_gemm_cluster", "sm_90a"),
    ("two_groups", "sm_89"),
    ("uneven_slots", "sm_90a"),
    ("around_the_roles", "sm_80"),
    ("paired_dot", "sm_100a"),
]

# The ballast moves every later object, and so changes the order of any set that is hashed by address.
SCRIPT = """
import json, sys
ballast = [[None] * (size % 97) for size in range(int(sys.argv[3]))][::3]
sys.path.append(sys.argv[1])
from workloads import WORKLOADS
built = {f"{name} {target}": WORKLOADS[name].compile(target) for name, target in json.loads(sys.argv[2])}
json.dump({key: [each.ptx, each._program.compiled.explanation] for key, each in built.items()}, sys.stdout)
"""


def compiled(pairs, seed):
    command = [sys.executable, "-c", SCRIPT, str(Path(__file__).parent / "faults"), json.dumps(pairs), str(seed * 1009)]
    environment = os.environ | {"PYTHONHASHSEED": str(seed)}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("some", [PAIRS[:3], pytest.param(PAIRS[3:], marks=pytest.mark.slow)], ids=["matmuls", "rest"])
def test_ptx_and_explanations_are_byte_identical(some):
    first = compiled(some, 0)
    assert len({ptx for ptx, _ in first.values()}) == len(some)
    for seed, pairs in ((1, some[::-1]), (42, some[1::2] + some[::2])):
        again = compiled(pairs, seed)
        assert [key for key in first if again[key] != first[key]] == []
