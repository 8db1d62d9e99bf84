"""The simulator against a Hopper card, for each instruction family that the card has."""

import json

import numpy as np
import pytest
from families.case import digest
from sim_families import CASES, RECORD

from tilewright import sim

DIGESTS = json.loads(RECORD.read_text())


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.tolerance])
def test_gives_the_bits_recorded_on_hardware(name):
    out = CASES[name].run(sim.run)
    assert out.any()
    assert digest(out) == DIGESTS[name]


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_card(name):
    from tilewright.cli.check_gpu import run_on_gpu
    from tilewright.runtime import driver

    if driver.device(0).capability != (9, 0):
        pytest.skip("these programs are written for sm_90a")
    case = CASES[name]
    for (row, _), simulated, real in zip(case.rows, case.run(sim.run), case.run(run_on_gpu), strict=True):
        if case.tolerance:
            simulated, real = simulated.view(np.float32), real.view(np.float32)
            np.testing.assert_allclose(simulated, real, rtol=case.tolerance, atol=case.tolerance, err_msg=row)
        else:
            np.testing.assert_array_equal(simulated, real, err_msg=row)
