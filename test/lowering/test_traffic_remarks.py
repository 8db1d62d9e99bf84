"""What `explain()` says an access will cost is what the simulator counts."""

import re

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(warps=4)
def strip(x, out, WIDTH: tw.Const):
    tw.store(out, (0, 0), tw.load(x, (0, 0), (1024 // WIDTH, WIDTH)) * 2)


@tw.kernel(warps=4)
def column_of_a_buffer(x, out, WIDTH: tw.Const):
    buffer = tw.shared((1024, WIDTH), x.dtype)
    tw.copy(x, (0, 0), buffer)
    tw.store(out, (0, 0), tw.load(buffer, (0, 0), (1024, 1)))


def predicted_and_counted(kernel, width, space, remark):
    x, out = np.ones((2, 1024, 32), np.float32)
    with tw.simulate(count_traffic=True) as simulation:
        kernel[1](x, out, width)
        found = re.search(rf"{remark}.*likely cost: (\d+) times.*\n +remedy", kernel.compile(x, out, width).explain())
    loads = [each for each in simulation.reports[0].traffic if each.space == space and each.opcode.startswith("ld")]
    return int(found[1]) if found else 1, sum(each.transactions for each in loads) / sum(each.ideal for each in loads)


@pytest.mark.parametrize(("width", "waste"), [(1, 8), (2, 4), (32, 1)])
def test_a_narrow_strip_is_uncoalesced(width, waste):
    assert predicted_and_counted(strip, width, "global", "uncoalesced access to 'x'") == (waste, waste)


def test_a_column_of_a_buffer_has_bank_conflicts():
    predicted, counted = predicted_and_counted(column_of_a_buffer, 4, "shared", "bank conflicts")
    assert predicted == counted > 2
