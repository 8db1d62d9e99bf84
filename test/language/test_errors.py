"""A faulty kernel gets an error at the line marked `# here`, with a cause and a remedy."""

import numpy as np
import pytest
import torch

import tilewright as tw

MATRIX = tw.spec((64, 64), tw.float32)
HOST_STATE = [0]
FAULTS = []


def refused(message):
    """Registers a kernel of a float32 matrix and an integer, whose error must contain `message`."""

    def register(function):
        FAULTS.append(pytest.param(function, message, id=function.__name__))
        return function

    return register


@refused("name 'missing' is not defined")
def unknown_name(t, n):
    tw.store(t, (0, 0), missing)  # noqa: F821  # here


@refused("evaluating this raised ZeroDivisionError | integer division or modulo by zero")
def fault_in_constants(t, n):
    tw.zeros((8 // 0,))  # here


@refused("there is no tw.program_id | the language has no such name | use tw.block_id(axis)")
def unknown_function(t, n):
    tw.program_id(0)  # here


@refused("the arguments do not fit tw.load | got an unexpected keyword argument 'boundary_check' | leave it out")
def unknown_keyword(t, n):
    tw.load(t, (0, 0), (8, 8), boundary_check=(0, 1))  # here


@refused("`try` is not supported in a kernel")
def exception_handler(t, n):
    try:  # here
        tw.clear(t)
    finally:
        pass


@refused("a loop's `else` is not supported")
def loop_else(t, n):
    for i in range(n):  # here
        if i == 3:
            break
    else:
        tw.clear(t)


@refused("a kernel cannot return a value")
def returns_a_value(t, n):
    return n  # here


@refused("static assertion failed: the rank is 2")
def static_assertion(t, n):
    tw.static_assert(t.ndim == 3, f"the rank is {t.ndim}")  # here


@refused("an asserted condition must be known at compile time | it is a bool scalar")
def assertion_at_run_time(t, n):
    assert n > 0  # here


@refused("the kernel raises ValueError('no')")
def raises(t, n):
    raise ValueError("no")  # here


@refused("a kernel cannot change 'HOST_STATE'")
def changes_a_global(t, n):
    HOST_STATE[0] += 1  # here


@refused("a tile's extent must be known at compile time | it is an int64 scalar")
def shape_at_run_time(t, n):
    tw.load(t, (0, 0), (n, 8))  # here


@refused("a tile's extent must be an integer | it is the float 4.0")
def fractional_shape(t, n):
    tw.zeros((8 / 2,))  # here


@refused("a tile cannot have shape (1024, 1024) | the limits are 5 axes and 262144 elements")
def huge_tile(t, n):
    tw.zeros((1024, 1024))  # here


@refused("these shapes do not broadcast | they are (8, 4) and (8,)")
def mismatched_shapes(t, n):
    tw.zeros((8, 4)) + tw.zeros((8,))  # here


@refused("the value does not have the tensor's type | it is a 4 x 4 float16 tile, for a 2-D float32 tensor")
def store_does_not_convert(t, n):
    tw.store(t, (0, 0), tw.zeros((4, 4), tw.float16))  # here


@refused("300 is not a value of int8")
def literal_out_of_range(t, n):
    tw.full((4,), 300, tw.int8)  # here


@refused("float8_e5m2 and float32 have no common type | FP8 is never promoted")
def fp8_arithmetic(t, n):
    tw.zeros((4,), tw.float8_e5m2) * tw.zeros((4,))  # here


@refused("the access does not match the tensor's rank | a 2-D float32 tensor is given 1 coordinates")
def too_few_coordinates(t, n):
    tw.load(t, (0,), (8,))  # here


@refused("a coordinate must be an integer scalar | it is a float32 scalar")
def float_coordinate(t, n):
    tw.load(t, (n / 2, 0))  # here


@refused("the indices do not match the tile")
def too_few_indices(t, n):
    tw.load(t, (tw.arange(4), 0), (8, 8))  # here


@refused("it is a 2-D float32 tensor | read it with tw.load first")
def arithmetic_on_a_tensor(t, n):
    t + 1  # here


@refused("only indexed elements of a tensor can be assigned to")
def assignment_to_a_row(t, n):
    t[0] = 1  # here


@refused("only indexed elements of a tensor can be assigned to")
def assignment_of_a_tile(t, n):
    t[0, 0] = tw.zeros((8,))  # here


@refused("a view cannot have a step of 0")
def stepped_view(t, n):
    t[::0]  # here


@refused("a slice of a tile must be known at compile time")
def tile_sliced_at_run_time(t, n):
    tw.arange(8)[n:]  # here


@refused("an 8-element int64 tile has no attribute 'median'")
def unknown_method(t, n):
    tw.arange(8).median()  # here


@refused("a number must be known at compile time here")
def host_indexing(t, n):
    "abc".center(n)  # here


@refused('pass precision="tf32" to accept that')
def float32_dot(t, n):
    x = tw.load(t, (0, 0), (16, 16))
    tw.dot(x, x)  # here


@refused("it is a 16 x 16 float32 tile, and the product has shape (10, 10)")
def accumulator_as_large_as_the_padded_product(t, n):
    x = tw.zeros((10, 16), tw.float16)
    tw.dot(x, x.T, tw.zeros((16, 16)))  # here


@refused("a condition must be a scalar | it is a 4-element bool tile")
def tile_as_condition(t, n):
    if tw.arange(4) > n:  # here
        tw.clear(t)


@refused("'x' has no usable value here | only one path through the branch at line")
def assigned_in_one_branch(t, n):
    if n:
        x = 1.0
    tw.store(t, (0, 0), x)  # here


@refused("which may not run | assign it before the loop")
def assigned_only_in_a_loop(t, n):
    for i in range(n):
        x = tw.load(t, (i, 0))
    tw.store(t, (0, 0), x)  # here


@refused("a `break` or `continue` may skip its assignment")
def assigned_after_a_continue(t, n):
    for i in range(4):
        if i == n:
            continue
        x = tw.load(t, (i, 0))
    tw.store(t, (0, 0), x)  # here


@refused("it is a 4-element float16 tile before the loop at line")
def type_changes_in_a_loop(t, n):
    acc = tw.zeros((4,), tw.float16)
    for i in range(n):
        acc = acc + tw.load(t, (i, 0), (4,))  # here


@refused("views, rings and slots cannot be chosen at run time")
def view_carried_by_a_loop(t, n):
    for _ in range(n):
        t = t[1:]  # here


@refused("a list cannot be indexed at run time | the index is an int64 scalar | loop over tw.static_range")
def list_indexed_at_run_time(t, n):
    items = [1, 2]
    for i in range(2):
        items[i] += 1  # here


@refused("a list changes its length in the loop at line")
def list_grows_at_run_time(t, n):
    items = []
    for i in range(n):  # here
        items.append(i)


def sometimes(n):
    if n:
        return n


@refused("the result of sometimes has no usable value here | it is an int64 scalar on one path")
def helper_that_may_return_nothing(t, n):
    sometimes(n)  # here


def faulty_helper(size):
    return tw.zeros((size,))  # here


@refused("a tile's extent is out of range | it is 0")
def fault_in_a_helper(t, n):
    faulty_helper(0)


def endless(n):
    return endless(n + 1)  # here


@refused("helpers are nested too deeply")
def endless_recursion(t, n):
    endless(n)


@refused("this loop is too long to unroll | the limit is 4096 iterations")
def absurd_unrolling(t, n):
    for _ in tw.static_range(10**15):  # here
        tw.clear(t)


@refused("this kernel is too large to compile")
def absurd_nested_unrolling(t, n):
    [0 for _ in range(4000) for _ in range(4000)]  # here


@refused("a loop's step cannot be zero")
def zero_step(t, n):
    for _ in tw.range(0, n, 0):  # here
        pass


@refused("tw.tiles loops cannot be nested")
def nested_tiles(t, n):
    for _ in tw.tiles(n):
        for _ in tw.tiles(n):  # here
            pass


@refused("roles export nothing")
def value_leaves_a_role(t, n):
    with tw.role(warps=1):
        n += 1
    tw.load(t, (n, 0))  # here


@refused("a tile lives in the registers of the warps that made it")
def tile_enters_a_role(t, n):
    x = tw.zeros((4, 4))
    with tw.role(warps=1):
        tw.store(t, (0, 0), x)  # here


@refused("roles cannot be nested")
def nested_roles(t, n):
    with tw.role(warps=4):
        with tw.role(warps=1):  # here
            pass


@refused("`break` cannot leave this role")
def break_out_of_a_role(t, n):
    for _ in range(n):
        with tw.role(warps=1):
            break  # here


@refused("its slot was released on leaving the `with` at line")
def slot_outlives_its_statement(t, n):
    ring = tw.ring(2, {"x": ((8, 8), tw.float32)})
    with ring.take() as slot:
        view = slot.x[1:]
    tw.load(view, (0, 0))  # here


@refused("the ring has no buffer 'y' | its buffers are x")
def unknown_buffer(t, n):
    with tw.ring(2, {"x": ((8, 8), tw.float32)}).put() as slot:
        tw.copy(t, (0, 0), slot.y)  # here


@refused("this does nothing outside a `with` statement")
def put_without_with(t, n):
    ring = tw.ring(2, {"x": ((8, 8), tw.float32)})
    ring.put()  # here


@pytest.mark.parametrize(("function", "message"), FAULTS)
def test_a_fault_is_named(refusal, function, message):
    assert message in refusal(tw.kernel(function), MATRIX, 1)


HABITS = {
    "use tw.float32, if that is what was meant": lambda t, x, n: tw.flaot32,  # here
    "leave it out; the compiler places every barrier": lambda t, x, n: tw.debug_barrier(),  # here
    "build it from the operators": lambda t, x, n: tw.bessel(x),  # here
    "call the function, as in tw.exp(x)": lambda t, x, n: x.exp(),  # here
    "convert with x.to(dtype)": lambda t, x, n: x.float(),  # here
    "use .reshape, if that is what was meant": lambda t, x, n: x.reshap(8),  # here
    "read it with tw.load first": lambda t, x, n: t.sum(),  # here
    "write axis= for dim=; call it as tw.sum(x, axis=None": lambda t, x, n: x.sum(dim=0),  # here
    "write stages= for num_stages=": lambda t, x, n: tw.range(n, num_stages=3),  # here
    "compare two operands with tw.maximum(a, b)": lambda t, x, n: tw.max(x, x),  # here
    "convert with x.to(tw.int32)": lambda t, x, n: tw.int32(n),  # here
    "x[start + tw.arange(N)]": lambda t, x, n: x[n : n + 2],  # here
    "torch's exp takes only constants in a kernel | it is given an 8-": lambda t, x, n: torch.exp(x),  # here
    "no value until the kernel runs | use tw.concat": lambda t, x, n: torch.cat([x, x]),  # here
    "numpy's tanh takes only constants": lambda t, x, n: np.tanh(x),  # here
    "use tw.reduce(x, axis, operator.mul)": lambda t, x, n: np.prod(x),  # here
    "it is given (8,) and (4,)": lambda t, x, n: tw.stack((x, x[:4])),  # here
}


@pytest.mark.parametrize("message", HABITS)
def test_a_habit_from_elsewhere_is_told_what_to_write(refusal, message):
    kernel = tw.kernel(lambda t, n: HABITS[message](t, tw.zeros((8,)), n) and None)
    assert message in refusal(kernel, MATRIX, 1)


def test_the_whole_text_of_an_error_in_a_helper():
    with pytest.raises(tw.CompileError) as caught:
        tw.kernel(fault_in_a_helper, target="sm_90a").compile(MATRIX, 1)
    line, call = faulty_helper.__code__.co_firstlineno + 1, fault_in_a_helper.__code__.co_firstlineno + 2
    assert str(caught.value).splitlines() == [
        f"{__file__}:{line}:12: error: a tile's extent is out of range",
        f"{line:5} |     return tw.zeros((size,))  # here",
        "      |            ^",
        f"  called from {__file__}:{call}",
        "  cause:  it is 0",
        "  remedy: choose from 1 to 262144",
    ]


def test_a_kernel_needs_its_source():
    namespace = {}
    exec("def typed_in(t): pass", namespace)
    with pytest.raises(tw.CompileError, match=r"(?s)^<string>:1:.*the source of typed_in cannot be read.*in a file"):
        tw.kernel(namespace["typed_in"], target="sm_90a").compile(MATRIX)


def test_a_kernel_names_all_its_parameters():
    with pytest.raises(tw.CompileError, match="must be a plain function with named parameters"):
        tw.kernel(lambda *tensors: None)


def test_the_language_means_nothing_on_the_host():
    with pytest.raises(RuntimeError, match=r"tw\.zeros can only be used inside a function decorated with @tw\.kernel"):
        tw.zeros((4,))
    assert [tw.cdiv(n, 4) for n in (0, 1, 4, 5, -5)] == [0, 1, 1, 2, -1]
