"""A launch that follows another of the same form skips the checks. It must still do, and refuse, all the same."""

import enum

import numpy as np
import pytest
import torch

import tilewright as tw


@tw.kernel(warps=1)
def shift(x, out, by=1, COUNT: tw.Const = 32):
    tw.store(out, (0,), tw.load(x, (0,), (COUNT,)) + by)


@pytest.fixture(autouse=True)
def simulated():
    with tw.simulate():
        yield


@pytest.fixture(params=[np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def memory(request):
    """Rows of 32 elements, on which a first launch has been made."""
    rows = request.param(np.arange(256, dtype=np.int64)).reshape(8, 32)
    shift[1](rows[0], rows[1], 32)
    return rows


def test_other_addresses_and_numbers_reach_the_kernel(memory):
    shift[1](memory[5], memory[2], -7)
    assert memory[1].tolist() == list(range(32, 64)) and memory[2].tolist() == list(range(153, 185))


def test_another_alignment_gets_other_code(memory):
    shift[1](memory.reshape(-1)[1:33], memory[4], 32)  # the simulator would report an unaligned vector
    assert memory[4].tolist() == list(range(33, 65))


def test_an_overlap_is_still_refused(memory):
    for start in (2, 30, 62):
        with pytest.raises(ValueError, match="argument 'out' is written, and shares elements with argument 'x'"):
            shift[1](memory[1], memory.reshape(-1)[start : start + 32], 32)


def test_one_array_for_both_and_then_two_again(memory):
    shift[1](memory[2], memory[2], 32)
    shift[1](memory[2], memory[7], 32)
    assert memory[2].tolist() == list(range(96, 128)) and memory[7].tolist() == list(range(128, 160))


def test_a_number_out_of_range_is_still_refused(memory):
    for number, text in (2**63, "the number 9223372036854775808"), (10**5000, "a number of over 128 bits"):
        with pytest.raises(ValueError, match=f"argument 'by' is {text}, which int64 cannot hold"):
            shift[1](memory[0], memory[1], number)


def test_a_constant_is_no_mere_number(memory):
    for count in (4, 8, 4):
        memory[3] = 0
        shift[1](memory[0], memory[3], COUNT=count)
        assert memory[3].tolist() == [*range(1, count + 1), *[0] * (32 - count)]


def test_keywords_in_another_order(memory):
    shift[1](x=memory[0], out=memory[3])
    shift[1](out=memory[0], x=memory[3])
    assert memory[0].tolist() == list(range(2, 34))


def test_numbers_of_other_types(memory):
    by = enum.IntEnum("By", {"FIVE": 5, "SIX": 6})
    for row, number in enumerate([by.FIVE, by.FIVE, by.SIX, np.int32(7), np.int32(8), True], start=2):
        shift[1](memory[0], memory[row], number)
    assert memory[2:, 0].tolist() == [5, 5, 6, 7, 8, 1]


def test_a_tensor_whose_storage_has_changed():
    x, out = torch.arange(32), torch.zeros(32, dtype=torch.int64)
    shift[1](x, out)
    x.set_(torch.arange(100, 132))
    shift[1](x, out)
    assert out.tolist() == list(range(101, 133))
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="argument 'x' has no memory, as after its storage was freed"):
        shift[1](x, out)


def test_a_default_tensor_is_looked_at_each_time():
    table = torch.zeros(4)

    @tw.kernel(warps=1)
    def fetch(out, x=table):
        tw.store(out, (0,), tw.load(x, (0,), (4,)))

    fetch[1](out := torch.ones(4))
    table.set_(torch.full((4,), 3.0))
    fetch[1](out)
    assert out.tolist() == [3.0] * 4


def test_a_negated_view_is_not_taken_for_its_memory():
    numbers, out = torch.ones(32, dtype=torch.complex64) * 1j, torch.zeros(32)
    shift[1](numbers.imag, out)
    with pytest.raises(ValueError, match="argument 'x' is a negated view"):
        shift[1](numbers.conj().imag, out)


def test_a_grid_that_only_equals_an_earlier_one_is_still_refused(memory):
    with pytest.raises(TypeError, match=r"the grid is 1\.0"):
        shift[1.0](memory[0], memory[1], 32)
