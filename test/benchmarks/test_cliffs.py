"""No silent cliff: each kernel of the benchmark is right, and moves memory well or is told why not."""

import pytest
from benchmarks.kernels.catalogue import matching
from benchmarks.kernels.cliffs import Cliff, Profile, profile

from tilewright.sim import Traffic

# The awkward shapes hold most risks. These kernels' friendly ones compile to other code with risks of its own.
CASES = matching("/awkward", "add_transposed", "causal_conv1d")
ADVICE = "; likely cost: much\n    remedy: mend it\n"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_it_is_right_and_has_no_silent_cliff(case):
    assert [str(cliff) for cliff in profile(case).cliffs() if not cliff.is_named] == []


@pytest.mark.parametrize(
    ("space", "remarks", "is_named"),
    [
        ("global", "  none\n", False),
        ("global", "  k.py:7: uncoalesced\n", False),
        ("global", f"  k.py:70: uncoalesced{ADVICE}", False),
        ("global", f"  k.py:7: uncoalesced{ADVICE}", True),
        ("shared", f"  k.py:7: uncoalesced{ADVICE}  k.py:8: bank conflicts in shared memory{ADVICE}", False),
        ("shared", f"  k.py:7: bank conflicts in shared memory{ADVICE}", True),
        ("local", f"  k.py:7: uncoalesced{ADVICE}", False),
    ],
)
def test_a_cliff_is_named_by_advice_on_its_line_and_about_its_memory(space, remarks, is_named):
    traffic = Traffic(1, "ld", "/a/k.py:7, called from /a/k.py:9", space, 1, 64, 16, 2)
    found = Profile((traffic,), f"kernel k\n\nslow paths:\n{remarks}", tensor_bytes=64).cliffs()
    assert found == [Cliff("k.py:7", space, 16, 2, is_named)]


def test_waste_that_is_slight_beside_the_tensors_is_no_cliff():
    assert Profile((Traffic(1, "ld", "k.py:7", "global", 1, 64, 16, 2),), "", tensor_bytes=1 << 20).cliffs() == []
